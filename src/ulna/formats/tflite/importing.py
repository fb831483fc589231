"""What an importer is: a function from one TFLite operator to the values that it computes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import tflite

from ulna.formats.tflite.schema import Table, names, view
from ulna.graph import Element, Op, Operand, UnsupportedError, Value
from ulna.ops import elementwise
from ulna.ops.elementwise import Clamp

_ACTIVATION_NAMES = names(tflite.ActivationFunctionType)
_ACTIVATIONS: dict[str, Op | None] = {
    "NONE": None,
    "RELU": Clamp(0),
    "RELU6": Clamp(0, 6),
    "RELU_N1_TO_1": Clamp(-1, 1),
    "TANH": elementwise.tanh,
}


@dataclass(frozen=True)
class Operator:
    """One operator of the file, with its inputs already imported."""

    table: Table
    #: An input that the file leaves out is `None`.
    given: Sequence[Value | None]
    #: The outputs as the file declares them.
    declared: Sequence[Value]

    @property
    def inputs(self) -> list[Value]:
        """The inputs of an operator that has no optional ones."""
        return [value for value in self.given if value is not None]

    @property
    def into(self) -> Element:
        """The type of the first output."""
        return self.declared[0].element

    def options(self, kind: str) -> Table:
        """The operator's options table, by its name in the schema."""
        second_union = hasattr(tflite.BuiltinOptions2, kind)
        union = self.table.BuiltinOptions2() if second_union else self.table.BuiltinOptions()
        return view(kind, union)

    def apply(self, op: Op, *operands: Operand, fused: Table | None = None) -> Value:
        """`op` on these operands, or else on the operator's inputs, in the declared type.

        The activation that the options table `fused` names follows it.
        """
        result = op(*(operands or self.given), into=self.into if op.converts else None)
        activation = fused_activation(fused) if fused else None
        return activation(result) if activation else result


def fused_activation(options: Table) -> Op | None:
    """The activation that an options table names."""
    name = _ACTIVATION_NAMES[options.FusedActivationFunction()]
    if name not in _ACTIVATIONS:
        raise UnsupportedError(f"the fused activation {name}")
    return _ACTIVATIONS[name]


Importer: TypeAlias = Callable[[Operator], Value | Sequence[Value]]

#: By the name of the builtin or custom operator.
IMPORTERS: dict[str, Importer] = {}


def imports(*operators: str) -> Callable[[Importer], Importer]:
    """Register the importer of these operators."""

    def register(importer: Importer) -> Importer:
        IMPORTERS.update(dict.fromkeys(operators, importer))
        return importer

    return register


def import_directly(ops: dict[str, Op]) -> None:
    """Register operators that have no options, and whose inputs are those of one op."""

    def importer(op: Op) -> Importer:
        return lambda operator: operator.apply(op)

    IMPORTERS.update({name: importer(op) for name, op in ops.items()})
