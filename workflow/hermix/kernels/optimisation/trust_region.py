"""One iteration of a multistart trust-region search, for each problem of a batch.

Points lie from 0 to an extent on each axis. It starts at 1, or at 0 where the bounds are equal,
and shrinks on axes along which the objective changes slowly. The kernel records the latest values
and proposes one more point for each problem; the caller evaluates it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from hermix._typing import Array
from hermix.kernels.optimisation.local_model import (
    LocalModel,
    allocate_model,
    fit_model,
    minimise_model,
)
from hermix.kernels.runtime.jit import compile_inline, compile_kernel

# The constants here and in local_model were tuned on random problems in 2 to 8 dimensions.
_INITIAL_RADIUS = 0.12  # Times √d.
_START_RADIUS_FACTOR = 0.45  # Limits the initial radius, times the distance to the nearest point.
_MIN_INITIAL_RADIUS = 0.025
_MIN_RADIUS, _MAX_RADIUS = 1e-8, 1.0

_POINTS_PER_TERM = 2
_MAX_MODEL_POINTS = 48  # Besides two for each axis.
_MAX_GRADIENT_VARIANCE = 0.8  # Above this fraction of the prior's, a design node is evaluated.
_MAX_GRADIENT_VARIANCE_AFTER_FAILURE = 0.03
_NODE_DISTANCE = 0.75  # In radii.
_MAX_NODE_DISTANCE = 0.5  # In extents. One of the two nodes on an axis is then within the box.

_FAILURE_RATIO, _SUCCESS_RATIO = 0.1, 0.7  # The actual over the predicted decrease.
_FAILURE_FACTOR, _NEUTRAL_FACTOR, _SUCCESS_FACTOR = 0.65, 1.3, 2.5  # Next radius over step length.
_MAX_CONTRACTION = 0.45
_MIN_STEP, _MAX_INTERIOR_STEP = 1e-3, 0.99  # In radii.
_SHORT_STEP_CONTRACTION = 0.1
# Two values that agree to this fraction of their excess lie on a plateau, outside a narrow well.
_PLATEAU_TOLERANCE, _PLATEAU_CONTRACTION = 1e-4, 0.4

# An axis is compressed if another's variation over the trust region is this many times its own.
_MAX_VARIATION_RATIO = 6.0
_MAX_COMPRESSION = 3.0  # In one iteration.
_MIN_COMPRESSION_RADIUS = 1e-5

_COARSE_TOLERANCE = 0.01  # The predicted decrease, relative to the depth, that suspends a search.
_ABANDON_FACTOR = 3.0  # A search ends if this many predicted decreases would not reach the best.
_START_SEPARATION = 0.5  # From any better point, relative to the spacing of the samples.
_START_RANK, _START_QUANTILE = 1.75, 0.25  # Their sum limits the rank of a start among the samples.
_REFINEMENT_EVALUATIONS = 3  # For each axis: the last evaluations, which refine the best point.
_REFINEMENT_FRACTION = 0.1  # Of the budget, in addition.
_NO_SEARCH = -1

SEARCH_DTYPE = np.dtype(
    [
        ("centre", np.int64),  # The index of the trust region's centre, or _NO_SEARCH.
        ("best", np.int64),
        ("sample_count", np.int64),  # The number of space-filling points used.
        ("recorded_count", np.int64),
        ("predicted_decrease", np.float64),  # Of the latest point; 0 unless it is a model step.
        ("has_failed", np.bool_),  # Whether the latest model step failed.
        ("is_refining", np.bool_),  # Whether the search continues until its radius is minimal.
        ("is_probing", np.bool_),  # Whether the latest point tests for a barrier beside the centre.
        ("is_multimodal", np.bool_),  # Whether such a test has found a barrier.
    ],
    align=True,
)
EVALUATION_DTYPE = np.dtype(
    [
        ("value", np.float64),
        ("radius", np.float64),  # Of the trust region about this point; 0 until a search uses it.
        ("squared_separation", np.float64),  # From the nearest better point.
        ("better_index", np.int64),  # Of that point.
        ("is_sample", np.bool_),  # Whether it is a candidate or a space-filling point.
    ],
    align=True,
)


type Search = Any  # A record of SEARCH_DTYPE.


class Problem(NamedTuple):
    """One problem's rows of the kernel's arrays."""

    points: Array  # (max_evaluations, d)
    evaluations: Array  # (max_evaluations,) of EVALUATION_DTYPE
    extents: Array  # (d,)
    is_periodic: Array  # (d,): whether the extent is one period.
    point_count: int  # The number evaluated.


@compile_inline
def _compute_offset(problem: Problem, index: int, origin: int, axis: int) -> float:
    """Return the shortest displacement along `axis` from point `origin` to point `index`."""
    offset = problem.points[index, axis] - problem.points[origin, axis]
    if problem.is_periodic[axis] and 2 * abs(offset) > problem.extents[axis]:
        return offset - math.copysign(problem.extents[axis], offset)
    return offset


@compile_inline
def _compute_squared_distance(problem: Problem, first: int, second: int) -> float:
    total = 0.0
    for axis in range(len(problem.extents)):
        total += _compute_offset(problem, first, second, axis) ** 2
    return total


@compile_inline
def _set_coordinate(problem: Problem, origin: int, axis: int, offset: float) -> None:
    """Set a coordinate of the proposed point, relative to point `origin` and within the box."""
    coordinate, extent = problem.points[origin, axis] + offset, problem.extents[axis]
    if problem.is_periodic[axis] and extent > 0:
        coordinate %= extent
    problem.points[problem.point_count, axis] = min(max(coordinate, 0.0), extent)


@compile_inline
def _record_evaluations(problem: Problem, search: Search) -> None:
    """Update the best point and each sample's distance to a better point."""
    evaluations = problem.evaluations
    for new in range(search["recorded_count"], problem.point_count):
        evaluations[new]["squared_separation"] = math.inf
        if evaluations[new]["value"] < evaluations[search["best"]]["value"]:
            search["best"] = new
        for old in range(new):
            is_improvement = evaluations[new]["value"] < evaluations[old]["value"]
            worse = evaluations[old if is_improvement else new]
            if worse["is_sample"]:
                distance = _compute_squared_distance(problem, old, new)
                if distance < worse["squared_separation"]:
                    worse["squared_separation"] = distance
                    worse["better_index"] = new if is_improvement else old
    search["recorded_count"] = problem.point_count


