"""What contractions and windows share: their columns lie in panels of a few vectors of sums."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ulna.backends.cpu.kernel import Kernel
from ulna.backends.cpu.kernels.evaluation import Locator, finish, overlapped
from ulna.backends.cpu.target import Dot, Target, saturate
from ulna.backends.cpu.vectors import Index, Pointer, Vector, join
from ulna.graph import Array, DType
from ulna.lower.numbers import INT16, INT32
from ulna.lower.primitives import Step
from ulna.lower.views import View


def word_dot(target: Target, dtype: DType) -> Dot:
    """The dot product that gives sums of this type, from floats or from 16-bit codes."""
    if dtype.kind == "f":
        return Dot(dtype, dtype, dtype)
    return target.word_dot if dtype == INT32 else Dot(INT16, INT16, dtype)


@dataclass(frozen=True)
class Panels:
    """`columns` cut into panels of `vectors` registers. The last panel overlaps the one before."""

    target: Target
    dot: Dot
    columns: int
    vectors: int

    @property
    def lanes(self) -> int:
        return self.target.lanes(self.dot.total)

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def count(self) -> int:
        return -(-self.columns // self.width)

    def start(self, panel: Index) -> Index:
        return overlapped(panel, self.width, self.columns)

    @cached_property
    def order(self) -> list[int]:
        """The column of a panel that each lane of its sums holds.

        Pairs of int32 vectors are shuffled beforehand, so that packing leaves them in order.
        """
        pair = 2 * self.lanes
        paired = self.vectors // 2 * pair if self.dot.total == INT32 else 0
        within = self.target.pack_order()
        return [
            lane - lane % pair + within[lane % pair] if lane < paired else lane
            for lane in range(self.width)
        ]

    def arrange(self, values: Array, axis: int = -1) -> Array:
        """`values` with its axis of columns as two: the panels, and the lanes of each."""
        starts = np.array([self.start(panel) for panel in range(self.count)])
        columns = np.minimum(starts[:, None] + self.order, self.columns - 1)
        return np.asarray(np.take(values, columns, axis))

    def load(self, address: Pointer) -> list[Vector]:
        """A panel of values that `arrange` has laid out."""
        return [(address + start).load(self.lanes) for start in range(0, self.width, self.lanes)]

    def add(self, total: Vector, x: Vector, weights: Vector) -> Vector:
        """One dot product onto a vector of sums."""
        return self.target.pin(self.dot.add(total, x, weights))

    def finish(
        self,
        kernel: Kernel,
        step: Step,
        sums: Sequence[Vector],
        scales: Pointer | None,
        locate: Locator,
    ) -> None:
        """Put one row of a panel through the step's epilogue. `locate` finds its first column."""
        if scales:
            pairs = zip(sums, self.load(scales), strict=True)
            sums = [self.target.round(total.cast(np.float32) * scale) for total, scale in pairs]
        group = 2 if self.dot.total == INT32 else 1
        for first in range(0, self.vectors, group):
            start, vectors = first * self.lanes, sums[first : first + group]
            lanes = min(len(vectors) * self.lanes, self.columns - start)
            if lanes <= 0:
                break
            if scales and len(vectors) == 2:
                total = self.target.pack(*vectors)
            else:
                total = join(vectors)
                total = total.shuffle(np.argsort(self.order[start : start + total.lanes]).tolist())
                total = saturate(total) if scales else total
            finish(kernel, step, lanes, _moved(locate, start), total.resize(lanes))


def _moved(locate: Locator, lanes: int) -> Locator:
    def moved(view: View) -> tuple[Pointer, int]:
        address, stride = locate(view)
        return address + lanes * stride, stride

    return moved


def less_zero(biases: Array, zero: int, weights: Array) -> Array:
    """The biases, less what the zero of `x` adds through weights `[*biases.shape, ...]`.

    That saves centring `x`. The sums may wrap on the way, but they end where they should.
    """
    if not zero:
        return biases
    excess = zero * weights.reshape(*biases.shape, -1).sum(-1, np.int64)
    return np.asarray(biases - excess).astype(biases.dtype)
