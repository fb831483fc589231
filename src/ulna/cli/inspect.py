"""`ulna inspect`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from ulna.cli import options
from ulna.cli.screen import note, say, shorten, show_bytes, show_json, table
from ulna.graph import Graph, Layer, Node, Quantization, TensorInfo, Value, show_shape
from ulna.ops.contraction import Contraction
from ulna.ops.scan import Scan
from ulna.runtime.batching import Fit, fit
from ulna.runtime.network import Network


def inspect(
    model: options.Model,
    backends: options.Backends = options.DEFAULT_BACKENDS,
    threads: options.Threads = None,
    shape: options.Shapes = None,
    outputs: options.Outputs = None,
    signature: options.Signature = None,
    pin: options.Pins = None,
    as_json: options.Json = False,
) -> None:
    """Show a model's inputs, outputs and layers, and where each layer runs."""
    graph = options.read_graph(model, signature, outputs)
    network = options.compile_graph(graph, backends, threads, shape, pin)
    shapes = options.compiled_shapes(graph, network)
    if shapes is None:
        note("the model has open axes; pass --shape NAME=SIZES to see MACs and placement")
    # Without rewrites, every node belongs to one layer.
    fitted = None if shapes is None else fit(graph, shapes, optimize=False)
    layers = _layers(graph, fitted, network)
    report = {
        "model": str(model),
        "file_bytes": model.stat().st_size,
        "weight_bytes": _weight_bytes(graph.nodes),
        "macs": sum(layer["macs"] for layer in layers) if fitted else None,
        "signatures": list(graph.signatures),
        "inputs": list(map(_tensor, network.inputs)),
        "outputs": list(map(_tensor, network.outputs)),
        "state": [_tensor(state.before.info) for state in graph.state],
        "layers": layers,
    }
    (show_json if as_json else _show)(report)


def _tensor(info: TensorInfo) -> dict[str, object]:
    return asdict(info) | {"dtype": str(info.dtype)}


def _layers(graph: Graph, fitted: Fit | None, network: Network) -> list[dict[str, Any]]:
    stored = _by_layer(graph)
    prepared = _by_layer(fitted.graph) if fitted else {}
    placed = defaultdict(list)
    for record in reversed(network.placement):
        placed[record.layer, record.op].append(record)
    rows = []
    for layer in graph.layers:
        nodes, records = prepared.get(layer, []), placed[layer.name, layer.op]
        result = (nodes or stored[layer])[-1].output
        where = records.pop() if records else None
        rows.append(
            {
                "layer": layer.name,
                "op": layer.op,
                "shape": result.known_shape,
                "dtype": str(result.dtype),
                "weight_bytes": _weight_bytes(stored[layer]),
                "macs": sum(map(_products, nodes)) * fitted.turns if fitted else None,
                "backend": where and where.backend,
                "refusals": dict(where.refusals) if where else {},
            }
        )
    return rows


def _by_layer(graph: Graph) -> dict[Layer, list[Node]]:
    nodes = defaultdict(list)
    for node in graph.nodes:
        for layer in node.layers:
            nodes[layer].append(node)
    return nodes


def _weight_bytes(nodes: Iterable[Node]) -> int:
    operands: set[Value] = {value for node in nodes for value in node.operands}
    return sum(value.data.nbytes for value in operands if value.data is not None)


def _products(node: Node) -> int:
    """The node's multiply-accumulates, if its sizes do not depend on the data."""
    if not node.is_determined:
        return 0
    if isinstance(node.op, Contraction):
        return node.op.products(node.operands[0], node.operands[1], node.output)
    if isinstance(node.op, Scan):
        steps = node.operands[node.op.carried].shape[0]
        return steps * sum(map(_products, node.op.body.nodes))
    return 0


def _show(report: dict[str, Any]) -> None:
    layers, kinds = report["layers"], {"inputs": "input", "outputs": "output", "state": "state"}
    table(
        ["tensor", "name", "shape", "type", "quantisation"],
        [[kind, *_tensor_row(one)] for key, kind in kinds.items() for one in report[key]],
    )
    say()
    table(
        ["op", "shape", "type", "weights", "MACs", "backend", "layer"],
        map(_layer_row, layers),
        right=["weights", "MACs"],
    )
    say()
    refused = defaultdict(list)
    for layer in layers:
        for refusal in layer["refusals"].items():
            refused[refusal].append(layer["layer"])
    for (backend, reason), names in refused.items():
        others = f" and {len(names) - 1} more" if len(names) > 1 else ""
        say(f"{backend} does not run '{shorten(names[0])}'{others}: {reason}")
    if report["signatures"]:
        say(f"signatures: {', '.join(report['signatures'])}")
    macs = "" if report["macs"] is None else f", {report['macs']:,} MACs"
    weights, file = show_bytes(report["weight_bytes"]), show_bytes(report["file_bytes"])
    say(f"{len(layers)} layers{macs}, {weights} of weights in a file of {file}")
    placed = Counter(layer["backend"] for layer in layers if layer["backend"])
    say(", ".join(f"{count} on {backend}" for backend, count in placed.items()))


def _tensor_row(tensor: dict[str, Any]) -> Sequence[object]:
    quantization = tensor["quantization"]
    return (
        shorten(tensor["name"]),
        show_shape(tensor["shape"]),
        tensor["dtype"],
        Quantization(**quantization) if quantization else "",
    )


def _layer_row(layer: dict[str, Any]) -> Sequence[object]:
    return (
        layer["op"],
        "?" if layer["shape"] is None else "x".join(map(str, layer["shape"])) or "scalar",
        layer["dtype"],
        show_bytes(layer["weight_bytes"]) if layer["weight_bytes"] else "",
        f"{layer['macs']:,}" if layer["macs"] else "",
        layer["backend"] or "-",
        shorten(layer["layer"]),
    )
