"""The paper's claims about entropy estimates (§7 and §8). All are deterministic."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from hermix.studies.claims import Claim, ClaimResult
from hermix.studies.statistics.verdicts import Condition, IntervalEstimate, Level


def evaluate_parzen_claims(sweep: xr.Dataset) -> Iterator[ClaimResult]:
    """Evaluate §7 on the one-dimensional `sweep`."""
    errors = dict(zip(sweep.estimator.values, sweep.error.values, strict=True))
    max_errors = {method: abs(values).max() for method, values in errors.items()}
    taylor_max_error = min(max_errors["taylor0"], max_errors["taylor2"])
    taylor0_bias = abs(errors["taylor0"].mean())
    rows = [
        (
            "parzen_gh5_nearest",
            "GH5 is nearest the reference (its largest error)",
            Condition(
                "the smallest of the four, and below 0.005",
                lambda error: error.value == min(max_errors.values()) < 0.005,
            ),
            max_errors["gh5"],
        ),
        (
            "parzen_gh3_small",
            "GH3 deviates less than either Taylor method (its largest error)",
            Condition(
                f"below Taylor's {taylor_max_error:.3g}",
                lambda error: error.value < taylor_max_error,
            ),
            max_errors["gh3"],
        ),
        (
            "parzen_taylor0_low",
            "Taylor-0 is biased low (share of the sweep)",
            _require_minimum(0.9),
            (errors["taylor0"] < 0).mean(),
        ),
        (
            "parzen_taylor2_high",
            "Taylor-2 is biased high, by less (mean error)",
            Condition(
                f"above 0, and below Taylor-0's {taylor0_bias:.3g}",
                lambda bias: 0 < bias.value < taylor0_bias,
            ),
            errors["taylor2"].mean(),
        ),
        (
            "parzen_minimiser",
            "b = 1/a is not the minimiser (entropy above the minimum)",
            Condition("above 1e-6", lambda excess: excess.value > 1e-6),
            float(sweep.cancelling_entropy - sweep.least_entropy),
        ),
    ]
    return (_evaluate_claim(7, *row) for row in rows)


def evaluate_planar_claims(sweep: xr.Dataset) -> Iterator[ClaimResult]:
    """Evaluate §8 on the two-dimensional `sweep`."""
    errors = dict(zip(sweep.estimator.values, sweep.error.values, strict=True))
    bounds = dict(zip(sweep.bound.values, sweep.bounds.values, strict=True))
    upper = np.minimum.reduce([bounds[name] for name in ("basic", "refined", "single_gaussian")])
    reference = sweep.reference.values
    rows: list[tuple[str, str, Condition | Level, float]] = [
        (
            "planar_reference_gap",
            "The reference agrees with GH41 (largest gap)",
            Level(IntervalEstimate(9.84e-6), margin=0.005e-6, is_deterministic=True),
            abs(errors["gh41"]).max(),
        ),
        (
            "planar_gh5_below_gh3",
            "GH5's error is well below GH3's (ratio of the largest)",
            Condition("at most 0.5", lambda ratio: ratio.value <= 0.5),
            abs(errors["gh5"]).max() / abs(errors["gh3"]).max(),
        ),
        (
            "planar_bounds_bracket",
            "The bounds bracket the reference (smallest margin)",
            _require_minimum(0),
            min((reference - bounds["jensen"]).min(), (upper - reference).min()),
        ),
        (
            "planar_refined_bound",
            "The refined bound never exceeds the single Gaussian's (smallest margin)",
            _require_minimum(0),
            (bounds["single_gaussian"] - bounds["refined"]).min(),
        ),
        (
            "planar_taylor2_oscillates",
            "Taylor-2's error oscillates (changes of sign)",
            _require_minimum(2),
            np.diff(errors["taylor2"] > 0).sum(),
        ),
        (
            "planar_split_low",
            "Split Taylor-2 is mostly low (share of the sweep)",
            _require_minimum(0.75),
            (errors["split_taylor2"] < 0).mean(),
        ),
    ]
    return (_evaluate_claim(8, *row) for row in rows)


def _require_minimum(minimum: float) -> Condition:
    return Condition(f"at least {minimum:g}", lambda measured: measured.value >= minimum)


def _evaluate_claim(
    section: int, claim_id: str, text: str, criterion: Condition | Level, value: float
) -> ClaimResult:
    measured = IntervalEstimate(value)
    claim = Claim(claim_id, section, text, criterion)
    return ClaimResult(claim, measured, criterion.evaluate_run(measured))
