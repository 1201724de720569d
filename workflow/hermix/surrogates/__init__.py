"""Polynomial surrogates and an optimiser for an expensive objective over continuous actions."""
