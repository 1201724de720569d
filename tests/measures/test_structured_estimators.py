"""The bounds, the Taylor estimate and the measures, on structured mixtures."""

import tracemalloc
from dataclasses import astuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hermix
import oracles
from hermix import GaussianMixture

JACOBIAN, ACTIONS = [[1.0, -0.5]], np.array([0.9, 0.2, 0.0, 1.0])
ESTIMATORS = {
    "bounds": (lambda g: astuple(hermix.entropy_bounds(g)), 1e-11),
    "taylor": (hermix.taylor_entropy, 1e-11),
    "split taylor": (lambda g: hermix.taylor_entropy(g, splits=1), 1e-11),
    "reference": (lambda g: hermix.reference_entropy(g[0], 1e-4).value, 1e-9),
    "posterior": (lambda g: hermix.expected_posterior_entropy(g, JACOBIAN, [[1]], ACTIONS), 2e-3),
    "fixed rule": (lambda g: hermix.expected_posterior_entropy(g, JACOBIAN, [[1]], order=3), 1e-11),
    "gain": (
        lambda g: (
            hermix.estimate_information_gain(
                g, JACOBIAN, [[1]], lambda x: x[..., 1] > 0, 0.01
            ).value
        ),
        1e-3,
    ),
    "label": (lambda g: hermix.estimate_label_information(g, [0, 1, 0, 2]).value, 2e-3),
    "js": (lambda g: hermix.estimate_js_divergence(g[0], g[1]).value, 2e-3),
}


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("covariance_type", ["tied", "diag", "spherical"])
def test_structured_mixture_matches_full(covariance_type, name):
    if (covariance_type, name) == ("spherical", "split taylor"):
        pytest.skip("A sphere has no longest axis, so the split is not unique.")
    estimate, tolerance = ESTIMATORS[name]
    rng = np.random.default_rng(0)
    parameters, dense = oracles.draw_structured_mixture(rng, covariance_type, 4, 2, (2,))
    actual = estimate(GaussianMixture(*parameters))
    assert_allclose(actual, estimate(GaussianMixture(*dense)), atol=tolerance, rtol=0)


@pytest.mark.parametrize("covariance_type", ["tied", "diag", "spherical"])
def test_high_dimensional_structure_matches_full(covariance_type):
    rng = np.random.default_rng(1)
    parameters, dense = oracles.draw_structured_mixture(rng, covariance_type, 5, 40)
    parameters = (parameters[0], parameters[1] / 10, *parameters[2:])
    g, full = GaussianMixture(*parameters), GaussianMixture(*dense._replace(means=parameters[1]))
    actual, expected = hermix.entropy_bounds(g), hermix.entropy_bounds(full)
    for name in ("jensen", "bhattacharyya", "kullback_leibler", "basic", "single_gaussian"):
        assert getattr(actual, name) == pytest.approx(getattr(expected, name), abs=1e-9)
    assert hermix.entropy(g, 0.01).value - 0.01 <= actual.refined <= actual.basic
    assert hermix.taylor_entropy(g) == pytest.approx(hermix.taylor_entropy(full), abs=1e-9)


@pytest.mark.parametrize(
    "estimate",
    [
        hermix.entropy_bounds,
        lambda g: hermix.taylor_entropy(g, splits=2),
        hermix.estimate_label_information,
        lambda g: hermix.expected_posterior_entropy(
            g, np.eye(2, g.dimension), np.eye(2), np.linspace(0, 1, g.n_components)
        ),
    ],
)
def test_diagonal_mixture_allocates_no_matrix_per_component(estimate):
    rng = np.random.default_rng(2)
    arrays = np.ones(100), rng.normal(size=(100, 256)), rng.uniform(0.5, 2, (100, 256))
    g = GaussianMixture(*arrays, "diag")
    estimate(g)  # Compilation allocates too.
    tracemalloc.start()
    estimate(g)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 100 * 256**2 * 8 / 5
