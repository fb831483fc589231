"""Tensors, and the helpers that move data in and out of them."""

# ruff: noqa: N802

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ulna.compat.pyarmnn.constants import CONSTANTS
from ulna.compat.pyarmnn.errors import expect, single, warn
from ulna.compat.pyarmnn.tensor_info import TensorInfo, TensorShape, counts
from ulna.formats.armnn.tensors import DTYPES
from ulna.graph import Array, DType, Shape

_DTYPES = {CONSTANTS[f"DataType_{name}"]: DTYPES[name] for name in DTYPES if name != "Boolean"}
_QUANTISED = "uint8", "int8", "int16", "int32"


class _Base:
    """A description and an array. Without arguments it is empty, and of a tensor it is a view."""

    def __init__(self, *arguments: Any) -> None:
        self._info = TensorInfo()
        self._array: Array | None = None
        if arguments and isinstance(arguments[0], TensorInfo):
            self._info = TensorInfo(arguments[0])
            if self.GetDataType() not in _DTYPES:
                raise ValueError(f"a tensor cannot have the data type {self.GetDataType()}")
            self._array = self._memory(_DTYPES[self.GetDataType()], *arguments[1:])
        elif arguments and isinstance(arguments[0], Tensor | type(self)):
            self._info, self._array = TensorInfo(arguments[0]._info), arguments[0]._array
        elif arguments:
            raise ValueError(
                f"a tensor is made from a TensorInfo, not {type(arguments[0]).__name__}"
            )

    def _memory(self, dtype: DType, *given: Any) -> Array:
        raise NotImplementedError

    def get_memory_area(self) -> Array | None:
        return self._array

    def GetInfo(self) -> TensorInfo:
        return self._info

    def GetShape(self) -> TensorShape:
        return self._info.GetShape()

    def GetDataType(self) -> int:
        return self._info.GetDataType()

    def GetNumDimensions(self) -> int:
        return self._info.GetNumDimensions()

    def GetNumElements(self) -> int:
        return self._info.GetNumElements()

    def GetNumBytes(self) -> int:
        return self._info.GetNumBytes()

    def __copy__(self) -> Self:
        return type(self)(self)

    def __repr__(self) -> str:
        sizes = f"NumBytes: {self.GetNumBytes()}, {counts(self.GetShape())}"
        return f"{type(self).__name__}{{DataType: {self.GetDataType()}, {sizes}}}"


class Tensor(_Base):
    """`Tensor(info)` is a flat buffer for a run to fill."""

    def _memory(self, dtype: DType, *given: Any) -> Array:
        return np.zeros(self.GetNumElements(), dtype)


class ConstTensor(_Base):
    """`ConstTensor(info, array)` keeps the array without a copy, and makes it read-only."""

    def _memory(self, dtype: DType, *given: Any) -> Array:
        if not given:
            raise ValueError("a ConstTensor needs an array after its TensorInfo")
        array, shape = expect(given[0], np.ndarray, "the data"), tuple(self.GetShape())
        if array.dtype != dtype:
            raise TypeError(
                f"the TensorInfo calls for {dtype}, but the array is {array.dtype}; "
                + ("quantise it first" if self._info.IsQuantized() else f"use astype(np.{dtype})")
            )
        if array.size != self.GetNumElements():
            raise ValueError(
                f"the TensorInfo has shape {shape} with {self.GetNumElements()} elements, "
                f"but the array has shape {array.shape} with {array.size}"
            )
        if _is_reordered(array.shape, shape):
            warn(
                f"the array has shape {array.shape}, but its TensorInfo has {shape}, so its layout "
                "looks wrong (NCHW for NHWC?); it is read in its own order, so transpose it first",
            )
        array.flags.writeable = False
        return array


def _is_reordered(given: Shape, expected: Shape) -> bool:
    ours, theirs = ([size for size in shape if size != 1] for shape in (given, expected))
    return ours != theirs and sorted(ours) == sorted(theirs)


def shaped(tensor: Tensor | ConstTensor) -> Array:
    array = tensor.get_memory_area()
    if array is None:
        raise RuntimeError("the tensor is empty; make it from a TensorInfo")
    return array.reshape(tuple(tensor.GetShape()))


def make_input_tensors(
    inputs_binding_info: Sequence[tuple[int, TensorInfo]], input_data: Sequence[Array]
) -> list[tuple[int, ConstTensor]]:
    """The inputs for `EnqueueWorkload`, from a parser's bindings and an array for each."""
    if len(inputs_binding_info) != len(input_data):
        raise ValueError(f"got {len(input_data)} arrays for {len(inputs_binding_info)} bindings")
    pairs = zip(inputs_binding_info, input_data, strict=True)
    return [(binding[0], ConstTensor(binding[1], array)) for binding, array in pairs]


def make_output_tensors(
    outputs_binding_info: Sequence[tuple[int, TensorInfo]],
) -> list[tuple[int, Tensor]]:
    """The buffers for `EnqueueWorkload`, which may serve many runs."""
    return [(binding[0], Tensor(binding[1])) for binding in outputs_binding_info]


def workload_tensors_to_ndarray(
    workload_tensors: Sequence[tuple[int, Tensor | ConstTensor]],
) -> list[Array]:
    """Shaped views of the tensors' memory."""
    return [shaped(tensor) for _, tensor in workload_tensors]


def _limits(dtype: str) -> tuple[int, int]:
    if dtype not in _QUANTISED:
        raise ValueError(f"the type must be one of {_QUANTISED}, not {dtype!r}")
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def quantize(value: float, scale: float, offset: int, target_dtype: str) -> int:
    """Quantise one number, with ties away from zero, and saturate."""
    low, high = _limits(target_dtype)
    with np.errstate(all="ignore"):
        steps = float(np.float32(value) / np.float32(single(scale, "the scale")))
    if math.isnan(steps):
        raise ValueError(f"cannot quantise {value} at scale {scale}")
    rounded = math.copysign(np.floor(abs(steps) + 0.5), steps)
    return int(min(max(rounded + offset, low), high))


def dequantize(value: int, scale: float, offset: int, from_dtype: str) -> float:
    """The real number that one stored integer stands for."""
    low, high = _limits(from_dtype)
    if not low <= value <= high:
        raise ValueError(f"{value} does not fit in {from_dtype}")
    return float(np.float32(int(value) - offset) * np.float32(scale))
