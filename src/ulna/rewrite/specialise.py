"""Resolves a graph for given input shapes. These passes run even when optimisation is off."""

from collections.abc import Sequence
from dataclasses import replace

from ulna.graph import Graph, Node, Op, Shape, Value, constant
from ulna.ops.composite import Composite, expand
from ulna.ops.interpreter import evaluate_node
from ulna.ops.scan import Scan
from ulna.ops.shapes import ShapeOf
from ulna.rewrite.driver import Replacement, Unshared, rewrite, rule


@rule(Op)
def fold_constants(node: Node, _: Unshared) -> Replacement:
    if any(value.data is None for value in node.operands):
        return None
    return evaluate_node(node)


@rule(ShapeOf)
def fold_shape(node: Node, _: Unshared) -> Replacement:
    shape = node.operands[0].known_shape
    return None if shape is None else constant(shape, node.output.dtype)


@rule(Composite)
def expand_composite(node: Node, _: Unshared) -> Replacement:
    return expand(node) if node.is_determined else None


@rule(Scan)
def expand_loop_body(node: Node, _: Unshared) -> Replacement:
    assert isinstance(node.op, Scan)
    body = expand_composites(node.op.body)
    if body is node.op.body:
        return None
    return replace(node.op, body=body).apply(*node.inputs).outputs


FOLDING = (fold_constants, fold_shape)


def specialise(graph: Graph, shapes: Sequence[Shape]) -> Graph:
    """The graph for inputs of these shapes, with all that they determine folded to constants.

    A size that depends on data stays unknown, as does everything after it.
    """
    inputs = {
        value: Value(value.element, shape, name=value.name)
        for value, shape in zip(graph.inputs, shapes, strict=True)
        if shape != value.known_shape or value.producer
    }
    return rewrite(graph, FOLDING, inputs)


def expand_composites(graph: Graph) -> Graph:
    """The graph with every composite whose shapes are known replaced by core ops."""
    return rewrite(graph, (*FOLDING, expand_composite, expand_loop_body))
