import itertools

import numpy as np
import pytest
from scipy import stats

from hermix import SobolRule, SparseRule, TensorRule


@pytest.mark.parametrize("rule", [TensorRule(3), SparseRule(2)])
def test_moments_to_degree_five_are_exact(rule):
    nodes, weights = rule.nodes_and_weights(3)
    for powers in itertools.product(range(6), repeat=3):
        if sum(powers) <= 5:
            expected = np.prod([stats.norm.moment(n) for n in powers])
            assert weights @ (nodes**powers).prod(axis=1) == pytest.approx(expected, abs=1e-12)


def test_sobol_rule_is_more_accurate_than_monte_carlo():
    nodes, weights = SobolRule(4096).nodes_and_weights(3)
    assert weights @ np.cos(nodes.sum(axis=1)) == pytest.approx(np.exp(-1.5), abs=2e-3)


def test_chunks_cover_the_whole_rule():
    chunks = list(TensorRule(5).generate_chunks(9))
    assert len(chunks) > 1
    assert sum(chunk.rows[:, -1] @ chunk.rows[:, 0] ** 4 for chunk in chunks) == pytest.approx(3)


@pytest.mark.parametrize(("rule", "size"), [(TensorRule, 0), (TensorRule, 2.5), (SobolRule, 100)])
def test_invalid_size_raises_value_error(rule, size):
    with pytest.raises(ValueError, match="must be"):
        rule(size)
