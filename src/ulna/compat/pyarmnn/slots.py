"""A layer of a network that is being built, and its slots."""

# ruff: noqa: N802, N803

from __future__ import annotations

import itertools
from collections.abc import Iterator

from ulna.compat.pyarmnn.errors import expect, integer
from ulna.compat.pyarmnn.tensor_info import TensorInfo
from ulna.formats.armnn.network import ArmLayer

_GUIDS = itertools.count(1)


class IInputSlot:
    def __init__(self) -> None:
        self._source: IOutputSlot | None = None

    def GetConnection(self) -> IOutputSlot | None:
        return self._source


class IOutputSlot:
    def __init__(self, owner: IConnectableLayer, index: int) -> None:
        self._owner, self._index = owner, index
        self._info: TensorInfo | None = None
        self._readers: list[IInputSlot] = []

    def Connect(self, destination: IInputSlot) -> int:
        if expect(destination, IInputSlot, "the destination")._source is not None:
            raise RuntimeError("the input slot is connected already; disconnect it first")
        destination._source = self
        self._readers.append(destination)
        return len(self._readers) - 1

    def Disconnect(self, slot: IInputSlot) -> None:
        if expect(slot, IInputSlot, "the slot") in self._readers:
            self._readers.remove(slot)
            slot._source = None

    def SetTensorInfo(self, tensorInfo: TensorInfo) -> None:
        self._info = TensorInfo(expect(tensorInfo, TensorInfo, "the description"))

    def GetTensorInfo(self) -> TensorInfo:
        return self._info or TensorInfo()

    def IsTensorInfoSet(self) -> bool:
        return self._info is not None

    def GetNumConnections(self) -> int:
        return len(self._readers)

    def GetConnection(self, index: int) -> IInputSlot:
        return self._readers[_index(index, len(self), "connection", RuntimeError)]

    def CalculateIndexOnOwner(self) -> int:
        return self._index

    def GetOwningLayerGuid(self) -> int:
        return self._owner.GetGuid()

    def __len__(self) -> int:
        return len(self._readers)

    def __getitem__(self, index: int) -> IInputSlot:
        return self._readers[_index(index, len(self), "connection", ValueError)]

    def __iter__(self) -> Iterator[IInputSlot]:
        return iter(self._readers)


def _index(index: int, count: int, of: str, error: type[Exception] = RuntimeError) -> int:
    if integer(index, "the index") >= count:
        raise error(f"there is no {of} {index} among {count}")
    return index


class IConnectableLayer:
    def __init__(self, layer: ArmLayer, has_new_weights: bool) -> None:
        inputs, outputs = layer.kind.slots(layer.descriptor, layer.held)
        self._layer, self._guid, self._has_new_weights = layer, next(_GUIDS), has_new_weights
        self._inputs = [IInputSlot() for _ in range(inputs)]
        self._outputs = [IOutputSlot(self, index) for index in range(outputs)]

    def GetName(self) -> str:
        return self._layer.name

    def GetGuid(self) -> int:
        return self._guid

    def GetNumInputSlots(self) -> int:
        return len(self._inputs)

    def GetNumOutputSlots(self) -> int:
        return len(self._outputs)

    def GetInputSlot(self, index: int) -> IInputSlot:
        return self._inputs[_index(index, len(self._inputs), "input slot")]

    def GetOutputSlot(self, index: int) -> IOutputSlot:
        return self._outputs[_index(index, len(self._outputs), "output slot")]
