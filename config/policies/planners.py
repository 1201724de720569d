"""The optimiser and the two-step planner as policies. Name either under radar.policies."""

from hermix.tracking.policies import minimise_entropy, plan_two_steps

__all__ = ["minimise_entropy", "plan_two_steps"]
