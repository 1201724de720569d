"""What a user's code used while a job ran, and whether any of it has changed since."""

import glob
import os
import sys
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import TypedDict

from hermix.io.files import FileError
from hermix.pipeline.code_digest import compute_digest, compute_file_digest


class Dependencies(TypedDict):
    """The state of each path, from `compute_path_state`, and the version of each distribution.

    `search_path` is the job's `sys.path` if it ran in another environment than Snakemake's.
    `untracked` says what the job did whose reads cannot be observed, or is empty.
    """

    files: dict[str, str | None]
    versions: dict[str, str | None]
    search_path: list[str]
    untracked: str


@cache
def get_version(distribution: str, *search_path: str) -> str | None:
    """Return the installed version of a distribution, or None. The default path is `sys.path`."""
    matches = metadata.distributions(name=distribution, path=list(search_path or sys.path))
    return next((match.version for match in matches), None)


def has_changed_dependency(dependencies: Dependencies) -> bool:
    """Return whether any recorded path or distribution now differs from its record."""
    return any(
        _get_current_state(name) != state for name, state in dependencies["files"].items()
    ) or any(
        get_version(name, *dependencies["search_path"]) != version
        for name, version in dependencies["versions"].items()
    )


def compute_path_state(name: str) -> str | None:
    """Return a file's digest, the type of any other path, or None if the path does not exist.

    A name that ends in a slash stands for the entry names of that directory.
    """
    try:
        if name.endswith(os.sep):
            return compute_listing_digest(list_entry_names(Path(name)))
        if Path(name).is_file():
            return compute_file_digest(Path(name))
    except FileError, OSError:  # The job that uses the file reports the error.
        return "unreadable"
    return "directory" if Path(name).is_dir() else "special" if os.path.lexists(name) else None


def list_entry_names(directory: Path) -> set[str]:
    """Return the names in a directory, apart from the bytecode cache. A missing one has none."""
    return set(glob.glob("*", root_dir=directory, include_hidden=True)) - {"__pycache__"}  # noqa: PTH207


def compute_listing_digest(names: Iterable[str]) -> str:
    """Digest the entry names of a directory."""
    return compute_digest(ascii(sorted(names)).encode())


_get_current_state = cache(compute_path_state)
