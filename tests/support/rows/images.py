"""Pooling, resizing, and the shuffles between an image's axes."""

import itertools

from support.litert import options
from support.rows import Row, each, is_type
from support.rows.layers import FUSED, GEOMETRIES, sliding
from support.rows.movement import ALL
from support.tensors import f32, given, tensor

POOLS = {
    "AVERAGE_POOL_2D": "float32 int8 uint8 int16",
    "L2_POOL_2D": "float32",
    "MAX_POOL_2D": "float32 int8 uint8 int16",
}
SIZES = {"double": (8, 12), "uneven": (7, 11), "smaller": (3, 2), "dot": (1, 1), "same": (4, 6)}
PLACES = {
    "corner": {},
    "aligned": {"alignCorners": True},
    "half-pixel": {"halfPixelCenters": True},
}
#: LiteRT's int8 and int16 interpolation rounds the ratio of the sizes to ten binary places.
FIXED_POINT_RATIO = 0.02


def pools():
    for name, types in POOLS.items():
        for make in each(types):
            for label, fields in (GEOMETRIES | FUSED).items():
                if "dilated" not in label:
                    table = sliding("Pool2DOptions", filterHeight=3, filterWidth=2, **fields)
                    yield Row(name, label, [make(2, 7, 8, 3)], make(), table)
            table = sliding("Pool2DOptions", filterHeight=5, filterWidth=5)
            yield Row(name, "all-border", [make(1, 2, 3, 3)], make(), table)
    geometry = [given(sizes, "int64").constant for sizes in ((2, 3), (1, 2), (2, 1))]
    for code, label in enumerate(("all", "any"), 5):
        table = options("ReduceWindowOptions", reduceFunction=code)
        inputs = [tensor(bool, 9, 40), label == "all", *geometry]
        yield Row("REDUCE_WINDOW", label, inputs, tensor(bool), table)
    for code, label in enumerate(("add", "multiply", "minimum", "maximum"), 1):
        for make in each("float32 int32 int64"):
            table = options("ReduceWindowOptions", reduceFunction=code)
            inputs = [make(5, 8).between(-3, 3), make().between(1, 2), *geometry]
            yield Row("REDUCE_WINDOW", label, inputs, make(), table)


def resizes():
    def bilinear(label, make, size, **fields):
        coarse = is_type(make, "int8", "int16") * FIXED_POINT_RATIO
        table = options("ResizeBilinearOptions", **fields)
        return Row("RESIZE_BILINEAR", label, [make(2, 4, 6, 3), size], make(), table, coarse=coarse)

    def nearest(label, make, size, **fields):
        table = options("ResizeNearestNeighborOptions", **fields)
        return Row("RESIZE_NEAREST_NEIGHBOR", label, [make(2, 4, 6, 3), size], make(), table)

    for resize in bilinear, nearest:
        for place, fields in PLACES.items():
            for label, size in SIZES.items():
                yield resize(f"{place}-{label}", f32, size, **fields)
            for make in each("int8 uint8 int16"):
                yield resize(place, make, (7, 11), **fields)
        yield resize("run-time-size", f32, given((5, 9)))
    yield nearest("both", f32, (7, 6), alignCorners=True, halfPixelCenters=True)


def shuffles():
    for make in each(ALL):
        inputs = [make(2, 5, 4, 3), (2, 3), ((1, 0), (0, 2))]
        yield Row("SPACE_TO_BATCH_ND", "", inputs, make())
        inputs = [make(12, 3, 2, 3), (2, 3), ((1, 0), (0, 2))]
        yield Row("BATCH_TO_SPACE_ND", "", inputs, make())
    yield Row("BATCH_TO_SPACE_ND", "crops", [f32(4, 3, 3, 1), (2, 2), ((0, 1), (0, 1))], f32())
    for name, x in ("SPACE_TO_BATCH_ND", f32(2, 4, 3)), ("BATCH_TO_SPACE_ND", f32(6, 4, 3)):
        yield Row(name, "rank-3", [x, (3,), ((1, 1),)], f32())
        yield Row(name, "run-time", [x, given((3,)), given(((2, 0),))], f32())
    for block in 1, 3:
        for make in each("float32 int8 uint8 int32 int64"):
            table = options("SpaceToDepthOptions", blockSize=block)
            yield Row("SPACE_TO_DEPTH", f"{block}", [make(2, 6, 9, 2)], make(), table)
            table = options("DepthToSpaceOptions", blockSize=block)
            yield Row("DEPTH_TO_SPACE", f"{block}", [make(2, 2, 3, 18)], make(), table)


def rows():
    yield from itertools.chain(pools(), resizes(), shuffles())
