"""A callback for `compile` that reports as Arm NN's debug layers do."""

import json
from collections import defaultdict

import numpy as np

from ulna.graph import Array, Layer, TensorInfo


class DebugPrinter:
    """For `debug=`: prints each layer's output as a line of JSON."""

    def __init__(self) -> None:
        self._outputs: dict[Layer, dict[str, int]] = defaultdict(dict)

    def __call__(self, layer: Layer, info: TensorInfo, array: Array) -> None:
        slots = self._outputs[layer]
        real = array if array.dtype.kind in "iuf" else np.real(array).astype(np.float32)
        entry = {
            "layerGuid": layer.position,
            "layerName": layer.name,
            "outputSlot": slots.setdefault(info.name, len(slots)),
            "shape": array.shape,
            "min": real.min().item() if real.size else None,
            "max": real.max().item() if real.size else None,
            "data": real.tolist(),
        }
        print(json.dumps(entry))
