"""The interacting multiple model filter, with extended Kalman updates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hermix._typing import Array
from hermix._validation import validate_finite_array
from hermix.kernels.filtering.tracking import predict_imm, update_components
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.tracking.measurement import subtract_measurements
from hermix.tracking.motion import MotionModel, Transition
from hermix.tracking.nodes import MIN_PROBABILITY
from hermix.tracking.protocols import SensorModel, Tracker


class InteractingMultipleModel(Tracker):
    """A filter with one component for each of K motion models.

    A detection reweights component k by P_D,k times its likelihood, and a miss by 1 - P_D,k.
    P_D never reshapes a component, and false alarms are not modelled: `GaussianSumTracker` does
    both. With K = 1 this is the extended Kalman filter.

    Parameters
    ----------
    transitions : array_like, shape (K, n, n) or (n, n), or one or K callables
        The motion of each model over one revisit: a matrix, or a function from states (..., n) to
        (..., n). A function is applied to 2n cubature points of its component.
    process_noise : array_like, shape (K, n, n) or (n, n)
    initial_deviations : array_like, shape (n,)
        The standard deviation of the initial estimate's error in each coordinate.
    initial_weights : array_like, shape (K,), optional
        By default, equal.
    stay_probability : float
        The probability that a model persists for one revisit. Other models share the rest.

    Raises
    ------
    ValueError
        If the shapes disagree, or `stay_probability` is outside [0, 1].

    References
    ----------
    H. Blom and Y. Bar-Shalom, "The interacting multiple model algorithm for systems with
    Markovian switching coefficients", IEEE Transactions on Automatic Control 33(8), 1988.

    Examples
    --------
    >>> tracker = InteractingMultipleModel([[2.0]], [[1.0]], initial_deviations=[1.0])
    >>> tracker.predict(GaussianMixture([[1.0]], [[[3.0]]], [[[[1.0]]]])).covariance
    array([[[5.]]])
    """

    def __init__(
        self,
        transitions: Transition | Sequence[Transition],
        process_noise: ArrayLike,
        initial_deviations: ArrayLike,
        *,
        initial_weights: ArrayLike | None = None,
        stay_probability: float = 0.9,
    ) -> None:
        self._deviations = validate_finite_array("initial_deviations", initial_deviations).ravel()
        self._models = _create_models(transitions, process_noise, len(self._deviations))
        mode_count, identity = len(self._models), np.eye(len(self._deviations))
        # The kernel only mixes the mode of a function, which `predict` then propagates.
        matrices = [
            (identity, 0 * identity)
            if model.matrix is None
            else (model.matrix, model.process_noise)
            for model in self._models
        ]
        self._transitions, self._process_noises = map(np.array, zip(*matrices, strict=True))
        self._weights = np.ones(mode_count) if initial_weights is None else initial_weights
        if not 0 <= stay_probability <= 1:
            raise ValueError(f"stay_probability must be from 0 to 1; got {stay_probability}")
        self._mode_transitions = np.ones((1, 1))
        if mode_count > 1:
            switch_probability = (1 - stay_probability) / (mode_count - 1)
            self._mode_transitions = np.where(
                np.eye(mode_count), stay_probability, switch_probability
            )

    def create_prior(self, estimates: Array) -> GaussianMixture:
        """Return the prior about initial `estimates` of shape (..., n)."""
        means = np.repeat(estimates[..., None, :], len(self._transitions), axis=-2)
        covariances = np.broadcast_to(np.diag(self._deviations**2), self._transitions.shape)
        return GaussianMixture(self._weights, means, covariances)

    def initialise_belief(self, state: Array, rng: np.random.Generator) -> GaussianMixture:
        """Return the prior about `state` plus an error drawn with `initial_deviations`."""
        if state.shape != self._deviations.shape:
            raise ValueError(
                f"{type(self).__name__}.initialise_belief needs a state of shape "
                f"{self._deviations.shape}; got {state.shape} from the truth model"
            )
        return self.create_prior(state + self._deviations * rng.standard_normal(len(state)))

    def predict(self, belief: GaussianMixture) -> GaussianMixture:
        """Mix the components by their mode transition probabilities, then propagate each."""
        prior = belief.weights.copy(), belief.means.copy(), belief.covariances.copy()
        weights, means, covariances = predict_imm(
            self._mode_transitions, self._transitions, self._process_noises, prior
        )
        for index, model in enumerate(self._models):
            if model.matrix is None:
                means[:, index], covariances[:, index] = model.predict_moments(
                    means[:, index], np.linalg.cholesky(covariances[:, index])
                )
        return GaussianMixture(weights, means, covariances)

    def sample_motion(
        self, states: Array, component_indices: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Draw the next mode of each of `states`, and then its successor; see `Tracker`."""
        uniforms, modes = rng.random(states.shape[1]), np.zeros_like(component_indices)
        for thresholds in self._mode_transitions[:-1].cumsum(axis=0):
            modes += thresholds.take(component_indices) <= uniforms
        normals = rng.standard_normal(states.shape[1:])
        successors = np.concatenate(
            [model.sample_states(states, normals) for model in self._models]
        )
        rows = modes * modes.size + np.arange(modes.size).reshape(modes.shape)
        return successors.reshape(-1, states.shape[-1]).take(rows, axis=0), modes

    def update(
        self,
        belief: GaussianMixture,
        measurements: Array,
        sensor: SensorModel,
        sensor_states: Array,
    ) -> GaussianMixture:
        """Condition each track on its measurement, or on a miss."""
        if sensor.false_alarm_rate:
            raise ValueError(
                f"{type(self).__name__}.update needs false_alarm_rate=0; got "
                f"{sensor.false_alarm_rate}. Use GaussianSumTracker."
            )
        prediction = sensor.predict_measurement(belief, sensor_states[:, None])
        detection = prediction.detection_probabilities[:, 0]
        probabilities = np.where(np.isnan(measurements[:, :, 0]), 1 - detection, detection)
        means, covariances = belief.means.copy(), belief.covariances.copy()
        log_likelihoods = update_components(
            prediction.jacobians[:, 0].copy(),
            prediction.noise_covariances[:, 0].copy(),
            subtract_measurements(sensor, measurements, prediction.means[:, 0]).copy(),
            means,
            covariances,
        )
        log_likelihoods[belief.weights == 0] = -np.inf
        likelihoods = np.exp(log_likelihoods - log_likelihoods.max(axis=1, keepdims=True))
        weights = belief.weights * np.maximum(probabilities, MIN_PROBABILITY) * likelihoods
        return GaussianMixture(weights, means, covariances)


def _create_models(transitions: Any, process_noise: ArrayLike, dimension: int) -> list[MotionModel]:
    """Pair each transition with its process noise. A single one of either serves every model."""
    if callable(transitions):
        transitions = [transitions]
    elif not (isinstance(transitions, Sequence) and any(map(callable, transitions))):
        transitions = validate_matrices("transitions", transitions, dimension)
    noises = validate_matrices("process_noise", process_noise, dimension)
    counts = len(transitions), len(noises)
    if min(counts) != 1 and counts[0] != counts[1]:
        raise ValueError(f"transitions and process_noise must be equally many; got {counts}")
    return [
        MotionModel(transitions[index % counts[0]], noises[index % counts[1]])
        for index in range(max(counts))
    ]


def validate_matrices(name: str, value: ArrayLike, dimension: int) -> Array:
    """Return one or more square matrices of `dimension`, with shape (K, n, n)."""
    matrices = validate_finite_array(name, value)
    if matrices.ndim > 3 or matrices.shape[-2:] != (dimension, dimension):
        raise ValueError(
            f"{name} must hold {dimension} × {dimension} matrices; got {matrices.shape}"
        )
    return matrices.reshape(-1, dimension, dimension)
