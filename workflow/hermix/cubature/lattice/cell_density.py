"""The log-density of one large mixture at the nodes of lattice cells."""

import math
from functools import cache, cached_property
from typing import NamedTuple, override

import numpy as np

from hermix._parallel import run_parallel
from hermix._typing import Array
from hermix.cubature.components import Components, build_component_tree, sort_components
from hermix.kernels.cubature import lattice
from hermix.kernels.gaussian.density import estimate_density_time_ns
from hermix.kernels.kde.binned_density import (
    BIN_WIDTH,
    compute_bin_coefficients,
    fill_binned_densities,
)
from hermix.kernels.kde.component_tree import LEAF_SIZE, ComponentTree, fill_cell_log_densities
from hermix.kernels.kde.separable_cells import fill_cell_densities
from hermix.kernels.runtime.simd import LANE_COUNT

_SEPARABLE_SPEEDUP = 4
_BIN_TIME_NS = 100  # Of one bin at the nodes of one cell.
_MIN_DENSITY = 1e-300
_TYPICAL_RADIUS = 7  # In standard deviations, for an estimate of the time.
_SQRT_2PI = math.sqrt(2 * math.pi)


class Omission(NamedTuple):
    """How much of a mixture's density may be omitted. An evaluator keeps to either limit."""

    log_mass: float  # In all.
    log_density: float  # At each node.

    def choose_radius(self, dimension: int) -> float:
        """Return the standard deviations beyond which a Gaussian has about that mass."""
        exponent = max(-self.log_mass, 1)
        return math.sqrt(2 * exponent + max(dimension - 2, 0) * math.log(1 + 2 * exponent))


class CellDensity:
    """A mixture, sorted into a k-d tree. If its covariances are equal, they must be diagonal."""

    def __init__(self, g: Components) -> None:
        self._components, self._scales = g, g.compute_envelope()

    @cached_property
    def min_log_peak(self) -> float:
        """A lower bound on each component's weighted log-density at its mean."""
        return math.log(self._components.weights.min()) + self._envelope_log_peak

    def evaluate_to_absolute_error(self, corners: Array, width: float, omission: Omission) -> Array:
        """Return log-densities, shape (cells, lanes), without the most distant components."""
        if not self._components.has_shared_factor:
            no_errors = np.full(len(corners), -math.inf)
            return self._evaluate_directly(corners, width, no_errors, omission.log_density)
        first_offsets, axes, ranks, lanes = _describe_nodes(corners.shape[1])
        log_peak, scaled_width = self._envelope_log_peak, width / self._scales
        radius = omission.choose_radius(corners.shape[1])
        origins = corners / self._scales + first_offsets * scaled_width
        geometry = np.column_stack([axes[0] * scaled_width, axes[1]]), ranks, radius
        out = np.empty((len(corners), LANE_COUNT))
        time_ns = self._estimate_time_ns(corners, width, radius) / _SEPARABLE_SPEEDUP
        run_parallel(fill_cell_densities, len(out), time_ns, *self._leaves, origins, geometry, out)
        return np.log(out[:, lanes] + _MIN_DENSITY) + log_peak

    def evaluate_to_relative_error(self, corners: Array, width: float, log_errors: Array) -> Array:
        """Return log-densities, shape (cells, lanes), within each cell's exp(`log_errors`)."""
        return self._evaluate_directly(corners, width, log_errors, -math.inf)

    def _evaluate_directly(
        self, corners: Array, width: float, log_relative_errors: Array, log_absolute_error: float
    ) -> Array:
        dimension, out = corners.shape[1], np.empty((len(corners), LANE_COUNT))
        offsets = lattice.OFFSETS[dimension - 1, :dimension] * width
        time_ns = self._estimate_time_ns(corners, width, _TYPICAL_RADIUS)
        arguments = self._tree, corners, offsets, log_relative_errors, log_absolute_error, out
        run_parallel(fill_cell_log_densities, len(out), time_ns, *arguments)
        return out

    def _estimate_time_ns(self, corners: Array, width: float, radius: float) -> float:
        reach = radius / width * self._scales
        count = count_evaluations(len(self._components.weights), len(corners), reach)
        return count * estimate_density_time_ns(len(reach))

    @cached_property
    def _envelope_log_peak(self) -> float:
        return -sum(math.log(scale * _SQRT_2PI) for scale in self._scales.tolist())

    @cached_property
    def _partition(self) -> tuple[Components, Array]:
        return sort_components(self._components)

    @cached_property
    def _tree(self) -> ComponentTree:
        return build_component_tree(*self._partition)

    @cached_property
    def _leaves(self) -> tuple[Array, Array]:
        """The leaves, shape (leaves, d + 1, lanes), and their boxes, in standard deviations."""
        g, boxes = self._partition
        count, dimension = g.means.shape
        rows = np.zeros((count + -count % LEAF_SIZE, dimension + 1))
        rows[:count, :-1], rows[:count, -1] = g.means / self._scales, g.weights
        leaves = rows.reshape(-1, LEAF_SIZE, dimension + 1).mT.copy()
        return leaves, boxes / self._scales[:, None]


