"""The sampled trajectories of one planning step, on which plans are scored."""

from collections.abc import Sequence

import numpy as np

from hermix._typing import Array
from hermix.tracking.ensemble import Ensemble
from hermix.tracking.imm import InteractingMultipleModel
from hermix.tracking.losses import ExpectedLoss
from hermix.tracking.measurement import evaluate_detection_probabilities
from hermix.tracking.nodes import MIN_PROBABILITY
from hermix.tracking.pointing import apply_actions
from hermix.tracking.sampling import Samples, sample_belief, sample_trajectories
from hermix.tracking.step import Step
from hermix.tracking.validation import call_method

_MIN_SAMPLE_COUNT, _MAX_SAMPLE_COUNT = 64, 256
_COMPONENTS_PER_BLOCK = 8  # A sensor that points gets _MIN_SAMPLE_COUNT samples for this many.
_POPULATION_FACTOR = 4  # Particles that are kept between revisits, for each sample of a forecast.


class Forecast:
    """Scores plans by their expected loss, summed over the targets and the revisits.

    A *plan* is a sequence of sensor states. Plans have shape (trials, plans, revisits, s).

    Parameters
    ----------
    step : Step
    loss : ExpectedLoss
    checkpoints : sequence of int
        The increasing numbers of revisits after which the loss is evaluated. Each stands for the
        revisits since the one before it.
    lead_time : int
        The loss is that of the state this many revisits after a checkpoint.
    cost_weight : float or None
        One nat of the sensor's cost is worth this times the median loss of a trial's targets. With
        None, it is worth one unit of loss.
    """

    def __init__(
        self,
        step: Step,
        loss: ExpectedLoss,
        checkpoints: Sequence[int],
        *,
        lead_time: int,
        cost_weight: float | None,
    ) -> None:
        self.step, self._loss = step, loss
        rng = np.random.default_rng(step.revisit)
        trajectories = sample_trajectories(
            step.problem.tracker,
            step.tracks,
            _draw_samples(step, rng),
            checkpoints[-1] + lead_time,
            rng,
        )
        coordinates = loss.list_coordinates(step.tracks)
        self._ensemble = Ensemble(trajectories, checkpoints, coordinates, lead_time=lead_time)
        self._durations = np.diff([0, *checkpoints])
        self._shape = len(step.random), len(trajectories) // len(step.random)
        self._cost_weights = np.ones(1)
        if cost_weight is not None:
            losses = loss.compute_prior_losses(self._ensemble)[:, 0].reshape(self._shape)
            self._cost_weights = cost_weight * np.median(losses, axis=1, keepdims=True)

    @property
    def means(self) -> Array:
        """The mean trajectories, shape (trials, targets, revisits, n)."""
        means = self._ensemble.mean_states
        return means.reshape(*self._shape, *means.shape[1:])

    def select_trajectories(self, count: int) -> Array:
        """Return `count` of the samples, shape (trials, targets, count, revisits, n)."""
        samples = self._ensemble.trajectories
        selected = np.moveaxis(samples[..., :: samples.shape[-1] // count][..., :count], -1, 1)
        return selected.reshape(*self._shape, *selected.shape[1:])

    def extend_plans(self, plans: Array | None, u: Array, revisit_count: int = 1) -> Array:
        """Hold the actions `u`, (trials, plans, a), for `revisit_count` revisits after `plans`."""
        parts = [self.step.sensor_states[:, None, None] if plans is None else plans]
        for _ in range(revisit_count):
            parts.append(apply_actions(self.step.problem, u[:, :, None], parts[-1][:, :, -1:]))
        return np.concatenate(parts[plans is None :], axis=2)

    def evaluate_plans(self, plans: Array) -> Array:
        """Return shape (trials, plans). Each revisit of each plan counts as one evaluation."""
        sensor = self.step.problem.sensor
        self.step.count_evaluations(plans.shape[1] * plans.shape[2])
        losses = self._loss.evaluate_plans(
            sensor, self._ensemble, plans.repeat(self._shape[1], axis=0)
        )
        totals = (losses * self._durations[: losses.shape[-1]]).sum(axis=-1)
        costs = np.broadcast_to(call_method(sensor, "compute_cost", (plans,), ()), plans.shape[:-1])
        return totals.reshape(*self._shape, -1).sum(axis=1) + self._cost_weights * costs.sum(axis=2)

    def evaluate_actions(self, u: Array) -> Array:
        """Score the plans of one revisit, for `u` of shape (trials, actions, a)."""
        return self.evaluate_plans(self.extend_plans(None, u))


def _draw_samples(step: Step, rng: np.random.Generator) -> Samples:
    """Sample the predicted belief, conditioned on the misses if the tracker cannot do that."""
    if isinstance(tracker := step.problem.tracker, InteractingMultipleModel):
        population = _update_population(step, tracker, rng)
        offsets = rng.integers(_POPULATION_FACTOR, size=_MIN_SAMPLE_COUNT)
        indices = _POPULATION_FACTOR * np.arange(_MIN_SAMPLE_COUNT) + offsets
        return Samples(*(array[:, indices] for array in population))
    block_count = -(-step.tracks.n_components // _COMPONENTS_PER_BLOCK) if step.can_point else 1
    return sample_belief(step.tracks, min(block_count * _MIN_SAMPLE_COUNT, _MAX_SAMPLE_COUNT), rng)


def _update_population(
    step: Step, tracker: InteractingMultipleModel, rng: np.random.Generator
) -> Samples:
    """Return particles that each detection redraws from the belief, and each miss resamples.

    A miss does not reshape this tracker's components, so a policy that relied on them would keep
    pointing at a location that it has just found empty.
    """
    count, tracks = _POPULATION_FACTOR * _MIN_SAMPLE_COUNT, step.tracks
    motion_rng, belief_rng = rng.spawn(2)  # So that neither depends on the other tracks' misses.
    revisit, previous = step.memory.get(__name__, (None, None))
    if revisit == step.revisit:
        return Samples(*previous)
    is_missed = (step.last_detection.ravel() < step.revisit - 1) & (revisit == step.revisit - 1)
    population = Samples(
        np.empty((len(is_missed), count, tracks.dimension)), np.empty((len(is_missed), count), int)
    )
    if is_missed.any():
        rows = np.flatnonzero(is_missed)
        sensor_states = step.previous_sensor_states[rows * len(step.random) // len(is_missed), None]
        states = previous.states[rows]
        probabilities = evaluate_detection_probabilities(step.problem.sensor, states, sensor_states)
        weights = np.broadcast_to(1 - probabilities + MIN_PROBABILITY, states.shape[:2])
        # Systematic resampling, which keeps every particle once where the weights are equal.
        totals = weights.cumsum(axis=1)
        copy_counts = np.diff(np.rint(count * totals / totals[:, -1:]).astype(int), prepend=0)
        sources = np.arange(copy_counts.size).repeat(copy_counts.ravel()).reshape(-1, count)
        population.states[rows], population.component_indices[rows] = tracker.sample_motion(
            states.reshape(-1, tracks.dimension).take(sources, axis=0),
            previous.component_indices[rows].take(sources),
            motion_rng,
        )
    if not is_missed.all():
        rows = np.flatnonzero(~is_missed)
        population.states[rows], population.component_indices[rows] = sample_belief(
            tracks[rows], count, belief_rng
        )
    step.memory[__name__] = step.revisit, population
    return population
