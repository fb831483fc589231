"""The Fourier transform, and the way back from its complex numbers to real ones."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ulna.graph import Array, Element, Op, Shape, Value, require


class RealFft(Op):
    """The spectrum over the last axes, which are first cropped or zero-padded to `lengths`.

    On the last axis it keeps only the frequencies from 0 up, which the others mirror.
    """

    def element(self, x: Value, lengths: Value) -> Element:
        require(x.element.is_float, f"needs floats, not {x.element}")
        return Element(np.result_type(x.element.real.dtype, np.complex64))

    def infer(self, x: Value, lengths: Value) -> Shape:
        sizes = lengths.integers
        require(
            len(sizes) <= x.rank and min(sizes, default=0) > 0,
            f"cannot transform shape {x.shape} at lengths {sizes}",
        )
        return (*x.shape[: -len(sizes)], *sizes[:-1], sizes[-1] // 2 + 1)

    def evaluate(self, x: Value, lengths: Value) -> Array:
        return np.fft.rfftn(x.real, lengths.integers, range(-lengths.size, 0))


@dataclass(frozen=True)
class ComplexPart(Op):
    """The real part, the imaginary part or the magnitude of complex numbers."""

    part: Literal["real", "imag", "abs"]

    def element(self, x: Value) -> Element:
        require(x.dtype.kind == "c", f"needs complex numbers, not {x.element}")
        return Element(np.finfo(x.dtype).dtype)

    def infer(self, x: Value) -> Shape:
        return x.shape

    def evaluate(self, x: Value) -> Array:
        return np.asarray(getattr(np, self.part)(x.array))
