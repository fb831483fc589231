"""A graph compiled for one set of input shapes."""

import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from ulna.graph import Array, Graph, Layer, Shape, Value
from ulna.rewrite import prepare
from ulna.runtime.partition import Part, Placement, Preferences, partition

Runner: TypeAlias = Callable[[Sequence[Array]], list[Array]]

#: How many specialisations of one graph are kept.
KEPT_SPECIALISATIONS = 32


class Compiler:
    """Compiles the specialisations of one network, and remembers where their layers went."""

    def __init__(self, wanted: Preferences, optimize: bool) -> None:
        self.wanted, self.optimize = wanted, optimize
        self.placement: dict[Layer, Placement] = {}
        self._lock = threading.Lock()

    def partition(self, graph: Graph) -> list[Part]:
        # Runs on any thread may meet a new size, and go on to compile for it.
        with self._lock:
            parts, placement = partition(graph, self.wanted)
            self.placement = self.placement | placement
        return parts

    def compile(self, graph: Graph) -> Runner:
        """A function from the sources of a prepared graph to its results."""
        stage = _Stage(graph, self)
        return stage.direct or stage.run


class _Stage:
    """The nodes whose inputs' shapes are known, and a way to go on from there.

    After a size that depends on data, the remainder is specialised when that size is seen.
    """

    def __init__(self, graph: Graph, compiler: Compiler) -> None:
        later = [
            node
            for node in graph.nodes
            if any(value.known_shape is None for value in node.operands)
        ]
        self.sources, self.results = graph.sources, graph.results
        self.following: Callable[[tuple[Shape, ...]], _Stage] | None = None
        if later:
            postponed = set(later)
            wanted = [value for node in later for value in node.operands] + list(graph.results)
            self.results = tuple(
                value
                for value in dict.fromkeys(wanted)
                if value.data is None and value.producer not in postponed
            )
            remainder = Graph(self.results, graph.results)
            self.following = lru_cache(KEPT_SPECIALISATIONS)(
                lambda shapes: _Stage(prepare(remainder, shapes, compiler.optimize), compiler)
            )
        self.parts = compiler.partition(Graph(self.sources, self.results))
        last_reader = {value: part for part in self.parts for value in part.inputs}
        self.spent = [
            [
                value
                for value in part.inputs
                if last_reader[value] is part and value not in self.results
            ]
            for part in self.parts
        ]

    @property
    def direct(self) -> Runner | None:
        """The one workload that is the whole graph, if there is one."""
        if len(self.parts) != 1 or self.following:
            return None
        (part,) = self.parts
        whole = (part.inputs, part.outputs) == (self.sources, self.results)
        return part.workload.run if whole else None

    def run(self, sources: Sequence[Array]) -> list[Array]:
        stage, arrays = self, self._run_parts(sources)
        while stage.following:
            stage = stage.following(tuple(array.shape for array in arrays))
            arrays = stage._run_parts(arrays)
        return arrays

    def _run_parts(self, sources: Sequence[Array]) -> list[Array]:
        arrays: dict[Value, Array] = dict(zip(self.sources, sources, strict=True))
        for part, spent in zip(self.parts, self.spent, strict=True):
            outputs = part.workload.run([arrays[value] for value in part.inputs])
            arrays.update(zip(part.outputs, outputs, strict=True))
            for value in spent:
                del arrays[value]
        # A result that is an input, a constant or a repeat must be a new array too.
        unclaimed = arrays.keys() - self.sources
        results = []
        for value in self.results:
            array = arrays.get(value, value.data)
            results.append(arrays[value] if value in unclaimed else np.array(array, order="C"))
            unclaimed.discard(value)
        return results
