import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from hermix.seeding import create_rng
from hermix.settings.studies import Bootstrap
from hermix.studies.statistics.bootstrap import MIN_CLUSTER_COUNT, Resampler

METHODS = ["studentised", "percentile"]


def compute_interval(values, **settings):
    return Resampler(len(values), 0, Bootstrap(**settings)).compute_interval(values)


def test_percentile_interval_matches_scipy():
    values = np.random.default_rng(0).exponential(size=(40, 3))
    expected = stats.bootstrap([values], np.mean, method="percentile", n_resamples=20_000, rng=0)
    actual = compute_interval(values, method="percentile", resamples=20_000)
    assert_allclose(actual[:, 0], values.mean(axis=0))
    assert_allclose(actual[:, 1:].T, expected.confidence_interval, atol=0.015)  # Other resamples.


def test_default_interval_is_symmetric_studentised():
    values, rng = np.random.default_rng(1).lognormal(size=30), create_rng(0, "bootstrap")
    resamples = values[[rng.integers(30, size=30) for _ in range(1001)]]
    statistics = stats.ttest_1samp(resamples, values.mean(), axis=1).statistic
    radius = np.quantile(abs(statistics), 0.95) * stats.sem(values)
    expected = values.mean() + np.array([0, -radius, radius])
    assert_allclose(compute_interval(values, resamples=1001), expected)


def test_studentised_interval_covers_a_skewed_mean_more_often():
    samples, coverage = np.random.default_rng(2).exponential(size=(20, 3000)), {}
    for method in METHODS:
        _, low, high = compute_interval(samples, method=method, resamples=1000).T
        coverage[method] = np.mean((low < 1) & (high > 1))
    assert coverage["percentile"] < 0.92 < 0.93 < coverage["studentised"] < 0.96


def test_rare_event_gives_the_finite_student_interval():
    values = np.eye(50)[0]  # A third of the resamples have zero variance.
    expected = stats.t.interval(0.95, 49, values.mean(), stats.sem(values))
    assert_allclose(compute_interval(values)[1:], expected)


@pytest.mark.parametrize("method", METHODS)
def test_constant_sample_has_zero_width(method):
    assert_array_equal(compute_interval(np.full(12, 0.1), method=method), [0.1] * 3)


@pytest.mark.parametrize("method", METHODS)
def test_nan_is_omitted_and_too_few_values_give_no_interval(method):
    values = np.tile(np.arange(20.0)[:, None], 3)
    values[MIN_CLUSTER_COUNT:, 0] = values[MIN_CLUSTER_COUNT - 1 :, 1] = values[:, 2] = np.nan
    sufficient, insufficient, undefined = compute_interval(values, method=method)
    assert 0 < sufficient[1] < sufficient[0] == 4.5 < sufficient[2] < 9
    assert_array_equal([insufficient, undefined], [[4, np.nan, np.nan], [np.nan] * 3])


@pytest.mark.parametrize("method", METHODS)
def test_interval_is_equivariant_under_shift_and_scale(method):
    values = np.random.default_rng(3).exponential(size=25)
    actual = compute_interval(1e6 + 1e-3 * values, method=method)
    assert_allclose(1e3 * (actual - 1e6), compute_interval(values, method=method), atol=1e-5)
