"""The tolerance of the whitened gradients, on adversarial mixtures with independent references.

The error control was developed on seed 1. The docs give figures from seed 4.
"""

import numpy as np
import pytest

import corpus
import gradient_corpus
import hermix

pytestmark = pytest.mark.slow

SEED = 2
TOL = 1e-3
STUDIES = {
    "entropy": (hermix.estimate_entropy_gradient, gradient_corpus.draw_entropy_case, 500),
    "divergence": (hermix.estimate_kl_gradient, gradient_corpus.draw_divergence_case, 200),
}


def compute_error_ratio(name, index, seed=SEED):
    """Return the largest error in one case's value and gradients, divided by its tolerance."""
    function, draw_case, _ = STUDIES[name]
    rng = np.random.default_rng([seed, list(STUDIES).index(name), index])
    inputs, value, expected_gradients = draw_case(rng)
    mixtures = [hermix.GaussianMixture(*arrays) for arrays in inputs]
    result = function(*mixtures, tol=TOL)
    gradients = [result] if name == "entropy" else [result.p, result.q]
    errors = [result.value - value]
    for g, actual, expected in zip(mixtures, gradients, expected_gradients, strict=True):
        errors += [
            actual.log_weights - expected.log_weights,
            np.vecmat(actual.means, g.cholesky) - expected.means,
            g.cholesky.mT @ actual.covariances @ g.cholesky - expected.covariances,
        ]
    tolerance = TOL if name == "entropy" else TOL * max(1, value)
    return max(np.abs(error).max() for error in errors) / tolerance


@pytest.mark.parametrize("fraction", [0.06, pytest.param(1, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", STUDIES)
def test_gradient_error_is_within_tolerance(name, fraction):
    case_count = round(fraction * STUDIES[name][-1])
    corpus.assert_error_ratios(name, [compute_error_ratio(name, n) for n in range(case_count)])
