"""The Hermite surrogate (§9): project the objective on polynomials orthogonal under N(0, I)."""

import math
from functools import cache, lru_cache
from typing import Self

import numpy as np
from numpy.polynomial import hermite_e
from numpy.typing import ArrayLike
from scipy.special import chdtr

from hermix._parallel import run_interruptibly
from hermix._typing import Array
from hermix._validation import ignore_underflow, validate_finite_array, validate_integer
from hermix.cubature.fixed.rules import (
    TensorRule,
    build_sparse_grid,
    build_tensor_grid,
    generate_smolyak_terms,
)
from hermix.surrogates.polynomial import (
    MAX_DIMENSION,
    Design,
    Objective,
    Surrogate,
    build_product_basis,
    evaluate_objective,
    list_powers,
)

_MAX_DEGREE = 12
_MAX_MATRIX_SIZE = 30_000_000  # Nodes times terms.
_MAX_CONDITION_NUMBER = 1e12
_MAX_LEVERAGE = 1 - 1e-9  # Above this, the other points do not determine the fit.
# Points contradict their normal if a standardised moment is both this far from its expectation,
_MOMENT_TOLERANCE = 0.25
_MAX_Z_SCORE, _MIN_P_VALUE = 5.5, 2e-8  # and this improbable in a random sample.
_FACTORIALS = np.array([math.factorial(n) for n in range(_MAX_DEGREE + 1)], dtype=float)


