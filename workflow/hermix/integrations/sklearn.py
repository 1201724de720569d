"""Mutual information from samples, by mixtures that scikit-learn fits. See docs/samples.md."""

import copy
import math
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import sklearn
from scipy.special import entr, ndtri
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

import hermix
from hermix._typing import Array
from hermix.integrations._columns import read_variable

type _Models = list[GaussianMixture | None]  # For each cell; None if it has too few rows.

MIN_ROW_COUNT = 20
MAX_COLUMN_COUNT = 100

_COMPONENT_COUNTS = 1, 2, 3, 5, 8, 12, 20, 32
# At scikit-learn's default tolerance, EM stops on a plateau before the components separate.
_FIT_OPTIONS = {"tol": 3e-4, "max_iter": 30, "init_params": "k-means++", "warm_start": True}
_MAX_FAILURES = 3  # Successive component counts without improvement that end the search.
_MAX_STANDARD_SCORE = 6  # Data with a more extreme value are fitted only as normal scores.
_REPLICATE_COUNT = 7
_REFIT_ITERATIONS = 4
_NORMAL_QUANTILE = 1.96
_ROUNDING_ERROR = 1e-12


@dataclass(frozen=True)
class SampleEstimate:
    """A `value` in nats, and the limits `low` and `high` of its 95% confidence interval."""

    value: float
    low: float
    high: float

    def __float__(self) -> float:
        return self.value


class _Table(NamedTuple):
    """The continuous columns of x then y, and the rows' classes."""

    values: Array
    x_column_count: int
    labels: Array  # Shape (2, rows): the class of x and that of y.
    cells: Array  # The index of each row's pair of classes.


def estimate_mutual_information(
    x: Any, y: Any, *, rng: np.random.Generator | int | None = None
) -> SampleEstimate:
    """Estimate the mutual information between two variables from independent samples of both.

    Parameters
    ----------
    x, y : array_like, Series or DataFrame, shape (rows,) or (rows, columns)
        Strings, categories and numeric columns with few distinct values are class labels.
    rng : Generator or int, optional
        For the mixtures' initial values and the bootstrap.

    Returns
    -------
    SampleEstimate
        `value`, `low` and `high`, in nats.

    Raises
    ------
    ValueError
        If a value is missing, the rows of `x` and `y` differ, or there are too few for the number
        of columns and classes.

    Examples
    --------
    A correlation of 0.8 gives 0.51 nats, whatever monotone function is applied to a column.

    >>> x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    >>> estimate = estimate_mutual_information(np.exp(3 * x), 0.8 * x + 0.6 * noise, rng=0)
    >>> estimate.low < 0.51 < estimate.high < estimate.low + 0.1
    True
    """
    rng = np.random.default_rng(rng)
    table = _read_table(x, y, rng)
    row_count = len(table.cells)
    with warnings.catch_warnings(), sklearn.config_context(skip_parameter_validation=True):
        warnings.simplefilter("ignore", ConvergenceWarning)  # The fits stop early on purpose.
        candidates, largest_means, counts = [], [], list(_COMPONENT_COUNTS)
        for values in _list_transforms(table.values):
            transformed = table._replace(values=values)
            models, largest_models = _select_models(transformed, counts, rng)
            # Standard scores are of use only where they need no more components than normal scores.
            max_count = max([model.n_components for model in models if model], default=1)
            counts = [count for count in counts if count <= max_count]
            largest_means.append(
                _compute_log_ratios(transformed, largest_models, table.cells).mean()
            )
            ratios = _compute_log_ratios(transformed, models, table.cells)
            score = ratios.sum() - sum(_count_parameters(model) for model in models if model) / 2
            candidates.append((score, transformed, models, ratios))
        _, table, models, ratios = max(candidates, key=lambda candidate: candidate[0])
        optimism = _bootstrap_optimism(table, models, ratios, rng)
    # The fit raises the mean of the ratios by half the optimism, and would lower that of new rows
    # by as much. The variance has a first-order and a chi-squared term.
    fitted = float(ratios.mean())
    value = fitted - optimism / 2
    margin = _NORMAL_QUANTILE * math.sqrt((ratios.var() + optimism / 2) / row_count)
    probabilities = np.bincount(table.cells) / row_count
    is_small = probabilities * row_count < _get_min_cell_size(table)
    # What the selected mixtures miss is estimated by what the largest ones gain on the fitted rows.
    high = max(fitted + optimism / 2, *largest_means) + margin + entr(probabilities[is_small]).sum()
    if fitted < optimism + _ROUNDING_ERROR:  # New rows would be no likelier than if independent.
        value = 0.0
    return SampleEstimate(value, max(value - optimism / 4 - margin, 0.0), float(max(high, 0)))


