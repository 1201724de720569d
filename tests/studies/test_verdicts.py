from math import nan

import pytest

from hermix.studies.statistics.verdicts import (
    Condition,
    Context,
    Effect,
    IntervalEstimate,
    Level,
    RunCondition,
    Target,
    Verdict,
    estimate_replication_rate,
)

ONE = IntervalEstimate(1)
EFFECT, LEVEL, TARGET = Effect(ONE), Level(ONE, margin=0.1), Target(ONE, misfit_unit=0.1)
POSITIVE = Condition("above 0", lambda measured: measured.value > 0)
NULL = RunCondition("includes 0", IntervalEstimate.contains_zero, needs_interval=True)


@pytest.mark.parametrize(
    ("criterion", "measured", "expected_pooled", "expected_alone"),
    [
        (EFFECT, (1, 0.8, 1.2), "reproduced", "reproduced"),
        (EFFECT, (1, 0.7, 1.2), "same direction", "reproduced"),
        (EFFECT, (1.3, 1.1, 1.5), "same direction", "same direction"),
        (EFFECT, (1, 0, 2), "unresolved", "unresolved"),
        (EFFECT, (-1, -2, -0.1), "not reproduced", "not reproduced"),
        (EFFECT, (1, nan, nan), "unresolved", "unresolved"),
        (EFFECT, (nan, nan, nan), "not comparable", "not comparable"),
        (Effect(), (9, 1, 12), "reproduced", "reproduced"),
        (Effect(), (5e-7, 4e-7, 6e-7), "unresolved", "unresolved"),
        (LEVEL, (1, 0.91, 1.09), "reproduced", "reproduced"),
        (LEVEL, (1.08, 1.05, 1.11), "unresolved", "reproduced"),
        (LEVEL, (1.12, 1.09, 1.15), "unresolved", "not reproduced"),
        (LEVEL, (1, 0.5, 1.5), "unresolved", "reproduced"),
        (LEVEL, (0.8, 0.75, 0.85), "not reproduced", "not reproduced"),
        (LEVEL, (5, nan, nan), "unresolved", "unresolved"),
        (TARGET, (1.19, 0, 2), "calibrated", "calibrated"),
        (TARGET, (0.79, 0, 2), "not comparable", "not comparable"),
        (Context(ONE), (1, 1, 1), "not comparable", "not comparable"),
        (POSITIVE, (1, nan, nan), "reproduced", "reproduced"),
        (POSITIVE, (-1, nan, nan), "not reproduced", "not reproduced"),
    ],
)
def test_criterion_gives_verdict(criterion, measured, expected_pooled, expected_alone):
    estimate = IntervalEstimate(*measured)
    assert criterion.evaluate_pooled(estimate, [], 0.95) == expected_pooled
    assert criterion.evaluate_run(estimate) == expected_alone


@pytest.mark.parametrize(
    ("holding_count", "total", "expected"),
    [
        (15, 20, "reproduced"),
        (14, 20, "unresolved"),
        (6, 20, "unresolved"),
        (5, 20, "not reproduced"),
        (1, 1, "unresolved"),
    ],
)
def test_run_condition_uses_wilson_interval(holding_count, total, expected):
    lows = [-1] * holding_count + [0.5] * (total - holding_count)
    verdicts = [NULL.evaluate_run(IntervalEstimate(1, low, 2)) for low in lows]
    assert NULL.evaluate_pooled(ONE, verdicts, 0.95) == expected


def test_run_condition_without_intervals_is_unresolved():
    assert NULL.evaluate_pooled(ONE, [NULL.evaluate_run(ONE)] * 20, 0.95) == "unresolved"


def test_replication_rate_counts_only_reproduced():
    verdicts = [Verdict.REPRODUCED] * 5 + [Verdict.SAME_DIRECTION] * 5
    radius = 1.96 / (2 * (10 + 1.96**2) ** 0.5)  # Wilson's, at a share of one half.
    expected = 0.5, 0.5 - radius, 0.5 + radius
    assert estimate_replication_rate(verdicts, 0.95) == pytest.approx(expected, abs=1e-4)
