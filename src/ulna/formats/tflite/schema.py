"""Plain access to the tables of TFLite's flatbuffer schema."""

import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
import tflite

from ulna.graph import Array, ModelError

#: An accessor object that the `tflite` package generated, without types, from the schema.
Table: TypeAlias = Any

_NEWER_FIELDS = {("Tensor", 10): "an external buffer", ("FullyConnectedOptions", 5): "quant_spec"}


def names(enumeration: type) -> dict[int, str]:
    """The name of each number in one of the schema's enumerations."""
    return {number: name for name, number in vars(enumeration).items() if name[0] != "_"}


def vector(table: Table, field: str) -> Array:
    """A vector of numbers, which is empty if the file leaves it out."""
    found = getattr(table, f"{field}AsNumpy")()
    return found if isinstance(found, np.ndarray) else np.empty(0)


def numbers(table: Table, field: str) -> tuple[Any, ...]:
    return tuple(vector(table, field).tolist())


def tables(table: Table, field: str) -> list[Table]:
    """A vector of tables."""
    found = []
    for index in range(getattr(table, f"{field}Length")()):
        found.append(getattr(table, field)(index))
        found[-1]._tab.Offset(4)  # Fails at once where a damaged count runs into other data.
    return found


def newer_fields(table: Table) -> list[str]:
    """The fields that the table has beyond those of the schema, which may change its meaning."""
    kind: type = type(table)
    raw = table._tab
    known = _field_count(kind)
    (back,) = struct.unpack_from("<i", raw.Bytes, raw.Pos)
    (length,) = struct.unpack_from("<H", raw.Bytes, raw.Pos - back)
    fields = range(known, min(length // 2 - 2, known + 8))
    return [
        _NEWER_FIELDS.get((kind.__name__, field), f"field {field} of {kind.__name__}")
        for field in fields
        if raw.Offset(4 + 2 * field)
    ]


@cache
def _field_count(kind: type) -> int:
    counts: list[int] = []
    sys.modules[kind.__module__].Start(SimpleNamespace(StartObject=counts.append))
    return counts[0]


def text(string: bytes | None) -> str:
    return (string or b"").decode(errors="replace")


def view(kind: str, table: Table | None) -> Table:
    """A member of a union, read as a `kind`. One that is left out has every field's default."""
    result = getattr(tflite, kind)()
    no_fields = b"\x04\x00\x04\x00\x04\x00\x00\x00", 4
    result.Init(*((table.Bytes, table.Pos) if table else no_fields))
    return result


@contextmanager
def damage_as(cause: str) -> Iterator[None]:
    """Report offsets and counts that lead nowhere, which a flatbuffer does not check."""
    try:
        yield
    except (
        struct.error,
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
        OverflowError,
        ZeroDivisionError,
    ) as error:
        raise ModelError(cause, "download or export the model again") from error
