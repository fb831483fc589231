"""Steps for quantised formulas that have the same bits on every backend.

A backend's own `rsqrt`, `log` and `exp` may differ from NumPy's in the last bit, which can tip a
rounding. These use only integer arithmetic and single float32 multiplies and adds, and are good
to a few parts in a million.
"""

import math
from collections.abc import Callable

import numpy as np

from ulna.graph import FLOAT32, INT32, INT64, Array, Element, Value, constant
from ulna.ops.bits import stored
from ulna.ops.elementwise import (
    Clamp,
    Convert,
    Reinterpret,
    add,
    multiply,
    round_even,
    shift_right,
    subtract,
)

_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127


def steps(x: Value, into: Element = INT32) -> Value:
    """The stored integers of a quantised tensor less their zero point, as plain integers."""
    wide = Convert()(stored(x), into=into)
    zero_point = x.element.zero_point()
    return subtract(wide, constant(zero_point, into.dtype)) if zero_point else wide


def wide_enough(bound: int) -> Element:
    """The plain integer type for sums of at most this size."""
    return INT32 if bound < 2**31 else INT64


def rsqrt(x: Value) -> Value:
    """`1 / sqrt(x)`. It is large but finite at 0."""
    # Halving the bits halves the exponent, which gives Newton's method a start within 4%.
    root = Reinterpret(FLOAT32)(subtract(0x5F3759DF, shift_right(Reinterpret(INT32)(x), 1)))
    half = multiply(x, 0.5)
    for _ in range(3):
        root = multiply(root, subtract(1.5, multiply(multiply(half, root), root)))
    return root


def log(x: Value) -> Value:
    """The natural logarithm of a positive `x`."""
    # Split off the power of 2 that leaves a mantissa between the roots of 1/2 and 2.
    bits, low = Reinterpret(INT32)(x), np.float32(math.sqrt(0.5))
    exponent = shift_right(subtract(bits, low.view(np.int32)), _MANTISSA_BITS)
    mantissa = Reinterpret(FLOAT32)(subtract(bits, multiply(exponent, 1 << _MANTISSA_BITS)))
    excess = subtract(mantissa, 1.0)
    slope = _polynomial(excess, lambda x: np.log1p(x) / x, 7, (-0.3, 0.42))
    return add(multiply(Convert()(exponent, into=FLOAT32), math.log(2)), multiply(excess, slope))


def exp(x: Value) -> Value:
    """`e ** x`, limited to the range of normal floats."""
    exponent = Clamp(2 - _EXPONENT_BIAS, _EXPONENT_BIAS)(multiply(x, math.log2(math.e)))
    whole = round_even(exponent)
    bits = multiply(add(Convert()(whole, into=INT32), _EXPONENT_BIAS), 1 << _MANTISSA_BITS)
    rest = _polynomial(subtract(exponent, whole), np.exp2, 5, (-0.5, 0.5))
    return multiply(Reinterpret(FLOAT32)(bits), rest)


def _polynomial(
    x: Value, function: Callable[[Array], Array], degree: int, domain: tuple[float, float]
) -> Value:
    """`function(x)` within `domain`, by Horner's rule on its Chebyshev interpolant."""
    series = np.polynomial.Chebyshev.interpolate(function, degree, np.array(domain, np.float64))
    *lower, highest = series.convert(kind=np.polynomial.Polynomial).coef.astype(np.float32)
    total = constant(highest)
    for coefficient in reversed(lower):
        total = add(multiply(total, x), coefficient)
    return total
