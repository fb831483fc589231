"""The parsers. Each is `ulna.read`, with the binding ids that Arm NN gives."""

# ruff: noqa: N802, N803

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import ClassVar

from ulna.compat.pyarmnn.errors import as_runtime_error, expect
from ulna.compat.pyarmnn.network import INetwork
from ulna.compat.pyarmnn.options import TfLiteParserOptions
from ulna.compat.pyarmnn.tensor_info import TensorInfo, TensorShape, from_info
from ulna.formats import armnn, onnx, read, tflite
from ulna.formats.armnn.tensors import Info
from ulna.graph import Graph, ModelError, Shape, Value, blame, show_shape, suggest
from ulna.rewrite.specialise import specialise

Binding = tuple[int, TensorInfo]


class _Parser:
    _format: ClassVar[ModuleType]

    def __init__(self) -> None:
        self._graph: Graph | None = None

    def _id(self, value: Value, place: int) -> object:
        return place

    def _parse(self, path: str, shapes: Mapping[str, TensorShape]) -> INetwork:
        with as_runtime_error(), blame(os.fspath(path)):
            graph = read(path)
            with Path(path).open("rb") as file:
                if not self._format.recognises(file.read(4096)):
                    raise ModelError(
                        f"{type(self).__name__} reads another format", "use its parser"
                    )
            fixed = specialise(graph, [_shape(value, shapes) for value in graph.inputs])
            # Copies of the ends carry the ids, since one tensor may be both an input and an output.
            self._graph = Graph(
                self._bound(graph.inputs, fixed.inputs), self._bound(graph.outputs, fixed.outputs)
            )
        network = INetwork()
        network._parsed, network._ends = graph, self._graph
        return network

    def _bound(self, old: tuple[Value, ...], new: tuple[Value, ...]) -> tuple[Value, ...]:
        for value, fixed in zip(old, new, strict=True):
            if fixed.known_shape is None:
                raise ModelError(
                    f"the shape of {value.name!r} depends on the data", "use ulna.load"
                )
        return tuple(
            replace(value, known_shape=fixed.shape, origin={"binding": self._id(value, place)})
            for place, (value, fixed) in enumerate(zip(old, new, strict=True))
        )

    def _ends(self, side: str, subgraph: int = 0) -> dict[str, Value]:
        if self._graph is None:
            raise RuntimeError("the parser has not read a model yet")
        if subgraph != 0:
            raise RuntimeError(f"there is no subgraph {subgraph}; the model's main one is 0")
        return {value.name: value for value in getattr(self._graph, f"{side}s")}

    def _binding(self, side: str, name: str, subgraph: int = 0) -> Binding:
        ends = self._ends(side, subgraph)
        if expect(name, str, "the name") not in ends:
            raise RuntimeError(f"the model has no {side} {name!r}; {suggest(name, ends)}")
        return binding(ends[name])


def binding(value: Value) -> Binding:
    """The id and the description of an input or an output."""
    with as_runtime_error(), blame(repr(value.name)):
        return expect(value.origin["binding"], int, "an id"), from_info(Info.of(value))


def _shape(value: Value, given: Mapping[str, TensorShape]) -> Shape:
    """Arm NN's shapes are fixed, so an open batch is 1."""
    if value.name in given:
        return tuple(given[value.name])
    shape = value.info.shape if value.known_shape is None else value.known_shape
    if None in shape[1:]:
        cause = f"input {value.name!r} has the open shape {show_shape(shape)}"
        raise ModelError(cause, "pass {name: TensorShape} after the path")
    return tuple(1 if size is None else size for size in shape)


class ITfLiteParser(_Parser):
    _format = tflite

    def __init__(self, options: TfLiteParserOptions | None = None) -> None:
        super().__init__()
        expect(options or TfLiteParserOptions(), TfLiteParserOptions, "the options")

    def _id(self, value: Value, place: int) -> object:
        return expect(value.origin["index"], int, "an index") * 256

    def CreateNetworkFromBinaryFile(self, graphFile: str) -> INetwork:
        return self._parse(graphFile, {})

    def GetSubgraphCount(self) -> int:
        """Further subgraphs are branches and loop bodies, which the main one runs."""
        return 0 if self._graph is None else 1

    def GetSubgraphInputTensorNames(self, subgraphId: int) -> tuple[str, ...]:
        return tuple(self._ends("input", subgraphId))

    def GetSubgraphOutputTensorNames(self, subgraphId: int) -> tuple[str, ...]:
        return tuple(self._ends("output", subgraphId))

    def GetNetworkInputBindingInfo(self, subgraphId: int, name: str) -> Binding:
        return self._binding("input", name, subgraphId)

    def GetNetworkOutputBindingInfo(self, subgraphId: int, name: str) -> Binding:
        return self._binding("output", name, subgraphId)


class IOnnxParser(_Parser):
    _format = onnx

    def CreateNetworkFromBinaryFile(
        self, graphFile: str, inputShapes: Mapping[str, TensorShape] | None = None
    ) -> INetwork:
        return self._parse(graphFile, inputShapes or {})

    def GetNetworkInputBindingInfo(self, name: str) -> Binding:
        return self._binding("input", name)

    def GetNetworkOutputBindingInfo(self, name: str) -> Binding:
        return self._binding("output", name)


class IDeserializer(_Parser):
    _format = armnn

    def _id(self, value: Value, place: int) -> object:
        return value.origin["binding"]

    def CreateNetworkFromBinary(self, graphFile: str) -> INetwork:
        return self._parse(graphFile, {})

    def GetNetworkInputBindingInfo(self, layerId: int, name: str) -> Binding:
        return self._binding("input", name)

    def GetNetworkOutputBindingInfo(self, layerId: int, name: str) -> Binding:
        return self._binding("output", name)
