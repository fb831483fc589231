"""Elementwise operators."""

import itertools
from dataclasses import replace
from functools import partial

import numpy as np

from support.litert import options
from support.rows import Row, each, is_type
from support.tensors import f32, given, i32, int8, int16, tensor, uint8

ACTIVATIONS = {"relu": 1, "relu_n1_to_1": 2, "relu6": 3}
#: LiteRT's int16 functions interpolate between the 513 entries of a table.
INT16_TABLE = 2e-3
BROADCASTS = {
    "row": ((2, 3, 5), (5,)),
    "scalar-first": ((), (2, 3, 5)),
    "both-ways": ((2, 1, 5), (3, 1)),
    "rank-5": ((2, 1, 3, 1, 2), (1, 2, 1, 4, 2)),
}

UNARY = {
    "ABS": "float32 int8 int16 int32",
    "CEIL": "float32",
    "COS": "float32 float16",
    "ELU": "float32 int8",
    "EXP": "float32 int8 int16",
    "FLOOR": "float32 float16",
    "HARD_SWISH": "float32 int8 uint8",
    "NEG": "float32 float16 int32 int64",
    "RELU": "float32 int8 uint8 int16",
    "RELU6": "float32 int8 uint8 int16",
    "RELU_0_TO_1": "float32 int8 uint8",
    "RELU_N1_TO_1": "float32 int8 uint8",
    "ROUND": "float32 float16",
    "SIGN": "float32 float64 int32",
    "SIN": "float32 float16",
    "SQUARE": "float32",
}
ON_POSITIVES = dict.fromkeys(("LOG", "RSQRT", "SQRT"), "float32 int8 int16")
BINARY = {
    "ADD": "float32 int8 uint8 int16 int32 int64 float16",
    "BITWISE_XOR": "plain_int8 plain_uint8 plain_int16 uint16 int32 uint32",
    "LOGICAL_AND": "bool",
    "LOGICAL_OR": "bool",
    "MAXIMUM": "float32 int8 uint8 int16 int32 int64 float16",
    "MINIMUM": "float32 int8 uint8 int16 int32 int64 float16",
    "MUL": "float32 int8 uint8 int16 int32 int64 uint32 float16",
    "PRELU": "float32 int8 uint8",
    "SQUARED_DIFFERENCE": "float32 int8 int32",
    "SUB": "float32 int8 uint8 int16 int32 int64",
}
DIVISIONS = {
    "DIV": "float32 uint8 int16 int32",
    "FLOOR_DIV": "float32 plain_int8 plain_int16 int32",
    "FLOOR_MOD": "float32 plain_int8 plain_int16 int32 int64",
}
ORDERED = "float32 float16 int8 uint8 int32 int64"
COMPARISONS = {
    **dict.fromkeys(("EQUAL", "NOT_EQUAL"), f"{ORDERED} bool"),
    **dict.fromkeys(("GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"), ORDERED),
}
CASTS = "float32 float16 float64 plain_int8 plain_uint8 plain_int16 uint16 int32 uint32 int64 bool"


def rescaled(x, factor=1.7):
    """A tensor like `x`, at another scale and zero point if it has them."""
    old = x.element.quantization
    if not old:
        return x
    zero = old.zero_point and old.zero_point + 9
    return replace(x, element=tensor(x.element.dtype, scale=old.scale * factor, zero=zero).element)


