"""The contraction primitive: tiles of sums in registers, over blocks of weights in the cache."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ulna.backends.cpu.function import Variable, at_most, offset
from ulna.backends.cpu.kernel import Kernel
from ulna.backends.cpu.kernels.columns import less_zero, word_dot
from ulna.backends.cpu.kernels.evaluation import operations
from ulna.backends.cpu.kernels.matrices import Matrices
from ulna.backends.cpu.kernels.packing import (
    Packed,
    byte_offset,
    in_steps,
    pack_constant,
    pack_now,
    widen,
)
from ulna.backends.cpu.kernels.tiles import accumulate, choose_tile, spread
from ulna.backends.cpu.target import Dot, Target
from ulna.backends.cpu.vectors import Index, Pointer, Vector
from ulna.graph import Array
from ulna.lower.primitives import Contraction, Step
from ulna.lower.views import View

#: The weights that every row passes before the next are taken up: a part of the second-level cache.
BLOCK_BYTES = 96 * 1024
#: About how many multiply instructions the innermost loop is unrolled to.
UNROLLED_PRODUCTS = 48


def emit_contraction(kernel: Kernel, step: Step, core: Contraction) -> None:
    _Generator(kernel, Matrices.of(step, core)).emit()


def _choose_dot(target: Target, core: Contraction, weights: Array | None) -> Dot:
    dot = target.byte_dot
    fits = dot and (dot.x, dot.total) == (core.x.dtype, core.dtype) and weights is not None
    if dot and fits and weights is not None and byte_offset(weights) is not None:
        return dot
    return word_dot(target, core.dtype)


class _Generator:
    def __init__(self, kernel: Kernel, matrices: Matrices) -> None:
        self.kernel, self.matrices, core = kernel, matrices, matrices.core
        runs, outer = matrices.summed.shape, (*matrices.batch, matrices.columns)
        known = core.weights.buffer.data is not None
        weights = matrices.weights.array.reshape(*outer, *runs) if known else None
        self.dot = dot = _choose_dot(kernel.target, core, weights)
        #: The dot products that make a sum: so many for each of the runs.
        self.steps = (*runs[:-1], -(-runs[-1] // dot.depth))
        self.tile = choose_tile(
            kernel.target, dot, matrices.rows, matrices.columns, math.prod(self.steps)
        )
        self.panels = panels = self.tile.panels
        self.panel_size = math.prod(self.steps) * panels.width * dot.depth
        self.row_tiles = -(-matrices.rows // self.tile.rows)

        # The zero of `x` is folded into the bias where the weights are known.
        self.zero = 0 if known else core.zero
        starts = matrices.per_column(core.bias)
        self.packed: Packed | None = None
        self.row_weights: Packed | None = None
        if weights is not None:
            starts = less_zero(starts, core.zero, weights)
            self.packed = pack_constant(kernel, in_steps(weights, runs, dot.depth), panels)
            if dot is kernel.target.byte_dot and self.packed.bias:
                ones = in_steps(np.ones(runs, dot.weight), runs, dot.depth)
                self.row_weights = Packed(
                    kernel.constant(np.repeat(ones[:, None], panels.lanes, 1))
                )
        self.starts = kernel.constant(panels.arrange(starts))
        self.scales = (
            None
            if core.scale is None
            else kernel.constant(panels.arrange(matrices.per_column(core.scale)))
        )

    def emit(self) -> None:
        kernel, matrices, panels = self.kernel, self.matrices, self.panels
        entries = math.prod(matrices.step.out.shape)
        kernel.cycles = math.prod(matrices.batch) * self.tile.cycles(
            matrices.rows, math.prod(self.steps)
        )
        kernel.cycles += entries / panels.lanes * operations(matrices.step.value) / 2
        blocks, per_block = self._blocks()
        with kernel.rows((*matrices.batch, blocks), self.row_tiles) as (
            (*batch, block),
            first,
            last,
        ):
            start = block * per_block
            count = (
                at_most(panels.count - start, per_block) if panels.count % per_block else per_block
            )
            before = (
                offset(batch, View.dense(self.dot.total, matrices.batch).strides) * panels.count
            )
            weights = self._block_weights(batch, before, start, count, per_block)
            with kernel.loop(first, last) as tile:
                x, *others = (
                    matrices.row_addresses(kernel, view, batch, tile, self.tile.rows)
                    for view in (matrices.core.x, *matrices.step.views)
                )
                rows = dict(zip(matrices.step.views, others, strict=True))
                extra = self._row_sums(x)
                with kernel.loop(0, count) as panel:
                    own = weights + panel * self.panel_size
                    self._emit_tile(
                        x, own, extra, rows, start + panel, (before + start + panel) * panels.width
                    )

    def _blocks(self) -> tuple[int, int]:
        """How many blocks the panels form, and how many panels each has."""
        most = (
            BLOCK_BYTES // (self.panel_size * self.dot.weight.itemsize) if self.row_tiles > 1 else 1
        )
        per_block = -(-self.panels.count // -(-self.panels.count // max(most, 1)))
        return -(-self.panels.count // per_block), per_block

    def _block_weights(
        self, batch: Sequence[Index], before: Index, start: Index, count: Index, most: int
    ) -> Packed:
        """The weights of `count` panels from `start`, made ready in scratch memory if that pays."""
        kernel, size = self.kernel, self.panel_size
        if not self.packed:
            room = kernel.scratch(self.dot.weight, most * size)
            with kernel.loop(0, count) as panel:
                pack_now(
                    kernel, self.matrices, self.panels, batch, start + panel, room + panel * size
                )
            return Packed(room)
        packed = self.packed + (before + start) * size
        if packed.address.dtype == self.dot.weight:
            return replace(packed, bias=0)  # `_row_sums` makes up for it.
        if self.row_tiles == 1:
            return packed
        return widen(kernel, packed, count, size, kernel.scratch(self.dot.weight, most * size))

    def _row_sums(self, x: Sequence[Pointer]) -> list[Vector] | None:
        """What each row's sums lack because its weights were shifted to fit a signed byte."""
        if not (self.row_weights and self.packed):
            return None
        kernel, lanes = self.kernel, self.panels.lanes
        sums = [[kernel.variable(kernel.number(0, self.dot.total, lanes))] for _ in x]
        self._sum(sums, x, self.row_weights)
        return [
            total.get() * kernel.parameter(self.packed.bias, self.dot.total, lanes)
            for (total,) in sums
        ]

    def _emit_tile(
        self,
        x: Sequence[Pointer],
        weights: Packed,
        extra: Sequence[Vector] | None,
        rows: dict[View, list[Pointer]],
        panel: Index,
        first_lane: Index,
    ) -> None:
        kernel, panels = self.kernel, self.panels
        starts, column = panels.load(self.starts + first_lane), panels.start(panel)
        sums = [
            [kernel.variable(start + extra[row] if extra else start) for start in starts]
            for row in range(len(x))
        ]
        self._sum(sums, x, weights)

        def locate(row: int, view: View) -> tuple[Pointer, int]:
            return rows[view][row] + offset([column], view.strides[-1:]), view.strides[-1]

        for row, totals in enumerate(sums):
            values, scales = (
                [total.get() for total in totals],
                self.scales and self.scales + first_lane,
            )
            panels.finish(kernel, self.matrices.step, values, scales, partial(locate, row))

    def _sum(
        self, sums: Sequence[Sequence[Variable]], x: Sequence[Pointer], weights: Packed
    ) -> None:
        kernel, dot, lanes = self.kernel, self.dot, self.panels.lanes
        vectors, size = len(sums[0]), lanes * dot.depth
        x_strides = (*self.matrices.summed.strides[:-1], dot.depth)
        weight_strides = View.dense(dot.weight, (*self.steps, vectors * size)).strides

        def entry(place: Index, row: int) -> Vector:
            return spread((x[row] + place).load(dot.depth).cast(dot.x) - self.zero, lanes)

        def weight(own: Packed, vector: int) -> Vector:
            return (own + vector * size).load(kernel, size, dot.weight)

        for step in kernel.every(self.steps, max(UNROLLED_PRODUCTS // (len(x) * vectors), 1)):
            own = weights + offset(step, weight_strides)
            accumulate(
                self.panels, sums, partial(entry, offset(step, x_strides)), partial(weight, own)
            )
