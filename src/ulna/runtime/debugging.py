"""Shows each layer's output to the user's callback."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from ulna.graph import Array, Element, Graph, InputError, Layer, TensorInfo, Value

#: Receives a layer, a description of one of its outputs, and that output's entries.
Observer: TypeAlias = Callable[[Layer, TensorInfo, Array], object]


def layer_outputs(graph: Graph) -> dict[Value, Layer]:
    """The values of an unoptimised graph that leave the layer which computes them, in order."""
    results = set(graph.results)
    return {
        value: node.layers[-1]
        for node in graph.nodes
        for value in node.outputs
        if node.layers
        and (
            value in results
            or any(reader.layers != node.layers for reader in graph.consumers.get(value, ()))
        )
    }


def show(observers: Sequence[Observer], layer: Layer, value: Value, array: Array) -> None:
    """Pass on an output, which later layers have yet to read."""
    view = array.view()
    view.flags.writeable = False
    for observer in observers:
        observer(layer, replace(value.info, shape=array.shape), view)


def refuse_nan(layer: Layer, info: TensorInfo, array: Array) -> None:
    """The observer behind `stop_at_nan`."""
    if (Element(array.dtype).is_float or array.dtype.kind == "c") and np.isnan(array).any():
        places = np.argwhere(np.isnan(array))
        cause = (
            f"its output is the first with NaN, in {len(places)} of {array.size} entries, "
            f"from index {tuple(places[0].tolist())}"
        )
        raise InputError(cause, "check this layer's inputs and weights", str(layer))
