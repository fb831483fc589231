"""Operators that combine entries along axes."""

import itertools

import numpy as np

from support.litert import options
from support.rows import Row, each
from support.rows.arithmetic import INT16_TABLE, rescaled
from support.rows.movement import NUMBERS
from support.tensors import f32, given, int8, int16, tensor, uint8

REDUCTIONS = {
    "MEAN": NUMBERS,
    "REDUCE_ALL": "bool",
    "REDUCE_ANY": "bool",
    "REDUCE_MAX": NUMBERS,
    "REDUCE_MIN": NUMBERS,
    "REDUCE_PROD": "float32 int8 int16 int32 int64",
    "SUM": NUMBERS,
}
#: LiteRT rounds a quantised product after every factor.
STEPWISE_PRODUCT = 1e-3
AXES = {
    "scalar": -1,
    "all": (0, 1, 2, 3),
    "apart": (0, 2),
    "repeated": (1, -3),
    "none": (),
    "run-time": given((3, 1)),
}


def reductions():
    for name, types in REDUCTIONS.items():
        for make, keep in itertools.product(each(types), (False, True)):
            out = make() if name in ("REDUCE_MAX", "REDUCE_MIN") else rescaled(make())
            table = options("ReducerOptions", keepDims=keep)
            coarse = STEPWISE_PRODUCT * (name == "REDUCE_PROD" and make is int16)
            yield Row(name, "keep" * keep, [make(2, 2, 2, 5), (1, 2)], out, table, coarse=coarse)
        make = next(each(types))
        for label, axes in AXES.items():
            yield Row(name, label, [make(2, 3, 2, 2), axes], make(), options("ReducerOptions"))
    for name in "SUM", "REDUCE_PROD":
        yield Row(name, "empty", [f32(2, 0), 1], f32(), options("ReducerOptions"))
    for name, (dtype, code) in itertools.product(("Max", "Min"), [(np.int32, 2), (np.int64, 4)]):
        table, name = options(f"Arg{name}Options", outputType=code), f"ARG_{name.upper()}"
        for make in each("float32 int8 uint8 int32 bool"):
            axis = given([-1 if code == 2 else 1], dtype).constant
            yield Row(name, "ties", [make(2, 7, 9).between(0, 3), axis], tensor(dtype), table)
        yield Row(name, "run-time-axis", [f32(3, 4), given(0, dtype)], tensor(dtype), table)
    for exclusive, reverse in itertools.product((False, True), repeat=2):
        label = "-".join(["exclusive"] * exclusive + ["reverse"] * reverse)
        table = options("CumsumOptions", exclusive=exclusive, reverse=reverse)
        for make in each("float32 int32 int64"):
            yield Row("CUMSUM", label, [make(2, 5, 3), 1], make(), table)
    yield Row("CUMSUM", "run-time-axis", [f32(2, 5), given(-1)], f32(), table)


def normalisations():
    shares = {
        f32: f32(),
        int8: int8(scale=1 / 256, zero=-128),
        uint8: uint8(scale=1 / 256, zero=0),
        int16: int16(scale=2**-15),
    }
    for (make, out), beta in itertools.product(shares.items(), (1.0, 2.5)):
        table, coarse = options("SoftmaxOptions", beta=beta), (make is int16) * INT16_TABLE
        yield Row("SOFTMAX", f"{beta}", [make(2, 3, 11)], out, table, coarse=coarse)
    wide = tensor(np.int16, scale=2**-16, zero=-(2**15))
    yield Row("SOFTMAX", "to-int16", [int8(3, 11)], wide, table)
    yield Row("SOFTMAX", "large", [f32(3, 11).between(-500, 500)], f32(), table)
    for make, zero in (f32, None), (int8, 127), (uint8, 255):
        out = make(scale=1 / 16, zero=zero) if zero else make()
        yield Row("LOG_SOFTMAX", "", [make(2, 3, 11)], out)
    yield Row("LOG_SOFTMAX", "large", [f32(3, 11).between(-500, 500)], f32())
    table = options("L2NormOptions")
    for make, out in (f32, f32()), (int8, int8(scale=2**-7, zero=0)), (uint8, None):
        out = out or uint8(scale=2**-7, zero=128)
        yield Row("L2_NORMALIZATION", "", [make(2, 3, 2, 11)], out, table)
        zeros = make(2, 5).between(*[make().element.zero_point()] * 2)
        yield Row("L2_NORMALIZATION", "zeros", [zeros], out, table)
    for radius, beta in (0, 1.0), (2, 0.75), (20, 0.5):
        fields = {"radius": radius, "bias": 1.5, "alpha": 0.3, "beta": beta}
        table = options("LocalResponseNormalizationOptions", **fields)
        # LiteRT's reference kernel leaves the last channel out of the window.
        x = f32(2, 2, 3, 7)
        yield Row("LOCAL_RESPONSE_NORMALIZATION", f"{radius}", [x], f32(), table, reference=False)
    lengths = {"": (4, 8), "padded": (8, 16), "cropped": (2, 4), "run-time": given((1, 8))}
    for label, sizes in lengths.items():
        yield Row("RFFT2D", label, [f32(3, 4, 8), sizes], tensor(np.complex64))


def rows():
    yield from itertools.chain(reductions(), normalisations())