class HermiteSurrogate(Surrogate):
    """An objective's expansion in Hermite polynomials, up to a total degree.

    This is a polynomial chaos expansion for u ~ N(0, I). Create one with `fit` or
    `from_evaluations`.

    References
    ----------
    Sudret (2008), "Global sensitivity analysis using polynomial chaos expansions", Reliability
    Engineering & System Safety 93(7).

    Examples
    --------
    >>> surrogate = HermiteSurrogate.fit(lambda u: 5 + u[:, 0] + u[:, 0] * u[:, 1])
    >>> print(f"{surrogate.mean:.1f} {surrogate.variance:.1f}")
    5.0 2.0
    >>> surrogate.first_order_sobol_indices.round(9), surrogate.total_sobol_indices
    (array([0.5, 0. ]), array([1. , 0.5]))
    """

    def __init__(
        self, design: Design, values: Array, projection: Array, error_scales: Array | float = 1.0
    ) -> None:
        super().__init__(design, values)
        self._projection, self._error_scales = projection, error_scales

    @classmethod
    def fit(
        cls,
        objective: Objective,
        dimension: int = 2,
        *,
        degree: int = 2,
        order: int | None = None,
        sparse: bool = False,
    ) -> Self:
        """Evaluate `objective` in one call, on Gauss–Hermite nodes, and project it.

        A polynomial of total degree up to `degree` is recovered exactly.

        Parameters
        ----------
        objective : callable
            Takes standardised actions, shape (n, dimension), and returns shape (..., n).
        dimension : int
            The number of action axes, from 1 to 64.
        degree : int
            The total degree, from 0 to 12.
        order : int, optional
            Nodes per axis, at least `degree + 1`, which is the default. `residual` needs at
            least `degree + 3`.
        sparse : bool
            Use a Smolyak grid: a quadratic in 8 dimensions then takes 145 nodes instead of 6,561.

        Returns
        -------
        HermiteSurrogate
            With the batch axes of the objective's values.

        Raises
        ------
        ValueError
            If an argument is out of range, nodes × terms exceeds 3e7, or the objective's values
            are not finite or have the wrong shape.

        References
        ----------
        Conrad and Marzouk (2013), "Adaptive Smolyak pseudospectral approximations", SIAM Journal
        on Scientific Computing 35(6).

        Examples
        --------
        >>> surrogate = HermiteSurrogate.fit(lambda u: (u[:, 0] - 1) ** 2 + (u[:, 1] + 3) ** 2)
        >>> len(surrogate.nodes), surrogate.minimise(-2, 2).point.round(9)
        (9, array([ 1., -2.]))
        """
        dimension = validate_integer("dimension", dimension, minimum=1, maximum=MAX_DIMENSION)
        degree = validate_integer("degree", degree, minimum=0, maximum=_MAX_DEGREE)
        order = validate_integer(
            "order", degree + 1 if order is None else order, minimum=degree + 1
        )
        design, projection = _build_design(dimension, degree, order, bool(sparse))
        return cls(design, evaluate_objective(objective, design.nodes), projection)

    @classmethod
    def from_evaluations(
        cls,
        points: ArrayLike,
        values: ArrayLike,
        *,
        degree: int = 2,
        weights: ArrayLike | None = None,
        input_mean: ArrayLike = 0,
        input_scale: ArrayLike = 1,
    ) -> Self:
        """Fit existing evaluations by least squares.

        `residual` and `relative_residual` then use leave-one-out errors, so that they reveal
        overfitting.

        Parameters
        ----------
        points : array_like, shape (n, d), or (n,) in one dimension
            In any units. The surrogate is evaluated and minimised in the same ones.
        values : array_like, shape (..., n)
        degree : int
            The total degree, from 0 to 12.
        weights : array_like, shape (n,), optional
            The non-negative weight of each squared error. The default is equal weights. With the
            nodes and weights of a `TensorRule`, the polynomial equals that of `fit`.
        input_mean, input_scale : float or array_like, shape (d,)
            The means and standard deviations of the independent normal inputs. The moments and
            Sobol indices are for that distribution, and raise ValueError if `points` clearly do
            not come from it. The coefficients are for u = (point - input_mean) / input_scale.

        Returns
        -------
        HermiteSurrogate
            With the batch axes of `values`.

        Raises
        ------
        ValueError
            If an array is not finite or has the wrong shape, a weight is negative, a scale is not
            positive, n × terms exceeds 3e7, or `points` do not determine every coefficient.

        Examples
        --------
        >>> surrogate = HermiteSurrogate.from_evaluations([-1, 0, 1, 3], [4, 1, 0, 4])
        >>> surrogate.monomials
        array([ 1., -2.,  1.])
        """
        degree = validate_integer("degree", degree, minimum=0, maximum=_MAX_DEGREE)
        nodes, values, weights = _validate_evaluations(points, values, weights)
        mean, scale = _validate_normal(input_mean, input_scale, nodes.shape[1])
        term_count = math.comb(nodes.shape[1] + degree, degree)
        _check_matrix_size(len(nodes), term_count, hint="Reduce degree or len(points).")
        if (point_count := np.count_nonzero(weights)) < term_count:
            raise ValueError(
                f"degree={degree} in {nodes.shape[1]} dimensions needs at least {term_count} "
                f"points of positive weight, not {point_count}"
            )
        powers = list_powers(nodes.shape[1], degree)
        arguments = (nodes - mean) / scale, weights, powers
        time_ns = len(nodes) * term_count * (term_count + 20)
        projection, leverages = run_interruptibly(_solve_least_squares, time_ns, *arguments)
        to_monomials = _convert_to_monomials(projection, powers)
        design = Design(nodes, weights, powers, to_monomials, mean, scale)
        error_scales = 1 / np.where(leverages < _MAX_LEVERAGE, 1 - leverages, np.nan)
        return cls(design, values, projection, error_scales)

    def _compute_node_errors(self) -> Array:
        return super()._compute_node_errors() * self._error_scales

    @property
    def coefficients(self) -> Array:
        """The coefficient of each product of probabilists' Hermite polynomials in `powers`."""
        return self._compute_coefficients(self._projection)

    @property
    def mean(self) -> Array:
        """The polynomial's mean under the inputs' normal, shape (...)."""
        self._check_input_distribution()
        return self.coefficients[..., 0][()]

    @property
    def variance(self) -> Array:
        """The polynomial's variance under the inputs' normal, shape (...)."""
        return self._compute_term_variances().sum(axis=-1)

    @property
    def first_order_sobol_indices(self) -> Array:
        """The fraction of `variance` due to each axis alone, shape (..., d); NaN if it is zero."""
        has_axis = self.powers > 0
        return self._compute_variance_fractions() @ (has_axis & (has_axis.sum(1)[:, None] == 1))

    @property
    def total_sobol_indices(self) -> Array:
        """The fraction of `variance` due to each axis and its interactions, shape (..., d)."""
        return self._compute_variance_fractions() @ (self.powers > 0)

    def _check_input_distribution(self) -> None:
        """Raise ValueError if the nodes clearly do not come from the inputs' normal."""
        if np.ndim(self._error_scales) == 0:  # Quadrature nodes are from it by construction.
            return
        u, weights = self._standardise_points(self.nodes), self._weights
        count = 1 / (weights @ weights)  # The effective sample size.
        offsets = u - (means := weights @ u)
        covariance = weights * offsets.T @ offsets
        deviations = np.sqrt(covariance.diagonal())
        limit = max(_MOMENT_TOLERANCE, _MAX_Z_SCORE / math.sqrt(count))
        is_improbable = abs(chdtr(count - 1, count * deviations**2) - 0.5) > 0.5 - _MIN_P_VALUE
        has_other_scale = is_improbable & (abs(deviations - 1) > _MOMENT_TOLERANCE)
        if (abs(means) > limit).any() or has_other_scale.any():
            raise ValueError(
                f"the moments and Sobol indices assume normal inputs with input_mean={self._mean} "
                f"and input_scale={self._scale}, but points have mean "
                f"{self._mean + self._scale * means} and standard deviation "
                f"{self._scale * deviations}; pass input_mean and input_scale to from_evaluations"
            )
        is_correlated = np.triu(abs(covariance) > limit * np.outer(deviations, deviations), 1)
        if is_correlated.any():
            raise ValueError(
                f"the moments and Sobol indices assume independent inputs, but columns "
                f"{np.argwhere(is_correlated)[0].tolist()} of points are correlated"
            )

    @ignore_underflow
    def _compute_term_variances(self) -> Array:
        """Return c_α² E[He_α²] = c_α² α! for each term, and zero for the constant."""
        self._check_input_distribution()
        variances = self.coefficients**2 * _FACTORIALS[self.powers].prod(axis=1)
        variances[..., 0] = 0
        return variances

    def _compute_variance_fractions(self) -> Array:
        variances = self._compute_term_variances()
        with np.errstate(invalid="ignore"):
            return variances / variances.sum(axis=-1, keepdims=True)


