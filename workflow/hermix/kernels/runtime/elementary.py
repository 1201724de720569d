"""Elementary functions of SIMD vectors, as polynomials. The C library has only scalar ones."""

import math
from statistics import NormalDist

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from hermix.kernels.runtime.jit import compile_inline
from hermix.kernels.runtime.simd import SimdVector, broadcast_lanes, select_greater, sqrt

MIN_EXPONENT = -600.0
"""`exp` treats anything lower as this, so products of its results avoid slow subnormals."""

_LN2 = math.log(2)
_SQRT2 = math.sqrt(2)
_MANTISSA_MASK = 2**52 - 1
_ROUNDING_BIAS = (
    2.0**52 + 1023
)  # Adding it rounds to an integer, left in the low bits as an exponent.


def _truncate_series(
    series: list[float], low: float, high: float, degree: int
) -> tuple[float, ...]:
    """Return a near-minimax polynomial for `series` on [low, high], highest power first."""
    chebyshev = Polynomial(series).convert(kind=Chebyshev, domain=[low, high])
    return tuple(chebyshev.cutdeg(degree).convert(kind=Polynomial).coef[::-1].tolist())


_EXP2 = _truncate_series([_LN2**n / math.factorial(n) for n in range(18)], -0.5, 0.5, 10)
_ATANH_RATIO = _truncate_series([1 / (2 * n + 1) for n in range(20)], 0, 1 / 9, 9)


@compile_inline
def maximum(left: SimdVector, right: SimdVector) -> SimdVector:
    """Return the larger in each lane, or `right` where `left` is NaN."""
    return select_greater(left, right, left, right)


@compile_inline
def minimum(left: SimdVector, right: SimdVector) -> SimdVector:
    """Return the smaller in each lane, or `right` where `left` is NaN."""
    return select_greater(right, left, left, right)


@compile_inline
def _evaluate_polynomial(coefficients: tuple[float, ...], x: SimdVector) -> SimdVector:
    total = broadcast_lanes(coefficients[0])
    for n in range(1, len(coefficients)):
        total = total * x + coefficients[n]
    return total


@compile_inline
def exp(x: SimdVector) -> SimdVector:
    """Compute eˣ for x below 709, as accurately as the rounding of x itself allows."""
    power = maximum(x, MIN_EXPONENT) * (1 / _LN2)
    exponent_bits = power + _ROUNDING_BIAS
    return _evaluate_polynomial(_EXP2, power - (exponent_bits - _ROUNDING_BIAS)) * (
        exponent_bits << 52
    )


@compile_inline
def split_exponent(x: SimdVector) -> tuple[SimdVector, SimdVector]:
    """Return e and m in [1, 2) such that x = m · 2ᵉ, for a positive x. Zero gives e = -1023."""
    return ((x >> 52) | 2.0**52) - _ROUNDING_BIAS, (x & _MANTISSA_MASK) | 1.0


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
_QUANTILE = tuple(_QUANTILE_FIT.convert(kind=Polynomial).coef[::-1].tolist())


@compile_inline
def compute_normal_quantile(u: SimdVector) -> SimdVector:
    """Invert the standard normal distribution to 1e-9, clipped near ±6.9."""
    v = minimum(sqrt(3.0 - log(4.0 * u * (1.0 - u))), _V_HIGH)
    return (u + u - 1.0) * _evaluate_polynomial(
        _QUANTILE, (v - _V_LOW) * (2 / (_V_HIGH - _V_LOW)) - 1.0
    )
