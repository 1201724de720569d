import numpy as np
import pytest
from numpy.testing import assert_allclose

import hermix
import oracles
from hermix import GaussianMixture, expected_posterior_entropy
from hermix.measures import posterior

STANDARD_NORMAL = GaussianMixture([1], [0], [1])
LOG_2PI_E = np.log(2 * np.pi * np.e)


def draw_sensing_problem(count, measurement_dimension, state_dimension=4):
    rng = np.random.default_rng(count)
    belief = oracles.draw_mixture(rng, count, state_dimension)
    jacobians = rng.normal(size=(count, measurement_dimension, state_dimension))
    _, predicted, noises = oracles.draw_mixture(rng, count, measurement_dimension)
    return belief, jacobians, noises, predicted, rng.uniform(0.05, 0.95, (3, count))


@pytest.mark.parametrize("telescoped", [False, True])
@pytest.mark.parametrize(
    ("count", "measurement_dimension", "axes"),
    [(3, 2, [0, 1]), (5, 2, [3]), (2, 1, [2, 0, 1]), (12, 1, [1])],
)
def test_fixed_rule_matches_oracle(count, measurement_dimension, axes, telescoped):
    belief, jacobians, noises, predicted, actions = draw_sensing_problem(
        count, measurement_dimension
    )
    rule = oracles.build_tensor_rule(3, len(axes))
    oracle = (
        oracles.compute_telescoped_entropy if telescoped else oracles.compute_quadrature_entropy
    )
    expected = [
        oracles.compute_expected_posterior_entropy(
            belief, jacobians, noises, predicted, detection, axes, lambda g: oracle(g, *rule)
        )
        for detection in actions
    ]
    options = {"predicted": predicted, "coordinates": axes, "telescoped": telescoped}
    actual = expected_posterior_entropy(
        GaussianMixture(*belief), jacobians, noises, actions, **options
    )
    assert_allclose(actual, expected, atol=1e-12, rtol=0)


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("axes", [[1], [1, 0]])
def test_chain_rule_matches_converged_nested_rule(axes, is_shared):
    belief, jacobians, noises, predicted, actions = draw_sensing_problem(3, 1, 2)
    sensor = (jacobians[0], noises[0]) if is_shared else (jacobians, noises)
    arguments = GaussianMixture(*belief), *sensor, actions
    options = {"predicted": None if is_shared else predicted, "coordinates": axes}
    expected = expected_posterior_entropy(
        *arguments, order=61, measurement_order=81, telescoped=True, **options
    )
    actual = expected_posterior_entropy(*arguments, tol=1e-5, **options)
    assert_allclose(actual, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("options", [{}, {"order": 3}])
def test_one_gaussian_follows_kalman_filter(options):
    detection = np.array([[0], [0.3], [1]])
    belief = GaussianMixture([1], [5], [4])
    actual = expected_posterior_entropy(belief, [[1]], [[1]], detection, **options)
    assert_allclose(actual, (LOG_2PI_E + np.log(4) - detection[:, 0] * np.log(5)) / 2)


@pytest.mark.parametrize(
    ("variances", "detection", "expected", "tolerance"),
    [([1, 0.01], 0, 0.707, 0.01), ([1, 0.01], 1, 0.505, 0.01), ([1, 1e-4], 0.9, -0.423763, 1e-3)],
)
def test_mixed_scales_match_reference(variances, detection, expected, tolerance):
    belief = GaussianMixture([1, 1], [0, 0], variances)
    actual = expected_posterior_entropy(belief, [[1]], [[1]], detection)
    assert actual == pytest.approx(expected, abs=tolerance)


def test_measurement_reduces_entropy_by_reference_gain():
    belief = GaussianMixture([1, 1], [0, 0], [25, 0.04])
    actual = expected_posterior_entropy(belief, [[1]], [[1]], tol=1e-6)
    assert hermix.entropy(belief, 1e-6).value - actual == pytest.approx(1.12713, abs=1e-5)


def test_crossing_hypotheses_rank_actions_correctly():
    belief = GaussianMixture([1, 1], np.zeros((2, 2)), [np.diag([100, 0.01]), np.diag([0.01, 100])])
    jacobians = np.reshape([[1, 0], [0.5**0.5, 0.5**0.5]], (2, 1, 1, 2))
    actual = expected_posterior_entropy(belief, jacobians, np.reshape([0.25, 2], (2, 1, 1, 1)))
    assert_allclose(actual, [1.48, 1.89], atol=0.015)


@pytest.mark.parametrize("variance", [1e16, 1e20])
@pytest.mark.parametrize("jacobian", [[[1], [1]], [[1, 1]], [[1, 1], [1, 1]]])
@pytest.mark.parametrize("is_linearised", [False, True])
def test_diffuse_prior_with_precise_sensor_matches_closed_form(jacobian, variance, is_linearised):
    m, n = np.shape(jacobian)
    belief = GaussianMixture([1, 2], np.zeros((2, n)), [variance * np.eye(n)] * 2)
    predicted = np.zeros((2, m)) if is_linearised else None
    actual = expected_posterior_entropy(belief, jacobian, np.eye(m), predicted=predicted)
    expected = (n * (LOG_2PI_E + np.log(variance)) - np.log1p(m * n * variance)) / 2
    assert actual == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("jacobian", [[[1], [1]], [[1, 1]]])
@pytest.mark.parametrize("variance", [1e16, 1e17])
def test_fixed_rule_rejects_ill_conditioned_update(jacobian, variance):
    m, n = np.shape(jacobian)
    belief = GaussianMixture([1], np.zeros((1, n)), [variance * np.eye(n)])
    with pytest.raises(ValueError, match="ill-conditioned"):
        expected_posterior_entropy(belief, jacobian, np.eye(m), order=3)


@pytest.mark.parametrize("options", [{}, {"order": 3}])
def test_precise_sensor_on_one_axis_is_accepted(options):
    belief = GaussianMixture([1], [[0, 0]], [np.eye(2)])
    actual = expected_posterior_entropy(belief, [[1, 0]], [[1e-20]], **options)
    assert actual == pytest.approx(LOG_2PI_E + np.log(1e-10))


@pytest.mark.parametrize("options", [{}, {"order": 3}])
def test_beliefs_sensors_and_actions_broadcast(options):
    rng = np.random.default_rng(0)
    beliefs = GaussianMixture(*oracles.draw_mixture(rng, 3, 2, (2, 1, 1)))
    jacobians, actions = rng.normal(size=(3, 1, 1, 1, 2)), rng.random((4, 3))
    actual = expected_posterior_entropy(beliefs, jacobians, [[0.5]], actions, **options)
    for b, s, a in np.ndindex(2, 3, 4):
        arguments = beliefs[b, 0, 0], jacobians[s, 0, 0], [[0.5]], actions[a]
        expected = expected_posterior_entropy(*arguments, **options)
        assert actual[b, s, a] == pytest.approx(expected, abs=1e-9 if options else 1e-3)
    empty = expected_posterior_entropy(beliefs, jacobians, [[0.5]], actions[:0], **options)
    assert empty.shape == (2, 3, 0)


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize(("state_dimension", "narrow_scale"), [(1, 1), (2, 1), (2, 1e-2), (4, 1)])
def test_shared_nodes_match_separate_entropies(state_dimension, narrow_scale, is_shared):
    rng = np.random.default_rng(state_dimension)
    weights, means, covariances = oracles.draw_mixture(rng, 5, state_dimension, (2, 1))
    covariances[..., 0, :, :] *= narrow_scale**2
    beliefs = GaussianMixture(weights * [1, 1, 0, 1, 1], means + 1e6, covariances)
    jacobians = rng.normal(size=(1 if is_shared else 5, 1, state_dimension))
    actions = np.vstack([np.zeros(5), np.ones(5), np.eye(5), rng.random((294, 5))])
    actual = expected_posterior_entropy(beliefs, jacobians, [[0.1]], actions, tol=2e-3)
    for b, a in [(0, 0), (1, 1), (0, 2), (1, 4), (1, 150), (0, 300)]:
        belief, detection = beliefs[b, 0], actions[a]
        expected = 0
        for probabilities, is_detection in ((detection, True), (1 - detection, False)):
            if probability := belief.weights @ probabilities:
                g = GaussianMixture(
                    belief.weights * probabilities, belief.means, belief.covariances
                )
                expected += probability * expected_posterior_entropy(
                    g, jacobians, [[0.1]], 1 * is_detection
                )
        assert actual[b, a] == pytest.approx(expected, abs=2.5e-3)


def test_measurement_of_many_states_gets_reachable_tolerance():
    variances = np.ones((2, 300))
    variances[0, :4] = 0.1
    belief = GaussianMixture([1, 1], np.zeros((2, 300)), variances, "diag")
    actual = expected_posterior_entropy(belief, np.eye(4, 300), np.eye(4), tol=0.01)
    measured = expected_posterior_entropy(belief.marginal(range(4)), np.eye(4), np.eye(4))
    assert actual == pytest.approx(measured + 296 * LOG_2PI_E / 2, abs=0.011)


def test_large_fixed_rule_runs_in_interruptible_calls_with_the_same_value(monkeypatch):
    belief, jacobians, noises, _, actions = draw_sensing_problem(12, 1)
    arguments = GaussianMixture(*belief), jacobians, noises, actions
    expected, slot_ranges = expected_posterior_entropy(*arguments, order=3), []

    def record_slots(*arguments, kernel=posterior.accumulate_posterior_entropies):
        slot_ranges.append(arguments[-2:])
        return kernel(*arguments)

    monkeypatch.setattr(posterior, "_MAX_CALL_TIME_NS", 9e4)
    monkeypatch.setattr(posterior, "accumulate_posterior_entropies", record_slots)
    np.testing.assert_array_equal(expected_posterior_entropy(*arguments, order=3), expected)
    assert slot_ranges == [(0, 5), (5, 10), (10, 15), (15, 20), (20, 24)]


def test_unreachable_tolerance_raises_with_estimate():
    belief, jacobians, noises, _, _ = draw_sensing_problem(3, 2)
    arguments = GaussianMixture(*belief), jacobians, noises
    with pytest.raises(hermix.ToleranceError) as raised:
        expected_posterior_entropy(*arguments, tol=1e-9, max_evaluations=1e8)
    expected = expected_posterior_entropy(*arguments)
    assert raised.value.estimate.value == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"jacobian": [[1, 1]]}, "jacobian must have shape"),
        ({"noise": [[-1]]}, "noise must be symmetric"),
        ({"noise": np.eye(2)}, "noise must have shape"),
        ({"detection_probability": [[0.5], [2]]}, r"detection_probability\[1, 0\] .* not 2"),
        ({"detection_probability": [0.5, 0.6]}, "hypothesis axis of detection_probability"),
        ({"detection_probability": np.sign}, "estimate_information_gain"),
        ({"predicted": [[0, 0]]}, "predicted must have shape"),
        ({"tol": 0}, "tol"),
        ({"order": 0}, "order"),
        ({"tol": 1e-9, "telescoped": False}, "fixed rule, which has no tol"),
        ({"tol": 1e-3, "order": 3}, "fixed rule, which has no tol"),
        ({"max_evaluations": 1e9, "measurement_order": 3}, "no tol or max_evaluations"),
        ({"belief": np.eye(2)}, "belief must be"),
    ],
)
def test_invalid_argument_is_named(options, message):
    defaults = {"belief": STANDARD_NORMAL, "jacobian": [[1]], "noise": [[1]]}
    with pytest.raises(ValueError, match=message):
        expected_posterior_entropy(**defaults | options)
