"""The page of the sensing problems, and its tables."""

from collections.abc import Iterator, Mapping
from typing import Any

import xarray as xr

from hermix.reporting.animation import build_animation
from hermix.reporting.pages import render_page
from hermix.reporting.tables import Cell, Interval, Table, Tag, format_label
from hermix.studies.statistics.paired import EQUIVALENCE_MARGIN

_MIN_DETECTION_RATE = 1e-3  # For each target and revisit. A radar's noise alone gives less.
_COMPARISON_COLUMNS = (
    *("Policy", "Against", "Its mean", "Difference", "Verdict"),
    *("Trials", "Trials to resolve"),
)


def build_problem_tables(results: Mapping[str, xr.Dataset]) -> list[Table]:
    """Build the summary, and then each problem's tables of metrics, differences and tuning."""
    tables = [_build_summary_table(results)]
    for name, result in results.items():
        tables += [
            _build_metric_table(name, result),
            _build_difference_table(name, result),
            _build_tuning_table(name, result),
        ]
    return tables


def render_problem_page(
    settings: Mapping[str, Any], results: Mapping[str, xr.Dataset], images: Mapping[str, bytes]
) -> str:
    """Render the page. `images` is keyed by the stem of the PNG file."""
    return render_page(
        "problems.html.j2",
        settings=settings,
        results=results,
        images=images,
        tables={table.name: table for table in build_problem_tables(results)},
        notices={name: _format_detection_notice(result) for name, result in results.items()},
        animations={
            name: build_animation(result) for name, result in results.items() if "belief" in result
        },
        equivalence_margin=EQUIVALENCE_MARGIN,
    )


def _format_detection_notice(result: xr.Dataset) -> str:
    """Return a sentence if no policy detects the targets more often than by chance, or else ""."""
    if "detected" not in result:
        return ""
    rate = result.detected.where(result.error.notnull()).mean(["trial", "revisit", "target"]).max()
    if rate >= _MIN_DETECTION_RATE:
        return ""
    if rate == 0:
        return "no policy detected anything."
    return f"no policy detected a target at more than {float(rate):.2%} of its revisits."


def _select_main_metric(result: xr.Dataset) -> xr.Dataset:
    return result.isel(metric=0)


def _format_metric(metric: xr.Dataset) -> str:
    return format_label(metric.metric_label.item(), metric.metric_units.item())


def _iterate_slices(result: xr.Dataset, dimension: str) -> Iterator[xr.Dataset]:
    return (result.isel({dimension: index}) for index in range(result.sizes[dimension]))


def _build_summary_table(results: Mapping[str, xr.Dataset]) -> Table:
    rows: list[list[Cell]] = []
    for name, result in results.items():
        main = _select_main_metric(result)
        heading = f"{name}: {_format_metric(main)}; {main.better.item()} is better"
        if notice := _format_detection_notice(result):
            heading = f"{name}: {notice}"
        summary = main.isel(comparison=main.question != "")
        comparisons = sorted(
            _iterate_slices(summary, "comparison"), key=lambda c: c.question != "selected policy"
        )
        rows += [[heading, c.question.item(), *_format_comparison(c)] for c in comparisons]
    caption = (
        "The main metric of each problem. The selected policy is the best general policy on the "
        "tuning trials, against the best baseline on them. If another baseline does better on the "
        "reported trials, it follows as the strongest baseline. Planning ahead is the planning "
        "policy against the best greedy one."
    )
    columns = ["Problem", "Comparison", *_COMPARISON_COLUMNS]
    return Table("problems_summary", caption, columns, rows, grouped=True)


def _format_comparison(comparison: xr.Dataset) -> list[Cell]:
    contender, reference = comparison.contender.item(), comparison.reference.item()
    values = comparison.metric_value
    is_shared = values.sel(policy=contender, drop=True).notnull()
    return [
        contender,
        reference,
        values.sel(policy=reference).where(is_shared).mean().item(),
        Interval(*comparison.difference.values),
        Tag(comparison.verdict.item()),
        comparison.trial_count.item(),
        comparison.required_trial_count.item(),
    ]


def _build_metric_table(name: str, result: xr.Dataset) -> Table:
    columns = ["Policy", "Trials", *map(_format_metric, _iterate_slices(result, "metric"))]
    rows = [
        [
            policy.policy.item(),
            policy.metric_value.notnull().any("metric").sum().item(),
            *(Interval(*values) for values in policy.metric_interval.values),
        ]
        for policy in _iterate_slices(result, "policy")
    ]
    caption = f"{name}: the mean of each metric."
    return Table(f"problem_{name}_metrics", caption, columns, rows)


def _build_difference_table(name: str, result: xr.Dataset) -> Table:
    rows = [
        [
            f"{_format_metric(metric)}; {metric.better.item()} is better",
            *_format_comparison(comparison),
        ]
        for metric in _iterate_slices(result.isel(metric=result.better != ""), "metric")
        for comparison in _iterate_slices(metric, "comparison")
    ]
    columns = ["Metric", *_COMPARISON_COLUMNS]
    caption = f"{name}: paired differences, on common random numbers."
    return Table(f"problem_{name}_differences", caption, columns, rows, grouped=True)


def _format_choice(variant: xr.Dataset) -> str:
    labels = {variant.best_policy.item(): "selected policy"}
    labels[variant.best_baseline.item()] = "best baseline"
    return labels.get(variant.variant_policy.item(), "used") if variant.variant_chosen else ""


def _build_tuning_table(name: str, result: xr.Dataset) -> Table:
    rows = [
        [
            variant.variant_policy.item(),
            variant.variant_arguments.item(),
            variant.variant_score.item(),
            _format_choice(variant),
        ]
        for variant in _iterate_slices(result, "variant")
    ]
    columns = ["Policy", "Arguments", _format_metric(_select_main_metric(result)), "Choice"]
    caption = f"{name}: every variant of each policy, on the separate tuning trials."
    return Table(f"problem_{name}_tuning", caption, columns, rows, grouped=True)
