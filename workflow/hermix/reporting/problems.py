"""The page of the sensing problems, and its tables."""

from collections.abc import Iterator, Mapping
from typing import Any

import xarray as xr

from hermix.reporting.pages import render_page
from hermix.reporting.tables import Cell, Interval, Table, Tag, format_label
from hermix.settings.problems import ENTROPY_POLICY, LOOKAHEAD_POLICY

_VERDICTS = "wins", "ties", "loses", "unresolved"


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
        findings={name: list(_iterate_findings(result)) for name, result in results.items()},
    )


def _select_main_metric(result: xr.Dataset) -> xr.Dataset:
    return result.isel(metric=0)


def _iterate_findings(result: xr.Dataset) -> Iterator[tuple[str, dict[str, list[str]]]]:
    """Yield each contender, with the references that get each verdict on the main metric."""
    main = _select_main_metric(result)
    for contender in dict.fromkeys(main.contender.values.tolist()):
        references = {
            verdict: main.reference.values[
                (main.contender == contender) & (main.verdict == verdict)
            ]
            for verdict in _VERDICTS
        }
        yield contender, {key: names.tolist() for key, names in references.items() if len(names)}


def _format_metric(metric: xr.Dataset) -> str:
    return format_label(metric.metric_label.item(), metric.metric_units.item())


def _iterate_slices(result: xr.Dataset, dimension: str) -> Iterator[xr.Dataset]:
    return (result.isel({dimension: index}) for index in range(result.sizes[dimension]))


def _build_summary_table(results: Mapping[str, xr.Dataset]) -> Table:
    rows: list[list[Cell]] = []
    for name, result in results.items():
        main = _select_main_metric(result)
        means = main.metric_interval.sel(statistic="value")
        best = result.best_baseline.item()
        row: list[Cell] = [name, _format_metric(main), means.sel(policy=ENTROPY_POLICY).item()]
        for comparison in _iterate_slices(main, "comparison"):
            if comparison.reference == best:
                row += [best, *_format_comparison(comparison)]
        lookahead: list[Cell] = ["", ""]
        for comparison in _iterate_slices(main, "comparison"):
            if comparison.contender == LOOKAHEAD_POLICY:
                lookahead = _format_comparison(comparison)
        rows.append(row + lookahead)
    columns = [
        *("Problem", "Main metric", "Entropy", "Best baseline", "Entropy − baseline", "Verdict"),
        *("Lookahead − entropy", "Lookahead verdict"),
    ]
    caption = (
        "Each problem's main metric: the entropy policy against the baseline with the best mean, "
        "and the two-step policy against the entropy policy."
    )
    return Table("problems_summary", caption, columns, rows)


def _format_comparison(comparison: xr.Dataset) -> list[Cell]:
    return [Interval(*comparison.difference.values), Tag(comparison.verdict.item())]


def _build_metric_table(name: str, result: xr.Dataset) -> Table:
    columns = ["Policy", *map(_format_metric, _iterate_slices(result, "metric"))]
    rows = [
        [policy.policy.item(), *(Interval(*values) for values in policy.metric_interval.values)]
        for policy in _iterate_slices(result, "policy")
    ]
    caption = f"{name}: the mean of each metric over {result.sizes['trial']} trials."
    return Table(f"problem_{name}_metrics", caption, columns, rows)


def _build_difference_table(name: str, result: xr.Dataset) -> Table:
    rows = [
        [
            f"{_format_metric(metric)}; {metric.better.item()} is better",
            comparison.contender.item(),
            comparison.reference.item(),
            *_format_comparison(comparison),
        ]
        for metric in _iterate_slices(result.isel(metric=result.better != ""), "metric")
        for comparison in _iterate_slices(metric, "comparison")
    ]
    columns = ["Metric", "Policy", "Against", "Difference", "Verdict"]
    caption = f"{name}: paired differences, on common random numbers."
    return Table(f"problem_{name}_differences", caption, columns, rows, grouped=True)


def _build_tuning_table(name: str, result: xr.Dataset) -> Table:
    rows = [
        [
            variant.variant_policy.item(),
            variant.variant_arguments.item(),
            variant.variant_score.item(),
            "used" if variant.variant_chosen else "",
        ]
        for variant in _iterate_slices(result, "variant")
    ]
    columns = ["Policy", "Arguments", _format_metric(_select_main_metric(result)), "Choice"]
    caption = f"{name}: every variant of each tuned policy, on the separate tuning trials."
    return Table(f"problem_{name}_tuning", caption, columns, rows, grouped=True)