@compile_inline
def _update_trust_region(problem: Problem, search: Search) -> None:
    """Resize the region by the outcome of the latest point, and move it there if that is better."""
    centre, latest = (
        problem.evaluations[search["centre"]],
        problem.evaluations[problem.point_count - 1],
    )
    if search["predicted_decrease"] > 0:
        ratio = (centre["value"] - latest["value"]) / search["predicted_decrease"]
        search["has_failed"] = ratio < _FAILURE_RATIO
        factor = _SUCCESS_FACTOR if ratio > _SUCCESS_RATIO else _NEUTRAL_FACTOR
        factor = _FAILURE_FACTOR if search["has_failed"] else factor
        distance = _compute_squared_distance(problem, search["centre"], problem.point_count - 1)
        radius = max(factor * math.sqrt(distance), _MAX_CONTRACTION * centre["radius"])
        centre["radius"] = min(radius, _MAX_RADIUS)
    tolerance = _PLATEAU_TOLERANCE * (latest["value"] - centre["value"])
    for i in range(problem.point_count - 1):
        if abs(problem.evaluations[i]["value"] - latest["value"]) < tolerance:
            centre["radius"] *= _PLATEAU_CONTRACTION
            break
    latest["radius"] = centre["radius"]
    if latest["value"] < centre["value"]:
        search["centre"] = problem.point_count - 1


@compile_inline
def _select_start(problem: Problem) -> int:
    """Return the best unused sample that is good and far from better points, or _NO_SEARCH."""
    evaluations, sample_count = problem.evaluations, 0
    for i in range(problem.point_count):
        sample_count += evaluations[i]["is_sample"]
    separation = _START_SEPARATION * sample_count ** (-1 / len(problem.extents))
    start, start_value = _NO_SEARCH, math.inf
    for i in range(problem.point_count):
        is_unused = evaluations[i]["is_sample"] and evaluations[i]["radius"] == 0
        is_isolated = evaluations[i]["squared_separation"] > separation**2
        if is_unused and is_isolated and evaluations[i]["value"] < start_value:
            start, start_value = i, evaluations[i]["value"]
    rank = 0
    for i in range(problem.point_count):
        rank += evaluations[i]["is_sample"] and evaluations[i]["value"] <= start_value
    return start if rank <= _START_RANK + _START_QUANTILE * sample_count else _NO_SEARCH


@compile_inline
def _compute_initial_radius(problem: Problem, centre: int) -> float:
    radius = _INITIAL_RADIUS * math.sqrt(len(problem.extents))
    for i in range(problem.point_count):
        distance = math.sqrt(_compute_squared_distance(problem, i, centre))
        if distance > _MIN_RADIUS:
            radius = min(radius, max(_START_RADIUS_FACTOR * distance, _MIN_INITIAL_RADIUS))
    return radius


