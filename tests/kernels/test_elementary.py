import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose
from scipy.special import ndtri

from hermix.kernels.runtime import elementary
from hermix.kernels.runtime.simd import LANE_COUNT, as_lanes

SIZE = 200 * LANE_COUNT
TAILS = np.geomspace(1e-10, 0.5, SIZE // 2)


@pytest.mark.parametrize(
    ("function", "oracle", "x", "rtol"),
    [
        (elementary.exp, np.exp, np.linspace(-2, 2, SIZE), 1e-15),
        (elementary.exp, np.exp, np.linspace(-600, 700, SIZE), 1e-13),  # As x is rounded.
        (elementary.log, np.log, np.geomspace(1e-300, 1e300, SIZE), 2e-15),
        (
            elementary.compute_log1p_ratio,
            lambda x: np.log1p(x) / x,
            np.linspace(1e-20, 1, SIZE),
            2e-15,
        ),
        (elementary.compute_normal_quantile, ndtri, np.r_[TAILS, 1 - TAILS], 1e-8),
    ],
)
def test_polynomials_match_the_c_library(function, oracle, x, rtol):
    @njit
    def apply_function(values):
        lanes = as_lanes(values)
        for n in range(len(lanes)):
            lanes[n] = function(lanes[n])

    values = x.reshape(-1, LANE_COUNT).copy()
    apply_function(values)
    assert_allclose(values.ravel(), oracle(x), rtol=rtol)


def test_single_precision_polynomials_match_the_c_library():
    @njit
    def apply_functions(values):
        lanes = as_lanes(values)
        for n in range(lanes.shape[1]):
            lanes[0, n], lanes[1, n] = elementary.exp(lanes[0, n]), elementary.log(lanes[1, n])
            lanes[2, n] = elementary.compute_normal_quantile(lanes[2, n])

    x = np.float32([np.linspace(-3, 3, SIZE), np.geomspace(1e-30, 1e30, SIZE), np.r_[TAILS, TAILS]])
    values = x.reshape(3, -1, LANE_COUNT).copy()
    apply_functions(values)
    expected = [np.exp(x[0], dtype=float), np.log(x[1], dtype=float), ndtri(np.float64(x[2]))]
    assert_allclose(values.reshape(3, -1), expected, rtol=1e-6, atol=3e-7)
