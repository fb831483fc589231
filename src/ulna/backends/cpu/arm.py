"""The AArch64 targets."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ulna.backends.cpu.function import Function
from ulna.backends.cpu.pointers import Pointer
from ulna.backends.cpu.target import INT8, UINT8, Dot, Placer, Target, piecewise
from ulna.backends.cpu.vectors import Vector, join
from ulna.graph import Array
from ulna.lower.numbers import INT16, INT32

_NEON = "llvm.aarch64.neon"
#: LLVM joins the multiply and the add into `smlal`.
_WIDENING = Dot(INT16, INT16, INT32, 1, f"{_NEON}.smull.v4i32")
_DOT = Dot(INT8, INT8, INT32, 4, f"{_NEON}.sdot.v4i32.v16i8", accumulates=True, x_last=True)
_MATRIX = Dot(INT8, INT8, INT32, 8, f"{_NEON}.smmla.v4i32.v16i8", accumulates=True, rows=2)
_LITTLE_CORES = "cortex-a35", "cortex-a53", "cortex-a55", "cortex-a510", "cortex-a520"


@dataclass(frozen=True)
class AArch64(Target):
    @property
    def uses_halves(self) -> bool:
        return self.fast_math and "fullfp16" in self.features

    def round(self, x: Vector) -> Vector:
        name = f"{_NEON}.fcvtns.v4i32.v4f32"
        return piecewise(x, 4, lambda piece: x.function.intrinsic(name, INT32, 4, piece))

    def pack(self, first: Vector, second: Vector) -> Vector:
        name = f"{_NEON}.sqxtn.v4i16"
        return join([half.function.intrinsic(name, INT16, 4, half) for half in (first, second)])

    def look_up(self, table: Array, index: Vector, place: Placer) -> Vector | None:
        entries = place((table - table.min()).astype(UINT8))
        least = place(np.full(1, table.min(), INT16)).load()
        return piecewise(index.cast(UINT8), 16, partial(_by_quarters, entries)).cast(INT16) + least

    def pause(self, function: Function) -> None:
        # Most cores treat `yield` as nothing at all, where this barrier really waits a little.
        function.effect("llvm.aarch64.isb", function.number(15, INT32))


def _by_quarters(table: Pointer, index: Vector) -> Vector:
    """`tbx` looks in four registers, and leaves a lane alone whose index is beyond them."""
    found = index
    for start in range(0, 256, 64):
        quarter = ((table + (start + 16 * n)).load(16) for n in range(4))
        found = index.function.intrinsic(
            f"{_NEON}.tbx4.v16i8", UINT8, 16, found, *quarter, index - start
        )
    return found


def arm_levels(triple: str, tuning: str, has_halves: bool) -> list[Target]:
    """The targets from the oldest to the newest."""
    neon = AArch64(
        "neon",
        triple,
        tuning=tuning,
        registers=32,
        word_dot=_WIDENING,
        by_lane=True,
        in_order=tuning in _LITTLE_CORES,
        register_class="w",
    )
    halves = ("fullfp16",) if has_halves else ()
    return [
        Target("generic", triple, registers=32),
        neon,
        replace(neon, name="dotprod", features=("dotprod", *halves), byte_dots=(_DOT,)),
        replace(
            neon, name="i8mm", features=("dotprod", "i8mm", *halves), byte_dots=(_DOT, _MATRIX)
        ),
    ]
