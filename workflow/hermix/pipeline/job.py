"""What every script does: read its settings and inputs, write a log, and write its outputs."""

import gc
import json
import logging
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import TracebackType
from typing import Any, TypedDict

import xarray as xr
lazy import dask.config

from hermix.io.files import remove_temporary_files, write_bytes
from hermix.io.results import read_result, write_result
from hermix.pipeline.code_digest import (
    SCRIPT_DIRECTORY,
    compute_file_digest,
    compute_sha256,
    compute_source_state,
    resolve_script_code,
)
from hermix.pipeline.config_layers import list_changed_keys
from hermix.pipeline.recorder import DependencyRecorder
from hermix.pipeline.stamps import JobSignature, Stamp, StampStore
from hermix.pipeline.user_files import (
    FileReference,
    compute_inputs_digest,
    find_file,
    import_file,
    list_input_files,
)

logger = logging.getLogger("hermix")

type Content = xr.Dataset | str | bytes | Callable[[Path], None]
"""A result, a file's text or bytes, or a function that writes one."""

_RERUN_HINT = "Run Snakemake again"


class InconsistentJobError(RuntimeError):
    """A job's code, files or inputs differ from those that it was submitted with."""


class JobContext(TypedDict):
    """What the Snakefile passes to a job. `input_settings` has each input's expected JSON."""

    signature: JobSignature
    input_settings: dict[str, str]
    run_id: str
    script_name: str
    source_state: str
    submitter_prefix: str
    results_directory: str
    workflow_directory: str


