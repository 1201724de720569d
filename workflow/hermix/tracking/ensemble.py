"""The posteriors that plans imply for sampled trajectories.

The planners use these in place of the tracker, one update of which costs as much as simulating a
hundred revisits here. The sample axis is last, where it is contiguous in memory.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hermix._typing import Array
from hermix._validation import flatten_batch_axes
from hermix.kernels.filtering.ensemble import MIN_PROBABILITY, SAMPLE_MULTIPLE, estimate_posteriors
from hermix.tracking.measurement import (
    evaluate_detection_probabilities,
    evaluate_measurements,
    evaluate_noise_covariances,
)
lazy from hermix.tracking.protocols import SensorModel

_MAX_CHUNK_SIZE = 2**16  # Samples per call of a sensor's method, so that temporaries stay in cache.


class Posteriors(NamedTuple):
    """The beliefs that plans lead to, with leading axes (tracks, plans, checkpoints, 2).

    The last of those axes holds the belief after any detection, and then that after misses alone.
    """

    probabilities: Array
    means: Array  # (..., d)
    covariances: Array  # (..., d, d)


class Ensemble:
    """Sampled trajectories of a batch of tracks, on which plans are simulated.

    Parameters
    ----------
    trajectories : ndarray, shape (tracks, revisits, n, samples)
    checkpoints : sequence of int
        The increasing numbers of revisits after which the posterior is estimated.
    coordinates : sequence of int
        The d state coordinates of the posterior.
    lead_time : int
        The posterior is that of the state this many revisits after a checkpoint.

    Attributes
    ----------
    trajectories : ndarray
        Up to the last checkpoint.
    mean_states : ndarray, shape (tracks, revisits, n)
    prior_means, prior_covariances : ndarray, shape (tracks, checkpoints, d) and (..., d, d)
        The moments without any measurement.
    """

    def __init__(
        self,
        trajectories: Array,
        checkpoints: Sequence[int],
        coordinates: Sequence[int],
        *,
        lead_time: int = 0,
    ) -> None:
        self._checkpoints = np.array(checkpoints)
        states = trajectories[:, self._checkpoints - 1 + lead_time][:, :, coordinates]
        self.trajectories = trajectories[:, : checkpoints[-1]]
        self.mean_states = self.trajectories.mean(axis=-1)
        self.prior_means = states.mean(axis=-1)
        states -= self.prior_means[..., None]
        self.prior_covariances = states @ states.mT / states.shape[-1]
        products = states[:, :, None] * states[:, :, :, None]
        terms = (
            np.ones_like(states[:, :, :1]),
            states,
            products.reshape(*states.shape[:2], -1, states.shape[-1]),
        )
        monomials = np.ascontiguousarray(np.concatenate(terms, axis=2))
        self._monomials = monomials.reshape(*monomials.shape[:3], -1, SAMPLE_MULTIPLE)

    def estimate_posteriors(self, sensor: SensorModel, sensor_states: Array) -> Posteriors:
        """Simulate plans, given as `sensor_states` of shape (tracks, plans, revisits, s).

        A plan must end at a checkpoint. Given a detection, the covariance is that of the error of
        the best linear estimator from the plan's measurements. The noise is taken at the mean
        state, and false alarms are ignored.
        """
        track_count, plan_count, revisit_count, _ = sensor_states.shape
        checkpoints = self._checkpoints[self._checkpoints <= revisit_count]
        shape, dimension = (
            (track_count, plan_count, len(checkpoints), 2),
            self.prior_means.shape[-1],
        )
        out = Posteriors(*(np.empty(shape + (dimension,) * rank) for rank in range(3)))
        sample_count = self.trajectories.shape[-1]
        length = max(_MAX_CHUNK_SIZE // (plan_count * revisit_count * sample_count), 1)
        means = self.mean_states[:, None, :revisit_count]
        size = evaluate_measurements(sensor, means[:1], sensor_states[:1, :1]).shape[-1]
        periods = np.array([*sensor.measurement_periods] or [0] * size, dtype=float)
        noises = evaluate_noise_covariances(sensor, means, sensor_states, size)
        noises = _fill_array(noises, (track_count, revisit_count, size, size))
        for start in range(0, track_count, length):
            chunk = slice(start, start + length)
            trajectories = self.trajectories[chunk, :revisit_count]
            probabilities, measurements = _evaluate_sensor(
                sensor, trajectories, sensor_states[chunk], size
            )
            estimate_posteriors(
                self._monomials[chunk],
                checkpoints,
                (probabilities, measurements, noises[chunk]),
                periods,
                (out.probabilities[chunk], out.means[chunk], out.covariances[chunk]),
            )
        out.means[...] += self.prior_means[:, None, : len(checkpoints), None]
        return out


def _evaluate_sensor(
    sensor: SensorModel, trajectories: Array, sensor_states: Array, size: int
) -> tuple[Array, Array]:
    """Return the detection probabilities, and the measurements of dimension `size`."""
    track_count, revisit_count, _, sample_count = trajectories.shape
    arguments = sensor, trajectories[:, None].mT, sensor_states[:, :, :, None]
    probabilities = evaluate_detection_probabilities(*arguments)
    is_sparse = probabilities.shape[1] > 1
    probabilities = _fill_array(probabilities, (track_count, revisit_count, sample_count))
    shape = track_count, revisit_count, size, sample_count
    if not is_sparse:
        return probabilities, _fill_array(evaluate_measurements(*arguments).mT, shape)
    # A narrow field of view misses most tracks, whose measurements the kernel does not read.
    indices = np.nonzero(probabilities.sum(axis=-1) > sample_count * MIN_PROBABILITY / 2)
    measurements = np.empty(probabilities.shape[:2] + shape[1:])
    if len(indices[0]):
        states = trajectories[indices[0], indices[2]].mT
        measurements[indices] = evaluate_measurements(
            sensor, states, sensor_states[indices][:, None]
        ).mT
    return probabilities, measurements


def _fill_array(array: Array, shape: tuple[int, ...]) -> Array:
    """Return a writable C-ordered array of `shape`, with `array`'s second axis inserted."""
    shape = shape[0], array.shape[1], *shape[1:]
    return flatten_batch_axes(array, shape, 0).reshape(shape)
