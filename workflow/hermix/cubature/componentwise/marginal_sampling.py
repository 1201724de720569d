"""A signed sum of the entropies of one mixture's marginals, from one sample with control variates.

It is used for a few overlapping components in more than three dimensions. Errors that the
marginals have in common cancel, and a pilot sample fits the coefficients of the control variates.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hermix._parallel import run_parallel
from hermix._progress import iterate_blocks
from hermix._typing import Array
from hermix.cubature.componentwise.adaptive import Integrand, integrate_to_tolerance
from hermix.cubature.componentwise.responsibilities import (
    WIDENING,
    allocate_scratch,
    build_batch,
    use_sobol_only,
)
from hermix.cubature.protocol import Request, allocate_results
from hermix.kernels.cubature.lattice import MAX_DIMENSION
from hermix.kernels.cubature.sobol import generate_direction_numbers
from hermix.kernels.gaussian.density import estimate_density_time_ns
from hermix.kernels.gaussian.layout import LOG_PEAK, WEIGHT
from hermix.kernels.integrands.responsibilities import (
    CONTROLS_PER_MARGINAL,
    MARGINAL_KERNELS,
    MarginalTables,
    fill_expected_log_densities,
    fill_score_variances,
    sample_controls,
)
from hermix.kernels.runtime.simd import LANE_COUNT
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.mixture.packing import get_packed_components, has_diagonal_rows

_MAX_COMPONENTS = 64  # The control variates cost K² per point.
_MAX_TIED_DIMENSION = 32  # Above this, one full row per component uses too much memory.
_MAX_OVERLAP_DIVERGENCE = 30  # Two components overlap if a KL divergence is below this.
_MIN_OVERLAP_FRACTION = 0.2  # Of the pairs. Below it, pruning makes the telescoped sum cheaper.
_PILOT_ROW_COUNT = 32
_RIDGE = 1e-4  # The controls are of order 1, so this bounds the coefficients of constant ones.
_MIN_WEIGHT = 1e-300
_BLOCK_ELEMENTS = 2**21


class Marginal(NamedTuple):
    """A mixture's marginal on `axes`, and the sign of its entropy in a sum."""

    sign: float
    axes: list[int]
    mixture: GaussianMixture


class MarginalSum(NamedTuple):
    """The form Σ sign · H(marginal), over marginals of the request's one mixture."""

    marginals: Sequence[Marginal]


METHOD, FORM = "marginal_sampling", MarginalSum


def estimate_cost(request: Request, form: MarginalSum) -> float:
    """Return the time of the pilot sample. Mixtures with little overlap are skipped after it."""
    (g,) = request.mixtures
    pilot_evaluations = len(form.marginals) * g.n_components * _PILOT_ROW_COUNT * LANE_COUNT
    is_applicable = (
        g.dimension > MAX_DIMENSION
        and 2 <= g.n_components <= _MAX_COMPONENTS
        and not (g.covariance_type == "tied" and g.dimension > _MAX_TIED_DIMENSION)
        and 10 * pilot_evaluations <= request.max_evaluations
    )
    evaluation_time_ns = estimate_density_time_ns(g.dimension, has_diagonal_rows(g))
    return pilot_evaluations * evaluation_time_ns if is_applicable else math.inf


