"""Expectations under a kernel density estimate in any dimension, by sampling at shared nodes.

Each tile of components gets its own random nodes, so densities become matrix products.
The nodes come in antithetic pairs, from a normal distribution wider than the component. Control
variates remove the radial and quadratic variation that the components of a tile share. Their
coefficients never depend on the sample that they correct, so the estimate has no bias.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from hermix._parallel import run_parallel
from hermix._typing import Array
from hermix.cubature.components import (
    NEGLIGIBLE_FRACTION,
    Components,
    build_component_tree,
    close_gaps,
    has_equal_covariances,
    integrate_each,
    is_rounding_negligible,
    sort_components,
)
from hermix.cubature.protocol import Expectation, Request
from hermix.kernels.cubature.adaptive import POINTS_PER_TOLERANCE, STANDARD_ERRORS
from hermix.kernels.kde.component_tree import LEAF_SIZE, ROOT, ComponentTree, partition_means
from hermix.kernels.kde.shared_nodes import fill_shared_log_densities
from hermix.kernels.runtime.simd import LANE_COUNT
from hermix.mixture.gaussian_mixture import GaussianMixture

METHOD, FORM = "tile_sampling", Expectation

_MAX_DIMENSION = 64
_MIN_COMPONENTS = 256  # Fewer would make too few tiles for a reliable variance.
_TYPICAL_DEVIATION = 0.3  # Of the integrand, after the control variates.
_PAIR_TIME_NS = 0.25  # Of one component at one point.
# With a subset of the components, their spread uses about 1 / _SUBSET_MARGIN of the tolerance.
_SUBSET_MARGIN, _MAX_SUBSET_FRACTION = 4, 0.25

_PAIR_COUNT = LANE_COUNT // 2  # Antithetic pairs of nodes in one round.
_MIN_STAGE_ROUNDS = 2  # Fewer samples per tile would make the regression unstable.
_ROUNDS_PER_EVALUATION = 4  # In `max_evaluations`, a pair of components counts once for this many.
_MAX_REGION_WIDTH = 32  # In bandwidths. The factors of a wider tile could overflow.
_MAX_WEIGHT_RATIO = 2  # This adds at most half as many components again.
_PILOT_SAMPLE_COUNT = 4096
_PILOT_WEIGHT = 0.4  # Later stages have more controls, and about this fraction of its variance.
_OVERSHOOT = 1.05  # Of the predicted rounds, so that another stage is seldom needed.
_MAX_STAGE_SAMPLE_COUNT = 2**16  # Bounds the memory.
_MAX_MIN_SAMPLE_COUNT = 2**20  # A tolerance that needs more is left to quasi-Monte Carlo.
_VARIANCE_INFLATION = 1.2  # The nodes have variance 1 + this / √d.
_SAMPLES_PER_CONTROL = 5  # The full quadratic is fitted only with this many samples per term.
_MAX_DENSITY_COUNT = 4  # In conditional mutual information.
_EVALUATION_TIME_NS = 4


type _DensityFunction = Callable[[Array], tuple[Array, int]]
"""Maps nodes (tiles, samples, d) to log-densities (tiles, rounds, 2, pairs, lanes) and the work."""


class LogDensity(NamedTuple):
    """The log-density of `mixture` on some coordinates of the sampled mixture."""

    mixture: Components
    coordinates: Sequence[int]


class _Tiles(NamedTuple):
    """The sampled mixture, in the coordinates that whiten one density."""

    points: Array  # (tiles, lanes, m): the means
    node_transform: Array  # (m, d), applied to standard normal nodes
    log_determinant: float  # Of the whitening.


class _Stage(NamedTuple):
    """An independent estimate. Each round gives every tile of components one tile of nodes."""

    round_count: int
    work: float
    mean: float
    variance: float


def estimate_cost(request: Request, form: Expectation) -> float:
    """Return the typical time, if each sampled mixture is a large kernel density estimate."""
    supports = request.mixtures[: form.support_count]
    if request.dimension > _MAX_DIMENSION or not all(
        g.n_components >= _MIN_COMPONENTS and has_equal_covariances(g) for g in supports
    ):
        return math.inf
    min_point_count = _MIN_STAGE_ROUNDS * LANE_COUNT * sum(g.n_components for g in supports)
    point_count = max(min_point_count, (STANDARD_ERRORS * _TYPICAL_DEVIATION / request.tol) ** 2)
    return point_count * sum(g.n_components for g in request.mixtures) * _PAIR_TIME_NS


def integrate(request: Request, form: Expectation, indices: Array) -> Array:
    """Sample each mixture that the expectation covers, at each index."""

    def sample_mixtures(mixtures: Sequence[Components]) -> Array | None:
        if form.support_count == len(mixtures):
            mixtures = close_gaps(mixtures, request.compute_tolerance(0.0))
        densities = [LogDensity(g, list(range(request.dimension))) for g in mixtures]
        if form.coordinates:
            densities = [LogDensity(mixtures[0].select_coordinates(c), c) for c in form.coordinates]
        results = np.zeros(3)
        for p in mixtures[: form.support_count]:
            if not p.has_shared_factor:
                return None
            if (result := _sample_expectation(request, form, p, densities)) is None:
                return None
            results += result
        return results / [form.support_count, form.support_count, 1]

    return integrate_each(sample_mixtures, request, indices)


def _sample_expectation(
    request: Request, form: Expectation, p: Components, densities: Sequence[LogDensity]
) -> tuple[float, float, float] | None:
    """Return the expectation under `p`, its error and the evaluation count.

    `max_evaluations` applies to each density. Where covariances are equal, one evaluation serves
    128 nodes. Return None if that allows no sample, or if rounding would exceed the tolerance.
    """
    rng, min_tolerance = np.random.default_rng(0), request.compute_tolerance(0.0)
    # A loose tolerance needs only a random subset of the components.
    subset_size = p.means.shape[1] * (_SUBSET_MARGIN * STANDARD_ERRORS / min_tolerance) ** 2
    subset_size = math.ceil(max(min(subset_size, len(p.weights)), _MIN_COMPONENTS))
    if is_subset := _MAX_SUBSET_FRACTION * len(p.weights) > subset_size:
        means = rng.choice(p.means, subset_size, p=p.weights)
        p = Components(np.full(subset_size, 1 / subset_size), means, p.factors)
    p = _replicate_heavy_components(p)
    sizes = [len(g.weights) * (1 if g.has_shared_factor else LANE_COUNT) for g, _ in densities]
    round_cost = float(len(p.weights) * max(sizes))
    max_work = request.max_evaluations * _ROUNDS_PER_EVALUATION
    if _MIN_STAGE_ROUNDS * round_cost > max_work:
        return None
    order = _assign_tiles(_whiten_density(p, p)[1].means, rng)
    padding = 0, -len(order) % LANE_COUNT
    weights = np.pad(p.weights[order], padding).reshape(-1, LANE_COUNT)
    tiled = p._replace(means=p.means[np.pad(order, padding, "edge")])
    functions = [_prepare_density(tiled, density, min_tolerance) for density in densities]
    if not all(functions):
        return None
    # Unequal tile weights reduce the number of samples that count.
    samples_per_round = _PAIR_COUNT / (weights.sum(axis=1) ** 2).sum()
    max_stage_rounds = _MAX_STAGE_SAMPLE_COUNT // (_PAIR_COUNT * len(weights))
    rounds = min(_PILOT_SAMPLE_COUNT / samples_per_round, max_work // round_cost)
    gradients = None
    stages: list[_Stage] = []
    while True:
        rounds = max(min(math.ceil(rounds), max_stage_rounds), _MIN_STAGE_ROUNDS)
        nodes = rng.standard_normal((len(weights), rounds * _PAIR_COUNT, p.means.shape[1]))
        nodes *= math.sqrt(_get_node_variance(nodes.shape[2]))
        logs, costs = zip(*(function(nodes) for function in functions if function), strict=True)
        values = form.evaluate(*logs)
        stages.append(
            _Stage(rounds, max(costs), *_estimate_mean(values, weights, nodes, gradients))
        )
        gradients = _fit_gradients(values, nodes) if gradients is None else gradients
        value, standard_error = _combine_stages(stages)
        round_count, work = np.sum(stages, axis=0)[:2]
        # A feature that no sample has hit can have this much mass, whatever the variance says.
        resolution = POINTS_PER_TOLERANCE / (samples_per_round * round_count)
        sampling_error = STANDARD_ERRORS * standard_error
        error = max(sampling_error, resolution)
        fixed_error = NEGLIGIBLE_FRACTION * min_tolerance
        if is_subset:
            spread = values.mean(axis=(1, 2, 3)).std()
            fixed_error += STANDARD_ERRORS * spread / math.sqrt(subset_size)
        budget = request.compute_tolerance(value) - fixed_error
        factor = _OVERSHOOT * (_PILOT_WEIGHT if len(stages) == 1 else 1)
        growth = max(factor * (sampling_error / budget) ** 2, resolution / budget)
        rounds = max(round_count * (growth - 1), stages[0].round_count)
        is_feasible = (
            work * (1 + rounds / round_count) <= max_work
            and budget * _MAX_MIN_SAMPLE_COUNT >= POINTS_PER_TOLERANCE
        )
        if error <= budget or not is_feasible:
            return value, error + fixed_error, work / _ROUNDS_PER_EVALUATION


def _replicate_heavy_components(p: Components) -> Components:
    """Divide each component into copies of at most `_MAX_WEIGHT_RATIO` times the mean weight.

    Every component gets the same number of nodes, so the heaviest would dominate the variance.
    """
    counts = np.ceil(p.weights * len(p.weights) / _MAX_WEIGHT_RATIO).astype(int)
    indices = np.repeat(np.arange(len(counts)), counts)
    return p._replace(weights=p.weights[indices] / counts[indices], means=p.means[indices])


def _assign_tiles(means: Array, rng: np.random.Generator) -> Array:
    """Order whitened means so that each tile lies in a bounded region, at random within it.

    Close neighbours would respond alike to their shared nodes, so their errors would add up.
    """
    order, boxes = partition_means(means)
    is_bounded = (boxes[ROOT:, :, 1] - boxes[ROOT:, :, 0]).max(axis=1) <= _MAX_REGION_WIDTH
    leaf_count = len(boxes) // 2
    regions = nodes = leaf_count + np.arange(len(means)) // LEAF_SIZE
    for _ in range(leaf_count.bit_length() - 1):
        nodes = nodes // 2
        regions = np.where(is_bounded[nodes - ROOT], nodes, regions)
    ranks = np.cumsum(np.diff(regions, prepend=0) != 0)
    return order[np.lexsort([rng.random(len(means)), ranks])]


def _combine_stages(stages: Sequence[_Stage]) -> tuple[float, float]:
    """Return the mean and its standard error. Weights that depend on the data would bias it."""
    weights, _, means, variances = np.array(stages).T
    if weights.max() > weights[0]:
        weights[0] *= _PILOT_WEIGHT
    weights /= weights.sum()
    return weights @ means, math.sqrt(weights**2 @ variances)


def _get_node_variance(dimension: int) -> float:
    return 1 + _VARIANCE_INFLATION / math.sqrt(dimension)


def _whiten_density(g: Components, p: Components) -> tuple[Array, Components]:
    """Return the matrix that whitens `g`, and `g` in those coordinates, centred on `p`."""
    matrix = np.linalg.inv(g.compute_mean_factor())
    whitened = g.apply_transform(matrix, p.find_centre())
    if g.has_shared_factor:  # Remove the rounding.
        whitened = whitened._replace(factors=np.eye(len(matrix))[None])
    return matrix, whitened


def _prepare_density(p: Components, density: LogDensity, tol: float) -> _DensityFunction | None:
    """Return the density around the means of `p`, or None if rounding would exceed `tol`."""
    marginal = p.select_coordinates(density.coordinates)
    factor = marginal.factors[0]
    matrix, mixture = _whiten_density(density.mixture, marginal)
    points = marginal.apply_transform(matrix, marginal.find_centre()).means
    if not is_rounding_negligible(points, matrix, tol):
        return None
    points = points.reshape(-1, LANE_COUNT, len(matrix))
    tiles = _Tiles(points, matrix @ factor, log_determinant=np.log(matrix.diagonal()).sum())
    if not mixture.has_shared_factor:
        return partial(_evaluate_directly, mixture.to_mixture(), tiles)
    tree = build_component_tree(*sort_components(mixture))
    max_log_peak = tree.log_peak + math.log(mixture.weights.max())
    log_error = math.log(NEGLIGIBLE_FRACTION * tol / _MAX_DENSITY_COUNT)
    return partial(_evaluate_by_products, tree, (max_log_peak, log_error), tiles)


def _build_offsets(tiles: _Tiles, nodes: Array) -> Array:
    """Return the transformed nodes and their negatives, shape (tiles, rounds, m, lanes)."""
    offsets = tiles.node_transform @ nodes.reshape(len(nodes), -1, _PAIR_COUNT, nodes.shape[2]).mT
    return np.concatenate([offsets, -offsets], axis=-1)


def _evaluate_by_products(
    tree: ComponentTree, limits: tuple[float, float], tiles: _Tiles, nodes: Array
) -> tuple[Array, int]:
    offsets = _build_offsets(tiles, nodes)
    out = np.empty((*offsets.shape[:2], LANE_COUNT, LANE_COUNT))
    time_ns = out.size / LANE_COUNT * len(tree.components) * _EVALUATION_TIME_NS
    arguments = tree, tiles.points.mT.copy(), offsets, limits, out
    work = sum(run_parallel(fill_shared_log_densities, len(out), time_ns, *arguments))
    out += tiles.log_determinant
    return out.reshape(len(out), -1, 2, _PAIR_COUNT, LANE_COUNT), work


def _evaluate_directly(g: GaussianMixture, tiles: _Tiles, nodes: Array) -> tuple[Array, int]:
    pairs = zip(tiles.points, _build_offsets(tiles, nodes), strict=True)
    out = np.array([g.log_density(points + offsets.mT[:, :, None]) for points, offsets in pairs])
    out += tiles.log_determinant
    return out.reshape(len(out), -1, 2, _PAIR_COUNT, LANE_COUNT), out.size * g.n_components


def _fit_gradients(values: Array, nodes: Array) -> Array:
    """Return each component's mean gradient, shape (tiles, d, components), by ridge regression."""
    odd_parts = (values[:, :, 0] - values[:, :, 1]).reshape(*nodes.shape[:2], -1) / 2
    return np.linalg.solve(nodes.mT @ nodes + np.eye(nodes.shape[2]), nodes.mT @ odd_parts)


