"""The Kalman update, shared by the trackers and the fixed-rule expected posterior entropy."""

import numpy as np

from hermix._typing import Array
from hermix.kernels.gaussian.components import compute_dot_product, factorise_component, whiten_axis
from hermix.kernels.gaussian.layout import LOG_PEAK, get_cholesky_entry, get_full_row_length
from hermix.kernels.runtime.jit import compile_inline, compile_subroutine


@compile_inline
def add_congruence_product(outer: Array, inner: Array, out: Array) -> None:
    """Add outer · inner · outerᵀ to `out`, for a symmetric `inner`."""
    for i in range(len(outer)):
        for a in range(len(inner)):
            left_product = compute_dot_product(outer[i], inner[a])
            for j in range(len(outer)):
                out[i, j] += left_product * outer[j, a]


@compile_subroutine
def compute_kalman_update(
    covariance: Array, jacobian: Array, noise: Array
) -> tuple[Array, Array, Array]:
    """Return the innovation's Gaussian as a packed row, the gain and the posterior covariance."""
    measurement_dimension, state_dimension = jacobian.shape
    innovation_covariance = noise.copy()
    add_congruence_product(jacobian, covariance, innovation_covariance)
    innovation = np.zeros(get_full_row_length(measurement_dimension))
    factorise_component(1.0, innovation_covariance, innovation)

    gain = np.empty((state_dimension, measurement_dimension))
    identity_minus_kh = np.empty((state_dimension, state_dimension))
    for i in range(state_dimension):
        for a in range(measurement_dimension):
            whiten_axis(innovation, a, compute_dot_product(covariance[i], jacobian[a]), gain[i])
        for a in range(measurement_dimension - 1, -1, -1):
            for b in range(a + 1, measurement_dimension):
                factor_entry = get_cholesky_entry(innovation, measurement_dimension, b, a)
                gain[i, a] -= factor_entry * gain[i, b]
            gain[i, a] /= get_cholesky_entry(innovation, measurement_dimension, a, a)
        for j in range(state_dimension):
            identity_minus_kh[i, j] = (i == j) - compute_dot_product(gain[i], jacobian[:, j])
    # The Joseph form is a sum of positive semidefinite terms, so it has no cancellation.
    posterior_covariance = np.zeros((state_dimension, state_dimension))
    add_congruence_product(identity_minus_kh, covariance, posterior_covariance)
    add_congruence_product(gain, noise, posterior_covariance)
    return innovation, gain, posterior_covariance


@compile_inline
def compute_log_likelihood(innovation: Array, residual: Array, whitened: Array) -> float:
    """Return the innovation's log-density at `residual`, using `whitened` as a workspace."""
    for a in range(len(whitened)):
        whiten_axis(innovation, a, residual[a], whitened)
    return innovation[LOG_PEAK] - 0.5 * compute_dot_product(whitened, whitened)
