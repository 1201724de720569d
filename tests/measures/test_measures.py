import numpy as np
import pytest
from numpy.testing import assert_allclose

import hermix
import oracles
from hermix import (
    GaussianMixture,
    estimate_js_divergence,
    estimate_label_information,
    mutual_information,
)


@pytest.mark.parametrize(
    ("decibels", "bits"), [(-10, 0.0687433134), (0, 0.485944154), (10, 0.996756328)]
)
def test_binary_channel_capacity_matches_reference(decibels, bits):
    amplitude = 10 ** (decibels / 20)
    channel = GaussianMixture([1, 1], [-amplitude, amplitude], [1, 1])
    inputs = [GaussianMixture([1], [sign * amplitude], [1]) for sign in (-1, 1)]
    for estimate in (
        estimate_label_information(channel, tol=1e-10),
        estimate_js_divergence(*inputs, tol=1e-10),
    ):
        assert estimate.value / np.log(2) == pytest.approx(bits, abs=1e-9)


def test_js_of_equal_mixtures_is_zero_at_any_tolerance():
    g = GaussianMixture([1, 1], np.zeros((2, 4)), [1, 2], "spherical")
    assert estimate_js_divergence(g, g, tol=1e-12).value == 0


def test_label_information_of_two_equal_classes_is_js_divergence():
    rng = np.random.default_rng(1)
    p, q = (GaussianMixture(*oracles.draw_mixture(rng, count, 2, (4,))) for count in (2, 3))
    actual = estimate_label_information(hermix.combine_mixtures([p, q]), [*"ppqqq"])
    assert_allclose(actual.value, estimate_js_divergence(p, q).value, atol=2e-3)


def test_label_information_of_separated_classes_is_label_entropy():
    g = GaussianMixture([1, 2, 0, 1], [0, 50, 100, 1], [1, 1, 1, 4])
    assert estimate_label_information(g, [7, 3, 5, 7]).value == pytest.approx(np.log(2), abs=1e-3)
    assert estimate_label_information(g, [1, 1, 1, 1]).value == 0


def test_gaussian_conditional_information_follows_partial_correlation():
    arrays = oracles.draw_mixture(np.random.default_rng(2), 1, 5)
    axes = [3, 0, 1, 4]
    precision = np.linalg.inv(arrays.covariances[0][np.ix_(axes, axes)])
    expected = -np.log1p(-(precision[0, 1] ** 2) / (precision[0, 0] * precision[1, 1])) / 2
    actual = mutual_information(GaussianMixture(*arrays), [3], other=[0], given=[1, -1])
    assert actual.value == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_conditional_information_is_a_sum_of_entropies(covariance_type):
    rng = np.random.default_rng(5)
    (weights, means, *covariances), _ = oracles.draw_structured_mixture(
        rng, covariance_type, 4, 6, (3,)
    )
    separations = np.reshape([0.3, 100, 1], (3, 1, 1))
    g = GaussianMixture(weights * [1, 0, 1, 1], separations * means, *covariances)
    blocks = (1, [5, 0, 2]), (1, [1, 3, 2]), (-1, [0, 1, 2, 3, 5]), (-1, [2])
    expected = sum(sign * hermix.entropy(g.marginal(axes), 5e-4).value for sign, axes in blocks)
    actual = mutual_information(g, [5, 0], other=[1, 3], given=[2])
    assert_allclose(actual.value, expected, atol=1.5e-3)


def test_mutual_information_is_invariant_to_units_and_thread_count():
    g = GaussianMixture(*oracles.draw_mixture(np.random.default_rng(6), 3, 4, (2,), separation=1))
    rescaled = g.apply_linear_map(np.diag([1e-100, 1, 1e100, 1e50]))
    with hermix.threads(3):
        actual = mutual_information(rescaled, [0, 1]).value
    assert_allclose(actual, mutual_information(g, [0, 1]).value, atol=1e-6)


def test_measures_of_empty_batch_are_empty():
    g = GaussianMixture([1, 1], np.zeros((0, 2, 4)), [1, 2], "spherical")
    estimates = mutual_information(g, [0]), estimate_js_divergence(g, g)
    for estimate in (*estimates, estimate_label_information(g)):
        assert estimate.value.shape == (0,)


def test_mutual_information_obeys_chain_rule():
    g = GaussianMixture(*oracles.draw_mixture(np.random.default_rng(3), 4, 4, (3,)))
    first = mutual_information(g, [0], other=[2], given=[]).value
    second = mutual_information(g, [0], given=[2]).value
    assert_allclose(first + second, mutual_information(g, [0]).value, atol=3e-3)


@pytest.mark.parametrize(
    ("function", "arguments", "options", "message"),
    [
        (mutual_information, ([0], [1]), {}, r"other=\[1\]"),
        (mutual_information, ([0, 1, 2],), {}, r"proper subset of range\(3\)"),
        (mutual_information, ([0],), {"given": [1, 2]}, "coordinates with given"),
        (mutual_information, ([0],), {"other": [1], "given": [-2]}, "disjoint"),
        (mutual_information, ([0],), {"other": [3]}, "other"),
        (estimate_label_information, ([0, 1, 2],), {}, r"labels must have shape \(2,\)"),
        (estimate_label_information, ([0, None],), {}, "labels must be all numbers"),
        (estimate_js_divergence, (GaussianMixture([1], [0], [1]),), {}, r"p.dimension \(3\)"),
    ],
)
def test_invalid_argument_is_named(function, arguments, options, message):
    with pytest.raises(ValueError, match=message):
        function(GaussianMixture([1, 1], np.eye(2, 3), [1, 2], "spherical"), *arguments, **options)


@pytest.mark.parametrize(
    "measure",
    [
        lambda g, **options: mutual_information(g, [0, 1], **options),
        lambda g, **options: estimate_js_divergence(g[0], g[1], **options),
        estimate_label_information,
    ],
)
def test_unreachable_tolerance_raises(measure):
    g = GaussianMixture(*oracles.draw_mixture(np.random.default_rng(4), 3, 6, (2,), separation=0.3))
    with pytest.raises(hermix.ToleranceError):
        measure(g, tol=1e-9, max_evaluations=1e7)
