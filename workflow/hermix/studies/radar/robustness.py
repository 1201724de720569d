"""Radar results across scenarios: sweeps, and the status of each claim in each scenario."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from hermix.settings.radar import SCENARIO_UNITS
from hermix.settings.studies import Bootstrap
from hermix.studies.claims import Claim, ClaimResult
from hermix.studies.datasets import create_variable
from hermix.studies.radar.claims import Mean, evaluate_counts, evaluate_run
from hermix.studies.statistics.bootstrap import Resampler
from hermix.studies.statistics.verdicts import Effect, IntervalEstimate, Verdict

_STATUS_BY_VERDICT = {
    Verdict.REPRODUCED: "holds",
    Verdict.SAME_DIRECTION: "holds",
    Verdict.NOT_REPRODUCED: "fails",
}


def gather_sweep(axes: Mapping[str, Sequence[Any]], points: Iterable[xr.Dataset]) -> xr.Dataset:
    """Arrange the intervals of stratum `all` at a sweep's `points` along its one or two `axes`."""
    shape = [len(values) for values in axes.values()]
    overall = [point.drop_dims("cluster").sel(stratum="all", drop=True) for point in points]
    variables = {
        name: xr.Variable(
            [*axes, *first.dims],
            np.reshape([point[name].values for point in overall], (*shape, *first.shape)),
            first.attrs,
        )
        for name, first in overall[0].items()
    }
    coordinates = {
        key: create_variable(
            key,
            [str(value) if isinstance(value, list | bool) else value for value in values],
            key,
            SCENARIO_UNITS.get(key, "1"),
        )
        for key, values in axes.items()
    }
    return xr.Dataset(variables, {**overall[0].coords, **coordinates})


def build_robustness_map(
    metrics_by_scenario: Iterable[tuple[str, xr.Dataset]], seed: int, settings: Bootstrap
) -> xr.Dataset:
    """Evaluate each radar claim, and each policy's gain over `predicted`, on one run per scenario.

    The result has the status `standing` and the estimate `measure` over (scenario, claim).
    """
    results = {
        name: _evaluate_scenario(metrics, Resampler(metrics.sizes["cluster"], seed, settings))
        for name, metrics in metrics_by_scenario
    }
    rows = list(results.values())
    statuses = [list(map(_get_claim_status, row)) for row in rows]
    labels = [result.claim.text.partition(" (")[0] for result in rows[0]]
    return xr.Dataset(
        {
            "standing": create_variable("scenario claim", statuses, "status of the claim"),
            "measure": create_variable(
                "scenario claim statistic",
                [[result.measured for result in row] for row in rows],
                "measured value and its interval",
                "as the claim says",
            ),
        },
        {
            "scenario": create_variable("scenario", list(results), "scenario"),
            "claim": create_variable("claim", labels, "claim"),
            "statistic": create_variable(
                "statistic", IntervalEstimate._fields, "value, or limit of its interval"
            ),
        },
    )


def evaluate_detection_gain(
    metrics: xr.Dataset, resampler: Resampler, policy: str, baseline: str
) -> ClaimResult:
    """Evaluate "`policy` detects more than `baseline`", which the paper does not claim."""
    claim = Claim(
        f"{policy}_over_{baseline}", 10, f"{policy} detects more than {baseline}", Effect()
    )
    measured = Mean("detection_rate", policy, baseline).measure_estimate(metrics, resampler)
    return ClaimResult(claim, measured, claim.criterion.evaluate_run(measured))


def _evaluate_scenario(metrics: xr.Dataset, resampler: Resampler) -> list[ClaimResult]:
    results = [*evaluate_run(metrics, resampler), evaluate_counts(metrics)]
    return [result for result in results if result.claim.criterion.is_evidence] + [
        evaluate_detection_gain(metrics, resampler, policy, "predicted")
        for policy in metrics.policy.values
        if policy not in ("nominal", "predicted")
    ]


def _get_claim_status(result: ClaimResult) -> str:
    if isinstance(result.claim.criterion, Effect) and result.verdict == Verdict.NOT_REPRODUCED:
        return "reverses"
    return _STATUS_BY_VERDICT.get(result.verdict, str(result.verdict))