class Job:
    """A running job. An exception goes to the log in full, and to the terminal as one line.

    Parameters
    ----------
    snakemake
        The object of this name that Snakemake gives to a script.

    Attributes
    ----------
    settings : dict
        The value of the rule's `settings` param when the run started.
    """

    def __init__(self, snakemake: Any) -> None:
        gc.freeze()
        gc.enable()
        self._snakemake = snakemake
        self._context: JobContext = snakemake.params.context
        self._stamps = StampStore(self._context["results_directory"])
        self._recorder: DependencyRecorder | None = None
        self._references: list[FileReference] = []
        self.settings = self._context["signature"]["settings"]

        sys.excepthook = self._report_exception
        logging.raiseExceptions = False  # An unwritable log must not hide the job's own error.
        logging.basicConfig(
            filename=snakemake.log[0], filemode="w", format="%(asctime)s %(message)s"
        )
        logging.captureWarnings(True)
        logger.setLevel(logging.INFO)
        logger.info("%s started on %d threads", snakemake.rule, snakemake.threads)

        # If the job is killed, no old stamp may describe a new output.
        for path in snakemake.output:
            self._stamps.get_stamp_path(path).unlink(missing_ok=True)
        self._input_stamps = {
            str(path): stamp for path in snakemake.input if (stamp := self._stamps.read_stamp(path))
        }
        self._upstream_user_files = self._merge_upstream_user_files()
        self._check_code_unchanged()

    def read_input(self, name: str) -> xr.Dataset:
        """Load the result that is the input `name`."""
        return self._read_result(self._snakemake.input[name])

    def iterate_inputs(self, name: str) -> Iterator[xr.Dataset]:
        """Load, one at a time, the results in the list of inputs `name`."""
        return map(self._read_result, self._snakemake.input[name])

    def read_named_inputs(self) -> dict[str, xr.Dataset]:
        """Load every named input that is a single netCDF result."""
        return {
            name: self._read_result(path)
            for name, path in self._snakemake.input.items()
            if isinstance(path, str) and path.endswith(".nc")
        }

    def get_file(self, reference: FileReference) -> Path:
        """Return the path of a user's file, after checking that it is unchanged."""
        self._references.append(reference)
        return self._check_file_unchanged(reference)

    def load_plugin(self, reference: FileReference) -> Any:
        """Return a function or class from a user's file.

        From this call on, each file that the process reads and each module that it imports
        becomes a dependency of the outputs. To be recorded, dask's tasks stay in this process.
        """
        path = self.get_file(reference).resolve()
        if self._recorder is None:
            if dask.config.get("scheduler", None) not in ("sync", "synchronous", "single-threaded"):
                dask.config.set(scheduler="threads")
            self._recorder = DependencyRecorder(excluded_paths=list(self._snakemake.input))
        return getattr(import_file(path), reference["attribute"])

    def write_outputs(self, *contents: Content) -> None:
        """Write one content for each output, in order, and stamp them."""
        dependencies, user_files, edited_files = None, self._upstream_user_files, []
        if self._recorder:
            prefix = self._context["submitter_prefix"]
            dependencies = self._recorder.stop_recording(submitter_prefix=prefix)
            user_files = user_files | dependencies["files"]
            edited_files = self._recorder.edited_files
            if inputs := self.settings.get("inputs"):
                dependencies["untracked"] = ""
                paths = list_input_files(
                    inputs["patterns"], Path(self._context["workflow_directory"])
                )
                if compute_inputs_digest(paths) != inputs["digest"]:
                    raise InconsistentJobError(
                        f"inputs {inputs['patterns']} changed during the run. {_RERUN_HINT}"
                    )
        self._check_code_unchanged()
        for reference in self._references:
            self._check_file_unchanged(reference)
        if edited_files:
            raise InconsistentJobError(f"{edited_files[0]} changed during the run. {_RERUN_HINT}")
        input_digests = {path: stamp["sha256"] for path, stamp in self._input_stamps.items()}
        for path, content in zip(self._snakemake.output, contents, strict=True):
            self._write_content(Path(path), content)
            stamp = Stamp(
                sha256=compute_sha256(Path(path)),
                inputs=input_digests,
                signature=self._context["signature"],
                dependencies=dependencies,
                user_files=user_files,
            )
            if dependencies and dependencies["untracked"]:
                stamp["run_id"] = self._context["run_id"]
            self._stamps.write_stamp(path, stamp)
            remove_temporary_files(self._stamps.get_stamp_path(path))
            logger.info("wrote %s", path)

    def _write_content(self, path: Path, content: Content) -> None:
        if isinstance(content, xr.Dataset):
            write_result(path, content, self.settings)
        elif callable(content):
            content(path)
        else:
            write_bytes(path, content.encode() if isinstance(content, str) else content)
        remove_temporary_files(path)

    def _read_result(self, path: str) -> xr.Dataset:
        """Load an input, and refuse it if it stores other settings than this run's."""
        dataset = read_result(path)
        if expected := self._context["input_settings"].get(path):
            changes = list_changed_keys(json.loads(dataset.attrs["settings"]), json.loads(expected))
            for key, stored_value, expected_value in changes:
                raise InconsistentJobError(
                    f"{path} was computed with {key}={stored_value}, but this run has "
                    f"{key}={expected_value}. Delete the file and run Snakemake again"
                )
        return dataset

    def _merge_upstream_user_files(self) -> dict[str, str | None]:
        """Refuse inputs that were computed from different versions of one user's file."""
        digests: dict[str, str | None] = {}
        for path, stamp in self._input_stamps.items():
            for name, digest in stamp["user_files"].items():
                if digests.setdefault(name, digest) != digest:
                    raise InconsistentJobError(
                        f"{name} changed during the run, so {path} disagrees with another input. "
                        + _RERUN_HINT
                    )
        return digests

    def _check_code_unchanged(self) -> None:
        if compute_source_state() != self._context["source_state"]:
            script = SCRIPT_DIRECTORY / self._context["script_name"]
            if resolve_script_code(script).digest != self._context["signature"]["code"]:
                raise InconsistentJobError(
                    f"the code that {script.name} imports changed during the run. {_RERUN_HINT}"
                )

    def _check_file_unchanged(self, reference: FileReference) -> Path:
        path = find_file(reference["file"], Path(self._context["workflow_directory"]))
        if compute_file_digest(path) != reference["digest"]:
            raise InconsistentJobError(f"{path} changed during the run. {_RERUN_HINT}")
        return path

    def _report_exception(
        self, error_type: type[BaseException], error: BaseException, _: TracebackType | None
    ) -> None:
        logger.error("failed", exc_info=error)
        print(f"{error_type.__name__}: {error} (see {self._snakemake.log[0]})", file=sys.stderr)
