"""Plain access to the tables of TFLite's flatbuffer schema."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import tflite

from ulna.graph import ModelError

#: An accessor object that the `tflite` package generated, without types, from the schema.
Table: TypeAlias = Any


def names(enumeration: type) -> dict[int, str]:
    """The name of each number in one of the schema's enumerations."""
    return {number: name for name, number in vars(enumeration).items() if name[0] != "_"}


def numbers(table: Table, field: str) -> tuple[Any, ...]:
    """A vector of numbers, which is empty if the file leaves it out."""
    if not getattr(table, f"{field}Length")():
        return ()
    return tuple(getattr(table, f"{field}AsNumpy")().tolist())


def tables(table: Table, field: str) -> list[Table]:
    """A vector of tables."""
    return [getattr(table, field)(index) for index in range(getattr(table, f"{field}Length")())]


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
    ) as error:
        raise ModelError(cause, "download or export the model again") from error
