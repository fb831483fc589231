"""Convolutions and matrix products."""

from dataclasses import replace

import numpy as np
import tflite

from ulna.formats.tflite.exporting import (
    Call,
    Export,
    activated,
    as_result,
    exports,
    folded,
    integers,
)
from ulna.formats.tflite.kernels import MOST_GAIN, is_activation
from ulna.formats.tflite.records import Record
from ulna.graph import (
    FLOAT32,
    Element,
    Node,
    Quantization,
    Shape,
    UnsupportedError,
    Value,
    constant,
)
from ulna.ops.contraction import (
    Contraction,
    Convolution,
    MatMul,
    TransposedConvolution,
    is_exact,
    sum_unit,
)
from ulna.ops.elementwise import Convert, Reinterpret, add
from ulna.ops.movement import Pad, Reshape, Transpose
from ulna.ops.slicing import slice_axes
from ulna.ops.sliding import Geometry, Sliding


def padding_rule(op: Sliding, image: Shape, window: Shape) -> int | None:
    """The rule of TFLite's that pads as this op does, if there is one."""
    own, same = (each.geometry(image, window) for each in (op, replace(op, padding="same")))
    # Padding that no window reaches makes no difference.
    valid = not any(before for before, _ in own.padding) and all(
        (count - 1) * stride + (side - 1) * gap < size and count * stride + (side - 1) * gap >= size
        for count, stride, side, gap, size in zip(
            own.output, own.strides, window, own.dilations, image[1:-1], strict=True
        )
    )
    starts = [[before for before, _ in each.padding] for each in (own, same)]
    is_same = own.output == same.output and starts[0] == starts[1]
    rule: int | None = tflite.Padding.VALID if valid else tflite.Padding.SAME if is_same else None
    return rule


def on_plane(op: Sliding, node: Node, **fields: Shape) -> Value:
    """A layer on one spatial axis, as one on images of a single row."""
    x, *others = node.operands
    plane = replace(
        op,
        strides=(1, *op.strides) if op.strides else (),
        dilations=(1, *op.dilations) if op.dilations else (),
        padding=op.padding if isinstance(op.padding, str) else ((0, 0), *op.padding),
        **fields,  # type: ignore[arg-type]
    )
    row = plane(_with_row(x), *map(_with_row, others[:1]), *others[1:], into=node.output.element)
    return Reshape()(row, node.output.shape)


def _with_row(x: Value) -> Value:
    shape = (x.shape[0], 1, *x.shape[1:])
    if x.data is None:
        return Reshape()(x, shape)
    return replace(x, known_shape=shape, data=x.data.reshape(shape))


def _geometry(geometry: Geometry, dilated: bool = True) -> dict[str, int]:
    axes = "DHW"[-len(geometry.window) :]
    fields = {f"Stride{axis}": stride for axis, stride in zip(axes, geometry.strides, strict=True)}
    gaps = zip(axes, geometry.dilations, strict=True)
    return fields | {f"Dilation{axis}Factor": gap for axis, gap in gaps if dilated}


@exports(Convolution)
def _convolution(op: Convolution, node: Node) -> Export:
    x, weights, *bias = node.operands
    if x.rank == 3:
        return on_plane(op, node)
    geometry = op.geometry(x.shape, weights.shape[1:-1])
    padding = padding_rule(op, x.shape, geometry.window)
    if padding is None:
        padded = Pad()(x, [(0, 0), *geometry.padding, (0, 0)])
        return replace(op, padding="valid")(padded, weights, *bias, into=node.output.element)
    fields = {"Padding": padding, **_geometry(geometry)}
    if x.rank == 5 and weights.shape[-1] == x.shape[-1]:
        return _layer(node, "CONV_3D", activated("Conv3DOptions", **fields), (1, 2, 3, 4, 0))
    if x.rank != 4:
        raise UnsupportedError(f"a convolution of {x.shape} by {weights.shape}")
    if weights.shape[-1] == 1 < x.shape[-1]:
        multiplier = weights.shape[0] // x.shape[-1]
        options = activated("DepthwiseConv2DOptions", DepthMultiplier=multiplier, **fields)
        return _layer(node, "DEPTHWISE_CONV_2D", options, (3, 1, 2, 0))
    return _layer(node, "CONV_2D", activated("Conv2DOptions", **fields))


