"""`ulna convert`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument

from ulna.cli import options
from ulna.cli.screen import note, say, show_bytes
from ulna.formats import read, save
from ulna.graph import Graph, show_shape
from ulna.runtime import inputs


def convert(
    model: options.Model,
    target: Annotated[
        Path, Argument(metavar="OUT", readable=False, help="A .tflite or .armnn file to write.")
    ],
    shape: options.Shapes = None,
    outputs: options.Outputs = None,
    signature: options.Signature = None,
    sha256: options.Sha256 = None,
    backends: options.UnusedBackends = None,
    threads: options.UnusedThreads = None,
) -> None:
    """Write a model in the format that the name of OUT ends in."""
    options.note_unused(backends, threads)
    graph = with_shapes(options.read_graph(model, signature, outputs, sha256), shape)
    save(graph, target)
    note_closed_axes(graph, target)
    say(f"wrote {target} ({show_bytes(target.stat().st_size)})")


def with_shapes(graph: Graph, texts: Sequence[str] | None) -> Graph:
    """The graph with the input shapes that `--shape` gives."""
    shapes = options.compile_arguments(graph, options.DEFAULT_BACKENDS, None, texts, None)["shapes"]
    return inputs.with_shapes(graph, shapes)


def note_closed_axes(graph: Graph, saved: Path) -> None:
    """Say so if the file has a fixed size where the model took any."""
    if saved.is_file() and any(None in value.info.shape for value in graph.inputs):
        for old, new in zip(graph.inputs, read(saved).inputs, strict=True):
            if old.info.shape.count(None) > new.info.shape.count(None):
                shape = show_shape(new.info.shape)
                note(f"input {old.name!r} now has the shape {shape}; choose another with --shape")
