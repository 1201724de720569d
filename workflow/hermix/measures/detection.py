"""The information gain when the detection probability P is a function of the state."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from hermix._typing import Array, Shape
from hermix._validation import broadcast_batch_shapes, flatten_batch_axes, validate_real_array
from hermix.cubature.estimate import Estimate
from hermix.cubature.monte_carlo.detection_nodes import DetectionGain
from hermix.cubature.planner import integrate_request
from hermix.cubature.protocol import Measure, Request
from hermix.kernels.runtime.simd import LANE_COUNT
from hermix.measures.linear_sensor import (
    LinearSensor,
    build_joint_mixture,
    build_measurement_mixture,
)
from hermix.mixture.gaussian_mixture import GaussianMixture

type DetectionFunction = Callable[[Array], ArrayLike]


def integrate_detection_gain(
    belief: GaussianMixture,
    sensor: LinearSensor,
    function: DetectionFunction,
    tol: float,
    max_evaluations: float,
) -> Estimate:
    """Return the information gain and its error, without checking that error against `tol`."""
    model_shape, axes = sensor.shape[:-1], list(range(belief.dimension))
    # A first call, at the components' means, gives the axes of the actions.
    means = belief.means[..., np.arange(LANE_COUNT) % belief.n_components, :]
    means = np.broadcast_to(means, (*model_shape, *means.shape[-2:])).copy()
    action_shape = _call_function(function, means, model_shape).shape[:-1]

    def compute_detection(states: Array) -> Array:
        points = states.reshape(model_shape + states.shape[1:]).mT
        return flatten_batch_axes(_call_function(function, points, action_shape), action_shape, 1)

    model_indices = np.arange(math.prod(model_shape)).reshape(model_shape)
    form = DetectionGain(
        compute_detection,
        flatten_batch_axes(model_indices, action_shape, 0),
        sensor.shape,
        sensor.jacobian,
        sensor.noise_factor,
        sensor.predicted,
        build_measurement_mixture(belief, sensor),
        None if sensor.is_shared else build_joint_mixture(belief, sensor, axes),
    )
    return integrate_request(
        Request(Measure((form,)), (belief,), action_shape, tol, max_evaluations)
    )


def _call_function(function: DetectionFunction, points: Array, action_shape: Shape) -> Array:
    """Return the validated detection probabilities of `points`, shape (*actions, N)."""
    values = validate_real_array("detection_probability(states)", function(points))
    if values.shape[-1:] not in ((), points.shape[-2:-1]):
        raise ValueError(
            f"detection_probability must return shape (..., {points.shape[-2]}) for states of "
            f"shape {points.shape}, not {values.shape}"
        )
    if values.size and not 0 <= values.min() <= values.max() <= 1:
        invalid = values[~((values >= 0) & (values <= 1))][0]
        raise ValueError(f"detection_probability must return values from 0 to 1, not {invalid}")
    shape = broadcast_batch_shapes(
        states=(*action_shape, points.shape[-2]), detection_probability=values.shape
    )
    return values if values.shape == shape else np.broadcast_to(values, shape)
