"""Operators that reshape, cut, join and fill."""

import itertools

import numpy as np

from support.litert import options
from support.rows import Row, each
from support.tensors import f32, given, i32, tensor, uint8

NUMBERS = "float32 int8 uint8 int16 int32 int64"
ALL = f"{NUMBERS} float16 bool"

#: The types of each operator that is given a (2, 3, 4) tensor, and its other operands by label.
OPERANDS = {
    "BROADCAST_TO": (ALL, {"": [(5, 2, 3, 4)]}),
    "EXPAND_DIMS": (ALL, {"": [1], "last": [-1], "vector": [(0,)]}),
    "PAD": (ALL, {"": [((0, 1), (2, 0), (1, 3))], "none": [((0, 0),) * 3]}),
    "RESHAPE": (ALL, {"": [(6, 4)], "rest": [(-1, 2, 1, 2)]}),
    "REVERSE_V2": (ALL, {"": [(1,)], "negative": [(-1,)], "two": [(1, 2)]}),
    "SLICE": (
        ALL,
        {
            "": [(1, 0, 1), (1, 3, 2)],
            "rest": [(0, 1, 2), (-1, -1, 1)],
            "empty": [(0, 3, 0), (2, 0, 4)],
        },
    ),
    "TILE": (ALL, {"": [(2, 1, 3)], "none": [(1, 0, 2)]}),
    "TRANSPOSE": (ALL, {"": [(2, 0, 1)], "negative": [(0, -1, 1)]}),
}
#: Begin, end, strides and masks, for a (4, 5, 6) tensor.
STRIDED = {
    "": ((1, 0, 1), (3, 5, 6), (1, 2, 3), {}),
    "backwards": ((3, -1, 4), (0, -9, 1), (-1, -2, -3), {}),
    "excessive": ((-9, 2, 9), (9, 99, -9), (1, 1, -1), {}),
    "empty": ((2, 0, 0), (1, 5, 6), (1, 1, 1), {}),
    "short": ((1,), (3,), (1,), {}),
    "open": ((2, 2, 2), (3, 3, 3), (1, -1, 2), {"beginMask": 0b011, "endMask": 0b110}),
    "shrink": ((-1, 1, 2), (0, 4, 3), (1, 1, 1), {"shrinkAxisMask": 0b101}),
    "scalar": ((1, 2, 3), (2, 3, 4), (1, 1, 1), {"shrinkAxisMask": 0b111}),
    "shrink-open": ((2, 1), (3, 4), (1, 1), {"shrinkAxisMask": 1, "beginMask": 1}),
    "ellipsis": ((0, 1), (0, 4), (1, 2), {"ellipsisMask": 1}),
    "inner-ellipsis": ((1, 0, 2), (3, 0, 3), (1, 1, 1), {"ellipsisMask": 2, "shrinkAxisMask": 4}),
    "new-axis": ((1, 0, 1), (3, 0, 4), (1, 1, 1), {"newAxisMask": 0b010}),
    "last-new-axis": ((0, 0), (0, 0), (1, 1), {"ellipsisMask": 1, "newAxisMask": 2}),
    "offset": ((1, 2, 3), (2, 2, 2), (1, 1, 1), {"offset": True}),
    "one-step": ((2, 0), (3, 0), (1, 1), {"shrinkAxisMask": 1, "beginMask": 2, "endMask": 2}),
}


def int64(data):
    return given(data, np.int64).constant


def rearrangements():
    for name, (types, cases) in OPERANDS.items():
        for make in each(types):
            yield Row(name, "", [make(2, 3, 4), *cases[""]], make())
        for label, operands in cases.items():
            if label:
                yield Row(name, label, [f32(2, 3, 4), *operands], f32())
            yield Row(
                name, f"run-time-{label}".strip("-"), [f32(2, 3, 4), *map(given, operands)], f32()
            )
        if name in ("BROADCAST_TO", "PAD", "SLICE", "TILE"):
            yield Row(name, "", [f32(2, 3, 4), *map(int64, cases[""])], f32())
    yield Row("BROADCAST_TO", "inner", [f32(3, 1, 2, 1), (3, 4, 2, 5)], f32())
    yield Row("SLICE", "run-time-start", [f32(2, 3, 4), given((1, 0, 1)), (1, 3, 2)], f32())
    yield Row("TRANSPOSE", "rank-6", [f32(2, 3, 1, 2, 3, 2), (5, 3, 1, 0, 2, 4)], f32())
    yield Row("RESHAPE", "option", [f32(2, 3)], f32(), options("ReshapeOptions", newShape=[3, -1]))
    yield Row("RESHAPE", "old-scalar", [f32(1, 1)], f32(), options("ReshapeOptions", newShape=[0]))
    for label, axes in ("all", None), ("some", [0, -1]):
        for make in each(ALL):
            table = options("SqueezeOptions", squeezeDims=axes)
            yield Row("SQUEEZE", label, [make(1, 3, 1, 2, 1)], make(), table)
    for label, (*bounds, masks) in STRIDED.items():
        table = options("StridedSliceOptions", **masks)
        for make in each("float32" if label else ALL):
            yield Row("STRIDED_SLICE", label, [make(4, 5, 6), *bounds], make(), table)
        inputs = [f32(4, 5, 6), given(bounds[0]), given(bounds[1]), bounds[2]]
        if label != "offset":  # LiteRT crashes on that one.
            yield Row("STRIDED_SLICE", f"run-time-{label}".strip("-"), inputs, f32(), table)


