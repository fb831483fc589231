"""Gives each node to the first backend that takes it, and compiles the pieces."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush

from ulna.backends import Backend, Options, Refused, Workload
from ulna.graph import BackendError, Error, Graph, Layer, Node, UnsupportedError, Value


@dataclass(frozen=True)
class Placement:
    """Where a layer of the model runs, and the reason that each preferred backend gave."""

    layer: str
    op: str
    backend: str
    refusals: Mapping[str, str]


@dataclass(frozen=True)
class Part:
    """A compiled subgraph, with the values of the whole graph that it reads and gives."""

    workload: Workload
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]


@dataclass(frozen=True)
class Preferences:
    """The backends in order, the layers pinned to a backend, and what they are all told."""

    backends: Sequence[Backend]
    pins: Mapping[str, Backend]
    options: Options


def partition(graph: Graph, wanted: Preferences) -> tuple[list[Part], dict[Layer, Placement]]:
    """The compiled parts of the graph in running order, and where each layer went."""
    refusals: dict[Node, dict[str, str]] = {node: {} for node in graph.nodes}
    compiled: dict[tuple[str, tuple[Node, ...]], Part] = {}
    while True:
        owners = _assign(refusals, wanted)
        pieces = [(owners[nodes[0]].name, nodes) for nodes in _group(graph, owners)]
        for name, nodes in pieces:
            if (name, nodes) in compiled:
                continue
            subgraph = _subgraph(graph, nodes)
            try:
                workload = owners[nodes[0]].compile(subgraph, wanted.options)
            except Exception as error:  # Whatever went wrong, the next backend may do better.
                kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
                reason = f"it failed to compile ({kind}{error})"
                if name == wanted.backends[-1].name:
                    raise BackendError(reason, "add another backend after it", name) from error
                for node in nodes:
                    refusals[node][name] = reason
                break
            compiled[name, nodes] = Part(workload, subgraph.inputs, subgraph.outputs)
        else:
            return [compiled[piece] for piece in pieces], _placements(owners, refusals)


def _assign(refusals: dict[Node, dict[str, str]], wanted: Preferences) -> dict[Node, Backend]:
    """The first backend that has not refused each node. New refusals are recorded."""
    owners = {}
    for node, reasons in refusals.items():
        pins = [wanted.pins[layer.name] for layer in node.layers if layer.name in wanted.pins]
        for backend in (*wanted.backends, *pins[:1]):
            if backend.name in reasons:
                continue
            if pins and backend.name != pins[0].name:
                answer: object = Refused(f"the layer is pinned to {pins[0].name}")
            else:
                answer = _ask(backend, node)
            if not isinstance(answer, Refused):
                owners[node] = backend
                break
            reasons[backend.name] = answer.reason
    stranded = dict.fromkeys(
        f"{node} ({'; '.join(f'{name}: {reason}' for name, reason in reasons.items())})"
        for node, reasons in refusals.items()
        if node not in owners
    )
    if stranded:
        raise UnsupportedError(
            f"no chosen backend can run {', '.join(stranded)}",
            "add CpuRef, which runs every layer, to the backends",
        )
    return owners


def _ask(backend: Backend, node: Node) -> object:
    try:
        return backend.supports(node)
    except Exception as error:  # A backend that cannot answer cannot run the node.
        return Refused(f"it failed to answer ({type(error).__name__}: {error})")


def _group(graph: Graph, owners: Mapping[Node, Backend]) -> list[tuple[Node, ...]]:
    """Runs of nodes of one backend. Each takes all it can before the next, so none is a cycle."""
    feeds = {
        node: [reader for value in node.outputs for reader in graph.consumers.get(value, ())]
        for node in graph.nodes
    }
    waiting = Counter(reader for readers in feeds.values() for reader in readers)
    ready: dict[str, list[tuple[int, Node]]] = {backend.name: [] for backend in owners.values()}
    for node in graph.nodes:
        if not waiting[node]:
            heappush(ready[owners[node].name], (node.serial, node))
    groups = []
    while queues := [queue for queue in ready.values() if queue]:
        queue, group = min(queues, key=lambda queue: queue[0][0]), []
        while queue:
            group.append(heappop(queue)[1])
            for reader in feeds[group[-1]]:
                waiting[reader] -= 1
                if not waiting[reader]:
                    heappush(ready[owners[reader].name], (reader.serial, reader))
        groups.append(tuple(group))
    return groups


def _subgraph(graph: Graph, nodes: tuple[Node, ...]) -> Graph:
    """The nodes as a graph, whose inputs and outputs keep the whole graph's order if they can."""
    inside = set(nodes)
    read = dict.fromkeys(
        value
        for node in nodes
        for value in node.operands
        if value.data is None and value.producer not in inside
    )
    results = [value for value in graph.results if value.producer in inside]
    handed_on = [
        value
        for node in nodes
        for value in node.outputs
        if not inside.issuperset(graph.consumers.get(value, ()))
    ]
    inputs = dict.fromkeys(value for value in graph.sources if value in read) | read
    return Graph(tuple(inputs), tuple(dict.fromkeys(results + handed_on)))


def _placements(
    owners: Mapping[Node, Backend], refusals: Mapping[Node, Mapping[str, str]]
) -> dict[Layer, Placement]:
    """A layer that became several nodes is placed with the one that fell back furthest."""
    return {
        layer: Placement(layer.name, layer.op, owners[node].name, refusals[node])
        for node in sorted(owners, key=lambda node: len(refusals[node]))
        for layer in node.layers
    }
