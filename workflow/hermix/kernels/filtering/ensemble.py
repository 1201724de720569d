"""The posterior that a plan's simulated outcomes imply for samples of a track's trajectory.

The *feature* of a revisit is the centred measurement after a detection, and 0 after a miss. The
state is regressed on the features of a plan. Detections and noise are averaged in closed form.
"""

import numpy as np

from hermix._typing import Array
from hermix.kernels.runtime.jit import compile_inline, compile_kernel
from hermix.kernels.runtime.simd import LANE_COUNT, as_lanes, sum_lanes

SAMPLE_MULTIPLE = LANE_COUNT
"""The number of samples must be a multiple of this."""

MIN_PROBABILITY = 1e-4
"""A less probable detection or miss leaves the prior."""

_MIN_SHRINKAGE = 1e-9  # Keeps a covariance positive definite despite rounding.
_MIN_RELATIVE_PIVOT = 1e-13


@compile_inline
def _average_product(left: Array, right: Array) -> float:
    """Return the mean of the product of two vectors of SIMD vectors."""
    total = left[0] * right[0]
    for tile in range(1, len(left)):
        total += left[tile] * right[tile]
    return sum_lanes(total) / (LANE_COUNT * len(left))


@compile_kernel
def estimate_posteriors(
    monomials: Array,
    checkpoints: Array,
    outcomes: tuple[Array, Array, Array],
    periods: Array,
    out: tuple[Array, Array, Array],
) -> None:
    """Fill `out` with the probabilities, means and covariances after a detection and after misses.

    `monomials`, (tracks, checkpoints, 1 + d + d², tiles, lanes), holds 1, the centred states and
    their products, after each number of revisits in `checkpoints`. `outcomes` holds the detection
    probabilities (..., samples), the measurements (..., m, samples) and the noise covariances
    (..., m, m), with leading axes (tracks, plans or 1, revisits). `out` has leading axes (tracks,
    plans, checkpoints, 2).

    Each covariance is shrunk towards the prior's by 1 / (effective sample size)².
    """
    detection_probabilities, measurements, noises = outcomes
    probabilities, means, covariances = out
    track_count, plan_count, _, _, dimension = means.shape
    _, _, revisit_count, measurement_dimension, sample_count = measurements.shape
    size, tile_count = revisit_count * measurement_dimension, sample_count // LANE_COUNT
    # The rows are the features, then one revisit's deviations, then two kinds of weights.
    rows = np.empty((size + measurement_dimension + 2, sample_count))
    row_lanes = as_lanes(rows.reshape((len(rows), tile_count, LANE_COUNT)))
    monomial_lanes, detected, missed = as_lanes(monomials), len(rows) - 2, len(rows) - 1
    factor, explained = np.empty((size, size)), np.empty((dimension, size))
    priors, moments = np.empty(monomials.shape[1:3]), np.empty((2, monomials.shape[2]))
    for track in range(track_count):
        terms = monomial_lanes[track]
        for checkpoint, k in np.ndindex(priors.shape):
            priors[checkpoint, k] = _average_product(terms[checkpoint, k], terms[checkpoint, 0])
        for plan in range(plan_count):
            rank, checkpoint = 0, 0
            for s in range(sample_count):
                rows[missed, s] = 1.0
            for t in range(revisit_count):
                p_plan = min(plan, detection_probabilities.shape[1] - 1)
                for s in range(sample_count):
                    rows[detected, s] = detection_probabilities[track, p_plan, t, s]
                probability = _average_product(row_lanes[detected], terms[0, 0])
                if probability > MIN_PROBABILITY:
                    z = measurements[track, min(plan, measurements.shape[1] - 1), t]
                    noise = noises[track, min(plan, noises.shape[1] - 1), t]
                    _append_features(
                        (rows, row_lanes), rank, (z, noise, periods), probability, factor
                    )
                    rank += measurement_dimension
                    for s in range(sample_count):
                        rows[missed, s] *= 1 - rows[detected, s]
                if t + 1 < checkpoints[checkpoint]:
                    continue
                prior, index = priors[checkpoint], (track, plan, checkpoint)
                if rank:
                    _regress_states(row_lanes, terms[checkpoint], factor, rank, explained)
                    for k in range(len(prior)):
                        moments[1, k] = _average_product(row_lanes[missed], terms[checkpoint, k])
                    mean_square = _average_product(row_lanes[missed], row_lanes[missed])
                else:
                    for k in range(len(prior)):
                        moments[1, k] = prior[k]
                    mean_square = 1.0
                for k in range(len(prior)):
                    moments[0, k] = prior[k] - moments[1, k]
                for i, j in np.ndindex(dimension, dimension):
                    for k in range(rank):
                        moments[0, 1 + dimension * (i + 1) + j] -= explained[i, k] * explained[j, k]
                for outcome in range(2):
                    probabilities[index][outcome] = moments[outcome, 0]
                    square = mean_square if outcome else 1 - 2 * moments[1, 0] + mean_square
                    posterior = means[index][outcome], covariances[index][outcome]
                    _normalise_moments(moments[outcome], prior, square, sample_count, posterior)
                checkpoint += 1


