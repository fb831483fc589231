"""Rules that put together, from what Arm NN has, the nodes that none of its layers does."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ulna.formats.armnn.exporters import plan
from ulna.formats.armnn.exporters.images import held_weights
from ulna.graph import (
    BOOL,
    FLOAT32,
    INT32,
    Element,
    Node,
    Op,
    Quantization,
    Undetermined,
    Value,
    constant,
)
from ulna.ops import elementwise
from ulna.ops.contraction import Contraction, Convolution, MatMul, is_exact, sum_unit
from ulna.ops.detection import DetectionPostProcess
from ulna.ops.elementwise import Clamp, Convert, Function, Select, add, maximum, multiply, subtract
from ulna.ops.indexing import Gather, GatherNd, ScatterNd
from ulna.ops.movement import Broadcast, Concat, Movement, Pad, Transpose
from ulna.ops.normalisation import Normalization
from ulna.ops.pooling import AveragePool, Pool
from ulna.ops.pooling_options import Pooling
from ulna.ops.reduction import Reduce, Softmax
from ulna.ops.resize import Resize
from ulna.ops.slicing import Tile, reshaped, slice_axes
from ulna.rewrite.driver import Replacement, Unshared, rule
from ulna.rewrite.specialise import expand_composite


def _as(x: Value, element: Element) -> Value:
    return x if x.element == element else Convert()(x, into=element)


def _with_rank(x: Value, rank: int) -> Value:
    return reshaped(x, *[1] * (rank - x.rank), *x.shape)


def _reshaped_weights(weights: Value, *shape: int) -> Value:
    """For constants whose first axis stays, and may have a scale for each index."""
    return constant(weights.array.reshape(shape), quantization=weights.quantization)


def _rows(value: Value, part: slice) -> Value:
    """A part of a constant's first axis, with its scales."""
    old = value.quantization
    if old and old.axis is not None:
        old = Quantization(value.element.scale().ravel()[part], np.ravel(old.zero_point)[part], 0)
    return constant(value.array[part], quantization=old)


@rule(Movement, Concat, Convert, Reduce)
def nothing_to_do(node: Node, _: Unshared) -> Replacement:
    x, out = next((value for value in node.operands if value.size), node.output), node.output
    # Such a node that keeps its shape, and yet has no layer, can only change the type.
    if x.shape != out.shape or (x is not node.inputs[0] and not isinstance(node.op, Concat)):
        return None
    return _as(x if x.element == out.element else _as(x, FLOAT32), out.element)


@rule(Function)
def equal_ranks(node: Node, _: Unshared) -> Replacement:
    rank = node.output.rank
    if all(max(value.rank, 1) == max(rank, 1) for value in node.operands):
        return None
    return node.with_inputs([_with_rank(value, rank) for value in node.operands]).outputs


@rule(Function, Clamp, Reduce)
def other_functions(node: Node, _: Unshared) -> Replacement:
    (x, *rest), op = node.operands, node.op
    if any(value.element.real != value.element for value in (x, *rest)) or x.dtype == np.float64:
        return None
    if isinstance(op, Clamp) and x.element.is_integer:
        low, high = op.bounds(x)
        result = elementwise.minimum(maximum(x, low), high)
    elif isinstance(op, Reduce) and x.element == BOOL:
        result = op(_as(x, INT32), *rest)
    elif isinstance(op, Function) and op.label in _FORMULAS.get(x.dtype.kind, ()):
        result = _FORMULAS[x.dtype.kind][op.label](x, *rest)
    else:
        return None
    return _as(result, node.output.element)


def _negative(x: Value) -> Value:
    return multiply(x, constant(-1, x.dtype))


def _square(x: Value) -> Value:
    return multiply(x, x)


def _softplus(x: Value) -> Value:
    small = elementwise.exp(_negative(elementwise.absolute(x)))
    return add(Clamp(0)(x), elementwise.log(add(small, 1.0)))


def _gelu_tanh(x: Value) -> Value:
    inner = add(x, multiply(_square(x), multiply(x, 0.044715)))
    curve = elementwise.tanh(multiply(inner, math.sqrt(2 / math.pi)))
    return multiply(multiply(x, 0.5), add(curve, 1.0))


