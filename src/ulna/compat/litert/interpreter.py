"""LiteRT's `Interpreter` and its signature runners."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ulna.compat.litert.delegate import Delegate
from ulna.compat.litert.subgraph import Subgraph, raising
from ulna.diagnostics.dot import dot
from ulna.formats import read, tflite
from ulna.formats.files import fetch, write_atomically
from ulna.formats.tflite.schema import numbers, tables, text
from ulna.formats.tflite.subgraphs import File
from ulna.graph import Array, Graph, ModelError, Shape, UnsupportedError, blame
from ulna.runtime.network import Network, compile

#: Arguments that only tune LiteRT's own delegates and storage, and so cannot change a result.
_TUNING = {
    f"experimental_{name}"
    for name in (
        "disable_delegate_clustering",
        "default_delegate_latest_features",
        "compress_quantization_zero_points",
        "disable_delegate_node_fusion",
        "force_delegate_node_profiling",
    )
}


class OpResolverType(Enum):
    """`BUILTIN_REF` runs on CpuRef, and the others on Ulna's default backends."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class Interpreter:
    """Runs a TFLite model on Ulna, with the methods, the results and the errors of LiteRT's."""

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Delegate] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        **tuning: bool,
    ) -> None:
        if unknown := tuning.keys() - _TUNING:
            raise TypeError(f"Interpreter got an unexpected keyword argument {min(unknown)!r}")
        if unused := [name for name, is_on in tuning.items() if is_on]:
            warnings.warn(f"these arguments have no effect: {', '.join(unused)}", stacklevel=2)
        source = model_path or model_content
        if not source or (model_path and model_content):
            raise ValueError("exactly one of `model_path` and `model_content` must be specified")
        delegates = list(experimental_delegates or ())
        arguments = _arguments(delegates, num_threads, experimental_op_resolver_type)
        with raising(ValueError), blame(model_path or "model_content"):
            content, _ = fetch(source)
            main: Graph | None = None
            with suppress(UnsupportedError):  # As in LiteRT, that waits for `allocate_tensors`.
                main = read(content)
            if not tflite.recognises(content):
                raise ModelError("this is not a TFLite model", "run it with ulna.load")
        self._file = file = File(content)
        preserve = experimental_preserve_all_tensors
        build = partial(_compile, arguments, delegates[0].drawing if delegates else None)
        self._subgraphs = [
            Subgraph(file, number, partial(_read, file, main, number), build, preserve)
            for number in range(len(file.subgraphs))
        ]
        self._main = self._subgraphs[0]
        self._signatures = {
            text(table.SignatureKey()): table for table in tables(self._file.model, "SignatureDefs")
        }

    def allocate_tensors(self) -> None:
        """Compile the model for its inputs' present shapes."""
        self._main.allocate()

    def invoke(self) -> None:
        self._main.invoke()

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        """Copy an array of the tensor's exact type and shape into it."""
        self._main.set(tensor_index, value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        """A copy of a tensor."""
        return self._subgraph(subgraph_index).array(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives the tensor's own memory. Call it again after each `invoke`."""
        return partial(self._main.array, tensor_index)

    def resize_tensor_input(
        self, input_index: int, tensor_size: ArrayLike, strict: bool = False
    ) -> None:
        """Change an input's shape, or with `strict` only its open axes. Then allocate again."""
        self._main.resize(input_index, tensor_size, strict)

    def reset_all_variables(self) -> None:
        for subgraph in self._subgraphs:
            if subgraph.network:
                subgraph.network.reset_state()

    def num_subgraphs(self) -> int:
        return len(self._subgraphs)

    def get_input_details(self) -> list[dict[str, Any]]:
        return list(map(self._main.details, self._main.inputs))

    def get_output_details(self) -> list[dict[str, Any]]:
        return list(map(self._main.details, self._main.outputs))

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        subgraph, details = self._subgraph(subgraph_index), []
        for index in range(subgraph.count):
            with suppress(ValueError):  # LiteRT too leaves out what it cannot describe.
                details.append(subgraph.details(index))
        return details

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {side: list(names) for side, names in ends.items()}
            for key, ends in self._get_full_signature_list().items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> "SignatureRunner":
        """The entry point of this name, which may be left out if the model has just one."""
        keys = list(self._signatures)
        key = keys[0] if signature_key is None and len(keys) == 1 else signature_key
        if key not in self._signatures:
            choices = f"choose from {keys}" if keys else "the model has no signatures"
            raise ValueError(f"Invalid signature_key {signature_key!r}; {choices}")
        entries = {table.SubgraphIndex() for table in self._signatures.values()}
        if sum(map(self._has_variables, entries)) > 1:
            cause = "each signature has its own copy of the model's variables in Ulna"
            warnings.warn(f"{cause}, so one does not see what another assigns", stacklevel=2)
        subgraph = self._subgraph(self._signatures[key].SubgraphIndex())
        return SignatureRunner(subgraph, **self._get_full_signature_list()[key])

    # Programs use these two in spite of their names.
    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        return {
            key: {
                side.lower(): dict(
                    sorted((text(end.Name()), end.TensorIndex()) for end in tables(table, side))
                )
                for side in ("Inputs", "Outputs")
            }
            for key, table in self._signatures.items()
        }

    def _get_ops_details(self) -> list[dict[str, Any]]:
        details = []
        for index, (name, _, table) in enumerate(self._file.operators[0]):
            entry: dict[str, Any] = {"index": index, "op_name": name}
            for side, types in ("Inputs", "operand_types"), ("Outputs", "result_types"):
                places = numbers(table, side)
                entry[side.lower()] = np.array(places, np.int32)
                entry[types] = [self._main.declared(at).dtype.type for at in places if at >= 0]
            details.append(entry)
        return details

    def _subgraph(self, number: int) -> Subgraph:
        if not 0 <= number < len(self._subgraphs):
            raise ValueError(f"subgraph_index {number} is out of range: {len(self._subgraphs)}")
        return self._subgraphs[number]

    def _has_variables(self, number: int) -> bool:
        return any(name == "VAR_HANDLE" for name, _, _ in self._file.operators[number])


class SignatureRunner:
    """Runs an entry point on arrays by name. `Interpreter.get_signature_runner` makes one."""

    def __init__(
        self, subgraph: Subgraph, inputs: Mapping[str, int], outputs: Mapping[str, int]
    ) -> None:
        self._subgraph, self._inputs, self._outputs = subgraph, inputs, outputs

    def __call__(self, /, **arrays: ArrayLike) -> dict[str, Array]:
        if arrays.keys() != self._inputs.keys():
            raise ValueError(f"the signature takes {list(self._inputs)}, not {list(arrays)}")
        subgraph = self._subgraph
        for name, index in self._inputs.items():
            subgraph.resize(index, np.shape(arrays[name]), strict=False)
        subgraph.allocate()
        for name, index in self._inputs.items():
            subgraph.set(index, arrays[name])
        subgraph.invoke()
        return {name: subgraph.array(index).copy() for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._subgraph.details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._subgraph.details(index) for name, index in self._outputs.items()}


def _read(file: File, main: Graph | None, number: int) -> Graph:
    main = main or read(file.content)  # This raises again, naming all that Ulna lacks.
    return file.entry(number) if number else main


def _arguments(delegates: Sequence[object], threads: object, resolver: Any) -> dict[str, Any]:
    """What `ulna.compile` is told. The first delegate would take every layer, so it decides."""
    if threads is not None and not (isinstance(threads, int) and threads >= 1):
        raise ValueError(f"num_threads should be an int >= 1, not {threads!r}")
    kind = getattr(resolver, "name", None)  # LiteRT's own enumeration will do too.
    if kind not in OpResolverType.__members__:
        raise ValueError(f"Unrecognized op resolver type: {resolver!r}")
    arguments: dict[str, Any] = {"threads": threads and min(threads, 256)}
    if kind == "BUILTIN_REF":
        arguments["backends"] = "CpuRef"
    for delegate in reversed(delegates):
        if not isinstance(delegate, Delegate):
            raise ValueError("a delegate must come from ulna.compat.litert.load_delegate")
        arguments |= delegate.arguments
    return arguments


def _compile(
    arguments: Mapping[str, Any], drawing: str | None, graph: Graph, shapes: Mapping[str, Shape]
) -> Network:
    network = compile(graph, shapes=shapes, **arguments)
    if drawing:
        write_atomically(Path(drawing), dot(network, list(shapes.values())).encode())
    return network
