"""Every use of an undocumented Snakemake attribute."""

import copy
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from snakemake.common.configfile import load_configfile
from snakemake.iocontainers import Params, Wildcards
from snakemake.logging import logger
from snakemake.path_modifier import PathModifier
from snakemake.utils import update_config

from hermix.io.files import read_document
from hermix.pipeline.config_layers import Config, subtract_config
from hermix.pipeline.slurm_status import check_active_jobs

_DEFAULT_CONFIG = Path("config/config.yaml")


class RuleAdapter:
    """A rule with a `script` and a `settings` param."""

    def __init__(self, rule: Any) -> None:
        self._rule = rule
        self._settings = rule.params.settings
        self.script_name = Path(rule.script).name
        self.first_output_pattern = str(rule.output[0])

    def list_written_patterns(self) -> list[str]:
        """Return the patterns of the outputs and logs, which Snakemake deletes before a job."""
        return list(map(str, (*self._rule.output, *self._rule.log)))

    def get_settings(self, wildcards: Any) -> dict[str, Any]:
        """Evaluate the `settings` param, which is a dict or a function of the wildcards."""
        return self._settings(wildcards) if callable(self._settings) else self._settings

    def match_output(self, path: str) -> Any:
        """Return the wildcards of the job that writes `path`, or None if this rule does not."""
        if not self._rule.is_producer(path):
            return None
        return Wildcards(fromdict=self._rule.get_wildcards(path))

    def list_inputs(self, wildcards: Any) -> list[str]:
        """Return the input paths of one job."""
        return _list_inputs(self._rule, wildcards)

    def list_outputs(self, wildcards: Any) -> list[str]:
        """Return the output paths of one job."""
        return list(map(str, self._rule.expand_output(dict(wildcards.items()))[0]))

    def set_defaults(self, log_pattern: str, conda_environment: Path) -> None:
        """Set the `log` and `conda` directives, unless the rule has its own."""
        if not self._rule.log:  # The pattern already has a module's prefix.
            self._rule.log_modifier = PathModifier(None, None, self._rule.workflow)
            self._rule.set_log(log_pattern)
        self._rule.conda_env = self._rule.conda_env or str(conda_environment)

    def set_job_context(self, build_context: Callable[[Any, list[str]], Any]) -> None:
        """Replace the `settings` param by `context`, which is `build_context(wildcards, input)`.

        Snakemake does not track a param that depends on `input`, so only stamps decide a rerun.
        """
        params = {name: value for name, value in self._rule.params.items() if name != "settings"}
        self._rule._params = Params()
        self._rule.set_params(
            **params, context=lambda wildcards, input: build_context(wildcards, list(input))
        )

    def mark_outdated_jobs(self, is_current: Callable[[Any], bool]) -> None:
        """While the DAG is built, force each job unless `is_current(wildcards)`."""

        def check_job(wildcards: Any) -> list[str]:
            if not is_current(wildcards):
                self._rule.workflow.dag.forcefiles.update(self.list_outputs(wildcards))
            return []

        self._rule.set_input(check_job)


class WorkflowAdapter:
    """Snakemake's `workflow` object, as seen from the Snakefile or module being parsed."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self._modifier = workflow.modifier
        self.directory = Path(workflow.basedir)
        self.results_directory = Path(self._modifier.path_modifier.replace_prefix("results/"))
        self.is_main_process: bool = workflow.is_main_process
        self.config_files: list[Path] = []

    def read_config_layers(self, config: Config) -> list[Config]:
        """Return config/config.yaml, each config file, `--config`, then assignments to `config`.

        A module has only `config`. The files are read again, because Snakemake's YAML parser
        reads 010 as 8 and accepts duplicate keys.
        """
        if not self._modifier.is_main_snakefile():
            return [config]
        options = self._workflow.config_settings
        defaults = [p for p in (_DEFAULT_CONFIG, self.directory / _DEFAULT_CONFIG) if p.is_file()]
        declared_files = self._workflow.configfiles[len(options.configfiles) :]
        self.config_files = list(map(Path, [*defaults[:1], *declared_files, *options.configfiles]))
        layers = list(map(read_document, self.config_files))
        unassigned_config: Config = {}
        for layer in (*map(load_configfile, declared_files), options.overwrite_config):
            update_config(unassigned_config, copy.deepcopy(layer))
        return [*layers, options.config, subtract_config(config, unassigned_config)]

    def iterate_rules(self) -> Iterator[RuleAdapter]:
        """Yield each rule of this Snakefile or module that has a `settings` param."""
        for rule in self._workflow.rules:
            if rule.module_globals is self._modifier.globals and "settings" in rule.params.keys():  # noqa: SIM118
                yield RuleAdapter(rule)

    def export_variable(self, name: str) -> None:
        """Pass the environment variable `name` to jobs on a compute cluster."""
        self._workflow.register_envvars(name)

    def list_target_paths(self) -> list[str]:
        """Return the inputs and outputs of each rule without wildcards, a user's own included."""
        rules = [rule for rule in self._workflow.rules if not rule.has_wildcards()]
        return [str(path) for rule in rules for path in (*rule.output, *_list_inputs(rule, {}))]

    def call_after_run(self, summarise_run: Callable[[set[Path]], list[str]]) -> None:
        """After a successful run, log the lines of `summarise_run(outputs of the DAG)`.

        Unlike `onsuccess`, this also works in a module, and when there is nothing to be done.
        """
        workflow, execute = self._workflow, self._workflow.execute

        def execute_and_summarise(*args: Any, **kwargs: Any) -> Any:
            result = execute(*args, **kwargs)
            if not (workflow.dryrun or workflow.execution_settings.no_hooks):
                outputs = {Path(path) for job in workflow.dag.jobs for path in job.output}
                for line in summarise_run(outputs):
                    logger.info(line)
            return result

        workflow.execute = execute_and_summarise


def replace_slurm_status_check() -> None:
    """Make the Slurm plugin, if Snakemake has loaded it, use `check_active_jobs`.

    Its own check waits for ever on a job that Slurm has purged, and when `squeue` fails.
    """
    if plugin := sys.modules.get("snakemake_executor_plugin_slurm"):
        plugin.Executor.check_active_jobs = check_active_jobs


def _list_inputs(rule: Any, wildcards: Any) -> list[str]:
    return list(map(str, rule.expand_input(dict(wildcards.items()))[0]))
