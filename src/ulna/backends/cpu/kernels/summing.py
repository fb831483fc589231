"""The innermost loop of a matrix product: a tile of sums in registers."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest
from typing import TypeAlias

import numpy as np

from ulna.backends.cpu.function import Variable, offset
from ulna.backends.cpu.kernel import Kernel
from ulna.backends.cpu.kernels.columns import Panels
from ulna.backends.cpu.kernels.packing import Packed
from ulna.backends.cpu.kernels.tiles import steps_per_load
from ulna.backends.cpu.target import Dot
from ulna.backends.cpu.vectors import Index, Pointer, Vector, join
from ulna.lower.views import View

#: The vectors of sums of each row.
Sums: TypeAlias = list[list[Vector]]

#: About how many multiply instructions the loop is unrolled to.
UNROLLED_PRODUCTS = 48


def sum_tile(
    kernel: Kernel,
    panels: Panels,
    starts: Sums,
    rows: Sequence[Pointer],
    summed: View,
    weights: Packed,
    zero: int = 0,
) -> Sums:
    """`starts + (rows - zero) . weights`, where `summed` says how a row's entries lie."""
    dot, group = panels.dot, steps_per_load(panels)
    sums = [[kernel.variable(start) for start in line] for line in _share_rows(starts, dot.rows)]
    size, (*runs, length) = panels.lanes * dot.depth // dot.rows, summed.shape
    steps = panels.steps([length])
    weight_strides = View.dense(dot.weight, (*runs, steps, len(sums[0]) * size)).strides

    def take(run: Sequence[Index], first: Index, count: int) -> None:
        """Add `count` steps, for which each row is loaded once."""
        place, loaded = offset([*run, first], (*summed.strides[:-1], dot.depth)), {}
        own = weights + offset([*run, first], weight_strides)

        def entries(row: int, step: int) -> Vector:
            if row not in loaded:
                loaded[row] = _load_steps(rows[row] + place, count, dot, zero)
            return loaded[row].shuffle([step] * (panels.lanes if dot.rows == 1 else 1))

        def x(step: int, line: int) -> Vector:
            shared = [entries(line * dot.rows + row, step) for row in range(dot.rows)]
            return join(shared).bitcast(dot.x)

        def weight(step: int, vector: int) -> Vector:
            return (own + (step * len(sums[0]) + vector) * size).load(kernel, size, dot.weight)

        if panels.target.by_lane:
            _accumulate_by_lane(panels, sums, x, weight, count)
        else:
            _accumulate(panels, sums, partial(x, 0), partial(weight, 0))

    unroll = max(UNROLLED_PRODUCTS // (len(sums) * len(sums[0]) * group), 1)
    for run in kernel.every(runs, unroll // -(-steps // group)):
        for piece in kernel.each(steps // group, unroll):
            take(run, piece * group, group)
        if steps % group:
            take(run, steps - steps % group, steps % group)
    return _part_rows([[total.get() for total in line] for line in sums], dot.rows)


def _accumulate(
    panels: Panels,
    sums: Sequence[Sequence[Variable]],
    x: Callable[[int], Vector],
    weights: Callable[[int], Vector],
) -> None:
    """One step: `sums[line][vector] += x(line) . weights(vector)`.

    The shorter side of the tile is held in registers while the longer streams past.
    """
    lines, vectors = range(len(sums)), range(len(sums[0]))
    if len(vectors) <= len(lines):
        held = [weights(vector) for vector in vectors]
        for line in lines:
            entry = x(line)
            for total, weight in zip(sums[line], held, strict=True):
                total.set(panels.add(total.get(), entry, weight))
    else:
        held = [x(line) for line in lines]
        for vector in vectors:
            weight = weights(vector)
            for totals, entry in zip(sums, held, strict=True):
                totals[vector].set(panels.add(totals[vector].get(), entry, weight))


def _accumulate_by_lane(
    panels: Panels,
    sums: Sequence[Sequence[Variable]],
    x: Callable[[int, int], Vector],
    weights: Callable[[int, int], Vector],
    steps: int,
) -> None:
    """Several steps from rows that stay in registers.

    Each vector of weights is loaded a turn early, since the little cores run in order.
    """
    turns = [(step, vector) for step in range(steps) for vector in range(len(sums[0]))]
    coming = weights(*turns[0])
    entries = [[x(step, line) for line in range(len(sums))] for step in range(steps)]
    for (step, vector), following in zip_longest(turns, turns[1:]):
        weight, coming = coming, weights(*following) if following else coming
        if panels.target.in_order:  # Or else LLVM would move the multiplies ahead of that load.
            weight = panels.target.pin(weight)
        for totals, entry in zip(sums, entries[step], strict=True):
            totals[vector].set(panels.add(totals[vector].get(), entry, weight))


def _load_steps(address: Pointer, count: int, dot: Dot, zero: int) -> Vector:
    """A lane for each step, which holds all of its entries as one number."""
    whole = dot.x if dot.depth == 1 else np.dtype(f"i{dot.depth * dot.x.itemsize}")
    if address.dtype == dot.x and not zero:  # LLVM multiplies by a lane only if loaded like this.
        return address.to(whole).load(count)
    return (address.load(count * dot.depth).cast(dot.x) - zero).bitcast(whole)


def _exchange_halves(first: Vector, second: Vector) -> list[Vector]:
    """The low halves of the two, and their high halves. Doing it again undoes it."""
    half = first.lanes // 2
    return [
        first.shuffle(
            [start + side * first.lanes + lane for side in (0, 1) for lane in range(half)], second
        )
        for start in (0, half)
    ]


def _share_rows(sums: Sums, rows: int) -> Sums:
    """The sums as registers that each hold a few columns of `rows` rows."""
    if rows == 1:
        return sums
    return [
        [shared for pair in zip(upper, lower, strict=True) for shared in _exchange_halves(*pair)]
        for upper, lower in zip(sums[::2], sums[1::2], strict=True)
    ]


def _part_rows(sums: Sums, rows: int) -> Sums:
    """Undoes `_share_rows`."""
    if rows == 1:
        return sums
    parted = (map(_exchange_halves, line[::2], line[1::2]) for line in sums)
    return [list(row) for pairs in parted for row in zip(*pairs, strict=True)]