def _check_matrix_size(node_count: int, term_count: int, *, hint: str) -> None:
    if node_count * term_count > _MAX_MATRIX_SIZE:
        raise ValueError(
            f"{term_count} terms on up to {node_count} nodes exceed the limit of "
            f"{_MAX_MATRIX_SIZE:,} nodes × terms. {hint}"
        )


def _validate_evaluations(
    points: ArrayLike, values: ArrayLike, weights: ArrayLike | None
) -> tuple[Array, Array, Array]:
    """Return points (n, d), values (..., n) and weights (n,) that sum to one."""
    points = validate_finite_array("points", points)
    nodes = points[:, None] if points.ndim == 1 else points
    if nodes.ndim != 2 or nodes.size == 0 or nodes.shape[1] > MAX_DIMENSION:
        raise ValueError(
            f"points must have shape (n, d), with n ≥ 1 and d from 1 to {MAX_DIMENSION}, "
            f"not {points.shape}"
        )
    values = validate_finite_array("values", values)
    if values.shape[-1:] != (len(nodes),):
        raise ValueError(
            f"values must have shape (..., {len(nodes)}) for points of shape {points.shape}, "
            f"not {values.shape}"
        )
    weights = validate_finite_array("weights", np.ones(len(nodes)) if weights is None else weights)
    if weights.shape != (len(nodes),):
        raise ValueError(f"weights must have shape ({len(nodes)},), not {weights.shape}")
    if weights.min() < 0 or weights.max() == 0:
        raise ValueError(
            f"weights must be non-negative and not all zero; their minimum is {weights.min():g}"
        )
    return nodes, values, weights / weights.sum()


