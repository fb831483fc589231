"""A compiled subgraph, with no absolute address in it, as the JIT and the cache hold it."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from weakref import WeakValueDictionary

import numpy as np

from ulna.backends import cache
from ulna.graph import Array


@dataclass(frozen=True)
class Plan:
    #: The arena holds the inner tensors, and then this much scratch memory for each thread.
    arena_bytes: int
    scratch_bytes: int
    #: Whether any step is long enough to share between threads.
    is_parallel: bool


@dataclass(frozen=True)
class Artifact:
    #: Relocatable objects.
    code: Sequence[bytes]
    #: The small constants, as bytes that start on a cache line.
    tables: Array
    #: Each large constant by its digest, so that other shapes of the model can share it.
    weights: Mapping[str, Array]
    plan: Plan


#: The weights that some network in this process is using.
LIVE_WEIGHTS: WeakValueDictionary[str, Array] = WeakValueDictionary()


def fetch(name: str, build: Callable[[], Artifact]) -> Artifact:
    """The artifact of this name from the cache, or else a new one, which is stored there."""
    if artifact := _load(name):
        return artifact
    artifact = build()
    for digest, block in artifact.weights.items():
        if not cache.holds(digest):
            cache.store(digest, [block])
    listing = json.dumps([asdict(artifact.plan), list(artifact.weights)]).encode()
    parts = (np.frombuffer(part, np.uint8) for part in (listing, *artifact.code))
    cache.store(name, [*parts, artifact.tables])
    return artifact


def _load(name: str) -> Artifact | None:
    if not (parts := cache.load(name)):
        return None
    listing, *code, tables = parts
    (plan, digests), weights = json.loads(listing.tobytes()), {}
    for digest in digests:
        block = LIVE_WEIGHTS.get(digest)
        if block is None:
            if not (found := cache.load(digest)):
                return None
            block = LIVE_WEIGHTS[digest] = found[0]
        weights[digest] = block
    return Artifact([each.tobytes() for each in code], tables, weights, Plan(**plan))
