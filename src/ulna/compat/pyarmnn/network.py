"""A network that is built by adding layers and connecting their slots."""

# ruff: noqa: N802, N803

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from ulna.compat.pyarmnn.descriptors import CLASSES
from ulna.compat.pyarmnn.errors import expect, integer, warn
from ulna.compat.pyarmnn.tensor_info import TensorInfo, to_info
from ulna.compat.pyarmnn.tensors import ConstTensor, shaped
from ulna.formats.armnn.layers import KINDS, Kind
from ulna.formats.armnn.network import ArmLayer, Link, to_graph
from ulna.formats.armnn.tensors import Stored, from_old_depthwise
from ulna.graph import Graph, ModelError, require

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


class INetwork:
    """Has a method `Add...Layer(..., name=None)` for each kind of layer."""

    def __init__(self) -> None:
        self._layers: list[IConnectableLayer] = []
        #: What a parser has read, and copies of its ends with their ids and their fixed shapes.
        self._parsed = self._ends = Graph((), ())

    def _add(self, kind: Kind, name: str, given: dict[str, Any]) -> IConnectableLayer:
        layer = ArmLayer(kind, name)
        if kind.name in ("Input", "Output"):
            layer.binding = integer(given.pop("id", None), "the binding id", signed=True)
            ends = [each._layer for each in self._layers if each._layer.kind is kind]
            if layer.binding in [end.binding for end in ends]:
                raise RuntimeError(f"another {kind.name} layer has the id {layer.binding}")
        if kind.fields:
            wanted = CLASSES[f"{kind.name}Descriptor"]
            layer.descriptor |= expect(
                given.pop("descriptor", None), wanted, "the descriptor"
            )._plain()
        if kind.groups_held:
            wanted = CLASSES[f"{'Quantized' * (kind.name == 'QuantizedLstm')}LstmInputParams"]
            given = expect(given.pop("params", None), wanted, "the parameters")._plain()
        for key in kind.held:
            # Weights may arrive on an input slot instead, in the kinds that count their inputs.
            optional = kind.groups_held or key == "biases" or callable(kind.inputs)
            if given.get(key) is not None or not optional:
                tensor = expect(given.get(key), ConstTensor, key)
                layer.held[key] = Stored(to_info(tensor.GetInfo()), shaped(tensor).copy())
        weights = given.get("weights")
        self._layers.append(
            IConnectableLayer(layer, bool(weights and weights.GetInfo().IsConstant()))
        )
        return self._layers[-1]

    def _graphs(self, infer: bool) -> tuple[Graph, Graph]:
        """The network as it is connected now, and its ends."""
        if self._parsed.outputs:
            if self._layers:
                raise ModelError("layers cannot be added to a parsed network")
            return self._parsed, self._ends
        layers = {each: replace(each._layer, held=dict(each._layer.held)) for each in self._layers}
        for each, layer in layers.items():
            layer.outputs = [slot._info and to_info(slot._info) for slot in each._outputs]
            layer.inputs = [_link(slot._source, layers) for slot in each._inputs]
            for slot, info in zip(each._outputs, layer.outputs, strict=True):
                if slot._readers and not (infer or (info and info.shape)):
                    raise ModelError(
                        f"its output slot {slot._index} has no TensorInfo with a shape",
                        "set one, or use ShapeInferenceMethod_InferAndValidate",
                        f"{layer.kind.name} {layer.name!r}",
                    )
            if (
                layer.kind.name == "Softmax"
                and (info := layer.outputs[0])
                and info.type == "QAsymmU8"
            ):
                layer.outputs[0] = replace(
                    info, scales=(2**-8,), offset=0
                )  # As Arm NN overrules it.
        for each, layer in layers.items():
            if layer.kind.name == "DepthwiseConvolution2d" and not each._has_new_weights:
                _update_depthwise(layer)
        built = to_graph(list(layers.values()))
        for value in built.outputs:
            require(value.known_shape is not None, f"the shape of {value.name!r} depends on data")
        return built, built


def _link(source: IOutputSlot | None, layers: dict[IConnectableLayer, ArmLayer]) -> Link | None:
    if source is not None and source._owner not in layers:
        raise ModelError(f"the layer {source._owner.GetName()!r} belongs to another network")
    return None if source is None else Link(layers[source._owner], source._index)


def _update_depthwise(layer: ArmLayer) -> None:
    """Programs give `[M, I, H, W]` up to Arm NN 21.05, then `[1, H, W, I * M]`. Shapes tell which."""
    weights, link = layer.held.get("weights"), layer.inputs[0]
    if weights is None or weights.data.ndim != 4 or link is None:
        return
    shape, axis = weights.data.shape, 1 if layer.descriptor["DataLayout"] == "NCHW" else 3
    taken, given = (
        info.shape[axis] if info and info.shape and len(info.shape) == 4 else None
        for info in (link.source.outputs[link.slot], layer.outputs[0])
    )
    old = taken in (None, shape[1]) and given in (None, shape[0] * shape[1])
    new = shape[0] == 1 and shape[3] % (taken or 1) == 0 and given in (None, shape[3])
    if old and new and weights.data.size > 1:
        warn(
            f"the depthwise weights {shape} of {layer.name!r} suit both of Arm NN's layouts, and "
            "are taken as [M, I, H, W]; for [1, H, W, I * M], call SetConstant on their TensorInfo"
        )
    if old or not new:
        layer.held["weights"] = from_old_depthwise(weights)


def _method(kind: Kind) -> Callable[..., IConnectableLayer]:
    parameters = ["id"] * (kind.name in ("Input", "Output")) + ["descriptor"] * bool(kind.fields)
    parameters += ["params"] if kind.groups_held else kind.held

    def add(self: INetwork, *arguments: Any, **named: Any) -> IConnectableLayer:
        positional = list(arguments)
        # The name comes last, after as many tensors as the program gives.
        is_named = positional and isinstance(positional[-1], str) and "name" not in named
        name = positional.pop() if is_named else named.pop("name", None)
        given = dict(zip(parameters, positional, strict=False))
        for key, value in named.items():
            given["descriptor" if key.lower().endswith(("desc", "descriptor")) else key] = value
        if given.keys() - {*parameters} or any(positional[len(parameters) :]):
            raise TypeError(f"{add.__name__} takes {', '.join([*parameters, 'name'])}")
        return self._add(kind, expect(name or "", str, "the name"), given)

    add.__name__ = f"Add{kind.name}Layer"
    add.__doc__ = f"{add.__name__}({', '.join([*parameters, 'name=None'])})"
    return add


for _kind in KINDS.values():
    setattr(INetwork, f"Add{_kind.name}Layer", _method(_kind))
