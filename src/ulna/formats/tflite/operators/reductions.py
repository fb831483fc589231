"""Operators that combine entries along axes."""

from ulna.formats.tflite.importing import Operator, imports
from ulna.graph import Value
from ulna.ops.reduction import Reduce, Softmax


@imports("MEAN")
def _mean(operator: Operator) -> Value:
    return operator.apply(Reduce("mean", operator.options("ReducerOptions").KeepDims()))


@imports("SOFTMAX")
def _softmax(operator: Operator) -> Value:
    return operator.apply(Softmax(beta=operator.options("SoftmaxOptions").Beta()))