def _can_fit_quadratic(nodes: Array) -> bool:
    _, sample_count, dimension = nodes.shape
    return bool(sample_count >= _SAMPLES_PER_CONTROL * (math.comb(dimension + 1, 2) + 4))


def _build_pooled_control(nodes: Array, corrected: Array) -> Array:
    """Return a quadratic form of mean zero that follows the variation left in other tiles.

    Samples near a subspace curve every component's log-density alike, which no radial control
    removes. The even tiles get their form from the odd ones, and conversely.
    """
    dimension = nodes.shape[2]
    residuals = corrected - corrected.mean(axis=1, keepdims=True)
    control = np.empty_like(residuals)
    for parity in 0, 1:
        points = nodes[1 - parity :: 2].reshape(-1, dimension)
        form = points.T * residuals[1 - parity :: 2].ravel() @ points
        form -= np.trace(form) / dimension * np.eye(dimension)
        control[parity::2] = np.vecdot(nodes[parity::2] @ form, nodes[parity::2])
    return control[..., None]


def _build_controls(nodes: Array, weights: Array, gradients: Array | None) -> Array:
    """Return even functions with standard normal mean zero, shape (tiles, samples, controls)."""
    dimension = nodes.shape[2]
    squared_norms = np.vecdot(nodes, nodes)[..., None]
    mean_norm = math.sqrt(2) * math.gamma((dimension + 1) / 2) / math.gamma(dimension / 2)
    controls = [np.sqrt(squared_norms) - mean_norm]
    if _can_fit_quadratic(nodes):
        rows, columns = np.triu_indices(dimension)
        controls.append(nodes[..., rows] * nodes[..., columns] - (rows == columns))
        radial_power = 1
    else:
        controls.append(squared_norms - dimension)
        radial_power = 0
    if gradients is not None:
        # The curvature of a log-sum is largest along its gradient.
        squares = (nodes @ gradients) ** 2 / squared_norms
        squares -= (gradients**2).sum(axis=1, keepdims=True) / dimension
        controls.append(squares @ weights[..., None] * squared_norms ** (1 + radial_power))
    return np.concatenate(controls, axis=-1)