class _BinnedDensity(CellDensity):
    """A univariate mixture with equal variances. Only a relative error needs the tree."""

    def __init__(self, g: Components, origin: float, bin_count: int) -> None:
        super().__init__(g)
        self._origin, positions = origin, g.means[:, 0] - origin
        positions /= self._scales[0]
        self._coefficients = compute_bin_coefficients(positions, g.weights.copy(), bin_count)

    @override
    def evaluate_to_absolute_error(self, corners: Array, width: float, omission: Omission) -> Array:
        nodes = (corners - self._origin + lattice.OFFSETS[0, 0] * width) / self._scales[0]
        radius, out = omission.choose_radius(1), np.empty_like(nodes)
        time_ns = len(out) * (2 * radius + width / self._scales[0]) / BIN_WIDTH * _BIN_TIME_NS
        run_parallel(
            fill_binned_densities, len(out), time_ns, self._coefficients, radius, nodes, out
        )
        return np.log(np.maximum(out, _MIN_DENSITY)) + self._envelope_log_peak


def create_cell_density(g: Components) -> CellDensity:
    """Return the fastest evaluator for `g`: bins if it has fewer of them than components."""
    if g.factors.size == 1:
        low, high = g.means.min(), g.means.max()
        bin_count = (high - low) / g.compute_envelope()[0] / BIN_WIDTH + 1
        if bin_count <= len(g.weights):
            return _BinnedDensity(g, low, int(bin_count))
    return CellDensity(g)


def count_evaluations(component_count: int, cell_count: int, reach: Array) -> float:
    """Estimate the density evaluations for components that each reach `reach` cells."""
    dimension = len(reach)
    ball_volume = math.pi ** (dimension / 2) / math.gamma(dimension / 2 + 1)
    pair_count = component_count * min(ball_volume * math.prod(reach + 0.5), cell_count)
    return float(LANE_COUNT * (pair_count + cell_count * min(component_count, LEAF_SIZE)))


@cache
def _describe_nodes(dimension: int) -> tuple[Array, Array, Array, Array]:
    """Describe the unit cell's nodes by their ranks among equally spaced values on each axis.

    Return the lowest values, the spacings and counts, the ranks, and the node of each lane.
    """
    offsets = lattice.OFFSETS[dimension - 1, :dimension]
    steps = np.rint((offsets - offsets.min(axis=1, keepdims=True)) * LANE_COUNT).astype(np.int64)
    strides = np.gcd.reduce(steps, axis=1)
    ranks = (steps // strides[:, None])[:, steps[0].argsort()].astype(np.uint64, order="C")
    return (
        offsets.min(axis=1),
        np.array([strides / LANE_COUNT, LANE_COUNT / strides]),
        ranks,
        steps[0],
    )
