"""The information gain from a sample of states whose measurements are binned on a grid.

The detected measurements have the unnormalised density q(z) = E[P(x) p(z | x)]. Where all
hypotheses share one sensor, q is the convolution of the noise with the noise-free measurements,
weighted by P. On a grid that takes no nested sample and no component density, so a state's cost
does not depend on the number of components. The grid limits the measurement to two dimensions.
"""

import math
from functools import lru_cache

import numpy as np
from scipy.special import entr
lazy from scipy.ndimage import gaussian_filter

from hermix._progress import iterate_blocks
from hermix._typing import Array
from hermix.cubature.monte_carlo.detection_nodes import (
    STATE_COST,
    DetectionGain,
    DetectionSums,
    build_node_table,
    compute_states,
    count_min_states,
    generate_normal_nodes,
    list_blocks,
    sum_detections,
)
from hermix.cubature.protocol import ERROR, EVALUATION_COUNT, VALUE, Request, allocate_results
from hermix.kernels.cubature.detection_sums import NodeBlocks, align_factors, bin_detections
from hermix.kernels.runtime.simd import LANE_COUNT
from hermix.mixture.factors import invert_factors

METHOD, FORM = "binned_sampling", DetectionGain

_REPLICATE_COUNT, _STANDARD_ERRORS = 8, 4.5
_BIAS_FACTOR = 2  # The error allowed for the jackknife's correction, as a multiple of it.
_BINNING_FRACTION = 0.1  # Of the tolerance, for the grid's spacing and extent.
_NOISE_RADIUS = 5.0  # In standard deviations.
_MAX_MEASUREMENT_DIMENSION, _MIN_TOLERANCE = 2, 1e-5
_MAX_CELL_COUNT = 2**20  # Over all actions, in one replicate.
_MIN_ROW_COUNT = 256  # Of a replicate's table. Components start at different rows of it.
_MAX_TABLE_SIZE, _MAX_CACHED_SIZE = 2**24, 2**21  # In array elements.
_CHUNK_SIZE = 2**15  # Array elements per call of the function, so that its temporaries are cached.
_STATE_TIME_NS, _CELL_TIME_NS = 100, 150  # For one state or cell, over the typical refinements.


def estimate_cost(request: Request, form: DetectionGain) -> float:
    """Return the time for one action, or infinity if the grid or the sample is too large."""
    measurement_dimension = form.measurement.dimension
    if form.joint is not None or measurement_dimension > _MAX_MEASUREMENT_DIMENSION:
        return math.inf
    if request.tol < _MIN_TOLERANCE:
        return math.inf
    block_counts = _count_blocks(request, form)
    cell_count = _compute_grid(request, form)[2].prod()
    if cell_count * len(form.model_indices) > _MAX_CELL_COUNT:
        return math.inf
    state_count = _REPLICATE_COUNT * LANE_COUNT * block_counts.sum()
    time_ns = state_count * _STATE_TIME_NS + _REPLICATE_COUNT * cell_count * _CELL_TIME_NS
    return time_ns if _is_within_limits(request, block_counts) else math.inf


def integrate(request: Request, form: DetectionGain, indices: Array) -> Array:
    """Double the sample until every action in `indices` is within the tolerance."""
    sample, results = _BinnedSample(request, form), allocate_results(len(indices))
    block_counts = _count_blocks(request, form)
    while _is_within_limits(request, block_counts):
        sample.extend_sample(block_counts)
        results[VALUE], results[ERROR] = sample.summarise_replicates()[:, indices]
        results[ERROR] += _BINNING_FRACTION * request.tol
        results[EVALUATION_COUNT] = _count_evaluations(block_counts)
        if (ratio := results[ERROR].max() / request.tol) <= 1:
            break
        # The error falls no faster than 1 / states, so smaller samples cannot suffice.
        block_counts = block_counts << max(int(math.log2(ratio)), 1)
    return results


def _count_evaluations(block_counts: Array) -> float:
    return float(STATE_COST * _REPLICATE_COUNT * LANE_COUNT * block_counts.sum())


def _is_within_limits(request: Request, block_counts: Array) -> bool:
    row_count = max(block_counts.max(), _MIN_ROW_COUNT)
    table_size = _REPLICATE_COUNT * LANE_COUNT * row_count * request.dimension
    is_within_budget = _count_evaluations(block_counts) <= request.max_evaluations
    return is_within_budget and table_size <= _MAX_TABLE_SIZE


def _count_blocks(request: Request, form: DetectionGain) -> Array:
    """Return each component's blocks in one replicate of the minimum sample: powers of two."""
    weights = form.flatten_models(request.mixtures[0].weights, 0).max(axis=0)
    counts = weights * count_min_states(request.tol) / (_REPLICATE_COUNT * LANE_COUNT)
    return (weights > 0) * 2 ** np.ceil(np.log2(np.maximum(counts, 1))).astype(int)


def _compute_grid(request: Request, form: DetectionGain) -> tuple[Array, Array, Array, float]:
    """Return the map from measurements to cells, the mapped means, the shape and the spacing.

    The spacing is in standard deviations of the noise. All models share it and the shape.
    """
    spacing = min(0.6 * (request.tol / 1e-3) ** 0.25, 0.7)  # The spline's error is O(spacing⁴).
    transforms = form.flatten_models(invert_factors(form.noise_factor), 2) / spacing
    predicted = form.flatten_models(form.predicted, 1)
    is_used = form.flatten_models(request.mixtures[0].weights, 0)[..., None] > 0
    means = np.matvec(transforms, predicted - predicted[:, :1])
    deviations = np.linalg.norm(
        transforms @ form.flatten_models(form.measurement.cholesky, 2), axis=-1
    )
    radius = math.sqrt(2 * max(-math.log(request.tol), 1)) + 1.5
    radii = radius * deviations + 2
    lower = np.min(means - radii, axis=1, keepdims=True, where=is_used, initial=np.inf)
    means -= lower
    shape = np.ceil(np.max(means + radii, axis=(0, 1), where=is_used, initial=0))
    return transforms, means, shape, spacing


