"""Gathers are loads at computed offsets, and a scatter is a store at one."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from ulna.graph import Node, Shape
from ulna.lower.expression import Expression, number
from ulna.lower.registry import lowers
from ulna.lower.schedule import Schedule
from ulna.lower.tensor import Home, Tensor
from ulna.lower.views import View
from ulna.ops.checks import resolve_axis
from ulna.ops.indexing import Gather, GatherNd, ScatterNd


def _from_start(index: Expression, size: int) -> Expression:
    wide = index.cast(np.int64)
    return wide if wide.low >= 0 else (wide < 0).select(wide + size, wide)


def _coordinates(schedule: Schedule, indices: Tensor, trailing: Shape) -> list[Expression]:
    """Each column of `indices`, repeated along further axes."""
    *leading, depth = indices.shape
    rows, settled = len(leading), schedule.settled(indices)

    def column(place: int, view: View) -> View:
        return view.along(rows, range(place, place + 1)).pick(range(rows)).insert(rows, trailing)

    return [settled.code.with_views(partial(column, place)) for place in range(depth)]


def _slices(view: View, depth: int, leading: Shape) -> View:
    """The first slice of the axes after `depth`, repeated along `leading`."""
    return view.pick(range(depth, len(view.shape))).insert(0, leading)


@lowers(Gather)
def _gather(schedule: Schedule, op: Gather, node: Node, x: Tensor, indices: Tensor) -> Tensor:
    home, axis, batch = schedule.home(x), resolve_axis(op.axis, len(x.shape)), op.batch_axes
    before, after = x.shape[batch:axis], x.shape[axis + 1 :]
    index = schedule.settled(indices).code.with_views(
        lambda view: view.insert(len(view.shape), after).insert(batch, before)
    )
    place = _from_start(index, x.shape[axis]).clamp(0, x.shape[axis] - 1)
    others = [other for other in range(len(x.shape)) if other != axis]
    view = home.view.pick(others).insert(axis, indices.shape[batch:])
    return Tensor.at(Home(view, home.zero), x.element, place * home.view.strides[axis])


@lowers(GatherNd)
def _gather_nd(schedule: Schedule, op: GatherNd, node: Node, x: Tensor, indices: Tensor) -> Tensor:
    home, depth, offset = schedule.home(x), indices.shape[-1], number(0, np.int64)
    for axis, index in enumerate(_coordinates(schedule, indices, x.shape[depth:])):
        place = _from_start(index, x.shape[axis]).clamp(0, x.shape[axis] - 1)
        offset += place * home.view.strides[axis]
    view = _slices(home.view, depth, indices.shape[:-1])
    return Tensor.at(Home(view, home.zero), x.element, offset)


@lowers(ScatterNd)
def _scatter_nd(
    schedule: Schedule, op: ScatterNd, node: Node, x: Tensor, indices: Tensor, updates: Tensor
) -> Tensor:
    if 0 in updates.shape:
        return x
    depth, size = indices.shape[-1], math.prod(x.shape)
    # An update that is out of range goes to a spare slice after the result.
    home = schedule.allocate(x.shape, x.element)
    home.view.buffer.size += math.prod(x.shape[depth:])
    schedule.store(x, home)
    offset, inside = number(0, np.int64), number(True, bool)
    for axis, index in enumerate(_coordinates(schedule, indices, x.shape[depth:])):
        place = _from_start(index, x.shape[axis])
        inside &= (place >= 0) & (place < x.shape[axis])
        offset += place * home.view.strides[axis]
    offset = inside.select(offset, size)
    target = replace(home, view=_slices(home.view, depth, indices.shape[:-1]))
    updates = schedule.coreless(updates)
    if op.combine != "replace":
        old = Tensor.at(target, x.element, offset)
        if x.element.is_float:
            updates = updates.holding_real(old.real.apply(op.combine, updates.real), x.element)
        else:
            updates = updates.holding(old.code.apply(op.combine, updates.code))
    schedule.store(updates, target, offset)
    return Tensor.at(home, x.element)
