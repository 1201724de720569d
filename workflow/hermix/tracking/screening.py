"""Find the components of a belief that an action may detect, from a few states under each.

The sensor is pointed at each component once, to measure its field of view in that component's
standard deviations. The screening states are then spaced closely enough that such a field of view
cannot lie between them. A component that is much wider than the field of view is not screened: it
counts as detectable by every action. So does every component if the sensor cannot point.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from hermix._typing import Array
from hermix.cubature.monte_carlo.detection_nodes import generate_normal_nodes
from hermix.kernels.cubature.detection_sums import align_factors
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.tracking.measurement import (
    evaluate_detection_probabilities,
    evaluate_measurements,
    subtract_measurements,
)
from hermix.tracking.protocols import SensorModel

# Lengths are in a component's standard deviations.
_FIELD_RADII = np.array([3.6, 1.5, 0.7, 0.35])  # The first is also the radius that is screened.
_PROBE_RADII = np.array([12, *_FIELD_RADII])  # The field of view is measured on these rings.
_UNMEASURED_OFFSET = 2.5  # Of a screening state, along each direction that is not measured.
_MIN_BOUNDARY_COSINE = 0.94  # Between any direction and the nearest state on the boundary.
_MAX_STATE_COUNT, _CANDIDATE_COUNT, _PROBE_DIRECTION_COUNT = 256, 4096, 8
MIN_WEIGHT = 3e-6  # Of a component, and of its weight times its largest detection probability.
_MIN_PEAK_PROBABILITY = 0.01  # At a component's mean, for a sensor state to point at it.
_EDGE_FRACTION = 1e-3  # Of that probability: the edge of the field of view.
_CHUNK_SIZE = 2**14  # States per call of the sensor, so that its temporaries stay in cache.


class ScreenedBelief:
    """The components of all tracks, in one list, ready to be screened against many actions.

    Parameters
    ----------
    sensor : SensorModel
    belief : GaussianMixture, batch shape (tracks,)
    probes : ndarray, shape (tracks, K, probes, s), optional
        Sensor states. The first points at the component, and the others vary its other settings,
        such as a zoom. A single probe need not point: it only gives the measured directions.
    target_count : int
        The number of consecutive tracks that belong to one trial.

    Attributes
    ----------
    track_indices, component_indices, weights, means : ndarray
        Of each component that is not negligible.
    factors : ndarray, shape (components, n, n)
        Square roots of the covariances, with the measured directions in the first columns.
    """

    def __init__(
        self,
        sensor: SensorModel,
        belief: GaussianMixture,
        probes: Array | None = None,
        target_count: int = 1,
    ) -> None:
        self.sensor, self.target_count = sensor, target_count
        indices = self.track_indices, self.component_indices = np.nonzero(
            belief.weights > MIN_WEIGHT
        )
        self.weights, self.means = belief.weights[indices], belief.means[indices]
        self.factors = np.ascontiguousarray(belief.cholesky[indices])
        self._groups: list[tuple[Array, Array]] = []  # Components, and their screening states.
        self._field_indices = np.full(len(self.weights), len(_FIELD_RADII))  # Into _FIELD_RADII.
        if probes is None:
            return
        probes = probes[indices]
        deviations = self._align_factors(probes[:, :1])
        measured_count = min(deviations.shape[1], belief.dimension)
        nodes, counts = _build_screening_nodes(measured_count, belief.dimension)
        self._field_indices = self._measure_fields(
            probes, nodes[:_PROBE_DIRECTION_COUNT], deviations
        )
        self._field_indices[self._field_indices >= len(counts)] = len(_FIELD_RADII)
        for field_index, count in enumerate(counts):
            if len(members := np.flatnonzero(self._field_indices == field_index)):
                self._groups.append((members, self._compute_states(members, nodes[:count])))

    def screen_actions(self, sensor_states: Array) -> tuple[Array, Array, Array]:
        """Return the components and actions that may give a detection, as pairs of indices.

        `sensor_states` has shape (tracks, actions, s). The third array bounds the range of the
        detection probability over each pair's component.
        """
        ranges = np.ones((sensor_states.shape[1], len(self.weights)))
        maxima = ranges.copy()
        for members, probabilities in self._iterate_probabilities(sensor_states):
            maxima[:, members] = largest = probabilities.max(axis=1)
            if probabilities.shape[1] == 1 or not self._field_indices[members[0]]:
                ranges[:, members] = largest - probabilities.min(axis=1)
            else:  # The peak may lie between the states.
                ranges[:, members] = np.minimum(largest / _EDGE_FRACTION, 1)
        actions, components = np.nonzero(maxima * self.weights > MIN_WEIGHT)
        return components, actions, ranges[actions, components]

    def _iterate_probabilities(self, sensor_states: Array) -> Iterator[tuple[Array, Array]]:
        """Yield components, and their detection probabilities of shape (actions, states, them)."""
        for members, states in self._groups:
            length = max(_CHUNK_SIZE // (len(states) * sensor_states.shape[1]), 1)
            for start in range(0, len(members), length):
                chunk = slice(start, start + length)
                settings = sensor_states.T.take(self.track_indices[members[chunk]], axis=2)
                arguments = states[None, :, chunk], settings.transpose(1, 2, 0)[:, None]
                yield members[chunk], evaluate_detection_probabilities(self.sensor, *arguments)

    def _compute_states(self, members: Array, nodes: Array) -> Array:
        """Return `nodes` under the components, (nodes, members, n), each coordinate contiguous."""
        offsets = (self.factors[members] @ nodes.T).T
        states = np.add(offsets, self.means[members].T, order="C")
        return states.mT

    def _align_factors(self, sensor_states: Array) -> Array:
        """Put the measured directions first, and return the measurements' deviations."""
        means = self.means[:, None]
        states = np.concatenate([means, means + self.factors.mT], axis=1)
        measurements = evaluate_measurements(self.sensor, states, sensor_states)
        measurements = measurements + np.zeros_like(states[..., :1])
        differences = subtract_measurements(self.sensor, measurements[:, 1:], measurements[:, :1])
        align_factors(differences.mT.copy(), self.factors)
        return np.linalg.norm(differences, axis=1)

    def _measure_fields(self, probes: Array, boundary: Array, deviations: Array) -> Array:
        """Return the index of the largest of `_FIELD_RADII` that every field of view covers."""
        peaks = evaluate_detection_probabilities(self.sensor, self.means[:, None], probes)
        is_pointing = np.broadcast_to(peaks > _MIN_PEAK_PROBABILITY, probes.shape[:2])
        is_probed = is_pointing | (np.arange(probes.shape[1]) == 0)
        members, probe_indices = np.nonzero(is_probed)
        field_indices = np.where(is_pointing[:, 0] & (probes.shape[1] > 1), 0, len(_PROBE_RADII))
        # Unequal radii, so that only a constant floor gives equal probabilities on a ring.
        radii = np.outer(_PROBE_RADII / _FIELD_RADII[0], np.linspace(1, 1.05, len(boundary)))
        nodes = (radii[..., None] * boundary).reshape(radii.size, -1)
        arguments = self._compute_states(members, nodes), probes[None, members, probe_indices]
        rings = evaluate_detection_probabilities(self.sensor, *arguments)
        if len(rings) == 1:  # The detection probability does not depend on the state.
            return np.zeros_like(field_indices)
        rings = np.broadcast_to(rings, (radii.size, len(members))).reshape(*radii.shape, -1)
        minima, peaks = rings.min(axis=1), np.broadcast_to(peaks, is_probed.shape)[is_probed]
        is_flat = rings[0].max(axis=0) - minima[0] < _EDGE_FRACTION**2 * (peaks - minima[0])
        floors = np.where(is_flat, minima[0], 0)
        is_outside = minima - floors <= _EDGE_FRACTION * (peaks - floors)
        # Count the rings that lie beyond the edge, or beyond a ring that does.
        counts = np.logical_or.accumulate(is_outside[::-1]).sum(axis=0)
        np.maximum.at(field_indices, members, counts)
        # Where the sensor cannot see a mean, the field has the width found elsewhere in the trial.
        trials, limits = self.track_indices // self.target_count, np.append(_PROBE_RADII, 0)
        widths = np.zeros((trials[-1] + 1, deviations.shape[1]))
        np.maximum.at(widths, trials, limits[field_indices, None] * deviations)
        is_narrower = widths[trials] <= _FIELD_RADII[:, None, None] * deviations
        field_indices = np.maximum(field_indices - len(_PROBE_RADII) + len(_FIELD_RADII), 0)
        return np.where(is_pointing[:, 0], field_indices, is_narrower.any(axis=2).sum(axis=0))


