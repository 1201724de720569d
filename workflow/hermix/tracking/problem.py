"""A sensing problem: its models, and the objective that its policies minimise."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from hermix._typing import Array
from hermix._validation import validate_finite_array
from hermix.tracking.objectives import EntropyChange, PosteriorEntropy
from hermix.tracking.protocols import SensorModel, Tracker, TruthModel
from hermix.tracking.validation import validate_members

GRID_POINTS = 9  # Per axis, unless the grid would then exceed _MAX_GRID_SIZE.
_MAX_GRID_SIZE = 256
_MAX_ACTION_DIMENSION = 16
_MAX_FALSE_ALARM_RATE = 10


class _HiddenTruth(TruthModel):
    """The truth model that a policy sees. A recording would reveal the true states."""

    def sample_states(self, rng: np.random.Generator) -> Array:
        raise ValueError("a policy cannot read step.problem.truth; use step.belief")


@dataclass(frozen=True)
class Problem:
    """The models of a sensing problem.

    Parameters
    ----------
    truth : TruthModel
    sensor : SensorModel
    tracker : Tracker
    objective : EntropyChange or PosteriorEntropy, optional
    scenario : optional
        Any settings, which policies read as `step.scenario`.

    Raises
    ------
    ValueError
        If a model lacks a member of its protocol, or the sensor's attributes are invalid.

    Examples
    --------
    >>> from hermix.problems import search
    >>> tracker = search.create_experiment().problem.tracker
    >>> Problem(search.DriftingTarget(), search.SearchSensor(), tracker).grid.shape
    (81, 2)
    """

    truth: TruthModel
    sensor: SensorModel
    tracker: Tracker
    objective: EntropyChange | PosteriorEntropy = field(default_factory=EntropyChange)
    scenario: Any = None

    def __post_init__(self) -> None:
        validate_members("truth", self.truth, TruthModel)
        validate_members("sensor", self.sensor, SensorModel)
        validate_members("tracker", self.tracker, Tracker)
        name, (lower, upper) = type(self.sensor).__name__, self.bounds
        is_vector = lower.ndim == 1 and 0 < lower.size <= _MAX_ACTION_DIMENSION
        if not is_vector or lower.shape != upper.shape or (lower >= upper).any():
            raise ValueError(
                f"{name}.lower and {name}.upper must have shape (a,), with a from 1 to "
                f"{_MAX_ACTION_DIMENSION} and lower < upper; got {lower} and {upper}"
            )
        if not 0 <= self.sensor.false_alarm_rate <= _MAX_FALSE_ALARM_RATE:
            raise ValueError(
                f"{name}.false_alarm_rate must be from 0 to {_MAX_FALSE_ALARM_RATE}; "
                f"got {self.sensor.false_alarm_rate}"
            )

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """The lower and upper corners of the box of actions, each of shape (a,)."""
        name = type(self.sensor).__name__
        return (
            validate_finite_array(f"{name}.lower", self.sensor.lower),
            validate_finite_array(f"{name}.upper", self.sensor.upper),
        )

    @cached_property
    def periodic(self) -> Array:
        """Whether each axis of the box is one period of an angle, shape (a,)."""
        flags = np.asarray(getattr(self.sensor, "periodic_actions", ()))
        if flags.size and (flags.dtype != bool or flags.shape != self.bounds[0].shape):
            raise ValueError(
                f"{type(self.sensor).__name__}.periodic_actions must hold True or False for each "
                f"of the {len(self.bounds[0])} action axes; got {flags}"
            )
        return flags if flags.size else np.zeros(len(self.bounds[0]), dtype=bool)

    @cached_property
    def without_truth(self) -> Problem:
        """The problem as a policy sees it."""
        return self if isinstance(self.truth, _HiddenTruth) else replace(self, truth=_HiddenTruth())

    @cached_property
    def initial_sensor_state(self) -> Array:
        """The sensor state before the first revisit, shape (s,)."""
        name = f"{type(self.sensor).__name__}.initial_state"
        state = validate_finite_array(name, self.sensor.initial_state)
        if state.ndim != 1:
            raise ValueError(f"{name} must have shape (s,); got {state.shape}")
        return state if state.size else np.mean(self.bounds, axis=0)

    @cached_property
    def grid(self) -> Array:
        """A read-only regular grid of actions, shape (points, a)."""
        point_count = int(_MAX_GRID_SIZE ** (1 / len(self.sensor.lower)))
        grid = build_grid(*self.bounds, min(max(point_count, 2), GRID_POINTS))
        grid.flags.writeable = False
        return grid


def build_grid(lower: Array, upper: Array, point_count: int) -> Array:
    """Return a grid of `point_count` points per axis, with the last axis varying fastest."""
    axes = [np.linspace(*limits, point_count) for limits in zip(lower, upper, strict=True)]
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