_SIGNED = {"negative": _negative, "squared_difference": lambda x, y: _square(subtract(x, y))}
#: By NumPy's kind of number, and the function's name.
_FORMULAS: dict[str, Mapping[str, Any]] = {
    "b": {"bitwise_xor": elementwise.not_equal},
    "i": {**_SIGNED, "absolute": lambda x: maximum(x, _negative(x))},
    "f": {**_SIGNED, "softplus": _softplus, "gelu_tanh": _gelu_tanh},
}


@rule(Contraction)
def bias_apart(node: Node, _: Unshared) -> Replacement:
    x, weights, *bias = node.operands
    apart = bias and (
        bias[0].data is None
        or weights.data is None
        or (weights.rank > 2 and isinstance(node.op, MatMul))
    )
    floats = all(value.element == FLOAT32 for value in (*node.operands, node.output))
    return add(node.op(x, weights), *bias) if apart and floats else None


@rule(Select)
def select_by_gathering(node: Node, _: Unshared) -> Replacement:
    """Arithmetic would let a NaN through from the side that is not chosen."""
    out, (condition, chosen, otherwise) = node.output, node.operands

    def places(value: Value, start: int) -> Value:
        return constant(start + np.arange(value.size).reshape(value.shape), np.int32)

    both = Concat(0)(*(reshaped(_as(v, out.element), v.size) for v in (otherwise, chosen)))
    first, second = places(otherwise, 0), places(chosen, otherwise.size)
    step = multiply(_as(condition, INT32), subtract(second, first))
    return Gather()(both, add(first, step))


