"""`results/provenance.json`: what made the current results, and which files are leftovers."""

import contextlib
import json
import platform
import subprocess
from collections.abc import Callable, Iterable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any, Literal, TypedDict

from hermix import __version__
from hermix.io.files import FileError, read_document, write_bytes
from hermix.pipeline import ROOT
from hermix.pipeline.code_digest import compute_sha256
from hermix.pipeline.stamps import StampStore

PROVENANCE_NAME = "provenance.json"

type OutputStatus = Literal["current", "outdated", "unused"]
"""`outdated`: a target needs it, and would rebuild it. `unused`: no target of this config does."""


class Leftover(TypedDict):
    """A result of an earlier config or earlier code."""

    status: OutputStatus
    sha256: str


class Provenance(TypedDict):
    """The content of provenance.json. Results are keyed by their path in the results directory."""

    commit: str | None
    versions: dict[str, str | None]
    settings: dict[str, Any]
    inputs: dict[str, str]
    results: dict[str, str]
    modified: dict[str, str]
    leftovers: dict[str, Leftover]


def build_provenance(
    directory: Path,
    settings: dict[str, Any],
    config_digests: dict[Path, str],
    input_paths: Iterable[Path],
    get_status: Callable[[str], OutputStatus | None],
) -> Provenance:
    """Describe the results in `directory`. `get_status` is None for a user's own file."""
    provenance = Provenance(
        commit=_find_commit(),
        versions={
            "hermix": __version__,
            "python": platform.python_version(),
            "snakemake": metadata.version("snakemake"),
        },
        settings=settings,
        inputs={},
        results={},
        modified={},
        leftovers={},
    )
    stamps, inputs = StampStore(directory), set(input_paths)
    for name, path in iterate_result_files(directory):
        status = get_status(str(path))
        if status == "current":
            stamp, sha256 = stamps.read_stamp(path), compute_sha256(path)
            is_modified = stamp and stamp["sha256"] != sha256
            provenance["modified" if is_modified else "results"][name] = sha256
            if stamp:
                provenance["versions"] |= stamp["signature"]["versions"]
                inputs.update(map(Path, stamp["user_files"]))
        elif status:
            provenance["leftovers"][name] = Leftover(status=status, sha256=compute_sha256(path))
    digests = {path: compute_sha256(path) for path in inputs if path.is_file()} | config_digests
    provenance["inputs"] = {str(path): digests[path] for path in sorted(digests)}
    return provenance


def write_provenance(directory: Path, provenance: Provenance) -> None:
    """Write provenance.json, unless it already has this content."""
    if read_provenance(directory) != provenance:
        content = json.dumps(provenance, indent=1, ensure_ascii=False) + "\n"
        write_bytes(directory / PROVENANCE_NAME, content.encode(errors="backslashreplace"))


def read_provenance(directory: Path) -> Provenance | None:
    """Return the provenance of a results directory, or None if it is missing or damaged."""
    with contextlib.suppress(FileError):
        document: Any = read_document(directory / PROVENANCE_NAME)
        if document.keys() >= Provenance.__required_keys__:
            return document
    return None


def iterate_result_files(directory: Path) -> Iterator[tuple[str, Path]]:
    """Yield the relative name and the path of each file in `directory` that is not hidden."""
    for path in sorted(directory.rglob("*")):
        name = path.relative_to(directory)
        if not any(part.startswith(".") for part in name.parts) and path.is_file():
            yield name.as_posix(), path


def list_leftovers(directory: Path) -> dict[Path, OutputStatus]:
    """Return the leftovers of the last complete run that are still as their jobs wrote them."""
    provenance = read_provenance(directory)
    if provenance is None:
        raise FileError(f"{directory} has no valid {PROVENANCE_NAME}; run Snakemake to write it")
    # A result may also be an input, as calibration.yaml is when it serves as a config file.
    input_digests = set(provenance["inputs"].values())
    return {
        path: leftover["status"]
        for name, path in iterate_result_files(directory)
        if (leftover := provenance["leftovers"].get(name))
        and leftover["sha256"] not in input_digests
        and StampStore(directory).is_unmodified(path, leftover["sha256"])
    }


def delete_results(directory: Path, paths: Iterable[Path]) -> None:
    """Delete results, their stamps, and the subdirectories of `directory` that become empty."""
    for output in paths:
        for path in (output, StampStore(directory).get_stamp_path(output)):
            path.unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # Raised at the first directory that is not empty.
                for parent in path.relative_to(directory).parents[:-1]:
                    (directory / parent).rmdir()


def _find_commit() -> str | None:
    """Return hermix's commit, with `-dirty` if it has local edits, or None if it is unknown."""
    with contextlib.suppress(OSError, subprocess.CalledProcessError, metadata.PackageNotFoundError):
        if (ROOT / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
            return result.stdout.strip()
        origin = json.loads(metadata.distribution("hermix").read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id")
    return None
