"""Applies rules to a graph. A rule is a pure function from a node to its replacement."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from ulna.graph import Graph, Node, Op, State, Value, ancestors, blame

Replacement: TypeAlias = Value | Sequence[Value] | None
#: Whether a value has just one reader, so that absorbing its producer repeats no work.
Unshared: TypeAlias = Callable[[Value], bool]


@dataclass(frozen=True)
class Rule:
    """Offers a replacement for the results of nodes of some kinds of op, or `None`."""

    kinds: tuple[type[Op], ...]
    function: Callable[[Node, Unshared], Replacement]


def rule(*kinds: type[Op]) -> Callable[[Callable[[Node, Unshared], Replacement]], Rule]:
    """Make a rule of a function."""
    return lambda function: Rule(kinds, function)


def rewrite(graph: Graph, rules: Sequence[Rule], sources: Mapping[Value, Value] = {}) -> Graph:
    """Rebuild the graph in one sweep from its inputs, which `sources` may replace.

    The first rule to offer a replacement for a node wins, and the nodes of that replacement are
    offered to the rules in turn. If nothing changes, the result is `graph` itself.
    """
    sweep = _Sweep(graph, rules, sources)
    while sweep.pending:
        sweep.pending.pop()()
    if not sweep.changed and not graph.unused:
        return graph
    new = sweep.current
    return Graph(
        inputs=tuple(map(new, graph.inputs)),
        outputs=tuple(map(new, graph.outputs)),
        state=tuple(State(new(old.before), new(old.after), old.initial) for old in graph.state),
    )


class _Sweep:
    """The state of one sweep. Its work is a stack, so that a deep graph needs no recursion."""

    def __init__(self, graph: Graph, rules: Sequence[Rule], sources: Mapping[Value, Value]) -> None:
        self.rules, self.changed = rules, bool(sources)
        self.replaced: dict[Value, Value] = {}
        nodes = ancestors(graph.results, stop=set(graph.sources).__contains__)
        self.readers = Counter(value for node in nodes for value in node.operands)
        self.readers.update(graph.results)
        self.pending: list[Callable[[], None]] = []
        self.bind(list(sources), list(sources.values()))
        self.schedule(nodes)

    def current(self, value: Value) -> Value:
        return self.replaced.get(value, value)

    def unshared(self, value: Value) -> bool:
        return self.readers[value] <= 1

    def schedule(self, nodes: Sequence[Node]) -> None:
        self.pending += [partial(self.visit, node) for node in reversed(nodes)]

    def bind(self, olds: Sequence[Value], news: Sequence[Value]) -> None:
        for old, new in zip(olds, map(self.current, news), strict=True):
            if new is not old:
                self.replaced[old] = new
                self.readers[new] += self.readers[old]

    def visit(self, old: Node) -> None:
        inputs = tuple(value and self.current(value) for value in old.inputs)
        with blame(old):
            node = old if inputs == old.inputs else old.with_inputs(inputs)
            newest = Node(node.op, ()).serial
            for candidate in self.rules:
                if isinstance(node.op, candidate.kinds):
                    offer = candidate.function(node, self.unshared)
                    if offer is not None:
                        values = [offer] if isinstance(offer, Value) else offer
                        self.pending.append(partial(self.bind, old.outputs, values))
                        self.adopt(node, values, newest, candidate)
                        return
        self.bind(old.outputs, node.outputs)

    def adopt(self, node: Node, values: Sequence[Value], newest: int, by: Rule) -> None:
        """Check a replacement, give its nodes the layers that they stand for, and queue them."""
        for old, new in zip(node.outputs, values, strict=True):
            same = old.element == new.element and old.known_shape in (None, new.known_shape)
            assert same, f"{by.function.__name__} turned {old} into {new}"
        fresh = ancestors(
            values, lambda value: not value.producer or value.producer.serial < newest
        )
        if fresh:
            kept = {value for new_node in fresh for value in new_node.operands}
            absorbed = ancestors(
                node.operands, lambda value: value in kept or not self.unshared(value)
            )
            layers = tuple(
                dict.fromkeys(layer for old in (*absorbed, node) for layer in old.layers)
            )
            for new_node in fresh:
                new_node.layers = new_node.layers or layers
        self.changed = True
        self.schedule(fresh)
