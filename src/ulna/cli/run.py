"""`ulna run`."""

import math
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from ulna.cli import options
from ulna.cli.archive import archive
from ulna.cli.labels import read_labels
from ulna.cli.results import Reporter, show_sample
from ulna.cli.samples import Preprocessing, group, load
from ulna.cli.screen import show_json
from ulna.graph import InputError


def run(
    model: options.Model,
    files: Annotated[
        list[str] | None,
        Argument(
            metavar="FILE...",
            help="An image, .npy, .npz, .bin or .txt file for each sample. "
            "A model with several inputs takes NAME=FILE for each, or one .npz.",
        ),
    ] = None,
    labels: Annotated[
        Path | None, Option(metavar="FILE", readable=False, help="Class names, one a line.")
    ] = None,
    top: Annotated[
        int | None, Option(min=1, metavar="N", help="How many classes to show. By default, 5.")
    ] = None,
    mean: Annotated[
        str | None,
        Option(metavar="M|R,G,B", help="Subtracted from pixels of 0 to 255. By default, 0."),
    ] = None,
    std: Annotated[
        str | None, Option(metavar="S|R,G,B", help="Pixels are then divided by it. By default, 1.")
    ] = None,
    quantize: Annotated[
        bool, Option("--quantize", help="The files hold real numbers, to quantise for the model.")
    ] = False,
    save: Annotated[
        Path | None, Option("--save", "-o", metavar="FILE.npz", help="Save the outputs' arrays.")
    ] = None,
    backends: options.Backends = options.DEFAULT_BACKENDS,
    threads: options.Threads = None,
    shape: options.Shapes = None,
    outputs: options.Outputs = None,
    signature: options.Signature = None,
    pin: options.Pins = None,
    as_json: options.Json = False,
) -> None:
    """Run a model on images or tensors."""
    how = Preprocessing(_numbers(mean, "--mean"), _numbers(std, "--std"), quantize)
    if 0 in how.std:
        raise BadParameter("cannot divide by 0", param_hint="--std")
    if save and save.suffix.lower() != ".npz":
        raise BadParameter(f"{str(save)!r} does not end in .npz", param_hint="-o")
    graph = options.read_graph(model, signature, outputs)
    samples = group(files or [], [value.name for value in graph.inputs])
    names = read_labels(labels) if labels else {}
    network = options.compile_graph(graph, backends, threads, shape, pin)
    reporter, reports = Reporter(network, names, top), []
    with archive(save, network.outputs) if save else nullcontext() as saved:
        for sample in samples:
            arrays, paths = load(sample, network.inputs, how), list(dict.fromkeys(sample))
            network.reset_state()
            try:
                results = network.run(*arrays)
            except InputError as error:
                error.subject = ": ".join(filter(None, [", ".join(paths), error.subject]))
                raise
            if saved is not None:
                saved.append(results)
            report = {"files": paths, "outputs": reporter.describe(results)}
            if as_json:
                reports.append(report)
            else:
                show_sample(report, titled=len(samples) > 1)
    options.note_fallback(network)
    if as_json:
        show_json({"samples": reports})


def _numbers(text: str | None, option: str) -> tuple[float, ...]:
    try:
        numbers = () if text is None else tuple(map(float, text.split(",")))
    except ValueError:
        numbers = (math.nan,)
    if len(numbers) not in (0, 1, 3) or not all(map(math.isfinite, numbers)):
        raise BadParameter(f"{text!r} is not one number or three, as in 1,2,3", param_hint=option)
    return numbers
