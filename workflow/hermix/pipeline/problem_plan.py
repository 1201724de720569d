"""The sensing problems that a config asks for, their jobs, and the settings of each job."""

from typing import Any

from hermix.pipeline.radar_plan import split_into_batches
from hermix.pipeline.workflow_config import JobSettings, WorkflowConfig
from hermix.settings.problems import (
    MODEL_ROLES,
    OBJECTIVE_NAMES,
    PLANNING_POLICIES,
    OwnProblem,
    is_trajectory_file,
)
from hermix.settings.radar import BUILT_IN_GROUP


class ProblemPlan:
    """The jobs of the sensing problems. Each runs one group of policies on one batch of trials."""

    def __init__(self, workflow_config: WorkflowConfig) -> None:
        self._settings = workflow_config.settings.problems
        self._select_settings = workflow_config.select_settings
        self._entries = {
            name: _build_entry_settings(workflow_config, f"problems.own.{name}", entry)
            for name, entry in self._settings.list_problems().items()
        }
        self.names = list(self._entries)

    def list_groups(self, problem: str) -> list[str]:
        """List the groups of policies. Each planning or user's policy is its own group."""
        planning_policies = PLANNING_POLICIES if self._settings.lookahead else ()
        entry = self._entries[problem]
        built_in_groups = [] if entry["simulation"] else [BUILT_IN_GROUP, *planning_policies]
        return [*built_in_groups, *entry["policies"], *entry["baselines"]]

    def list_files(self, stage: str, problem: str, *groups: str) -> list[str]:
        """List the files of `stage`, "tuning" or "trials", for `groups` or else every group."""
        return [
            f"results/problems/{stage}/{problem}/{group}/{first}-{last}.nc"
            for group in groups or self.list_groups(problem)
            for first, last in self._list_batches(stage, problem, group)
        ]

    def get_tuning_settings(self, problem: str, group: str) -> JobSettings:
        """Return what determines a tuning job: no other group's policy, and no user's metric."""
        settings = self._select_settings("seed") | self._entries[problem]
        del settings["metrics"]
        for key in ("policies", "baselines"):
            settings[key] = {
                name: source for name, source in settings[key].items() if name == group
            }
        # The built-in policies are within the smallest allowed budget.
        if settings["policies"] or settings["baselines"]:
            settings["tuning_variants"] = self._settings.tuning_variants
        return settings

    def get_trial_settings(self, problem: str, group: str) -> JobSettings:
        """Return what determines a trial job."""
        tuning_trials = {"tuning_trials": self._settings.tuning_trials}
        return self.get_tuning_settings(problem, group) | tuning_trials

    def get_comparison_settings(self, problem: str) -> JobSettings:
        """Return what determines a problem's result."""
        return self.get_shared_settings() | self._entries[problem]

    def get_shared_settings(self) -> JobSettings:
        """Return the seed, the bootstrap and the trial counts, which every problem shares."""
        counts = self._settings.model_dump(exclude={"built_in", "own", "trials_per_job"})
        return self._select_settings("seed", "bootstrap") | counts

    def _list_batches(self, stage: str, problem: str, group: str) -> list[tuple[int, int]]:
        count = self._settings.trials
        if stage == "tuning":
            count = self._settings.tuning_trials
        elif group in PLANNING_POLICIES and not self._entries[problem]["simulation"]:
            count = min(count, self._settings.lookahead_trials)
        return split_into_batches(count, self._settings.trials_per_job)


def estimate_problem_runtime(wildcards: Any) -> int:
    """Return the minutes to request for a job: ten, and one for each of its trials."""
    return 10 + int(wildcards.last) - int(wildcards.first) + 1


def _build_entry_settings(
    workflow_config: WorkflowConfig, key: str, entry: OwnProblem
) -> JobSettings:
    """Return `entry` as JSON values, with a `FileReference` for each file that it names."""
    settings = entry.model_dump(mode="json")
    settings |= workflow_config.build_input_settings(f"{key}.inputs", entry.inputs)
    sources = {role: source for role in MODEL_ROLES if (source := settings.pop(role))}
    if is_trajectory_file(sources.get("truth", "")):
        path = sources.pop("truth")
        settings["trajectories"] = workflow_config.create_file_reference(f"{key}.truth", path)
    for name, source in (("simulation", entry.simulation), ("objective", entry.objective)):
        if source and source not in OBJECTIVE_NAMES:
            settings[name] = workflow_config.create_plugin_reference(f"{key}.{name}", source)
    for group, prefix, plugins in (
        ("models", key, sources),
        ("policies", f"{key}.policies", entry.policies),
        ("baselines", f"{key}.baselines", entry.baselines),
        ("metrics", f"{key}.metrics", entry.metrics),
    ):
        settings[group] = {
            name: workflow_config.create_plugin_reference(f"{prefix}.{name}", source)
            for name, source in plugins.items()
        }
    return settings
