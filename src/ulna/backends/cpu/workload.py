"""Runs a compiled subgraph in one native call."""

import ctypes
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ulna.backends import Timing
from ulna.backends.cpu.artifact import Artifact
from ulna.backends.cpu.machine_code import Library
from ulna.backends.cpu.pool import pool_of
from ulna.backends.cpu.target import Target
from ulna.backends.memory import allocate
from ulna.graph import Array, Graph


class CompiledWorkload:
    def __init__(self, artifact: Artifact, target: Target, graph: Graph, threads: int) -> None:
        plan = artifact.plan
        threads = threads if plan.is_parallel else 1
        self._library, self._pool = Library(target, *artifact.code), pool_of(threads)
        # ctypes drops the GIL for the call.
        entry = ctypes.CFUNCTYPE(None, ctypes.py_object)(self._library.address("ulna_run"))
        self._call: Callable[[tuple[Array, ...]], None] = entry
        self._fixed = [self._pool.words, artifact.tables, *artifact.weights.values()]
        self._addresses = np.array([array.ctypes.data for array in self._fixed], np.uint64)
        self._shapes = [value.shape for value in graph.outputs]
        self._dtypes = [value.dtype for value in graph.outputs]
        self._arena_bytes = plan.arena_bytes + threads * plan.scratch_bytes
        #: Arenas that no run is using. There are as many as there have been runs at once.
        self._arenas: list[Array] = []

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        outputs = [*map(np.empty, self._shapes, self._dtypes)]
        self.run_into(inputs, outputs)
        return outputs

    def run_into(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        """Fill C-contiguous arrays of the outputs' shapes and types, which overlap nothing."""
        if self._pool.asleep:
            self._pool.wake()
        try:
            arena = self._arenas.pop()
        except IndexError:
            arena = allocate(self._arena_bytes)
        self._call((arena, *map(np.ascontiguousarray, inputs), *outputs, self._addresses))
        self._arenas.append(arena)

    def report_to(self, report: Callable[[Sequence[Timing]], None], steps: list[Timing]) -> None:
        """Pass on the time of each step after each run. The code must count their ticks."""
        untimed = self._call

        def timed(arrays: tuple[Array, ...]) -> None:
            ticks, started = np.ones(len(steps), np.int64), time.perf_counter()
            untimed((*arrays[:-1], ticks, arrays[-1]))
            seconds = (time.perf_counter() - started) * ticks / max(ticks.sum(), 1)
            pairs = zip(steps, seconds.tolist(), strict=True)
            report([replace(step, seconds=share) for step, share in pairs])

        self._call = timed
