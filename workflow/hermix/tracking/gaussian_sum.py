"""A Gaussian-sum filter for state-dependent detection, false alarms and nonlinear measurements."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hermix._typing import Array
from hermix._validation import validate_integer, validate_positive_float
from hermix.kernels.filtering.tracking import update_components
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.tracking.component_list import (
    LOG_PRUNING_THRESHOLD,
    Components,
    compute_log_maxima,
    concatenate_rows,
    list_components,
    reduce_to_mixtures,
    reweight_components,
    select_rows,
    split_along_features,
    transform_components,
)
from hermix.tracking.measurement import (
    evaluate_detection_probabilities,
    evaluate_false_alarm_bounds,
    evaluate_measurements,
    evaluate_noise_covariances,
    subtract_measurements,
)
from hermix.tracking.motion import MotionModel, Transition
from hermix.tracking.nodes import build_affine_basis, compute_component_nodes
from hermix.tracking.protocols import SensorModel, Tracker

_LOG_ZERO = -1e300  # Finite, so that the difference of two is 0.
_MAX_COMPONENTS = 1024
_MAX_SPLIT_DEPTH = 6


class _Linearisation(NamedTuple):
    """The sensor's regression on the standard nodes of each component."""

    detection_probabilities: Array  # (components, nodes), or (components, 1) if constant
    predicted: Array  # (components, m)
    jacobians: Array  # (components, m, n), with respect to the whitened state
    noise_covariances: Array  # (components, m, m), with the covariance of the regression's error