@compile_inline
def _gather_neighbours(
    problem: Problem, centre: int, model: LocalModel, indices: Array
) -> tuple[int, float]:
    """Copy the points nearest to `centre` to `model`. Return their count and the values' unit."""
    norms, point_count = model.squared_norms, 0
    for i in range(problem.point_count - 1, -1, -1):  # Recent points are near, so few entries move.
        norm = _compute_squared_distance(problem, i, centre)
        if norm < (_MIN_STEP * _MIN_RADIUS) ** 2 or (
            point_count == len(norms) and norm >= norms[-1]
        ):
            continue
        point_count = min(point_count + 1, len(norms))
        position = point_count - 1
        while position > 0 and norms[position - 1] > norm:
            norms[position], indices[position] = norms[position - 1], indices[position - 1]
            position -= 1
        norms[position], indices[position] = norm, i
    unit, centre_value = 0.0, problem.evaluations[centre]["value"]
    for i in range(point_count):
        model.differences[i] = problem.evaluations[indices[i]]["value"] - centre_value
        unit = max(unit, abs(model.differences[i]))
        for axis in range(len(problem.extents)):
            model.offsets[i, axis] = _compute_offset(problem, indices[i], centre, axis)
    for i in range(point_count):
        model.differences[i] /= unit if unit > 0 else 1.0
    for axis in range(len(problem.extents)):  # A periodic axis has no bound near the centre.
        middle, coordinate = problem.extents[axis] / 2, problem.points[centre, axis]
        model.position[axis] = middle if problem.is_periodic[axis] else coordinate
    return point_count, unit


@compile_inline
def _propose_design_node(problem: Problem, search: Search, model: LocalModel) -> bool:
    """Propose a node on the axis whose derivative has the most variance, if that is excessive.

    The nodes are those of a level-1 sparse Gauss–Hermite design, scaled to the trust region.
    """
    axis = -1
    variance = (
        _MAX_GRADIENT_VARIANCE_AFTER_FAILURE if search["has_failed"] else _MAX_GRADIENT_VARIANCE
    )
    for i in range(len(problem.extents)):
        if problem.extents[i] > 0 and model.gradient_variances[i] > variance:
            axis, variance = i, model.gradient_variances[i]
    if axis < 0:
        return False
    centre, extent = search["centre"], problem.extents[axis]
    radius = problem.evaluations[centre]["radius"]
    distance = min(_NODE_DISTANCE * radius, _MAX_NODE_DISTANCE * extent)
    offset = -distance if model.gradient[axis] > 0 else distance
    if not 0 <= model.position[axis] + offset <= extent:
        offset = -offset
    for i in range(len(problem.extents)):
        _set_coordinate(problem, centre, i, offset if i == axis else 0.0)
    search["has_failed"], search["predicted_decrease"] = False, 0.0
    return True


@compile_inline
def _compress_slow_axes(problem: Problem, model: LocalModel, radius: float) -> bool:
    """Shrink the axes along which the model varies least, and return whether there were any.

    The trust region, a ball, then covers more of those axes.
    """
    variations, largest, has_changed = model.workspace[0], 0.0, False
    for axis in range(len(problem.extents)):
        gradient, curvature = model.gradient[axis], model.hessian[axis, axis]
        variations[axis] = abs(gradient) + abs(curvature) * radius / 2
        is_blocked = model.position[axis] == (0 if gradient > 0 else problem.extents[axis])
        largest = max(largest, abs(curvature) * radius / 2 if is_blocked else variations[axis])
    for axis in range(len(problem.extents)):
        factor = min(_MAX_COMPRESSION, _MAX_NODE_DISTANCE * problem.extents[axis] / radius)
        if factor > 1 and _MAX_VARIATION_RATIO * variations[axis] < largest:
            problem.extents[axis] /= factor
            for i in range(problem.point_count):
                problem.points[i, axis] /= factor
            has_changed = True
    return has_changed


@compile_inline
def _compute_depth(problem: Problem, value: float) -> float:
    """Return the geometric mean of the amounts by which worse samples exceed `value`."""
    log_sum, sample_count = 0.0, 0
    for i in range(problem.point_count):
        excess = problem.evaluations[i]["value"] - value
        if problem.evaluations[i]["is_sample"] and excess > 0:
            log_sum += math.log(excess)
            sample_count += 1
    return math.exp(log_sum / sample_count) if sample_count else 0.0


