"""What a sensor detects of one track, and what its measurement then says about the state."""

import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from stonesoup.sensor.gas import GasIntensitySensor
from stonesoup.sensor.sensor import Sensor
from stonesoup.types.angle import Bearing
from stonesoup.types.detection import TrueDetection
from stonesoup.types.groundtruth import GroundTruthState
from stonesoup.types.state import ParticleState, State

from hermix._typing import Array
from hermix.integrations.stonesoup.field_of_view import detect_states, find_reproduced_class
from hermix.integrations.stonesoup.states import PredictedTrack

_PARTICLE_STRIDE = 16  # One particle in this many is the source of a simulated measurement.


class Measurement:
    """A measurement model, applied to one track's belief."""

    def __init__(self, model: Any, track: PredictedTrack) -> None:
        _check_state_dimension(model, track)
        self._model = model
        self._belief: Any = track.belief
        self._log_likelihoods: dict[int, Array] = {}

    @cached_property
    def jacobians(self) -> Array:
        """The model's Jacobian at each Gaussian component's mean, shape (K, m, n)."""
        states = map(State, self._belief.means)
        return np.array([self._model.jacobian(state) for state in states], dtype=float)

    @cached_property
    def predicted(self) -> Array:
        """Each Gaussian component's mean measurement, shape (K, m)."""
        vectors = [self._model.function(State(mean), noise=False) for mean in self._belief.means]
        predicted = np.array(vectors, dtype=float)[..., 0]
        for axis in _list_bearing_axes(vectors[0]):
            predicted[:, axis] = _compute_unwrapped_angles(predicted[:, axis])
        return predicted

    @cached_property
    def noise(self) -> Array:
        """The covariance of the measurement noise, shape (m, m)."""
        noise = np.asarray(self._model.covar(), dtype=float)
        if noise.shape != (self._model.ndim_meas,) * 2 or np.linalg.eigvalsh(noise)[0] <= 0:
            raise ValueError(
                f"noise_covar of {type(self._model).__name__} must be positive definite and of "
                f"size {self._model.ndim_meas}, not {noise.tolist()}"
            )
        return noise

    @cached_property
    def information(self) -> Array:
        """A single Gaussian's Fisher information, in its whitened coordinates, shape (1, n, n)."""
        return self.compute_information(self.jacobians)

    def compute_information(self, jacobians: Array) -> Array:
        """Return `information` for other `jacobians`, shape (A, m, n)."""
        whitened = jacobians @ self._belief.cholesky
        return whitened.mT @ np.linalg.inv(self.noise) @ whitened

    def simulate_log_likelihoods(self, seed: int) -> Array:
        """Return the log-likelihood of each simulated measurement (rows) for each particle."""
        if seed not in self._log_likelihoods:
            self._log_likelihoods[seed] = self._compute_log_likelihoods(np.random.RandomState(seed))
        return self._log_likelihoods[seed]

    def _compute_log_likelihoods(self, random_state: np.random.RandomState) -> Array:
        model, particles = self._model, self._belief
        sources = slice(_PARTICLE_STRIDE // 2, None, _PARTICLE_STRIDE)
        if not type(model).logpdf.__module__.endswith(("models.base", "measurement.nonlinear")):
            # The model has its own likelihood, so its noise need not be Gaussian or additive.
            states = ParticleState(particles.state_vector[:, sources])
            measured = model.function(states, noise=True, random_state=random_state)
            distinct, indices = np.unique(np.asarray(measured, float), axis=1, return_inverse=True)
            with np.errstate(divide="ignore"):  # A likelihood may be 0.
                logs = [np.ravel(model.logpdf(State(z), particles)) for z in distinct.T]
            return np.array(logs, dtype=float)[indices]
        vectors = model.function(particles, noise=False)
        predicted, factor = np.asarray(vectors, dtype=float), np.linalg.cholesky(self.noise)
        measured = predicted[:, sources]
        measured = measured + factor @ random_state.standard_normal(measured.shape)
        residuals = measured[..., None] - predicted[:, None]
        for axis in _list_bearing_axes(vectors):
            residuals[axis] -= math.tau * np.rint(residuals[axis] / math.tau)
        return -(np.tensordot(np.linalg.inv(factor), residuals, 1) ** 2).sum(axis=0) / 2


class Observation(NamedTuple):
    """One measurement, and the samples of the track that give it after each of A actions."""

    measurement: Measurement
    is_detected: Array  # bool, (A, K, N)


def observe_tracks(
    sensor: Sensor, tracks: Sequence[PredictedTrack], timestamp: datetime
) -> list[list[Observation]]:
    """Return the observations of each track by a sensor that has already acted."""
    if find_reproduced_class(sensor) is None:
        return [_measure_samples(sensor, track, timestamp) for track in tracks]
    model, observations = sensor.measurement_model, []
    rotation = np.asarray(model.rotation_matrix, dtype=float)[None]
    for track in tracks:
        measurement, states = Measurement(model, track), np.concatenate(track.samples)
        is_detected = detect_states(sensor, model, states, rotation)
        observations.append(
            [Observation(measurement, is_detected.reshape(1, len(track.weights), -1))]
        )
    return observations


def _check_state_dimension(model: Any, track: PredictedTrack) -> None:
    """Raise ValueError unless `model` applies to the track's states."""
    if model.ndim_state != track.samples.shape[-1]:
        raise ValueError(
            f"a sensor's {type(model).__name__} has ndim_state={model.ndim_state}, but a track has "
            f"{track.samples.shape[-1]} state dimensions"
        )


def _measure_samples(
    sensor: Sensor, track: PredictedTrack, timestamp: datetime
) -> list[Observation]:
    """Call `measure` as Stone Soup's rewards do, and group the detections by their model."""
    shape = track.samples.shape[:2]
    if type(sensor).measure is GasIntensitySensor.measure:  # It measures every state.
        measurement = Measurement(sensor.measurement_model, track)
        return [Observation(measurement, np.ones((1, *shape), dtype=bool))]
    indices = {
        GroundTruthState(track.samples[index], timestamp, metadata=track.metadata): index
        for index in np.ndindex(shape)
    }
    masks: dict[Any, Array] = defaultdict(lambda: np.zeros((1, *shape), dtype=bool))
    for detection in sensor.measure(set(indices), noise=False):
        if isinstance(detection, TrueDetection):
            model = detection.measurement_model or sensor.measurement_model
            masks[model][0][indices[detection.groundtruth_path]] = True
    return [Observation(Measurement(model, track), mask) for model, mask in masks.items()]


def _list_bearing_axes(vectors: Any) -> list[int]:
    return [axis for axis in range(len(vectors)) if isinstance(vectors[axis, 0], Bearing)]


def _compute_unwrapped_angles(angles: Array) -> Array:
    """Move the branch cut to the widest gap between `angles`, so that neighbours stay close."""
    ordered = np.sort(angles)
    gaps = np.diff(ordered, prepend=ordered[-1] - math.tau)
    return np.where(angles < ordered[gaps.argmax()], angles + math.tau, angles)
