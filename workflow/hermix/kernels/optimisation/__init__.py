"""Minimisation of polynomials, and the steps of the trust-region search."""
