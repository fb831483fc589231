"""CpuAcc's stages, for tests that look between them."""

import ulna
from ulna.backends.cpu.assembly import Assembly
from ulna.backends.cpu.machine_code import compile_module
from ulna.graph import Graph
from ulna.lower.lowering import lower
from ulna.ops.elementwise import Reinterpret
from ulna.rewrite import prepare


def prepared(graph):
    """The graph in core ops, with a node that stores each result."""
    graph = prepare(graph, [value.shape for value in graph.inputs])
    return Graph(graph.sources, tuple(Reinterpret(each.element)(each) for each in graph.results))


def assembled(graph, target, standalone=False):
    return Assembly(lower(prepared(graph), target.storage, target.uses_halves), target, standalone)


def listing(graph, target):
    """The graph's kernels in assembly language."""
    assembly = assembled(graph, target, standalone=True)
    return compile_module(target, assembly.text({}), assembly=True).decode()


def reference(graph, inputs):
    return ulna.compile(graph, ["CpuRef"], optimize=False).run(*inputs)
