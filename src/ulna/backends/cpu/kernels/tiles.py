"""The register tile of a matrix product, and the model of cost that sizes it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ulna.backends.cpu.function import Variable
from ulna.backends.cpu.kernels.columns import Panels
from ulna.backends.cpu.target import Dot, Target
from ulna.backends.cpu.vectors import Vector

#: Cores that have vectors start about two multiplies and two loads a cycle, of latency four.
PORTS, LATENCY = 2, 4
#: Each row of a tile may need an address register.
MOST_ROWS = 8
#: With fewer rows than this, a product is bound by reading its weights.
FEW_ROWS = 4


@dataclass(frozen=True)
class Tile:
    rows: int
    panels: Panels

    def cycles(self, rows: int, steps: int) -> float:
        """The estimated time for `rows` rows of every panel, with `steps` dot products to a sum."""
        vectors, dot = self.panels.vectors, self.panels.dot
        chained = LATENCY if dot.accumulates or dot.total.kind == "f" else 1
        loads = self.rows + vectors
        step = max(self.rows * vectors / PORTS, loads / PORTS, chained) + loads / 16
        ending = self.rows * (vectors + vectors % 2 * (dot.total.kind != "f")) * 1.5 + 8
        return -(-rows // self.rows) * self.panels.count * (steps * step + ending)


def choose_tile(target: Target, dot: Dot, rows: int, columns: int, steps: int) -> Tile:
    """The quickest tile that fits the registers.

    Its width depends only on whether there are few rows, so other batch sizes pack weights alike.
    """

    def best(rows: int, widths: Sequence[int]) -> Tile:
        spare = target.registers - 1 - (dot.total.kind != "f" and not dot.accumulates)
        tiles = [
            Tile(height, Panels(target, dot, columns, vectors))
            for vectors in widths
            for height in range(1, min(rows, MOST_ROWS) + 1)
            if height * vectors + min(height, vectors) <= spare
        ]
        return min(tiles, key=lambda tile: tile.cycles(rows, steps))

    widest = min(-(-columns // target.lanes(dot.total)), 8)
    if rows < FEW_ROWS:
        return best(rows, range(1, widest + 1))
    many_rows = 840  # A multiple of every height.
    return best(rows, [best(many_rows, range(1, widest + 1)).panels.vectors])


def accumulate(
    panels: Panels,
    sums: Sequence[Sequence[Variable]],
    x: Callable[[int], Vector],
    weights: Callable[[int], Vector],
) -> None:
    """One step of a tile: `sums[row][vector] += x(row) . weights(vector)`.

    The shorter side of the tile is held in registers while the longer streams past.
    """
    rows, vectors = range(len(sums)), range(len(sums[0]))
    if len(vectors) <= len(rows):
        held = [weights(vector) for vector in vectors]
        for row in rows:
            entry = x(row)
            for total, weight in zip(sums[row], held, strict=True):
                total.set(panels.add(total.get(), entry, weight))
    else:
        held = [x(row) for row in rows]
        for vector in vectors:
            weight = weights(vector)
            for totals, entry in zip(sums, held, strict=True):
                totals[vector].set(panels.add(totals[vector].get(), entry, weight))


def spread(group: Vector, lanes: int) -> Vector:
    """One row's operand for a dot product, repeated for each of `lanes` sums."""
    if group.lanes == 1:
        return group.splat(lanes)
    return group.bitcast(f"i{group.lanes * group.dtype.itemsize}").splat(lanes).bitcast(group.dtype)
