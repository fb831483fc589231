"""Lowers a graph node by node, deciding which values are worth a place in memory."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import ulna.lower.rules  # noqa: F401 - registers the rules
from ulna.graph import Graph, Layer, Node, Value
from ulna.lower import numbers
from ulna.lower.expression import Expression
from ulna.lower.primitives import Program, Repeat, Step
from ulna.lower.registry import lowers, rule_for
from ulna.lower.rules.sliding import widest_border
from ulna.lower.schedule import Schedule, Storage
from ulna.lower.tensor import Home, Tensor
from ulna.lower.views import View
from ulna.ops.elementwise import Elementwise
from ulna.ops.scan import Scan

#: An expression is stored once it has this many operations, which bounds a kernel's size.
LARGEST_EXPRESSION = 120


def objection(node: Node) -> str | None:
    """Why the node cannot be lowered, if it cannot."""
    rule = rule_for(node.op)
    if not node.is_determined:
        return "the size of its result depends on the data"
    if rule is None:
        return f"there is no generator for {node.op.name}"
    for value in (*node.operands, *node.outputs):
        if value.dtype.kind not in "iub" and not value.element.is_float:
            return f"there is no generator for {value.dtype} tensors"
        if value.element.axis is not None and value.data is None:
            return "only constants may be quantised per axis"
    has_work = any(value.size for value in node.outputs)
    return rule.objection(node.op, node) if rule.objection and has_work else None


def lower(graph: Graph, storage: Storage, halves: bool = False) -> Program:
    """The primitives that compute a graph of nodes to which there is no objection.

    With `halves`, views of inner float32 tensors may be float16, which is only loaded and stored.
    """
    schedule = Schedule(storage, halves)
    inputs = {value: _external(value) for value in graph.inputs}
    outputs = {value: _external(value) for value in graph.outputs}
    given = [Tensor.at(home, value.element) for value, home in inputs.items()]
    _lower_nodes(schedule, graph, given, outputs)
    sources = [home.view.buffer for home in inputs.values()]
    results = [home.view.buffer for home in outputs.values()]
    return Program(sources, results, schedule.steps)


def _external(value: Value) -> Home:
    view = View.dense(numbers.stored_type(value.element), value.shape, external=True)
    return Home(view, int(value.element.zero_point()))


def _lower_nodes(
    schedule: Schedule, graph: Graph, inputs: Sequence[Tensor], homes: Mapping[Value, Home]
) -> list[Tensor]:
    """The graph's outputs. Those that have a place in `homes` are stored there."""
    tensors, shared = dict(zip(graph.inputs, inputs, strict=True)), _shared_values(graph)

    def tensor_of(value: Value) -> Tensor:
        if value not in tensors:
            tensors[value] = Tensor.constant(value)
        return tensors[value]

    for node in graph.nodes:
        schedule.layers, schedule.readers = node.layers, _first_readers(graph, node.output)
        operands = [None if value is None else tensor_of(value) for value in node.inputs]
        count = len(schedule.steps)
        for value, tensor in zip(node.outputs, _lower_node(schedule, node, operands), strict=True):
            assert (tensor.shape, tensor.element) == (value.shape, value.element), node
            if not tensor.home:
                layers = _fused_layers(node, operands, schedule.steps[count:])
                tensor = replace(tensor, layers=layers)
            if value in homes:
                schedule.store(tensor, homes[value])
                tensor = Tensor.at(homes[value], value.element)
            elif value.size and not tensor.home and (value in shared or _is_large(tensor)):
                border = widest_border(_first_readers(graph, value), value.rank)
                tensor = schedule.padded(tensor, border)
            tensors[value] = tensor
    return [tensor_of(value) for value in graph.outputs]


def _lower_node(schedule: Schedule, node: Node, operands: Sequence[Tensor | None]) -> list[Tensor]:
    if not any(value.size for value in node.outputs):
        return [Tensor.zeros(value.shape, value.element) for value in node.outputs]
    rule = rule_for(node.op)
    assert rule
    results = rule.lower(schedule, node.op, node, *operands)
    return results if isinstance(results, list) else [results]


