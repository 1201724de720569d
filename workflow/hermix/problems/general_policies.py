"""The policies that run on every problem."""

from hermix.problems.experiment import Experiment, PolicyEntry
from hermix.tracking.policies import minimise_entropy, plan_two_steps


def list_general_policies(experiment: Experiment) -> dict[str, PolicyEntry]:
    """Return the general policies of `experiment` by name."""
    return {"entropy": minimise_entropy, "lookahead": plan_two_steps}
