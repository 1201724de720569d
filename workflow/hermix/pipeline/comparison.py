"""The differences between two results directories."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from hermix.io.files import FileError
from hermix.io.results import read_result
from hermix.pipeline.code_digest import compute_sha256
from hermix.pipeline.config_layers import list_changed_keys
from hermix.pipeline.provenance import Provenance, iterate_result_files, read_provenance
from hermix.pipeline.run_summary import CLAIMS_NAME, format_change, read_claims

_MAX_LISTED_VARIABLES = 3
_CLAIM_VALUE_COLUMNS = ("value", "low", "high")


def compare_results(old_directory: Path, new_directory: Path) -> dict[str, list[str]]:
    """Return a line for each difference, under the headings that `hermix compare` prints.

    Leftovers are ignored, and so are raw trials, whose file names depend on the batch size.
    """
    directories = old_directory, new_directory
    old_files, new_files = map(_list_current_files, directories)
    old, new = map(read_provenance, directories)
    if (
        old
        and new
        and _has_current_digests(old, old_files)
        and _has_current_digests(new, new_files)
    ):
        changes = list_changed_keys(old["settings"], new["settings"])
        software = [{"commit": item["commit"]} | item["versions"] for item in (old, new)]
    else:
        changes = list(_compare_stored_settings(old_files, new_files))
        software = [{}, {}]
    has_claims = CLAIMS_NAME in old_files and CLAIMS_NAME in new_files
    claims = [read_claims(directory) if has_claims else {} for directory in directories]
    return {
        "Settings": list(dict.fromkeys(format_change(*change) for change in changes)),
        "Software": [
            format_change(*change) for change in list_changed_keys(software[0], software[1])
        ],
        "Verdicts": list(_compare_claims(*claims, columns=("verdict",))),
        "Claim values": list(_compare_claims(*claims, columns=_CLAIM_VALUE_COLUMNS)),
        "Result files": list(_compare_files(old_files, new_files)),
    }


def _has_current_digests(provenance: Provenance, files: dict[str, Path]) -> bool:
    """Return whether `provenance` describes `files`. A failed run leaves an outdated one."""
    digests = provenance["results"] | provenance["modified"]
    return all(digests.get(name) == compute_sha256(path) for name, path in files.items())


def _list_current_files(directory: Path) -> dict[str, Path]:
    provenance = read_provenance(directory)
    files = {
        name: path
        for name, path in iterate_result_files(directory)
        if (name == CLAIMS_NAME or (path.suffix == ".nc" and not name.startswith("trials/")))
        and not (
            provenance
            and (leftover := provenance["leftovers"].get(name))
            and leftover["sha256"] == compute_sha256(path)
        )
    }
    if not files:
        raise FileError(f"{directory} is not a results directory: it has no current .nc file")
    return files


def _compare_stored_settings(
    old_files: dict[str, Path], new_files: dict[str, Path]
) -> Iterator[tuple[str, Any, Any]]:
    """Yield the changes in the settings that each top-level result of both directories stores."""
    for name in sorted(old_files.keys() & new_files.keys()):
        if "/" not in name and name.endswith(".nc"):
            old, new = (read_result(files[name]).settings for files in (old_files, new_files))
            yield from list_changed_keys(json.loads(old), json.loads(new))


def _compare_claims(
    old: dict[str, dict[str, str]], new: dict[str, dict[str, str]], *, columns: tuple[str, ...]
) -> Iterator[str]:
    for claim_id in old | new:
        texts = [_format_claim(claims.get(claim_id), columns) for claims in (old, new)]
        if texts[0] != texts[1]:
            yield f"{claim_id}: {texts[0]} -> {texts[1]}"


def _format_claim(row: dict[str, str] | None, columns: tuple[str, ...]) -> str:
    if row is None:
        return "absent"
    value, *interval = (row[column] for column in columns)
    return f"{value} [{', '.join(interval)}]" if any(interval) else value


def _compare_files(old_files: dict[str, Path], new_files: dict[str, Path]) -> Iterator[str]:
    for name in sorted(old_files | new_files):
        if name not in old_files or name not in new_files:
            yield f"{name}: only in {'OLD' if name in old_files else 'NEW'}"
        elif name != CLAIMS_NAME:
            old, new = read_result(old_files[name]), read_result(new_files[name])
            items = list(_compare_variables(old, new))
            if items:
                hidden_count = len(items) - _MAX_LISTED_VARIABLES
                suffix = f"; and {hidden_count} more variables" if hidden_count > 0 else ""
                yield f"{name}: {'; '.join(items[:_MAX_LISTED_VARIABLES])}{suffix}"


def _compare_variables(old: xr.Dataset, new: xr.Dataset) -> Iterator[str]:
    for name, old_variable in old.variables.items():
        new_variable = new.variables.get(name)
        if new_variable is None:
            yield f"{name} is only in OLD"
        elif old_variable.sizes != new_variable.sizes:
            yield f"{name} has shape {old_variable.shape} -> {new_variable.shape}"
        elif not old_variable.equals(new_variable):
            is_numeric = {old_variable.dtype.kind, new_variable.dtype.kind} <= set("fi")
            differences = np.abs((new_variable - old_variable).values if is_numeric else [0])
            maximum = np.fmax.reduce(differences, axis=None, initial=0)
            yield f"{name} differs" + (f" by up to {maximum:.3g}" if maximum else "")
    yield from (f"{name} is only in NEW" for name in new.variables if name not in old.variables)
