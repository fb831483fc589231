"""Runs a compiled subgraph in one native call."""

import ctypes
from collections.abc import Sequence

import numpy as np

from ulna.backends.cpu.artifact import Artifact
from ulna.backends.cpu.machine_code import Library
from ulna.backends.cpu.memory import allocate
from ulna.backends.cpu.pool import pool_of
from ulna.backends.cpu.target import Target
from ulna.graph import Array, Graph


class CompiledWorkload:
    def __init__(self, artifact: Artifact, target: Target, graph: Graph, threads: int) -> None:
        threads = threads if artifact.is_parallel else 1
        self._library = Library(target, artifact.code)
        # ctypes drops the GIL for the call.
        self._call = ctypes.CFUNCTYPE(None, ctypes.py_object)(
            self._library.address("ulna_run_arrays")
        )
        self._weights, self._pool = artifact.weights, pool_of(threads)
        self._shapes = [value.shape for value in graph.outputs]
        self._dtypes = [value.dtype for value in graph.outputs]
        self._arena_bytes = artifact.arena_bytes + threads * artifact.scratch_bytes
        #: Arenas that no run is using. There are as many as there have been runs at once.
        self._arenas: list[Array] = []

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        pool = self._pool
        if pool.asleep:
            pool.wake()
        try:
            arena = self._arenas.pop()
        except IndexError:
            arena = allocate(self._arena_bytes)
        outputs = [*map(np.empty, self._shapes, self._dtypes)]
        self._call((self._weights, arena, pool.words, *map(np.ascontiguousarray, inputs), *outputs))
        self._arenas.append(arena)
        return outputs
