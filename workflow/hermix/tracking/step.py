"""One planning step, as a policy sees it: the belief, the objective and the lookahead."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hermix._typing import Array
from hermix._validation import validate_finite_array, validate_real_array
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.tracking.measurement import (
    MeasurementPrediction,
    compute_measurement_moments,
    evaluate_measurements,
)
from hermix.tracking.objectives import EntropyChange
from hermix.tracking.pointing import (
    advance_uncontrolled_state,
    apply_actions,
    compute_measurement_pointing,
    compute_state_pointing,
)
from hermix.tracking.problem import Problem
from hermix.tracking.protocols import SensorModel
from hermix.tracking.screening import ScreenedBelief
from hermix.tracking.validation import (
    call_method,
    format_method_name,
    validate_belief,
    validate_result,
)


class LoopState(NamedTuple):
    """What the closed loop carries from one revisit to the next."""

    belief: GaussianMixture  # batch (tracks,), after the update
    sensor_states: Array  # (trials, s)
    revisit: int  # the number of completed revisits
    last_detection: Array  # (tracks,): the last revisit with a return, or 0
    target_shape: tuple[int, ...]  # () for a single target, else (targets,)


@dataclass
class _EvaluationCounter:
    """The evaluation count that a step shares with its lookahead steps."""

    count: int = 0


class Step:
    """The choice of the next action u, for a batch of trials.

    With several targets, each per-track result has an axis of targets, shown as [targets].

    Attributes
    ----------
    belief, previous_belief : GaussianMixture, batch shape (trials, [targets])
        The predicted belief, and the posterior of the previous revisit.
    revisit : int
        The index of this revisit, from 1.
    last_detection : ndarray of int, shape (trials, [targets])
        The last revisit at which the sensor reported a measurement, or 0 if none has.
    lower, upper : ndarray, shape (a,)
        The box of admissible actions.
    periodic : ndarray of bool, shape (a,)
        Whether each axis of the box is one period of an angle.
    sensor_states : ndarray, shape (trials, s)
        The sensor states to which u is applied.
    random : ndarray, shape (trials, a)
        Uniform numbers from each trial's own stream, for a randomised policy.
    memory : dict
        Whatever the policy stored in it at earlier revisits of this batch of trials.
    problem : Problem
        The sensor, the tracker and the objective. Its truth model is hidden.
    scenario
        The problem's settings.
    """

    def __init__(self, problem: Problem, state: LoopState, random: Array) -> None:
        self.memory: dict[Any, Any] = {}
        self.problem, self.scenario, self.random = problem.without_truth, problem.scenario, random
        self.periodic = problem.periodic.copy()
        self.lower, self.upper = (bound.copy() for bound in problem.bounds)
        self.revisit = state.revisit + 1
        self._state, self._counter, self._branch_count = state, _EvaluationCounter(), 1
        self._track_shape = len(random), *state.target_shape
        self._track_indices = np.arange(len(state.last_detection)).reshape(self._track_shape)
        self._tracks = validate_belief(
            problem.tracker,
            "predict",
            problem.tracker.predict(state.belief),
            state.belief.batch_shape,
            state.belief.dimension,
        )
        self.belief, self.previous_belief = map(self._group_tracks, (self._tracks, state.belief))
        self.last_detection = state.last_detection[self._track_indices]
        sensor_states = problem.sensor.prepare_state(
            state.sensor_states.copy(), self.belief, self.previous_belief
        )
        name, shape = format_method_name(problem.sensor, "prepare_state"), state.sensor_states.shape
        self.sensor_states = np.zeros(shape) + validate_result(
            name, sensor_states, shape[:1], shape[1:]
        )
        self._grid_values: Array | None = None

    @property
    def grid(self) -> Array:
        """A regular grid over the box, shape (points, a)."""
        return self.problem.grid

    @property
    def is_grid_evaluated(self) -> bool:
        """Whether `objective(grid)` has been computed, so that calling it again takes no time."""
        return self._grid_values is not None

    @property
    def evaluations(self) -> int:
        """The number of objective evaluations so far for each trial, lookahead included."""
        return self._counter.count

    @property
    def tracks(self) -> GaussianMixture:
        """`belief` with one batch axis, which runs over the targets of each trial in turn."""
        return self._tracks

    @property
    def previous_sensor_states(self) -> Array:
        """The sensor states of the previous revisit's measurement, shape (trials, s)."""
        return self._state.sensor_states.copy()

    @property
    def measurement_dimension(self) -> int:
        """The number m of coordinates in a measurement."""
        arguments = self._tracks.means[:1, 0], self.sensor_states[:1]
        return evaluate_measurements(self.problem.sensor, *arguments).shape[-1]

    def count_evaluations(self, count: int) -> None:
        """Add `count` evaluations for each trial, made without `objective`, to `evaluations`."""
        self._counter.count += self._branch_count * count

    @property
    def can_point(self) -> bool:
        """Whether the sensor can give the action that points at a location in measurement space."""
        sensor_type = type(self.problem.sensor)
        return getattr(
            sensor_type, "compute_pointing_action", None
        ) is not SensorModel.compute_pointing_action or (
            getattr(sensor_type, "apply_action", None) is SensorModel.apply_action
            and self.measurement_dimension == len(self.lower)
        )

    @property
    def predicted(self) -> Array:
        """The u that points at the predicted mean, clipped; shape (trials, [targets], a)."""
        return self.clip(self.compute_pointing_action(self.belief.mean))

    @property
    def hypotheses(self) -> Array:
        """The u that points at each component, clipped; shape (trials, [targets], K, a)."""
        return self.clip(self.compute_pointing_action(self.belief.means))

    def compute_pointing_action(self, states: Array) -> Array:
        """Return the unclipped u that points at `states`, of shape (trials, ..., n)."""
        return compute_state_pointing(self.problem, states, self._reshape_sensor_states(states))

    def coordinates(self, action: ArrayLike) -> Array:
        """Return the unclipped u that points at (trials, ..., m) locations in measurement space."""
        locations = np.atleast_2d(validate_finite_array("action", action))
        states = advance_uncontrolled_state(self.problem, self._reshape_sensor_states(locations))
        return compute_measurement_pointing(self.problem, locations, states)

    def clip(self, u: ArrayLike) -> Array:
        """Return the nearest point of the box to each u."""
        return np.clip(u, self.lower, self.upper)

    def objective(self, u: ArrayLike) -> Array:
        """Compute the problem's objective in nats, summed over the targets, plus the cost of u.

        Parameters
        ----------
        u : array_like, shape (actions, a) or (trials, actions, a)
            Each action counts as one evaluation.

        Returns
        -------
        ndarray, shape (trials, actions)

        Raises
        ------
        ValueError
            If `u` is not finite or has another shape.
        """
        actions = self._validate_actions(u)
        self.count_evaluations(actions.shape[1])
        if u is not self.grid:
            return self._evaluate_objective(actions)
        if self._grid_values is None:  # A grid search and the diagnostics share one evaluation.
            self._grid_values = self._evaluate_objective(actions)
        return self._grid_values.copy()

    def create_search_objective(self) -> Callable[[ArrayLike], Array]:
        """Return a faster `objective` for one search for the best action.

        Its information gain is accurate relative to the largest gain that it has returned, to about
        0.01 nats. So an action that cannot win, such as one towards a lost track, needs few nodes.
        """
        best_gains = np.zeros(len(self.random))

        def evaluate_actions(u: ArrayLike) -> Array:
            actions = self._validate_actions(u)
            self.count_evaluations(actions.shape[1])
            return self._evaluate_objective(actions, best_gains)

        return evaluate_actions

    def replace_objective(self, objective: Any) -> Step:
        """Return this step with another objective. Its evaluations are added to this step's."""
        step = copy(self)
        step.problem, step._grid_values = replace(self.problem, objective=objective), None
        return step

    def predict_measurement(self, u: ArrayLike) -> MeasurementPrediction:
        """Linearise the sensor for actions `u`, shaped as for `objective`.

        The leading axis of each array runs over the targets of each trial in turn.
        """
        sensor_states = self._expand_to_tracks(self.apply_action(u))
        return self.problem.sensor.predict_measurement(self._tracks, sensor_states)

    def predict_detection(self, u: ArrayLike) -> Array:
        """Return a typical measurement, (trials, actions, [targets], m), of actions `u`.

        It is the mean, given a detection, under the component that is then the most probable.
        """
        sensor_states = self._expand_to_tracks(self.apply_action(u))
        moments = compute_measurement_moments(self.problem.sensor, self._tracks, sensor_states)
        weights = self._tracks.weights[:, None] * moments.detection_probabilities
        offsets = np.take_along_axis(moments.offsets, weights.argmax(axis=2)[..., None, None], 2)
        measurements = moments.origins + offsets[:, :, 0] + 0 * sensor_states[..., :1]
        return np.moveaxis(measurements[self._track_indices], -2, 1)

    def compute_detection_probability(self, u: ArrayLike) -> Array:
        """Return the detection probability, (trials, actions, [targets]), of actions `u`."""
        by_component = self.predict_measurement(u).detection_probabilities
        by_track = (by_component * self._tracks.weights[:, None]).sum(axis=-1)
        return np.moveaxis(by_track[self._track_indices], -1, 1)

    def compute_posterior(
        self, u: ArrayLike, measurements: ArrayLike | None = None
    ) -> GaussianMixture:
        """Return the tracker's posterior after an outcome.

        The arguments are those of `predict_next_step`, and so is the batch shape.
        """
        state = self._simulate_outcomes(u, measurements)
        return self._group_tracks(state.belief)

    def predict_next_step(self, u: ArrayLike, measurements: ArrayLike | None = None) -> Step:
        """Return the next step, as it would be after each action and outcome.

        Parameters
        ----------
        u : array_like, shape (trials, a) or (trials, branches, a)
        measurements : array_like, shape (trials, [branches], [targets], m), optional
            NaN denotes a miss. By default, every outcome is a miss.

        Returns
        -------
        Step
            It has trials · branches trials, with the branches of each consecutive. Its
            evaluations are added to this step's, once for each branch.

        Raises
        ------
        ValueError
            If an argument has another shape.
        """
        state = self._simulate_outcomes(u, measurements)
        branch_count = len(state.sensor_states) // len(self.random)
        step = Step(self.problem, state, self.random.repeat(branch_count, axis=0))
        step._counter, step._branch_count = self._counter, self._branch_count * branch_count
        return step

    def apply_action(self, u: ArrayLike) -> Array:
        """Return the sensor states, shape (trials, actions, s), after actions `u`."""
        return self._apply_action(self._validate_actions(u))

    def update_tracks(self, sensor_states: Array, measurements: Array) -> LoopState:
        """Update the tracks, with one branch for each of `sensor_states`, (trials, branches, s).

        `measurements` has shape (tracks, returns, m), ordered by trial, branch and target.
        """
        branch_count, belief = sensor_states.shape[1], self._tracks
        indices = self._track_indices.repeat(branch_count, axis=0).ravel()
        if branch_count > 1:
            belief = belief[indices]
        sensor_states = sensor_states.reshape(-1, sensor_states.shape[-1])
        posterior = self.problem.tracker.update(
            belief, measurements, self.problem.sensor, self._expand_to_tracks(sensor_states)
        )
        validate_belief(self.problem.tracker, "update", posterior, indices.shape, belief.dimension)
        is_miss = np.isnan(measurements[:, 0, 0])
        last_detection = np.where(is_miss, self._state.last_detection[indices], self.revisit)
        return LoopState(
            posterior, sensor_states, self.revisit, last_detection, self._state.target_shape
        )

    def _simulate_outcomes(self, u: ArrayLike, measurements: ArrayLike | None) -> LoopState:
        actions, trial_count = validate_finite_array("u", u), len(self.random)
        if actions.ndim not in (2, 3) or len(actions) != trial_count:
            raise ValueError(
                f"u must have shape ({trial_count}, a) or ({trial_count}, branches, a); "
                f"got {actions.shape}"
            )
        dimension = self.measurement_dimension
        shape = *actions.shape[:-1], *self._state.target_shape, dimension
        outcomes = np.full(shape, np.nan)
        if measurements is not None:
            outcomes = validate_real_array("measurements", measurements)
        if outcomes.shape != shape:
            raise ValueError(f"measurements must have shape {shape}; got {outcomes.shape}")
        sensor_states = self.apply_action(actions.reshape(trial_count, -1, actions.shape[-1]))
        return self.update_tracks(sensor_states, outcomes.reshape(-1, 1, dimension))

    def _validate_actions(self, u: ArrayLike) -> Array:
        """Return `u` with shape (1 or trials, actions, a)."""
        actions, trial_count = validate_finite_array("u", u), len(self.random)
        if (
            actions.ndim < 2
            or actions.shape[-1:] != self.lower.shape
            or actions.shape[:-2] not in ((), (trial_count,))
            or not actions.size
        ):
            dimension = len(self.lower)
            raise ValueError(
                f"u must have shape (actions, {dimension}) or ({trial_count}, actions, "
                f"{dimension}); got {actions.shape}"
            )
        return actions if actions.ndim == 3 else actions[None]

    def _apply_action(self, actions: Array) -> Array:
        return apply_actions(self.problem, actions, self.sensor_states[:, None])

    def _evaluate_objective(self, actions: Array, best_gains: Array | None = None) -> Array:
        sensor, sensor_states = self.problem.sensor, self._apply_action(actions)
        objective, track_states = self.problem.objective, self._expand_to_tracks(sensor_states)
        if type(objective) is EntropyChange:
            values = objective.evaluate_screened(self._screened_belief, track_states, best_gains)
        else:
            values = objective.evaluate_actions(sensor, self._tracks, track_states)
        values = values[self._track_indices].sum(axis=1) if self._state.target_shape else values
        return values + call_method(sensor, "compute_cost", (sensor_states,), ())

    @cached_property
    def _screened_belief(self) -> ScreenedBelief:
        """The belief, with the sensor's field of view measured at each component."""
        shape, dimension = self._tracks.weights.shape, len(self.lower)
        if self.can_point:  # Each axis also takes both bounds, in case it narrows the field.
            actions = self.hypotheses.reshape(len(self.random), -1, 1, dimension)
            actions = actions.repeat(1 + 2 * dimension, axis=2)
            axes = np.tile(np.arange(dimension), 2)
            actions[:, :, 1 + np.arange(len(axes)), axes] = np.concatenate(self.problem.bounds)
        else:
            centre = np.mean(self.problem.bounds, axis=0)
            actions = np.tile(centre, (1, self.belief.weights[0].size, 1, 1))
        probes = self._apply_action(actions.reshape(len(actions), -1, dimension))
        probes = probes.reshape(*shape, actions.shape[2], -1)
        return ScreenedBelief(
            self.problem.sensor, self._tracks, probes, shape[0] // len(self.random)
        )

    def _reshape_sensor_states(self, array: Array) -> Array:
        """Give the sensor states as many leading axes as `array` has."""
        return self.sensor_states.reshape(len(self.random), *(1,) * (array.ndim - 2), -1)

    def _expand_to_tracks(self, array: Array) -> Array:
        shape = self._state.target_shape
        return array.repeat(shape[0], axis=0) if shape else array

    def _group_tracks(self, belief: GaussianMixture) -> GaussianMixture:
        """Reshape a batch of tracks to (trials, [targets])."""
        if not self._state.target_shape:
            return belief
        return belief[np.arange(belief.batch_shape[0]).reshape(-1, *self._state.target_shape)]
