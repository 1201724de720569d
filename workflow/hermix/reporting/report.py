"""The report page: verdicts, figures and method."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import xarray as xr

from hermix.reporting.pages import render_page
from hermix.reporting.report_tables import (
    build_metric_table,
    build_mixture_table,
    build_shared_tables,
)
from hermix.reporting.scenario_changes import list_scenario_changes
from hermix.studies.statistics.bootstrap import MIN_CLUSTER_COUNT
from hermix.studies.statistics.verdicts import Verdict


def render_report(
    settings: Mapping[str, Any],
    results: Mapping[str, xr.Dataset],
    intervals: Mapping[str, xr.Dataset],
    mixtures: Mapping[str, xr.Dataset],
    images: Mapping[str, bytes],
) -> str:
    """Render the page, omitting the sections whose results are absent.

    `results` is keyed by input name, `intervals` by scenario, `mixtures` by the stem of the user's
    file, and `images` by the stem of the PNG file.
    """
    tables = [
        *build_shared_tables(results, settings),
        *(build_metric_table(f"metrics_{name}", result) for name, result in intervals.items()),
        *(build_mixture_table(name, study) for name, study in mixtures.items()),
    ]
    counts = Counter(results["claims"].verdict.values.tolist())
    return render_page(
        "report.html.j2",
        settings=settings,
        results=results,
        mixtures=mixtures,
        images=images,
        tables={table.name: table for table in tables},
        verdict_counts={str(verdict): counts[verdict] for verdict in Verdict if counts[verdict]},
        scenario_changes=list_scenario_changes(settings["radar"]),
        min_cluster_count=MIN_CLUSTER_COUNT,
    )
