"""Nonlinear motion in both trackers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hermix import GaussianMixture
from hermix.tracking import GaussianSumTracker, InteractingMultipleModel

MATRICES = np.array([[[1, 2], [0, 1]], [[0.5, -1], [1, 1]]])
NOISE = np.array([[0.25, 0.5], [0.5, 1]])  # Singular.
BELIEF = GaussianMixture([[1, 3]], [[[1, 2], [-1, 0]]], [[[2, 1], [1, 3]], [[1, 0], [0, 2]]])


def create_trackers(first, second):
    return (
        GaussianSumTracker(first, NOISE, BELIEF[0]),
        InteractingMultipleModel(first, [NOISE, 2 * NOISE], [1, 1]),
        InteractingMultipleModel([first, second], NOISE, [1, 1]),
    )


def test_linear_function_equals_its_matrix():
    actual_trackers = create_trackers(lambda states: states @ MATRICES[0].T, MATRICES[1])
    for trackers in zip(actual_trackers, create_trackers(*MATRICES), strict=True):
        actual, expected = (tracker.predict(BELIEF) for tracker in trackers)
        assert_allclose(actual.weights, expected.weights)
        assert_allclose(actual.means, expected.means, atol=1e-12)
        assert_allclose(actual.covariances, expected.covariances, atol=1e-12)


def test_quadratic_motion_has_exact_mean():
    expected = BELIEF.mean**2 + BELIEF.covariance.diagonal(axis1=1, axis2=2)
    for tracker in create_trackers(np.square, np.square):
        assert_allclose(tracker.predict(BELIEF).mean, expected)


def test_sampled_motion_has_predicted_moments():
    rng = np.random.default_rng(0)
    indices = (rng.random((1, 40_000)) > 0.25).astype(int)
    offsets = np.matvec(BELIEF.cholesky[0, indices], rng.standard_normal((40_000, 2)))
    for tracker in create_trackers(*MATRICES):
        states, _ = tracker.sample_motion(BELIEF.means[0, indices] + offsets, indices, rng)
        expected = tracker.predict(BELIEF)
        assert_allclose(states.mean(axis=1), expected.mean, atol=0.08)
        assert_allclose(np.cov(states[0].T), expected.covariance[0], rtol=0.04, atol=0.1)


def test_function_of_wrong_shape_is_named():
    for tracker in create_trackers(lambda states: states[..., :1], np.square):
        with pytest.raises(ValueError, match="transition must return shape"):
            tracker.predict(BELIEF)
