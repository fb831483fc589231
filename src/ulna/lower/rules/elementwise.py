"""Elementwise ops extend their inputs' expressions, and so fuse into whatever computes those."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ulna.graph import Array, Element, Node, Value
from ulna.lower import numbers
from ulna.lower.expression import Expression, limits
from ulna.lower.functions import APPROXIMATIONS, EXACT, FUNCTIONS
from ulna.lower.registry import lowers
from ulna.lower.schedule import Schedule
from ulna.lower.tensor import Tensor
from ulna.ops import elementwise
from ulna.ops.elementwise import Clamp, Convert, Function, Reinterpret, Select
from ulna.ops.interpreter import evaluate_node


def _has_table(element: Element) -> bool:
    return element.quantization is not None and element.dtype.itemsize <= 2


def _every_entry(element: Element) -> Value:
    low, high = limits(element.dtype)
    entries = np.arange(low, high + 1).astype(element.dtype)
    return Value(element, entries.shape, entries)


def _look_up(values: Array, x: Tensor) -> Expression:
    """The value for x's entry, from a table with one for every entry of its type."""
    index = x.code.cast(np.int32) - numbers.code_range(x.element)[0]
    return numbers.look_up(values, index, x.domain)


def _codes(constant: Value) -> Array:
    home = Tensor.constant(constant).home
    assert home
    return home.view.array


def _function_objection(op: Function, node: Node) -> str | None:
    last = node.operands[-1].element
    if op not in FUNCTIONS:
        return f"there is no generator for {op.name}"
    if op in APPROXIMATIONS and last.dtype == np.float64:
        return f"{op.name} is generated only for float32"
    tabled = _has_table(last) and (op.arity == 1 or op == elementwise.divide)
    if any(value.quantization for value in node.operands) and op not in EXACT and not tabled:
        return f"{op.name} of {last.dtype} would not give the reference's bits"
    return None


def _tabulated(node: Node, inputs: Sequence[Tensor]) -> Tensor | None:
    """The node as one look in a table, if all that varies in its inputs comes of one narrow code.

    That joins a chain such as `x * sigmoid(x)`, with every rounding within it.
    """
    source = next((tensor.table[0] for tensor in inputs if tensor.table), None)
    if source is None and len(inputs) == 1 and node.op not in EXACT:
        (source,) = inputs
    if source is None or not _has_table(source.element):
        return None
    operands = []
    for tensor, value in zip(inputs, node.operands, strict=True):
        if tensor.table and tensor.table[0].code is source.code:
            operands.append(tensor.table[1])
        elif tensor.code is source.code and tensor.element == source.element:
            operands.append(_every_entry(source.element))
        elif value.data is not None and value.size == 1:
            operands.append(Value(value.element, (), value.data.reshape(())))
        else:
            return None
    (entries,) = evaluate_node(node.with_inputs(operands))
    result = inputs[0].holding(_look_up(_codes(entries), source), entries.element)
    return replace(result, table=(source, entries))


@lowers(Function, unless=_function_objection)
def _function(schedule: Schedule, op: Function, node: Node, *inputs: Tensor) -> Tensor:
    x, *others = inputs = tuple(schedule.aligned(inputs, node.output.shape))
    into = node.output.element
    if tabulated := _tabulated(node, inputs):
        return tabulated
    if op == elementwise.divide and _has_table(others[0].element):
        with np.errstate(divide="ignore"):
            reciprocals = 1 / _every_entry(others[0].element).real
        return x.holding_real(x.real * _look_up(reciprocals, others[0]), into)
    return x.holding_real(FUNCTIONS[op](*(tensor.real for tensor in inputs)), into)


@lowers(Clamp)
def _clamp(schedule: Schedule, op: Clamp, node: Node, x: Tensor) -> Tensor:
    if _has_table(x.element) and x.element == node.output.element:
        extremes = np.array(limits(x.element.dtype), x.element.dtype)
        (bounds,) = evaluate_node(node.with_inputs([Value(x.element, (2,), extremes)]))
        return x.holding(x.code.clamp(*_codes(bounds).tolist()))
    return x.holding_real(x.real.clamp(*op.bounds(*node.operands).tolist()), node.output.element)


@lowers(Select)
def _select(schedule: Schedule, op: Select, node: Node, *inputs: Tensor) -> Tensor:
    condition, chosen, otherwise = schedule.aligned(inputs, node.output.shape)
    real = condition.code.select(chosen.real, otherwise.real)
    return chosen.holding_real(real, node.output.element)


@lowers(Convert)
def _convert(schedule: Schedule, op: Convert, node: Node, x: Tensor) -> Tensor:
    into = node.output.element
    if x.element.quantization:
        return x.holding(numbers.encode_sums(x.code, x.element.scale(), into, x.domain), into)
    return x.holding_real(x.real, into)


@lowers(Reinterpret)
def _reinterpret(schedule: Schedule, op: Reinterpret, node: Node, x: Tensor) -> Tensor:
    if op.to == x.element:
        return x
    code = x.code + int(x.element.zero_point()) if x.element.quantization else x.code
    stored = code.cast(np.uint8 if code.dtype == bool else numbers.stored_type(x.element))
    if op.to.dtype == bool:
        return x.holding(stored.cast(bool), op.to)
    code = stored.bitcast(numbers.stored_type(op.to)).cast(numbers.code_type(op.to))
    return x.holding(code - int(op.to.zero_point()) if op.to.quantization else code, op.to)
