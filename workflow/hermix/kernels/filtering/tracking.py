"""The prediction and update steps of the trackers, for any state and measurement dimension."""

import numpy as np

from hermix._typing import Array
from hermix.kernels.filtering.kalman import (
    add_congruence_product,
    compute_kalman_update,
    compute_log_likelihood,
)
from hermix.kernels.gaussian.components import compute_dot_product
from hermix.kernels.runtime.jit import compile_kernel

type MixtureArrays = tuple[Array, Array, Array]
"""Weights (tracks, K), means (tracks, K, n) and covariances (tracks, K, n, n)."""


@compile_kernel
def predict_imm(
    mode_transitions: Array, transitions: Array, process_noises: Array, prior: MixtureArrays
) -> MixtureArrays:
    """Mix the modes of an interacting multiple model filter, then propagate each.

    `mode_transitions[k, j]` is the probability of mode k given the previous mode j.
    `transitions` and `process_noises` have shape (K, n, n).
    """
    prior_weights, prior_means, prior_covariances = prior
    weights, means = np.empty_like(prior_weights), np.empty_like(prior_means)
    covariances = np.empty_like(prior_covariances)
    _, mode_count, dimension = means.shape
    mixing_probabilities, mixed_mean = np.empty(mode_count), np.empty(dimension)
    mixed_covariance = np.empty((dimension, dimension))
    for track, k in np.ndindex(weights.shape):
        source_weights, source_means = prior_weights[track], prior_means[track]
        weight = weights[track, k] = compute_dot_product(mode_transitions[k], source_weights)
        for j in range(mode_count):
            joint_probability = mode_transitions[k, j] * source_weights[j]
            mixing_probabilities[j] = joint_probability / weight if weight else j == k
        for row in range(dimension):
            mixed_mean[row] = compute_dot_product(mixing_probabilities, source_means[:, row])
        for row, column in np.ndindex(mixed_covariance.shape):
            total = 0.0
            for j in range(mode_count):
                offset_product = (source_means[j, row] - mixed_mean[row]) * (
                    source_means[j, column] - mixed_mean[column]
                )
                moment = prior_covariances[track, j, row, column] + offset_product
                total += mixing_probabilities[j] * moment
            mixed_covariance[row, column] = total
            covariances[track, k, row, column] = process_noises[k, row, column]
        for row in range(dimension):
            means[track, k, row] = compute_dot_product(transitions[k, row], mixed_mean)
        add_congruence_product(transitions[k], mixed_covariance, covariances[track, k])
    return weights, means, covariances


@compile_kernel
def update_components(
    jacobians: Array, noise_covariances: Array, residuals: Array, means: Array, covariances: Array
) -> Array:
    """Apply a Kalman update to `means` and `covariances` in place, and return log-likelihoods.

    Every array has leading shape (tracks, K). A component whose residual is NaN is left
    unchanged, with log-likelihood 0.
    """
    log_likelihoods, whitened = np.zeros(residuals.shape[:2]), np.empty(residuals.shape[2])
    for track, k in np.ndindex(log_likelihoods.shape):
        residual = residuals[track, k]
        if np.isnan(residual[0]):
            continue
        innovation, gain, covariance = compute_kalman_update(
            covariances[track, k], jacobians[track, k], noise_covariances[track, k]
        )
        log_likelihoods[track, k] = compute_log_likelihood(innovation, residual, whitened)
        for row, column in np.ndindex(covariance.shape):
            covariances[track, k, row, column] = covariance[row, column]
        for row in range(len(gain)):
            means[track, k, row] += compute_dot_product(gain[row], residual)
    return log_likelihoods
