"""The entropies of a mixture after a detection or a miss, for many actions at once.

An action detects component j with probability P_j, and P̄ = Σ w_j P_j. The cheapest of three
algorithms is used: one lattice for all actions, one Sobol sample for all actions, or a separate
entropy for each. In the notation of `action_sampling`, the second relies on

    P̄ H(X | detection) = Σ w_j P_j (H(N_j) - log w_j) - Σ P_j E[φ(r_j)] + E[φ(p)] - φ(P̄),
    H(X | detection or miss) = H(X) - φ(P̄) - φ(1 - P̄) + E[φ(p) + φ(1 - p)].
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import entr

from hermix._parallel import run_parallel
from hermix._progress import iterate_blocks
from hermix._typing import Array
from hermix.cubature import kde
from hermix.cubature.componentwise.action_sampling import (
    ACTION_TIME_NS,
    MAX_COMPONENTS,
    PRODUCT_TIME_NS,
    sample_actions,
)
from hermix.cubature.componentwise.adaptive import MIN_POINT_COUNT
from hermix.cubature.estimate import Estimate, unpack_estimate
from hermix.kernels.cubature import lattice
from hermix.kernels.cubature.reweighting import LatticeRule, integrate_reweightings
from hermix.kernels.gaussian.layout import LOG_PEAK
from hermix.kernels.integrands.responsibilities import (
    COMPONENT_ENTROPIES,
    DETECTION_ENTROPY,
    OUTCOME_ENTROPY,
)
from hermix.kernels.runtime.simd import LANE_COUNT
from hermix.measures.entropy_sums import Summand, build_entropy_summand, integrate_sum
from hermix.measures.information import integrate_entropy
from hermix.mixture.gaussian_mixture import GaussianMixture, get_packed_components, whiten_tied
from hermix.mixture.operations import select_components

_MAX_ACTIONS_PER_BLOCK = 256
_CHUNK_ELEMENTS = 2**22
_MIN_SHARED_TOLERANCE = 1e-5  # Below it, only the separate entropies converge fast enough.
_MIN_LATTICE_TOLERANCE = 1e-10
_LATTICE_FRACTION = 0.5  # Of the tolerance. The tails need much less than the rest.
_SAMPLING_FRACTIONS = 0.25, 0.6  # Of the tolerance, beside H(X), for one action and a full block.
# Typical costs, for the choice of algorithm.
_TERM_NODE_COUNTS = 150, 1000, 6000  # Of a separate entropy, by dimension.
_LATTICE_OCCUPANCY = 0.3  # The fraction of the cell-component pairs that are not pruned.
_OUTCOME_POINTS, _DETECTION_POINTS = 24, 96  # Times 1 / tol.
_PAIR_TIME_NS, _DENSITY_TIME_NS, _NODE_TIME_NS = 60, 0.6, 5


def build_detection_summand(sign: int, g: GaussianMixture, detection: Array) -> Summand:
    """Return `sign` · P̄ H(X | detection), for `detection` of shape (..., K or 1)."""
    if is_uniform_detection(detection):
        return build_entropy_summand(sign * detection[..., 0], g)
    return Summand(sign, partial(_integrate_detection_entropy, g, detection), g.dimension)


def build_outcome_summand(g: GaussianMixture, detection: Array, prior_coefficient: int) -> Summand:
    """Return H(X | detection or miss) + c H(X), where c = `prior_coefficient` is 0 or -1."""
    if is_uniform_detection(detection):
        return build_entropy_summand(1 + prior_coefficient, g)
    integrate = partial(_integrate_outcome_entropy, g, detection, prior_coefficient)
    return Summand(1, integrate, g.dimension)


def is_uniform_detection(detection: Array) -> bool:
    """Return whether every action detects all components with equal probability."""
    return bool((detection == detection[..., :1]).all())


def _integrate_detection_entropy(
    g: GaussianMixture, detection: Array, tol: float, max_evaluations: float
) -> Estimate:
    probability, actions = np.vecdot(g.weights, detection), _ActionBlocks(g, detection)
    times = actions.estimate_times(_DETECTION_POINTS, tol)
    if total := actions.integrate_lattice((0, 0), min(times), tol, max_evaluations):
        return Estimate(total.value - entr(probability), total.error)
    if times[0] <= times[1]:
        return integrate_sum([[_build_reweighted_summand(g, detection)]], tol, max_evaluations)
    detected, labels = (
        actions.integrate_sample(output_type, tol / 2, max_evaluations / 2)
        for output_type in (DETECTION_ENTROPY, COMPONENT_ENTROPIES)
    )
    whitened, log_determinants = whiten_tied(g)
    log_peaks = get_packed_components(whitened)[..., LOG_PEAK].reshape(g.weights.shape)
    value = np.vecdot(g.weights * (g.dimension / 2 - log_peaks), detection) - labels.value
    value += probability * log_determinants + detected.value - entr(probability)
    return Estimate(value, detected.error + labels.error)


def _integrate_outcome_entropy(
    g: GaussianMixture, detection: Array, prior_coefficient: int, tol: float, max_evaluations: float
) -> Estimate:
    probability = np.minimum(np.vecdot(g.weights, detection), 1)
    outcome_entropy = entr(probability) + entr(1 - probability)
    actions = _ActionBlocks(g, detection)
    separate_time, sample_time = actions.estimate_times(_OUTCOME_POINTS, tol)
    max_time = min(2 * separate_time, sample_time)
    if total := actions.integrate_lattice((1, prior_coefficient), max_time, tol, max_evaluations):
        return Estimate(total.value - outcome_entropy, total.error)
    if 2 * separate_time <= sample_time:
        summands = [_build_reweighted_summand(g, p) for p in (detection, 1 - detection)]
        groups = [summands, [build_entropy_summand(prior_coefficient, g)]]
        return integrate_sum(groups, tol, max_evaluations)
    prior = Estimate(np.zeros(()), np.zeros(()))
    if prior_coefficient == 0:
        fraction = np.interp(actions.block_size, (1, _MAX_ACTIONS_PER_BLOCK), _SAMPLING_FRACTIONS)
        prior = integrate_entropy(g, (1 - fraction) * tol, max_evaluations / 2)
        tol, max_evaluations = fraction * tol, max_evaluations / 2
    total = actions.integrate_sample(OUTCOME_ENTROPY, tol, max_evaluations)
    return Estimate(prior.value - outcome_entropy + total.value, prior.error + total.error)


def _build_reweighted_summand(g: GaussianMixture, detection: Array) -> Summand:
    weights = g.weights * detection
    return build_entropy_summand(weights.sum(axis=-1), select_components(g, slice(None), weights))


class _ActionBlocks:
    """Each mixture's actions in equal blocks, padded with repeats. A block shares its nodes."""

    def __init__(self, g: GaussianMixture, detection: Array) -> None:
        self._g, mixture_count = g, math.prod(g.batch_shape)
        self._batch_shape = np.broadcast_shapes(g.batch_shape, detection.shape[:-1])
        detection = np.broadcast_to(detection, (*self._batch_shape, g.n_components))
        self._detection = detection.reshape(-1, g.n_components)
        indices = np.arange(mixture_count).reshape(g.batch_shape)
        actions = np.broadcast_to(indices, self._batch_shape).ravel().argsort(kind="stable")
        action_count = max(len(actions) // max(mixture_count, 1), 1)
        self._blocks_per_mixture = -(-action_count // _MAX_ACTIONS_PER_BLOCK)
        self.block_size = -(-action_count // self._blocks_per_mixture)
        columns = np.arange(self._blocks_per_mixture * self.block_size).clip(max=action_count - 1)
        self._blocks = actions.reshape(-1, action_count)[:, columns].reshape(-1, self.block_size)
        action_time_ns = ACTION_TIME_NS + g.n_components * PRODUCT_TIME_NS
        self._node_time_ns = g.n_components * _DENSITY_TIME_NS + self.block_size * action_time_ns

    def estimate_times(self, points_times_tolerance: float, tol: float) -> tuple[float, float]:
        """Return a block's time in nanoseconds by separate entropies, and by a shared sample."""
        component_count, dimension = self._g.n_components, self._g.dimension
        separate_time = sample_time = math.inf
        if dimension <= lattice.MAX_DIMENSION:
            node_count = _TERM_NODE_COUNTS[dimension - 1]
            pair_time = _PAIR_TIME_NS + node_count * _DENSITY_TIME_NS
            neighbour_count = component_count / 2
            if self._g.covariance_type == "tied":  # A large KDE's entropy takes linear time.
                neighbour_count = min(neighbour_count, kde.MIN_COMPONENTS)
            term_time = neighbour_count * pair_time + node_count * _NODE_TIME_NS
            separate_time = self.block_size * component_count * term_time
        if component_count <= MAX_COMPONENTS and tol >= _MIN_SHARED_TOLERANCE:
            point_count = max(points_times_tolerance / tol, 2 * MIN_POINT_COUNT * component_count)
            sample_time = point_count * self._node_time_ns
        return separate_time, sample_time

    def integrate_lattice(
        self, coefficients: tuple[int, int], max_time_ns: float, tol: float, max_evaluations: float
    ) -> Estimate | None:
        """Return the integrals of a `LatticeRule`, or None if any block's lattice is too costly."""
        g = self._g
        if g.dimension > lattice.MAX_DIMENSION or tol < _MIN_LATTICE_TOLERANCE:
            return None
        radius = lattice.choose_radius(tol)
        max_node_count = max_time_ns / (_LATTICE_OCCUPANCY * self._node_time_ns)
        rule = LatticeRule(
            dimension=g.dimension,
            max_cell_width=lattice.get_max_cell_width(g.dimension),
            radius=radius,
            tolerance=_LATTICE_FRACTION * tol,
            max_node_count=min(max_node_count, max_evaluations / g.n_components),
            miss_coefficient=float(coefficients[0]),
            prior_coefficient=float(coefficients[1]),
        )

        def integrate_chunk(indices: Array, probabilities: Array) -> Array:
            out = np.full((2, *probabilities.shape[:2]), math.inf)
            arguments = get_packed_components(g)[indices], probabilities, rule, out
            time_ns = len(indices) * max_time_ns / 4
            run_parallel(integrate_reweightings, len(indices), time_ns, *arguments)
            return out

        total = self._integrate_chunks(integrate_chunk)
        errors = total.error + lattice.bound_tail_error(radius)
        return Estimate(total.value, errors) if (errors <= tol).all() else None

    def integrate_sample(self, output_type: int, tol: float, max_evaluations: float) -> Estimate:
        """Return the expectations of `sample_actions`."""
        integrate_chunk = partial(
            sample_actions,
            whiten_tied(self._g)[0],
            output_type=output_type,
            tol=tol,
            max_evaluations=max_evaluations,
        )
        return self._integrate_chunks(integrate_chunk)

    def _integrate_chunks(self, integrate: Callable[[Array, Array], Array]) -> Estimate:
        """Call `integrate(mixture indices, probabilities)` on chunks of blocks, to bound memory."""
        component_count = self._g.n_components
        block_elements = (component_count + LANE_COUNT) * (component_count + self.block_size)
        chunk_length = max(_CHUNK_ELEMENTS // block_elements, 1)
        results = np.empty((2, len(self._detection)))
        for chunk in iterate_blocks(len(self._blocks), chunk_length):
            actions = self._blocks[chunk]
            indices = np.arange(chunk.start, chunk.stop) // self._blocks_per_mixture
            results[:, actions] = integrate(indices, self._detection[actions])
        return unpack_estimate(results, self._batch_shape)