@cache
def _build_screening_nodes(measured_count: int, dimension: int) -> tuple[Array, list[int]]:
    """Return whitened screening states, and how many of them each of `_FIELD_RADII` needs.

    Each is the candidate farthest from those before it: first on the boundary of the screened
    ball, and then within it. The list omits radii that need more than `_MAX_STATE_COUNT`.
    """
    normals = generate_normal_nodes(measured_count + 1, 1, _CANDIDATE_COUNT)[0]
    boundary = normals[:, 1:] / np.linalg.norm(normals[:, 1:], axis=1, keepdims=True)
    ranks = normals[:, :1].argsort(axis=0).argsort(axis=0) / _CANDIDATE_COUNT
    candidates = _FIELD_RADII[0] * np.vstack([boundary, boundary * ranks ** (1 / measured_count)])
    max_gap = _FIELD_RADII[0] * np.sqrt(2 - 2 * _MIN_BOUNDARY_COSINE)
    distances, nodes, gaps = np.full(len(candidates), np.inf), [], []
    for _ in range(_MAX_STATE_COUNT):
        is_boundary_covered = distances[:_CANDIDATE_COUNT].max() <= max_gap
        gaps.append(distances.max() if is_boundary_covered else np.inf)
        index = distances[: None if is_boundary_covered else _CANDIDATE_COUNT].argmax()
        nodes.append(candidates[index])
        distances = np.minimum(distances, np.linalg.norm(candidates - nodes[-1], axis=1))
    counts = [int((np.array(gaps) > 1.001 * radius).sum()) for radius in _FIELD_RADII]
    signs = np.random.default_rng(0).choice([-1, 1], (len(nodes), dimension - measured_count))
    states = np.hstack([nodes, _UNMEASURED_OFFSET * signs])
    return states, [max(count, 4) for count in counts if count < _MAX_STATE_COUNT]
