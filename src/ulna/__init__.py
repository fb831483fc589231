"""Ulna runs trained neural networks on machine code that it generates for each one.

import ulna

network = ulna.load("model.tflite")
(scores,) = network.run(image)
"""

from typing import TYPE_CHECKING, Any

from ulna.formats import Source, read
from ulna.graph import (
    BackendError,
    Error,
    Graph,
    InputError,
    ModelError,
    Quantization,
    TensorInfo,
    UnsupportedError,
)
from ulna.ops.custom import register_operator
from ulna.runtime.network import Network, compile
from ulna.runtime.partition import Placement

if TYPE_CHECKING:
    from ulna.builder import Builder
else:

    def __getattr__(name):
        """Loads the builder, and the many ops that it needs, only when it is used."""
        if name != "Builder":
            raise AttributeError(f"module 'ulna' has no attribute {name!r}")
        from ulna.builder import Builder

        return Builder


__all__ = [
    "BackendError",
    "Builder",
    "Error",
    "Graph",
    "InputError",
    "ModelError",
    "Network",
    "Placement",
    "Quantization",
    "TensorInfo",
    "UnsupportedError",
    "compile",
    "load",
    "read",
    "register_operator",
]


def load(source: Source, *backends: Any, **options: Any) -> Network:
    """`read` a model from a path or from bytes, then `compile` it with these arguments."""
    return compile(read(source), *backends, **options)
