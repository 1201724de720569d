"""The sensing problems that a config asks for, and the settings of their jobs."""

from hermix.pipeline.workflow_config import JobSettings, WorkflowConfig
from hermix.settings.problems import MODEL_ROLES, OwnProblem, is_trajectory_file


def build_problem_settings(workflow_config: WorkflowConfig) -> dict[str, JobSettings]:
    """Return the settings that determine each problem's trials, by its name."""
    problems = workflow_config.settings.problems
    shared = workflow_config.select_settings("seed") | problems.model_dump(
        include={"trials", "tuning_trials", "lookahead"}
    )
    return {
        name: shared | _build_entry_settings(workflow_config, f"problems.own.{name}", entry)
        for name, entry in problems.list_problems().items()
    }


def _build_entry_settings(
    workflow_config: WorkflowConfig, key: str, entry: OwnProblem
) -> JobSettings:
    """Return `entry` as JSON values, with a `FileReference` for each file that it names."""
    settings = entry.model_dump(mode="json")
    sources = {role: source for role in MODEL_ROLES if (source := settings.pop(role))}
    if is_trajectory_file(sources.get("truth", "")):
        path = sources.pop("truth")
        settings["trajectories"] = workflow_config.create_file_reference(f"{key}.truth", path)
    for group, prefix, plugins in (
        ("models", key, sources),
        ("policies", f"{key}.policies", entry.policies),
        ("metrics", f"{key}.metrics", entry.metrics),
    ):
        settings[group] = {
            name: workflow_config.create_plugin_reference(f"{prefix}.{name}", source)
            for name, source in plugins.items()
        }
    return settings
