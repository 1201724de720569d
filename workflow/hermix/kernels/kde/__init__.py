"""Densities of mixtures with many components, such as kernel density estimates."""
