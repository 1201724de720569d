import math
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import squareform

import hermix
import oracles
from hermix import GaussianMixture
from hermix.cubature import planner
from hermix.cubature.protocol import Measure
from integrators import compute_with_each_integrator

SYMMETRIC_MEASURES = [
    hermix.estimate_js_divergence,
    hermix.estimate_hellinger_distance,
    hermix.estimate_total_variation,
]


def create_integrator(name, cost, errors, calls):
    """Return an integrator whose values are its cost, with a fixed error for each index."""

    def integrate(request, form, indices):
        calls.append((name, indices.tolist(), request.max_evaluations, request.fallback_time_ns))
        return np.array([np.full(len(indices), cost), np.take(errors, indices), indices * 0 + 10])

    return SimpleNamespace(
        METHOD=name, FORM=str, estimate_cost=lambda request, form: cost, integrate=integrate
    )


def test_fallback_gets_the_pending_indices_and_the_remaining_budget(monkeypatch):
    calls = []
    integrators = [
        create_integrator("slow", 2.0, [0, 0.05, 0.9], calls),
        create_integrator("inapplicable", math.inf, [0, 0, 0], calls),
        create_integrator("fast", 1.0, [0.1, math.inf, 0.5], calls),
    ]
    monkeypatch.setattr(planner, "INTEGRATORS", integrators)
    g = GaussianMixture([1], np.zeros((3, 1, 1)), [1])
    with pytest.raises(hermix.ToleranceError, match=r"mixture\[2\]") as caught:
        planner.estimate_measure(Measure(("form",)), (g,), 0.1, 100)
    estimate = caught.value.estimate
    assert calls == [("fast", [0, 1, 2], 100, 2), ("slow", [1, 2], 90, math.inf)]
    assert estimate.method.tolist() == ["fast", "slow", "fast"]
    assert estimate.value.tolist() == [1, 2, 1]
    assert estimate.evaluation_count.tolist() == [10, 20, 20]


def test_refusal_names_its_cause():
    count = 15_000
    p = GaussianMixture(np.ones(count), np.zeros((count, 6)), 1 + np.arange(count), "spherical")
    with pytest.raises(ValueError, match=r"p and q together \(30000\) is over the limit"):
        hermix.estimate_total_variation(p, p.apply_linear_map(np.eye(6), 1))
    with pytest.raises(ValueError, match="no integrator accepts this measure"):
        planner.estimate_measure(Measure(("unknown form",)), (p,), 0.1, 100)


def test_estimate_formats_and_converts_as_its_value():
    estimate = hermix.entropy(GaussianMixture([1, 1], [[[-50], [50]], [[-1], [1]]], [1, 1]))
    assert f"{estimate:.1f}" == "[2.1 1.8]"
    assert_array_equal(np.asarray(estimate), estimate.value)
    assert estimate.method.tolist() == ["componentwise", "batched_lattice"]
    assert 0 == estimate.evaluation_count[0] < estimate.evaluation_count[1]
    single = hermix.entropy(GaussianMixture.from_samples(np.arange(1000), 2))
    assert (f"{single:.3f}", single.method) == (f"{single.value:.3f}", "sparse_lattice")


@pytest.mark.parametrize("dimension", [2, 5])
@pytest.mark.parametrize("measure", SYMMETRIC_MEASURES)
def test_symmetric_matrix_integrates_each_pair_once(monkeypatch, measure, dimension):
    g = GaussianMixture(*oracles.draw_mixture(np.random.default_rng(0), 3, dimension, (5,)))
    run_candidates, pending_counts = planner._run_candidates, []

    def count_pending(request, pending, size):
        pending_counts.append(len(pending))
        return run_candidates(request, pending, size)

    monkeypatch.setattr(planner, "_run_candidates", count_pending)
    distances = squareform(measure(g[:, None], g).value)  # It requires exact symmetry.
    assert pending_counts[0] == len(distances) == 10
    assert distances[5] == pytest.approx(float(measure(g[1], g[3])), abs=2e-3)


@pytest.mark.parametrize("count", [3, 256])
@pytest.mark.parametrize("measure", [hermix.entropy, hermix.kl_divergence, *SYMMETRIC_MEASURES])
def test_nearly_singular_factors_lose_no_accuracy(measure, count):
    means = np.random.default_rng(0).normal(size=(count, 2))

    def compute_values(matrix):
        p, q = (
            GaussianMixture.from_cholesky(
                np.ones(count), (means + shift) @ matrix.T, [matrix] * count
            )
            for shift in (0, 0.5)
        )
        return compute_with_each_integrator(
            lambda: measure(p).value - np.log(matrix[1, 1]) if is_entropy else measure(p, q)
        )

    is_entropy = measure is hermix.entropy
    expected = compute_values(np.eye(2))["planned"]
    actual = compute_values(np.array([[1, 0], [0.7, 1e-8]]))
    assert_allclose(list(actual.values()), expected, rtol=0, atol=1e-3)