@compile_inline
def _propose_local_point(
    problem: Problem, search: Search, model: LocalModel, indices: Array
) -> bool:
    """Propose a design node or the model's minimiser. Return False if the search has ended."""
    centre, step = problem.evaluations[search["centre"]], problem.points[problem.point_count]
    can_compress = centre["radius"] > _MIN_COMPRESSION_RADIUS
    while centre["radius"] > _MIN_RADIUS:
        point_count, unit = _gather_neighbours(problem, search["centre"], model, indices)
        fit_model(model, point_count, centre["radius"])
        if _propose_design_node(problem, search, model):
            return True
        if can_compress and _compress_slow_axes(problem, model, centre["radius"]):
            can_compress = False
            continue
        decrease = unit * minimise_model(model, problem.extents, centre["radius"], step)
        length = 0.0
        for axis in range(len(step)):
            length += step[axis] ** 2
            _set_coordinate(problem, search["centre"], axis, step[axis])
        length = math.sqrt(length) / centre["radius"]
        if unit == 0:  # A plateau.
            centre["radius"] = _MIN_RADIUS
            return False
        if not search["is_refining"]:
            excess = centre["value"] - problem.evaluations[search["best"]]["value"]
            if decrease <= _COARSE_TOLERANCE * _compute_depth(problem, centre["value"]):
                return False
            if length < _MAX_INTERIOR_STEP and _ABANDON_FACTOR * decrease < excess:
                return False
        if length > _MIN_STEP and centre["value"] - decrease < centre["value"]:
            search["predicted_decrease"] = decrease
            return True
        centre["radius"] *= _SHORT_STEP_CONTRACTION
    return False


@compile_inline
def _propose_probe(problem: Problem, search: Search) -> None:
    """Propose the midpoint of the centre and the nearest better point."""
    centre = search["centre"]
    other = problem.evaluations[centre]["better_index"]
    for axis in range(len(problem.extents)):
        _set_coordinate(problem, centre, axis, _compute_offset(problem, other, centre, axis) / 2)
    search["is_probing"] = True


@compile_inline
def _record_probe(problem: Problem, search: Search) -> None:
    """Cancel the search unless the probe is a barrier, which no quasiconvex objective has."""
    centre = problem.evaluations[search["centre"]]
    search["is_probing"] = False
    if problem.evaluations[problem.point_count - 1]["value"] > centre["value"]:
        search["is_multimodal"] = True
    else:
        centre["radius"], search["centre"] = _MIN_RADIUS, _NO_SEARCH


@compile_inline
def _propose_sample(problem: Problem, search: Search, samples: Array) -> None:
    for axis in range(len(problem.extents)):
        sample = samples[search["sample_count"], axis]
        problem.points[problem.point_count, axis] = sample * problem.extents[axis]
    problem.evaluations[problem.point_count]["is_sample"] = True
    search["sample_count"] += 1


@compile_inline
def _propose_point(
    problem: Problem, search: Search, model: LocalModel, indices: Array, samples: Array
) -> None:
    """Continue the current search, or else start another, or else take a space-filling sample.

    The best point is refined to convergence in the last evaluations, and before any new sample
    unless the objective is known to be multimodal.
    """
    remaining_count = len(problem.points) - problem.point_count
    reserved_count = _REFINEMENT_EVALUATIONS * len(problem.extents)
    is_final = remaining_count <= reserved_count + _REFINEMENT_FRACTION * len(problem.points)
    while True:
        has_converged = 0 < problem.evaluations[search["best"]]["radius"] <= _MIN_RADIUS
        if is_final and not has_converged:
            search["has_failed"] &= search["centre"] == search["best"]
            search["centre"], search["is_refining"] = search["best"], True
        elif search["centre"] == _NO_SEARCH:
            search["centre"] = _select_start(problem)
            search["has_failed"], search["is_refining"] = False, False
            if search["centre"] == _NO_SEARCH:
                if has_converged or search["is_multimodal"]:
                    return _propose_sample(problem, search, samples)
                search["centre"], search["is_refining"] = search["best"], True
            elif search["centre"] != search["best"] and not search["is_multimodal"]:
                return _propose_probe(problem, search)
        if problem.evaluations[search["centre"]]["radius"] == 0:
            radius = _compute_initial_radius(problem, search["centre"])
            problem.evaluations[search["centre"]]["radius"] = radius
        if _propose_local_point(problem, search, model, indices):
            return None
        search["centre"] = _NO_SEARCH


@compile_kernel
def propose_points(
    start: int,
    stop: int,
    points: Array,
    evaluations: Array,
    searches: Array,
    extents: Array,
    is_periodic: Array,
    samples: Array,
    count: int,
) -> None:
    """Write `points[n, count]` for each problem n, given its first `count` evaluations."""
    dimension = points.shape[2]
    term_count = dimension * (dimension + 3) // 2
    max_point_count = min(_POINTS_PER_TERM * term_count, _MAX_MODEL_POINTS + 2 * dimension)
    model, indices = allocate_model(max_point_count, dimension), np.empty(max_point_count, np.int64)
    for n in range(start, stop):
        problem = Problem(points[n], evaluations[n], extents[n], is_periodic, count)
        search = searches[n]
        if search["recorded_count"] == 0:
            search["centre"] = _NO_SEARCH
        _record_evaluations(problem, search)
        if search["is_probing"]:
            _record_probe(problem, search)
        elif search["centre"] != _NO_SEARCH:
            _update_trust_region(problem, search)
        _propose_point(problem, search, model, indices, samples)
