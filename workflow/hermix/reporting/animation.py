"""The data of a problem's animation, which `templates/animation.js.j2` draws."""

import base64
from typing import Any

import numpy as np
import xarray as xr

from hermix.reporting.tables import format_label

_MIN_WEIGHT = 1e-4  # A lighter component is not drawn.


def format_plane_labels(result: xr.Dataset) -> list[str]:
    """Return the names of the two axes of the first trial's plane, with their units."""
    x_name, y_name = result.axis_name.values.tolist()
    x_units = result.scene.units if result.sizes["position"] > 1 else "1"
    return [format_label(x_name, x_units), format_label(y_name, result.scene.units)]


def build_animation(result: xr.Dataset) -> dict[str, Any]:
    """Return the scene, the truth and each policy's frames of the first trial, as JSON values."""
    trial, is_planar = result.isel(trial=0), result.sizes["position"] > 1
    truth = trial.truth.values[..., result.position.values[:2]]
    if not is_planar:
        truth = np.insert(truth, 0, result.revisit.values[:, None], axis=-1)
    is_path = bool(result.get("is_sensor_path", False))
    scene = result.scene.values
    if is_path:
        points = np.vstack([scene, *result.sensor_position.values])
        lower, upper = points.min(axis=0), points.max(axis=0)
        scene = (lower + upper + 1.05 * (upper - lower).max() * np.array([[-1], [1]])) / 2
    policies = [_build_policy_frames(trial.sel(policy=name)) for name in result.policy.values]
    return {
        "labels": format_plane_labels(result),
        "scene": _round_values(scene),
        "truth": _round_values(truth),
        "isPath": is_path,
        "policies": policies,
    }


def _build_policy_frames(trial: xr.Dataset) -> dict[str, Any]:
    # A constant detection probability has no footprint to show.
    has_footprint = np.ptp(trial.footprint.values) > 0
    footprints = np.rint(255 * trial.footprint.values).astype(np.uint8)
    return {
        "name": trial.policy.item(),
        "beliefs": [
            [_round_values(target[target[:, 0] > _MIN_WEIGHT]) for target in targets]
            for targets in trial.belief.values
        ],
        "detected": trial.detected.values.tolist(),
        "footprints": [base64.b64encode(frame).decode() for frame in footprints if has_footprint],
        "corners": _round_values(trial.footprint_corner.values),
        "sensor": _round_values(trial.get("sensor_position", [])),
    }


def _round_values(values: Any) -> list[Any]:
    """Return nested lists of eight significant digits, which keeps the page small."""
    return np.strings.mod("%.8g", np.asarray(values)).astype(float).tolist()
