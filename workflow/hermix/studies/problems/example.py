"""The first trial in a plane, for its figure and animation: the beliefs and the sensor's view.

The plane is that of the first two coordinates of `position`. If `position` has one coordinate,
the horizontal axis is the revisit.
"""

from typing import Any

import numpy as np

from hermix._typing import Array
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.problems.experiment import Experiment
from hermix.studies.datasets import Variable, create_variable
from hermix.tracking.measurement import evaluate_detection_probabilities
from hermix.tracking.problem import build_grid
from hermix.tracking.protocols import SensorModel
from hermix.tracking.trials import Trials

_SEARCH_POINTS, _FOOTPRINT_POINTS = 96, 32  # Per axis, to locate a footprint and to store it.
_FOOTPRINT_THRESHOLD = 0.02  # The fraction of its peak at which a footprint is cropped.
_SCENE_MARGIN = 0.15  # On each side, as a fraction of the scene's longer side.
_REVISIT_VARIANCE = 0.08  # Makes a one-dimensional belief about one revisit wide.


def describe_example(
    experiment: Experiment, trials: Trials, beliefs: Array, sensor_states: Array
) -> dict[str, Variable]:
    """Return what the figure and the animation of the first of `trials` need.

    `beliefs` holds the posterior of that trial's targets for each (policy, revisit), and
    `sensor_states` has shape (policies, revisits, s).
    """
    dimension = trials.prior.dimension
    truth = trials.states[:, 0].reshape(len(trials.states), -1, dimension)
    axes = experiment.get_position(dimension)[:2]
    prior = trials.prior[: truth.shape[1]]
    scene = _compute_scene_corners(truth, prior, axes)
    footprints = [
        _locate_footprint(experiment.problem.sensor, states, sensor_state, axes, scene)
        for by_revisit in sensor_states
        for states, sensor_state in zip(truth, by_revisit, strict=True)
    ]
    corners, probabilities = (
        np.reshape(part, beliefs.shape + part[0].shape) for part in zip(*footprints, strict=True)
    )
    names = [
        *experiment.axis_names,
        *(f"state coordinate {axis}" for axis in axes[len(experiment.axis_names) :]),
    ]
    parameters = _project_beliefs(beliefs, axes)
    units, in_prior = experiment.units, "in the first trial's prior"
    variables: dict[str, tuple[Any, ...]] = {
        "prior_mean": ("target component state", prior.means, f"component mean {in_prior}"),
        "prior_covariance": (
            "target component state other_state",
            prior.covariances,
            f"component covariance {in_prior}",
        ),
        "axis_name": ("plane_axis", ["revisit", *names[: len(axes)]][-2:], "name of the axis"),
        "scene": ("corner plane_axis", scene, "corner of the first trial's scene", units),
        "belief_component": ("belief_component", np.arange(parameters.shape[3]) + 1, "component"),
        "belief": (
            "policy revisit target belief_component parameter",
            parameters,
            "first trial's posterior: weight, mean x and y, covariance xx, xy and yy",
        ),
        "footprint": (
            "policy revisit column row",
            probabilities.astype(np.float32),
            "first trial's detection probability, on a grid between footprint_corner",
        ),
        "footprint_corner": ("policy revisit corner plane_axis", corners, "corner", units),
    }
    if marker := experiment.sensor_marker:
        positions = marker.locate(sensor_states)
        variables["sensor_position"] = "policy revisit plane_axis", positions, marker.label, units
        variables["is_sensor_path"] = "", marker.is_path, "whether sensor_position is a platform's"
    return {name: create_variable(*arguments) for name, arguments in variables.items()}


def _compute_scene_corners(truth: Array, prior: GaussianMixture, axes: list[int]) -> Array:
    """Return the corners of a box about the truth and two standard deviations of the prior."""
    deviations = np.sqrt(prior.covariances[..., axes, axes])
    means, is_used = prior.means[..., axes], prior.weights > 0
    limits = (means + sign * 2 * deviations for sign in (-1, 1))
    points = np.vstack([*truth[..., axes], *(limit[is_used] for limit in limits)])
    lower, upper = points.min(axis=0), points.max(axis=0)
    half_width = (0.5 + _SCENE_MARGIN) * (upper - lower).max()
    corners = (lower + upper) / 2 + half_width * np.array([[-1], [1]])
    return corners if len(axes) == 2 else np.hstack([[[0], [len(truth) + 1]], corners])


def _project_beliefs(beliefs: Array, axes: list[int]) -> Array:
    """Return each component's six parameters in the plane. Zero weights pad unequal counts."""
    component_count = max(belief.n_components for belief in beliefs.flat)
    parameters = np.zeros((*beliefs.shape, *beliefs[0, 0].batch_shape, component_count, 6))
    x, y = axes[0], axes[-1]
    for (policy, revisit), belief in np.ndenumerate(beliefs):
        covariances = belief.covariances[..., [x, x, y], [x, y, y]]
        values = np.dstack([belief.weights, belief.means[..., [x, y]], covariances])
        if len(axes) == 1:
            values[..., [1, 3, 4]] = revisit + 1, _REVISIT_VARIANCE, 0
        parameters[policy, revisit, :, : belief.n_components] = values
    return parameters


def _locate_footprint(
    sensor: SensorModel, states: Array, sensor_state: Array, axes: list[int], scene: Array
) -> tuple[Array, Array]:
    """Return the corners of the footprint within `scene`, and a grid of detection probabilities.

    At each point, the state coordinates outside the plane are those of the nearest of `states`.
    """

    def evaluate_points(points: Array) -> Array:
        positions = points[:, -len(axes) :]
        distances = np.square(positions[:, None] - states[:, axes]).sum(axis=-1)
        probes = states[distances.argmin(axis=1)]
        probes[:, axes] = positions
        sensor_states = np.tile(sensor_state, (len(points), 1))
        probabilities = evaluate_detection_probabilities(sensor, probes, sensor_states)
        return np.broadcast_to(probabilities, len(points))

    points = build_grid(scene[0], scene[1], _SEARCH_POINTS)
    if len(axes) == 2:  # A footprint narrower than the grid is still found if it is on a target.
        points = np.vstack([points, states[:, axes]])
    probabilities = evaluate_points(points)
    inside = points[probabilities >= _FOOTPRINT_THRESHOLD * probabilities.max()]
    spacing = (scene[1] - scene[0]) / (_SEARCH_POINTS - 1)
    corners = np.array([inside.min(axis=0) - spacing, inside.max(axis=0) + spacing])
    probabilities = evaluate_points(build_grid(corners[0], corners[1], _FOOTPRINT_POINTS))
    return corners, probabilities.reshape(_FOOTPRINT_POINTS, _FOOTPRINT_POINTS)
