"""Trials of a user's own simulation: a function of a policy and a seed that returns metrics."""

import random
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from hermix._typing import Array
from hermix._validation import validate_real_array
from hermix.seeding import create_rng
from hermix.studies.datasets import create_variable
from hermix.studies.problems.results import create_batch_coordinates, tabulate_metrics
from hermix.tracking.metrics import Metric, Records

_SEED_LIMIT = 2**31  # Every common generator accepts a smaller seed.
_NAME_WITH_UNITS = re.compile(r"(.+?) *\((.+)\)")


@dataclass(frozen=True)
class Simulation:
    """A user's trial function, and how its metrics are judged.

    Attributes
    ----------
    function : callable
        Called as `function(policy, seed)`. It returns a mapping from metric names to a number, or
        to one number for each step. The first is the main metric.
    baselines : collection of str
        The names of the policies that are baselines.
    higher_is_better : collection of str
        The names of the metrics for which higher is better.
    """

    function: Callable[[Any, int], Mapping[str, Any]]
    baselines: Collection[str] = ()
    higher_is_better: Collection[str] = ()

    def simulate_trials(
        self, policies: Sequence[tuple[str, Any]], seed: int, trials: Sequence[int], study: str
    ) -> xr.Dataset:
        """Run each of `policies` on the same seeds, and return a batch of trials.

        The trials run in turn, since a simulation may use global state. The batch has
        `metric_series` over (trial, policy, metric, revisit), and its mean, `metric_value`.
        `error` is the first series of several steps, which the figures show.
        """
        seeds = [int(create_rng(seed, study, index).integers(_SEED_LIMIT)) for index in trials]
        outcomes: list[dict[str, Array]] = []
        for name, policy in policies:
            for trial_seed in seeds:
                try:
                    outcomes.append(self._run_trial(policy, trial_seed, outcomes[:1]))
                except (Exception, SystemExit) as error:
                    raise RuntimeError(
                        f"the trial of the policy {name!r} with seed {trial_seed} failed: "
                        f"{type(error).__name__}: {error}"
                    ) from error
        metrics = self._create_metrics(list(outcomes[0]))
        step_count = max(values.size for outcome in outcomes for values in outcome.values())
        series: Array = np.full((len(outcomes), len(metrics), step_count), np.nan)
        for rows, outcome in zip(series, outcomes, strict=True):
            for row, name in zip(rows, metrics, strict=True):
                row[: outcome[name].size] = outcome[name]
        series = series.reshape(len(policies), len(seeds), len(metrics), step_count)
        results = [dict(zip(metrics, values.swapaxes(0, 1), strict=True)) for values in series]
        series = series.swapaxes(0, 1)
        shown_index = int(np.argmax([values.ndim for values in outcomes[0].values()]))
        shown_metric = list(metrics.values())[shown_index]
        names = [name for name, _ in policies]
        variables = {
            "metric_series": create_variable(
                "trial policy metric revisit", series, "metric at each step, in metric_units"
            ),
            "error": create_variable(
                "trial policy revisit target",
                series[:, :, shown_index, :, None],
                shown_metric.label,
                shown_metric.units,
            ),
            "seed": create_variable("trial", seeds, "seed that the simulation received"),
        }
        coordinates = create_batch_coordinates(trials, names, self.baselines, step_count)
        dataset = tabulate_metrics(metrics, results).assign_coords(coordinates)
        description = (self.function.__doc__ or "").strip().partition("\n\n")[0]
        return dataset.assign(variables).assign_attrs(description=description)

    def _run_trial(
        self, policy: Any, seed: int, earlier_outcomes: list[dict[str, Array]]
    ) -> dict[str, Array]:
        # Stone Soup and SciPy draw from these generators unless they are given their own.
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        result = self.function(policy, seed)
        if (
            not isinstance(result, Mapping)
            or not result
            or not all(isinstance(k, str) and k for k in result)
        ):
            raise ValueError(
                f"it must return a mapping from metric names to values; got {result!r:.60}"
            )
        for earlier in earlier_outcomes:
            if list(result) != list(earlier):
                raise ValueError(f"it returned {list(result)}, but another trial {list(earlier)}")
        outcome = {
            name: validate_real_array(f"the metric {name!r}", values).copy()
            for name, values in result.items()
        }
        for name, values in outcome.items():
            if values.ndim > 1 or np.isinf(values).any():
                raise ValueError(
                    f"the metric {name!r} must be one number, or one for each step, each finite "
                    f"or NaN; got {values.tolist()!r:.60}"
                )
        return outcome

    def _create_metrics(self, names: list[str]) -> dict[str, Metric]:
        """Return a `Metric` for each of `names`, which may end with units in parentheses."""
        if unknown_names := sorted(set(self.higher_is_better) - set(names)):
            raise ValueError(
                f"higher_is_better lists {unknown_names}, but the simulation returns {names}"
            )
        metrics = {}
        for name in names:
            match = _NAME_WITH_UNITS.fullmatch(name)
            label, units = match.groups() if match else (name, "1")
            is_higher_better = name in self.higher_is_better
            metrics[name] = Metric(
                partial(_average_steps, name),
                label,
                units,
                "higher" if is_higher_better else "lower",
            )
        return metrics


def _average_steps(name: str, records: Records) -> Array:
    """Return the mean of each trial's steps, omitting NaN. It does not depend on the padding."""
    steps = (row[~np.isnan(row)] for row in records[name])
    return np.array([values.mean() if values.size else np.nan for values in steps])
