"""The tolerance of each estimator, on adversarial mixtures with independent references.

The error control was developed on seed 1. The docs give figures from seed 4.
"""

from functools import partial

import numpy as np
import pytest

import corpus
import hermix
from integrators import collect_error_ratios
from oracles import MixtureArrays

SEED = 2
STUDIES = {
    "entropy": (hermix.entropy, corpus.draw_entropy_case, 1e-3, 2000),
    "precise": (hermix.entropy, corpus.draw_precise_case, 1e-6, 400),
    "divergence": (hermix.kl_divergence, corpus.draw_divergence_case, 1e-3, 400),
    "information": (hermix.mutual_information, corpus.draw_information_case, 1e-3, 400),
    "tails": (hermix.kl_divergence, corpus.draw_tail_case, 1e-3, 1000),
}


def draw_case(name, index, seed=SEED):
    """Return a call, its true value and its tolerance."""
    function, draw_inputs, tol, _ = STUDIES[name]
    inputs, expected = draw_inputs(np.random.default_rng([seed, list(STUDIES).index(name), index]))
    arguments = [hermix.GaussianMixture(*a) if isinstance(a, MixtureArrays) else a for a in inputs]
    tolerance = tol * max(1, expected) if function is hermix.kl_divergence else tol
    return partial(function, *arguments, tol=tol), expected, tolerance


@pytest.mark.parametrize("fraction", [0.04, pytest.param(1, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", STUDIES)
def test_error_is_within_tolerance(name, fraction):
    cases = (draw_case(name, index) for index in range(round(fraction * STUDIES[name][-1])))
    for method, ratios in collect_error_ratios(cases).items():
        corpus.assert_error_ratios(f"{name}, {method}", ratios)