def _build_table(dimension: int, row_count: int) -> Array:
    nodes = generate_normal_nodes(dimension, _REPLICATE_COUNT, LANE_COUNT * row_count)
    return build_node_table(nodes)


_build_cached_table = lru_cache(maxsize=8)(_build_table)


class _BinnedSample:
    """Each replicate's sums and grid, for every action."""

    def __init__(self, request: Request, form: DetectionGain) -> None:
        belief, self._form = request.mixtures[0], form
        transforms, positions, shape, self._spacing = _compute_grid(request, form)
        self._weights = form.flatten_models(belief.weights, 0)
        factors = form.flatten_models(belief.cholesky, 2)
        jacobians = transforms @ form.flatten_models(form.jacobian, 2) @ factors
        # A node gives the state and the position on the grid. Measured directions come first.
        means = np.concatenate([form.flatten_models(belief.means, 1), positions], axis=-1)
        self._means = means.reshape(self._weights.size, -1)
        self._factors = np.concatenate([factors, jacobians], axis=-2)
        self._factors = self._factors.reshape(*self._means.shape, -1)
        align_factors(jacobians.reshape(len(self._means), len(shape), -1), self._factors)
        counts = _REPLICATE_COUNT, len(form.model_indices)
        self._terms, self._grids = np.zeros((4, *counts)), np.zeros((*counts, *shape.astype(int)))
        self._block_counts = np.zeros(belief.n_components, int)

    def extend_sample(self, block_counts: Array) -> None:
        """Add nodes until each component has `block_counts`, a common multiple of the last."""
        form, (model_count, component_count) = self._form, self._weights.shape
        retained = self._block_counts.sum() / block_counts.sum()
        self._terms *= retained
        self._grids *= retained
        dimension, row_count = self._factors.shape[2], max(int(block_counts.max()), _MIN_ROW_COUNT)
        is_small = _REPLICATE_COUNT * LANE_COUNT * row_count * dimension <= _MAX_CACHED_SIZE
        table = (_build_cached_table if is_small else _build_table)(dimension, row_count)
        components, offsets, _ = list_blocks(block_counts - self._block_counts)
        # XOR with a constant maps the first 2ᵏ rows to another aligned run, which is also a net.
        rows = (offsets + self._block_counts[components]) ^ (components * 157 % _MIN_ROW_COUNT)
        node_weights = self._weights / (LANE_COUNT * np.maximum(block_counts, 1))
        size = LANE_COUNT * (len(form.model_indices) + model_count * dimension)
        for chunk in iterate_blocks(len(rows), max(_CHUNK_SIZE // size, 8)):
            weights = node_weights[:, components[chunk]][form.model_indices]
            flat_components = component_count * np.arange(model_count)[:, None] + components[chunk]
            starts = weights.shape[1] * np.arange(len(weights) + 1)
            model_rows = np.tile(rows[chunk], model_count)
            for replicate in range(_REPLICATE_COUNT):
                arrays = (
                    model_rows + replicate * row_count,
                    flat_components.ravel(),
                    weights.ravel(),
                )
                self._add_blocks(NodeBlocks(table, *arrays, starts), replicate)
        self._block_counts = block_counts

    def _add_blocks(self, blocks: NodeBlocks, replicate: int) -> None:
        points = compute_states(blocks, self._means, self._factors)
        points, dimension = (
            points.reshape(len(points), len(self._weights), -1),
            blocks.table.shape[1],
        )
        detection = self._form.compute_detection(points[:dimension].swapaxes(0, 1))
        self._terms[:, replicate] += sum_detections(blocks, detection.reshape(-1, LANE_COUNT))[0]
        grids = self._grids[replicate].reshape(len(detection), -1, self._grids.shape[-1])
        bin_detections(blocks, detection, points[dimension:], self._form.model_indices, grids)

    def summarise_replicates(self) -> Array:
        """Return each action's gain and its error, shape (2, actions)."""
        # A cubic B-spline has added a variance of 1/3 cell².
        deviation, grids = math.sqrt(self._spacing**-2 - 1 / 3), self._grids
        axes, margin = tuple(range(2, grids.ndim)), math.ceil(_NOISE_RADIUS * deviation)
        occupied = np.nonzero(grids.any(axis=(0, 1)))
        window = [slice(i.min(), i.max() + 1) if len(i) else slice(1) for i in occupied]
        grids = np.pad(grids[:, :, *window], [(0, 0)] * 2 + [(margin, margin)] * len(axes))
        masses = gaussian_filter(grids, deviation, mode="constant", radius=margin, axes=axes)
        noise_entropy = len(axes) / 2 * math.log(2 * math.pi * math.e / self._spacing**2)

        def compute_gains(terms: Array, masses: Array) -> Array:
            sums = DetectionSums(*terms)
            information = entr(masses).sum(axis=axes) - entr(sums.probability)
            return sums.compute_gain(information - sums.probability * noise_entropy)

        replicates = compute_gains(self._terms, masses)
        pooled = compute_gains(self._terms.mean(axis=1), masses.mean(axis=0, keepdims=True))[0]
        bias = (replicates.mean(axis=0) - pooled) / (_REPLICATE_COUNT - 1)
        error = _STANDARD_ERRORS * replicates.std(axis=0, ddof=1) / math.sqrt(_REPLICATE_COUNT)
        return np.array([pooled - bias, error + _BIAS_FACTOR * np.abs(bias)])
