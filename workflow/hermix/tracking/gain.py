"""The information gain of many actions on many tracks, to a few per cent.

Each pair of a component and an action that may detect it is sampled, with as many nodes as its
share of the error needs. Its measurement given a detection is then matched by one Gaussian, less
a correction for the sharp edge of a field of view. docs/methods.md has the formulas.
"""

import math
from functools import cache
from itertools import pairwise

import numpy as np

from hermix._typing import Array
from hermix.cubature.fixed.gauss_hermite import quadrature_entropy
from hermix.cubature.fixed.rules import SobolRule, TensorRule
from hermix.cubature.monte_carlo.detection_nodes import (
    DetectionSums,
    build_node_table,
    compute_states,
    generate_normal_nodes,
    list_blocks,
    sum_detections,
)
from hermix.kernels.cubature.detection_sums import NodeBlocks, NodeMeasurements
from hermix.kernels.runtime.simd import LANE_COUNT
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.tracking.measurement import (
    evaluate_detection_probabilities,
    evaluate_measurements,
    evaluate_noise_covariances,
    subtract_measurements,
)
from hermix.tracking.nodes import MIN_PROBABILITY
from hermix.tracking.screening import MIN_WEIGHT, ScreenedBelief

# The standard error that sets the number of nodes: this fraction of a trial's gain, or these nats.
_RELATIVE_ERROR, _ABSOLUTE_ERROR = 0.012, 0.0005
# In a search, it is at least that for this fraction of the best gain, and at least these nats.
_BEST_GAIN_FRACTION, _SEARCH_ERROR = 0.75, 0.005
_COUNT_ERROR = 0.5  # A Sobol net counts c nodes in a convex region to within this times c^(1/4).
_SMOOTH_ERROR_FACTOR = 0.4  # The error for a smooth beam, relative to that.
_MAX_LEVEL = 9  # A pair at level l has 2^l blocks of nodes.
_MAX_PASS_COUNT = 3
_STREAM_COUNT = 8  # Independent sets of nodes, so that the errors of components do not add up.
_MIN_RESOLVED_PROBABILITY = 1e-3
_MIN_MIXTURE_FRACTION = 1e-3  # Of a track's detections, for a component to enter their entropy.
# The edge correction is skipped for a smooth beam, and where it would be negligible.
_MAX_EDGE_SPREAD, _MIN_EDGE_EFFECT = 0.15, 1e-3
_EDGE_DECAY = 3.5  # Noise of s deviations leaves exp(-3.5 s) of a truncated normal's negentropy.
_BLOCKS_PER_CALL = 512  # Of the sensor, so that its temporaries stay in cache.

# The rule for the measurement's entropy, by its dimension m.
_TENSOR_RULES = {1: TensorRule(7), 2: TensorRule(3), 3: TensorRule(3), 4: TensorRule(3)}
_SOBOL_RULE = SobolRule(128)


def compute_information_gain(
    belief: ScreenedBelief, sensor_states: Array, best_gains: Array | None = None
) -> Array:
    """Return shape (tracks, actions), for `sensor_states` of shape (tracks, actions, s).

    A search for the best action passes `best_gains`, each trial's largest gain so far, which is
    updated. An action's error is then relative to that gain, if it is larger than its own.
    """
    components, actions, ranges = belief.screen_actions(sensor_states)
    if not len(components):
        return np.zeros(sensor_states.shape[:2])
    sample = _PairSample(belief, sensor_states, components, actions)
    for _ in range(_MAX_PASS_COUNT - 1):
        if not sample.refine_pairs(ranges, best_gains):
            break
    sums = sample.sum_tracks()
    information = sums.probability * sample.compute_measurement_information(sums.probability)
    gains = sums.compute_gain(information).reshape(sensor_states.shape[:2])
    if best_gains is not None:
        trial_gains = gains.reshape(len(best_gains), belief.target_count, -1).sum(axis=1)
        np.maximum(best_gains, trial_gains.max(axis=1), out=best_gains)
    return gains


