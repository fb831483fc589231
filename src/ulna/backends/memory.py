"""Memory for generated code."""

import numpy as np

from ulna.graph import Array
from ulna.lower.arena import ALIGNMENT


def allocate(size: int) -> Array:
    """Zeroed bytes that start on a cache line."""
    block = np.zeros(size + ALIGNMENT, np.uint8)
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + size]
