"""The tables of the report."""

from collections.abc import Mapping
from functools import reduce
from operator import getitem
from typing import Any

import xarray as xr

from hermix.reporting.scenario_changes import format_setting
from hermix.reporting.tables import Cell, Interval, Table, Tag, format_label
from hermix.settings.base import get_origin
from hermix.settings.config import Settings

_METRICS_BY_GROUP = {
    "Pointing": """detection_rate inside_gate_rate beam_error position_rmse beyond_box_rate
        predicted_clipped_rate""",
    "Track loss and consistency": "temporary_loss terminal_loss time_to_loss nees",
    "Choice and fit": """evaluations regret action_error surrogate_rmse surrogate_nrmse spearman
        nrmse_excluded spearman_excluded""",
}
_METRIC_ROWS = [
    (group, name) for group, names in _METRICS_BY_GROUP.items() for name in names.split()
]
_LOSS_METRICS = "terminal_loss", "time_to_loss"  # Zero or undefined where the track is kept.


def build_shared_tables(
    results: Mapping[str, xr.Dataset], settings: Mapping[str, Any]
) -> list[Table]:
    """Build the tables of every report page, from the results `claims`, `pooled` and `coverage`."""
    pooled = results["pooled"]
    return [
        _build_verdict_table(results["claims"]),
        build_metric_table("pooled_metrics", pooled),
        _build_track_loss_table(pooled, "taylor"),
        _build_track_loss_table(pooled, "predicted"),
        _build_coverage_table(results["coverage"], settings["radar"]["clusters"]),
        _build_settings_table(settings),
    ]


def build_metric_table(name: str, intervals: xr.Dataset) -> Table:
    """Build the table of each metric under each policy."""
    rows: list[list[Cell]] = []
    for group, metric in _METRIC_ROWS:
        means, medians = intervals[metric].sel(stratum="all"), intervals[f"{metric}_median"]
        cells = map(Interval, *means.values.T, medians.values, strict=True)
        rows.append([group, _format_metric_label(means), *cells])
    caption = (
        f"Means over {intervals.sizes['cluster']} trial clusters, with their intervals and the "
        "median over trials. NEES averages 4 for a consistent tracker."
    )
    return Table(name, caption, ["Group", "Metric", *intervals.policy.values], rows, grouped=True)


def build_mixture_table(name: str, study: xr.Dataset) -> Table:
    """Build the table of the entropies and bounds of the mixtures in `study`."""
    columns = {
        "Entropy (nats)": "entropy",
        "Error": "error",
        "Lower bound": "lower",
        "Upper bound": "upper",
    }
    rows = zip(
        map(str, study.mixture.values), *(study[v].values for v in columns.values()), strict=True
    )
    caption = f"{name}: K = {study.n_components.item()}, d = {study.dimension.item()}."
    digits = dict.fromkeys(columns, 7) | {"Error": 2}
    return Table(f"mixture_{name}", caption, ["Mixture", *columns], list(rows), digits=digits)


def _format_metric_label(metric: xr.DataArray) -> str:
    return format_label(metric.long_name, metric.units)


def _build_verdict_table(claims: xr.Dataset) -> Table:
    rows = [
        [
            row.benchmark,
            row.claim,
            Interval(row.paper, row.paper_low, row.paper_high),
            Interval(row.value, row.low, row.high),
            row.criterion,
            Tag(row.verdict),
            Interval(row.replication_rate, row.replication_low, row.replication_high),
        ]
        for row in claims.to_pandas().itertuples()
    ]
    columns = [
        "Benchmark",
        "Claim",
        "Paper",
        "Measured",
        "Criterion",
        "Verdict",
        "Replication rate",
    ]
    caption = (
        "The paper's claims. The replication rate is the share of replications that reproduce a "
        "claim when each is evaluated alone, with its Wilson interval."
    )
    digits = {"Paper": 4, "Measured": 4, "Replication rate": 2}
    return Table("verdicts", caption, columns, rows, grouped=True, digits=digits)


def _build_track_loss_table(intervals: xr.Dataset, baseline: str) -> Table:
    pair = intervals.sel(policy="hermite", baseline=baseline, stratum="all")
    reversed_pair = intervals.sel(policy=baseline, baseline="hermite")
    rows: list[list[Cell]] = [
        [
            group,
            _format_metric_label(pair[metric]),
            Interval(*pair[f"{metric}_difference"].values),
            Interval(*pair[f"{metric}_retained_difference"].values),
            Interval(*pair[f"{metric}_retained"].values),
            Interval(*reversed_pair[f"{metric}_retained"].values),
        ]
        for group, metric in _METRIC_ROWS
        if metric not in _LOSS_METRICS and reversed_pair[metric].notnull().any()
    ]
    columns = [
        "Group",
        "Metric",
        "Difference, all pairs",
        "Difference, track kept",
        "hermite, track kept",
        f"{baseline}, track kept",
    ]
    caption = (
        f"hermite minus {baseline} on all pairs of trials, and on the "
        f"{pair.retained_share.item():.1%} of pairs in which both keep the track."
    )
    return Table(f"track_loss_{baseline}", caption, columns, rows, grouped=True)


def _build_coverage_table(coverage: xr.Dataset, cluster_count: int) -> Table:
    rows = [
        [text, *(100 * shares)]
        for text, shares in zip(coverage.claim.values, coverage.coverage.values, strict=True)
    ]
    standard_error = 100 * (0.95 * 0.05 / coverage.experiment_count.item()) ** 0.5
    columns = ["Claim", *(f"{method.capitalize()} (%)" for method in coverage.method.values)]
    caption = (
        f"How often the interval from {cluster_count} trial clusters contains the pooled value, in "
        f"{coverage.experiment_count.item()} experiments drawn from the pooled trial clusters. "
        f"Near 95%, the standard error is {standard_error:.1f} percentage points."
    )
    return Table("coverage", caption, columns, rows)


def _build_settings_table(settings: Mapping[str, Any]) -> Table:
    rows = []
    for key, field in Settings.iterate_fields():
        section = key.partition(".")[0]
        if section in settings and (origin := get_origin(field)):
            value = format_setting(reduce(getitem, key.split("."), settings))
            label = origin if value == format_setting(field.default) else "changed"
            rows.append([key, value, Tag(label), str(field.description)])
    caption = "The settings of the benchmarks, and the origin of each value."
    return Table("settings", caption, ["Key", "Value", "Origin", "Meaning"], rows)
