"""The fixed-point arithmetic of integer LSTMs, rounded step for step as LiteRT and NNAPI do.

An LSTM feeds its roundings back, so a formula that is only as accurate would drift from theirs.
"""

import math
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from ulna.graph import INT32, INT64, Array, Element, Value
from ulna.ops.contraction import MatMul
from ulna.ops.elementwise import Clamp, Convert, Reinterpret, add, multiply, shift_right
from ulna.ops.indexing import Gather
from ulna.ops.reduction import Reduce

#: The largest 16-bit fraction, which stands for 1.
ONE = np.int64(2**15 - 1)


def plain(x: Value) -> Value:
    """The stored integers, with no quantisation."""
    return Reinterpret(Element(x.dtype))(x)


def centred(x: Value) -> Value:
    """The stored integers less their zero point, in 64 bits."""
    return add(Convert()(plain(x), into=INT64), -x.element.zero_point(x.rank))


def stored(x: Value, element: Element) -> Value:
    """Undoes `centred`, and saturates."""
    limits = np.iinfo(element.dtype)
    codes = Clamp(limits.min, limits.max)(add(x, element.zero_point()))
    return Reinterpret(element)(Convert()(codes, into=Element(element.dtype)))


def saturated(x: Value) -> Value:
    return Clamp(-(2**15), 2**15 - 1)(x)


def dense(x: Value, weights: Value, bias: Value | None, scales: Array) -> Value:
    """`x @ weights.T + bias` in steps of `scales`. The weights' zero point must be 0."""
    total = Convert()(MatMul(transposed=True)(plain(x), plain(weights), into=INT32), into=INT64)
    start = multiply(Reduce("sum")(centred(weights), -1), -x.element.zero_point())
    start = add(start, Convert()(bias, into=INT64)) if bias else start
    return scaled(add(total, start), weights.element.scale() * x.element.scale() / scales)


def shifted(x: Value, bits: ArrayLike) -> Value:
    """`x / 2**bits`, with ties away from zero."""
    count = np.asarray(bits, np.int64)
    below_zero = multiply(shift_right(x, np.int64(63)), np.minimum(count, 1))
    return shift_right(add(add(x, below_zero), (1 << count) >> 1), count)


def scaled(x: Value, factor: Array) -> Value:
    """`x * factor`, as a rounded product with a 31-bit fraction and then a rounded shift."""
    fraction, exponent = np.frexp(factor.astype(np.float64))
    multiplier = np.floor(fraction * 2**31 + 0.5).astype(np.int64)
    left, right = exponent.clip(0, 30).astype(np.int64), (-exponent).clip(0, 62)
    product = add(multiply(x, multiplier), 1 << 30 - left)
    return shifted(shift_right(product, 31 - left), right)


def sigmoid(x: Value) -> Value:
    """From 12 fractional bits to 15."""
    return _look_up(_sigmoids(), x)


def tanh(x: Value, integer_bits: int = 3) -> Value:
    """From `15 - integer_bits` fractional bits to 15."""
    return _look_up(_tanhs(integer_bits), x)


def _look_up(table: Array, x: Value) -> Value:
    return Convert()(Gather(0)(table, add(x, np.int64(2**15))), into=INT64)


_EVERY = np.arange(-(2**15), 2**15)


@cache
def _sigmoids() -> Array:
    above = np.minimum(_two_over_one_plus(_exp(-np.abs(_EVERY), 3)) * 2, ONE)
    return np.asarray(np.select([_EVERY > 0, _EVERY < 0], [above, ONE - above], 2**14), np.int16)


@cache
def _tanhs(integer_bits: int) -> Array:
    size = (_two_over_one_plus(_exp(-np.abs(_EVERY), integer_bits + 1)) - 2**13) * 4
    return np.asarray(np.sign(_EVERY) * np.minimum(size, ONE), np.int16)


def _times(a: Array | int, b: Array | int) -> Array:
    return np.asarray(np.right_shift(np.multiply(a, b) + 2**14, 15))


def _halved(x: Array, bits: int) -> Array:
    return np.asarray(x + (1 << bits - 1) - (x < 0) >> bits)


def _exp(x: Array, integer_bits: int) -> Array:
    """Of x up to 0: a series for the part within a quarter, and a factor for each higher bit."""
    quarter = 1 << 13 - integer_bits
    within = (x & quarter - 1) - quarter
    t = (within << integer_bits) + 2**12
    square, eighth = _times(t, t), round(math.exp(-1 / 8) * 2**15)
    higher = _times(_halved(_times(square, square), 2) + _times(square, t), round(2**15 / 3))
    result = np.minimum(eighth + _times(eighth, t + _halved(higher + square, 1)), ONE)
    for bit in range(integer_bits + 2):
        factor = round(math.exp(-(2.0 ** (bit - 2))) * 2**15)
        result = np.where(within - x & quarter << bit, _times(result, factor), result)
    return np.where(x == 0, ONE, result)


def _two_over_one_plus(x: Array) -> Array:
    """With 13 fractional bits, by three steps of Newton's method."""
    half = x + ONE + 1 >> 1
    guess = round(48 / 17 * 2**13) + _times(half, round(-32 / 17 * 2**13))
    for _ in range(3):
        guess = guess + _times(guess, 2**13 - _times(half, guess)) * 4
    return guess
