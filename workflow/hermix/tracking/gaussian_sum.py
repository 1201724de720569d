"""A Gaussian-sum filter for state-dependent detection, false alarms and nonlinear measurements."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hermix._typing import Array
from hermix._validation import validate_integer, validate_positive_float
from hermix.kernels.filtering.tracking import update_components
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.tracking.measurement import (
    evaluate_detection_probabilities,
    evaluate_false_alarm_bounds,
    evaluate_measurements,
    evaluate_noise_covariances,
    subtract_measurements,
)
from hermix.tracking.motion import MotionModel, Transition
from hermix.tracking.nodes import (
    build_standard_nodes,
    compute_component_nodes,
    compute_weighted_moments,
)
from hermix.tracking.protocols import SensorModel, Tracker

_LOG_ZERO = -1e300  # Finite, so that the difference of two is 0.
_PRUNING_THRESHOLD = 1e-12  # Relative to the track's heaviest component.
_MAX_COMPONENTS = 1024
_MAX_SPLIT_DEPTH = 6


class _Components(NamedTuple):
    """The components of all tracks in one list, so that their number may vary by track."""

    track_indices: Array
    log_weights: Array
    means: Array
    factors: Array  # Square roots F of the covariances F Fᵀ, not necessarily triangular.


class _Linearisation(NamedTuple):
    """The sensor's regression on the standard nodes of each component."""

    detection_probabilities: Array  # (components, nodes)
    predicted: Array  # (components, m)
    jacobians: Array  # (components, m, n), with respect to the whitened state
    errors: Array  # (components, nodes, m): the measurement minus its regression
    noise_covariances: Array  # (components, m, m)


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
        components, linearisation = self._split_components(belief, sensor, sensor_states)
        has_return = ~np.isnan(measurements[..., 0])
        log_intensities = _compute_log_intensities(sensor, measurements, sensor_states)
        # Each hypothesis has the product of its false alarms' intensities, here up to a factor.
        log_minima = np.where(has_return, log_intensities, 0).min(axis=1)
        misses = _reweight_components(
            components, 1 - linearisation.detection_probabilities, log_minima[components[0]]
        )
        indices, return_indices = np.nonzero(has_return[components.track_indices])
        if not len(indices):
            return self._reduce_components(misses, len(measurements))
        pairs = components.track_indices[indices], return_indices
        updated = _apply_kalman_updates(
            _select_rows(components, indices),
            _select_rows(linearisation, indices),
            sensor,
            measurements[pairs],
        )
        detections = _reweight_components(
            updated,
            evaluate_detection_probabilities(
                sensor,
                compute_component_nodes(updated.means, updated.factors),
                sensor_states[updated.track_indices, None],
            ),
            log_minima[updated.track_indices] - log_intensities[pairs],
        )
        return self._reduce_components(_concatenate_rows([misses, detections]), len(measurements))

    def _split_components(
        self, belief: GaussianMixture, sensor: SensorModel, sensor_states: Array
    ) -> tuple[_Components, _Linearisation]:
        """Return the components of positive weight after splitting, and their linearisations."""
        indices = np.nonzero(belief.weights)
        pending = _Components(
            indices[0],
            np.log(belief.weights[indices]),
            belief.means[indices],
            belief.cholesky[indices],
        )
        components, linearisations = [], []
        for depth in range(self._split_depth + 1):
            linearisation = _compute_linearisation(pending, sensor, sensor_states)
            features = _compute_split_features(linearisation)
            errors = np.minimum((features**2).mean(axis=-1).sum(axis=-1), 1)
            is_split = np.exp(pending.log_weights) * errors > self._split_tolerance
            is_split &= depth < self._split_depth
            components.append(_select_rows(pending, ~is_split))
            linearisations.append(_select_rows(linearisation, ~is_split))
            if not is_split.any():
                break
            pending = _split_along_features(_select_rows(pending, is_split), features[is_split])
        return _concatenate_rows(components), _concatenate_rows(linearisations)

    def _reduce_components(self, components: _Components, track_count: int) -> GaussianMixture:
        """Prune the negligible components, group the others by track, and merge them."""
        log_maxima = np.full(track_count, -np.inf)
        np.maximum.at(log_maxima, components.track_indices, components.log_weights)
        weights = np.exp(components.log_weights - log_maxima[components.track_indices])
        kept = np.flatnonzero(weights > _PRUNING_THRESHOLD)
        kept = kept[components.track_indices[kept].argsort(kind="stable")]
        counts = np.bincount(components.track_indices[kept])
        # Each row is padded with copies of its last component, of weight 0.
        columns = np.arange(max(int(counts.max()), self._max_components))
        indices = kept[np.minimum(columns - counts[:, None], -1) + counts.cumsum()[:, None]]
        factors = components.factors[indices]
        return GaussianMixture(
            weights[indices] * (columns < counts[:, None]),
            components.means[indices],
            factors @ factors.mT,
        ).reduce_components(self._max_components)


