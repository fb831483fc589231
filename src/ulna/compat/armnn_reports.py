"""Callbacks for `compile` that report as Arm NN's debug layers and its profiler do."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any

import numpy as np

from ulna.backends import Timing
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


class Events:
    """For `timing=`: keeps the microseconds of each step, run after run."""

    def __init__(self) -> None:
        self._times: dict[tuple[str, tuple[Layer, ...], int], list[float]] = defaultdict(list)

    def __call__(self, backend: str, steps: Sequence[Timing]) -> None:
        for place, step in enumerate(steps):
            self._times[backend, step.layers, place].append(step.seconds * 1e6)

    def report(self, whole_runs: Iterable[float]) -> dict[str, Any]:
        """The tree of events, given the microseconds of each whole run."""
        numbers, runs = count(1), list(whole_runs)

        def event(name: str, times: list[float], children: Iterable[Any] = ()) -> tuple[str, Any]:
            number, clock = next(numbers), {"type": "Measurement", "raw": times, "unit": "us"}
            body = {"type": "Event", f"Wall clock time_#{number}": clock, **dict(children)}
            return f"{name}_#{number}", body

        # The children are generators, so that a parent takes its number before they do.
        steps = (
            event(f"{backend} {', '.join(map(str, layers)) or 'copy'}", times)
            for (backend, layers, _), times in self._times.items()
        )
        execute = (event(name, runs, steps) for name in ["Execute"])
        return {"ArmNN": dict([event("inference_measurements", runs, execute)])}
