"""Minimise an objective itself, with quadratic models in trust regions from several starts."""

import math

import numpy as np
from numpy.typing import ArrayLike

from hermix._parallel import run_parallel
from hermix._progress import iterate_blocks
from hermix._typing import Array
from hermix._validation import flatten_batch_axes, validate_finite_array, validate_integer
from hermix.kernels.optimisation.trust_region import EVALUATION_DTYPE, SEARCH_DTYPE, propose_points
from hermix.surrogates.polynomial import (
    MAX_DIMENSION,
    Minimum,
    Objective,
    build_boxes,
    evaluate_objective,
)

_MAX_EVALUATIONS = 10_000
_LOCAL_EVALUATIONS_PER_AXIS = 8
_SAMPLE_FRACTION = 0.7  # Of the evaluations beyond those, over √d, for space-filling samples.
_PROPOSAL_TIME_NS = 500  # For each problem and squared dimension.


def minimise_objective(
    objective: Objective,
    lower: ArrayLike,
    upper: ArrayLike,
    max_evaluations: int = 30,
    candidates: ArrayLike | None = None,
    *,
    periodic: ArrayLike = False,
) -> Minimum:
    """Minimise a function over a box, without derivatives, for one problem or a batch.

    The first call evaluates `candidates` and space-filling points. Each later call evaluates one
    point per problem: the minimiser of a quadratic model within a trust region, or a node of the
    region's sparse Gauss–Hermite design where the model is uncertain. When a search converges,
    another starts from the next promising point. The region stretches along axes on which the
    objective changes slowly. The result is deterministic, and independent of the other problems in
    the batch.

    Parameters
    ----------
    objective : callable
        Takes points of shape (n, d), all within the box, and returns finite values of shape (n,).
        For a batch, it takes (..., n, d) and returns (..., n). The batch axes come from `lower`,
        `upper` and `candidates`, or from the values that the first call returns.
    lower, upper : array_like, broadcastable to shape (..., d)
        The bounds of the box, in up to 64 dimensions. Equal bounds fix a coordinate. If both are
        scalars, d is that of `candidates`, or else 1.
    max_evaluations : int
        The number of points evaluated for each problem, `candidates` included; at most 10,000.
    candidates : array_like, shape (..., k, d) or (d,), optional
        Promising points, such as the modes of a belief. They are clipped to the box, or wrapped.
    periodic : bool or array_like of bool, shape (d,)
        The axes on which the objective has the period ``upper - lower``, such as a heading. The
        search crosses their bounds.

    Returns
    -------
    Minimum
        The best point evaluated, and the objective's value there. Its `gap` is infinite.

    Raises
    ------
    ValueError
        If an argument is not finite or has the wrong shape, `lower` exceeds `upper`, there are
        more `candidates` than `max_evaluations`, or the objective's values are not finite or have
        the wrong shape.

    References
    ----------
    Conn, Scheinberg and Vicente (2009), "Introduction to Derivative-Free Optimization", SIAM.

    Rinnooy Kan and Timmer (1987), "Stochastic global optimization methods part II: Multi level
    methods", Mathematical Programming 39.

    Examples
    --------
    >>> def evaluate_wells(u):
    ...     return -np.exp(-((u - 3) ** 2).sum(-1)) - 0.5 * np.exp(-((u + 2) ** 2).sum(-1))
    >>> minimum = minimise_objective(evaluate_wells, -5, 5, candidates=[[-2, -2], [2.5, 3.5]])
    >>> minimum.point.round(2), minimum.value.round(3).item()
    (array([3., 3.]), -1.0)
    """
    budget = validate_integer(
        "max_evaluations", max_evaluations, minimum=1, maximum=_MAX_EVALUATIONS
    )
    boxes, candidates = _validate_search_space(lower, upper, candidates, budget)
    candidate_count, dimension = candidates.shape[-2], boxes.shape[-1]
    is_periodic = np.asarray(periodic)
    if is_periodic.dtype != bool or is_periodic.shape not in ((), (dimension,)):
        raise ValueError(f"periodic must be one bool or {dimension} of them, not {periodic!r}")
    is_periodic = np.full(dimension, is_periodic)
    candidates = move_into_box(candidates, boxes[..., :1, :], boxes[..., 1:, :], is_periodic)
    samples = generate_samples(budget, dimension)
    sample_count = _count_initial_samples(budget, candidate_count, dimension)
    first_points = np.concatenate([candidates, _map_to_box(samples[:sample_count], boxes)], axis=-2)
    first_values = evaluate_objective(objective, first_points)
    batch_shape, first_count = first_values.shape[:-1], first_points.shape[-2]
    _check_batch_shape(first_points, first_values)

    boxes = flatten_batch_axes(boxes, batch_shape, 2)
    batch_size, widths = len(boxes), boxes[:, 1] - boxes[:, 0]
    points, unit_points = np.zeros((2, batch_size, budget, dimension))
    points[:, :first_count] = flatten_batch_axes(first_points, batch_shape, 2)
    divisors = np.where(widths > 0, widths, 1)[:, None]
    unit_points[:, :first_count] = (points[:, :first_count] - boxes[:, :1]) / divisors
    evaluations = np.zeros((batch_size, budget), EVALUATION_DTYPE)
    values = evaluations["value"]
    values[:, :first_count] = first_values.reshape(batch_size, first_count)
    evaluations["is_sample"][:, :first_count] = True
    searches = np.zeros(batch_size, SEARCH_DTYPE)
    searches["sample_count"] = sample_count

    extents = np.sign(widths)
    arguments = unit_points, evaluations, searches, extents, is_periodic, samples
    time_ns = batch_size * dimension**2 * _PROPOSAL_TIME_NS
    for block in iterate_blocks(budget - first_count, block_size=1):
        count = first_count + block.start
        run_parallel(propose_points, batch_size, time_ns, *arguments, count)
        fractions = unit_points[:, count] / np.where(extents > 0, extents, 1)
        new_points = _map_to_box(fractions[:, None], boxes)
        points[:, count] = new_points[:, 0]
        new_points = new_points.reshape(*batch_shape, 1, dimension)
        new_values = evaluate_objective(objective, new_points)
        _check_batch_shape(new_points, new_values, allow_broadcast=False)
        values[:, count] = new_values.reshape(batch_size)

    best = np.arange(batch_size), values.argmin(axis=1)
    return Minimum(
        point=points[best].reshape(*batch_shape, dimension),
        value=values[best].reshape(batch_shape)[()],
        gap=np.full(batch_shape, np.inf)[()],
    )


