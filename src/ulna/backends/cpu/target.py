"""Descriptions of processors, which the generators consult. Only they name intrinsics."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ulna.backends.cpu.function import Function
from ulna.backends.cpu.vectors import INDEX, Vector, join
from ulna.graph import DType, Element
from ulna.lower.numbers import INT16, INT32, code_range

INT8, UINT8 = np.dtype(np.int8), np.dtype(np.uint8)


@dataclass(frozen=True)
class Dot:
    """A way to add products to sums: each lane of a sum gains `depth` neighbouring products."""

    x: DType
    weight: DType
    total: DType
    depth: int = 1
    #: The instruction, by the name of its intrinsic. Without one, `add` spells out its meaning.
    intrinsic: str = ""
    #: Whether the instruction adds to the sum itself, and so needs no register for the products.
    accumulates: bool = False

    def add(self, total: Vector, x: Vector, weights: Vector) -> Vector:
        if self.total.kind == "f":
            return x.standard("fmuladd", weights, total)
        if self.intrinsic:
            arguments = (total, x, weights) if self.accumulates else (x, weights)
            result = total.function.intrinsic(self.intrinsic, total.dtype, total.lanes, *arguments)
            return result if self.accumulates else total + result
        products = (x.cast(INT32) * weights.cast(INT32)).cast(self.total)
        for first in range(self.depth):
            total += products.shuffle(range(first, products.lanes, self.depth))
        return total


@dataclass(frozen=True)
class Target:
    """Any processor that LLVM knows, through portable vectors."""

    #: As `ULNA_ISA` spells it.
    name: str
    triple: str
    #: LLVM's names for the baseline, the features beyond it, and the core to schedule for.
    cpu: str = "generic"
    features: tuple[str, ...] = ()
    tuning: str = "generic"
    vector_bytes: int = 16
    registers: int = 16
    #: How it multiplies 16-bit codes, and 8-bit ones if it has a quicker way for those.
    word_dot: Dot = Dot(INT16, INT16, INT32)
    byte_dot: Dot | None = None
    #: The constraint that names a vector register in inline assembly, if it is known.
    register_class: str = ""
    #: The user's choices, where the processor can act on them.
    stores_halves: bool = False
    fast_math: bool = False

    def with_options(self, fp16: bool, fast_math: bool) -> Target:
        return replace(self, fast_math=fast_math)

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize

    def storage(self, element: Element) -> tuple[DType, int]:
        """How inner 8-bit tensors are held: ready for the quickest dot product."""
        return (UINT8, -code_range(element)[0]) if self.byte_dot else (INT16, 0)

    def round(self, x: Vector) -> Vector:
        """To the nearest int32, ties to even. Results may saturate beyond 2^22."""
        # Adding 1.5 * 2^23 leaves the integer in the low bits, where `rint` may be a library call.
        rounded = x.at_least(-(2.0**22)).at_most(2.0**22) + 1.5 * 2**23
        return rounded.bitcast(INT32) - 0x4B400000

    def pack(self, first: Vector, second: Vector) -> Vector:
        """Two vectors of int32 saturated into one of int16, with their lanes in `pack_order`."""
        both = saturate(join([first, second]))
        return both.shuffle(np.argsort(self.pack_order()).tolist())

    def pack_order(self) -> list[int]:
        """The lane to which `pack` moves each lane of its first and then its second vector."""
        return list(range(2 * self.lanes(INT32)))

    def pin(self, total: Vector) -> Vector:
        """The same sum, which LLVM must now have in a register and cannot see into.

        Left alone it regroups and reorders the sums of a tile, which then spill.
        """
        if not self.register_class or total.lanes * total.dtype.itemsize != self.vector_bytes:
            return total
        nothing = f'asm sideeffect "", "={self.register_class},0"'
        return total.result(f"call {total.type} {nothing}({total})")

    def clock(self, function: Function) -> Vector:
        """Ticks of a steady clock that a program may read, or 0 if there is none."""
        return function.intrinsic("llvm.readsteadycounter", INDEX, 1)

    def pause(self, function: Function) -> None:
        """Tell the core that this thread is only waiting."""


def saturate(x: Vector) -> Vector:
    return x.at_least(-(2**15)).at_most(2**15 - 1).cast(INT16)


@dataclass(frozen=True)
class X86(Target):
    """AVX2 and later."""

    #: False spells each instruction out in portable vectors, to test it where it is missing.
    native: bool = True

    def round(self, x: Vector) -> Vector:
        if not self.native:
            return super().round(x)
        return _piecewise(x, self.lanes(INT32), self._round_whole)

    def _round_whole(self, x: Vector) -> Vector:
        function = x.function
        if self.vector_bytes == 32:
            return function.intrinsic("llvm.x86.avx.cvt.ps2dq.256", INT32, 8, x)
        no_mask = function.number(0, INT32, 16), function.number(-1, INT16)
        current_mode = function.number(4, INT32)
        return function.intrinsic(
            "llvm.x86.avx512.mask.cvtps2dq.512", INT32, 16, x, *no_mask, current_mode
        )

    def pack(self, first: Vector, second: Vector) -> Vector:
        if not self.native:
            return super().pack(first, second)
        name = (
            "llvm.x86.avx2.packssdw" if self.vector_bytes == 32 else "llvm.x86.avx512.packssdw.512"
        )
        return first.function.intrinsic(name, INT16, 2 * first.lanes, first, second)

    def pack_order(self) -> list[int]:
        # x86 packs and interleaves each 128 bits apart.
        return [
            lane // 4 * 8 + half + lane % 4 for half in (0, 4) for lane in range(self.lanes(INT32))
        ]

    def clock(self, function: Function) -> Vector:
        return function.intrinsic("llvm.readcyclecounter", INDEX, 1)

    def pause(self, function: Function) -> None:
        function.declarations.add("declare void @llvm.x86.sse2.pause()")
        function.call(function.symbol("llvm.x86.sse2.pause"))


def _piecewise(x: Vector, lanes: int, instruction: Callable[[Vector], Vector]) -> Vector:
    """An instruction of a fixed width, on a vector of any."""
    return join([instruction(piece.resize(lanes)).resize(piece.lanes) for piece in x.split(lanes)])


def x86_levels(triple: str, tuning: str) -> list[Target]:
    """The x86 targets, from the oldest to the newest."""

    def level(name: str, features: tuple[str, ...], bits: int, vnni: bool) -> X86:
        pairs = "llvm.x86.avx2.pmadd.wd" if bits == 256 else "llvm.x86.avx512.pmaddw.d.512"
        words, bytes_ = Dot(INT16, INT16, INT32, 2, pairs), None
        if vnni:
            words = Dot(
                INT16, INT16, INT32, 2, f"llvm.x86.avx512.vpdpwssd.{bits}", accumulates=True
            )
            bytes_ = Dot(
                UINT8, INT8, INT32, 4, f"llvm.x86.avx512.vpdpbusd.{bits}", accumulates=True
            )
        return X86(
            name, triple, "x86-64", features, tuning, bits // 8, bits // 16, words, bytes_, "v"
        )

    avx2 = ("avx2", "fma", "bmi", "bmi2")
    avx512 = (*avx2, "avx512f", "avx512bw", "avx512dq", "avx512vl")
    return [
        Target("generic", triple, "x86-64", register_class="x"),
        level("avx2", avx2, 256, vnni=False),
        level("avxvnni", (*avx2, "avxvnni"), 256, vnni=True),
        level("avx512", avx512, 512, vnni=False),
        level("avx512vnni", (*avx512, "avx512vnni"), 512, vnni=True),
    ]
