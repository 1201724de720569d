"""The radar study's scenarios, sweeps, batches and pages, and the settings of each of its jobs."""

from typing import Any

from hermix.pipeline.workflow_config import JobSettings, WorkflowConfig
from hermix.settings.radar import BUILT_IN_GROUP

PAGES = ("paper", "report", "extended")
"""The HTML pages. Each covers everything that the previous one does."""

_BASE_RUNTIME_MINUTES = 5
_COMPONENT_PAIRS_PER_MINUTE = 7e6  # A tenth of the measured rate of one core.


def split_into_batches(count: int, batch_size: int) -> list[tuple[int, int]]:
    """Return the first and the last index of each batch of the indices from 1 to `count`."""
    return [(start + 1, min(start + batch_size, count)) for start in range(0, count, batch_size)]


class RadarPlan:
    """The jobs of the radar study that a config asks for."""

    def __init__(self, workflow_config: WorkflowConfig) -> None:
        self._settings = settings = workflow_config.settings
        self._select_settings = workflow_config.select_settings
        self._policies = {
            name: workflow_config.create_plugin_reference(f"radar.policies.{name}", source)
            for name, source in settings.radar.policies.items()
        }
        self._inputs = workflow_config.build_input_settings("radar.inputs", settings.radar.inputs)
        self._sweeps = {name: settings.expand_sweep(name) for name in self.list_sweeps("extended")}
        self._scenarios = settings.build_named_scenarios()
        for _, points in self._sweeps.values():
            self._scenarios |= points

    def list_named_scenarios(self, page: str) -> list[str]:
        """List the named scenarios of a page, `paper` first."""
        return ["paper", *self._list_entry_names(page, "scenarios")]

    def list_sweeps(self, page: str) -> list[str]:
        """List the sweeps of a page."""
        return self._list_entry_names(page, "sweeps")

    def list_sweep_points(self, sweep: str) -> list[str]:
        """List the scenarios of a sweep."""
        return list(self._sweeps[sweep][1])

    def list_scenarios(self, page: str) -> list[str]:
        """List every scenario of a page, named or swept."""
        points = [
            name for sweep in self.list_sweeps(page) for name in self.list_sweep_points(sweep)
        ]
        return list(dict.fromkeys(self.list_named_scenarios(page) + points))

    def list_policy_groups(self) -> list[str]:
        """List the groups of policies that share a job. Each user's policy is its own group."""
        return [BUILT_IN_GROUP, *self._policies]

    def list_batches(self) -> list[tuple[int, int]]:
        """List the first and last trial cluster of each trial job."""
        radar = self._settings.radar
        return split_into_batches(radar.clusters, radar.clusters_per_job)

    def get_scenario_settings(self, scenario: str) -> JobSettings:
        """Return `seed` and `scenario`, which determine a scenario's trials."""
        values = self._scenarios[scenario].model_dump(mode="json")
        return self._select_settings("seed") | {"scenario": values}

    def get_trial_settings(self, scenario: str, group: str) -> JobSettings:
        """Return the settings of a trial job, with `policy` if `group` is a user's policy."""
        policy = {"policy": self._policies[group]} | self._inputs if group in self._policies else {}
        return self.get_scenario_settings(scenario) | policy

    def get_metric_settings(self, scenario: str) -> JobSettings:
        """Return the settings that determine a scenario's metrics."""
        radar = self._select_settings("radar")["radar"]
        shared_settings = {key: radar[key] for key in ("clusters", "policies")}
        return self.get_scenario_settings(scenario) | shared_settings

    def get_interval_settings(self, scenario: str) -> JobSettings:
        """Return the settings that determine a scenario's confidence intervals."""
        return self.get_metric_settings(scenario) | self._select_settings("bootstrap")

    def get_sweep_settings(self, sweep: str) -> JobSettings:
        """Return the settings that determine a sweep."""
        return self.get_interval_settings("paper") | {"axes": self._sweeps[sweep][0]}

    def estimate_trial_runtime(self, wildcards: Any) -> int:
        """Return the minutes to request for a trial job: about ten times what one core needs."""
        cluster_count = int(wildcards.last) - int(wildcards.first) + 1
        return self._estimate_runtime(wildcards.scenario, cluster_count)

    def estimate_replication_runtime(self) -> int:
        """Return the minutes to request for one replication of the `paper` scenario."""
        return self._estimate_runtime("paper", self._settings.radar.clusters)

    def _estimate_runtime(self, scenario_name: str, cluster_count: int) -> int:
        scenario = self._scenarios[scenario_name]
        step_count = cluster_count * len(scenario.turn_rates) * scenario.revisits
        node_count = scenario.entropy_order ** (2 if scenario.entropy_of == "position" else 4)
        pair_count = node_count * scenario.measurement_order**2 * len(scenario.hypotheses) ** 3
        pair_count *= 4 if scenario.noise_follows_gain else 1
        return _BASE_RUNTIME_MINUTES + int(step_count * pair_count / _COMPONENT_PAIRS_PER_MINUTE)

    def _list_entry_names(self, page: str, key: str) -> list[str]:
        sections = [self._settings, self._settings.extended][: PAGES.index(page)]
        return [name for section in sections for name in sorted(getattr(section, key))]
