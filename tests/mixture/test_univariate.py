import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import log_ndtr, logsumexp

from hermix import GaussianMixture

TAILS = np.array([1e-300, 1e-100, 1e-15, 1e-9, 1e-3, 0.1, 0.3, 0.5])
NORMAL = GaussianMixture([1], [0], [1])


def draw_hostile_mixture(rng):
    count, unit = rng.choice([1, 2, 3, 10, 100]), 10 ** rng.uniform(-100, 100)
    weights = 10 ** rng.uniform(-rng.choice([0, 3, 40]), 0, count)
    weights[1:] *= rng.random(count - 1) > 0.1
    deviations = 10 ** (rng.choice([0, 1, 8]) * rng.uniform(-1, 1, count))
    means = rng.choice([0, 1e6]) + rng.choice([0, 1, 30, 1e6]) * rng.normal(size=count)
    return GaussianMixture(weights, unit * means, (unit * deviations) ** 2)


def compute_log_tail(g, points, sign):
    """Return the log-probability below `points` if `sign` is 1, and above them if it is -1."""
    z = (points[:, None] - g.means[:, 0]) / np.sqrt(g.covariances[:, 0, 0])
    with np.errstate(divide="ignore"):
        return logsumexp(np.log(g.weights) + log_ndtr(sign * z), axis=1)


def test_hostile_cases_are_accurate_in_both_tails():
    for seed in range(200):
        g = draw_hostile_mixture(np.random.default_rng(seed))
        for sign, probabilities in ((1, TAILS), (-1, 1 - TAILS[2:])):
            points = g.compute_quantile(probabilities)
            log_tails = np.log(np.minimum(probabilities, 1 - probabilities))
            margins = 2 * sign * np.spacing(abs(points))
            assert (compute_log_tail(g, points - margins, sign) < log_tails + 2e-12).all(), seed
            assert (compute_log_tail(g, points + margins, sign) > log_tails - 2e-12).all(), seed
            tails = np.exp(compute_log_tail(g, points, sign))
            expected, rtol, atol = (tails, 2e-12, 1e-310) if sign > 0 else (1 - tails, 0, 1e-14)
            assert_allclose(g.compute_cdf(points), expected, rtol, atol)


def test_batch_matches_scipy_and_broadcasts():
    rng = np.random.default_rng(0)
    means, deviations = rng.normal(size=(4, 2)), rng.uniform(0.5, 2, (4, 2))
    g, values = GaussianMixture([1, 3], means, deviations**2), rng.random((3, 1, 5))
    components = [stats.Normal(mu=m, sigma=s) for m, s in zip(means[2], deviations[2], strict=True)]
    expected = stats.Mixture(components, weights=[0.25, 0.75])
    assert_allclose(g.compute_cdf(values)[:, 2], expected.cdf(values[:, 0]), rtol=1e-13)
    assert_allclose(g.compute_quantile(values)[:, 2], expected.icdf(values[:, 0]), atol=1e-12)
    assert_array_equal(g.compute_quantile(0.3), g.compute_quantile([0.3])[:, 0])
    assert g.compute_cdf([]).shape == (4, 0)
    points = np.zeros(2)
    NORMAL.compute_cdf(points)
    assert not points.any()


def test_limits_are_exact():
    g = GaussianMixture([0.1] * 9 + [0], range(10), np.ones(10))
    assert_array_equal(g.compute_cdf([-np.inf, -1e300, 1e300, np.inf]), [0, 0, 1, 1])
    assert_array_equal(g.compute_quantile([0, 1]), [-np.inf, np.inf])


def test_median_between_distant_modes_balances_their_tails():
    assert GaussianMixture([1, 1], [0, 60], [1, 4]).compute_quantile(0.5) == pytest.approx(20)


@pytest.mark.parametrize(
    ("function", "argument", "message"),
    [
        (NORMAL.compute_cdf, [0, np.nan], "points must be from -inf to inf, not nan"),
        (NORMAL.compute_quantile, 95, "probabilities must be from 0 to 1, not 95"),
        (GaussianMixture([1], [[0, 0]], [np.eye(2)]).compute_cdf, 0, "marginal"),
        (GaussianMixture([1], [[0], [1]], [1]).compute_cdf, np.zeros((3, 1)), "broadcast"),
    ],
)
def test_invalid_argument_is_named(function, argument, message):
    with pytest.raises(ValueError, match=message):
        function(argument)
