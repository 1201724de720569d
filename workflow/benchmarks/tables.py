"""The Markdown tables of one run of the benchmark."""

import math
from typing import Any

import xarray as xr


def format_markdown(study: xr.Dataset) -> str:
    """Format the table of jobs, which docs/speed.md shows, then the checks, then every case."""
    cases, targets = (study.drop_dims(dim).to_dataframe() for dim in ("goal", "lap"))
    cases["ratio"] = cases.theirs / cases.ours
    lines = []
    if study.failed_benchmarks:
        lines += [f"**Failed, so their rows lack cases:** {study.failed_benchmarks}.", ""]
    lines += [
        "| Job | Peer | Cases | Median | Worst | Target | | Median against plain Monte Carlo |",
        "|---|---|--:|--:|--:|---|---|--:|",
    ]
    for workload, rows in targets.query("not is_check").groupby("goal_work", sort=False):
        group = cases[cases.work == workload]
        monte_carlo = _format_number((group.monte_carlo / group.ours).median(skipna=False))
        lines.append(_format_row(*_summarise_workload(group, rows), monte_carlo))
    lines += ["", f"Measured in {study.duration_seconds} s on {study.machine}."]
    if study.omitted_benchmarks:
        lines += ["", f"Not run (see the setting `speed.only`): {study.omitted_benchmarks}."]
    lines += [
        "",
        "| Check | Against | Cases | Median | Worst | Target | |",
        "|---|---|--:|--:|--:|---|---|",
    ]
    for workload, rows in targets.query("is_check").groupby("goal_work", sort=False):
        lines.append(_format_row(*_summarise_workload(cases[cases.work == workload], rows)))
    lines += [
        "",
        "| Job or check | Case | Peer | hermix, ms | Peer, ms | Ratio |",
        "|---|---|---|--:|--:|--:|",
    ]
    for row in cases.itertuples():
        numbers = map(_format_number, (1e3 * row.ours, 1e3 * row.theirs, row.ratio))
        lines.append(_format_row(row.work, row.case, row.peer, *numbers))
    return "\n".join(lines) + "\n"


def _summarise_workload(cases: Any, targets: Any) -> list[str]:
    """Return the cells of one workload, from the data frames of its cases and its targets."""
    descriptions = [
        f"{row.statistic} {_format_number(row.target)}"
        + f" (measured {_format_number(row.measured)})" * (row.statistic == "geometric mean")
        for row in targets.itertuples()
    ]
    verdict = "met"
    if (targets.measured < targets.target).any():
        verdict = "**missed**"
    elif cases.ratio.min() < 1 and not targets.is_check.any():
        verdict = "**slower at worst**"
    return [
        cases.work.iloc[0],
        ", ".join(sorted(set(cases.peer))),
        str(len(cases)),
        _format_number(cases.ratio.median()),
        _format_number(cases.ratio.min()),
        ", ".join(descriptions),
        verdict,
    ]


def _format_row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _format_number(value: float) -> str:
    """Round to three significant digits. NaN gives an empty cell."""
    if math.isnan(value):
        return ""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"