class GaussianSumTracker(Tracker):
    """A Gaussian-sum filter for one target.

    An update splits each component over which the detection probability varies or the
    measurement is nonlinear. It then forms one hypothesis for a miss and one for each return, in
    which the other returns are false alarms. The detection probability reshapes each component by
    moment matching. Runnalls's reduction restores `max_components`.

    Parameters
    ----------
    transition : array_like of shape (n, n), or callable
        The motion over one revisit: a matrix, or a function from states (..., n) to (..., n).
        A function is applied to 2n cubature points of each component.
    process_noise : array_like, shape (n, n)
        The covariance that is added over one revisit.
    prior : GaussianMixture or callable
        The initial belief, or a function `prior(state, rng)` that draws it from the true state.
    max_components : int
        The number of components K after each update, at most 1,024.
    split_depth : int
        The maximum number of successive four-way splits in one update, at most 6.
    split_tolerance : float
        A component is split if its weight times its error exceeds this. The error is the variance
        of the detection probability plus the squared linearisation error over the noise variance.

    Raises
    ------
    ValueError
        If a shape or a limit is invalid.

    References
    ----------
    D. Alspach and H. Sorenson, "Nonlinear Bayesian estimation using Gaussian sum
    approximations", IEEE Transactions on Automatic Control 17(4), 1972.

    Examples
    --------
    A miss moves the belief away from the field of view, which here covers x > 0.

    >>> class Camera(SensorModel):
    ...     def measure(self, states, sensor_states):
    ...         return states
    ...     def compute_noise_covariance(self, states, sensor_states):
    ...         return np.eye(1)
    ...     def compute_detection_probability(self, states, sensor_states):
    ...         return states[..., 0] > sensor_states[..., 0]
    >>> prior = GaussianMixture([[1.0]], [[[0.0]]], [[[[1.0]]]])
    >>> tracker = GaussianSumTracker([[1.0]], [[0.0]], prior[0])
    >>> miss = np.full((1, 1, 1), np.nan)
    >>> tracker.update(prior, miss, Camera(), np.zeros((1, 1))).mean.round(1)
    array([[-0.8]])
    """

    def __init__(
        self,
        transition: Transition,
        process_noise: ArrayLike,
        prior: GaussianMixture | Callable[[Array, np.random.Generator], GaussianMixture],
        *,
        max_components: int = 16,
        split_depth: int = 2,
        split_tolerance: float = 3e-4,
    ) -> None:
        self._motion = MotionModel(transition, process_noise)
        self._prior = prior
        self._max_components = validate_integer(
            "max_components", max_components, minimum=1, maximum=_MAX_COMPONENTS
        )
        self._split_depth = validate_integer(
            "split_depth", split_depth, minimum=0, maximum=_MAX_SPLIT_DEPTH
        )
        self._split_tolerance = validate_positive_float("split_tolerance", split_tolerance)

    def initialise_belief(self, state: Array, rng: np.random.Generator) -> GaussianMixture:
        """Return `prior`, or draw it if it is a function."""
        if state.shape != (shape := self._motion.process_noise.shape[:1]):
            raise ValueError(
                f"{type(self).__name__}.initialise_belief needs a state of shape "
                f"{shape}; got {state.shape} from the truth model"
            )
        return self._prior(state, rng) if callable(self._prior) else self._prior

    def predict(self, belief: GaussianMixture) -> GaussianMixture:
        """Propagate each component through the motion model."""
        if self._motion.matrix is not None:
            return belief.apply_linear_map(self._motion.matrix, noise=self._motion.process_noise)
        moments = self._motion.predict_moments(belief.means, belief.cholesky)
        return GaussianMixture(belief.weights, *moments)

    def sample_motion(
        self, states: Array, component_indices: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Draw the successors of `states`; see `Tracker`."""
        normals = rng.standard_normal(states.shape[1:])
        return self._motion.sample_states(states, normals), component_indices

    def update(
        self,
        belief: GaussianMixture,
        measurements: Array,
        sensor: SensorModel,
        sensor_states: Array,
    ) -> GaussianMixture:
        """Condition each track on its returns, of which at most one comes from the target."""
        components, track_count = list_components(belief), len(measurements)
        has_return = ~np.isnan(measurements[..., 0])
        is_measured, parts = has_return[components.track_indices, 0], []
        if not is_measured.all():
            missed, linearisation = self._split_components(
                select_rows(components, ~is_measured), sensor, sensor_states, is_measured=False
            )
            parts.append(reweight_components(missed, 1 - linearisation.detection_probabilities))
        if is_measured.any():
            measured, linearisation = self._split_components(
                select_rows(components, is_measured), sensor, sensor_states, is_measured=True
            )
            parts += _build_hypotheses(measured, linearisation, measurements, sensor, sensor_states)
        return reduce_to_mixtures(concatenate_rows(parts), track_count, self._max_components)

    def _split_components(
        self, pending: Components, sensor: SensorModel, sensor_states: Array, *, is_measured: bool
    ) -> tuple[Components, _Linearisation]:
        """Return the components after splitting, and their linearisations."""
        components, linearisations = [], []
        for depth in range(self._split_depth + 1):
            linearisation, residuals, scales = _compute_linearisation(
                pending, sensor, sensor_states, is_measured=is_measured
            )
            is_split = np.zeros(len(pending.means), dtype=bool)
            if depth < self._split_depth:
                features = _compute_split_features(linearisation, residuals, scales)
                errors = np.vecdot(features, features).sum(axis=1) / features.shape[-1]
                is_split = np.exp(pending.log_weights) * errors.clip(max=1) > self._split_tolerance
            if not is_split.any():
                components.append(pending)
                linearisations.append(linearisation)
                break
            components.append(select_rows(pending, ~is_split))
            linearisations.append(select_rows(linearisation, ~is_split))
            pending = split_along_features(select_rows(pending, is_split), features[is_split])
        return concatenate_rows(components), concatenate_rows(linearisations)


def _build_hypotheses(
    components: Components,
    linearisation: _Linearisation,
    measurements: Array,
    sensor: SensorModel,
    sensor_states: Array,
) -> list[Components]:
    """Return the components after a detection at each return, and after false alarms alone."""
    has_return = ~np.isnan(measurements[..., 0])
    log_intensities = _compute_log_intensities(sensor, measurements, sensor_states)
    # Each hypothesis has the product of its false alarms' intensities, here up to a factor.
    log_minima = np.where(has_return, log_intensities, 0).min(axis=1)
    indices, return_indices = np.nonzero(has_return[components.track_indices])
    pairs = components.track_indices[indices], return_indices
    detections = _apply_kalman_updates(
        select_rows(components, indices),
        select_rows(linearisation, indices),
        subtract_measurements(sensor, measurements[pairs], linearisation.predicted[indices]),
        log_minima[pairs[0]] - log_intensities[pairs],
    )
    hypotheses = []
    if sensor.false_alarm_rate:
        misses = reweight_components(components, 1 - linearisation.detection_probabilities)
        misses.log_weights[:] += log_minima[misses.track_indices]
        hypotheses.append(misses)
        # The detection probability can only lower a weight, so these would be pruned in any case.
        log_limits = compute_log_maxima(misses, len(measurements)) + LOG_PRUNING_THRESHOLD
        detections = select_rows(detections, detections.log_weights >= log_limits[pairs[0]])
    if len(detections.means):
        states = compute_component_nodes(detections.means, detections.factors)
        probabilities = _evaluate_node_probabilities(
            sensor, states, sensor_states[detections.track_indices, None]
        )
        hypotheses.append(reweight_components(detections, probabilities))
    return hypotheses


def _evaluate_node_probabilities(sensor: SensorModel, states: Array, sensor_states: Array) -> Array:
    """Return shape (components, nodes), or (components, 1) if they do not depend on the state."""
    probabilities = evaluate_detection_probabilities(sensor, states, sensor_states)
    return np.broadcast_to(probabilities, (len(states), probabilities.shape[1]))


def _compute_linearisation(
    components: Components, sensor: SensorModel, sensor_states: Array, *, is_measured: bool
) -> tuple[_Linearisation, Array, Array]:
    """Also return the residuals, (components, m, nodes), and the noise variances, (components, m).

    Unless `is_measured`, only the detection probability is evaluated, and m is 0.
    """
    states = compute_component_nodes(components.means, components.factors)
    count, node_count, dimension = states.shape
    means, sensor_states = components.means[:, None], sensor_states[components.track_indices, None]
    probabilities = _evaluate_node_probabilities(sensor, states, sensor_states)
    if not is_measured:
        empty = np.empty((count, 0, node_count))
        return _Linearisation(probabilities, empty, empty, empty), empty, empty[..., 0]
    measurements = evaluate_measurements(sensor, states, sensor_states)
    measurements = np.broadcast_to(measurements, (count, node_count, measurements.shape[-1]))
    origins = evaluate_measurements(sensor, means, sensor_states)
    residuals: Array = subtract_measurements(sensor, measurements, origins)
    residuals = residuals.mT.reshape(-1, node_count)
    basis = build_affine_basis(dimension)
    coefficients = residuals @ (basis.T / node_count)
    residuals -= coefficients @ basis
    residuals = residuals.reshape(count, -1, node_count)
    coefficients = coefficients.reshape(count, -1, 1 + dimension)
    noises = evaluate_noise_covariances(sensor, means, sensor_states, origins.shape[-1])[:, 0]
    linearisation = _Linearisation(
        probabilities,
        origins[:, 0] + coefficients[..., 0],
        coefficients[..., 1:],
        noises + np.vecdot(residuals[:, None], residuals[:, :, None]) / node_count,
    )
    return linearisation, residuals, noises.diagonal(axis1=1, axis2=2)


def _compute_split_features(
    linearisation: _Linearisation, residuals: Array, noise_variances: Array
) -> Array:
    """Return the centred functions that a split should resolve, (components, 1 + m, nodes)."""
    probabilities = linearisation.detection_probabilities
    mean_probabilities = probabilities.mean(axis=1, keepdims=True)
    features = np.empty((len(residuals), 1 + residuals.shape[1], residuals.shape[2]))
    features[:, 0] = probabilities - mean_probabilities
    scales = np.sqrt(mean_probabilities / noise_variances)
    np.multiply(residuals, scales[..., None], out=features[:, 1:])
    return features


def _apply_kalman_updates(
    components: Components, linearisation: _Linearisation, innovations: Array, log_factors: Array
) -> Components:
    """Update each component with its row of `innovations`, and scale its weight."""
    component_count, dimension = components.means.shape
    means = np.zeros((1, component_count, dimension))
    covariances = np.tile(np.eye(dimension), (1, component_count, 1, 1))
    log_likelihoods = update_components(
        linearisation.jacobians[None].copy(),
        linearisation.noise_covariances[None].copy(),
        innovations[None].copy(),
        means,
        covariances,
    )
    return transform_components(
        components, log_factors + log_likelihoods[0], means[0], covariances[0]
    )


def _compute_log_intensities(
    sensor: SensorModel, measurements: Array, sensor_states: Array
) -> Array:
    """Return the log-intensity of false alarms at each return, shape (tracks, returns)."""
    if not sensor.false_alarm_rate:
        return np.full(measurements.shape[:2], _LOG_ZERO)
    bounds = evaluate_false_alarm_bounds(sensor, sensor_states, measurements.shape[-1])
    lower, upper = (bound[:, None] for bound in bounds)
    distances = np.abs(subtract_measurements(sensor, measurements, (lower + upper) / 2))
    log_intensities = np.log(sensor.false_alarm_rate / (upper - lower).prod(axis=-1))
    return np.where((distances <= (upper - lower) / 2).all(axis=-1), log_intensities, _LOG_ZERO)
