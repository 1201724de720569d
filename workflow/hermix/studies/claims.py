"""The result of evaluating one of the paper's claims, and the table of all results."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import xarray as xr

from hermix.studies.datasets import create_variable
from hermix.studies.statistics.verdicts import UNDEFINED, Criterion, IntervalEstimate, Verdict

CSV_COLUMNS = [
    "id",
    "section",
    "claim",
    "paper",
    "value",
    "low",
    "high",
    "verdict",
    "replication_rate",
]
_RADAR = "Radar pointing (§10, §11)"
_BENCHMARK_BY_SECTION = {
    7: "One-dimensional entropy (§7)",
    8: "Two-dimensional entropy (§8)",
    10: _RADAR,
    11: _RADAR,
}


class Claim(NamedTuple):
    """A claim of the paper. Parentheses at the end of `text` name the measured value."""

    id: str
    section: int
    text: str
    criterion: Criterion


class ClaimResult(NamedTuple):
    """A claim's measurement and verdict. `replication_rate` is NaN where it does not apply."""

    claim: Claim
    measured: IntervalEstimate
    verdict: Verdict
    replication_rate: IntervalEstimate = UNDEFINED


def tabulate_claims(results: Iterable[ClaimResult]) -> xr.Dataset:
    """Return `results` as a dataset along the dimension `id`."""
    claims, measurements, verdicts, rates = zip(*results, strict=True)
    ids, sections, texts, criteria = zip(*claims, strict=True)
    columns = {
        "section": (sections, "section of the paper"),
        "benchmark": ([_BENCHMARK_BY_SECTION[section] for section in sections], "benchmark"),
        "claim": (texts, "claim"),
        "kind": ([criterion.kind for criterion in criteria], "kind of claim"),
        "criterion": ([criterion.describe_condition() for criterion in criteria], "criterion"),
        "verdict": (list(map(str, verdicts)), "verdict"),
    }
    variables = {name: create_variable("id", *column) for name, column in columns.items()}
    papers, claim_units = [criterion.paper for criterion in criteria], "as the claim says"
    for names, estimates, label, units in [
        ("paper paper_low paper_high", papers, "the paper's value", claim_units),
        ("value low high", measurements, "measured value", claim_units),
        ("replication_rate replication_low replication_high", rates, "replication rate", "1"),
    ]:
        labels = label, f"lower limit of {label}", f"upper limit of {label}"
        parts = zip(names.split(), np.array(estimates, float).T, labels, strict=True)
        variables |= {
            name: create_variable("id", values, text, units) for name, values, text in parts
        }
    return xr.Dataset(variables, {"id": create_variable("id", ids, "claim")})


def format_claims_csv(claims: xr.Dataset) -> str:
    """Format the `CSV_COLUMNS` of a dataset from `tabulate_claims`."""
    return claims.to_pandas().reset_index()[CSV_COLUMNS].to_csv(index=False, float_format="%.6g")
