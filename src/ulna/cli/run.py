"""`ulna run`."""

from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from ulna.cli import options
from ulna.cli.archive import Archive
from ulna.cli.labels import read_labels
from ulna.cli.results import Reporter, show_sample
from ulna.cli.samples import Files, Mean, Quantize, Std, group, load, preprocessing
from ulna.cli.screen import show_json
from ulna.graph import Array, InputError, Layer, TensorInfo


def run(
    model: options.Model,
    files: Files = None,
    labels: Annotated[
        Path | None, Option(metavar="FILE", readable=False, help="Class names, one a line.")
    ] = None,
    top: Annotated[
        int | None, Option(min=1, metavar="N", help="How many classes to show. By default, 5.")
    ] = None,
    mean: Mean = None,
    std: Std = None,
    quantize: Quantize = False,
    save: Annotated[
        Path | None, Option("--save", "-o", metavar="FILE.npz", help="Save the outputs' arrays.")
    ] = None,
    dump: Annotated[
        Path | None, Option(metavar="FILE.npz", help="Save every layer's output.")
    ] = None,
    stop_at_nan: Annotated[
        bool, Option("--stop-at-nan", help="Stop at the first NaN, and name its layer.")
    ] = False,
    backends: options.Backends = options.DEFAULT_BACKENDS,
    threads: options.Threads = None,
    shape: options.Shapes = None,
    outputs: options.Outputs = None,
    signature: options.Signature = None,
    pin: options.Pins = None,
    fp16: options.Fp16 = False,
    fast_math: options.FastMath = False,
    sha256: options.Sha256 = None,
    as_json: options.Json = False,
) -> None:
    """Run a model on images or tensors."""
    how = preprocessing(mean, std, quantize)
    for option, path in ("-o", save), ("--dump", dump):
        if path and path.suffix.lower() != ".npz":
            raise BadParameter(f"{str(path)!r} does not end in .npz", param_hint=option)
    if save and save == dump:
        raise BadParameter("it is the same file as -o", param_hint="--dump")
    graph = options.read_graph(model, signature, outputs, sha256)
    samples = group(files or [], [value.name for value in graph.inputs])
    names = read_labels(labels) if labels else {}
    saved, dumped = Archive(), Archive()

    def keep(layer: Layer, info: TensorInfo, array: Array) -> None:
        dumped.add(info.name or layer.name, layer.position, array.copy())

    settings = {"fp16": fp16, "fast_math": fast_math, "stop_at_nan": stop_at_nan}
    network = options.compile_graph(
        graph, backends, threads, shape, pin, **settings, debug=keep if dump else None
    )
    reporter, reports = Reporter(network, names, top), []
    with saved.saving(save), dumped.saving(dump):
        for sample in samples:
            arrays, paths = load(sample, network.inputs, how), list(dict.fromkeys(sample))
            network.reset_state()
            try:
                results = network.run(*arrays)
            except InputError as error:
                error.subject = ": ".join(filter(None, [", ".join(paths), error.subject]))
                raise
            for place, result in enumerate(results if save else ()):
                saved.add(network.outputs[place].name, place, result)
            report = {"files": paths, "outputs": reporter.describe(results)}
            if as_json:
                reports.append(report)
            else:
                show_sample(report, titled=len(samples) > 1)
    options.note_fallback(network)
    if as_json:
        show_json({"samples": reports})
