"""The validated config as the rules see it, and the signature of each job."""

import base64
import glob
import json
import os
import re
import sys
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from hermix.io.files import FileError
from hermix.pipeline import ROOT
from hermix.pipeline.code_digest import (
    SCRIPT_DIRECTORY,
    compute_digest,
    compute_file_digest,
    compute_sha256,
    compute_source_state,
    resolve_script_code,
)
from hermix.pipeline.config_layers import Config, merge_layers
from hermix.pipeline.dependencies import get_version
from hermix.pipeline.provenance import (
    PROVENANCE_NAME,
    OutputStatus,
    build_provenance,
    read_provenance,
    write_provenance,
)
from hermix.pipeline.run_summary import iterate_summary_lines
from hermix.pipeline.snakemake_adapter import (
    RuleAdapter,
    WorkflowAdapter,
    replace_slurm_status_check,
)
from hermix.pipeline.stamps import JobSignature, StampStore
from hermix.pipeline.user_files import (
    FileReference,
    compute_inputs_digest,
    find_file,
    has_global_name,
    list_input_files,
)
from hermix.settings.config import Settings, SettingsError

if TYPE_CHECKING:
    from hermix.pipeline.job import JobContext

type JobSettings = dict[str, Any]

_CONDA_ENVIRONMENT = ROOT / "envs" / "hermix.yaml"


class _Submission(TypedDict):
    """The state of the config, the user's files and the code when the run started.

    A job on a compute cluster parses the Snakefile again, perhaps after an edit. It gets this
    state from Snakemake's main process through an environment variable.
    """

    config: Config
    file_digests: dict[str, str]
    run_id: str
    source_state: str
    scripts: dict[str, dict[str, Any]]


