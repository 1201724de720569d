"""Metrics: functions that reduce the records of each trial to one number."""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

import numpy as np

from hermix._typing import Array
from hermix._validation import validate_real_array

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
    bounds : tuple of float
        The range of its possible values, to which the interval of its mean is clipped.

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
    bounds: tuple[float, float] = (-np.inf, np.inf)

    def compute_values(self, records: Records) -> Array:
        """Call `compute` on a copy of `records`, and validate its result."""
        name, shape = f"the metric {self.label!r}", next(iter(records.values())).shape[:1]
        copies = {key: array.copy() for key, array in records.items()}
        values = validate_real_array(name, self.compute(copies))
        if values.shape != shape:
            raise ValueError(f"{name} must return shape {shape}, one per trial; got {values.shape}")
        if np.isinf(values).any():
            raise ValueError(f"{name} must return finite values, or NaN to omit a trial; got inf")
        return values


def create_metric(name: str, source: Metric | Callable[[Records], Array]) -> Metric:
    """Return a user's metric. For a plain function of the records, lower is better."""
    metric = source if isinstance(source, Metric) else Metric(source, name.replace("_", " "))
    if metric.better not in ("lower", "higher", None):
        raise ValueError(
            f"metric {name!r} must have better='lower', 'higher' or None; got {metric.better!r}"
        )
    return metric


def compute_mean_error(records: Records) -> Array:
    """Average the error over revisits and targets."""
    return records["error"].mean(axis=(1, 2))


def compute_final_error(records: Records) -> Array:
    """Average the error at the last revisit over targets."""
    return records["error"][:, -1].mean(axis=1)


ERROR_METRICS = {
    "mean_error": Metric(compute_mean_error, "mean error", bounds=(0, np.inf)),
    "final_error": Metric(compute_final_error, "final error", bounds=(0, np.inf)),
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
