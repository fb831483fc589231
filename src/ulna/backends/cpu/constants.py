"""Lays out a program's constants: the small ones together, and each large one by itself."""

import numpy as np

from ulna.backends.cpu.artifact import LIVE_WEIGHTS
from ulna.backends.digests import content_digest
from ulna.backends.memory import allocate
from ulna.graph import Array
from ulna.lower.arena import ALIGNMENT, aligned

#: A constant of this size is a block of its own.
LARGE_BYTES = 1 << 17


class Constants:
    """Block 0 is the tables, and the weights follow. Equal constants are held once."""

    def __init__(self) -> None:
        self.weights: dict[str, Array] = {}
        self._places: dict[str, tuple[int, int]] = {}
        self._tables: dict[int, Array] = {}
        self._table_bytes = 0

    def place(self, data: Array) -> tuple[int, int]:
        """The block that holds this constant, and its offset there."""
        digest = content_digest(data)
        if digest in self._places:
            return self._places[digest]
        content = np.ravel(data).view(np.uint8)
        if content.size < LARGE_BYTES:
            self._places[digest], self._tables[self._table_bytes] = (0, self._table_bytes), content
            self._table_bytes += aligned(content.size)
        else:
            block = LIVE_WEIGHTS.get(digest)
            if block is None:
                block = LIVE_WEIGHTS[digest] = _block({0: content}, content.size)
            self.weights[digest] = block
            self._places[digest] = len(self.weights), 0
        return self._places[digest]

    def tables(self) -> Array:
        return _block(self._tables, self._table_bytes)


def _block(contents: dict[int, Array], size: int) -> Array:
    block = allocate(size + ALIGNMENT)  # Integer contractions may read a little past their input.
    for start, content in contents.items():
        block[start : start + content.size] = content
    return block
