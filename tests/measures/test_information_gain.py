import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import entr
from scipy.stats import chi2

import hermix
import oracles
from hermix import GaussianMixture, estimate_information_gain
from hermix.cubature import planner
from hermix.cubature.monte_carlo import nested_sampling

BROAD_PRIOR = GaussianMixture([1], [0], [100])


def compute_beam_probability(states, aim=0.0):
    return 0.95 * np.exp(-((states[..., 0] - aim) ** 2) / 50)


def test_state_dependent_miss_is_informative():
    gain = estimate_information_gain(BROAD_PRIOR, [[1]], [[100]], compute_beam_probability)
    assert gain.value == pytest.approx(0.335, abs=1.5e-3)
    assert gain.error <= 1e-3


@pytest.mark.parametrize("detection", [0.7, lambda states: 0.7])
def test_constant_detection_scales_kalman_gain(detection):
    gain = estimate_information_gain(BROAD_PRIOR, [[1]], [[4]], detection)
    assert gain.value == pytest.approx(0.7 * np.log(26) / 2, abs=1e-3)


@pytest.mark.parametrize("is_shared", [False, True])
def test_gain_is_prior_less_posterior_entropy(is_shared):
    rng = np.random.default_rng(0)
    belief = GaussianMixture(*oracles.draw_mixture(rng, 4, 3))
    sensor = rng.normal(size=(2, 3) if is_shared else (4, 2, 3)), np.eye(2)
    actions = np.vstack([rng.random((2, 4)), np.zeros(4), np.ones(4)])
    expected = hermix.entropy(belief).value - hermix.expected_posterior_entropy(
        belief, *sensor, actions
    )
    assert_allclose(estimate_information_gain(belief, *sensor, actions).value, expected, atol=3e-3)


@pytest.mark.parametrize("measurement_dimension", [1, 4])
@pytest.mark.parametrize("is_shared", [False, True])
def test_constant_function_matches_constant_probability(is_shared, measurement_dimension):
    rng = np.random.default_rng(1)
    weights, means, covariances = oracles.draw_mixture(rng, 4, 3)
    belief = GaussianMixture(weights * [1, 0, 1, 1], means, covariances)
    shape = (1 if is_shared else 4, measurement_dimension, 3)
    sensor = rng.normal(size=shape), np.eye(measurement_dimension)
    expected = estimate_information_gain(belief, *sensor, 0.8).value
    actual = estimate_information_gain(belief, *sensor, lambda states: 0.8, tol=3e-3).value
    assert actual == pytest.approx(expected, abs=4e-3)


@pytest.mark.parametrize("radius", [0.02, 0.3, 1.5])
def test_circular_gate_without_measurement_gives_binary_entropy(radius):
    belief = GaussianMixture([1], [[0, 0]], [np.eye(2)])
    gain = estimate_information_gain(
        belief, [[0, 0]], [[1]], lambda states: np.vecdot(states, states) < radius**2
    )
    probability = chi2.cdf(radius**2, 2)
    assert gain.value == pytest.approx(entr(probability) + entr(1 - probability), abs=1e-3)


def test_function_broadcasts_over_beliefs_and_actions():
    beliefs = GaussianMixture([1, 2], np.reshape([[0, 9], [-4, 3]], (2, 1, 2, 1)), [[[30]], [[5]]])
    aims = np.array([-5.0, 0.0, 8.0])
    actual = estimate_information_gain(
        beliefs, [[1]], [[9]], lambda states: compute_beam_probability(states, aims[:, None])
    )
    for b, a in np.ndindex(2, 3):
        expected = estimate_information_gain(
            beliefs[b, 0],
            [[1]],
            [[9]],
            lambda states, a=a: compute_beam_probability(states, aims[a]),
        )
        assert actual.value[b, a] == pytest.approx(expected.value, abs=2e-3)


@pytest.mark.parametrize("dimension", [2, 4])
@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_gain_is_invariant_to_units(scale, dimension):
    rng = np.random.default_rng(2)
    weights, means, covariances = oracles.draw_mixture(rng, 6, dimension)
    jacobian, actions = rng.normal(size=(1, dimension)), rng.random((20, 6))
    expected, actual = (
        estimate_information_gain(
            GaussianMixture(weights, s * means, s**2 * covariances), jacobian, [[s**2]], actions
        ).value
        for s in (1, scale)
    )
    assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("is_function", [False, True])
