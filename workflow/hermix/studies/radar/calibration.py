"""Fit the beam size, coordinate scale and revisit time to the paper's values for Taylor.

The fit never runs the Hermite policy, and uses random streams that the benchmark does not use.
"""

import logging
import math
from collections.abc import Sequence
from typing import NamedTuple

from scipy.optimize import direct

from hermix.problems.radar.policies import POLICIES
from hermix.settings.radar import Scenario
from hermix.settings.studies import Calibration
from hermix.studies.radar.metrics import compute_trial_metrics
from hermix.studies.radar.targets import MISFIT_UNITS, TAYLOR_TARGETS
from hermix.studies.radar.trials import run_trials


class SearchRange(NamedTuple):
    """The bounds of one fitted setting, and the step to which its values are rounded."""

    low: float
    high: float
    step: float


SEARCH_RANGES = {
    "gate_width": SearchRange(200, 400, 10.0),
    "coordinate_scale": SearchRange(0.8, 1.6, 0.05),
    "revisit_time": SearchRange(2, 3.5, 0.05),
}

logger = logging.getLogger(__name__)


def calibrate_scenario(scenario: Scenario, seed: int, settings: Calibration) -> str:
    """Minimise the sum of squared misfits with DIRECT, and return the minimiser as YAML config."""
    policies, clusters = {"taylor": POLICIES["taylor"]}, range(1, settings.clusters + 1)
    evaluated: dict[Scenario, tuple[float, dict[str, float]]] = {}

    def compute_loss(point: Sequence[float]) -> float:
        candidate = scenario.model_copy(update=_round_settings(point, scenario.distance))
        if candidate not in evaluated:
            records = run_trials(candidate, policies, seed, clusters, "calibration")
            metrics = compute_trial_metrics(records)
            means = {name: float(metrics[name].mean()) for name in TAYLOR_TARGETS}
            misfits = [(means[name] - TAYLOR_TARGETS[name]) / MISFIT_UNITS[name] for name in means]
            evaluated[candidate] = math.hypot(*misfits) ** 2, means
            logger.info("candidate %d has loss %.3f", len(evaluated), evaluated[candidate][0])
        return evaluated[candidate][0]

    bounds = [(low, high) for low, high, _ in SEARCH_RANGES.values()]
    direct(compute_loss, bounds, maxfun=settings.candidates, locally_biased=False)
    best = min(evaluated, key=lambda candidate: evaluated[candidate][0])
    loss, means = evaluated[best]
    lines = [
        f"# Loss {loss:.3f}, the minimum of {len(evaluated)} candidates "
        f"on {settings.clusters} trial clusters.",
        *(
            f"# Taylor's {name}: {means[name]:.4f}; the paper's: {TAYLOR_TARGETS[name]}"
            for name in means
        ),
        "radar:",
        *(f"  {key}: {getattr(best, key):g}" for key in ("azimuth_width", *SEARCH_RANGES)),
    ]
    return "\n".join(lines) + "\n"


def _round_settings(point: Sequence[float], distance: float) -> dict[str, float]:
    """Round `point` to the steps, and give the beam equal widths at the starting `distance`."""
    values = {
        key: round(round(value / search_range.step) * search_range.step, 2)
        for (key, search_range), value in zip(SEARCH_RANGES.items(), point, strict=True)
    }
    return values | {"azimuth_width": float(f"{math.degrees(values['gate_width'] / distance):.2g}")}
