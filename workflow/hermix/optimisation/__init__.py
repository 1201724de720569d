"""Batched minimisation of expensive objectives."""
