"""What all descriptors do: hold fields of checked types."""

# ruff: noqa: N802, N803

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator
from typing import Any, ClassVar

from ulna.compat.pyarmnn.constants import CONSTANTS, name_of
from ulna.compat.pyarmnn.errors import expect, integer, single, warn
from ulna.compat.pyarmnn.tensor_info import TensorShape
from ulna.compat.pyarmnn.tensors import ConstTensor
from ulna.formats.armnn.schema import ENUMERATIONS, Field
from ulna.graph import suggest


class PermutationVector:
    """An order of axes."""

    def __init__(self, dimMappings: tuple[int, ...]) -> None:
        self._order = [integer(axis, "an axis") for axis in expect(dimMappings, tuple, "the order")]
        if sorted(self._order) != list(range(len(self._order))):
            raise RuntimeError(f"{dimMappings} must list each axis once")

    def GetSize(self) -> int:
        return len(self._order)

    def IsInverse(self, other: PermutationVector) -> bool:
        same_size = self.GetSize() == other.GetSize()
        return same_size and [self[axis] for axis in other] == sorted(self)

    def __getitem__(self, index: int) -> int:
        return self._order[index]

    def __iter__(self) -> Iterator[int]:
        return iter(self._order)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PermutationVector) and self._order == other._order

    def __repr__(self) -> str:
        return f"PermutationVector({tuple(self._order)})"


def _default(field: Field) -> Any:
    match field.type:
        case "shape":
            return TensorShape._unknown()
        case "order":
            return PermutationVector(())
        case "pairs":
            return list(zip(field.default[::2], field.default[1::2], strict=True))
    return CONSTANTS.get(f"{field.type}_{field.default}", field.default)


def _checked(kind: str, value: Any, role: str) -> Any:
    match kind:
        case "b":
            return bool(integer(int(value) if value in (False, True) else value, role))
        case "f":
            return single(value, role)
        case "shape" | "order":
            return copy.deepcopy(
                expect(value, TensorShape if kind == "shape" else PermutationVector, role)
            )
        case "Stored":
            return value if value is None else expect(value, ConstTensor, role)
        case "pairs":
            return [(integer(before, role), integer(after, role)) for before, after in value]
        case "[u]" | "[i]":
            return [_checked(kind[1], entry, role) for entry in value]
    return integer(value, role, signed=kind == "i")


class Descriptor:
    """Has an attribute `m_Name` for each field. Arguments set the first few fields."""

    _fields: ClassVar[dict[str, Field]] = {}

    def __init__(self, *values: Any) -> None:
        if len(values) > len(self._fields):
            raise TypeError(f"{type(self).__name__} has only {len(self._fields)} fields")
        defaults = list(map(_default, self._fields.values()))
        for name, value in zip(self._fields, [*values, *defaults[len(values) :]], strict=True):
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._fields:
            value = _checked(self._fields[name].type, value, name)
        elif name.startswith("m_"):
            kind = type(self).__name__
            warn(f"{kind} has no field {name}, so it has no effect; {suggest(name, self._fields)}")
        super().__setattr__(name, value)

    def _plain(self) -> dict[str, Any]:
        """The fields as the description of the layers has them."""
        plain = {}
        for name, field in self._fields.items():
            value = getattr(self, name)
            if field.type in ENUMERATIONS:
                value = name_of(field.type, value)
            elif field.type == "pairs":
                value = itertools.chain(*value)
            plain[field.name] = tuple(value) if isinstance(field.default, tuple) else value
        return plain

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name.lstrip('_')}={value}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"
