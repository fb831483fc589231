"""The reduce primitive, with lanes along whichever axis is dense in memory."""

import math

from ulna.backends.cpu.function import Variable
from ulna.backends.cpu.kernel import Kernel
from ulna.backends.cpu.kernels.evaluation import (
    Locator,
    combine,
    evaluate,
    finish,
    fitting_lanes,
    locator,
    operations,
    overlapped,
)
from ulna.backends.cpu.vectors import Vector
from ulna.graph import Shape
from ulna.lower.primitives import Reduce, Step
from ulna.lower.views import merged_shape

#: Independent registers of totals, to hide the latency of combining them.
CHAINS = 4


def emit_reduce(kernel: Kernel, step: Step, core: Reduce) -> None:
    rank = len(step.out.shape)
    shape = merged_shape([*step.views, *core.views], range(rank))
    summed = range(rank, rank + len(core.extents))
    extents = merged_shape(core.views, summed) if core.views else (math.prod(core.extents),)
    native = kernel.target.lanes(core.value.dtype)
    kernel.cycles = math.prod(shape + extents) / native * (operations(core.value) + 1) / 2
    largest = max(core.views, key=lambda view: view.buffer.size, default=None)
    dense = largest and largest.reshape(shape + extents)
    if dense and dense.strides[-1] == 1 and not 0 < dense.strides[len(shape) - 1] <= 4:
        _emit_along(kernel, step, core, shape, extents, CHAINS * native)
    else:
        _emit_across(kernel, step, core, shape, extents, CHAINS * native)


def _emit_across(
    kernel: Kernel, step: Step, core: Reduce, shape: Shape, extents: Shape, most: int
) -> None:
    """Each lane reduces to an output of its own, as when pooling channels."""
    *outer, size = shape
    lanes = fitting_lanes(size, most)
    while lanes > 4 and -size % lanes > size // 4:  # Too much of the last vector would be overlap.
        lanes //= 2
    with kernel.work((*outer, -(-size // lanes))) as (*row, piece):
        place = [*row, overlapped(piece, lanes, size)]
        total = kernel.variable(kernel.number(core.start, core.value.dtype, lanes))
        for index in kernel.every(extents, unroll=9 if math.prod(extents) <= 9 else 1):
            locate = locator(kernel, shape + extents, [*place, *index], len(outer))
            _take_in(kernel, core, total, locate)
        finish(kernel, step, lanes, locator(kernel, shape, place), total.get())


def _emit_along(
    kernel: Kernel, step: Step, core: Reduce, shape: Shape, extents: Shape, most: int
) -> None:
    """The lanes share one output and are combined at the end, as for a row's softmax."""
    *outer, size = extents
    with kernel.work(shape) as place:
        result, start = kernel.number(core.start, core.value.dtype), 0
        while start < size:  # Ever narrower vectors cover the axis exactly.
            lanes = min(most, 1 << (size - start).bit_length() - 1)
            count = (size - start) // lanes
            total = kernel.variable(kernel.number(core.start, core.value.dtype, lanes))
            for *index, piece in kernel.every((*outer, count)):
                locate = locator(kernel, shape + extents, [*place, *index, piece * lanes + start])
                _take_in(kernel, core, total, locate)
            result = combine(core.combine, result, _fold_lanes(core.combine, total.get()))
            start += count * lanes
        finish(kernel, step, 1, locator(kernel, shape, place), result)


def _take_in(kernel: Kernel, core: Reduce, total: Variable, locate: Locator) -> None:
    total.set(combine(core.combine, total.get(), evaluate(kernel, core.value, total.lanes, locate)))


def _fold_lanes(operation: str, vector: Vector) -> Vector:
    while vector.lanes > 1:
        vector = combine(operation, *vector.split(vector.lanes // 2))
    return vector
