"""A graph as flat tables, since pickle would recurse once for each layer of the linked form."""

import pickle
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib import import_module
from typing import TypeAlias

from ulna.graph.errors import UnsupportedError, require
from ulna.graph.node import Layer, Node, Op, Value

#: A node's op, the numbers of its inputs and of its outputs, and its layers.
Row: TypeAlias = tuple[Op, list[int | None], list[int], tuple[Layer, ...]]
#: Pickled rows, and the version of Python that they need if they hold its bytecode.
Packed: TypeAlias = tuple[bytes, str | None]

_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def unlink(
    nodes: Iterable[Node], groups: Iterable[Iterable[Value]]
) -> tuple[list[Value], Packed, list[list[int]]]:
    """Copies of the values that lead nowhere, and the nodes and groups with numbers for values."""
    numbers: dict[Value, int] = {}

    def number(value: Value) -> int:
        return numbers.setdefault(value, len(numbers))

    rows: list[Row] = [
        (
            node.op,
            [None if value is None else number(value) for value in node.inputs],
            list(map(number, node.outputs)),
            node.layers,
        )
        for node in nodes
    ]
    numbered = [list(map(number, group)) for group in groups]
    return list(map(_alone, numbers)), _pack(rows), numbered


def link(
    values: Sequence[Value], rows: Packed, groups: Iterable[Iterable[int]]
) -> list[tuple[Value, ...]]:
    """The groups of values, joined again by nodes with serial numbers of this process."""
    for op, inputs, outputs, layers in _unpack(*rows):
        operands = tuple(None if number is None else values[number] for number in inputs)
        node = Node(op, operands, tuple(values[number] for number in outputs), layers)
        for value in node.outputs:
            value.producer = node
    return [tuple(values[number] for number in group) for group in groups]


def _pack(rows: list[Row]) -> Packed:
    try:
        return pickle.dumps(rows), None
    except (pickle.PicklingError, AttributeError):
        pass  # Custom operators, and those of ONNX, may hold functions that no name leads to.
    try:
        return import_module("cloudpickle").dumps(rows), _PYTHON
    except (pickle.PicklingError, TypeError, ImportError) as error:
        cause = f"an operator's function does not pickle ({error})"
        raise UnsupportedError(cause, "send the model file, and load it there") from error


def _unpack(content: bytes, python: str | None) -> list[Row]:
    cause = f"this pickle holds functions of Python {python}, not {_PYTHON}"
    require(python in (None, _PYTHON), cause, "use the same at both ends, or load the model file")
    rows: list[Row] = pickle.loads(content)
    return rows


def _alone(value: Value) -> Value:
    # Of an origin only the ids travel: the rest would bring the whole file along.
    ids: dict[str, object] = {key: id_ for key, id_ in value.origin.items() if isinstance(id_, int)}
    return replace(value, producer=None, origin=ids)