def _estimate_mean(
    values: Array, weights: Array, nodes: Array, gradients: Array | None
) -> tuple[float, float]:
    """Return the weighted sum over components of the mean of `values`, and its variance."""
    tile_count, sample_count, dimension = nodes.shape
    samples = np.vecdot(values.mean(axis=2).reshape(tile_count, sample_count, -1), weights[:, None])
    node_variance = _get_node_variance(dimension)
    exponents = np.vecdot(nodes, nodes) * (1 / node_variance - 1) / 2
    ratios = node_variance ** (dimension / 2) * np.exp(exponents)[..., None]
    controls = ratios * _build_controls(nodes, weights, gradients)
    design = np.concatenate([np.ones_like(ratios), ratios - 1, controls], axis=-1)
    corrected = _subtract_controls(design, samples * ratios[..., 0])
    if not _can_fit_quadratic(nodes):
        control = ratios * _build_pooled_control(nodes, corrected)
        design = np.concatenate([design, control], axis=-1)
        corrected = _subtract_controls(design, samples * ratios[..., 0])
    # The samples share most of their coefficients, which correlates them slightly.
    inflation = 1 + design.shape[2] / sample_count
    variance = inflation * corrected.var(axis=1, ddof=1).sum() / sample_count
    return corrected.mean(axis=1).sum(), variance


def _subtract_controls(design: Array, samples: Array) -> Array:
    """Correct each sample by a least-squares fit to the others. Column 0 is the intercept."""
    norms = np.sqrt(np.vecdot(design.mT, design.mT))[:, None]
    design = design / np.where(norms > 0, norms, 1)
    projection = design @ np.linalg.pinv(design.mT @ design, hermitian=True)
    coefficients = samples[:, None] @ projection
    residuals = samples - (design @ coefficients.mT)[..., 0]
    deleted_residuals = residuals / (1 - np.vecdot(projection, design))
    intercepts = coefficients[..., 0] - projection[..., 0] * deleted_residuals
    return intercepts * design[..., 0] + deleted_residuals
