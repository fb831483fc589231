"""The blocks of device memory through which a run's inputs and outputs pass."""

from typing import cast

import numpy as np
import pyopencl as cl

from ulna.graph import Array

_BYTE = np.dtype(np.uint8)


class Copied:
    """For a device with memory of its own. `host` is the caller's between `fetch` and `send`."""

    def __init__(self, queue: cl.CommandQueue, size: int, is_input: bool) -> None:
        self.queue, self.is_input = queue, is_input
        self.buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, size)
        self.host: Array = np.zeros(size, np.uint8)

    def send(self) -> None:
        if self.is_input:
            self._event = cl.enqueue_copy(self.queue, self.buffer, self.host, is_blocking=False)

    def fetch(self) -> None:
        if not self.is_input:
            self._event = cl.enqueue_copy(self.queue, self.host, self.buffer, is_blocking=False)


class Mapped:
    """For a device that shares the host's memory, where the two take turns at the same bytes."""

    host: Array

    def __init__(self, queue: cl.CommandQueue, size: int, is_input: bool) -> None:
        self.queue, self._size = queue, size
        self._access = cl.map_flags.WRITE if is_input else cl.map_flags.READ
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
        self.buffer = cl.Buffer(queue.context, flags, size)
        self._mapping: cl.MemoryMap | None = None

    def send(self) -> None:
        if mapping := self._mapping:
            self._mapping = None
            mapping.release(self.queue)

    def fetch(self) -> None:
        if not self._mapping:
            self.host, _ = cl.enqueue_map_buffer(
                self.queue, self.buffer, self._access, 0, (self._size,), _BYTE, is_blocking=False
            )
            self._mapping = cast(cl.MemoryMap, self.host.base)
