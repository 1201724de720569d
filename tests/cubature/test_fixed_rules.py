import numpy as np
import pytest
from numpy.testing import assert_allclose

import hermix
import oracles
from hermix import GaussianMixture

# Between them, these put mixtures, components and nodes in the kernel's lanes.
SHAPES = [(70, 3, 2, 3), (1, 70, 1, 3), (2, 4, 3, 5), (1, 1, 1, 1), (2, 3, 8, 2), (1, 40, 2, 7)]


@pytest.mark.parametrize(("size", "count", "dimension", "order"), SHAPES)
def test_gauss_hermite_matches_the_oracle(size, count, dimension, order):
    arrays = oracles.draw_mixture(np.random.default_rng(size), count, dimension, (size,))
    expected = [
        oracles.compute_gauss_hermite_entropy(g, order) for g in oracles.unbatch_mixtures(arrays)
    ]
    assert_allclose(
        hermix.gauss_hermite_entropy(GaussianMixture(*arrays), order), expected, 0, 1e-12
    )


@pytest.mark.parametrize("size", [1, 40])
@pytest.mark.parametrize("rule", [hermix.TensorRule(3), hermix.SparseRule(2), hermix.SobolRule(64)])
@pytest.mark.parametrize("telescoped", [False, True])
def test_every_rule_matches_the_oracle(size, rule, telescoped):
    arrays = oracles.draw_mixture(np.random.default_rng(size), 4, 2, (size,))
    oracle = (
        oracles.compute_telescoped_entropy if telescoped else oracles.compute_quadrature_entropy
    )
    expected = [oracle(g, *rule.nodes_and_weights(2)) for g in oracles.unbatch_mixtures(arrays)]
    values = hermix.quadrature_entropy(GaussianMixture(*arrays), rule, telescoped=telescoped)
    assert_allclose(values, expected, 0, 1e-12)


def test_the_diagnostic_is_the_change_over_two_orders():
    arrays = oracles.draw_mixture(np.random.default_rng(0), 3, 2)
    change = oracles.compute_gauss_hermite_entropy(
        arrays, 3
    ) - oracles.compute_gauss_hermite_entropy(arrays, 5)
    assert hermix.gauss_hermite_diagnostic(GaussianMixture(*arrays), 3) == pytest.approx(
        abs(change)
    )


def test_order_400_works():
    g = GaussianMixture([1, 1], [-2, 2], [1, 1])
    assert hermix.gauss_hermite_entropy(g, 400) == pytest.approx(2.05165872694, abs=1e-10)


def test_oversized_tensor_rule_raises_value_error_with_a_hint():
    with pytest.raises(ValueError, match=r"hermix\.entropy"):
        hermix.gauss_hermite_entropy(GaussianMixture([1], np.zeros((1, 20)), [np.eye(20)]), 5)
