"""The AArch64 targets."""

from dataclasses import dataclass, replace

from ulna.backends.cpu.function import Function
from ulna.backends.cpu.target import INT8, Dot, Target, piecewise
from ulna.backends.cpu.vectors import INDEX, Vector, join
from ulna.lower.numbers import INT16, INT32

_NEON = "llvm.aarch64.neon"
#: LLVM joins the multiply and the add into `smlal`.
_WIDENING = Dot(INT16, INT16, INT32, 1, f"{_NEON}.smull.v4i32")
_DOT = Dot(INT8, INT8, INT32, 4, f"{_NEON}.sdot.v4i32.v16i8", accumulates=True)
_MATRIX = Dot(INT8, INT8, INT32, 8, f"{_NEON}.smmla.v4i32.v16i8", accumulates=True, rows=2)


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

    def clock(self, function: Function) -> Vector:
        ticks = function.assign('call i64 asm sideeffect "isb\\0Amrs $0, cntvct_el0", "=r"()')
        return Vector(function, ticks, INDEX, 1)

    def pause(self, function: Function) -> None:
        # Most cores treat `yield` as nothing at all, where this really waits a little.
        function.emit('call void asm sideeffect "isb", ""()')


def arm_levels(triple: str, tuning: str, has_halves: bool) -> list[Target]:
    """The targets from the oldest to the newest."""
    neon = AArch64("neon", triple, "generic", (), tuning, 16, 32, _WIDENING, by_lane=True)
    halves = ("fullfp16",) if has_halves else ()
    return [
        Target("generic", triple, registers=32),
        neon,
        replace(neon, name="dotprod", features=("dotprod", *halves), byte_dots=(_DOT,)),
        replace(
            neon, name="i8mm", features=("dotprod", "i8mm", *halves), byte_dots=(_DOT, _MATRIX)
        ),
    ]
