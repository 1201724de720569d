"""The tolerance of the sensing objectives and the measures, against independent references.

They were developed on seed 1. The figures in the docs are from seed 4.
"""

from functools import partial

import numpy as np
import pytest

import corpus
import hermix
import sensing_corpus
from integrators import collect_error_ratios
from oracles import MixtureArrays
from sensing_corpus import draw_distance_case

pytestmark = pytest.mark.slow

SEED, TOL = 2, 1e-3
STUDIES = {
    "posterior": (hermix.expected_posterior_entropy, sensing_corpus.draw_posterior_case, 500),
    "gain": (hermix.estimate_information_gain, sensing_corpus.draw_gain_case, 200),
    "detection": (hermix.estimate_information_gain, sensing_corpus.draw_detection_case, 200),
    "js": (hermix.estimate_js_divergence, sensing_corpus.draw_js_case, 200),
    "label": (hermix.estimate_label_information, sensing_corpus.draw_label_case, 200),
    "conditional": (hermix.mutual_information, sensing_corpus.draw_conditional_case, 200),
    "hellinger": (hermix.estimate_hellinger_distance, partial(draw_distance_case, power=2), 200),
    "variation": (hermix.estimate_total_variation, partial(draw_distance_case, power=1), 200),
}


def draw_case(name, index, seed=SEED):
    """Return a call, its true value and its tolerance."""
    function, draw_inputs, _ = STUDIES[name]
    rng = np.random.default_rng([seed, list(STUDIES).index(name), index])
    inputs, options, expected = draw_inputs(rng)
    arguments = [hermix.GaussianMixture(*a) if isinstance(a, MixtureArrays) else a for a in inputs]
    return partial(function, *arguments, tol=TOL, **options), expected, TOL


@pytest.mark.parametrize("fraction", [0.05, pytest.param(1, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", STUDIES)
def test_errors_are_within_tolerance(name, fraction):
    cases = (draw_case(name, index) for index in range(round(fraction * STUDIES[name][-1])))
    for method, ratios in collect_error_ratios(cases).items():
        corpus.assert_error_ratios(f"{name}, {method}", ratios)
