"""The settings under `problems`."""

from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, Field, model_validator

from hermix.settings.base import (
    Integer,
    NamedEntries,
    Section,
    TupleOf,
    declare_setting,
    is_plugin_reference,
)
from hermix.settings.radar import BUILT_IN_GROUP, MAX_USER_POLICIES
from hermix.settings.recording import Recording

BuiltInProblem = Literal[
    "search", "multi_target", "bearing_only", "source_localisation", "orbit_custody"
]
BUILT_IN_PROBLEMS: tuple[BuiltInProblem, ...] = get_args(BuiltInProblem)
MODEL_ROLES = "truth", "sensor", "tracker"
ENTROPY_POLICY, LOOKAHEAD_POLICY = "entropy", "rollout"
GREEDY_POLICIES = (ENTROPY_POLICY, "position_error", "own_objective")
PLANNING_POLICIES = (LOOKAHEAD_POLICY,)
_SIMULATION_KEYS = {"simulation", "policies", "baselines", "higher_is_better", "inputs"}
OBJECTIVE_NAMES = "information_gain", "position_error"
TRAJECTORY_SUFFIXES = ".csv", ".tsv", ".txt"


def is_trajectory_file(source: str) -> bool:
    """Return whether the `truth` setting `source` names a table instead of a plugin."""
    return source.lower().endswith(TRAJECTORY_SUFFIXES)


def _validate_plugin(source: str) -> str:
    if not is_plugin_reference(source):
        raise ValueError(f"should be path/to/file.py:name, not {source!r}")
    return source


def _validate_truth(source: str) -> str:
    try:
        return source if is_trajectory_file(source) else _validate_plugin(source)
    except ValueError:
        raise ValueError(f"should be a .csv file or path/to/file.py:name, not {source!r}") from None


def _validate_objective(source: str) -> str:
    if source not in OBJECTIVE_NAMES and not is_plugin_reference(source):
        raise ValueError(
            f"should be {', '.join(OBJECTIVE_NAMES)} or path/to/file.py:name, not {source!r}"
        )
    return source


Plugin = Annotated[str, AfterValidator(_validate_plugin)]


class OwnProblem(Recording):
    """One entry of `problems.own`. docs/your-problem.md describes its keys."""

    base: BuiltInProblem | None = None
    simulation: Plugin | None = None
    higher_is_better: TupleOf[str] = ()
    truth: Annotated[str, AfterValidator(_validate_truth)] | None = None
    sensor: Plugin | None = None
    tracker: Plugin | None = None
    inputs: TupleOf[str] | None = None
    position: TupleOf[Annotated[Integer, Field(ge=0)]] = ()
    policies: NamedEntries[Plugin] = Field(default_factory=dict, max_length=MAX_USER_POLICIES)
    baselines: NamedEntries[Plugin] = Field(default_factory=dict, max_length=MAX_USER_POLICIES)
    objective: Annotated[str, AfterValidator(_validate_objective)] = OBJECTIVE_NAMES[0]
    axis_names: TupleOf[str] = Field(default=(), max_length=2)
    units: str | None = None
    sensor_position: TupleOf[Annotated[Integer, Field(ge=0)]] = ()
    metrics: NamedEntries[Plugin] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_simulation(self) -> Self:
        keys = self.model_dump(exclude_defaults=True).keys()
        if not self.simulation:
            if self.higher_is_better:
                raise ValueError("higher_is_better applies only to a simulation")
        elif ignored_keys := keys - _SIMULATION_KEYS:
            raise ValueError(f"{min(ignored_keys)} does not apply to a simulation")
        elif len(self.policies) + len(self.baselines) < 2:
            raise ValueError("a simulation needs at least two policies or baselines to compare")
        return self

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        missing = [role for role in MODEL_ROLES if not getattr(self, role)]
        if missing and not (self.base or self.simulation):
            raise ValueError(
                f"needs {' and '.join(missing)}, or a base to take the missing models from: "
                + ", ".join(BUILT_IN_PROBLEMS)
            )
        if not is_trajectory_file(self.truth or ""):
            if (
                keys := self.model_dump(exclude_defaults=True).keys()
                & Recording.model_fields.keys()
            ):
                raise ValueError(f"{min(keys)} applies only if truth is a .csv file")
        elif not self.columns:
            raise ValueError(f"needs columns: the names of the state's columns in {self.truth}")
        if len(set(self.position)) < len(self.position):
            raise ValueError(f"position lists a coordinate twice (got {list(self.position)})")
        if len(self.sensor_position) not in (0, 2):
            raise ValueError(
                f"sensor_position should list 2 coordinates (got {list(self.sensor_position)})"
            )
        if clashes := self.policies.keys() & self.baselines.keys():
            raise ValueError(f"{min(clashes)!r} names both a policy and a baseline")
        built_in_names = () if self.simulation else (*GREEDY_POLICIES, *PLANNING_POLICIES)
        if clashes := {*self.policies, *self.baselines} & {BUILT_IN_GROUP, *built_in_names}:
            raise ValueError(f"the policy {min(clashes)!r} is built in; choose another name")
        return self


class Problems(Section):
    """The built-in sensing problems, and your own."""

    trials: Integer = declare_setting(1000, "Trials of each problem.", ge=2, le=10_000)
    tuning_trials: Integer = declare_setting(
        50, "Separate trials on which policies are tuned and selected.", ge=1, le=10_000
    )
    tuning_variants: Integer = declare_setting(
        20, "The tuning budget: the most variants of one policy or baseline.", ge=20, le=10_000
    )
    trials_per_job: Integer = declare_setting(
        200, "Trials in each job. It affects only rounding errors.", ge=1, le=10_000
    )
    lookahead: bool = declare_setting(True, "Also run the rollout policy, which is the slowest.")
    lookahead_trials: Integer = declare_setting(
        200, "That policy runs on at most this many of the trials.", ge=2, le=10_000
    )
    built_in: TupleOf[BuiltInProblem] = declare_setting(
        BUILT_IN_PROBLEMS, "The built-in problems to run."
    )
    own: NamedEntries[OwnProblem] = declare_setting(
        {},
        "Your own problems; docs/your-problem.md lists the keys.",
        examples=[{"mine": {"base": "search", "sensor": "config/problems/camera.py:Camera"}}],
    )

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if clashes := self.own.keys() & set(BUILT_IN_PROBLEMS):
            raise ValueError(
                f"own.{min(clashes)} has the name of a built-in problem; choose another"
            )
        if not self.built_in and not self.own:
            raise ValueError("built_in and own are both empty; list at least one problem")
        return self

    def list_problems(self) -> dict[str, OwnProblem]:
        """Return every problem to run by name, your own first."""
        built_in = {name: OwnProblem(base=name) for name in self.built_in}
        return dict(sorted(self.own.items())) | built_in
