"""The expected entropy reduction of one track, for a batch of actions of several sensors."""

import math
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag
from stonesoup.sensor.sensor import SimpleSensor
from stonesoup.types.angle import Bearing
from stonesoup.types.state import State

import hermix
from hermix._typing import Array
from hermix.integrations.stonesoup.field_of_view import detect_states

_NO_ROTATION = np.zeros(1)


class PredictedTrack(NamedTuple):
    """A track's predicted belief, with Sobol samples of each component."""

    belief: hermix.GaussianMixture
    samples: Array  # (K, N, n)


@lru_cache
def sample_belief(belief: hermix.GaussianMixture, sample_count: int) -> PredictedTrack:
    """Draw `sample_count` samples of each component."""
    nodes = _get_sobol_nodes(sample_count, belief.dimension)
    return PredictedTrack(belief, belief.means[:, None] + nodes @ belief.cholesky.mT)


class Observation:
    """One sensor's observation of one track, after each of A rotations of its dwell centre.

    Attributes
    ----------
    is_detected : ndarray of bool, shape (A, K, N)
        Whether each sample of each component is in the field of view.
    """

    def __init__(
        self, sensor: SimpleSensor, model: Any, track: PredictedTrack, rotations: Array
    ) -> None:
        if model.ndim_state != track.belief.dimension:
            raise ValueError(
                f"{type(sensor).__name__} has ndim_state={model.ndim_state}, but a track has "
                f"{track.belief.dimension} state dimensions"
            )
        self._model, self._means = model, track.belief.means
        states = track.samples.reshape(-1, track.belief.dimension)
        is_detected = detect_states(sensor, model, states, rotations)
        self.is_detected = is_detected.reshape(-1, *track.samples.shape[:2])

    @cached_property
    def linearisation(self) -> tuple[Array, Array, Array]:
        """Each component's Jacobian (K, m, n) and mean measurement (K, m), and the noise (m, m)."""
        states = [State(mean) for mean in self._means]
        jacobians = np.array([self._model.jacobian(state) for state in states], dtype=float)
        measurements = [self._model.function(state, noise=False).ravel() for state in states]
        predicted = np.array(measurements, dtype=float)
        for axis, value in enumerate(measurements[0]):
            if isinstance(value, Bearing):
                predicted[:, axis] = _compute_unwrapped_angles(predicted[:, axis])
        return jacobians, predicted, np.asarray(self._model.covar(), dtype=float)


def build_observations(
    sensor: SimpleSensor, tracks: Sequence[PredictedTrack], rotations: Array = _NO_ROTATION
) -> list[Observation]:
    """Return the sensor's observation of each track."""
    model = sensor.measurement_model
    return [Observation(sensor, model, track, rotations) for track in tracks]


def compute_gain(track: PredictedTrack, observations: Sequence[Observation], tol: float) -> Array:
    """Return the expected entropy reduction for each action, shape (A,) or (1,).

    An outcome is the set of sensors that detect the target. It reweights the components, and
    those sensors then make one joint measurement, so that redundant sensors count once.
    """
    observations = [observation for observation in observations if observation.is_detected.any()]
    if not observations:
        return np.zeros(1)
    belief, outcomes = track.belief, _list_outcomes(track, observations)
    gains = np.zeros(max(len(probabilities) for _, probabilities in outcomes))
    is_reweighted = belief.n_components > 1 and len(outcomes) > 1
    tol /= 3 if is_reweighted else 1  # The prior, the reweighted belief and the measurement.
    if is_reweighted:
        gains += hermix.entropy(belief, tol=tol).value
    for detections, probabilities in outcomes:
        joint_weights = np.broadcast_to(probabilities, (len(gains), belief.n_components))
        joint_weights = joint_weights * belief.weights
        outcome_probabilities = joint_weights.sum(axis=1)
        is_possible = outcome_probabilities > 0
        conditional, indices, gain = belief, np.zeros(1, dtype=int), np.zeros(1)
        if is_reweighted:  # Many actions give equal weights, and share one computation.
            weights = joint_weights[is_possible] / outcome_probabilities[is_possible, None]
            weights, indices = np.unique(weights, axis=0, return_inverse=True)
            conditional = hermix.GaussianMixture(weights, belief.means, belief.covariances)
            gain = -hermix.entropy(conditional, tol=tol).value
        if detections:
            gain = gain + _compute_measurement_gain(conditional, detections, tol)
        gains[is_possible] += outcome_probabilities[is_possible] * gain[indices]
    return gains


def _list_outcomes(
    track: PredictedTrack, observations: Sequence[Observation]
) -> list[tuple[list[Observation], Array]]:
    """List each possible set of detections, with its probability (A or 1, K) per component."""
    outcomes: list[tuple[list[Observation], Array]]
    outcomes = [([], np.ones((1, *track.samples.shape[:2]), dtype=bool))]
    for observation in observations:
        is_detected = observation.is_detected
        outcomes = [
            (detections + new_detections, joint_mask)
            for detections, mask in outcomes
            for new_detections, new_mask in (([], ~is_detected), ([observation], is_detected))
            if (joint_mask := mask & new_mask).any()
        ]
    return [(detections, mask.mean(axis=-1)) for detections, mask in outcomes]


def _compute_measurement_gain(
    belief: hermix.GaussianMixture, detections: Sequence[Observation], tol: float
) -> Array:
    jacobians, predicted, noises = zip(*(item.linearisation for item in detections), strict=True)
    return hermix.estimate_information_gain(
        belief,
        np.concatenate(jacobians, axis=1),
        block_diag(*noises),
        tol=tol,
        predicted=np.concatenate(predicted, axis=1),
    ).value


def _compute_unwrapped_angles(angles: Array) -> Array:
    """Move the branch cut to the widest gap between `angles`, so that neighbours stay close."""
    ordered = np.sort(angles)
    gaps = np.diff(ordered, prepend=ordered[-1] - math.tau)
    return np.where(angles < ordered[gaps.argmax()], angles + math.tau, angles)


@cache
def _get_sobol_nodes(sample_count: int, dimension: int) -> Array:
    return hermix.SobolRule(sample_count).nodes_and_weights(dimension)[0]