def paddings():
    amounts = ((0, 1), (2, 0), (1, 3))
    for make in each(ALL):
        yield Row("PADV2", "", [make(2, 3, 4), amounts, make().constant], make())
        yield Row("DILATE", "", [make(2, 3, 4), (1, 3, 2), make()], make())
        for mode, label in enumerate(("reflect", "symmetric")):
            table = options("MirrorPadOptions", mode=mode)
            yield Row("MIRROR_PAD", label, [make(2, 3, 4), amounts], make(), table)
    yield Row("PADV2", "run-time-fill", [f32(2, 3, 4), amounts, f32(1)], f32())
    yield Row("MIRROR_PAD", "whole", [f32(2, 3), given(((2, 2), (3, 3)))], f32(), table)


def joins():
    for axis in 0, 1, -1:
        for make in each(ALL if axis == 1 else "float32"):
            shapes = [np.add((2, 3, 4), np.eye(3, dtype=int)[axis] * n).tolist() for n in (0, 2, 1)]
            table = options("ConcatenationOptions", axis=axis)
            yield Row("CONCATENATION", f"{axis}", [make(*shape) for shape in shapes], make(), table)
        for make in each(NUMBERS if axis == 1 else "float32"):
            table = options("PackOptions", valuesCount=3, axis=axis)
            yield Row("PACK", f"{axis}", [make(2, 4)] * 3, make(), table)
        for make in each(ALL.replace(" int64", "") if axis == 1 else "float32"):
            table = options("UnpackOptions", num=3, axis=axis)
            yield Row("UNPACK", f"{axis}", [make(3, 3, 3)], [make()] * 3, table)
        for make in each(NUMBERS if axis == 1 else "float32"):
            table = options("SplitOptions", numSplits=3)
            yield Row("SPLIT", f"{axis}", [axis, make(3, 6, 9)], [make()] * 3, table)
            table = options("SplitVOptions", numSplits=3)
            yield Row("SPLIT_V", f"{axis}", [make(4, 6, 9), (1, -1, 2), axis], [make()] * 3, table)
    yield Row("SPLIT_V", "run-time", [f32(4, 6), given((2, 0, 4)), given(1)], [f32()] * 3, table)
    table = options("ConcatenationOptions", axis=1)
    inputs = [uint8(2, 9), uint8(2, 7, scale=0.013, zero=90)]
    yield Row("CONCATENATION", "two-scales", inputs, uint8(), table)
    yield Row("CONCATENATION", "empty", [f32(2, 0), f32(2, 3)], f32(), table)
    yield Row("PACK", "scalars", [i32(), 7], i32(), options("PackOptions", valuesCount=2))
    yield Row("UNPACK", "scalars", [i32(2)], [i32()] * 2, options("UnpackOptions", num=2))
    for make in each(ALL):
        yield Row("DYNAMIC_UPDATE_SLICE", "", [make(4, 5), make(2, 3), given((1, 2))], make())
    for label, starts in ("clamped", given((-3, 9))), ("constant", int64((2, 1))):
        yield Row("DYNAMIC_UPDATE_SLICE", label, [f32(4, 5), f32(2, 3), starts], f32())
    yield Row("DYNAMIC_UPDATE_SLICE", "whole", [f32(4, 5), f32(4, 5), given((1, 1))], f32())


def makers():
    for make in each("float32 float16 int8 int16 int32 int64 bool"):
        yield Row("FILL", "", [(2, 3), make()], make())
    yield Row("FILL", "run-time-shape", [given((2, 3), np.int64), 1.5], f32())
    for make in each("float32 int32 int64"):
        yield Row("ZEROS_LIKE", "", [make(2, 3)], make())
    for make in each("float32 int32 int64"):
        for label, bounds in ("up", (2, 12, 3)), ("down", (9, -3, -4)), ("empty", (3, 3, 1)):
            yield Row("RANGE", label, [given(n, make().element.dtype) for n in bounds], make())
    yield Row("RANGE", "tenths", [0.0, 0.3, 0.1], f32())
    for dtype, code in (np.int32, 2), (np.int64, 4):
        table = options("ShapeOptions", outType=code)
        yield Row("SHAPE", dtype.__name__, [f32(2, 0, 3)], tensor(dtype), table)
        inputs = [given((3, 1, 1), dtype), given((4, 1), dtype)]
        yield Row("BROADCAST_ARGS", "", inputs, tensor(dtype))
    yield Row("SHAPE", "scalar", [f32()], i32(), options("ShapeOptions", outType=2))
    yield Row("RANK", "", [f32(2, 3, 1)], i32())
    for make in each(NUMBERS):
        yield Row("MATRIX_DIAG", "", [make(2, 3)], make())
        for shape in (2, 3, 5), (2, 4, 3):
            label = "wide" if shape[2] > shape[1] else "tall"
            yield Row("MATRIX_SET_DIAG", label, [make(*shape), make(2, 3)], make())


def rows():
    yield from itertools.chain(rearrangements(), paddings(), joins(), makers())
