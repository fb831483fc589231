"""Convolutions and matrix products."""

import itertools
import math
import struct
from dataclasses import replace

import numpy as np

from support.litert import options
from support.rows import Row, each, is_type
from support.rows.arithmetic import ACTIVATIONS, rescaled
from support.tensors import bias_for, f32, given, i32, int8, int16, per_channel, tensor, uint8
from ulna.graph import Element

SAME, VALID = 0, 1
#: With int8 weights and float inputs, LiteRT rounds the inputs to 8 bits too. Ulna does not.
HYBRID = 0.02

GEOMETRIES = {
    "same": {},
    "valid": {"padding": VALID},
    "strided-same": {"strideH": 2, "strideW": 3},
    "strided-valid": {"strideH": 3, "strideW": 2, "padding": VALID},
    "dilated-same": {"dilationHFactor": 2, "dilationWFactor": 4},
    "dilated-valid": {"dilationHFactor": 3, "dilationWFactor": 2, "padding": VALID},
    "dilated-strided": {"dilationHFactor": 2, "strideH": 2, "strideW": 2},
}
FUSED = {label: {"fusedActivationFunction": code} for label, code in ACTIVATIONS.items()}


def sliding(kind, **fields):
    strides = {f"stride{axis}": 1 for axis in ("DHW" if "3D" in kind else "HW")}
    return options(kind, **strides | fields)


def weights_for(make, *shape, axis=0):
    if not make().element.quantization:
        return make(*shape).constant
    if is_type(make, "uint8"):
        return uint8(*shape, scale=0.004).constant
    return per_channel(*shape, axis=axis)


def layer(make, x_shape, weights_shape, axis=0):
    """The inputs and the output of a layer in the scheme that converters use for this type."""
    x, weights = make(*x_shape), weights_for(make, *weights_shape, axis=axis)
    depth = math.prod(weights_shape) // weights_shape[axis]
    return [x, weights, bias_for(x, weights, weights_shape[axis])], rescaled(make(), depth**0.5)


def convolutions():
    def convolution(label, inputs, out, coarse=0, **fields):
        return Row("CONV_2D", label, inputs, out, sliding("Conv2DOptions", **fields), coarse=coarse)

    def depthwise(label, inputs, out, coarse=0, **fields):
        multiplier = inputs[1].shape[3] // inputs[0].shape[3]
        table = sliding("DepthwiseConv2DOptions", depthMultiplier=multiplier, **fields)
        return Row("DEPTHWISE_CONV_2D", label, inputs, out, table, coarse=coarse)

    for make in each("float32 int8 uint8 int16"):
        for label, fields in (GEOMETRIES | FUSED).items():
            yield convolution(label, *layer(make, (2, 9, 10, 3), (5, 3, 2, 3)), **fields)
            yield depthwise(label, *layer(make, (2, 9, 10, 5), (1, 3, 2, 5), axis=3), **fields)
        yield convolution("pointwise", *layer(make, (1, 5, 5, 17), (9, 1, 1, 17)))
        yield convolution("all-border", *layer(make, (1, 2, 2, 4), (3, 5, 5, 4)))
        yield convolution("groups", *layer(make, (1, 5, 5, 6), (9, 3, 3, 2)))
        yield depthwise("multiplier-3", *layer(make, (1, 8, 8, 2), (1, 3, 3, 6), axis=3))
        wide = layer(make, (1, 8, 8, 1), (1, 3, 3, 32), axis=3)
        yield depthwise("multiplier-32", *wide, strideH=2, strideW=2)
        inputs, out = layer(make, (1, 5, 5, 4), (1, 3, 3, 4), axis=3)
        yield depthwise("no-bias", inputs[:2], out)
    for make in each("float32 int8"):
        x, weights = make(1, 5, 5, 4), make(1, 3, 3, 4)
        weights = int8(*weights.shape, zero=0).between(-127, 127) if make is int8 else weights
        out = rescaled(make(), 6)
        yield convolution("run-time-weights", [x, weights, bias_for(x, weights, 1)], out)
        yield depthwise("run-time-weights", [x, weights, bias_for(x, weights, 4)], out)
    x, bias = f32(2, 5, 5, 4), f32(4).constant
    for label, weights in hybrid_weights(4, 3, 3, 4).items():
        yield convolution(label, [x, weights, bias], f32(), HYBRID)
    yield depthwise("hybrid", [x, per_channel(1, 3, 3, 4, axis=3), bias], f32(), HYBRID)
    deep = {"strideD": 2, "dilationDFactor": 1}, {"dilationDFactor": 2, "strideD": 1}
    for (label, fields), depth in zip((GEOMETRIES | FUSED).items(), itertools.cycle(deep)):
        inputs = [f32(2, 5, 9, 10, 3), f32(2, 3, 2, 3, 4).constant, f32(4).constant]
        yield Row("CONV_3D", label, inputs, f32(), sliding("Conv3DOptions", **fields, **depth))
    inputs = [f32(1, 3, 3, 3, 2), f32(2, 2, 2, 2, 3), None]
    yield Row("CONV_3D", "run-time-weights", inputs, f32(), sliding("Conv3DOptions"))


def hybrid_weights(*shape):
    return {
        "hybrid": int8(*shape, zero=0).between(-127, 127).constant,
        "hybrid-per-channel": per_channel(*shape),
    }