@rule(Broadcast)
def broadcast_by_tiling(node: Node, _: Unshared) -> Replacement:
    x, shape = _with_rank(node.operands[0], node.output.rank), node.output.shape
    return Tile()(x, [size // old for size, old in zip(shape, x.shape, strict=True)])


@rule(Pad)
def mirror_by_slicing(node: Node, _: Unshared) -> Replacement:
    assert isinstance(node.op, Pad)
    if node.op.mode == "constant":
        return None
    x, edge = node.operands[0], int(node.op.mode == "reflect")
    for axis, (before, after) in enumerate(Pad.widths(node.operands[1])):
        size = x.shape[axis]
        sides = (edge, edge + before), (size - edge - after, size - edge)
        first, last = (slice(stop - 1, start - 1 if start else None, -1) for start, stop in sides)
        parts = [first] * bool(before) + [slice(None)] + [last] * bool(after)
        x = Concat(axis)(*(slice_axes(x, {axis: part}) for part in parts))
    return x


@rule(Gather, GatherNd, ScatterNd)
def plain_indices(node: Node, _: Unshared) -> Replacement:
    x, indices, *rest = node.operands
    if indices.element != INT32:
        wide = indices.dtype.itemsize > 4  # An index that is out of range must stay so.
        narrow = _as(Clamp(-(2**30), 2**30)(indices) if wide else indices, INT32)
        return node.with_inputs([x, narrow, *rest]).outputs
    if isinstance(node.op, Gather) and not indices.rank:
        return reshaped(node.op(x, reshaped(indices, 1)), *node.output.shape)
    if isinstance(node.op, ScatterNd) and indices.rank != 2:
        count, depth = math.prod(indices.shape[:-1]), indices.shape[-1]
        return node.op(x, reshaped(indices, count, depth), reshaped(*rest, count, *x.shape[depth:]))
    return None


@rule(Softmax)
def softmax_on_the_last_axis(node: Node, _: Unshared) -> Replacement:
    assert isinstance(node.op, Softmax)
    (x,), axis = node.operands, node.op.axis % node.output.rank
    if axis == x.rank - 1:
        return None
    order = [*range(axis), x.rank - 1, *range(axis + 1, x.rank - 1), axis]
    last = Softmax(beta=node.op.beta)(Transpose()(x, order), into=node.output.element)
    return Transpose()(last, order)


@rule(Contraction, Pool, Pooling)
def one_row_image(node: Node, _: Unshared) -> Replacement:
    (x, *rest), op = node.inputs, node.op
    if x is None or x.rank != 3 or isinstance(op, MatMul):
        return None
    fields = {
        name: ((0, 0) if name == "padding" else 1, *sizes)
        for name in ("strides", "dilations", "padding", "window", "output")
        if (sizes := getattr(op, name, ())) and not isinstance(sizes, str)
    }
    if weights := next(iter(rest), None):
        rest[0] = _reshaped_weights(weights, weights.shape[0], 1, *weights.shape[1:])
    row = node.with_inputs([reshaped(x, x.shape[0], 1, *x.shape[1:]), *rest], replace(op, **fields))
    return reshaped(row.output, *node.output.shape)


@rule(Convolution)
def group_by_group(node: Node, _: Unshared) -> Replacement:
    x, *constants = node.operands
    channels, depth = constants[0].shape[0], constants[0].shape[-1]
    groups = x.shape[-1] // depth
    if groups == 1 or not held_weights(node.output, x, *constants):
        return None

    def group(place: int) -> Value:
        rows = slice(place * channels // groups, (place + 1) * channels // groups)
        seen = slice_axes(x, {x.rank - 1: slice(place * depth, (place + 1) * depth)})
        return node.op(seen, *(_rows(each, rows) for each in constants), into=node.output.element)

    return Concat(-1)(*map(group, range(groups)))


@rule(MatMul)
def simpler_product(node: Node, _: Unshared) -> Replacement:
    assert isinstance(node.op, MatMul)
    (x, weights, *bias), out = node.operands, node.output
    if weights.data is None or weights.rank > 2:
        return None
    if x.rank != 2:
        rows = reshaped(x, math.prod(x.shape[:-1]), x.shape[-1])
        return reshaped(node.op(rows, weights, *bias, into=out.element), *out.shape)
    if not (is_exact(x, weights) and x.dtype == out.dtype):
        return None
    # Only a convolution takes a scale for each output, or weights of another type.
    if not node.op.transposed:
        return MatMul(transposed=True)(x, Transpose()(weights, (1, 0)), *bias, into=out.element)
    filters = _reshaped_weights(weights, weights.shape[0], 1, 1, -1)
    pixels = Convolution()(
        reshaped(x, x.shape[0], 1, 1, x.shape[1]), filters, *bias, into=out.element
    )
    return reshaped(pixels, *out.shape)


@rule(DetectionPostProcess)
def plain_detection(node: Node, _: Unshared) -> Replacement:
    """Arm NN takes one sample, four numbers for a box, and a column for the background."""
    assert isinstance(node.op, DetectionPostProcess)
    boxes, scores, anchors = node.operands
    if anchors.data is None:
        return None
    if scores.shape[2] == node.op.classes:
        scores = Pad()(scores, [(0, 0), (0, 0), (1, 0)])
    samples = [
        node.op.apply(slice_axes(boxes, part | {2: slice(4)}), slice_axes(scores, part), anchors)
        for part in ({0: slice(at, at + 1)} for at in range(boxes.shape[0]))
    ]
    return [Concat(0)(*(sample.outputs[place] for sample in samples)) for place in range(4)]


@rule(Function, Clamp, Contraction, Reduce, Softmax, AveragePool, Pooling, Normalization, Resize)
def in_floats(node: Node, _: Unshared) -> Replacement:
    """Arm NN's layers keep to one type, so the others dequantise, compute and convert."""
    inputs, out = list(node.inputs), node.output
    x, *rest = node.operands
    if isinstance(node.op, Contraction) and x.quantization and is_exact(x, rest[0]) and rest[1:]:
        # An integer bias is in the unit of the sum, whatever its own scale says.
        inputs[2] = constant(rest[1].array * sum_unit(x, rest[0]).astype(np.float64), np.float32)
    inputs = [v and (_as(v, FLOAT32) if v.element.real == FLOAT32 else v) for v in inputs]
    result = node.op(*inputs)
    unchanged = inputs == list(node.inputs) and result.element == out.element
    return None if unchanged else _as(result, out.element)


_IN_ORDER = (
    *(nothing_to_do, equal_ranks, other_functions, select_by_gathering, broadcast_by_tiling),
    *(mirror_by_slicing, plain_indices, softmax_on_the_last_axis, one_row_image, group_by_group),
    *(bias_apart, simpler_product, plain_detection, in_floats, expand_composite),
)


@rule(Op)
def compose(node: Node, unshared: Unshared) -> Replacement:
    """The first rule's offer for a node that is no layer. An empty tensor has no layer either."""
    if not (node.is_determined and node.output.size) or plan(node):
        return None
    for candidate in _IN_ORDER:
        with suppress(Undetermined):
            suits = isinstance(node.op, candidate.kinds)
            if suits and (offer := candidate.function(node, unshared)) is not None:
                return offer
    return None