def _validate_normal(mean: ArrayLike, scale: ArrayLike, dimension: int) -> tuple[Array, Array]:
    """Return copies of `input_mean` and `input_scale`."""
    means = validate_finite_array("input_mean", mean)
    scales = validate_finite_array("input_scale", scale)
    if not {means.shape, scales.shape} <= {(), (dimension,)} or (scales <= 0).any():
        raise ValueError(
            f"input_mean and input_scale must each be one number or {dimension} numbers, and "
            f"input_scale must be positive, not {mean!r} and {scale!r}"
        )
    return means.copy(), scales.copy()


def _solve_least_squares(nodes: Array, weights: Array, powers: Array) -> tuple[Array, Array]:
    """Return the matrix from values to Hermite coefficients, and the leverage of each node."""
    root_weights = np.sqrt(weights)[:, None]
    basis = root_weights * build_product_basis(hermite_e.hermevander(nodes, powers.max()), powers)
    column_scales = np.maximum(np.linalg.norm(basis, axis=0), 1.0)
    left, singular_values, right = np.linalg.svd(basis / column_scales, full_matrices=False)
    rank = np.count_nonzero(singular_values * _MAX_CONDITION_NUMBER > singular_values[0])
    if rank < len(powers):
        raise ValueError(
            f"points determine only {rank} of the {len(powers)} coefficients of "
            f"degree={powers.max()}. Reduce degree, add distinct points, or pass input_mean and "
            f"input_scale."
        )
    return root_weights * (left / singular_values) @ right / column_scales, (left**2).sum(axis=1)


@lru_cache(maxsize=16)
def _build_design(dimension: int, degree: int, order: int, sparse: bool) -> tuple[Design, Array]:
    """Return the design, and the matrix from values to Hermite coefficients."""
    term_count = math.comb(dimension + degree, degree)
    node_count = math.comb(order - 1 + 2 * dimension, order - 1) if sparse else order**dimension
    hint = "Reduce degree or order" + ("." if sparse else ", or pass sparse=True.")
    _check_matrix_size(node_count, term_count, hint=hint)
    powers = list_powers(dimension, degree)
    if sparse:
        # Each tensor grid projects only on the terms that it resolves. One sparse quadrature of
        # every term would alias them.
        nodes, weights, inverse_indices = build_sparse_grid(order - 1, dimension)
        tensor_projections = [
            coefficient
            * _build_projection(*build_tensor_grid(orders), powers)
            * (powers < orders).all(axis=1)
            for coefficient, orders in generate_smolyak_terms(order - 1, dimension)
        ]
        projection = np.zeros((len(nodes), term_count))
        np.add.at(projection, inverse_indices, np.concatenate(tensor_projections))
        weights = abs(weights) / abs(weights).sum()  # Signed weights can give a negative variance.
    else:
        nodes, weights = TensorRule(order).nodes_and_weights(dimension)
        projection = _build_projection(nodes, weights, powers)
    to_monomials = _convert_to_monomials(projection, powers)
    return Design(nodes, weights, powers, to_monomials), projection


def _build_projection(nodes: Array, weights: Array, powers: Array) -> Array:
    """Return the matrix from values to coefficients, c_α = E[J He_α] / α!, for one rule."""
    degree = powers.max()
    table = hermite_e.hermevander(nodes, degree) / _FACTORIALS[: degree + 1]
    return weights[:, None] * build_product_basis(table, powers)


def _convert_to_monomials(coefficients: Array, powers: Array) -> Array:
    """Convert each row of Hermite coefficients to monomial coefficients."""
    matrix = build_product_basis(_expand_hermite_polynomials(int(powers.max()))[powers], powers)
    return run_interruptibly(np.matmul, coefficients.size * len(powers) / 10, coefficients, matrix)


@cache
def _expand_hermite_polynomials(degree: int) -> Array:
    """Return the monomial coefficients of He₀ to He_degree, one polynomial in each row."""
    expansions = np.zeros((degree + 1, degree + 1))
    for n, unit_vector in enumerate(np.eye(degree + 1)):
        expansions[n, : n + 1] = hermite_e.herme2poly(unit_vector[: n + 1])
    return expansions
