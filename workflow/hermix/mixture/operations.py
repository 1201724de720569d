"""The operations that the measures import, from the modules that define them."""

# ruff: noqa: F401
from hermix.mixture.combination import combine_mixtures, select_components
from hermix.mixture.conditioning import list_other_coordinates
from hermix.mixture.factors import compute_triangular_factors, invert_factors
from hermix.mixture.linear_map import multiply_factors
from hermix.mixture.packing import convert_to_full
from hermix.mixture.splitting import MAX_SPLITS, split_widest_components
