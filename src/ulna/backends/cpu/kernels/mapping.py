"""The map primitive: an expression at every entry, with lanes along the last axis."""

import math

from ulna.backends.cpu.kernel import Kernel
from ulna.backends.cpu.kernels.evaluation import (
    finish,
    fitting_lanes,
    locator,
    operations,
    overlapped,
)
from ulna.lower.numbers import FLOAT32
from ulna.lower.primitives import Step
from ulna.lower.views import merged_shape

#: An axis of up to this many vectors is written out, to save a loop round so little work.
SHORT_AXIS = 4


def emit_map(kernel: Kernel, step: Step) -> None:
    *outer, size = shape = merged_shape(step.views)
    native, cost = kernel.target.lanes(FLOAT32), operations(step.value) + 1
    kernel.cycles = math.prod(shape) / native * cost / 2
    # Two registers of floats fill one of codes, and give a long expression two chains to overlap.
    lanes = fitting_lanes(size, native * (4 if cost < 4 else 2))
    if step.offset:
        _emit_scatter(kernel, step, shape, math.gcd(lanes, size))
        return
    count = -(-size // lanes)
    if count * cost > SHORT_AXIS * 8 or count > SHORT_AXIS:
        with kernel.work((*outer, count)) as (*row, piece):
            finish(
                kernel, step, lanes, locator(kernel, shape, [*row, overlapped(piece, lanes, size)])
            )
        return
    with kernel.work(outer) as row:
        for start in range(0, size, lanes):
            # The last vector is the narrowest that covers the rest.
            width = min(lanes, max(1 << (size - start - 1).bit_length(), min(4, lanes)))
            finish(kernel, step, width, locator(kernel, shape, [*row, min(start, size - width)]))


def _emit_scatter(kernel: Kernel, step: Step, shape: tuple[int, ...], lanes: int) -> None:
    """Each entry once and in order, on one thread, since several may go to one place."""
    assert step.offset
    reshaped = (view.reshape(shape) for view in step.offset.views)
    lanes = 1 if any(view and view.strides[-1] for view in reshaped) else lanes
    for *row, piece in kernel.every((*shape[:-1], shape[-1] // lanes)):
        finish(kernel, step, lanes, locator(kernel, shape, [*row, piece * lanes]))
