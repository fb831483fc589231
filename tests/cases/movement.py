"""Ops that move entries, by strides or by indices."""

import numpy as np

from support.case import Case
from support.tensors import f32, given, i32, int8, tensor
from ulna.graph import Graph, Value
from ulna.ops import elementwise
from ulna.ops.indexing import Gather, GatherNd, ScatterNd
from ulna.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from ulna.ops.scan import Scan

MAKERS = {
    "f32": f32,
    "int8": int8,
    "int64": lambda *shape: tensor(np.int64, *shape),
    "bool": lambda *shape: tensor(bool, *shape),
}
WIDTHS = ((0, 1), (2, 0), (3, 4))


def transposed_and_flattened(x):
    return Reshape()(Transpose()(x, (2, 0, 1)), (-1, 2))


def swapping_loop(first, second, sequence):
    """Each carried value is read after the other's next one is known."""
    a, b, entry = (Value(first.element, first.shape) for _ in range(3))
    total = elementwise.add(a, entry)
    return Scan(Graph((a, b, entry), (b, total, total)), 2).apply(first, second, sequence).outputs


CASES = {}
for kind, make in MAKERS.items():
    x, wild = make(2, 3, 19), i32(4, 2).between(-30, 30)
    CASES |= {
        f"reshape-{kind}": Case(Reshape(), x, (6, -1)),
        f"transpose-{kind}": Case(Transpose(), x, (2, 0, 1)),
        f"channels-last-{kind}": Case(Transpose(), make(3, 5, 21), (1, 2, 0)),
        f"channels-first-{kind}": Case(Transpose(), make(5, 21, 3), (2, 0, 1)),
        f"transpose-large-{kind}": Case(Transpose(), make(27, 35), (1, 0)),
        f"transpose-then-reshape-{kind}": Case(transposed_and_flattened, x),
        f"broadcast-{kind}": Case(Broadcast(), make(3, 1), (2, 3, 21)),
        f"slice-{kind}": Case(Slice(), x, (1, -1, 17), (9, -9, 0), (2**31 - 1, -1, -3)),
        f"pad-{kind}": Case(Pad(), x, WIDTHS),
        f"pad-with-input-{kind}": Case(Pad(), x, WIDTHS, make()),
        f"pad-nothing-{kind}": Case(Pad(), make(0, 2), ((1, 1), (0, 1))),
        f"reflect-{kind}": Case(Pad("reflect"), x, WIDTHS),
        f"symmetric-{kind}": Case(Pad("symmetric"), x, WIDTHS),
        f"concat-{kind}": Case(Concat(-1), x, make(2, 3, 0), make(2, 3, 1).constant, x),
        f"gather-out-of-range-{kind}": Case(Gather(1), x, wild),
        f"gather-lanes-{kind}": Case(Gather(-1), x, wild.constant),
        f"gather-batched-{kind}": Case(Gather(2, batch_axes=1), x, i32(2, 5).between(0, 18)),
        f"gather-table-{kind}": Case(Gather(), make(7, 9).constant, i32().between(0, 6)),
        f"gather-nd-{kind}": Case(GatherNd(), x, wild),
        f"scatter-{kind}": Case(ScatterNd(), x, i32(9, 2).between(-4, 4), make(9, 19)),
    }

CASES |= {
    f"scatter-{combine}": Case(ScatterNd(combine), f32(5), i32(20, 1).between(-7, 7), f32(20))
    for combine in ("add", "multiply", "maximum", "minimum")
}
CASES |= {
    "scatter-add-rows": Case(ScatterNd("add"), i32(3, 20), i32(8, 1).between(0, 2), i32(8, 20)),
    "huge-indices": Case(Gather(), f32(3, 2), given([2**62, -(2**63), 2**32], np.int64)),
    "loop": Case(swapping_loop, f32(3, 5), f32(3, 5), f32(4, 3, 5)),
    "quantised-loop": Case(swapping_loop, int8(21), int8(21), int8(3, 21)),
}
