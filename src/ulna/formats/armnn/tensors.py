"""Tensors as Arm NN describes them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ulna.graph import (
    Array,
    Element,
    OpenShape,
    Quantization,
    Shape,
    UnsupportedError,
    Value,
    require,
    show_shape,
)

DTYPES = {
    name: np.dtype(dtype)
    for name, dtype in {
        "Float16": np.float16,
        "Float32": np.float32,
        "QAsymmU8": np.uint8,
        "QAsymmS8": np.int8,
        "QSymmS8": np.int8,
        "QSymmS16": np.int16,
        "Signed32": np.int32,
        "Signed64": np.int64,
        "Boolean": np.bool_,
    }.items()
}
MOST_AXES = 5


@dataclass(frozen=True)
class Info:
    """A TensorInfo. Its shape is `None` if that is left to be inferred."""

    shape: OpenShape | None
    type: str
    #: One, or one for each index of `axis`. A single 0 is none.
    scales: tuple[float, ...] = (0.0,)
    offset: int = 0
    axis: int | None = None

    @property
    def element(self) -> Element:
        if self.type not in DTYPES:
            raise UnsupportedError(f"Ulna does not take {self.type} tensors from Arm NN")
        if self.type[0] != "Q" or self.scales == (0,):
            return Element(DTYPES[self.type])
        return Element(DTYPES[self.type], Quantization(self.scales, self.offset, self.axis))

    @staticmethod
    def of(value: Value) -> Info:
        """The nearest description. Arm NN has no scalars, and no plain small integers."""
        element, shape = value.element, value.shape or (1,)
        name = next((name for name, dtype in DTYPES.items() if dtype == value.dtype), None)
        if name is None:
            raise UnsupportedError(f"{value.dtype} tensors")
        if name[0] != "Q":
            if value.quantization:
                raise UnsupportedError(f"quantised {value.dtype} tensors")
            return Info(shape, name)
        scales, offsets = tuple(element.scale().ravel().tolist()), element.zero_point()
        if element.axis is None:
            return Info(shape, name, scales, int(offsets))
        if name != "QAsymmS8" or offsets.any():
            raise UnsupportedError("scales along an axis, other than of symmetric int8")
        return Info(shape, "QSymmS8", scales, 0, element.axis)


@dataclass(frozen=True)
class Stored:
    """A ConstTensor."""

    info: Info
    data: Array

    @staticmethod
    def of(value: Value) -> Stored:
        return Stored(Info.of(value), value.array.reshape(value.shape or (1,)))


def fixed_shape(value: Value, remedy: str) -> Shape:
    """An input's shape. Arm NN has no open axes, so an open batch is 1."""
    shape = value.info.shape if value.known_shape is None else value.known_shape
    if None in shape[1:]:
        cause = f"input {value.name!r} has the open shape {show_shape(shape)}"
        raise UnsupportedError(f"{cause}, and Arm NN's are fixed", remedy)
    return tuple(1 if size is None else size for size in shape)


def from_old_depthwise(weights: Stored) -> Stored:
    """Depthwise weights `[M, I, H, W]`, as before Arm NN 21.08, as `[1, H, W, I * M]`."""
    require(weights.data.ndim == 4, f"depthwise weights cannot have shape {weights.data.shape}")
    multiplier, channels, height, width = weights.data.shape
    data = weights.data.transpose(2, 3, 1, 0).reshape(1, height, width, channels * multiplier)
    axis = None if weights.info.axis is None else 3
    return Stored(replace(weights.info, shape=data.shape, axis=axis), data)


def to_old_depthwise(weights: Stored, channels: int) -> Stored:
    """The inverse. Scales stay one for each output channel, though their axis is called 0."""
    data = weights.data.reshape(*weights.data.shape[1:3], channels, -1).transpose(3, 2, 0, 1)
    axis = None if weights.info.axis is None else 0
    return Stored(replace(weights.info, shape=data.shape, axis=axis), data)
