"""PyArmNN's exception types, with Ulna's messages."""

import inspect
import operator
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from ulna.graph import Error

Expected = TypeVar("Expected")


@contextmanager
def as_runtime_error() -> Iterator[None]:
    """PyArmNN raises `RuntimeError` for every error of Arm NN's."""
    try:
        yield
    except Error as error:
        raise RuntimeError(str(error)) from error


def warn(message: str) -> None:
    """Warn at the line of the program that called into this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def expect(value: Any, kind: type[Expected], role: str) -> Expected:
    if not isinstance(value, kind):
        raise TypeError(f"{role} must be of type {kind.__name__}, not {type(value).__name__}")
    return value


def integer(value: Any, role: str, *, signed: bool = False) -> int:
    """A number that fits in 32 bits."""
    if not hasattr(value, "__index__"):
        raise TypeError(f"{role} must be an integer, not {type(value).__name__}")
    number, lowest = operator.index(value), -(2**31) * signed
    if not lowest <= number < lowest + 2**32:
        raise OverflowError(f"{role} must be from {lowest} to {lowest + 2**32 - 1}, not {number}")
    return number


def single(value: Any, role: str) -> float:
    """A number, rounded to float32."""
    if isinstance(value, str) or not hasattr(value, "__float__"):
        raise TypeError(f"{role} must be a number, not {type(value).__name__}")
    return float(struct.unpack("f", struct.pack("f", value))[0])