def _select_rows[Rows: (_Components, _Linearisation)](rows: Rows, indices: Array) -> Rows:
    return type(rows)(*(array[indices] for array in rows))


def _concatenate_rows[Rows: (_Components, _Linearisation)](parts: Sequence[Rows]) -> Rows:
    return type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))


def _compute_linearisation(
    components: _Components, sensor: SensorModel, sensor_states: Array
) -> _Linearisation:
    states = compute_component_nodes(components.means, components.factors)
    means, sensor_states = components.means[:, None], sensor_states[components[0], None]
    origins = evaluate_measurements(sensor, means, sensor_states)
    shape = *states.shape[:2], origins.shape[-1]
    measurements = np.broadcast_to(evaluate_measurements(sensor, states, sensor_states), shape)
    offsets = subtract_measurements(sensor, measurements, origins)
    nodes, mean_offsets = build_standard_nodes(means.shape[-1]), offsets.mean(axis=1, keepdims=True)
    jacobians = offsets.mT @ nodes / len(nodes)
    noise_covariances = evaluate_noise_covariances(sensor, means, sensor_states, shape[2])[:, 0]
    return _Linearisation(
        np.broadcast_to(evaluate_detection_probabilities(sensor, states, sensor_states), shape[:2]),
        (origins + mean_offsets)[:, 0],
        jacobians,
        offsets - mean_offsets - (jacobians @ nodes.T).mT,
        np.broadcast_to(noise_covariances, (shape[0], shape[2], shape[2])),
    )


def _compute_split_features(linearisation: _Linearisation) -> Array:
    """Return the centred functions that a split should resolve, (components, 1 + m, nodes)."""
    probabilities = linearisation.detection_probabilities[:, None]
    mean_probabilities = probabilities.mean(axis=-1, keepdims=True)
    variances = linearisation.noise_covariances.diagonal(axis1=1, axis2=2)[..., None]
    errors = linearisation.errors.mT * np.sqrt(mean_probabilities / variances)
    return np.concatenate([probabilities - mean_probabilities, errors], axis=1)


def _split_along_features(components: _Components, features: Array) -> _Components:
    """Split each component along the direction in which its `features` vary most.

    That is the top eigenvector of Σ (g gᵀ + M² / 2), where g and M are a feature's Hermite
    coefficients of degree 1 and 2. M finds the direction when a beam is centred on a component.
    """
    dimension = components.means.shape[-1]
    nodes = build_standard_nodes(dimension)
    gradients = features @ nodes
    hessians = np.tensordot(features, nodes[:, None] * nodes[..., None], axes=1)
    variation = gradients.mT @ gradients + (hessians @ hessians).sum(axis=1) / 2
    standard = GaussianMixture([1.0], np.zeros((1, dimension)), np.eye(dimension)[None])
    children = standard.split_along_directions(np.linalg.eigh(variation)[1][:, None, :, -1])
    return _transform_components(
        _select_rows(components, np.arange(len(features)).repeat(children.n_components)),
        np.log(children.weights).ravel(),
        children.means.reshape(-1, dimension),
        children.covariances.reshape(-1, dimension, dimension),
    )


def _transform_components(
    components: _Components, log_factors: Array, means: Array, covariances: Array
) -> _Components:
    """Scale the weights, and give each component new moments in its whitened coordinates."""
    return _Components(
        components.track_indices,
        components.log_weights + log_factors,
        components.means + np.matvec(components.factors, means),
        components.factors @ np.linalg.cholesky(covariances),
    )


def _reweight_components(
    components: _Components, probabilities: Array, log_factors: Array
) -> _Components:
    """Multiply each component by `probabilities` at its nodes, and match the moments."""
    nodes = build_standard_nodes(components.means.shape[-1])
    masses, means, covariances = compute_weighted_moments(probabilities, nodes)
    return _transform_components(components, log_factors + np.log(masses), means, covariances)


def _apply_kalman_updates(
    components: _Components, linearisation: _Linearisation, sensor: SensorModel, measurements: Array
) -> _Components:
    """Update each component with its row of `measurements`, adding the regression error to R."""
    errors, (component_count, dimension) = linearisation.errors, components.means.shape
    means = np.zeros((1, component_count, dimension))
    covariances = np.tile(np.eye(dimension), (1, component_count, 1, 1))
    log_likelihoods = update_components(
        linearisation.jacobians[None].copy(),
        (linearisation.noise_covariances + errors.mT @ errors / errors.shape[1])[None].copy(),
        subtract_measurements(sensor, measurements, linearisation.predicted)[None].copy(),
        means,
        covariances,
    )
    return _transform_components(components, log_likelihoods[0], means[0], covariances[0])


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
