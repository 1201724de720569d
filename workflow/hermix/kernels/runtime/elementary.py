"""Elementary functions of SIMD vectors, as polynomials. The C library has only scalar ones.

Each constant that depends on the precision is a pair: for double, then for single precision.
The limits in the docstrings are those of double precision.
"""

import math
from statistics import NormalDist

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from hermix.kernels.runtime.jit import compile_inline
from hermix.kernels.runtime.simd import SimdVector, select_by_precision, select_greater, sqrt

MIN_EXPONENT = -600.0
"""`exp` treats anything lower as this, so products of its results avoid slow subnormals."""

_LN2 = math.log(2)
_SQRT2 = math.sqrt(2)

# The lowest argument of `exp`; the number of mantissa bits; their mask; the first float with unit
# spacing; and a bias whose addition rounds to an integer, left in the low bits as an exponent.
_FORMATS = tuple(
    (min_exponent, bits, 2**bits - 1, 2.0**bits, 2.0**bits + bias)
    for min_exponent, bits, bias in ((MIN_EXPONENT, 52, 1023), (-60.0, 23, 127))
)


def _truncate_series(series: Chebyshev, *degrees: int) -> tuple[tuple[float, ...], ...]:
    """Return a near-minimax polynomial of each degree for `series`, highest power first."""
    return tuple(
        tuple(series.cutdeg(degree).convert(kind=Polynomial).coef[::-1].tolist())
        for degree in degrees
    )


_EXP2_SERIES = Polynomial([_LN2**n / math.factorial(n) for n in range(18)])
_EXP2 = _truncate_series(_EXP2_SERIES.convert([-0.5, 0.5], Chebyshev), 10, 5)
_ATANH_SERIES = Polynomial([1 / (2 * n + 1) for n in range(20)])
_ATANH_RATIO = _truncate_series(_ATANH_SERIES.convert([0, 1 / 9], Chebyshev), 9, 3)


@compile_inline
def maximum(left: SimdVector, right: SimdVector) -> SimdVector:
    """Return the larger in each lane, or `right` where `left` is NaN."""
    return select_greater(left, right, left, right)


@compile_inline
def minimum(left: SimdVector, right: SimdVector) -> SimdVector:
    """Return the smaller in each lane, or `right` where `left` is NaN."""
    return select_greater(right, left, left, right)


@compile_inline
def _evaluate_polynomial(pair: tuple[tuple[float, ...], ...], x: SimdVector) -> SimdVector:
    coefficients = select_by_precision(x, pair[0], pair[1])
    total = coefficients[0] * x + coefficients[1]
    for n in range(2, len(coefficients)):
        total = total * x + coefficients[n]
    return total


@compile_inline
def exp(x: SimdVector) -> SimdVector:
    """Compute eˣ for x below 709, as accurately as the rounding of x itself allows."""
    min_exponent, bit_count, _, _, bias = select_by_precision(x, _FORMATS[0], _FORMATS[1])
    power = maximum(x, min_exponent) * (1 / _LN2)
    rounded = power + bias
    return _evaluate_polynomial(_EXP2, power - (rounded - bias)) * (rounded << bit_count)


@compile_inline
def split_exponent(x: SimdVector) -> tuple[SimdVector, SimdVector]:
    """Return e and m in [1, 2) such that x = m · 2ᵉ, for a positive x. Zero gives e = -1023."""
    _, bit_count, mask, unit, bias = select_by_precision(x, _FORMATS[0], _FORMATS[1])
    return ((x >> bit_count) | unit) - bias, (x & mask) | 1.0


@compile_inline
def log(x: SimdVector) -> SimdVector:
    """Compute the logarithm of a positive number. Zero gives about -709."""
    exponent, mantissa = split_exponent(x * _SQRT2)
    s = (mantissa - _SQRT2) / (mantissa + _SQRT2)
    return exponent * _LN2 + (s + s) * _evaluate_polynomial(_ATANH_RATIO, s * s)


@compile_inline
def compute_log1p_ratio(x: SimdVector) -> SimdVector:
    """Compute log(1 + x) / x for x in [0, 1]."""
    reciprocal = 1.0 / (2.0 + x)
    s = x * reciprocal
    return (reciprocal + reciprocal) * _evaluate_polynomial(_ATANH_RATIO, s * s)


# With v = √(3 - log 4u(1 - u)), the normal quantile over 2u - 1 is smooth in v, tails included.
_V_LOW, _V_HIGH = math.sqrt(3), 5.3


def _compute_quantile_ratio(x: float) -> float:
    v = _V_LOW + (x + 1) * (_V_HIGH - _V_LOW) / 2
    span = math.sqrt(-math.expm1(3 - v * v))
    return -NormalDist().inv_cdf(math.exp(3 - v * v) / (2 + 2 * span)) / span


_QUANTILE_FIT = Chebyshev.interpolate(np.vectorize(_compute_quantile_ratio), 20)
_QUANTILE = _truncate_series(_QUANTILE_FIT, 20, 14)


@compile_inline
def compute_normal_quantile(u: SimdVector) -> SimdVector:
    """Invert the standard normal distribution to 1e-9, clipped near ±6.9."""
    v = minimum(sqrt(3.0 - log(4.0 * u * (1.0 - u))), _V_HIGH)
    return (u + u - 1.0) * _evaluate_polynomial(
        _QUANTILE, (v - _V_LOW) * (2 / (_V_HIGH - _V_LOW)) - 1.0
    )