def integrate(request: Request, form: MarginalSum, indices: Array) -> Array:
    """Sample the mixtures whose components overlap enough."""
    (g,), marginals, results = request.mixtures, form.marginals, allocate_results(len(indices))
    components, component_count = get_packed_components(g), g.n_components
    evaluation_time_ns = estimate_density_time_ns(g.dimension, has_diagonal_rows(g))
    pilot_size = CONTROLS_PER_MARGINAL * _PILOT_ROW_COUNT * LANE_COUNT
    mixture_size = len(marginals) * (components[:1].size + component_count**2 + pilot_size)
    for block in iterate_blocks(len(indices), max(_BLOCK_ELEMENTS // mixture_size, 1)):
        rows = components[indices[block]]
        overlapping, tables = _build_tables(rows, marginals, indices[block], g.dimension)
        if not len(overlapping):
            continue
        rows = rows[overlapping]
        _fit_coefficients(rows, tables, estimate_cost(request, form))
        batch = build_batch(rows, tables, g.dimension)
        gaussian_parts = tables.sizes[:, :1] / 2 - tables.components[..., LOG_PEAK]
        batch.terms["analytic_part"] = rows[..., WEIGHT] * (tables.signs @ gaussian_parts)
        batch.terms["magnitude"] *= math.sqrt(len(marginals))
        batch.terms["evaluations_per_point"] += len(marginals) * component_count
        kernels = use_sobol_only(MARGINAL_KERNELS.add_sobol_points)
        integrand = Integrand(batch, kernels, evaluation_time_ns, widening=WIDENING)
        # Half of the budget is left for separate entropies.
        integrals = integrate_to_tolerance(integrand, request.tol, request.max_evaluations / 2)
        results[:, block.start + overlapping] = (
            integrals.values,
            integrals.errors,
            integrals.evaluation_counts,
        )
    return results


def _build_tables(
    components: Array, marginals: Sequence[Marginal], block: Array, dimension: int
) -> tuple[Array, MarginalTables]:
    """Return the indices of the block's mixtures that overlap enough, and their tables."""
    mixture_count, component_count, row_length = components.shape
    sizes = np.empty((len(marginals), 2), np.int64)
    axes = np.zeros((len(marginals), dimension), np.int64)
    rows = np.zeros((mixture_count, len(marginals), component_count, row_length))
    expectations = np.empty((len(marginals), mixture_count, component_count, component_count))
    time_ns = components.size * component_count * dimension
    for v, marginal in enumerate(marginals):
        packed, size = get_packed_components(marginal.mixture)[block], len(marginal.axes)
        sizes[v], axes[v, :size] = (size, packed.shape[2]), marginal.axes
        rows[:, v, :, : packed.shape[2]] = packed
        run_parallel(fill_expected_log_densities, len(rows), time_ns, packed, size, expectations[v])

    weights = components[:, None, :, WEIGHT]
    log_weights = np.log(np.maximum(weights, _MIN_WEIGHT))
    expectations = expectations.swapaxes(0, 1)
    log_ratios = expectations.diagonal(axis1=2, axis2=3)[..., None] - expectations
    divergences = log_ratios - log_weights[..., None] + log_weights[..., None, :]
    is_diagonal = np.eye(component_count, dtype=bool)
    is_used_pair = (weights[..., None] * weights[..., None, :] > 0) & ~is_diagonal
    is_overlapping = is_used_pair & (divergences < _MAX_OVERLAP_DIVERGENCE)
    overlap_counts = (is_overlapping | is_overlapping.mT).sum(axis=(2, 3)).max(axis=1)
    indices = np.flatnonzero(overlap_counts > _MIN_OVERLAP_FRACTION * is_used_pair.sum((1, 2, 3)))

    # The probability that a point of component i is attributed to j, roughly.
    divergences = np.where(is_overlapping, divergences, np.where(is_diagonal, 0, math.inf))
    confusion_matrices = np.exp(log_weights[..., None, :] - divergences / 2)
    totals = confusion_matrices.sum(axis=-1)
    confusion_matrices /= totals[..., None]
    mean_scores = np.vecdot(confusion_matrices, np.where(is_overlapping, log_ratios, 0))
    variances = np.empty((len(marginals), mixture_count, component_count))
    for v, (size, length) in enumerate(sizes.tolist()):
        arguments = (
            rows[:, v, :, :length].copy(),
            confusion_matrices[:, v].copy(),
            size,
            variances[v],
        )
        run_parallel(fill_score_variances, mixture_count, time_ns, *arguments)
    columns = mean_scores, variances.swapaxes(0, 1), mean_scores, log_weights, np.log(totals)
    statistics = np.stack(np.broadcast_arrays(*columns), axis=-1)
    statistics[..., 2:] -= weights[..., None, :] @ statistics[..., 2:]
    control_count = len(marginals) * CONTROLS_PER_MARGINAL
    return indices, MarginalTables(
        signs=np.array([marginal.sign for marginal in marginals], dtype=float),
        sizes=sizes,
        axes=axes,
        components=rows[indices],
        confusion_matrices=np.ascontiguousarray(confusion_matrices[indices]),
        statistics=np.ascontiguousarray(statistics[indices]),
        coefficients=np.zeros((len(indices), control_count)),
        scratch=allocate_scratch(max(component_count, dimension, control_count)),
    )


def _fit_coefficients(components: Array, tables: MarginalTables, mixture_time_ns: float) -> None:
    """Fill `tables.coefficients` by least squares within components, on an independent sample."""
    (mixture_count, component_count, _), control_count = (
        components.shape,
        tables.coefficients.shape[1],
    )
    row_count = max(_PILOT_ROW_COUNT // component_count, 1)
    samples = np.empty((mixture_count, component_count, row_count, control_count + 1, LANE_COUNT))
    direction_numbers = generate_direction_numbers(tables.axes.shape[1])

    def sample_chunk(start: int, stop: int) -> None:
        private_tables = tables._replace(scratch=np.empty_like(tables.scratch))
        sample_controls(start, stop, components, private_tables, direction_numbers, samples)

    run_parallel(sample_chunk, mixture_count, mixture_count * mixture_time_ns)
    samples -= samples.mean(axis=(2, 4), keepdims=True)
    products = (samples @ samples.mT).sum(axis=2) / (row_count * LANE_COUNT)
    moments = np.einsum("bk,bkij->bij", components[..., WEIGHT], products)
    normal_matrices = moments[:, :-1, :-1] + _RIDGE * np.eye(control_count)
    tables.coefficients[:] = np.linalg.solve(normal_matrices, moments[:, :-1, -1:])[..., 0]
