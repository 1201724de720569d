"""Split data columns into continuous values and class labels."""

from typing import Any, NamedTuple

import numpy as np

from hermix._typing import Array

_MAX_CLASS_COUNT = 20  # Of numeric columns. With more values, they count as continuous.
_MIN_MEAN_CLASS_SIZE = 10


class Variable(NamedTuple):
    """The columns of x or of y."""

    values: Array  # The continuous columns, shape (rows, columns), with no two values equal.
    labels: Array  # One class index for each row, from all the discrete columns.


def read_variable(name: str, data: Any, rng: np.random.Generator) -> Variable:
    """Read an array, a list, a Series or a DataFrame with one row for each sample."""
    if hasattr(data, "columns") and hasattr(data, "items"):
        columns = {f"{name}[{key!r}]": column for key, column in data.items()}
    elif np.ndim(data) == 1:
        columns = {name: data}
    elif np.ndim(data) == 2:
        columns = {f"{name}[:, {i}]": column for i, column in enumerate(np.asarray(data).T)}
    else:
        raise ValueError(f"{name} must have shape (rows,) or (rows, columns), not {np.shape(data)}")
    if not columns or not len(data):
        raise ValueError(f"{name} is empty")
    max_class_count = min(_MAX_CLASS_COUNT, len(data) / _MIN_MEAN_CLASS_SIZE)
    labels, continuous = np.zeros(len(data), int), []
    for column_name, column in columns.items():
        values = _read_column(column_name, column)
        distinct, indices = np.unique(values, return_inverse=True)
        joint_classes, joint_labels = np.unique(
            labels * len(distinct) + indices, return_inverse=True
        )
        if values.dtype.kind == "U" or len(distinct) == 1 or len(joint_classes) <= max_class_count:
            labels = joint_labels
        elif len(distinct) == len(values):
            continuous.append(values)
        else:  # Noise within the gaps separates equal values, and leaves the information unchanged.
            gaps = np.diff(distinct)
            widths = np.minimum(np.r_[gaps, np.inf], np.r_[np.inf, gaps])
            continuous.append(values + widths[indices] * rng.uniform(-0.5, 0.5, len(values)))
    return Variable(np.reshape(continuous, (len(continuous), len(data))).T, labels)


def _read_column(name: str, column: Any) -> Array:
    """Return finite floats, or strings for a column that is not numeric."""
    values = np.asarray(column)
    if values.dtype.kind == "c":
        raise ValueError(f"{name} is complex; pass its real and imaginary parts as two columns")
    is_missing = (
        np.asarray(column.isna()) if hasattr(column, "isna") else np.ma.getmaskarray(column)
    )
    if values.dtype.kind in "mM":
        is_missing, values = is_missing | np.isnat(values), values.astype(np.int64)
    if not is_missing.any():
        try:
            numbers = values.astype(float)  # None becomes NaN.
        except TypeError, ValueError:
            is_missing = np.array([value is None or value != value for value in values])
            values = values.astype(str)
        else:
            is_missing = ~np.isfinite(numbers)
            is_categorical = getattr(getattr(column, "dtype", None), "name", "") == "category"
            values = numbers.astype(str) if is_categorical else numbers
    if is_missing.any():
        raise ValueError(
            f"{name} has {is_missing.sum()} missing or infinite values, the first in row "
            f"{is_missing.argmax()}; drop those rows from x and y"
        )
    return values
