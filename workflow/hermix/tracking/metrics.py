"""Metrics: functions that reduce the records of each trial to one number."""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

import numpy as np

from hermix._typing import Array

type Records = Mapping[str, Array]
"""Arrays with leading axes (trials, revisits); docs/your-problem.md lists them."""


class Metric(NamedTuple):
    """A number for each trial.

    Parameters
    ----------
    compute : callable
        Takes the records, and returns shape (trials,). NaN omits a trial.
    label, units : str
    better : {"lower", "higher", None}
        With None, the metric is reported without a verdict.

    Examples
    --------
    >>> worst_error = Metric(lambda records: records["error"].max(axis=(1, 2)), "worst error")
    >>> worst_error.compute({"error": np.array([[[3.0], [5.0]]])})
    array([5.])
    """

    compute: Callable[[Records], Array]
    label: str
    units: str = "1"
    better: Literal["lower", "higher"] | None = "lower"


def compute_mean_error(records: Records) -> Array:
    """Average the error over revisits and targets."""
    return records["error"].mean(axis=(1, 2))


def compute_final_error(records: Records) -> Array:
    """Average the error at the last revisit over targets."""
    return records["error"][:, -1].mean(axis=1)


ERROR_METRICS = {
    "mean_error": Metric(compute_mean_error, "mean error"),
    "final_error": Metric(compute_final_error, "final error"),
}

CONTEXT_METRICS = {
    "detections": Metric(
        lambda records: records["detected"].sum(axis=2).mean(axis=1),
        "detections per revisit",
        better=None,
    ),
    "median_nees": Metric(
        lambda records: np.median(records["nees"], axis=(1, 2)), "median NEES", better=None
    ),
    "evaluation_count": Metric(
        lambda records: records["evaluations"].mean(axis=1), "evaluations per revisit", better=None
    ),
}
"""The metrics that every problem reports after its own."""
