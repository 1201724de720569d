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