@exports(TransposedConvolution)
def _transposed_convolution(op: TransposedConvolution, node: Node) -> Export:
    (x, weights, *bias), result = node.operands, node.output
    if x.rank == 3:
        return on_plane(op, node, output=(1, result.shape[1]))
    spread = op.spread(x.shape, weights.shape[1:-1])
    if max(spread.dilations) > 1:
        wide = _dilated(weights, spread.dilations)
        return replace(op, dilations=())(x, wide, *bias, into=result.element)
    same = replace(op, padding="same", output=())
    is_same = same.spread(x.shape, spread.window) == spread
    if not is_same and any(before or after > 0 for before, after in spread.padding):
        edges = list(zip(spread.padding, spread.output, strict=True))
        canvas = tuple(before + size + max(after, 0) for (before, after), size in edges)
        whole = replace(op, padding="valid", output=canvas)(x, weights, *bias, into=result.element)
        kept = (slice(before, before + size) for (before, _), size in edges)
        return slice_axes(whole, dict(enumerate(kept, 1)))
    if x.rank > 5:
        raise UnsupportedError(f"a transposed convolution on {x.rank - 2} axes")
    padding = tflite.Padding.SAME if is_same else tflite.Padding.VALID
    fields = {"Padding": padding, **_geometry(spread, dilated=False)}
    if x.rank == 4:
        call = _layer(node, "TRANSPOSE_CONV", activated("TransposeConvOptions", **fields))
    else:
        options = activated("Conv3DOptions", **fields)
        call = _layer(node, "CONV_3D_TRANSPOSE", options, (1, 2, 3, 0, 4))
    if not isinstance(call, Call):
        return call
    image, filters, offsets = call.inputs
    return replace(call, inputs=[integers(result.shape), filters, image, offsets])


def _dilated(weights: Value, gaps: Shape) -> Value:
    """The same weights with zeros between them."""
    window = [(side - 1) * gap + 1 for side, gap in zip(weights.shape[1:-1], gaps, strict=True)]
    data = np.empty((weights.shape[0], *window, weights.shape[-1]), weights.dtype)
    data[...] = weights.element.zero_point(weights.rank)
    data[:, *(slice(None, None, gap) for gap in gaps)] = weights.array
    return replace(weights, known_shape=data.shape, data=data)


@exports(MatMul)
def _matrix_product(op: MatMul, node: Node) -> Export:
    x, weights, *bias = node.operands
    if weights.data is not None and weights.rank == 2:
        options = activated(
            "FullyConnectedOptions",
            KeepNumDims=x.known_shape is None or x.rank > 2,
            AsymmetricQuantizeInputs=x.element.is_float and weights.element.is_integer,
        )
        return _layer(node, "FULLY_CONNECTED", options, () if op.transposed else (1, 0))
    if bias and not is_exact(x, weights):
        return add(op(x, weights, into=x.element.real), *bias, into=node.output.element)
    if node.output.rank > 5:
        raise UnsupportedError("a matrix product of more than 5 axes")
    if x.element == FLOAT32 and weights.data is not None:
        weights = weights if weights.element == FLOAT32 else Convert()(weights)
    elements = {value.element for value in (x, weights, node.output)}
    is_integer = all(is_activation(each) and each.dtype == x.dtype for each in elements)
    fits = elements == {FLOAT32} or (is_integer and x.dtype != np.uint8 and not bias)
    options = Record("BatchMatMulOptions", AdjY=op.transposed)
    return Call("BATCH_MATMUL", [x, weights], options, fits)


