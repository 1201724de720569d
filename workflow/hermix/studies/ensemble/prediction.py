"""Run the compared policies in accepted scenarios, on random streams that the fit did not use."""

import logging

import xarray as xr

from hermix.problems.radar.policies import POLICIES
from hermix.settings.radar import Scenario
from hermix.studies.datasets import concatenate_datasets
from hermix.studies.ensemble.prior import build_scenario
from hermix.studies.radar.metrics import compute_trial_metrics
from hermix.studies.radar.trials import run_trials

# Whether each policy needs diagnostics. No claim uses those of `predicted`.
_DIAGNOSTICS_BY_POLICY = {"hermite": True, "taylor": True, "predicted": False}

logger = logging.getLogger(__name__)


def predict_metrics(
    accepted: xr.Dataset, base: Scenario, seed: int, cluster_count: int
) -> xr.Dataset:
    """Return each metric over (candidate, cluster, turn_rate, policy) for `accepted` candidates."""
    clusters, predictions = range(1, cluster_count + 1), []
    for candidate in accepted.candidate.values.tolist():
        scenario = build_scenario(base, accepted.quantiles.sel(candidate=candidate).values)
        stream = f"ensemble prediction {candidate}"
        records = (
            run_trials(scenario, {name: POLICIES[name]}, seed, clusters, stream, diagnostics=flag)
            for name, flag in _DIAGNOSTICS_BY_POLICY.items()
        )
        predictions.append(concatenate_datasets([*map(compute_trial_metrics, records)], "policy"))
        logger.info("finished %d of %d scenarios", len(predictions), accepted.sizes["candidate"])
    metrics = xr.concat(predictions, "candidate") if predictions else xr.Dataset()
    return metrics.assign_coords(candidate=accepted.candidate.variable)
