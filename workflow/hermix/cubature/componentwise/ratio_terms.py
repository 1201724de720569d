"""Set up a `DensityRatio` as one term under each component of p and of q."""

import math

import numpy as np

from hermix._parallel import run_parallel
from hermix._typing import Array
from hermix.cubature.componentwise.adaptive import Integrand
from hermix.cubature.componentwise.integrands import estimate_pair_time_ns
from hermix.cubature.density_ratio import DensityRatio, combine_rows, fit_polynomial
from hermix.kernels.cubature.adaptive import TERM, IntegralBatch
from hermix.kernels.gaussian.density import estimate_density_time_ns
from hermix.kernels.gaussian.layout import get_row_length
from hermix.kernels.integrands.density_ratio import RATIO_KERNELS, prepare_ratio_terms

_PAIR_EVALUATIONS = 50  # Bounding one pair's overlap costs about this many density evaluations.
_TAIL_FACTOR = 0.05  # The integrand is bounded, so its tails are lighter than a log-density's.


def build_ratio_integrand(
    form: DensityRatio,
    p_rows: Array,
    q_rows: Array,
    dimension: int,
    pruned_error: float,
    max_evaluations: float,
) -> Integrand:
    """Prune overlaps that total at most `pruned_error`, unless that exceeds `max_evaluations`."""
    rows, q_count = combine_rows(p_rows, q_rows, dimension), q_rows.shape[1]
    coefficients, fit_error = fit_polynomial(form, pruned_error / 10)
    terms, pair_count = np.zeros(rows.shape[:2], TERM), rows.shape[1] ** 2
    masks = np.zeros((*terms.shape, (rows.shape[1] + q_count) // 8 + 1), np.uint8)
    batch = IntegralBatch(terms, rows, rows[:, -q_count:].copy(), masks, coefficients, dimension)
    evaluation_time_ns = estimate_density_time_ns(
        dimension, rows.shape[2] < get_row_length(dimension)
    )
    is_within_budget = pair_count * _PAIR_EVALUATIONS <= max_evaluations
    terms["error"][:, 0] = fit_error if is_within_budget else math.inf
    if is_within_budget:
        time_ns = len(rows) * pair_count * estimate_pair_time_ns(batch)
        arguments = batch, float(form.function(0.0)), pruned_error / pair_count
        run_parallel(prepare_ratio_terms, terms.size, time_ns, *arguments)
    return Integrand(batch, RATIO_KERNELS, evaluation_time_ns, tail_factor=_TAIL_FACTOR)