def transposed_convolutions():
    spreads = {  # A 4x4 image, by a 3x2 window.
        "same": ((4, 4), {}),
        "valid": ((6, 5), {"padding": VALID}),
        "strided-same": ((8, 12), {"strideH": 2, "strideW": 3}),
        "odd-same": ((7, 7), {"strideH": 2, "strideW": 2}),
        "strided-valid": ((9, 8), {"strideH": 2, "strideW": 2, "padding": VALID}),
        "spare-valid": ((10, 9), {"strideH": 2, "strideW": 2, "padding": VALID}),
    } | {label: ((4, 4), fields) for label, fields in FUSED.items()}
    for make in each("float32 int8 uint8 int16"):
        (x, weights, bias), out = layer(make, (2, 4, 4, 2), (3, 3, 2, 2))
        for label, (size, fields) in spreads.items():
            table = sliding("TransposeConvOptions", **fields)
            yield Row("TRANSPOSE_CONV", label, [(2, *size, 3), weights, x, bias], out, table)
        table = sliding("TransposeConvOptions", strideH=2, strideW=2)
        yield Row("TRANSPOSE_CONV", "run-time-shape", [given((2, 8, 8, 3)), weights, x], out, table)
    inputs = [(1, 8, 8, 3), per_channel(3, 3, 3, 2), f32(1, 4, 4, 2)]
    yield Row("TRANSPOSE_CONV", "hybrid", inputs, f32(), table, coarse=HYBRID)
    spreads["dilated"] = (8, 7), {"dilationHFactor": 2, "dilationWFactor": 3, "padding": VALID}
    spreads["dilated-same"] = (8, 4), {"dilationHFactor": 2, "dilationWFactor": 3, "strideH": 2}
    for label, (size, fields) in spreads.items():
        inputs = [(1, 6, *size, 3), f32(2, 3, 2, 3, 2).constant, f32(1, 3, 4, 4, 2), f32(3)]
        table = sliding("Conv3DOptions", strideD=2, **fields)
        yield Row("CONV_3D_TRANSPOSE", label, inputs, f32(), table)
    for label, size, fields in ("same", (8, 12), (1, 3, 2)), ("valid", (9, 12), (2, 3, 2)):
        inputs = [f32(1, 4, 4, 2), f32(5, 3, 3, 2).constant, f32(5).constant]
        table, out = struct.pack("<3i", *fields), f32(1, *size, 5)
        yield Row("Convolution2DTransposeBias", label, inputs, out, table, reference=False)


def products():
    def dense(label, inputs, out, coarse=0, **fields):
        table = options("FullyConnectedOptions", **fields)
        return Row("FULLY_CONNECTED", label, inputs, out, table, coarse=coarse)

    for make in each("float32 int8 uint8 int16"):
        for label, fields in ({"flattened": {}, "keep": {"keepNumDims": True}} | FUSED).items():
            yield dense(label, *layer(make, (1, 4, 6), (5, 6)), **fields)
        inputs, out = layer(make, (2, 3, 2, 3), (7, 18))
        yield dense("image", inputs, out)
        yield dense("no-bias", [*inputs[:2], None], out)
    yield dense("run-time-weights", [f32(3, 6), f32(5, 6), f32(5)], f32())
    x, weights = uint8(4, 32, zero=128), uint8(8, 32, scale=0.004, zero=128).between(1, 255)
    inputs, out = [x, weights.constant, bias_for(x, weights, 8)], int16(scale=2**-11)
    yield dense("to-int16", inputs, out)
    (x, weights, bias), out = layer(int16, (4, 6), (5, 6))
    narrow = replace(bias, element=Element(np.int32, bias.element.quantization))
    yield dense("short-bias", [x, weights, narrow], out, quantizedBiasType=2)
    # Whole numbers up to 127 come through LiteRT's rounding of the inputs unchanged.
    inputs = [given([[127.0, -3, 50, 9]]), uint8(5, 4, zero=0).between(129, 255).constant, None]
    yield dense("hybrid-called-uint8", inputs, f32())
    yield dense("bias-matrix", [f32(3, 6), f32(5, 6).constant, f32(1, 5).constant], f32())
    for label, weights in hybrid_weights(5, 16).items():
        inputs = [f32(3, 16), weights, f32(5).constant]
        yield dense(label, inputs, f32(), HYBRID)
        yield dense(f"{label}-asymmetric", inputs, f32(), HYBRID, asymmetricQuantizeInputs=True)
    for left, right in itertools.product((False, True), repeat=2):
        label = "adjoint" + "-x" * left + "-y" * right if left or right else ""
        table = options("BatchMatMulOptions", adjX=left, adjY=right)
        x, y = (2, 1, *(3, 8)[:: 1 - 2 * left]), (4, *(8, 5)[:: 1 - 2 * right])
        for make in each("float32 int8 int16"):
            yield Row("BATCH_MATMUL", label, [make(*x), make(*y)], rescaled(make(), 9), table)
        inputs = [f32(*x), hybrid_weights(*y)["hybrid"]]
        yield Row("BATCH_MATMUL", f"hybrid-{label}", inputs, f32(), table, coarse=HYBRID)
    table = options("BatchMatMulOptions")
    yield Row("BATCH_MATMUL", "constant", [f32(2, 3, 8), f32(8, 5).constant], f32(), table)
    yield Row("BATCH_MATMUL", "sums", [tensor(np.int8, 3, 8), tensor(np.int8, 8, 5)], i32(), table)
    yield Row("BATCH_MATMUL", "scaled-sums", [int8(3, 8), int8(8, 5)], i32(), table)


def rows():
    yield from itertools.chain(convolutions(), transposed_convolutions(), products())
