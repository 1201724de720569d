"""The criteria that convert a measurement into a verdict, one class for each kind of claim."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar, NamedTuple, Self

from scipy.stats import binomtest

EFFECT_MARGIN = 0.25  # A reproduced effect is within this fraction of the paper's value.
NEGLIGIBLE_EFFECT = 1e-6
MAX_CALIBRATED_MISFIT = 2  # In misfit units.


class Verdict(StrEnum):
    """The possible verdicts, in the order in which they are reported."""

    REPRODUCED = "reproduced"
    SAME_DIRECTION = "same direction"
    UNRESOLVED = "unresolved"
    NOT_REPRODUCED = "not reproduced"
    CALIBRATED = "calibrated"
    NOT_COMPARABLE = "not comparable"


class IntervalEstimate(NamedTuple):
    """A value and its confidence interval, whose limits are NaN if it has none."""

    value: float
    low: float = math.nan
    high: float = math.nan

    @classmethod
    def create_exact(cls, value: float) -> Self:
        """Return an estimate with an interval of zero width."""
        return cls(value, value, value)

    def is_within(self, centre: float, margin: float) -> bool:
        """Return whether the whole interval lies within `margin` of `centre`."""
        return centre - margin <= self.low and self.high <= centre + margin

    def contains_zero(self) -> bool:
        """Return whether the interval includes zero, or the value is negligible."""
        return self.low <= 0 <= self.high or abs(self.value) < NEGLIGIBLE_EFFECT


UNDEFINED = IntervalEstimate(math.nan)


class Criterion:
    """The base class of criteria.

    Attributes
    ----------
    kind : str
        The kind of claim.
    paper : IntervalEstimate
        The paper's value; NaN if it gives none.
    is_evidence : bool
        Whether the verdict can be `reproduced`.
    """

    kind: ClassVar[str]
    is_evidence: ClassVar[bool] = True
    paper: IntervalEstimate

    def describe_condition(self) -> str:
        """Return the condition for the best verdict, as text for a table."""
        raise NotImplementedError

    def evaluate_run(self, measured: IntervalEstimate) -> Verdict:
        """Return the verdict of one run alone, by its own estimate and interval."""
        return (
            Verdict.NOT_COMPARABLE
            if math.isnan(measured.value)
            else self._evaluate_defined(measured)
        )

    def evaluate_pooled(
        self, measured: IntervalEstimate, run_verdicts: Sequence[Verdict], confidence: float
    ) -> Verdict:
        """Return the verdict of all replications, from their pooled estimate and own verdicts."""
        return self.evaluate_run(measured)

    def _evaluate_defined(self, measured: IntervalEstimate) -> Verdict:
        raise NotImplementedError


@dataclass(frozen=True)
class Condition(Criterion):
    """A deterministic statement, which is true if `predicate(measured)` is."""

    kind = "test"
    description: str
    predicate: Callable[[IntervalEstimate], object]
    paper: IntervalEstimate = UNDEFINED

    def describe_condition(self) -> str:
        """Return `description`."""
        return self.description

    def _evaluate_defined(self, measured: IntervalEstimate) -> Verdict:
        return Verdict.REPRODUCED if self.predicate(measured) else Verdict.NOT_REPRODUCED


@dataclass(frozen=True)
class RunCondition(Condition):
    """A statement about one run, which is reproduced if it holds in most replications."""

    needs_interval: bool = False

    def describe_condition(self) -> str:
        """Return `description`, with the required share of replications."""
        return f"{self.description} in over half of the replications"

    def evaluate_pooled(
        self, measured: IntervalEstimate, run_verdicts: Sequence[Verdict], confidence: float
    ) -> Verdict:
        """Compare the Wilson interval of the share of reproducing replications with one half."""
        for verdict in (Verdict.NOT_COMPARABLE, Verdict.UNRESOLVED):
            if verdict in run_verdicts:
                return verdict
        rate = estimate_replication_rate(run_verdicts, confidence)
        if rate.low <= 0.5 <= rate.high:
            return Verdict.UNRESOLVED
        return Verdict.REPRODUCED if rate.low > 0.5 else Verdict.NOT_REPRODUCED

    def _evaluate_defined(self, measured: IntervalEstimate) -> Verdict:
        if self.needs_interval and math.isnan(measured.low):
            return Verdict.UNRESOLVED
        return super()._evaluate_defined(measured)


@dataclass(frozen=True)
class Effect(Criterion):
    """A paired difference that the paper finds to be positive."""

    kind = "effect"
    paper: IntervalEstimate = UNDEFINED

    def describe_condition(self) -> str:
        """Return the range in which the interval must lie."""
        if math.isnan(self.paper.value):
            return "interval above 0"
        return _describe_margin("interval", self.paper.value, EFFECT_MARGIN * self.paper.value)

    def evaluate_pooled(
        self, measured: IntervalEstimate, run_verdicts: Sequence[Verdict], confidence: float
    ) -> Verdict:
        """Require the whole interval, and not only the estimate, to match the paper's size."""
        verdict = self.evaluate_run(measured)
        if verdict == Verdict.REPRODUCED and not self._is_size_within_margin(measured):
            return Verdict.SAME_DIRECTION
        return verdict

    def _evaluate_defined(self, measured: IntervalEstimate) -> Verdict:
        if math.isnan(measured.low) or measured.contains_zero():
            return Verdict.UNRESOLVED
        if measured.high < 0:
            return Verdict.NOT_REPRODUCED
        matches = self._is_size_within_margin(IntervalEstimate.create_exact(measured.value))
        return Verdict.REPRODUCED if matches else Verdict.SAME_DIRECTION

    def _is_size_within_margin(self, measured: IntervalEstimate) -> bool:
        size = self.paper.value
        return math.isnan(size) or measured.is_within(size, EFFECT_MARGIN * size)