def test_gain_is_invariant_to_an_ill_conditioned_factor(is_function, is_shared):
    means = np.random.default_rng(4).normal(size=(3, 2))
    jacobian = np.array([[1, 1]]) * (1 if is_shared else np.reshape([1, 2, 3], (3, 1, 1)))

    def estimate_gain(factor):
        inverse = np.linalg.inv(factor)
        belief = GaussianMixture.from_cholesky([1, 2, 3], means @ factor.T, [factor] * 3)
        detection = (lambda states: states @ inverse[1] > 0) if is_function else [0.9, 0.1, 0.5]
        return estimate_information_gain(belief, jacobian @ inverse, [[1]], detection, 3e-3).value

    actual = estimate_gain(np.array([[1, 0], [0.7, 1e-8]]))
    assert actual == pytest.approx(estimate_gain(np.eye(2)), abs=6e-3)


def test_gain_is_independent_of_thread_count():
    rng = np.random.default_rng(3)
    arguments = GaussianMixture(*oracles.draw_mixture(rng, 8, 4, (3, 1))), np.eye(1, 4), [[1]]
    actions, values = rng.random((5, 8)), []
    for thread_count in (1, 3):
        with hermix.threads(thread_count):
            values.append(estimate_information_gain(*arguments, actions).value)
    np.testing.assert_array_equal(*values)


@pytest.mark.parametrize("dimension", [1, 4])
@pytest.mark.parametrize("detection", [[0.2, 0.9], lambda states: states[..., 0] > 0])
def test_empty_batch_gives_empty_gain(detection, dimension):
    beliefs = GaussianMixture([1, 1], np.zeros((0, 2, dimension)), [np.eye(dimension)] * 2)
    gain = estimate_information_gain(beliefs, np.eye(1, dimension), [[1]], detection)
    assert gain.value.shape == gain.error.shape == (0,)


def test_diffuse_prior_with_precise_sensor_and_half_plane_gate():
    belief = GaussianMixture([1], [0], [1e16])
    gain = estimate_information_gain(belief, [[1]], [[1]], lambda states: states[..., 0] > 0)
    assert gain.value == pytest.approx((np.log(2) + np.log(1e8)) / 2, abs=1e-3)


@pytest.mark.parametrize(("tol", "max_evaluations"), [(1e-12, 2e10), (1e-3, 1e5)])
def test_unreachable_tolerance_raises_after_bounded_work(tol, max_evaluations):
    state_counts = []

    def count_states(states):
        state_counts.append(len(states))
        return compute_beam_probability(states)

    with pytest.raises(hermix.ToleranceError) as raised:
        estimate_information_gain(
            BROAD_PRIOR, [[1]], [[100]], count_states, tol, max_evaluations=max_evaluations
        )
    assert raised.value.estimate.value == pytest.approx(0.335, abs=0.02)
    assert sum(state_counts) <= max(max_evaluations / 200, 5000)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda states: states[..., 0], "from 0 to 1"),
        (lambda states: np.full(len(states), np.nan), "from 0 to 1, not nan"),
        (lambda states: states > 0, r"must return shape \(\.\.\., 32\)"),
        (lambda states: None, "real numbers"),
    ],
)
def test_invalid_function_result_is_named(function, message):
    with pytest.raises(ValueError, match=f"detection_probability.*{message}"):
        estimate_information_gain(BROAD_PRIOR, [[1]], [[1]], function)


@pytest.mark.parametrize("dimension", [1, 2])
def test_binned_and_nested_sampling_agree(dimension, monkeypatch):
    rng = np.random.default_rng(5)
    belief = GaussianMixture(*oracles.draw_mixture(rng, 4, 3))
    edges, sensor = np.array([[-1], [0.5]]), (rng.normal(size=(dimension, 3)), np.eye(dimension))
    arguments = belief, *sensor, lambda states: 0.9 * (states[..., 0] > edges), 3e-3
    binned = estimate_information_gain(*arguments)
    monkeypatch.setattr(planner, "INTEGRATORS", [nested_sampling])
    nested = estimate_information_gain(*arguments)
    assert (binned.method[0], nested.method[0]) == ("binned_sampling", "nested_sampling")
    assert (np.abs(binned.value - nested.value) <= binned.error + nested.error).all()


def test_hard_gate_on_a_kernel_density_belief_is_within_the_default_budget():
    samples = np.random.default_rng(0).normal(size=(1000, 2))
    belief = GaussianMixture.from_samples(np.concatenate([samples, -samples]), 0.3)
    # The belief is symmetric and the measurement is useless, so the gate alone gives one bit.
    gain = estimate_information_gain(belief, np.zeros((1, 2)), [[1]], lambda x: x[..., 0] > 0)
    assert gain.value == pytest.approx(np.log(2), abs=1e-3)
