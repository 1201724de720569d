"""The entropy of Gaussian mixtures, and Hermite surrogates for choosing actions by it."""

# The imports are lazy so that Snakemake can read the settings without importing numba.
lazy from hermix import integrations
lazy from hermix._parallel import threads
lazy from hermix._progress import show_progress
lazy from hermix.cubature.estimate import Estimate, ToleranceError
lazy from hermix.cubature.fixed.gauss_hermite import (
    gauss_hermite_diagnostic,
    gauss_hermite_entropy,
    quadrature_entropy,
)
lazy from hermix.cubature.fixed.reference import reference_entropy
lazy from hermix.cubature.fixed.rules import SobolRule, SparseRule, TensorRule
lazy from hermix.cubature.fixed.taylor import taylor_entropy
lazy from hermix.measures.bounds import Bounds, entropy_bounds
lazy from hermix.measures.closed_forms import compute_cauchy_schwarz_divergence, compute_l2_distance
lazy from hermix.measures.entropy import entropy
lazy from hermix.measures.gradients import (
    EntropyGradient,
    KLGradient,
    estimate_entropy_gradient,
    estimate_kl_gradient,
)
lazy from hermix.measures.hellinger import estimate_hellinger_distance
lazy from hermix.measures.information_gain import estimate_information_gain
lazy from hermix.measures.jensen_shannon import estimate_js_divergence
lazy from hermix.measures.kl_divergence import cross_entropy, kl_divergence
lazy from hermix.measures.label_information import estimate_label_information
lazy from hermix.measures.mutual_information import mutual_information
lazy from hermix.measures.posterior import expected_posterior_entropy
lazy from hermix.measures.scores import MixtureGradient
lazy from hermix.measures.total_variation import estimate_total_variation
lazy from hermix.mixture.combination import combine_mixtures, stack_mixtures
lazy from hermix.mixture.gaussian_mixture import GaussianMixture
lazy from hermix.mixture.validation import resolve_parameter_shapes
lazy from hermix.optimisation.optimiser import minimise_objective
lazy from hermix.surrogates.coordinates import CoordinateMap
lazy from hermix.surrogates.hermite import HermiteSurrogate
lazy from hermix.surrogates.polynomial import Minimum
lazy from hermix.surrogates.taylor import TaylorSurrogate

__all__ = [name for name in dir() if not name.startswith("_")]
__version__ = "0.3.0"
