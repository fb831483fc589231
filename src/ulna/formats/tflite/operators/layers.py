"""Convolutions, matrix products and pooling."""

import tflite

from ulna.formats.tflite.importing import Operator, imports
from ulna.formats.tflite.schema import Table
from ulna.graph import UnsupportedError, Value
from ulna.ops.contraction import Convolution, DepthwiseConvolution, FullyConnected
from ulna.ops.pooling import AveragePool, MaxPool, Pool
from ulna.ops.sliding import Padding

_PADDINGS: dict[int, Padding] = {tflite.Padding.SAME: "same", tflite.Padding.VALID: "valid"}


def _convolve(
    operator: Operator, op: type[Convolution | DepthwiseConvolution], options: Table
) -> Value:
    convolution = op(
        strides=(options.StrideH(), options.StrideW()),
        dilations=(options.DilationHFactor(), options.DilationWFactor()),
        padding=_PADDINGS[options.Padding()],
    )
    return operator.apply(convolution, fused=options)


@imports("CONV_2D")
def _convolution(operator: Operator) -> Value:
    return _convolve(operator, Convolution, operator.options("Conv2DOptions"))


@imports("DEPTHWISE_CONV_2D")
def _depthwise_convolution(operator: Operator) -> Value:
    # The multiplier follows from the shapes; LiteRT too ignores the option that repeats it.
    return _convolve(operator, DepthwiseConvolution, operator.options("DepthwiseConv2DOptions"))


@imports("FULLY_CONNECTED")
def _fully_connected(operator: Operator) -> Value:
    options = operator.options("FullyConnectedOptions")
    if options.WeightsFormat() != tflite.FullyConnectedOptionsWeightsFormat.DEFAULT:
        raise UnsupportedError("shuffled weights")
    return operator.apply(FullyConnected(options.KeepNumDims()), fused=options)


def _pool(operator: Operator, op: type[Pool]) -> Value:
    options = operator.options("Pool2DOptions")
    pool = op(
        window=(options.FilterHeight(), options.FilterWidth()),
        strides=(options.StrideH(), options.StrideW()),
        padding=_PADDINGS[options.Padding()],
    )
    return operator.apply(pool, fused=options)


@imports("AVERAGE_POOL_2D")
def _average_pool(operator: Operator) -> Value:
    return _pool(operator, AveragePool)


@imports("MAX_POOL_2D")
def _max_pool(operator: Operator) -> Value:
    return _pool(operator, MaxPool)
