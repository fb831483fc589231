"""A compiled subgraph, with no absolute address in it, as the JIT and the cache hold it."""

from dataclasses import dataclass

from ulna.graph import Array

#: `ulna_run(bases)` takes a table of pointers: these three, then the inputs, then the outputs.
WEIGHTS, ARENA, TEAM, FIRST_TENSOR = range(4)


@dataclass(frozen=True)
class Artifact:
    #: A relocatable object.
    code: bytes
    #: The packed weights and tables, as bytes that start on a cache line.
    weights: Array
    #: The arena holds the inner tensors, and then this much scratch memory for each thread.
    arena_bytes: int
    scratch_bytes: int
    #: Whether any step is long enough to share between threads.
    is_parallel: bool