@dataclass(frozen=True)
class Level(Criterion):
    """A value that must be within `margin` of the paper's."""

    kind = "level"
    paper: IntervalEstimate
    margin: float
    is_deterministic: bool = False

    def describe_condition(self) -> str:
        """Return the range in which the interval, or a deterministic value, must lie."""
        subject = "value" if self.is_deterministic else "interval"
        return _describe_margin(subject, self.paper.value, self.margin)

    def evaluate_pooled(
        self, measured: IntervalEstimate, run_verdicts: Sequence[Verdict], confidence: float
    ) -> Verdict:
        """Return `unresolved` if the interval contains an end of the margin."""
        centre, margin = self.paper.value, self.margin
        overlaps_margin = measured.low <= centre + margin and measured.high >= centre - margin
        if overlaps_margin and not measured.is_within(centre, margin):
            return Verdict.UNRESOLVED
        return self.evaluate_run(measured)

    def _evaluate_defined(self, measured: IntervalEstimate) -> Verdict:
        if math.isnan(measured.low) and not self.is_deterministic:
            return Verdict.UNRESOLVED
        matches = abs(measured.value - self.paper.value) <= self.margin
        return Verdict.REPRODUCED if matches else Verdict.NOT_REPRODUCED


@dataclass(frozen=True)
class Target(Criterion):
    """A value to which the scenario was fitted, and which is therefore no evidence."""

    kind = "target"
    is_evidence = False
    paper: IntervalEstimate
    misfit_unit: float

    def describe_condition(self) -> str:
        """Return the range in which the value counts as calibrated."""
        margin = MAX_CALIBRATED_MISFIT * self.misfit_unit
        return _describe_margin("fitted: value", self.paper.value, margin)

    def _evaluate_defined(self, measured: IntervalEstimate) -> Verdict:
        misfit = abs(measured.value - self.paper.value) / self.misfit_unit
        return Verdict.CALIBRATED if misfit <= MAX_CALIBRATED_MISFIT else Verdict.NOT_COMPARABLE


@dataclass(frozen=True)
class Context(Criterion):
    """A value that the paper does not specify well enough for a comparison."""

    kind = "context"
    is_evidence = False
    paper: IntervalEstimate = UNDEFINED

    def describe_condition(self) -> str:
        """Return that there is no condition."""
        return "none"

    def _evaluate_defined(self, measured: IntervalEstimate) -> Verdict:
        return Verdict.NOT_COMPARABLE


def estimate_replication_rate(verdicts: Sequence[Verdict], confidence: float) -> IntervalEstimate:
    """Return the share of `verdicts` that are `reproduced`, with its Wilson interval."""
    test = binomtest(verdicts.count(Verdict.REPRODUCED), len(verdicts))
    return IntervalEstimate(test.statistic, *test.proportion_ci(confidence, "wilson"))


def _describe_margin(subject: str, centre: float, margin: float) -> str:
    return f"{subject} within {centre - margin:.4g} to {centre + margin:.4g}"
