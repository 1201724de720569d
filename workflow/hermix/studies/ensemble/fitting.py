"""Accept or reject candidate scenarios by Taylor's three metrics. No other policy is run."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import xarray as xr

from hermix._typing import Array
from hermix.problems.radar.policies import POLICIES
from hermix.settings.radar import Scenario
from hermix.studies.datasets import create_variable
from hermix.studies.ensemble.population import Outcome, simulate_candidates
from hermix.studies.ensemble.prior import build_scenario
from hermix.studies.radar.metrics import compute_trial_metrics
from hermix.studies.radar.targets import MISFIT_UNITS, TAYLOR_TARGETS
from hermix.studies.radar.trials import run_trials

# The standard deviation between trial clusters in the `paper` scenario, in misfit units. It bounds
# the sample's own from below, which is unreliable over a few clusters.
_MIN_CLUSTER_DEVIATIONS = {"surrogate_rmse": 1.25, "spearman": 1.0, "detection_rate": 3.5}
_REJECTION_STANDARD_ERRORS = 2.5
# (last trial cluster or None for all, whether diagnostics are computed). The detection rate is the
# noisiest metric but needs no diagnostics, which take most of a trial's time.
_STAGES = (3, True), (None, False), (10, True), (24, True), (None, True)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TaylorFit:
    """The acceptance test: each metric's mean over all trial clusters is near its target.

    Attributes
    ----------
    base : Scenario
        The settings that the prior does not sample.
    seed : int
        The root seed.
    cluster_count : int
        Trial clusters for each candidate.
    tolerance : float
        The largest accepted misfit, in misfit units.
    targets : mapping
        The value of each metric; by default the paper's.
    """

    base: Scenario
    seed: int
    cluster_count: int
    tolerance: float
    targets: Mapping[str, float] = field(default_factory=TAYLOR_TARGETS.copy)

    def simulate_candidates(self, candidates: xr.Dataset) -> xr.Dataset:
        """Return `candidates` with `misfit`, `standard_error` and `accepted`."""
        population = simulate_candidates(candidates, self._simulate_candidate, len(self.targets))
        return population.assign_coords(
            target=create_variable("target", list(self.targets), "Taylor's metric")
        )

    def _simulate_candidate(self, quantiles: Array, candidate: int) -> Outcome:
        """Simulate in stages, and stop once the final mean is implausibly far from a target."""
        scenario = build_scenario(self.base, quantiles)
        misfits = np.full((self.cluster_count, len(self.targets)), np.nan)
        simulated_count = diagnosed_count = 0
        for stage_end, diagnostics in _STAGES:
            end = min(stage_end or self.cluster_count, self.cluster_count)
            start = diagnosed_count if diagnostics else simulated_count
            if start >= end:
                continue
            misfits[start:end] = self._compute_cluster_misfits(
                scenario, f"ensemble fit {candidate}", range(start + 1, end + 1), diagnostics
            )
            simulated_count = max(simulated_count, end)
            diagnosed_count = end if diagnostics else diagnosed_count
            outcome = self._test_misfits(misfits, is_complete=diagnosed_count == len(misfits))
            if not outcome.accepted:
                break
        logger.info("candidate %d after %d trial clusters: %s", candidate, diagnosed_count, outcome)
        return outcome

    def _compute_cluster_misfits(
        self, scenario: Scenario, stream: str, clusters: range, diagnostics: bool
    ) -> Array:
        policies = {"taylor": POLICIES["taylor"]}
        records = run_trials(
            scenario, policies, self.seed, clusters, stream, diagnostics=diagnostics
        )
        metrics = compute_trial_metrics(records)
        return np.hstack(
            [
                (metrics[name].mean("turn_rate").values - target) / MISFIT_UNITS[name]
                for name, target in self.targets.items()
            ]
        )

    def _test_misfits(self, misfits: Array, is_complete: bool) -> Outcome:
        """Test the means of `misfits`, shape (clusters, targets), in which NaN is not simulated."""
        counts = np.isfinite(misfits).sum(axis=0).clip(1)
        frame = pd.DataFrame(misfits)
        means, deviations = frame.mean().to_numpy(), frame.std().to_numpy()
        deviations = np.fmax(deviations, [_MIN_CLUSTER_DEVIATIONS[name] for name in self.targets])
        # The standard deviation of the final mean about the current one.
        remaining = 0 if is_complete else deviations * np.sqrt(1 / counts - 1 / len(misfits))
        limits = self.tolerance + _REJECTION_STANDARD_ERRORS * remaining
        return Outcome(means, deviations / np.sqrt(counts), bool((np.abs(means) <= limits).all()))
