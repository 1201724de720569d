import signal
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hermix
import oracles
from hermix import GaussianMixture
from hermix.cubature.componentwise import adaptive, integrands
from hermix.mixture.packing import get_packed_components


def draw_overlapping_mixture(count, dimension, seed=0):
    rng = np.random.default_rng(seed)
    weights, means, covariances = oracles.draw_mixture(rng, count, dimension, separation=0.3)
    return GaussianMixture(weights, means, covariances + np.eye(dimension))


@pytest.mark.parametrize(
    ("function", "count", "dimension", "tol"),
    [
        (hermix.entropy, 2, 8, 1e-7),  # One Sobol term.
        (hermix.estimate_entropy_gradient, 30, 16, 1e-5),  # Many terms in one group.
        (hermix.estimate_entropy_gradient, 200, 3, 1e-10),  # Lattices in one group.
    ],
)
def test_long_call_handles_a_signal_within_a_second(function, count, dimension, tol):
    g = draw_overlapping_mixture(count, dimension)
    function(draw_overlapping_mixture(2, dimension), 1e-5 if dimension != 16 else 0.1)  # Compiles.
    previous_handler = signal.signal(signal.SIGPROF, signal.default_int_handler)
    start = time.process_time()
    signal.setitimer(signal.ITIMER_PROF, 0.3)
    try:
        with pytest.raises(KeyboardInterrupt), hermix.threads(1):
            function(g, tol, max_evaluations=1e13)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous_handler)
    assert time.process_time() - start < 1.3


@pytest.mark.parametrize(("dimension", "tol"), [(2, 1e-6), (5, 1e-2)])
def test_result_does_not_depend_on_where_a_kernel_returns(monkeypatch, dimension, tol):
    g = draw_overlapping_mixture(3, dimension)
    expected = hermix.estimate_entropy_gradient(g, tol)
    monkeypatch.setattr(adaptive, "_MAX_CALL_TIME_NS", 5e3)
    assert_array_equal(hermix.estimate_entropy_gradient(g, tol).covariances, expected.covariances)


@pytest.mark.parametrize("dimension", [4, 19, 40])
def test_single_precision_is_within_its_stated_rounding_error(dimension):
    p, q = (get_packed_components(draw_overlapping_mixture(4, dimension, seed)) for seed in (0, 1))
    for integrand in (
        integrands.build_entropy_integrand(p, dimension, 1e-9, 1e10),
        integrands.build_divergence_integrand(p, q, dimension, 1e-9, 1e10),
    ):
        double_terms = integrand.batch.terms.copy()
        double_terms["log_density_size"] = np.inf  # Selects double precision.
        double = integrand._replace(batch=integrand.batch._replace(terms=double_terms))
        values = [
            adaptive.integrate_to_tolerance(i, 0.03, 1e10).values for i in (integrand, double)
        ]
        rounding_error = (integrand.batch.terms["error"] - double_terms["error"]).sum()
        assert 0 < abs(values[0] - values[1]) < rounding_error


def test_pruning_is_the_same_for_nearly_singular_factors():
    weights, means, covariances = oracles.draw_mixture(
        np.random.default_rng(1), 30, 2, separation=9
    )
    factors = np.linalg.cholesky(covariances)
    mixtures = [
        GaussianMixture.from_cholesky(weights, means @ a.T, a @ factors)
        for a in (np.array([[1, 0], [0.7, 1e-8]]), np.eye(2))
    ]
    actual, expected = (
        integrands.build_entropy_integrand(get_packed_components(g), 2, 1e-4, 1e10).batch
        for g in mixtures
    )
    assert_array_equal(actual.neighbour_masks, expected.neighbour_masks)
    assert expected.terms["error"].any()
    assert_allclose(actual.terms["error"], expected.terms["error"], rtol=1e-4)


@pytest.mark.parametrize("dimension", [1, 2, 3])
@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_whole_lattice_matches_the_componentwise_entropy(covariance_type, dimension):
    g = draw_overlapping_mixture(30, dimension)
    weights = g.weights * (np.arange(30) != 0)
    covariances = g.covariances if covariance_type == "full" else g.covariances.diagonal(0, 1, 2)
    g = GaussianMixture(weights, 1e6 + 3 * g.means, covariances, covariance_type)
    estimate = hermix.entropy(g, 1e-7)
    integrand = integrands.build_entropy_integrand(get_packed_components(g), dimension, 1e-9, 1e10)
    expected = adaptive.integrate_to_tolerance(integrand, 1e-7, 1e10)
    assert estimate.method == "batched_lattice"
    assert estimate.value == pytest.approx(expected.values[0], abs=2e-7)
