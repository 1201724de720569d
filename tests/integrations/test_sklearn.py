import numpy as np
import pandas as pd
import pytest
from scipy.special import entr

from benchmarks.known_information import DISTRIBUTIONS
from hermix.integrations.sklearn import estimate_mutual_information


def estimate_from_samples(name, seed):
    x, y, information = DISTRIBUTIONS[name](np.random.default_rng([7, seed]), 500)
    return estimate_mutual_information(x, y, rng=seed), information


@pytest.mark.parametrize(
    "name", [name for name in DISTRIBUTIONS if name not in ("sine", "parabola")]
)
def test_value_is_near_the_known_information(name):
    estimate, information = estimate_from_samples(name, seed=0)
    assert estimate.low <= estimate.value <= estimate.high
    assert abs(estimate.value - information) < (0.02 if "independent" in name else 0.15)


@pytest.mark.long
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_interval_covers_the_known_information(name):
    results = [estimate_from_samples(name, seed) for seed in range(100)]
    assert sum(e.low - 1e-9 <= information <= e.high for e, information in results) >= 90


def test_shuffled_columns_have_no_information():
    rng = np.random.default_rng(0)
    x = rng.standard_t(2, size=(500, 4))
    estimate = estimate_mutual_information(x, rng.permutation(np.exp(x.clip(max=9))), rng=0)
    assert estimate.low == 0
    assert estimate.value < 0.02
    assert 0 < estimate.high < 0.3


def test_pandas_objects_equal_their_arrays():
    rng = np.random.default_rng(0)
    labels, flags = rng.integers(3, size=300), rng.integers(2, size=300)
    values = labels + flags + rng.normal(size=300)
    frame = pd.DataFrame({"value": values, "flag": flags > 0})
    species = pd.Series(np.array(["a", "b", "c"])[labels])
    expected = estimate_mutual_information(np.c_[values, flags], labels, rng=0)
    assert expected.low > 0.1
    for target in species, species.astype("category"), list(species):
        assert estimate_mutual_information(frame, target, rng=0) == expected
    assert estimate_mutual_information(species, frame, rng=0).value == pytest.approx(expected.value)


def test_two_label_columns_give_the_information_of_their_table():
    x, y = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], [400, 100, 100, 400], axis=0).T
    expected = np.log(2) - entr([0.2, 0.8]).sum()
    assert float(estimate_mutual_information(x, y, rng=0)) == pytest.approx(expected, abs=0.003)


def test_ties_constant_columns_and_rare_classes_add_no_information():
    rng = np.random.default_rng(0)
    inflated = rng.exponential(size=(2, 500)) * (rng.random((2, 500)) < 0.4)
    rare = np.r_[np.arange(5), np.full(495, 9)].astype(str)
    for x, y in [inflated, (inflated[0], np.ones(500)), (rng.normal(size=500), rare)]:
        estimate = estimate_mutual_information(x, y, rng=0)
        assert estimate.value < 0.02
        assert estimate.low == 0


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.arange(30), np.arange(31), "x has 30 rows, but y has 31"),
        (np.arange(5), np.arange(5), "too few"),
        (np.arange(30), np.arange(30).astype(str).astype(object) + "a", "30 classes"),
        (np.ones((30, 2, 2)), np.arange(30), r"shape \(rows,\)"),
        ([], [], "x is empty"),
        (np.arange(30), np.r_[np.arange(29), np.inf], "y has 1 missing or infinite .* row 29"),
        (pd.DataFrame({"a": ["u", None] * 15}), np.arange(30), r"x\['a'\] has 15 missing"),
        (["u", None] * 15, np.arange(30), "x has 15 missing"),
        (pd.Series(range(30)), pd.Series(range(30))[::-1], "different indices"),
    ],
)
def test_errors_name_their_cause(x, y, message):
    with pytest.raises(ValueError, match=message):
        estimate_mutual_information(x, y)
