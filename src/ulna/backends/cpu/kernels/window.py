"""The window primitive: a depthwise convolution, by runs of pixels summed in registers."""

import math
from functools import partial
from typing import TypeAlias

import numpy as np

from ulna.backends.cpu.function import offset
from ulna.backends.cpu.kernel import Kernel
from ulna.backends.cpu.kernels.columns import Ending, Panels, word_dot
from ulna.backends.cpu.kernels.evaluation import locator, operations, overlapped
from ulna.backends.cpu.vectors import Pointer, Vector
from ulna.lower.numbers import INT32
from ulna.lower.primitives import Step, Window

#: The taps that one dot product takes. A tap of `~n` is tap n again, with a weight of zero.
Group: TypeAlias = tuple[int, ...]

#: The most multiply instructions in a tile, which is written out in full.
LARGEST_TILE = 256


def emit_window(kernel: Kernel, step: Step, core: Window) -> None:
    *pixels, channels = shape = step.out.shape
    dot, rank = word_dot(kernel.target, core), len(shape)
    panels = Panels(kernel.target, dot, channels, vectors=2 if dot.total == INT32 else 1)
    axis = max((axis for axis, size in enumerate(pixels) if size > 1), default=rank - 2)
    window = core.x.shape[rank:]
    taps = [int(np.dot(tap, core.x.strides[rank:])) for tap in np.ndindex(window)]
    lines = _group_taps(len(taps), math.prod(window[max(axis - 1, 0) :]), dot.depth)
    groups = [group for line in lines for group in line]
    length = _run_length(pixels[axis], panels, len(groups))
    kernel.cycles = (
        math.prod(shape) / panels.lanes * (len(groups) * 1.5 + operations(step.value)) / 2
    )

    filters = core.weights.array[(0,) * (rank - 1)].reshape(channels, -1)
    grouped = np.where(np.array(groups) >= 0, filters[:, np.array(groups)], 0)
    weights = kernel.constant(panels.arrange(grouped.astype(dot.weight), 0).swapaxes(1, 2))
    per_column = partial(np.broadcast_to, shape=channels)
    ending = Ending(kernel, step, core, panels, per_column, filters)

    with (
        kernel.work([*pixels[:axis], -(-pixels[axis] // length)]) as (*row, run),
        kernel.loop(0, panels.count) as panel,
    ):
        first, rest = (
            overlapped(run, length, pixels[axis]),
            [*[0] * (rank - axis - 2), panels.start(panel)],
        )
        reader = _Reader(
            kernel.pointer(core.x) + offset([*row, first, *rest], core.x.strides), panels
        )
        sums = [ending.biases(panel) for _ in range(length)]
        own = weights + panel * (len(groups) * panels.width * dot.depth)
        for line in lines:
            # In order of input, so that each is used up while it is in a register.
            uses = sorted(
                (
                    tuple(taps[max(tap, ~tap)] + pixel * core.x.strides[axis] for tap in group),
                    pixel,
                    groups.index(group),
                )
                for pixel in range(length)
                for group in line
            )
            for places, pixel, number in uses:
                for vector, x in enumerate(reader.interleaved(places)):
                    start = (number * panels.vectors + vector) * panels.lanes * dot.depth
                    sums[pixel][vector] = panels.add(
                        sums[pixel][vector], x, (own + start).load(x.lanes)
                    )
        for pixel, totals in enumerate(sums):
            locate = locator(kernel, shape, [*row, first + pixel, *rest])
            ending.finish(totals, panel, locate)


def _group_taps(count: int, width: int, depth: int) -> list[list[Group]]:
    """The taps of a window `width` wide, grouped for dot products, as lines that share inputs.

    Two rows pair up tap by tap, so that neighbouring pixels share the interleaved inputs. A row
    that is left over pairs its own neighbours.
    """
    rows = [range(start, start + width) for start in range(0, count, width)]
    if depth == 1:
        return [[(tap,) for tap in row] for row in rows]
    lines: list[list[Group]] = [
        list(zip(*pair, strict=True)) for pair in zip(rows[::2], rows[1::2], strict=False)
    ]
    if len(rows) % 2:
        last = rows[-1]
        odd: list[Group] = [(~last[max(width - 2, 0)], last[-1])] if width % 2 else []
        lines.append([*zip(last[::2], last[1::2], strict=False), *odd])
    return lines


def _run_length(size: int, panels: Panels, groups: int) -> int:
    """How many pixels a tile takes: a run that divides the row well, and whose sums fit."""
    room = (panels.target.registers - 4 - 2 * (panels.vectors - 1)) // panels.vectors
    most = max(min(size, room, LARGEST_TILE // (groups * panels.vectors)), 1)
    return min(range(most, 0, -1), key=lambda length: -(-size // length) * (length + 1))


class _Reader:
    """Loads each input pixel of a tile once, and interleaves each group of them once."""

    def __init__(self, origin: Pointer, panels: Panels) -> None:
        self._origin, self._panels = origin, panels
        self._pixels: dict[int, Vector] = {}
        self._groups: dict[tuple[int, ...], list[Vector]] = {}

    def interleaved(self, places: tuple[int, ...]) -> list[Vector]:
        """The pixels at these offsets, as the operand for each vector of sums."""
        if places not in self._groups:
            panels, (first, *others) = self._panels, map(self._pixel, places)
            lanes = [
                column + tap * panels.width for column in panels.order for tap in range(len(places))
            ]
            pieces = np.reshape(lanes, (panels.vectors, -1)).tolist()
            self._groups[places] = [first.shuffle(piece, *others) for piece in pieces]
        return self._groups[places]

    def _pixel(self, place: int) -> Vector:
        if place not in self._pixels:
            panels = self._panels
            loaded = (self._origin + place).load(min(panels.width, panels.columns))
            self._pixels[place] = loaded.cast(panels.dot.x).resize(panels.width)
        return self._pixels[place]