def _read_table(x: Any, y: Any, rng: np.random.Generator) -> _Table:
    first, second = read_variable("x", x, rng), read_variable("y", y, rng)
    row_count = len(first.labels)
    if row_count != len(second.labels):
        raise ValueError(f"x has {row_count} rows, but y has {len(second.labels)}")
    if hasattr(x, "iloc") and hasattr(y, "iloc") and not x.index.equals(y.index):
        raise ValueError("x and y have different indices; align them, or pass .to_numpy() of each")
    labels, values = np.stack([first.labels, second.labels]), np.c_[first.values, second.values]
    if values.shape[1] > MAX_COLUMN_COUNT:
        raise ValueError(
            f"{values.shape[1]} continuous columns exceed the limit of {MAX_COLUMN_COUNT}"
        )
    _, cells, sizes = np.unique(labels, axis=1, return_inverse=True, return_counts=True)
    table = _Table(values, first.values.shape[1], labels, cells.ravel())
    min_size = _get_min_cell_size(table)
    if row_count < MIN_ROW_COUNT or sizes[sizes >= min_size].sum() < row_count / 2:
        raise ValueError(
            f"{row_count} rows are too few for {values.shape[1]} continuous columns and "
            f"{len(sizes)} classes: it takes {MIN_ROW_COUNT} rows, most of them in classes of at "
            f"least {min_size}"
        )
    return table


def _get_min_cell_size(table: _Table) -> int:
    """Return the number of rows from which a cell has a mixture of its own."""
    return 3 * table.values.shape[1] + 2 if table.values.size else 1


def _list_transforms(values: Array) -> list[Array]:
    """Return monotone maps of the columns: normal scores and, without outliers, standard scores."""
    if not values.size:
        return [values]
    ranks = values.argsort(axis=0).argsort(axis=0)
    centred = values - np.median(values, axis=0)
    centred /= np.abs(centred).max(axis=0)  # So that no square overflows.
    standard_scores = centred / centred.std(axis=0)
    has_outliers = np.abs(standard_scores).max() > _MAX_STANDARD_SCORE
    return [ndtri((ranks + 0.5) / len(values)), *([] if has_outliers else [standard_scores])]


def _select_models(
    table: _Table, counts: list[int], rng: np.random.Generator
) -> tuple[_Models, _Models]:
    """Return the best mixture for each cell, and the largest that was tried."""
    min_size, models, largest_models = _get_min_cell_size(table), [], []
    for cell in range(table.cells.max() + 1):
        values = table.values[table.cells == cell]
        model, best_model, best_score, failure_count = None, None, -math.inf, 0
        for count in counts if values.size else ():
            if failure_count == _MAX_FAILURES or count * min_size > len(values):
                break
            model = GaussianMixture(count, random_state=int(rng.integers(2**31)), **_FIT_OPTIONS)
            model.fit(values)
            # Akaike's criterion: BIC selects too few components for a curved relation.
            score = model.lower_bound_ * len(values) - _count_parameters(model)
            failure_count += 1
            # A component on a few rows has a spurious likelihood.
            if score > best_score and model.weights_.min() * len(values) > min_size - 1:
                best_model, best_score, failure_count = model, score, 0
        models.append(best_model)
        largest_models.append(model)
    return models, largest_models


def _count_parameters(model: GaussianMixture) -> int:
    component_count, dimension = model.means_.shape
    return component_count * (dimension + 1) * (dimension + 2) // 2 - 1


def _compute_log_ratios(table: _Table, models: _Models, fitted_cells: Array) -> Array:
    """Return log p(x, y) − log p(x) − log p(y) at each row, under the cells' mixtures.

    `fitted_cells` are those of the rows that were fitted, and give each cell's probability.
    """
    counts = np.bincount(fitted_cells, minlength=len(models)).clip(min=0.5)
    axes = range(table.values.shape[1])
    blocks = [list(axes), list(axes[: table.x_column_count]), list(axes[table.x_column_count :])]
    mixtures: list[Any] = [model and hermix.GaussianMixture.from_sklearn(model) for model in models]
    indices = [index for index, model in enumerate(models) if model]
    pooled: Any = (
        hermix.combine_mixtures([mixtures[i] for i in indices], counts[indices])
        if indices
        else None
    )
    log_densities = np.full((3, len(table.cells)), -np.inf)
    for cell, g in enumerate(mixtures):
        is_in_cell = table.cells == cell
        has_labels = table.labels == table.labels[:, is_in_cell.argmax(), None]
        for sums, block, rows in zip(log_densities, blocks, [is_in_cell, *has_labels], strict=True):
            terms = np.log(counts[cell] / counts.sum())
            if block:
                terms += (g or pooled).marginal(block).log_density(table.values[rows][:, block])
            sums[rows] = np.logaddexp(sums[rows], terms)
    return log_densities[0] - log_densities[1] - log_densities[2]


def _bootstrap_optimism(
    table: _Table, models: _Models, ratios: Array, rng: np.random.Generator
) -> float:
    """Return by how much the mean log-ratio of the fitted rows exceeds that of new rows."""
    differences = []
    for _ in range(_REPLICATE_COUNT):
        rows = rng.integers(len(ratios), size=len(ratios))
        refits = copy.deepcopy(models)
        for cell, model in enumerate(refits):
            values = table.values[rows[table.cells[rows] == cell]]
            if model and len(np.unique(values, axis=0)) > model.n_components * (
                values.shape[1] + 1
            ):
                model.set_params(max_iter=_REFIT_ITERATIONS).fit(values)
        changes = _compute_log_ratios(table, refits, table.cells[rows]) - ratios
        differences.append(changes[rows].mean() - changes.mean())
    return max(float(np.median(differences)), 0.0)
