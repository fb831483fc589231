"""Operators that find, read and write by index."""

import itertools

import numpy as np

from support.litert import options
from support.rows import Row, each
from support.rows.movement import ALL, NUMBERS
from support.tensors import f32, given, i32, int8, per_channel, tensor


def indices(*shape, dtype=np.int32):
    return tensor(dtype, *shape).between(0, 2)


def reads():
    def gather(label, make, places, **fields):
        table = options("GatherOptions", **fields)
        return Row("GATHER", label, [make(3, 4, 5), places], make(), table)

    for make in each(ALL):
        yield gather("", make, indices(2, 4), axis=1)
        yield Row("GATHER_ND", "", [make(3, 4, 5), indices(2, 3, 2)], make())
        yield Row("EMBEDDING_LOOKUP", "", [indices(5), make(3, 2, 4)], make())
    for dtype in np.int16, np.int64:
        yield gather("", f32, indices(7, dtype=dtype))
        yield Row("GATHER_ND", "", [f32(3, 4, 5), indices(4, 3, dtype=dtype)], f32())
    yield gather("scalar", f32, 2, axis=-1)
    yield gather("none", f32, indices(0))
    yield gather("batch", f32, indices(3, 2), axis=2, batchDims=1)
    yield gather("negative-batch", f32, indices(3, 4, 2), axis=2, batchDims=-1)
    yield Row("EMBEDDING_LOOKUP", "hybrid", [indices(5), int8(3, 8, zero=0).constant], f32())
    yield Row("EMBEDDING_LOOKUP", "per-row", [indices(5), per_channel(3, 8)], f32())
    yield Row("EMBEDDING_LOOKUP", "old", [indices(5), tensor(np.uint8, 3, 8, scale=0.1)], f32())
    sparse = {
        "matrix": (((0, 0), (0, 1), (1, 0), (3, 3)), (4, 4)),
        "rank-3": (((0, 0, 0), (0, 0, 1), (1, 0, 0), (1, 2, 1)), (2, 3, 2)),
    }
    for code, combiner in enumerate(("sum", "mean", "root")):
        for label, (places, shape) in sparse.items():
            inputs = [indices(4), given(places), shape, f32(4).between(0.5, 2), f32(3, 2, 5)]
            table = options("EmbeddingLookupSparseOptions", combiner=code)
            yield Row("EMBEDDING_LOOKUP_SPARSE", f"{combiner}-{label}", inputs, f32(), table)
    for batch, time in (0, 1), (2, 0):
        for make in each("float32 uint8 int16 int32 int64"):
            table = options("ReverseSequenceOptions", batchDim=batch, seqDim=time)
            inputs = [make(4, 4, 4), given((4, 0, 3, 1), np.int64 if batch else np.int32)]
            yield Row("REVERSE_SEQUENCE", f"{batch}-{time}", inputs, make(), table)


def writes():
    for make in each("float32 int8 uint8 int32 int64 bool"):
        yield Row("SCATTER_ND", "", [given([[3], [0]]), make(2, 3), (4, 3)], make())
    yield Row("SCATTER_ND", "repeats", [indices(4, 5, 2), f32(4, 5), given((3, 4))], f32())
    table = options("SparseToDenseOptions")
    for make in each("float32 int8 uint8 int32 int64"):
        inputs = [given([[0, 1], [2, 3]]), (3, 4), make(2), make()]
        yield Row("SPARSE_TO_DENSE", "", inputs, make(), table)
    for label, places in ("scalar", given(2)), ("vector", given([1, 3], np.int64)):
        inputs = [places, given([5], places.element.dtype), f32(), f32()]
        yield Row("SPARSE_TO_DENSE", label, inputs, f32(), table)
    for axis in -1, 0, 1:
        for make in each("float32 int32 int64 plain_int8 plain_uint8 bool"):
            on, off = (given(number, make().element.dtype) for number in (5, 0))
            inputs = [i32(2, 5).between(-1, 4), 4, on, off]
            yield Row("ONE_HOT", f"{axis}", inputs, make(), options("OneHotOptions", axis=axis))
    inputs = [indices(dtype=np.int64), given(3), 1.0, -1.0]
    yield Row("ONE_HOT", "run-time-depth", inputs, f32(), options("OneHotOptions", axis=-1))
    for make in each("float32 int32"):
        ids = given([0, 0, 1, 3, 3])
        yield Row("SEGMENT_SUM", "", [make(5, 3), given([0, 0, 1, 2, 2])], make())
        yield Row("SEGMENT_SUM", "constant", [make(3), (0, 1, 1)], make())
        for name in (f"UNSORTED_SEGMENT_{kind}" for kind in ("SUM", "PROD", "MAX", "MIN")):
            yield Row(name, "gaps", [make(5, 3), ids, 5], make())
            yield Row(name, "dropped", [make(2, 2, 3), given([[1, -1], [0, 1]]), given(2)], make())


def searches():
    for make in each(NUMBERS):
        yield Row("TOPK_V2", "ties", [make(2, 3, 9).between(0, 4), 4], [make(), i32()])
    for label, count in ("all", 9), ("none", 0), ("run-time", given(2)):
        yield Row("TOPK_V2", label, [f32(9), count], [f32(), i32()])
    yield Row("TOPK_V2", "short", [f32(2, 9), given(3, np.int16)], [f32(), tensor(np.int16)])
    for make in each(NUMBERS):
        for dtype, code in (np.int32, 2), (np.int64, 4):
            x, table = make(20).between(0, 6), options("UniqueOptions", idxOutType=code)
            yield Row("UNIQUE", f"to-{dtype.__name__}", [x], [make(), tensor(dtype)], table)
    for make in each("float32 plain_int8 plain_uint8 int32 uint32 int64 bool"):
        x = given([[0, 1, 0], [3, 0, 2]], make().element.dtype)
        yield Row("WHERE", "", [x], tensor(np.int64))
    yield Row("WHERE", "none", [given([False] * 3)], tensor(np.int64))
    for make in each("float32 float64 int32 int64"):
        table = options("BucketizeOptions", boundaries=[-1.0, 0.0, 0.0, 1.5])
        yield Row("BUCKETIZE", "", [make(3, 9).between(-2, 2)], i32(), table)


def rows():
    yield from itertools.chain(reads(), writes(), searches())
