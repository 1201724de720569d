"""The lines that end a run."""

import csv
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hermix.pipeline.config_layers import list_changed_keys
from hermix.pipeline.provenance import Provenance, list_leftovers
from hermix.pipeline.stamps import StampStore

CLAIMS_NAME = "claims.csv"
_MAX_LISTED_SETTINGS = 5


def iterate_summary_lines(
    directory: Path, previous: Provenance | None, provenance: Provenance, outputs: set[Path]
) -> Iterator[str]:
    """Yield the changed settings, verdict counts, leftovers and pages. `outputs` is the DAG's."""
    if previous:
        changes = list_changed_keys(previous["settings"], provenance["settings"])
        items = [format_change(*change) for change in changes[:_MAX_LISTED_SETTINGS]]
        items += [f"and {len(changes) - len(items)} more"] if len(changes) > len(items) else []
        yield f"Settings changed since the last run: {'; '.join(items) or 'none'}."
    if directory / CLAIMS_NAME in outputs and CLAIMS_NAME in provenance["results"]:
        counts = Counter(claim["verdict"] for claim in read_claims(directory).values())
        yield f"Verdicts: {', '.join(f'{n} {verdict}' for verdict, n in counts.most_common())}."
    stamps = map(StampStore(directory).read_stamp, paths := sorted(outputs))
    paths_by_reason = {
        stamp["dependencies"]["untracked"]: path
        for path, stamp in zip(paths, stamps, strict=True)
        if stamp and stamp["dependencies"] and "run_id" in stamp
    }
    for reason, path in paths_by_reason.items():
        yield (
            f"Every run repeats jobs such as {path}, whose code {reason}. To stop that, list the "
            f"files that it reads as `inputs` in its config entry, or set `inputs: []`."
        )
    if modified := provenance["modified"]:
        yield f"Edited since a job wrote them: {', '.join(modified)}. Delete a file to rebuild it."
    if leftover_count := len(list_leftovers(directory)):
        yield f"Files left by earlier runs: {leftover_count}. `hermix leftovers` lists them."
    if pages := sorted(str(path) for path in outputs if path.suffix == ".html" and path.exists()):
        yield f"Open {' and '.join(pages)}"


def read_claims(directory: Path) -> dict[str, dict[str, str]]:
    """Return the rows of a results directory's claims.csv, by claim id."""
    with (directory / CLAIMS_NAME).open(encoding="utf-8-sig", newline="") as file:
        return {row["id"]: row for row in csv.DictReader(file)}


def format_change(key: str, old: Any, new: Any) -> str:
    """Format one changed setting, as in `radar.snr: 30.0 -> 20.0`."""
    old_text, new_text = ("unset" if value is None else json.dumps(value) for value in (old, new))
    return f"{key}: {old_text} -> {new_text}"
