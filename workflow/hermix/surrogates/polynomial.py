"""The base class of the surrogates: a design of nodes, and the polynomial fitted on it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from hermix._parallel import run_parallel
from hermix._typing import Array
from hermix._validation import (
    broadcast_batch_shapes,
    flatten_batch_axes,
    format_element_name,
    ignore_underflow,
    validate_finite_array,
    validate_integer,
)
from hermix.cubature.fixed.rules import generate_multi_indices
from hermix.kernels.optimisation.polynomial import minimise_quadratics, run_branch_and_bound

MAX_DIMENSION = 64
_MAX_EXACT_DIMENSION = 12  # The exact solver enumerates the 3ᵈ faces of the box.
_DEFAULT_BOUND = 2.0  # In standardised coordinates.
_MAX_TEST_POINTS = 1_000_000
_MAX_BASIS_SIZE = 2**20  # Points times terms, in one block.
_FACE_TIME_NS = 8  # The exact solver's time per face and axis.
_BRANCHING_TIME_NS = 1e5  # The time of branch and bound, per 3ᵈ.

type Objective = Callable[[Array], ArrayLike]
"""Takes nodes of shape (n, d), and returns values of shape (n,), or (..., n) for a batch."""


class Design(NamedTuple):
    """The nodes at which to evaluate an objective, and the linear map to its polynomial."""

    nodes: Array  # (n, d)
    weights: Array  # (n,), non-negative, with sum 1
    powers: Array  # (terms, d)
    to_monomials: Array  # (n, terms)
    input_mean: Array | float = 0.0  # The polynomial is in u = (point - input_mean) / input_scale.
    input_scale: Array | float = 1.0


@dataclass(frozen=True)
class Minimum:
    """The result of a minimisation over a box.

    Attributes
    ----------
    point : ndarray, shape (..., d)
        The minimiser.
    value : ndarray, shape (...)
        The value at `point`.
    gap : ndarray, shape (...)
        The optimality gap: no value in the box is below `value - gap`. It is zero for a quadratic
        surrogate, and infinite for `minimise_objective`, which proves no bound.
    """

    point: Array
    value: Array
    gap: Array


class Surrogate:
    """A polynomial fitted to an objective, or a batch of them fitted on the same nodes.

    Attributes
    ----------
    nodes : ndarray, shape (n, d)
        The points at which the objective was evaluated.
    values : ndarray, shape (..., n)
        The objective's values at `nodes`.
    powers : ndarray, shape (terms, d)
        The exponents of each term, in ascending order of total degree.
    monomials : ndarray, shape (..., terms)
        The coefficient of each term, in the standardised coordinates u.
    """

    def __init__(self, design: Design, values: Array) -> None:
        self.nodes, self.powers = design.nodes.copy(), design.powers.copy()
        self.values, self._weights = values.copy(), design.weights
        self._mean, self._scale = design.input_mean, design.input_scale
        self.monomials = self._compute_coefficients(design.to_monomials)

    @ignore_underflow
    def _compute_coefficients(self, linear_map: Array) -> Array:
        """Apply `linear_map` to `values`. The first coefficient is that of the constant term."""
        # Subtracting an offset gives a constant objective exactly zero for its other coefficients.
        # One product per problem makes each result independent of the rest of the batch.
        offset = self.values[..., :1]
        coefficients = ((self.values - offset)[..., None, :] @ linear_map)[..., 0, :]
        coefficients[..., :1] += offset
        return coefficients

    def _standardise_points(self, points: ArrayLike) -> Array:
        u, dimension = validate_finite_array("points", points), self.nodes.shape[1]
        if u.shape[-1:] != (dimension,):
            raise ValueError(f"points must have shape (..., {dimension}), not {u.shape}")
        broadcast_batch_shapes(surrogate=self.values.shape[:-1], points=u.shape[:-2])
        return (u - self._mean) / self._scale

    @ignore_underflow
    def __call__(self, points: ArrayLike) -> Array:
        """Evaluate the polynomial.

        Parameters
        ----------
        points : array_like, shape (d,), (n, d) or (..., n, d)

        Returns
        -------
        ndarray, shape (..., n), or (...) for one point of shape (d,)

        Raises
        ------
        ValueError
            If `points` is not finite, or its shape does not match the surrogate's.

        Examples
        --------
        >>> from hermix import HermiteSurrogate
        >>> HermiteSurrogate.fit(lambda u: u[:, 0] * u[:, 1])([[1, 2], [3, 4]])
        array([ 2., 12.])
        """
        u = self._standardise_points(points)
        basis = _evaluate_monomials(np.atleast_2d(u), self.powers)
        values = (basis @ self.monomials[..., None])[..., 0]
        return values[..., 0][()] if u.ndim == 1 else values

    @ignore_underflow
    def evaluate_gradient(self, points: ArrayLike) -> Array:
        """Evaluate the polynomial's gradient.

        Parameters
        ----------
        points : array_like, shape (d,), (n, d) or (..., n, d)

        Returns
        -------
        ndarray, shape (..., n, d), or (..., d) for one point of shape (d,)

        Raises
        ------
        ValueError
            If `points` is not finite, or its shape does not match the surrogate's.

        Examples
        --------
        >>> from hermix import HermiteSurrogate
        >>> HermiteSurrogate.fit(lambda u: u[:, 0] * u[:, 1]).evaluate_gradient([3, 4])
        array([4., 3.])
        """
        u, dimension = self._standardise_points(points), self.nodes.shape[1]
        terms, axes = np.nonzero(self.powers)
        lower_terms = _build_lower_power_indices(dimension, self._degree)[axes, terms]
        derivatives = np.zeros((*self.monomials.shape, dimension))
        derivatives[..., lower_terms, axes] = self.monomials[..., terms] * self.powers[terms, axes]
        gradients = _evaluate_monomials(np.atleast_2d(u), self.powers) @ derivatives / self._scale
        return gradients[..., 0, :] if u.ndim == 1 else gradients

    @property
    def _degree(self) -> int:
        return int(self.powers[-1].sum())

    def _compute_node_errors(self) -> Array:
        return self(self.nodes) - self.values

    @ignore_underflow
    def _compute_weighted_rms(self, deviations: Array) -> Array:
        # hypot neither overflows nor underflows for any scale of the objective.
        return np.hypot.reduce(np.sqrt(self._weights) * deviations, axis=-1)

    @property
    def residual(self) -> Array:
        """The weighted root-mean-square error at `nodes`, in the objective's units.

        It is NaN unless there are more nodes than terms, and each axis has at least `degree + 3`
        distinct coordinates. With fewer, the fit interpolates every even or every odd function of
        one coordinate, however inaccurate it is between the nodes.
        """
        nodes = np.sort(self.nodes[self._weights > 0], axis=0)
        distinct_count = 1 + np.count_nonzero(np.diff(nodes, axis=0), axis=0).min()
        if len(nodes) <= len(self.powers) or distinct_count < self._degree + 3:
            return np.full(self.values.shape[:-1], np.nan)[()]
        return self._compute_weighted_rms(self._compute_node_errors())

    @property
    def relative_residual(self) -> Array:
        """`residual` divided by the weighted standard deviation of `values`.

        For a Hermite surrogate it estimates the relative RMS error under N(0, I). At 0 the
        polynomial reproduces `values`, and at 1 it is no more accurate than their mean. It is NaN
        where `residual` is, as at the default order; `estimate_error` works for every design.
        """
        shifted_values = self.values - self.values[..., :1]
        deviations = shifted_values - (shifted_values @ self._weights)[..., None]
        standard_deviation = self._compute_weighted_rms(deviations)
        return self.residual / np.where(standard_deviation > 0, standard_deviation, 1)

    def estimate_error(self, objective: Objective, point_count: int = 32) -> Array:
        """Measure the fit's relative RMS error on fresh points from the inputs' normal.

        The points are a fixed Latin hypercube sample, so the result is reproducible.

        Parameters
        ----------
        objective : callable
            The fitted objective. It is called once, with shape (point_count, d).
        point_count : int
            From 2 to 1,000,000.

        Returns
        -------
        ndarray, shape (...)
            The RMS error divided by the standard deviation of the objective at those points.

        Raises
        ------
        ValueError
            If `point_count` is out of range, or the objective's values are not finite or have
            another batch shape than `values`.

        Examples
        --------
        >>> from hermix import HermiteSurrogate
        >>> def evaluate_kink(u):
        ...     return abs(u).sum(axis=1)
        >>> print(f"{HermiteSurrogate.fit(evaluate_kink).estimate_error(evaluate_kink, 1000):.1f}")
        0.8
        """
        count = validate_integer("point_count", point_count, minimum=2, maximum=_MAX_TEST_POINTS)
        rng, shape = np.random.default_rng(0), (count, self.nodes.shape[1])
        strata = rng.random(shape).argsort(axis=0)
        points = self._mean + self._scale * ndtri((strata + rng.random(shape)) / count)
        values = evaluate_objective(objective, points)
        if values.shape[:-1] != self.values.shape[:-1]:
            raise ValueError(
                f"objective must return shape {(*self.values.shape[:-1], count)} to match the "
                f"surrogate's batch, not {values.shape}"
            )
        blocks = np.array_split(points, -(-count * len(self.powers) // _MAX_BASIS_SIZE))
        errors = np.concatenate([self(block) for block in blocks], axis=-1) - values
        shifted_values = values - values[..., :1]
        deviations = shifted_values - shifted_values.mean(axis=-1, keepdims=True)
        error, deviation = np.hypot.reduce([errors, deviations], axis=-1)
        with np.errstate(divide="ignore"):
            return error / np.where(error > 0, deviation, 1)

    def minimise(self, lower: ArrayLike | None = None, upper: ArrayLike | None = None) -> Minimum:
        """Find the polynomial's global minimum over a box, whether or not it is convex.

        A quadratic in up to 12 dimensions is minimised exactly. Any other polynomial is minimised
        by branch and bound, to a gap of 1e-9 of its variation or a limit of 100,000 boxes. To
        minimise the objective itself, use `minimise_objective`.

        Parameters
        ----------
        lower, upper : array_like, broadcastable to shape (..., d)
            The bounds of the box. By default -2 and 2, or `input_mean` ∓ 2 `input_scale`.

        Returns
        -------
        Minimum

        Raises
        ------
        ValueError
            If a bound is not finite or has the wrong shape, or `lower` exceeds `upper`.

        Examples
        --------
        >>> from hermix import HermiteSurrogate
        >>> saddle = HermiteSurrogate.fit(lambda u: (u[:, 0] - 1) ** 2 - u[:, 1] ** 2)
        >>> saddle.minimise(lower=-1, upper=2).point
        array([1., 2.])
        """
        dimension = self.nodes.shape[1]
        lower = self._mean - _DEFAULT_BOUND * self._scale if lower is None else lower
        upper = self._mean + _DEFAULT_BOUND * self._scale if upper is None else upper
        boxes = build_boxes(lower, upper, surrogate=(*self.values.shape[:-1], dimension))
        if boxes.shape[-1] != dimension:
            raise ValueError(f"lower and upper must bound {dimension} axes, not {boxes.shape[-1]}")
        batch_shape = boxes.shape[:-2]
        monomials = flatten_batch_axes(self.monomials, batch_shape, 1)
        batch_size = len(monomials)
        results = np.zeros((batch_size, dimension + 2))
        standard_boxes = (boxes - self._mean) / self._scale
        arguments = monomials, self.powers, standard_boxes.reshape(-1, 2, dimension), results
        face_count = batch_size * 3**dimension
        if self._degree <= 2 and dimension <= _MAX_EXACT_DIMENSION:
            time_ns = face_count * dimension * _FACE_TIME_NS
            run_parallel(minimise_quadratics, batch_size, time_ns, *arguments)
        else:
            indices = _build_lower_power_indices(dimension, self._degree)
            time_ns = face_count * _BRANCHING_TIME_NS
            run_parallel(run_branch_and_bound, batch_size, time_ns, *arguments, indices)
        results = results.reshape(*batch_shape, dimension + 2)
        points = self._mean + self._scale * results[..., :-2]
        points = np.minimum(np.maximum(points, boxes[..., 0, :]), boxes[..., 1, :])
        return Minimum(points, results[..., -2][()], results[..., -1][()])


def evaluate_objective(objective: Objective, points: Array) -> Array:
    """Call `objective` on a copy of `points` (..., n, d), and validate its values (..., n)."""
    if not callable(objective):
        raise ValueError(f"objective must be a function, not {type(objective).__name__}")
    values = validate_finite_array("objective's values", objective(points.copy()))
    if values.shape[-1:] != points.shape[-2:-1]:
        raise ValueError(
            f"objective must take all nodes at once, shape {points.shape}, and return "
            f"shape (..., {points.shape[-2]}), not {values.shape}"
        )
    return values


def build_boxes(lower: ArrayLike, upper: ArrayLike, **other_shapes: tuple[int, ...]) -> Array:
    """Validate bounds, and broadcast them against `other_shapes` to an array (..., 2, d)."""
    lower, upper = validate_finite_array("lower", lower), validate_finite_array("upper", upper)
    shape = broadcast_batch_shapes(**other_shapes, lower=lower.shape, upper=upper.shape)
    boxes = np.empty((*shape[:-1], 2, shape[-1]))
    boxes[..., 0, :], boxes[..., 1, :] = lower, upper
    if (is_reversed := lower > upper).any():
        index = np.unravel_index(is_reversed.argmax(), is_reversed.shape)
        low, high = (bound[index] for bound in np.broadcast_arrays(lower, upper))
        raise ValueError(
            f"{format_element_name('lower', index)} ({low:g}) must not exceed "
            f"{format_element_name('upper', index)} ({high:g})"
        )
    return boxes


def list_powers(dimension: int, degree: int) -> Array:
    """List the exponents of every monomial up to a total degree, shape (terms, dimension)."""
    return np.array(
        [index for n in range(degree + 1) for index in generate_multi_indices(dimension, n)]
    )


def build_product_basis(table: Array, powers: Array) -> Array:
    """Multiply univariate basis functions, (..., d, degree + 1), into terms, (..., terms)."""
    basis = np.ones((*table.shape[:-2], len(powers)))
    for axis in range(powers.shape[1]):
        basis *= table[..., axis, powers[:, axis]]
    return basis


def _evaluate_monomials(points: Array, powers: Array) -> Array:
    """Evaluate every monomial at `points` of shape (..., d), giving shape (..., terms)."""
    table = np.ones((*points.shape, powers.max() + 1))
    for power in range(1, table.shape[-1]):
        table[..., power] = table[..., power - 1] * points
    return build_product_basis(table, powers)


@lru_cache(maxsize=16)
def _build_lower_power_indices(dimension: int, degree: int) -> Array:
    """Return, for each axis and term, the index of the term with one less power of that axis."""
    powers = list_powers(dimension, degree)
    term_indices = {tuple(row): index for index, row in enumerate(powers.tolist())}
    return np.array(
        [
            [term_indices.get(tuple(row), 0) for row in (powers - unit_vector).tolist()]
            for unit_vector in np.eye(dimension, dtype=int)
        ]
    )