@cache
def _build_nodes(dimension: int) -> tuple[Array, int]:
    """Return the table of nodes, and the lowest level that has enough nodes for `dimension`.

    Level l of a stream starts at its row 2^l - 1, and has exactly the mean 0 and covariance I.
    """
    min_level = (4 * dimension // (LANE_COUNT + 1)).bit_length()
    nodes = generate_normal_nodes(dimension, _STREAM_COUNT, LANE_COUNT << _MAX_LEVEL)
    levels = [nodes[:, : LANE_COUNT << level] for level in range(_MAX_LEVEL + 1)]
    for level in range(min_level, _MAX_LEVEL + 1):
        centred = levels[level] - levels[level].mean(axis=1, keepdims=True)
        factors = np.linalg.cholesky(centred.mT @ centred / centred.shape[1])
        levels[level] = centred @ np.linalg.inv(factors).mT
    return build_node_table(np.concatenate(levels, axis=1)), min_level


class _PairSample:
    """The sums over the nodes of each pair of a component and an action."""

    def __init__(
        self, belief: ScreenedBelief, sensor_states: Array, components: Array, actions: Array
    ) -> None:
        self._belief, self._components, sensor = belief, components, belief.sensor
        track_count, action_count, _ = sensor_states.shape
        tracks = belief.track_indices[components]
        self._output_count = track_count * action_count
        self._trial_shape = -1, belief.target_count, action_count
        self._weights, self._settings = belief.weights[components], sensor_states[tracks, actions]
        # Flat indices into (tracks, actions) and (trials, actions).
        self._outputs = tracks * action_count + actions
        self._trials = tracks // belief.target_count * action_count + actions
        means = belief.means[components]
        self._centres = evaluate_measurements(sensor, means, self._settings) + 0 * means[:, :1]
        dimension = self._centres.shape[1]
        self._noises = evaluate_noise_covariances(sensor, means, self._settings, dimension)
        self._periods = np.zeros(dimension)
        self._periods[: len(sensor.measurement_periods)] = sensor.measurement_periods
        self._table, min_level = _build_nodes(means.shape[1])
        self._levels, size = np.full(len(means), min_level), 1 + dimension + means.shape[1]
        self._terms, self._moments = np.empty((4, len(means))), np.empty((len(means), size, size))
        self._sample_pairs(np.arange(len(means)))

    def sum_tracks(self) -> DetectionSums:
        """Return the expectations over each track's belief, for each action."""
        return DetectionSums(*map(self._sum_components, self._terms))

    def refine_pairs(self, ranges: Array, best_gains: Array | None) -> bool:
        """Resample the pairs that need more nodes, and return whether there were any.

        `ranges` bounds the range of the detection probability over each pair's component.
        """
        sums, measured = self.sum_tracks(), np.arange(1, 1 + self._centres.shape[1])
        probabilities = self._terms[0] + MIN_PROBABILITY
        means = self._moments[:, 0, measured] / probabilities[:, None]
        variances = self._moments[:, measured, measured] / probabilities[:, None] - means**2
        ratios = np.abs(variances) / self._noises.diagonal(axis1=1, axis2=2)
        gains = np.log1p(ratios).sum(axis=1) / 2  # Given a detection of a known component.
        track_gains = sums.compute_gain(self._sum_components(probabilities * gains))
        trial_gains = track_gains.reshape(self._trial_shape).sum(axis=1)
        min_errors: Array | float = _ABSOLUTE_ERROR
        if best_gains is not None:
            references = _BEST_GAIN_FRACTION * np.maximum(best_gains, trial_gains.max(axis=1))
            min_errors = np.maximum(_RELATIVE_ERROR * references, _SEARCH_ERROR)[:, None]
        allowed = np.maximum(_RELATIVE_ERROR * trial_gains, min_errors).ravel()[self._trials]
        # The derivative of the gain with respect to the pair's mean detection probability.
        log_probabilities = np.log(np.maximum(sums.probability, _MIN_RESOLVED_PROBABILITY))
        slopes = self._weights * (1 + gains - log_probabilities[self._outputs])
        scales = _COUNT_ERROR * slopes / allowed
        deviations = np.sqrt(np.abs(self._terms[1] - self._terms[0] ** 2))
        ranges = np.maximum(ranges, 2 * deviations)
        is_smooth = ~self._find_sharp_pairs() & (self._terms[0] > MIN_WEIGHT * 10)
        scales[is_smooth] *= _SMOOTH_ERROR_FACTOR
        # N nodes give an error of e / N^0.75 allowed errors. These N make the sum of squares 1.
        shares = (scales * np.sqrt(ranges * deviations)) ** 0.8
        node_counts = shares * np.bincount(self._trials, shares)[self._trials] ** (2 / 3)
        # A region between the nodes gives an error of e / N, in the one track that it covers.
        shares = (scales * ranges) ** (2 / 3)
        totals = np.bincount(self._outputs, shares)[self._outputs]
        node_counts = np.maximum(node_counts, shares * np.sqrt(totals))
        levels = np.ceil(np.log2(np.clip(node_counts / LANE_COUNT, 1, 2**_MAX_LEVEL)))
        pairs = np.flatnonzero(levels > self._levels)
        self._levels[pairs] = levels[pairs]
        if len(pairs):
            self._sample_pairs(pairs)
        return bool(len(pairs))

    def compute_measurement_information(self, probabilities: Array) -> Array:
        """Return I(state; measurement | detected), given each output's detection probability."""
        weights = self._weights * self._terms[0]
        thresholds = _MIN_MIXTURE_FRACTION * probabilities[self._outputs] + MIN_PROBABILITY
        pairs = np.flatnonzero(weights > thresholds)
        pairs = pairs[np.lexsort((-weights[pairs], self._outputs[pairs]))]
        outputs, weights, dimension = self._outputs[pairs], weights[pairs], self._centres.shape[1]
        means, covariances = self._compute_moments(pairs, dimension)
        noises = self._noises[pairs] if len(self._noises) > 1 else self._noises
        deficits = np.linalg.slogdet(2 * math.pi * math.e * noises)[1] / 2
        deficits = deficits + self._compute_negentropies(pairs)

        counts = np.bincount(outputs, minlength=self._output_count)
        starts = counts.cumsum() - counts
        centres = self._centres[pairs]  # Unwrapped about that of the heaviest component.
        offsets = subtract_measurements(self._belief.sensor, centres, centres[starts[outputs]])
        offsets += means
        information = np.zeros(self._output_count)
        # Mixtures are padded to a power of two, so that few calls cover all their sizes.
        sizes = (1 << np.frexp(counts - 1)[1]) * (counts > 0)
        for size in np.unique(sizes[sizes > 0]):
            members, columns = np.flatnonzero(sizes == size), np.arange(size)
            is_used = columns < counts[members, None]
            indices = starts[members, None] + columns * is_used
            mixtures = GaussianMixture(
                weights[indices] * is_used,
                offsets[indices],
                covariances[indices],
            )
            rule = _TENSOR_RULES.get(dimension, _SOBOL_RULE)
            entropies = quadrature_entropy(mixtures, rule, telescoped=True)
            information[members] = entropies - np.vecdot(mixtures.weights, deficits[indices])
        return information

    def _compute_moments(self, pairs: Array, size: int) -> tuple[Array, Array]:
        """Return the first `size` means and covariances of (measurement, whitened state)."""
        moments = self._moments[pairs, : size + 1, : size + 1] / self._terms[0, pairs, None, None]
        means, dimension = moments[:, 0, 1:], len(self._periods)
        covariances = moments[:, 1:, 1:] - means[:, :, None] * means[:, None]
        covariances[:, :dimension, :dimension] += self._noises.take(pairs, axis=0, mode="clip")
        return means, covariances

    def _compute_negentropies(self, pairs: Array) -> Array:
        """Return the entropy of each pair's matched Gaussian, less that of its measurement.

        The state's negentropy given a detection follows from the sums. The noise along the
        directions that the field of view truncates removes part of it.
        """
        negentropies, dimension = np.zeros(len(pairs)), self._centres.shape[1]
        probabilities, squares, entropies = self._terms[:3, pairs]
        size = self._moments.shape[1] - 1
        effective_counts = probabilities**2 / squares * (LANE_COUNT << self._levels[pairs])
        is_sharp = self._find_sharp_pairs()[pairs] & (effective_counts > 4 * size)
        if not is_sharp.any():
            return negentropies
        means, joint = self._compute_moments(pairs[is_sharp], size)
        shifts = means[:, dimension:]
        states, cross = joint[:, dimension:, dimension:], joint[:, :dimension, dimension:]
        identity = np.eye(shifts.shape[1])
        divergences = -(entropies / probabilities + np.log(probabilities))[is_sharp]
        excess = (states - identity).trace(axis1=1, axis2=2) + np.vecdot(shifts, shifts)
        state_negentropies = divergences - (excess - np.linalg.slogdet(states)[1]) / 2
        explained = cross.mT @ np.linalg.solve(joint[:, :dimension, :dimension], cross)
        truncation = np.linalg.inv(states) - identity
        total, signal = (
            (truncation @ truncation * m).sum(axis=(1, 2)) for m in (states, explained)
        )
        noise_ratios = np.sqrt(np.abs(total - signal) / (signal + MIN_PROBABILITY))
        decay = np.exp(-np.minimum(_EDGE_DECAY * noise_ratios, 50))
        negentropies[is_sharp] = np.maximum(state_negentropies, 0) * decay
        return negentropies

    def _find_sharp_pairs(self) -> Array:
        """Return whether an edge, rather than a smooth beam, limits each pair's detections."""
        probabilities, squares, entropies = self._terms[:3] + MIN_PROBABILITY
        # The log of the mean of P, less the mean of its log, given a detection: 0 for a hard edge.
        spreads = np.log(squares / probabilities) + entropies / probabilities
        return spreads < _MAX_EDGE_SPREAD * (1 - probabilities**2 / squares) - _MIN_EDGE_EFFECT

    def _sum_components(self, values: Array) -> Array:
        return np.bincount(self._outputs, self._weights * values, self._output_count)

    def _sample_pairs(self, pairs: Array) -> None:
        calls = (1 << self._levels[pairs]).cumsum() // _BLOCKS_PER_CALL
        for start, stop in pairwise([0, *np.flatnonzero(np.diff(calls)) + 1, len(pairs)]):
            self._sample_chunk(pairs[start:stop])

    def _sample_chunk(self, pairs: Array) -> None:
        belief, sensor, block_counts = self._belief, self._belief.sensor, 1 << self._levels[pairs]
        runs, offsets, starts = list_blocks(block_counts)
        components, block_pairs = self._components[pairs], pairs[runs]
        targets = belief.track_indices[components] % belief.target_count
        streams = (belief.component_indices[components] + 3 * targets) % _STREAM_COUNT
        first_rows = streams * (len(self._table) // _STREAM_COUNT) + block_counts - 1
        weights = 1 / (LANE_COUNT * block_counts[runs])
        blocks = NodeBlocks(
            self._table, first_rows[runs] + offsets, components[runs], weights, starts
        )
        states = compute_states(blocks, belief.means, belief.factors).transpose(1, 2, 0)
        settings, detection = self._settings[block_pairs, None], np.empty(states.shape[:2])
        detection[...] = evaluate_detection_probabilities(sensor, states, settings)
        is_detected = detection @ np.ones(LANE_COUNT) > LANE_COUNT * MIN_WEIGHT
        if not is_detected.all():  # The other blocks need no measurements.
            kept = np.flatnonzero(is_detected)
            if not len(kept):
                self._terms[:, pairs] = self._moments[pairs] = 0
                return
            arrays = blocks.rows[kept], blocks.components[kept], weights[kept]
            blocks = NodeBlocks(self._table, *arrays, kept.searchsorted(starts))
            states = states.transpose(2, 0, 1).take(kept, axis=1).transpose(1, 2, 0)
            settings, detection = settings[kept], detection[kept]
        values = np.empty((len(self._periods), *states.shape[:2]))
        values[...] = evaluate_measurements(sensor, states, settings).transpose(2, 0, 1)
        measurements = NodeMeasurements(values, self._centres.take(pairs, axis=0), self._periods)
        self._terms[:, pairs], self._moments[pairs] = sum_detections(
            blocks, detection, measurements
        )
