"""The expected posterior entropy (§9): the uncertainty that remains after a sensing action."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from hermix._parallel import run_parallel
from hermix._progress import iterate_blocks
from hermix._typing import Array, Shape
from hermix._validation import (
    broadcast_shapes,
    flatten_batch_axes,
    format_element_name,
    validate_integer,
)
from hermix.cubature.estimate import Estimate, check_tolerance
from hermix.cubature.fixed.rules import MAX_ORDER, TensorRule
from hermix.cubature.linear_combination import integrate_sum
from hermix.cubature.planner import MAX_EVALUATIONS, validate_budget
from hermix.kernels.cubature.posterior import ModelBatch, NestedRule, accumulate_posterior_entropies
from hermix.kernels.gaussian.layout import get_row_length
from hermix.kernels.runtime.simd import LANE_COUNT
from hermix.measures.entropy import build_entropy_summand
from hermix.measures.linear_sensor import (
    LinearSensor,
    build_joint_mixture,
    build_measurement_mixture,
    validate_detection,
    validate_sensor,
)
from hermix.measures.reweighting import (
    build_detection_summand,
    build_outcome_summand,
    is_uniform_detection,
)
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.mixture.validation import validate_coordinates

_DEFAULT_ORDER = 3
_MAX_ELEMENT_COUNT = 30_000_000  # In the posteriors of one action.
_MAX_NODE_COUNT = 2**18
_DENSITY_TIME_NS = 0.6
_MAX_CALL_TIME_NS = 1e8  # Of one action's terms in a kernel call, during which Ctrl-C is ignored.
_CORE_AXIS_COUNTS = 0, 1, 2, 2, 1, 2  # Of each field of a ModelBatch.


def expected_posterior_entropy(
    belief: GaussianMixture,
    jacobian: ArrayLike,
    noise: ArrayLike,
    detection_probability: ArrayLike = 1.0,
    tol: float | None = None,
    *,
    predicted: ArrayLike | None = None,
    coordinates: Sequence[int] | None = None,
    max_evaluations: float | None = None,
    order: int | None = None,
    measurement_order: int | None = None,
    telescoped: bool | None = None,
) -> Array:
    """Average the posterior's entropy over a miss and all measurements, to within `tol`.

    Under hypothesis k the sensor detects with probability P_k, and then measures
    z = predicted_k + jacobian_k (x - μ_k) + noise. A detection reweights the hypothesis by P_k
    times its likelihood, and a miss by 1 - P_k. Leading axes broadcast, so one call scores many
    actions.

    Parameters
    ----------
    belief : GaussianMixture
        K hypotheses over n states.
    jacobian : array_like, shape (m, n) or (..., K, m, n)
    noise : array_like, shape (m, m) or (..., K, m, m)
        The covariance of the measurement noise.
    detection_probability : float or array_like, shape (..., K)
    tol : float, optional
        The absolute error allowed, in nats; 1e-3 if omitted.
    predicted : array_like, shape (..., K, m), optional
        Each hypothesis's mean measurement, for a linearised sensor. By default, jacobian · μ.
    coordinates : sequence of int, optional
        The states whose marginal entropy is computed. By default, all.
    max_evaluations : float, optional
        The approximate limit on component densities evaluated for one action.
    order, measurement_order : int, optional
        Gauss–Hermite nodes per axis, for each entropy and for the average over z (3 if omitted).
    telescoped : bool, optional
        Whether each entropy uses the telescoped form instead of the paper's. Passing this or
        either order selects the paper's nested fixed rule, which has no `tol` or budget.

    Returns
    -------
    ndarray
        The entropy in nats, with the broadcast batch shape.

    Raises
    ------
    ValueError
        If an argument is invalid, or the fixed rule is too large or ill-conditioned.
    ToleranceError
        If `tol` needs more than `max_evaluations`.

    Notes
    -----
    By the chain rule, the result is P_miss H(X | miss) + P_detect [H(X, Z | detect) -
    H(Z | detect)], and each of these is the entropy of a Gaussian mixture.

    Examples
    --------
    >>> belief = GaussianMixture([1, 1], [-3, 3], [1, 1])
    >>> expected_posterior_entropy(belief, [[1]], [[1]], [[0, 0], [0.9, 0], [0.9, 0.9]]).round(2)
    array([2.11, 1.43, 1.21])
    """
    sensor = validate_sensor(belief, jacobian, noise, predicted)
    if callable(detection_probability):
        raise ValueError(
            "detection_probability must be a number or an array; estimate_information_gain "
            "accepts a function of the state"
        )
    detection = validate_detection(detection_probability, sensor)
    listed = range(belief.dimension) if coordinates is None else coordinates
    axes = validate_coordinates(listed, belief.dimension)
    if order is None and measurement_order is None and telescoped is None:
        tol, max_evaluations = validate_budget(
            1e-3 if tol is None else tol,
            MAX_EVALUATIONS if max_evaluations is None else max_evaluations,
        )
        total = integrate_posterior_entropy(
            belief, sensor, detection, axes=axes, tol=tol, max_evaluations=max_evaluations
        )
        return check_tolerance(total, tol).value
    if tol is not None or max_evaluations is not None:
        raise ValueError(
            "order, measurement_order and telescoped select a fixed rule, which has no tol or "
            "max_evaluations; omit either the first three or the last two"
        )
    evaluator = PosteriorEntropyEvaluator(
        axes,
        measurement_dimension=sensor.noise.shape[-1],
        component_count=belief.n_components,
        order=_DEFAULT_ORDER if order is None else order,
        measurement_order=_DEFAULT_ORDER if measurement_order is None else measurement_order,
        telescoped=bool(telescoped),
    )
    models = ModelBatch(
        weights=belief.weights,
        means=belief.means,
        covariances=belief.covariances,
        jacobians=sensor.jacobian,
        predicted=sensor.predicted,
        noises=sensor.noise,
    )
    return evaluator(models, detection)


def integrate_posterior_entropy(
    belief: GaussianMixture,
    sensor: LinearSensor,
    detection: Array,
    *,
    axes: list[int],
    tol: float,
    max_evaluations: float,
    prior_coefficient: int = 0,
) -> Estimate:
    """Return E[H(X | outcome)] + `prior_coefficient` · H(X) on `axes`, and its unchecked error."""
    state = belief if len(axes) == belief.dimension else belief.marginal(axes)
    summands = [build_detection_summand(-1, build_measurement_mixture(belief, sensor), detection)]
    constant = np.zeros(np.broadcast_shapes(sensor.shape, detection.shape)[:-1])
    if sensor.is_shared and not np.delete(sensor.jacobian, axes, axis=-1).any():
        # Z given the listed states is then the noise alone, so H(X, Z) = H(X) + H(noise).
        constant += (belief.weights * detection).sum(axis=-1) * sensor.noise_entropy
        summands.append(build_outcome_summand(state, detection, prior_coefficient))
    else:
        joint = build_joint_mixture(belief, sensor, axes)
        summands.append(build_detection_summand(1, joint, detection))
        if is_uniform_detection(detection):
            summands.append(build_entropy_summand(prior_coefficient + 1 - detection[..., 0], state))
        else:
            summands.append(build_detection_summand(1, state, 1 - detection))
            summands.append(build_entropy_summand(prior_coefficient, state))
    total = integrate_sum([[summand] for summand in summands], tol, max_evaluations)
    return replace(total, value=total.value + constant, error=total.error + np.zeros_like(constant))


class PosteriorEntropyEvaluator:
    """The nested fixed rule of `expected_posterior_entropy`, set up once for many calls.

    Parameters
    ----------
    coordinates : sequence of int
        The states whose marginal entropy is computed; distinct and not negative.
    measurement_dimension, component_count : int
        m and K.
    order, measurement_order, telescoped
        As for `expected_posterior_entropy`.

    Raises
    ------
    ValueError
        If an order is invalid, or the rule is too large.
    """

    def __init__(
        self,
        coordinates: Sequence[int],
        *,
        measurement_dimension: int,
        component_count: int,
        order: int = _DEFAULT_ORDER,
        measurement_order: int = _DEFAULT_ORDER,
        telescoped: bool = False,
    ) -> None:
        validate_integer("measurement_order", measurement_order, minimum=1, maximum=MAX_ORDER)
        dimensions = len(coordinates), measurement_dimension
        rules = list(zip(map(TensorRule, (order, measurement_order)), dimensions, strict=True))
        node_count, measurement_count = (rule.size(dimension) for rule, dimension in rules)
        outcome_count = 1 + component_count * measurement_count
        posterior_length = outcome_count * get_row_length(len(coordinates))
        element_count = component_count * max(posterior_length, node_count * LANE_COUNT)
        if max(node_count, outcome_count) > _MAX_NODE_COUNT or element_count > _MAX_ELEMENT_COUNT:
            raise ValueError(
                f"order={order} and measurement_order={measurement_order} need {node_count} nodes, "
                f"{outcome_count} outcomes and {element_count} array elements; the limits are "
                f"{_MAX_NODE_COUNT}, {_MAX_NODE_COUNT} and {_MAX_ELEMENT_COUNT}. Reduce either "
                f"order or len(coordinates), or omit the orders and use tol."
            )
        self._slot_count = component_count * -(-outcome_count // LANE_COUNT)
        self._slot_time_ns = LANE_COUNT * node_count * component_count * _DENSITY_TIME_NS
        entropy_nodes, measurement_nodes = (
            np.column_stack(rule.nodes_and_weights(dimension)).copy() for rule, dimension in rules
        )
        if not telescoped:  # Nodes in order of decreasing weight share logarithms.
            entropy_nodes = entropy_nodes[np.argsort(-entropy_nodes[:, -1], kind="stable")]
        axes = np.array(coordinates, dtype=np.int64)
        self._rule = NestedRule(axes, entropy_nodes, measurement_nodes, bool(telescoped))

    def __call__(self, models: ModelBatch, detection_probability: Array) -> Array:
        """Return the expected posterior entropy for float arrays, which are not validated.

        The leading axes (..., K) of all arrays broadcast. Consecutive actions that differ only in
        `detection_probability` share their Kalman updates and densities.
        """
        pairs = list(zip(models, _CORE_AXIS_COUNTS, strict=True))
        shape = broadcast_shapes(*[array.shape[: array.ndim - ndim] for array, ndim in pairs])
        model_shape, component_count = shape[:-1], shape[-1]
        models = ModelBatch(*[_flatten_models(array, shape, ndim) for array, ndim in pairs])
        action_shape = broadcast_shapes(shape, detection_probability.shape)
        batch_shape = action_shape[:-1]
        indices = np.arange(math.prod(model_shape)).reshape(model_shape)
        indices = flatten_batch_axes(indices, batch_shape, 0)
        detection = flatten_batch_axes(detection_probability, action_shape, 0)
        out, kernel = np.zeros(len(indices)), accumulate_posterior_entropies
        arguments = models, self._rule, indices, detection.reshape(-1, component_count), out
        block_size = math.ceil(_MAX_CALL_TIME_NS / self._slot_time_ns)
        for slots in iterate_blocks(self._slot_count, block_size):
            time_ns = len(out) * (slots.stop - slots.start) * self._slot_time_ns
            results = run_parallel(kernel, len(out), time_ns, *arguments, slots.start, slots.stop)
            if (failure := max(results)) >= 0:
                name = format_element_name("the action", np.unravel_index(failure, batch_shape))
                raise ValueError(
                    f"the fixed rule's Kalman update is ill-conditioned for {name}: a squared "
                    f"Cholesky pivot is below 1e-13 of its variance. Reduce belief.covariances, "
                    f"increase noise, or omit order, measurement_order and telescoped."
                )
        return out.reshape(batch_shape)[()]


def _flatten_models(array: Array, shape: Shape, core_ndim: int) -> Array:
    """Broadcast `array` to the leading `shape` (..., K), and copy it to shape (models, K, ...)."""
    core_shape = array.shape[array.ndim - core_ndim :]
    copy = np.empty(shape + core_shape)
    copy[...] = array
    return copy.reshape((-1, shape[-1], *core_shape))
