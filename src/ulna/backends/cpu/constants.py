"""Lays out a program's constants: the small ones together, and each large one by itself."""

from collections.abc import Callable

import numpy as np

from ulna.backends.cpu.artifact import LIVE_WEIGHTS
from ulna.backends.digests import content_digest, key
from ulna.backends.memory import allocate
from ulna.graph import Array, DType
from ulna.lower.arena import ALIGNMENT, aligned
from ulna.lower.views import Buffer, View

#: A constant of this size is a block of its own.
LARGE_BYTES = 1 << 17


class Constants:
    """Block 0 is the tables, and the weights follow. Equal constants are held once."""

    def __init__(self) -> None:
        self.weights: dict[str, Array] = {}
        self._places: dict[str, tuple[int, int]] = {}
        self._tables: dict[int, Array] = {}
        self._table_bytes = 0

    def place(self, buffer: Buffer) -> tuple[int, int]:
        """The block that holds this constant, and its offset there."""
        assert buffer.data is not None
        digest = buffer.digest or content_digest(buffer.data)
        if digest in self._places:
            return self._places[digest]
        content = buffer.data.view(np.uint8)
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


def derived(source: View, recipe: object, dtype: DType, make: Callable[[], Array]) -> View:
    """What `make` gives, by a `recipe`, from a constant. It is not made again while in use.

    For batch sizes to share the result, `source` must have no axis for the batch.
    """
    digest = key(source.buffer.data, source.shape, source.strides, source.offset, recipe, dtype.str)
    if (block := LIVE_WEIGHTS.get(digest)) is None:
        data = make().astype(dtype, "C", copy=False).ravel()
    else:
        data = block[:-ALIGNMENT].view(dtype)
    return View(Buffer(dtype, data.size, data, digest=digest), (), ())


def _block(contents: dict[int, Array], size: int) -> Array:
    block = allocate(size + ALIGNMENT)  # Integer contractions may read a little past their input.
    for start, content in contents.items():
        block[start : start + content.size] = content
    return block