def _layer(node: Node, name: str, options: Record, order: Shape = ()) -> Call | Value:
    """An operator on an input, weights with their axes in this order, and a bias."""
    (x, weights, *given), result = node.operands, node.output
    if x.quantization and weights.quantization and "3D" not in name:
        if _has_integer_kernel(x.element, weights, result.element):
            return Call(name, [x, _ordered(weights, order), _integer_bias(node)], options, True)
        if (other := _with_other_signs(node)) is not None:
            return other
    stored = weights.data is not None and x.element == FLOAT32
    is_hybrid = _is_symmetric(weights.element) and _takes_hybrid(name, x, weights)
    weights = _ordered(weights, order)
    if stored and weights.element != FLOAT32 and not is_hybrid:
        weights = Convert()(weights)
    bias = given[0] if given else constant(np.zeros(_channels(node), np.float32))
    if bias.data is not None and bias.element != FLOAT32:
        bias = folded(Convert()(bias, into=FLOAT32))
    floats = x, result, bias, x if stored else weights
    return Call(name, [x, weights, bias], options, all(v.element == FLOAT32 for v in floats))


def _channels(node: Node) -> int:
    is_last = isinstance(node.op, MatMul) and not node.op.transposed
    return node.operands[1].shape[-1 if is_last else 0]


def _ordered(weights: Value, order: Shape) -> Value:
    return folded(Transpose()(weights, order)) if order else weights


def _is_symmetric(weights: Element) -> bool:
    return weights.dtype == np.int8 and not weights.zero_point().any()


def _takes_hybrid(name: str, x: Value, weights: Value) -> bool:
    """Whether the kernel takes floats with these int8 weights."""
    if name == "CONV_2D":
        return weights.shape[-1] == x.shape[-1]
    return name == "FULLY_CONNECTED" or (name == "DEPTHWISE_CONV_2D" and weights.element.axis == 0)


def _has_integer_kernel(x: Element, weights: Value, result: Element) -> bool:
    if not (is_activation(x) and is_activation(result) and x.dtype == result.dtype):
        return False
    if x.scale() * weights.element.scale().max() >= MOST_GAIN * result.scale():
        return False
    if x.dtype == np.uint8:
        return weights.dtype == np.uint8 and weights.element.axis is None
    return _is_symmetric(weights.element)


def _with_other_signs(node: Node) -> Value | None:
    """An 8-bit layer with signed or with unsigned types throughout, if it then has a kernel."""
    x, weights, *bias = node.operands
    tensors = x, weights, node.output
    if weights.data is None or not all(v.quantization and v.dtype.itemsize == 1 for v in tensors):
        return None
    for dtype in np.dtype(np.int8), np.dtype(np.uint8):
        source, stored, into = (with_sign(value.element, dtype) for value in tensors)
        data = (weights.centred + stored.zero_point(weights.rank)).astype(dtype)
        filters = replace(weights, element=stored, data=data)
        if _has_integer_kernel(source, filters, into):
            return as_result(node.op(Convert()(x, into=source), filters, *bias, into=into), node)
    return None


def with_sign(element: Element, dtype: np.dtype[np.generic]) -> Element:
    """The 8-bit type that holds the same real numbers as `element`."""
    shift = np.iinfo(dtype.name).min - np.iinfo(element.dtype).min
    return Element(dtype, Quantization(element.scale(), element.zero_point() + shift, element.axis))


def _integer_bias(node: Node) -> Value:
    """The bias with the type and the scale that the specification gives it."""
    x, weights, *given = node.operands
    dtype = np.int64 if x.dtype == np.int16 else np.int32
    element = Element(dtype, Quantization(sum_unit(x, weights), axis=0))
    bias = given[0] if given else constant(np.zeros(_channels(node), dtype))
    if bias.data is None:
        return bias if bias.element == element else Reinterpret(element)(bias)
    if (bias.data.astype(dtype) != bias.data).any():
        raise UnsupportedError("a bias of more than 32 bits on 8-bit tensors")
    return replace(bias, element=element, data=bias.data.astype(dtype))


def with_real_bias(node: Node) -> tuple[Value | None, ...]:
    """The node's inputs, with the bias of an integer layer at the scale that it is added at."""
    if not isinstance(node.op, Contraction) or len(node.operands) < 3:
        return node.inputs
    x, weights, bias = node.operands
    if not (x.quantization and weights.quantization):
        return node.inputs
    element = Element(bias.dtype, Quantization(sum_unit(x, weights), axis=0))
    return x, weights, Reinterpret(element)(bias)