def _fused_layers(
    node: Node, operands: Sequence[Tensor | None], new_steps: Sequence[Step | Repeat]
) -> tuple[Layer, ...]:
    """The layers whose work is in a lazy result: the node's, and those that no step has taken."""
    stored = {layer for step in new_steps for layer in step.layers}
    lazy = (layer for operand in operands if operand for layer in operand.layers)
    return tuple(dict.fromkeys([*(layer for layer in lazy if layer not in stored), *node.layers]))


def _is_large(tensor: Tensor) -> bool:
    return sum(part.kind != "constant" for part in tensor.code.walk()) > LARGEST_EXPRESSION


def _first_readers(graph: Graph, value: Value) -> list[Node]:
    return [reader for reader in graph.consumers.get(value, ()) if reader.inputs[0] is value]


def _shared_values(graph: Graph) -> set[Value]:
    """The values that would be computed more than once if they stayed lazy.

    A value that several elementwise nodes read is not, if they all end in one expression, as in
    `x * sigmoid(x)`.
    """
    shared, outputs = set(), Counter(graph.outputs)
    ends: dict[Node, Node] = {}
    for node in reversed(graph.nodes):
        ends[node] = node
        for value in node.outputs:
            readers = graph.consumers.get(value, ())
            inline = all(
                isinstance(reader.op, Elementwise) and reader.output.shape == value.shape
                for reader in readers
            )
            if inline and value not in outputs and len({ends[reader] for reader in readers}) == 1:
                ends[node] = ends[readers[0]] if isinstance(node.op, Elementwise) else node
            elif len(readers) + outputs[value] > 1:
                shared.add(value)
    return shared


def _scan_objection(op: Scan, node: Node) -> str | None:
    if not all(value.size for value in node.operands):
        return "an input is empty"
    return next(filter(None, map(objection, op.body.nodes)), None)


@lowers(Scan, unless=_scan_objection)
def _scan(schedule: Schedule, op: Scan, node: Node, *inputs: Tensor) -> list[Tensor]:
    first, last = op.carried, op.carried + op.sequences
    homes = [schedule.allocate(value.shape, value.element) for value in node.outputs]
    for start, home in zip(inputs[:first], homes, strict=False):
        schedule.store(start, home)
    results = [
        Tensor.at(home, value.element) for home, value in zip(homes, node.outputs, strict=True)
    ]
    sequences = [(schedule.home(tensor), tensor.element) for tensor in inputs[first:last]]
    fixed = [schedule.settled(tensor) for tensor in inputs[last:]]
    with schedule.repeat(inputs[first].shape[0]) as turn:

        def entry(home: Home) -> tuple[Home, Expression]:
            view = home.view.pick(range(1, len(home.view.shape)))
            return Home(view, home.zero), turn(home.view.strides[0], view.shape)

        places = [(*entry(home), element) for home, element in sequences]
        entries = [Tensor.at(home, element, offset) for home, offset, element in places]
        outputs = _lower_nodes(schedule, op.body, results[:first] + entries + fixed, {})
        for output, home in zip(outputs[first:], homes[first:], strict=True):
            schedule.store(output, *entry(home))
        _carry(schedule, outputs[:first], homes[:first])
    return results


def _carry(schedule: Schedule, values: Sequence[Tensor], homes: Sequence[Home]) -> None:
    """Store a loop's next values. Those that read an old one are finished before any is stored."""
    old = {home.view.buffer for home in homes}

    def finished(value: Tensor) -> Tensor:
        may_read_old = value.core or any(view.buffer in old for view in value.code.views)
        return schedule.copy(value) if may_read_old else value

    for value, home in zip(list(map(finished, values)), homes, strict=True):
        schedule.store(value, home)
