"""Recipes for seeded random tensors, from which tests make graphs and TFLite files."""

from dataclasses import dataclass, replace

import numpy as np

from ulna.graph import Element, Quantization, Value


@dataclass(frozen=True)
class Tensor:
    """A tensor to fill with `data`, or else with random stored values from `low` to `high`."""

    shape: tuple
    element: Element
    low: float | None = None
    high: float | None = None
    data: np.ndarray | None = None
    is_constant: bool = False

    @property
    def constant(self):
        """The same tensor as part of the model, where otherwise it is an input."""
        return replace(self, is_constant=True)

    def between(self, low, high):
        return replace(self, low=low, high=high)

    def sample(self, random):
        dtype = self.element.dtype
        if self.data is not None:
            return np.broadcast_to(np.asarray(self.data, dtype), self.shape).copy()
        if dtype.kind == "b":
            return np.asarray(random.random(self.shape) < 0.5)
        if not self.element.is_integer:
            limits = (-2, 2) if self.low is None else (self.low, self.high)
            return np.asarray(random.uniform(*limits, self.shape)).astype(dtype)
        whole = np.iinfo(
            dtype if dtype.itemsize <= 2 else np.int8 if dtype.kind == "i" else np.uint8
        )
        limits = (whole.min, whole.max) if self.low is None else (self.low, self.high)
        return np.asarray(random.integers(*limits, self.shape, endpoint=True)).astype(dtype)

    def value(self, data, name=""):
        return Value(self.element, self.shape, data if self.is_constant else None, name)


def tensor(dtype, *shape, scale=None, zero=0, axis=None):
    """A random tensor, which is quantised if it has a `scale`."""
    return Tensor(shape, Element(dtype, None if scale is None else Quantization(scale, zero, axis)))


def given(data, dtype=None, **quantization):
    """A tensor with this content. Python's numbers become float32 and int32."""
    data = np.asarray(data, dtype)
    if dtype is None and data.dtype.itemsize == 8:
        data = data.astype(np.float32 if data.dtype.kind == "f" and data.size else np.int32)
    return replace(tensor(data.dtype, *data.shape, **quantization), data=data)


def f32(*shape):
    return tensor(np.float32, *shape)


def i32(*shape):
    return tensor(np.int32, *shape)


def int8(*shape, scale=0.02, zero=-3, axis=None):
    return tensor(np.int8, *shape, scale=scale, zero=zero, axis=axis)


def uint8(*shape, scale=0.02, zero=121):
    return tensor(np.uint8, *shape, scale=scale, zero=zero)


def int16(*shape, scale=1 / 8192):
    return tensor(np.int16, *shape, scale=scale)


def per_channel(*shape, axis=0):
    """Constant int8 weights whose scales spread a hundredfold along `axis`."""
    scales = np.geomspace(0.0002, 0.02, shape[axis])
    return int8(*shape, scale=scales, zero=0, axis=axis).between(-127, 127).constant


def bias_for(x, weights, channels):
    """A constant bias of the type that suits these operands."""
    if not x.element.quantization:
        return tensor(x.element.dtype, channels).constant
    dtype = np.int64 if x.element.dtype == np.int16 else np.int32
    scale = x.element.scale() * weights.element.scale()
    return tensor(dtype, channels, scale=scale, axis=0).between(-4000, 4000).constant
