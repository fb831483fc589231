"""The arguments that the commands share, and the graph and the network that they describe."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from typer import Argument, BadParameter, Option

from ulna.backends import registry
from ulna.cli.screen import note
from ulna.formats import read
from ulna.graph import Graph, Shape
from ulna.runtime.inputs import checked_shapes
from ulna.runtime.network import Network, compile, entry_point

DEFAULT_BACKENDS = ",".join(registry.DEFAULT)

Model: TypeAlias = Annotated[
    Path, Argument(metavar="MODEL", help="A model file, or hf://OWNER/REPO/FILE.", readable=False)
]
Backends: TypeAlias = Annotated[
    str, Option("--backends", metavar="A,B", help="Backends in order of preference.")
]
UnusedBackends: TypeAlias = Annotated[str | None, Option("--backends", hidden=True)]
UnusedThreads: TypeAlias = Annotated[int | None, Option("--threads", hidden=True)]
Threads: TypeAlias = Annotated[
    int | None,
    Option("--threads", metavar="N", help="By default, the cores that are available, up to 4."),
]
Shapes: TypeAlias = Annotated[
    list[str] | None,
    Option("--shape", metavar="NAME=1,2,3", help="An input's shape. May be repeated."),
]
Outputs: TypeAlias = Annotated[
    list[str] | None,
    Option("--outputs", metavar="A,B", help="Tensors to give in place of the model's outputs."),
]
Signature: TypeAlias = Annotated[
    str | None, Option("--signature", metavar="NAME", help="One of the model's entry points.")
]
Pins: TypeAlias = Annotated[
    list[str] | None,
    Option("--pin", metavar="LAYER=BACKEND", help="Where a layer must run. May be repeated."),
]
Fp16: TypeAlias = Annotated[
    bool, Option("--fp16", help="On GpuAcc, store inner float tensors as halves.")
]
FastMath: TypeAlias = Annotated[bool, Option("--fast-math", help="Allow coarser float arithmetic.")]
Sha256: TypeAlias = Annotated[
    str | None, Option("--sha256", metavar="DIGEST", help="Refuse a model with another digest.")
]
Json: TypeAlias = Annotated[bool, Option("--json", help="Report in JSON.")]


def note_unused(backends: str | None, threads: int | None) -> None:
    """Every command takes these two, so that scripts can share them, but some run nothing."""
    if backends or threads:
        note("this command runs nothing, so --backends and --threads have no effect")


def read_graph(
    model: Path, signature: str | None, outputs: Sequence[str] | None, sha256: str | None = None
) -> Graph:
    """The part of the model that `--signature` and `--outputs` choose."""
    return entry_point(read(model, sha256=sha256), signature, output_names(outputs))


def output_names(outputs: Sequence[str] | None) -> list[str] | None:
    return ",".join(outputs).split(",") if outputs else None


def compile_arguments(
    graph: Graph,
    backends: str,
    threads: int | None,
    shapes: Sequence[str] | None,
    pins: Sequence[str] | None,
) -> dict[str, Any]:
    """What `--backends`, `--threads`, `--shape` and `--pin` mean to `compile`."""
    return {
        "backends": backends,
        "threads": threads,
        "shapes": checked_shapes(graph, dict(_shape(text, graph) for text in shapes or ())),
        "pin": dict(map(_pin, pins or ())),
    }


def compile_graph(
    graph: Graph,
    backends: str,
    threads: int | None,
    shapes: Sequence[str] | None,
    pins: Sequence[str] | None,
    **others: Any,
) -> Network:
    """Compile as those options say, with any other arguments of `compile`."""
    return compile(graph, **compile_arguments(graph, backends, threads, shapes, pins), **others)


def note_fallback(network: Network) -> None:
    """Say so if layers did not go to the first backend, which may be why a model is slow."""
    placement = network.placement
    if fallen := [record for record in placement if record.refusals]:
        backend, reason = next(iter(fallen[0].refusals.items()))
        note(
            f"{backend} does not run {len(fallen)} of {len(placement)} layers "
            f"({fallen[0].op}: {reason}); see `ulna inspect`"
        )


def compiled_shapes(graph: Graph, network: Network) -> list[Shape] | None:
    """The input shapes that the network was built for, unless it waits for its first run."""
    shapes = [
        value.known_shape if None in info.shape else tuple(size or 0 for size in info.shape)
        for value, info in zip(graph.inputs, network.inputs, strict=True)
    ]
    known = [shape for shape in shapes if shape is not None]
    return known if len(known) == len(shapes) else None


def _shape(text: str, graph: Graph) -> tuple[str, Shape]:
    name, _, sizes = text.rpartition("=")
    entries = [entry.strip() for entry in sizes.split(",")] if sizes else []
    if not all(map(str.isdecimal, entries)) or not (name or len(graph.inputs) == 1):
        raise BadParameter(f"{text!r} is not like NAME=1,224,224,3", param_hint="--shape")
    return name or graph.inputs[0].name, tuple(map(int, entries))


def _pin(text: str) -> tuple[str, str]:
    layer, _, backend = text.rpartition("=")
    if not layer:
        raise BadParameter(f"{text!r} is not like LAYER=CpuRef", param_hint="--pin")
    return layer, backend
