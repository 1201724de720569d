"""The tolerance of the sensing objectives and the measures, against independent references.

They were developed on seed 1. The figures in the docs are from seed 2.
"""

import numpy as np
import pytest

import corpus
import hermix
import sensing_corpus
from oracles import MixtureArrays

SEED, TOL = 2, 1e-3
STUDIES = {
    "posterior": (hermix.expected_posterior_entropy, sensing_corpus.draw_posterior_case, 500),
    "gain": (hermix.estimate_information_gain, sensing_corpus.draw_gain_case, 200),
    "detection": (hermix.estimate_information_gain, sensing_corpus.draw_detection_case, 200),
    "js": (hermix.estimate_js_divergence, sensing_corpus.draw_js_case, 200),
    "label": (hermix.estimate_label_information, sensing_corpus.draw_label_case, 200),
    "conditional": (hermix.mutual_information, sensing_corpus.draw_conditional_case, 200),
}


def compute_error_ratio(name, index, seed=SEED):
    function, draw_case, _ = STUDIES[name]
    rng = np.random.default_rng([seed, list(STUDIES).index(name), index])
    inputs, options, expected = draw_case(rng)
    arguments = [hermix.GaussianMixture(*a) if isinstance(a, MixtureArrays) else a for a in inputs]
    return abs(float(function(*arguments, tol=TOL, **options)) - expected) / TOL


@pytest.mark.parametrize("fraction", [0.05, pytest.param(1, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", STUDIES)
def test_errors_are_within_tolerance(name, fraction):
    case_count = round(fraction * STUDIES[name][-1])
    corpus.assert_error_ratios(name, [compute_error_ratio(name, n) for n in range(case_count)])
