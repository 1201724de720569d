"""The information gain by nested Sobol sampling, for any sensor and detection probability P.

With φ(p) = -p log p, and P̄(z) the posterior mean of P given a measurement z, the gain is

    φ(1 - E[P]) + E[P log(p(z | x) / p(z)) - φ(1 - P)] + E[φ(P̄) - φ(P)].

The first two terms need only a sample of (x, z). The last, a Jensen gap, nests a sample of each
posterior inside a sample of z. A finite inner sample biases it low. The inner sample consists
of four independent quarters, so Richardson extrapolation over one, two and four of them removes
that bias, and the departure from the 1 / size law estimates what remains.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import entr

from hermix._parallel import run_parallel
from hermix._typing import Array
from hermix.cubature.monte_carlo.detection_nodes import STATE_COST, DetectionGain, count_min_states
from hermix.cubature.protocol import Request
from hermix.kernels.cubature.adaptive import STANDARD_ERRORS
from hermix.kernels.cubature.detection import (
    CanonicalModels,
    accumulate_jensen_gaps,
    accumulate_joint_terms,
    sample_joint,
    sample_posteriors,
)
from hermix.kernels.cubature.sobol import generate_direction_numbers
from hermix.kernels.runtime.simd import LANE_COUNT
from hermix.mixture.factors import invert_factors
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.mixture.linear_map import multiply_factors

METHOD, FORM = "nested_sampling", DetectionGain

_OUTER_POINTS = 2  # Times 1 / tol: the minimum sample of z.
_MIN_ROW_COUNT = 8
_MIN_INNER_COUNT = 16
# Where the inner sample rarely contains a detection, each doubling adds a constant to the gap. The
# remaining bias is then a few such constants, each equal to the second difference.
_SECOND_DIFFERENCE_FACTOR = 4
_FIRST_DIFFERENCE_FACTOR = 1 / 8
_BIAS_FRACTION = 0.4  # Of the tolerance.
_TYPICAL_GROWTH = 16  # The final sample, relative to the minimum.
_CHUNK_SIZE = 2**17  # Array elements per call of the function, so that its temporaries are cached.
_SAMPLE_TIME_NS, _SUM_TIME_NS = 30, 3


def estimate_cost(request: Request, form: DetectionGain) -> float:
    """Return the typical time for one action."""
    state_count = _TYPICAL_GROWTH * LANE_COUNT * sum(_count_min_rows(request.tol))
    return state_count * (STATE_COST + form.shape[-1])


def integrate(request: Request, form: DetectionGain, indices: Array) -> Array:
    """Double the sample that limits the error, until every action in `indices` is within `tol`."""
    belief, tol, max_evaluations = request.mixtures[0], request.tol, request.max_evaluations
    sampler = _GainSampler(belief, form)

    def compute_budget_fraction(joint_rows: float, nested_rows: float) -> float:
        # The nested sample needs the component densities once for each inner sample.
        density_rows = joint_rows + nested_rows / (sampler.inner_count or _MIN_INNER_COUNT)
        cost = STATE_COST * (joint_rows + nested_rows) + belief.n_components * density_rows
        return LANE_COUNT * cost / max_evaluations

    resolution = tol  # The tolerance that the minimum sample supports.
    if compute_budget_fraction(*_count_min_rows(tol)) > 1:
        while compute_budget_fraction(*_count_min_rows(resolution)) > 0.01 and resolution < 1:
            resolution *= 2
    joint_rows, nested_rows = _count_min_rows(resolution)
    sampler.extend_joint_sample(joint_rows)
    sampler.extend_nested_sample(nested_rows // _MIN_INNER_COUNT, _MIN_INNER_COUNT)
    while True:
        value, variances, bias = (array[..., indices] for array in sampler.summarise_samples())
        error = STANDARD_ERRORS * np.sqrt(variances.sum(axis=0)) + bias
        nested_rows = sampler.outer_count * sampler.inner_count
        if resolution > tol or not (error > tol).any():
            break
        worst = error.argmax()
        is_biased = bias[worst] > _BIAS_FRACTION * tol
        is_joint_limiting = not is_biased and (
            variances[0, worst] * compute_budget_fraction(0, nested_rows)
            > variances[1, worst] * compute_budget_fraction(sampler.joint_count, 0)
        )
        # Stop as soon as even an error that falls as 1 / points would need too many.
        growth = max(error[worst] / tol, 2)
        joint_growth, nested_growth = (growth, 1) if is_joint_limiting else (1, growth)
        rows = joint_growth * sampler.joint_count, nested_growth * nested_rows
        if compute_budget_fraction(*rows) > 1:
            break
        if is_biased:
            sampler.extend_nested_sample(sampler.outer_count, 2 * sampler.inner_count)
        elif is_joint_limiting:
            sampler.extend_joint_sample(2 * sampler.joint_count)
        else:
            sampler.extend_nested_sample(2 * sampler.outer_count, sampler.inner_count)
    error = np.maximum(error, resolution) if resolution > tol else error
    count = max_evaluations * compute_budget_fraction(sampler.joint_count, nested_rows)
    return np.array([value, error, np.full(len(indices), count)])


def _count_min_rows(tol: float) -> tuple[int, int]:
    """Return the minimum rows of the joint sample and of the nested sample, as powers of two."""
    point_counts = count_min_states(tol), _OUTER_POINTS / tol
    joint_rows, outer_rows = (
        2 ** math.ceil(math.log2(min(max(count / LANE_COUNT, _MIN_ROW_COUNT), 2**60)))
        for count in point_counts
    )
    return joint_rows, outer_rows * _MIN_INNER_COUNT


class _GainSampler:
    """The joint and the nested Sobol sample, as sums for each action and replicate.

    Counts are in rows: one point in each of the LANE_COUNT replicates.
    """

    def __init__(self, belief: GaussianMixture, form: DetectionGain) -> None:
        self._belief, self._form, self._model_indices = belief, form, form.model_indices
        self._models = _build_canonical_models(belief, form)
        self._measurement, self._joint = form.measurement, form.joint
        dimension = 1 + belief.dimension + form.measurement.dimension
        self._directions = generate_direction_numbers(dimension)
        self._joint_sums = np.zeros((len(self._model_indices), 2, LANE_COUNT))
        self._gap_sums = np.zeros((len(self._model_indices), 7, LANE_COUNT))
        self.joint_count = self.outer_count = self.inner_count = 0

    def extend_joint_sample(self, joint_count: int) -> None:
        """Add points of (x, z) until there are `joint_count` rows."""
        for first_row, row_count in self._iterate_chunks(self.joint_count, joint_count):
            states, measurements, (log_ratios, control) = self._sample_joint(first_row, row_count)
            x, z = self._reshape_points(states), self._reshape_points(measurements)
            if self._joint:  # p(z | x) then averages over the hypotheses that x leaves open.
                log_joint = self._joint.log_density(np.concatenate([x, z], axis=-1))
                log_ratios = (log_joint - self._belief.log_density(x)).reshape(control.shape)
            log_ratios -= control + self._measurement.log_density(z).reshape(control.shape)
            log_ratios = log_ratios.reshape(len(states), row_count, LANE_COUNT)
            arguments = log_ratios, self._model_indices, self._joint_sums
            self._accumulate_sums(accumulate_joint_terms, states, *arguments)
        self.joint_count = joint_count

    def extend_nested_sample(self, outer_count: int, inner_count: int) -> None:
        """Add rows of z until there are `outer_count`. A new `inner_count` restarts the sample."""
        if inner_count != self.inner_count:
            self._gap_sums[:], self.outer_count = 0, 0
        rows = self.outer_count * inner_count, outer_count * inner_count
        for first_row, row_count in self._iterate_chunks(*rows):
            states = self._allocate_points(self._belief.dimension, row_count)
            self._run_sampling_kernel(sample_posteriors, row_count, first_row, inner_count, states)
            arguments = first_row, inner_count, self._gap_sums
            self._accumulate_sums(accumulate_jensen_gaps, states, *arguments)
        self.outer_count, self.inner_count = outer_count, inner_count

    def summarise_samples(self) -> tuple[Array, Array, Array]:
        """Return each action's gain, the variances from the two samples, and the inner bias."""
        detection, terms = self._joint_sums.swapaxes(0, 1) / self.joint_count
        whole, halves, quarters = self._gap_sums[:, :3].swapaxes(0, 1) / self.outer_count
        first_differences = whole - halves
        second_differences = 2 * first_differences - (halves - quarters)
        gaps = whole + first_differences + second_differences / 3
        bias = _FIRST_DIFFERENCE_FACTOR * np.abs(first_differences.mean(axis=-1))
        bias += _SECOND_DIFFERENCE_FACTOR * np.abs(second_differences.mean(axis=-1))
        value = entr(1 - detection.mean(axis=-1)) + (terms + gaps).mean(axis=-1)
        replicates = np.array([entr(1 - detection) + terms, gaps])
        return value, replicates.var(axis=-1, ddof=1) / LANE_COUNT, bias

    def _iterate_chunks(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        row_size = len(self._model_indices) + len(self._models.weights) * self._belief.dimension
        step = max(_CHUNK_SIZE // (LANE_COUNT * row_size or 1), _MIN_ROW_COUNT)
        for first_row in range(start, stop, step):
            yield first_row, min(step, stop - first_row)

    def _allocate_points(self, dimension: int, row_count: int) -> Array:
        return np.empty((len(self._models.weights), dimension, row_count * LANE_COUNT))

    def _reshape_points(self, points: Array) -> Array:
        """Return a view of shape (*batch, N, dimension), in which each coordinate is contiguous."""
        return points.reshape(self._form.shape[:-1] + points.shape[1:]).mT

    def _sample_joint(self, first_row: int, row_count: int) -> tuple[Array, Array, Array]:
        states = self._allocate_points(self._belief.dimension, row_count)
        measurements = self._allocate_points(self._measurement.dimension, row_count)
        out = states, measurements, np.empty((2, len(states), states.shape[2]))
        self._run_sampling_kernel(sample_joint, row_count, first_row, out)
        return out

    def _run_sampling_kernel(
        self, kernel: Callable[..., None], row_count: int, *arguments: object
    ) -> None:
        model_count = len(self._models.weights)
        time_ns = model_count * row_count * LANE_COUNT * _SAMPLE_TIME_NS
        run_parallel(kernel, model_count, time_ns, self._models, self._directions, *arguments)

    def _accumulate_sums(
        self, kernel: Callable[..., None], states: Array, *arguments: object
    ) -> None:
        detection = self._form.compute_detection(states)
        detection = detection.reshape(len(detection), states.shape[2] // LANE_COUNT, LANE_COUNT)
        run_parallel(kernel, len(detection), detection.size * _SUM_TIME_NS, detection, *arguments)


def _build_canonical_models(belief: GaussianMixture, form: DetectionGain) -> CanonicalModels:
    """Diagonalise the sensor by the SVD of L⁻¹ H S, where L and S are Cholesky factors.

    The measured directions of the state come first, so they get the best Sobol coordinates.
    """
    inverse_noise_factor = invert_factors(form.noise_factor)
    left, gains, right = np.linalg.svd(
        inverse_noise_factor @ multiply_factors(form.jacobian, belief)
    )
    padding = [(0, 0)] * (gains.ndim - 1) + [(0, left.shape[-1] - gains.shape[-1])]
    gains = np.pad(gains, padding)
    diagonals = form.noise_factor.diagonal(axis1=-2, axis2=-1)
    log_noise_peaks = -np.log(math.sqrt(2 * math.pi) * diagonals).sum(axis=-1)
    flatten_models = form.flatten_models
    return CanonicalModels(
        weights=flatten_models(belief.weights, 0),
        means=flatten_models(belief.means, 1),
        state_axes=flatten_models(belief.cholesky @ right.mT, 2),
        gains=flatten_models(gains, 1),
        predicted=flatten_models(form.predicted, 1),
        measurement_axes=flatten_models(form.noise_factor @ left, 2),
        inverse_measurement_axes=flatten_models(left.mT @ inverse_noise_factor, 2),
        log_noise_peaks=flatten_models(log_noise_peaks, 0),
        log_measurement_peaks=flatten_models(
            log_noise_peaks - np.log1p(gains**2).sum(axis=-1) / 2, 0
        ),
    )
