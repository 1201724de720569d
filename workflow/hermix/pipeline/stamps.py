"""Stamp files: for each result, a record of everything that it was computed from.

A job writes them under `results/.stamps`, so they stay with results that are copied without
Snakemake's own metadata. A result is current if its stamp matches the job's present signature.
"""

import json
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from hermix.io.files import write_bytes
from hermix.pipeline.code_digest import compute_sha256
from hermix.pipeline.dependencies import Dependencies, has_changed_dependency

STAMP_DIRECTORY_NAME = ".stamps"


class JobSignature(TypedDict):
    """What is known to determine a job's result before it runs."""

    settings: dict[str, Any]
    code: str
    versions: dict[str, str | None]


class Stamp(TypedDict):
    """The record of one output.

    `sha256` is the digest of the output, and `inputs` has those of the job's inputs.
    `dependencies` is what the job's plugins used, or None if it had none. `user_files` has the
    digest of each such file for this job and every job upstream of it. A job with reads that could
    not be observed has `run_id`, the only Snakemake run in which its output is current.
    """

    sha256: str
    inputs: dict[str, str]
    signature: JobSignature
    dependencies: Dependencies | None
    user_files: dict[str, str | None]
    run_id: NotRequired[str]


class StampStore:
    """The stamps of one results directory."""

    def __init__(self, results_directory: str | Path) -> None:
        self._results_directory = Path(results_directory)

    def get_stamp_path(self, output: str | Path) -> Path:
        """Return where the stamp of `output` is stored."""
        path = Path(output)
        if path.is_relative_to(self._results_directory):
            path = path.relative_to(self._results_directory)
        name = path.relative_to(path.anchor)
        return self._results_directory / STAMP_DIRECTORY_NAME / f"{name}.json"

    def read_stamp(self, output: str | Path) -> Stamp | None:
        """Return the stamp of `output`, or None if it is missing or unreadable."""
        try:
            return json.loads(self.get_stamp_path(output).read_bytes())
        except OSError, ValueError:
            return None

    def write_stamp(self, output: str | Path, stamp: Stamp) -> None:
        """Write the stamp of `output` atomically."""
        write_bytes(self.get_stamp_path(output), json.dumps(stamp, sort_keys=True).encode())

    def is_unmodified(self, path: Path, sha256: str) -> bool:
        """Return whether a job wrote `path` with the digest `sha256`, and it still has that one."""
        stamp = None if path.is_symlink() else self.read_stamp(path)
        return stamp is not None and stamp["sha256"] == sha256 == compute_sha256(path)

    def is_current(self, output: str | Path, signature: JobSignature, run_id: str) -> bool:
        """Return whether `output` was computed with `signature` from current inputs and files."""
        stamp = self.read_stamp(output)
        if (
            stamp is None
            or stamp["signature"] != signature
            or stamp.get("run_id", run_id) != run_id
        ):
            return False
        for path, sha256 in stamp["inputs"].items():
            if (input_stamp := self.read_stamp(path)) and input_stamp["sha256"] != sha256:
                return False
        return stamp["dependencies"] is None or not has_changed_dependency(stamp["dependencies"])
