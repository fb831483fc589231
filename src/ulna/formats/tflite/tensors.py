"""TFLite's tensors as values: their types, their quantisation and their stored content."""

import math

import numpy as np
import tflite

from ulna.formats.tflite.schema import Table, names, numbers, text
from ulna.graph import Element, Quantization, Value, blame, require

_TYPE_NAMES = names(tflite.TensorType)
_NUMPY_TYPES = {
    *("BOOL", "COMPLEX64", "COMPLEX128"),
    *("FLOAT16", "FLOAT32", "FLOAT64"),
    *("INT8", "INT16", "INT32", "INT64"),
    *("UINT8", "UINT16", "UINT32", "UINT64"),
}


def unsupported_type(tensor: Table) -> str | None:
    """The name of the tensor's type, if Ulna has no such type."""
    name = _TYPE_NAMES.get(tensor.Type(), f"number {tensor.Type()}")
    return None if name in _NUMPY_TYPES else name


def read_tensor(model: Table, content: bytes, tensor: Table, index: int) -> Value:
    """The tensor as the file declares it. It is a constant if the file holds its content."""
    name = text(tensor.Name()) or f"tensor_{index}"
    with blame(f"tensor {name!r}"):
        dtype, shape = np.dtype(_TYPE_NAMES[tensor.Type()].lower()), numbers(tensor, "Shape")
        quantization = _quantization(tensor.Quantization(), len(shape))
        value = Value(
            Element(dtype, quantization if dtype.kind in "iu" else None), shape, name=name
        )
        value.origin["index"] = index
        signature = numbers(tensor, "ShapeSignature")
        if len(signature) == len(shape) and min(signature, default=0) < 0:
            sizes = zip(signature, shape, strict=True)
            value.declared_shape = tuple(None if promised < 0 else size for promised, size in sizes)
        if stored := _stored_bytes(model, content, tensor.Buffer()):
            needed = math.prod(shape) * dtype.itemsize
            require(len(stored) >= needed, f"it needs {needed} bytes, but has {len(stored)}")
            value.data = np.frombuffer(stored[:needed], dtype).reshape(shape)
        return value


def _quantization(parameters: Table | None, rank: int) -> Quantization | None:
    scales = numbers(parameters, "Scale") if parameters else ()
    if parameters is None or not any(scales):
        return None
    # Early converters gave a bias the axis of its weights.
    axis = parameters.QuantizedDimension() if rank > 1 else 0
    return Quantization(scales, numbers(parameters, "ZeroPoint") or 0, axis)


def _stored_bytes(model: Table, content: bytes, index: int) -> memoryview:
    if index == 0:  # By convention the first buffer is empty.
        return memoryview(b"")
    require(index < model.BuffersLength(), f"its buffer {index} is not in the file")
    buffer = model.Buffers(index)
    if buffer.Offset() > 1:  # Large models keep their weights after the flatbuffer.
        end = buffer.Offset() + buffer.Size()
        require(end <= len(content), "its content is missing, so the file looks truncated")
        return memoryview(content)[buffer.Offset() : end]
    return memoryview(buffer.DataAsNumpy() if buffer.DataLength() else b"")