def positive(x):
    if not x.element.is_integer:
        return x.between(0.2, 3)
    highest = np.iinfo(x.element.dtype).max if x.element.quantization else 9
    zero = int(x.element.zero_point())
    return x.between(zero + max((highest - zero) // 8, 1), highest)


def table_for(name, **fields):
    has_options = name in ("ADD", "SUB", "MUL", "DIV")
    return options(f"{name.capitalize()}Options", **fields) if has_options else None


def unary():
    for name, types in (UNARY | ON_POSITIVES).items():
        for make in each(types):
            x = positive(make(3, 70)) if name in ON_POSITIVES else make(3, 70)
            tabled = is_type(make, "int16") and name in ("EXP", "LOG", "RSQRT")
            out = rescaled(make(), 14 if tabled and name == "EXP" else 1.7)
            yield Row(name, "", [x], out, coarse=tabled * INT16_TABLE)
    for name, low in ("LOGISTIC", 0), ("TANH", -1):
        yield Row(name, "", [f32(3, 70).between(-9, 9)], f32())
        scale = (1 - low) / 256
        for make, lowest in (int8, -128), (uint8, 0):
            yield Row(name, "", [make(3, 70)], make(scale=scale, zero=lowest - 128 * low))
        yield Row(name, "", [int16(3, 70, scale=2**-12)], int16(scale=2**-15), coarse=INT16_TABLE)
    for make in each("float32 int8 uint8 int16"):
        for alpha in 0.2, 1.5:
            table = options("LeakyReluOptions", alpha=alpha)
            yield Row("LEAKY_RELU", f"{alpha}", [make(3, 70)], rescaled(make()), table)
    for make in each("float32 int8 uint8 int16"):
        for label in "exact", "approximate":
            table = options("GeluOptions", approximate=label == "approximate")
            yield Row("GELU", label, [make(3, 70)], rescaled(make()), table)
    for make in partial(int8, zero=0), int16:  # LiteRT negates the stored integers.
        yield Row("NEG", "", [make(99).between(-127, 127)], make())
    yield Row("ROUND", "ties", [given([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5])], f32())
    yield Row("LOGICAL_NOT", "", [tensor(bool, 3, 7)], tensor(bool))
    for low, high, bits in (-1, 1.3, 8), (0.2, 1.5, 4), (-1.5, -0.1, 16):
        table = options("FakeQuantOptions", min=low, max=high, numBits=bits)
        yield Row("FAKE_QUANT", f"{bits}-bits", [f32(3, 70)], f32(), table)
    spectrum = np.exp(np.arange(12).reshape(3, 4) * (0.1 + 1j))
    for name, real in itertools.product(("REAL", "IMAG", "COMPLEX_ABS"), ("float32", "float64")):
        yield Row(name, "", [given(spectrum, np.result_type(real, np.complex64))], tensor(real))


def binary():
    for name, types in (BINARY | DIVISIONS).items():
        second = positive if name in DIVISIONS else lambda y: y
        for make in each(types):
            y, out = make(3, 37), make()
            if name not in ("MAXIMUM", "MINIMUM"):  # These two need one scale throughout.
                y, out = rescaled(y), rescaled(out, 3)
            yield Row(name, "", [make(3, 37), second(y)], out, table_for(name))
        for make in itertools.islice(each(types), 2):
            for label, (left, right) in BROADCASTS.items():
                if name != "PRELU" or label == "row":  # Its slopes cannot enlarge the input.
                    inputs = [make(*left), second(make(*right))]
                    yield Row(name, label, inputs, make(), table_for(name))
    for name, (label, code) in itertools.product(("ADD", "SUB", "MUL", "DIV"), ACTIVATIONS.items()):
        for make in each("float32 uint8 int32"):
            inputs = [rescaled(make(3, 37), 3), positive(make(37))]
            yield Row(name, label, inputs, make(), table_for(name, fusedActivationFunction=code))
    for name in "SUB", "DIV":
        x, one = positive(f32(1, 2, 2, 3)), given([1.0]).constant
        yield Row(name, "constant-first", [one, x], f32(), table_for(name))
        yield Row(name, "constant-second", [x, one], f32(), table_for(name))
    for name, make in itertools.product(DIVISIONS, each("float32 int32")):
        yield Row(name, "negative", [make(50), make(50).between(-9, -1)], make(), table_for(name))
    # LiteRT's int8 division overflows on a numerator of exactly -1 step.
    yield Row("DIV", "", [positive(int8(99)), positive(int8(99))], int8(), table_for("DIV"))
    yield Row("PRELU", "", [int16(3, 37), int8(37, zero=0).constant], rescaled(int16(), 3))
    yield Row("POW", "", [positive(f32(3, 7)), f32(7)], f32())
    yield Row("POW", "negative-base", [f32(3, 7), given(3.0).constant], f32())
    yield Row("POW", "", [i32(3, 7).between(-5, 5), i32(7).between(0, 6)], i32())
    for make in each("float32 float16 float64"):
        yield Row("ATAN2", "", [make(3, 7), make(3, 7)], make())
    for make in each("plain_int8 plain_uint8 plain_int16 uint16 int32 uint32"):
        yield Row("RIGHT_SHIFT", "", [make(3, 7), make(7).between(0, 7)], make())
    for make in each("float32 int32"):
        yield Row("ADD_N", "", [make(3, 7)] * 3, make())


def choices():
    for name, types in COMPARISONS.items():
        for make in each(types):
            pair = [make(9, 11).between(1, 4), make(11).between(1, 4)]
            yield Row(name, "", pair, tensor(bool))
        # At a finer scale, LiteRT takes neighbouring int16 values to be equal.
        yield Row(name, "", [int16(99, scale=0.5).between(1, 4)] * 2, tensor(bool))
        yield Row(name, "scalar", [f32(1, 4, 6, 3), 0.5], tensor(bool))
        yield Row(name, "nan", [given([np.nan, 1, 2, np.inf]), 1.0], tensor(bool))
        yield Row(name, "two-scales", [int8(99), int8(99, scale=0.0313, zero=5)], tensor(bool))
    for make in each("float32 float16 int8 uint8 int16 int32 int64 bool"):
        yield Row("SELECT", "", [tensor(bool, 3, 4), make(3, 4), make(3, 4)], make())
        yield Row("SELECT_V2", "", [tensor(bool, 3, 1), make(2, 1, 4), make()], make())
    yield Row("SELECT", "rows", [tensor(bool, 4), f32(4, 4), f32(4, 4)], f32())
    yield Row("SELECT", "scalar", [tensor(bool), f32(3, 4), f32(3, 4)], f32())


def conversions():
    for make, into in itertools.product(each(CASTS), repeat=2):
        # C leaves a float that is out of the integer's range undefined.
        x = make(20) if make().element.is_integer else make(20).between(0, 100)
        yield Row("CAST", f"to-{into().element}", [x], into())
    yield Row("CAST", "negative", [f32(20).between(-100, 0)], i32())
    yield Row("CAST", "ignores-scale", [int8(20)], f32())
    yield Row("CAST", "to-complex64", [f32(20)], tensor(np.complex64))
    yield Row("CAST", "to-float32", [given([1 + 2j, -3j], np.complex64)], f32())
    for into in each("int8 uint8 int16"):
        for make in each("float32 int8 uint8 int16"):
            if is_type(make, "int16") and is_type(into, "uint8"):
                continue
            yield Row("QUANTIZE", f"to-{into().element.dtype}", [make(99)], rescaled(into()))
    yield Row("QUANTIZE", "to-int32", [int16(99)], tensor(np.int32, scale=2**-15))
    for make in each("float16 int8 uint8 int16"):
        yield Row("DEQUANTIZE", "", [make(3, 7)], f32())
    per_axis = int8(2, 3, 4, scale=[0.01, 0.1, 0.03], zero=[0, 3, -5], axis=1)
    yield Row("DEQUANTIZE", "per-axis", [per_axis], f32())
    yield Row("QUANTIZE", "per-axis", [f32(2, 3, 4)], per_axis)
    for x, into in [
        (f32(3, 4), "int32"),
        (f32(3, 4), "uint8"),
        (tensor(np.int64, 3), "int16"),
        (tensor(np.int8, 3, 4), "int32"),
        (i32(3, 2), "int64"),
        (tensor(np.uint16, 2), "uint32"),
    ]:
        yield Row("BITCAST", f"to-{into}", [x], tensor(into))


def rows():
    yield from itertools.chain(unary(), binary(), choices(), conversions())
