"""The policies that run on every problem, and the grids on which they are tuned."""

from functools import partial

from hermix._typing import Array
from hermix.problems.experiment import Experiment, PolicyEntry, TunedPolicy
from hermix.tracking.losses import ExpectedLoss
from hermix.tracking.objectives import EntropyChange
from hermix.tracking.planners import minimise_loss, plan_rollout
from hermix.tracking.policies import minimise_entropy
from hermix.tracking.protocols import SensorModel
from hermix.tracking.step import Step

_LEAD_TIMES, _HORIZONS, _COST_WEIGHTS = (0, 2), (4, 12), (0.1, 0.3)


def list_general_policies(experiment: Experiment) -> dict[str, PolicyEntry]:
    """Return the general policies of `experiment` by name.

    `entropy` minimises the entropy, and `position_error` and `rollout` the position error. If the
    problem has an objective other than the information gain, `own_objective` minimises that, and
    so does `rollout` if it is an `ExpectedLoss`.

    Examples
    --------
    >>> from hermix.problems.search import create_experiment
    >>> list(list_general_policies(create_experiment()))
    ['entropy', 'position_error', 'rollout']
    """
    objective, sensor = experiment.problem.objective, experiment.problem.sensor
    policies: dict[str, PolicyEntry] = {"entropy": minimise_entropy}
    if not isinstance(objective, EntropyChange):
        policies = {"entropy": _maximise_information_gain, "own_objective": minimise_entropy}
    has_cost = getattr(sensor.compute_cost, "__func__", None) is not SensorModel.compute_cost
    cost_grid = {"cost_weight": _COST_WEIGHTS} if has_cost else {}
    position_error = ExpectedLoss(coordinates=experiment.position)
    loss = objective if isinstance(objective, ExpectedLoss) else position_error
    return policies | {
        "position_error": TunedPolicy(
            partial(minimise_loss, loss=position_error), {"lead_time": _LEAD_TIMES} | cost_grid
        ),
        "rollout": TunedPolicy(
            partial(plan_rollout, loss=loss),
            {"horizon": _HORIZONS}
            | (cost_grid if loss.function is position_error.function else {}),
        ),
    }


def _maximise_information_gain(step: Step) -> Array:
    return minimise_entropy(step.replace_objective(EntropyChange()))
