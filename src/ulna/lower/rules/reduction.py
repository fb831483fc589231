"""Reductions, pooling and softmax, on the reduce primitive."""

import math
from typing import Literal

import numpy as np

from ulna.graph import FLOAT32, INT32, Array, Element, Node, Shape
from ulna.lower import numbers, primitives
from ulna.lower.expression import Expression, limits, number
from ulna.lower.functions import divide, exp
from ulna.lower.registry import lowers
from ulna.lower.rules.movement import transpose
from ulna.lower.rules.sliding import border, windows
from ulna.lower.schedule import Schedule
from ulna.lower.tensor import Home, Tensor
from ulna.ops.checks import resolve_axis
from ulna.ops.pooling import AveragePool, MaxPool
from ulna.ops.reduction import ArgReduce, Reduce, Softmax

Combine = Literal["add", "multiply", "maximum", "minimum"]
_COMBINE: dict[str, Combine] = {"product": "multiply", "max": "maximum", "min": "minimum"}


def _reduce_last(x: Tensor, count: int, combine: Combine) -> Tensor:
    """Combine the codes of a coreless tensor over its last `count` axes. Integer sums are exact."""
    split = len(x.shape) - count
    shape, extents, value = x.shape[:split], x.shape[split:], x.code
    least, most = limits(value.dtype)
    low, high = (value.low, value.high) if combine in ("maximum", "minimum") else (least, most)
    if combine == "add" and value.dtype.kind != "f":
        low, high = (bound * math.prod(extents) for bound in (value.low, value.high))
        value = value.cast(np.int32 if -(2**31) <= low <= high < 2**31 else np.int64)
    start = {"add": 0, "multiply": 1, "maximum": least, "minimum": most}[combine]
    core = primitives.Reduce(combine, value, extents, start)
    total = Expression("total", value.dtype, (), low, high)
    return Tensor(shape, Element(value.dtype), total, None, core, shape, x.layers)


def _axes_last(schedule: Schedule, x: Tensor, axes: Shape) -> Tensor:
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    return transpose(schedule, x, (*kept, *axes))


def _ordered(x: Tensor) -> Tensor:
    """The tensor in a type whose codes are ordered as its real numbers are."""
    return x if x.element.is_integer else x.in_reals()


def _across(schedule: Schedule, reduced: Tensor, rows: Tensor) -> Expression:
    """A result of reducing the last axis of `rows`, repeated along that axis again."""
    column = schedule.reshape(schedule.settled(reduced), (*reduced.shape, 1))
    return schedule.broadcast(column, rows.shape).code


def _scaled(total: Tensor, unit: Array, quantised: bool, into: Element) -> Tensor:
    if quantised:
        return total.holding(numbers.encode_sums(total.code, unit, into, total.shape), into)
    return total.holding_real(total.code * numbers.table(unit, total.shape), into)


def _reduce_objection(op: Reduce, node: Node) -> str | None:
    x = node.operands[0]
    if op.kind == "product" and x.quantization:
        return "a quantised product in another order would not give the reference's bits"
    return None if x.size else "its input is empty"


@lowers(Reduce, unless=_reduce_objection)
def _reduce(schedule: Schedule, op: Reduce, node: Node, x: Tensor, *_: Tensor | None) -> Tensor:
    axes, into, element = op.axes(*node.operands), node.output.element, x.element
    rows = _ordered(_axes_last(schedule, x, axes))
    total = _reduce_last(rows, len(axes), _COMBINE.get(op.kind, "add"))
    if op.kind in _COMBINE:
        result = total.holding_real(total.holding(total.code, rows.element).real, into)
    elif element.real.is_float:
        result = _scaled(total, op.unit(*node.operands), element.is_integer, into)
    else:
        count = math.prod(x.shape[axis] for axis in axes) if op.kind == "mean" else 1
        result = total.holding_real(divide(total.code, total.code.like(count)), into)
    return schedule.reshape(result, node.output.shape)


@lowers(ArgReduce)
def _arg_reduce(schedule: Schedule, op: ArgReduce, node: Node, x: Tensor, _: Tensor) -> Tensor:
    rows = _ordered(_axes_last(schedule, schedule.settled(x), (op.axis(*node.operands),)))
    best = _across(schedule, _reduce_last(rows, 1, _COMBINE[op.kind]), rows)
    found, size = rows.code.equals(best), rows.shape[-1]
    if rows.element.is_float:
        found |= ~rows.code.equals(rows.code)
    place = found.select(numbers.table(np.arange(size, dtype=np.int32), rows.shape), size)
    first = _reduce_last(rows.holding(place, INT32), 1, "minimum")
    return first.holding_real(first.code, op.result)


@lowers(Softmax)
def _softmax(schedule: Schedule, op: Softmax, node: Node, x: Tensor) -> Tensor:
    axis, last = resolve_axis(op.axis, len(x.shape)), len(x.shape) - 1
    rows = _ordered(_axes_last(schedule, schedule.settled(x), (axis,)))
    largest = _across(schedule, _reduce_last(rows, 1, "maximum"), rows)
    if x.element.quantization:
        distance = largest.cast(np.int32) - rows.code.cast(np.int32)
        power = numbers.look_up(op.table(*node.operands), distance, rows.shape)
    else:
        power = exp((rows.code - largest) * op.beta)
    powers = schedule.settled(rows.holding(power, Element(power.dtype)))
    total = _reduce_last(powers, 1, "add")
    if x.element.quantization:
        reciprocal = number(op.ONE, np.int64) / total.code.cast(np.int64)
        share = total.holding(reciprocal.cast(np.float32) * (1 / op.ONE), FLOAT32)
    else:
        share = total.holding(total.code.like(1) / total.code)
    real = powers.code.cast(share.code.dtype) * _across(schedule, share, rows)
    result = powers.holding_real(real, node.output.element)
    return transpose(schedule, result, (*range(axis), last, *range(axis, last)))


def _pool_objection(op: MaxPool | AveragePool, node: Node) -> str | None:
    return None if node.operands[0].size else "its input is empty"


@lowers(MaxPool, unless=_pool_objection)
def _max_pool(schedule: Schedule, op: MaxPool, node: Node, x: Tensor) -> Tensor:
    geometry, image = op.geometry(x.shape, op.window), _ordered(x)
    if np.any(geometry.padding):
        element, dtype = image.element, image.code.dtype
        least = numbers.code_range(element)[0] if element.quantization else limits(dtype)[0]
        image = schedule.padded(image, border(geometry), Tensor((), element, number(least, dtype)))
    home = schedule.home(image)
    taps = Tensor.at(Home(windows(home.view, geometry), home.zero), image.element)
    largest = _reduce_last(taps, len(op.window), "maximum")
    if x.element.is_integer:
        return largest.holding(largest.code, x.element)
    return largest.holding_real(largest.code, x.element)


@lowers(AveragePool, unless=_pool_objection)
def _average_pool(schedule: Schedule, op: AveragePool, node: Node, x: Tensor) -> Tensor:
    geometry, image = op.geometry(x.shape, op.window), _ordered(x)
    home = schedule.operand(image, border(geometry))
    taps = Tensor.at(Home(windows(home.view, geometry), home.zero), image.element)
    total = _reduce_last(taps, len(op.window), "add")
    return _scaled(total, op.unit(*node.operands), x.element.is_integer, node.output.element)