def move_into_box(points: Array, lower: Array, upper: Array, is_periodic: Array) -> Array:
    """Wrap the periodic coordinates that lie outside the box, and clip the others."""
    clipped = np.clip(points, lower, upper)
    if not is_periodic.any():
        return clipped
    wrapped = lower + (points - lower) % np.where(upper > lower, upper - lower, 1)
    return np.where(is_periodic & (clipped != points), np.minimum(wrapped, upper), clipped)


def generate_samples(count: int, dimension: int) -> Array:
    """Return a low-discrepancy sequence in the unit box, starting at its centre.

    It is the additive recurrence on the powers of the root of x^(d + 1) = x + 1.
    """
    root = 2.0
    for _ in range(40):  # The iteration contracts by a factor of at least 3.
        root = (1 + root) ** (1 / (dimension + 1))
    return (0.5 + np.arange(count)[:, None] * root ** -np.arange(1.0, dimension + 1)) % 1


def _count_initial_samples(budget: int, candidate_count: int, dimension: int) -> int:
    """Return the number of space-filling points in the first call. Candidates replace them."""
    remaining_count = budget - _LOCAL_EVALUATIONS_PER_AXIS * dimension
    global_count = math.floor(_SAMPLE_FRACTION / math.sqrt(dimension) * remaining_count)
    return max(max(global_count, 1) - candidate_count, 0)


def _map_to_box(unit_points: Array, boxes: Array) -> Array:
    """Map points (..., n, d) from the unit box to `boxes` (..., 2, d)."""
    lower, upper = boxes[..., :1, :], boxes[..., 1:, :]
    return np.minimum(np.maximum((1 - unit_points) * lower + unit_points * upper, lower), upper)


def _validate_search_space(
    lower: ArrayLike, upper: ArrayLike, candidates: ArrayLike | None, budget: int
) -> tuple[Array, Array]:
    """Return boxes (..., 2, d) and candidates, which broadcast to (..., k, d)."""
    points = (
        np.empty((0, 1)) if candidates is None else validate_finite_array("candidates", candidates)
    )
    points = np.atleast_2d(points)
    # Only scalar bounds leave the dimension to the candidates.
    axis_count = points.shape[-1] if np.ndim(lower) == np.ndim(upper) == 0 else 1
    boxes = build_boxes(lower, upper, candidates=(*points.shape[:-2], axis_count))
    candidate_count, dimension = points.shape[-2], boxes.shape[-1]
    if not 1 <= dimension <= MAX_DIMENSION:
        raise ValueError(f"lower and upper must bound 1 to {MAX_DIMENSION} axes, not {dimension}")
    if candidate_count and points.shape[-1] != dimension:
        raise ValueError(f"candidates must have shape (..., k, {dimension}), not {points.shape}")
    if candidate_count > budget:
        raise ValueError(
            f"max_evaluations ({budget}) must be at least the number of candidates "
            f"({candidate_count})"
        )
    return boxes, points


def _check_batch_shape(points: Array, values: Array, *, allow_broadcast: bool = True) -> None:
    """Raise ValueError unless `values` has the batch axes of `points`, or a broadcast of them."""
    expected, actual = points.shape[:-1], values.shape
    is_broadcast = len(actual) >= len(expected) and all(
        size in (1, other) for size, other in zip(expected[::-1], actual[::-1], strict=False)
    )
    if actual != expected and not (allow_broadcast and is_broadcast):
        raise ValueError(
            f"objective must return shape {expected} for points of shape {points.shape}, not "
            f"{actual}. For a batch, index the points as u[..., axis]."
        )