@compile_inline
def _append_features(
    workspace: tuple[Array, Array],
    rank: int,
    model: tuple[Array, Array, Array],
    probability: float,
    factor: Array,
) -> None:
    """Store one revisit's features from row `rank`, and extend their Cholesky `factor`."""
    (rows, row_lanes), (measurements, noise, periods) = workspace, model
    size, detected = len(factor), len(rows) - 2
    for a in range(len(measurements)):
        deviation, row, period, origin = size + a, rank + a, periods[a], measurements[a, 0]
        frequency = 1 / period if period else 0.0
        for s in range(rows.shape[1]):
            difference = measurements[a, s] - origin
            rows[deviation, s] = difference - period * np.rint(difference * frequency)
        mean = _average_product(row_lanes[deviation], row_lanes[detected]) / probability
        for s in range(rows.shape[1]):
            rows[deviation, s] -= mean
        for s in range(rows.shape[1]):
            rows[row, s] = rows[deviation, s] * rows[detected, s]
        for column in range(row + 1):
            if column < rank:
                covariance = _average_product(row_lanes[row], row_lanes[column])
            else:  # Within a revisit, the detection probability enters once.
                covariance = _average_product(row_lanes[row], row_lanes[size + column - rank])
                covariance += probability * noise[a, column - rank]
            value = covariance
            for k in range(column):
                value -= factor[row, k] * factor[column, k]
            if column < row:
                factor[row, column] = value / factor[column, column]
            else:
                factor[row, row] = np.sqrt(max(value, _MIN_RELATIVE_PIVOT * covariance))


@compile_inline
def _regress_states(features: Array, terms: Array, factor: Array, rank: int, out: Array) -> None:
    """Set `out` to the covariances of the states with the first `rank` whitened features."""
    for i in range(len(out)):
        for row in range(rank):
            value = _average_product(features[row], terms[1 + i])
            for k in range(row):
                value -= factor[row, k] * out[i, k]
            out[i, row] = value / factor[row, row]


@compile_inline
def _normalise_moments(
    moments: Array, prior: Array, mean_square: float, sample_count: int, out: tuple[Array, Array]
) -> None:
    """Set `out` to the mean and covariance under weights whose squares average `mean_square`."""
    (mean, covariance), scale, shrinkage = out, 0.0, 1.0
    if moments[0] > MIN_PROBABILITY:
        scale = 1 / moments[0]
        shrinkage = ((mean_square * scale**2) ** 2 - 1) / sample_count**2
        shrinkage = min(max(shrinkage, _MIN_SHRINKAGE), 1.0)
    for i in range(len(mean)):
        mean[i] = scale * moments[1 + i]
    for i in range(len(mean)):
        for j in range(len(mean)):
            k = 1 + len(mean) * (i + 1) + j
            value = scale * moments[k] - mean[i] * mean[j]
            covariance[i, j] = value + shrinkage * (prior[k] - value)
