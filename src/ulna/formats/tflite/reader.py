"""Turns a TFLite flatbuffer into a graph."""

import numpy as np
import tflite

import ulna.formats.tflite.operators  # noqa: F401 - registers the importers
from ulna.formats.tflite.importing import IMPORTERS, Operator
from ulna.formats.tflite.schema import Table, damage_as, names, numbers, tables, text
from ulna.formats.tflite.tensors import read_tensor, unsupported_type
from ulna.graph import Graph, Layer, UnsupportedError, Value, attribute, blame, require
from ulna.ops.elementwise import Reinterpret

_BUILTINS = names(tflite.BuiltinOperator)


def read_tflite(content: bytes) -> Graph:
    """The first subgraph of a TFLite model."""
    with damage_as("the file looks truncated or damaged"):
        model = tflite.Model.GetRootAs(content)
        require(
            model.SubgraphsLength(), "the file holds no graph, so it looks truncated or damaged"
        )
        subgraph = model.Subgraphs(0)
        codes = [_operator_name(code) for code in tables(model, "OperatorCodes")]
        operators = [(codes[table.OpcodeIndex()], table) for table in tables(subgraph, "Operators")]
        tensors = tables(subgraph, "Tensors")
        missing = {name for name, _ in operators if name not in IMPORTERS}
        missing |= {f"{name} tensors" for name in map(unsupported_type, tensors) if name}
        if missing:
            raise UnsupportedError(f"Ulna does not support {', '.join(sorted(missing))}")
        declared = [read_tensor(model, content, *pair[::-1]) for pair in enumerate(tensors)]
        return _connect(subgraph, operators, declared)


def _operator_name(code: Table) -> str:
    number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
    name = _BUILTINS.get(number, f"builtin operator {number}")
    return text(code.CustomCode()) if name == "CUSTOM" else name


def _connect(subgraph: Table, operators: list[tuple[str, Table]], declared: list[Value]) -> Graph:
    inputs = numbers(subgraph, "Inputs")
    values = {index: value for index, value in enumerate(declared) if value.data is not None}
    for index in inputs:
        values[index] = declared[index]
        declared[index].data = None

    def value_at(index: int) -> Value:
        if index not in values:
            tensor = declared[index]
            require(not tensor.size, f"nothing computes tensor {tensor.name!r} before it is read")
            tensor.data, values[index] = np.empty(tensor.shape, tensor.dtype), tensor
        return values[index]

    computed: list[Value] = []
    for position, (name, table) in enumerate(operators):
        targets = numbers(table, "Outputs")
        outputs = [declared[index] for index in targets]
        layer = Layer(outputs[0].name if outputs else f"operator_{position}", name, position)
        with blame(layer), damage_as("its inputs, outputs or options are not this operator's"):
            given = [value_at(index) if index >= 0 else None for index in numbers(table, "Inputs")]
            imported = IMPORTERS[name](Operator(table, given, outputs))
            results = [imported] if isinstance(imported, Value) else imported
            results = [_as_declared(*pair) for pair in zip(results, outputs, strict=True)]
        attribute(results, (layer,))
        values.update(zip(targets, results, strict=True))
        computed += results
    return Graph(
        inputs=tuple(declared[index] for index in inputs),
        outputs=tuple(map(value_at, numbers(subgraph, "Outputs"))),
        unused=tuple(computed),
    )


def _as_declared(result: Value, declared: Value) -> Value:
    """`result` under the name and the quantisation that the file gives it."""
    require(
        result.dtype == declared.dtype,
        f"it gives {result.dtype}, but the file declares {declared.dtype}",
    )
    # LiteRT's operators that only move entries copy them whatever the output's scale says.
    if result.element != declared.element or result.name or not result.producer:
        result = Reinterpret(declared.element)(result)
    result.name, result.origin = declared.name, declared.origin
    result.declared_shape = declared.declared_shape
    return result
