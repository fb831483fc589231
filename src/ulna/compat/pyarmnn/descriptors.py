"""A descriptor class for each kind of layer, made from the description of its fields."""

# ruff: noqa: N802, N803

from __future__ import annotations

import copy
import itertools
from collections.abc import Sequence
from typing import Any

from ulna.compat.pyarmnn.errors import expect, integer
from ulna.compat.pyarmnn.fields import Descriptor
from ulna.compat.pyarmnn.tensor_info import TensorShape
from ulna.formats.armnn.layers import KINDS
from ulna.formats.armnn.schema import Field, parse


class _Views(Descriptor):
    """Where each of several views lies in one tensor."""

    def __init__(self, numViews: int = 0, numDimensions: int = 4) -> None:
        self._axis = 1
        self._rank = integer(numDimensions, "numDimensions") if numViews else 0
        self._origins = [[0] * self._rank for _ in range(integer(numViews, "numViews"))]

    def GetNumViews(self) -> int:
        return len(self._origins)

    def GetNumDimensions(self) -> int:
        return self._rank

    def GetViewOrigin(self, idx: int) -> list[int]:
        return list(self._view(self._origins, idx))

    def SetViewOriginCoord(self, view: int, coord: int, value: int) -> None:
        self._view(self._origins, view, coord)[coord] = integer(value, "a coordinate")

    def _view(self, views: list[list[int]], view: int, coord: int = 0) -> list[int]:
        if integer(view, "the view") >= len(views) or integer(coord, "the axis") >= self._rank:
            raise RuntimeError(
                f"{len(views)} views of rank {self._rank} have no axis {coord} of view {view}"
            )
        return views[view]

    def _plain(self) -> dict[str, Any]:
        counts = {"NumViews": self.GetNumViews(), "NumDimensions": self._rank}
        return {"ConcatAxis": self._axis, **counts, "ViewOrigins": tuple(map(tuple, self._origins))}


class ConcatDescriptor(_Views):
    def GetConcatAxis(self) -> int:
        return self._axis

    def SetConcatAxis(self, concatAxis: int) -> None:
        self._axis = integer(concatAxis, "the axis")


class SplitterDescriptor(_Views):
    def __init__(self, numViews: int = 0, numDimensions: int = 4) -> None:
        super().__init__(numViews, numDimensions)
        self._sizes = copy.deepcopy(self._origins)

    def GetViewSizes(self, idx: int) -> list[int]:
        return list(self._view(self._sizes, idx))

    def SetViewSize(self, view: int, coord: int, value: int) -> None:
        self._view(self._sizes, view, coord)[coord] = integer(value, "a size")

    def GetOrigins(self) -> ConcatDescriptor:
        origins = ConcatDescriptor(self.GetNumViews(), self._rank)
        origins._origins = copy.deepcopy(self._origins)
        return origins

    def _plain(self) -> dict[str, Any]:
        return {"Origins": super()._plain(), "ViewSizes": tuple(map(tuple, self._sizes))}


def CreateDescriptorForConcatenation(
    shapes: Sequence[TensorShape], concatenationDimension: int
) -> ConcatDescriptor:
    """The descriptor that joins tensors of these shapes along an axis."""
    axis = integer(concatenationDimension, "the axis")
    sizes = [tuple(expect(shape, TensorShape, "a shape")) for shape in shapes]
    others = {(len(shape), *shape[:axis], *shape[axis + 1 :]) for shape in sizes}
    if len(sizes) < 2 or len(others) > 1 or axis >= len(sizes[0]):
        raise RuntimeError(f"cannot join the shapes {sizes} along axis {axis}")
    descriptor = ConcatDescriptor(len(sizes), len(sizes[0]))
    descriptor.SetConcatAxis(axis)
    for view, start in enumerate(itertools.accumulate(shape[axis] for shape in sizes[:-1]), 1):
        descriptor.SetViewOriginCoord(view, axis, start)
    return descriptor


class _Bounds(Descriptor):
    """The methods of `StridedSliceDescriptor`."""

    def _bound(self, side: str, size: int, axis: int, low: int, high: int) -> int:
        fields = self._plain()
        if fields[f"{side}Mask"] >> axis & 1:
            return low if (fields["Stride"][axis] > 0) == (side == "Begin") else high
        index: int = fields[side][axis]
        return min(max(index + size * (index < 0), low), high)

    def GetStartForAxis(self, inputShape: TensorShape, axis: int) -> int:
        return self._bound("Begin", inputShape[axis], axis, 0, inputShape[axis] - 1)

    def GetStopForAxis(self, inputShape: TensorShape, axis: int, startForAxis: int) -> int:
        fields, size = self._plain(), inputShape[axis]
        if fields["ShrinkAxisMask"] >> axis & 1:
            return startForAxis + 1
        backwards = fields["Stride"][axis] < 0
        return self._bound("End", size, axis, -backwards, size - backwards)


def _held_name(name: str) -> str:
    """Arm NN's name for a tensor of an LSTM."""
    title = name.title().replace("_", "").replace("Norm", "LayerNorm")
    if not name.endswith("bias"):
        return f"m_{title}Weights"
    return f"m_{title if title in ('CellBias', 'ProjectionBias') else title[:-4] + 'GateBias'}"


def _make(name: str, fields: dict[str, Field]) -> type[Descriptor]:
    base = _Bounds if name == "StridedSliceDescriptor" else Descriptor
    return type(name, (base,), {"_fields": fields, "__module__": __package__})


def _classes() -> dict[str, type[Descriptor]]:
    lines = {name: kind.fields for name, kind in KINDS.items() if kind.fields}
    lines["FakeQuantization"] = parse("Min:f=-6 Max:f=6")  # No method adds this layer.
    made = {
        f"{name}Descriptor": {f"m_{field.name}": field for field in fields}
        for name, fields in lines.items()
    }
    for name in "Lstm", "QuantizedLstm":
        held = parse(f"{','.join(KINDS[name].held)}:Stored")
        made[f"{name}InputParams"] = {_held_name(field.name): field for field in held}
    classes = {name: _make(name, fields) for name, fields in made.items()}
    return classes | {
        "ConcatDescriptor": ConcatDescriptor,
        "MergerDescriptor": ConcatDescriptor,
        "SplitterDescriptor": SplitterDescriptor,
        "LogSoftmaxDescriptor": classes["SoftmaxDescriptor"],
        "UnidirectionalSequenceLstmDescriptor": classes["LstmDescriptor"],
    }


#: By their names in the module.
CLASSES = _classes()
