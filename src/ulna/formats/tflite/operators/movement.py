"""Operators that reshape and rearrange."""

from ulna.formats.tflite.importing import Operator, imports
from ulna.formats.tflite.schema import numbers
from ulna.graph import Value
from ulna.ops.movement import Reshape
from ulna.ops.shapes import Squeeze


@imports("RESHAPE")
def _reshape(operator: Operator) -> Value:
    x, *shape = operator.inputs
    if shape and (shape[0].known_shape is None or shape[0].rank == 1):
        return Reshape()(x, shape[0])
    sizes = numbers(operator.options("ReshapeOptions"), "NewShape")
    return Reshape()(x, () if sizes == (0,) else sizes)  # Early converters wrote a scalar so.


@imports("SQUEEZE")
def _squeeze(operator: Operator) -> Value:
    (x,) = operator.inputs
    return Squeeze()(x, numbers(operator.options("SqueezeOptions"), "SqueezeDims") or None)
