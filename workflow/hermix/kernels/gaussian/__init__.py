"""Packed Gaussian components: their layout, densities and closed forms."""