class WorkflowConfig:
    """The validated config. An invalid one ends the run with a message that names the key.

    Parameters
    ----------
    workflow, config
        The Snakefile's variables of these names.
    """

    def __init__(self, workflow: Any, config: Config) -> None:
        self._workflow = WorkflowAdapter(workflow)
        self.results_directory = self._workflow.results_directory
        self._stamps = StampStore(self.results_directory)
        self._rules: list[RuleAdapter] = []
        self._user_file_paths: list[Path] = []
        self._has_run_ended = False
        # Each module of a workflow has its own results directory and config.
        self._variable_name = f"HERMIX_SUBMISSION_{compute_digest(bytes(self.results_directory))}"
        with handle_config_error():
            if self._workflow.is_main_process:
                merged = merge_layers(self._workflow.read_config_layers(config))
                # The files may be edited before the run ends.
                self._config_digests = {p: compute_sha256(p) for p in self._workflow.config_files}
                self._submission = _Submission(
                    config=merged,
                    file_digests={},
                    run_id=uuid.uuid4().hex,
                    source_state=compute_source_state(),
                    scripts={},
                )
            else:
                encoded = os.environ[self._variable_name]
                self._submission = json.loads(zlib.decompress(base64.b64decode(encoded)))
            self.settings = Settings.parse_config(self._submission["config"])
        self._settings_by_key = self.settings.model_dump(
            mode="json",
            exclude={"radar": {"clusters_per_job", "inputs"}, "problems": {"trials_per_job"}},
        )

    def select_settings(self, *keys: str) -> JobSettings:
        """Return the top-level settings named by `keys`, as JSON values."""
        return {key: self._settings_by_key[key] for key in keys}

    def create_file_reference(self, key: str, name: str) -> FileReference:
        """Return a reference for `Job.get_file` to the file `name`, which the setting `key` gave.

        Call it while the Snakefile is parsed, not in a function of the wildcards.
        """
        digests = self._submission["file_digests"]
        if name not in digests:
            with handle_config_error(key):
                path = find_file(name, self._workflow.directory)
                digests[name] = str(compute_file_digest(path))
            self._user_file_paths.append(path)
        return FileReference(file=name, digest=digests[name])

    def create_file_references(self, key: str, names: tuple[str, ...]) -> dict[str, FileReference]:
        """Return references to several files, keyed by their stems with path-safe characters."""
        references: dict[str, FileReference] = {}
        for name in names:
            stem, reference = (
                re.sub(r"[^\w-]", "_", Path(name).stem),
                self.create_file_reference(key, name),
            )
            other_name = references.setdefault(stem, reference)["file"]
            with handle_config_error(key):
                if Path(other_name).resolve() != Path(name).resolve():
                    raise FileError(f"{other_name} and {name} need different names")
        return references

    def create_plugin_reference(self, key: str, source: str) -> FileReference:
        """Return a reference for `Job.load_plugin` to `source`, given as `file.py:name`."""
        name, _, attribute = source.rpartition(":")
        reference = self.create_file_reference(key, name)
        with handle_config_error(key):
            if not has_global_name(find_file(name, self._workflow.directory), attribute):
                raise FileError(f"{name} does not define {attribute!r}")
        reference["attribute"] = attribute
        return reference

    def build_input_settings(self, key: str, patterns: tuple[str, ...] | None) -> JobSettings:
        """Return `inputs`, with a digest of the files that `patterns` match, unless it is None."""
        if patterns is None:
            return {}
        digests = self._submission["file_digests"]
        if key not in digests:
            with handle_config_error(key):
                paths = list_input_files(patterns, self._workflow.directory)
                digests[key] = compute_inputs_digest(paths)
            self._user_file_paths += paths
        return {"inputs": {"patterns": list(patterns), "digest": digests[key]}}

    def configure_rules(self) -> None:
        """Give each rule that has a `settings` param its log, environment and signature check."""
        self._rules = list(self._workflow.iterate_rules())
        for rule in self._rules:
            rule.set_defaults(self._get_log_pattern(rule), _CONDA_ENVIRONMENT)
            rule.set_job_context(partial(self._build_job_context, rule))
            if self._workflow.is_main_process:
                rule.mark_outdated_jobs(partial(self._check_job, rule))
        self._export_submission()
        self._workflow.export_variable(self._variable_name)
        if self._workflow.is_main_process:
            with handle_config_error():
                self._check_inputs_are_not_outputs()
            self._workflow.call_after_run(self._record_run)
            replace_slurm_status_check()

    def _check_inputs_are_not_outputs(self) -> None:
        """Raise FileError if a job could delete a user's file. Inodes see through any link."""
        config_files = [
            path
            for path, sha256 in self._config_digests.items()
            if not self._stamps.is_unmodified(path, sha256)
        ]
        inputs = {_get_inode(path): path for path in (*config_files, *self._user_file_paths)}
        patterns = {pattern for rule in self._rules for pattern in rule.list_written_patterns()}
        provenance_name = str(self.results_directory / PROVENANCE_NAME)
        for pattern in sorted({*patterns, provenance_name}):
            for name in glob.glob("*".join(map(glob.escape, re.split(r"{.*?}", pattern)))):  # noqa: PTH207
                path = Path(name).exists() and inputs.get(_get_inode(Path(name)))
                if path and (self._find_job(name) or name.endswith((".log", provenance_name))):
                    raise FileError(
                        f"the input {path} is also the output {name}, which a job may delete; "
                        f"move it out of {Path(name).parent}"
                    )

    def _export_submission(self) -> None:
        content = json.dumps(self._submission, default=str).encode()
        os.environ[self._variable_name] = base64.b64encode(zlib.compress(content)).decode()

    def _get_log_pattern(self, rule: RuleAdapter) -> str:
        name = rule.first_output_pattern.removeprefix(f"{self.results_directory}/")
        return f"{self.results_directory.with_name('logs')}/{name.removesuffix('.nc')}.log"

    def _build_signature(self, rule: RuleAdapter, wildcards: Any) -> JobSignature:
        scripts = self._submission["scripts"]
        if rule.script_name not in scripts:
            code = resolve_script_code(SCRIPT_DIRECTORY / rule.script_name)
            versions = {name: get_version(name) for name in code.distributions}
            scripts[rule.script_name] = {"code": code.digest, "versions": versions}
            self._export_submission()
        signature = {"settings": rule.get_settings(wildcards)} | scripts[rule.script_name]
        return json.loads(json.dumps(signature, sort_keys=True))  # As a stamp stores it.

    def _check_job(self, rule: RuleAdapter, wildcards: Any) -> bool:
        """Return whether a job needs no rerun. Listing inputs after the run calls this too."""
        return self._has_run_ended or self._is_job_current(rule, wildcards)

    def _is_job_current(self, rule: RuleAdapter, wildcards: Any) -> bool:
        signature = self._build_signature(rule, wildcards)
        run_id = self._submission["run_id"]
        return all(
            self._stamps.is_current(output, signature, run_id)
            for output in rule.list_outputs(wildcards)
        )

    def _find_job(self, path: str) -> tuple[RuleAdapter, Any] | None:
        """Return the rule and wildcards of the job that writes `path`, if there is one."""
        matches = ((rule, rule.match_output(path)) for rule in self._rules)
        return next((job for job in matches if job[1] is not None), None)

    def _build_job_context(
        self, rule: RuleAdapter, wildcards: Any, inputs: list[str]
    ) -> JobContext:
        input_settings = {
            str(path): sys.intern(json.dumps(producer[0].get_settings(producer[1])))
            for path in inputs
            if path.endswith(".nc") and (producer := self._find_job(path))
        }
        return {
            "signature": self._build_signature(rule, wildcards),
            "input_settings": input_settings,
            "run_id": self._submission["run_id"],
            "script_name": rule.script_name,
            "source_state": self._submission["source_state"],
            "submitter_prefix": sys.prefix,
            "results_directory": str(self.results_directory),
            "workflow_directory": str(self._workflow.directory),
        }

    def _compute_output_statuses(self) -> dict[str, OutputStatus]:
        """Return the status of each output that some target needs under this config."""
        statuses: dict[str, OutputStatus] = {}

        @cache
        def check_output(path: str) -> bool:
            """Classify the outputs upstream of `path`, and return whether all are current."""
            if (job := self._find_job(path)) is None:
                return True
            rule, wildcards = job
            inputs_are_current = list(map(check_output, rule.list_inputs(wildcards)))
            is_current = (
                all(inputs_are_current)
                and self._stamps.get_stamp_path(path).exists()  # It is faster than a signature.
                and self._is_job_current(rule, wildcards)
            )
            status: OutputStatus = "current" if is_current else "outdated"
            statuses.update(dict.fromkeys(rule.list_outputs(wildcards), status))
            return is_current

        for path in self._workflow.list_target_paths():
            check_output(path)
        return statuses

    def _record_run(self, outputs: set[Path]) -> list[str]:
        """Write provenance.json, and return the lines that end the run."""
        directory, self._has_run_ended = self.results_directory, True
        if not directory.is_dir():
            return []
        statuses = self._compute_output_statuses()

        def get_status(path: str) -> OutputStatus | None:
            if path not in statuses and self._stamps.read_stamp(path):
                return "current" if Path(path) in outputs else "unused"
            return statuses.get(path)

        previous = read_provenance(directory)
        settings = self.settings.model_dump(mode="json")
        provenance = build_provenance(
            directory, settings, self._config_digests, self._user_file_paths, get_status
        )
        write_provenance(directory, provenance)
        return list(iterate_summary_lines(directory, previous, provenance, outputs))


def _get_inode(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


@contextmanager
def handle_config_error(key: str = "") -> Iterator[None]:
    """End the run without a traceback if the block finds an invalid setting or file."""
    try:
        yield
    except (SettingsError, FileError) as error:
        message = f"{key}: {error}" if key else str(error)
        raise SystemExit("The config is not valid:\n  " + message.replace("\n", "\n  ")) from None
