"""Independent replications of the paper's experiment, and their pooled metrics."""

import itertools
from collections.abc import Iterable

import numpy as np
import xarray as xr

from hermix.problems.radar.policies import POLICIES
from hermix.settings.radar import Scenario
from hermix.studies.datasets import concatenate_datasets, create_variable
from hermix.studies.radar.metrics import compute_scenario_metrics
from hermix.studies.radar.trials import run_trials

REPLICATED_POLICIES = ["hermite", "taylor", "predicted"]

_MAX_STEPS_PER_BATCH = 100_000  # Bounds the memory of the trial records.


def run_replication(
    scenario: Scenario, seed: int, cluster_count: int, replication: int
) -> xr.Dataset:
    """Return the metrics of `REPLICATED_POLICIES` in one replication, numbered from 1.

    Replications take consecutive runs of `cluster_count` trial clusters from one random stream.
    """
    policies = {name: POLICIES[name] for name in REPLICATED_POLICIES}
    clusters = range((replication - 1) * cluster_count + 1, replication * cluster_count + 1)
    batch_size = _MAX_STEPS_PER_BATCH // (len(scenario.turn_rates) * scenario.revisits)
    batches = itertools.batched(clusters, batch_size, strict=False)
    return compute_scenario_metrics(run_trials(scenario, policies, seed, part) for part in batches)


def merge_replications(replications: Iterable[xr.Dataset]) -> xr.Dataset:
    """Concatenate the metrics of `REPLICATED_POLICIES`, and add the coordinate `replication`."""
    parts = [metrics.sel(policy=REPLICATED_POLICIES) for metrics in replications]
    numbers = np.arange(1, len(parts) + 1).repeat(parts[0].sizes["cluster"])
    pooled = concatenate_datasets(parts, "cluster")
    return pooled.assign_coords(replication=create_variable("cluster", numbers, "replication"))
