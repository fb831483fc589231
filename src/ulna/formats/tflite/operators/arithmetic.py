"""Elementwise operators."""

from ulna.formats.tflite.importing import Operator, import_directly, imports
from ulna.graph import Op, Value
from ulna.ops import elementwise
from ulna.ops.elementwise import Clamp, Convert

import_directly(
    {
        "DEQUANTIZE": Convert(),
        "HARD_SWISH": elementwise.hard_swish,
        "LOGISTIC": elementwise.sigmoid,
        "QUANTIZE": Convert(),
        "RELU": Clamp(0),
        "RELU6": Clamp(0, 6),
        "TANH": elementwise.tanh,
    }
)


def _import_with_activation(name: str, op: Op) -> None:
    @imports(name)
    def importer(operator: Operator) -> Value:
        return operator.apply(op, fused=operator.options(f"{name.capitalize()}Options"))


_import_with_activation("ADD", elementwise.add)
_import_with_activation("SUB", elementwise.subtract)
_import_with_activation("MUL", elementwise.multiply)
_import_with_activation("DIV", elementwise.divide)
