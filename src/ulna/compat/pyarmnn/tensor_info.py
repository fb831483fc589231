"""The descriptions of tensors."""

# ruff: noqa: N802, N803

from __future__ import annotations

import copy
import math
from collections.abc import Iterator

from ulna.compat.pyarmnn.constants import CONSTANTS, name_of
from ulna.compat.pyarmnn.errors import expect, integer, single
from ulna.formats.armnn.tensors import DTYPES, MOST_AXES, Info


class TensorShape:
    """The sizes of one to five axes."""

    def __init__(self, sizes: tuple[int, ...]) -> None:
        self._sizes = [integer(int(size), "a size") for size in expect(sizes, tuple, "a shape")]
        if not 0 < len(sizes) <= MOST_AXES:
            raise RuntimeError(f"a TensorShape has from 1 to {MOST_AXES} axes, not {len(sizes)}")

    @staticmethod
    def _unknown() -> TensorShape:
        shape = TensorShape((1,))
        shape._sizes = []
        return shape

    def GetNumDimensions(self) -> int:
        return len(self._sizes)

    def GetNumElements(self) -> int:
        return math.prod(self._sizes) if self._sizes else 0

    def _axis(self, index: int) -> int:
        if integer(index, "an axis") >= len(self._sizes):
            raise ValueError(f"the shape {tuple(self)} has no axis {index}")
        return index

    def __getitem__(self, index: int) -> int:
        return self._sizes[self._axis(index)]

    def __setitem__(self, index: int, size: int) -> None:
        self._sizes[self._axis(index)] = integer(size, "a size")

    def __iter__(self) -> Iterator[int]:
        return iter(self._sizes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorShape) and self._sizes == other._sizes

    def __repr__(self) -> str:
        return f"TensorShape{{Shape({', '.join(map(str, self))}), {counts(self)}}}"


def counts(shape: TensorShape) -> str:
    return f"NumDimensions: {shape.GetNumDimensions()}, NumElements: {shape.GetNumElements()}"


class TensorInfo:
    """A shape, a data type and a quantisation. It may also be made empty, or as a copy."""

    def __init__(
        self,
        shape: TensorShape | TensorInfo | None = None,
        dataType: int = CONSTANTS["DataType_Float32"],
        quantizationScale: float = 0.0,
        quantizationOffset: int = 0,
        isConstant: bool = False,
    ) -> None:
        if isinstance(shape, TensorInfo):
            vars(self).update(copy.deepcopy(vars(shape)))
            return
        self.SetShape(TensorShape._unknown() if shape is None else shape)
        self.SetDataType(dataType)
        self.SetQuantizationScale(1.0 if shape is None else quantizationScale)
        self.SetQuantizationOffset(quantizationOffset)
        self.SetConstant(isConstant)

    def GetShape(self) -> TensorShape:
        return self._shape

    def SetShape(self, newShape: TensorShape) -> None:
        self._shape: TensorShape = copy.deepcopy(expect(newShape, TensorShape, "the shape"))

    def GetDataType(self) -> int:
        return self._type

    def SetDataType(self, type: int) -> None:
        self._type: int = integer(type, "the data type")

    def GetQuantizationScale(self) -> float:
        return self._scale

    def SetQuantizationScale(self, scale: float) -> None:
        self._scale: float = single(scale, "the scale")

    def GetQuantizationOffset(self) -> int:
        return self._offset

    def SetQuantizationOffset(self, offset: int) -> None:
        self._offset: int = integer(offset, "the offset", signed=True)

    def IsConstant(self) -> bool:
        return self._constant

    def SetConstant(self, IsConstant: bool = True) -> None:
        self._constant: bool = bool(IsConstant)

    def GetNumDimensions(self) -> int:
        return self._shape.GetNumDimensions()

    def GetNumElements(self) -> int:
        return self._shape.GetNumElements()

    def GetNumBytes(self) -> int:
        dtype = DTYPES.get(name_of("DataType", self._type), DTYPES["Float16"])  # Or BFloat16.
        return self.GetNumElements() * dtype.itemsize

    def IsQuantized(self) -> bool:
        return name_of("DataType", self._type).startswith("Q")

    def IsTypeSpaceMatch(self, other: TensorInfo) -> bool:
        same = (self._scale, self._offset) == (other._scale, other._offset)
        return self._type == other._type and (same or not self.IsQuantized())

    def __repr__(self) -> str:
        return (
            f"TensorInfo{{DataType: {self._type}, IsQuantized: {self.IsQuantized():d}, "
            f"QuantizationScale: {self._scale:f}, QuantizationOffset: {self._offset}, "
            f"{counts(self._shape)}}}"
        )


def to_info(info: TensorInfo) -> Info:
    scales, offset = (info.GetQuantizationScale(),), info.GetQuantizationOffset()
    kind = name_of("DataType", info.GetDataType())
    return Info(tuple(info.GetShape()) or None, kind, scales, offset)


def from_info(info: Info) -> TensorInfo:
    shape = TensorShape(tuple(size or 0 for size in info.shape or ()))
    return TensorInfo(shape, CONSTANTS[f"DataType_{info.type}"], info.scales[0], info.offset)
