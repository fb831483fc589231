"""Finds the range of each float tensor, in one pass over the samples and in bounded memory."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from ulna.graph import FLOAT32, Array, Graph, InputError, Value
from ulna.ops.reduction import Softmax
from ulna.quantization.parameters import Scheme
from ulna.runtime.network import Network

Range: TypeAlias = tuple[float, float]

METHODS = "minmax", "percentile", "least-error"
_BINS = 8192
#: Entries this large are masks or overflows. A range that held them would hold nothing else.
_HUGE = 1e9


@dataclass(frozen=True)
class Seen:
    """What the samples showed of a tensor."""

    #: `None` if no quantisation could hold it.
    range: Range | None
    #: The mean at each index of its last axis.
    means: Array | None


def checked_range(low: float, high: float) -> Range | None:
    return (low, high) if -_HUGE < low <= high < _HUGE else None


def activations(graph: Graph) -> list[Value]:
    """The float32 tensors that a run is given or computes."""
    values = (*graph.sources, *(value for node in graph.nodes for value in node.outputs))
    return [value for value in values if value.element == FLOAT32]


def calibrate(
    graph: Graph,
    runs: Iterable[Sequence[Array]],
    method: str,
    percentile: float,
    scheme: Scheme,
    compile: Callable[[Graph], Network],
) -> dict[Value, Seen]:
    # The extremes of scores are the answer, and no outliers.
    scores = {node.inputs[0] for node in graph.nodes if isinstance(node.op, Softmax)}
    whole = {*graph.outputs, *scores}
    observers = {
        value: _Observer(method != "minmax" and value not in whole) for value in activations(graph)
    }
    network = compile(replace(graph, outputs=tuple(observers)))
    for number, inputs in enumerate(runs):
        try:
            results = network.run(list(inputs))
        except InputError as error:
            error.subject = f"sample {number}: {error.subject}"
            raise
        for observer, array in zip(observers.values(), results, strict=True):
            observer.add(array)
    seen = {}
    for value, observer in observers.items():
        ends = checked_range(observer.low, observer.high)
        if ends and observer.counts is not None and observer.counts.any():
            is_int16 = scheme.activations == np.int16
            ends = (
                observer.percentile(percentile)
                if method == "percentile"
                else observer.least_error(is_int16)
            )
        seen[value] = Seen(ends, observer.totals / observer.runs if observer.runs else None)
    return seen


class _Observer:
    """A tensor's extremes and means, and a histogram that doubles its reach as it needs to."""

    def __init__(self, has_histogram: bool) -> None:
        self.low, self.high = math.inf, -math.inf
        self.totals, self.runs = np.zeros(1), 0
        #: Of the entries but zeros, which every quantisation holds, from `-reach` to `reach`.
        self.counts = np.zeros(_BINS) if has_histogram else None
        self.reach = 0.0

    def add(self, array: Array) -> None:
        if not array.size:
            return
        low, high = checked_range(float(array.min()), float(array.max())) or (-_HUGE, _HUGE)
        self.low, self.high = min(self.low, low), max(self.high, high)
        if self.high == _HUGE:
            return
        if array.ndim and self.totals.shape in ((1,), array.shape[-1:]):
            self.totals = self.totals + array.reshape(-1, array.shape[-1]).mean(axis=0)
            self.runs += 1
        if self.counts is None or not (largest := max(-low, high)):
            return
        self.reach = self.reach or largest
        while self.reach < largest:
            self.counts = np.pad(self.counts.reshape(-1, 2).sum(axis=1), _BINS // 4)
            self.reach *= 2
        places = (array[array != 0].astype(float) / self.reach + 1) * (_BINS // 2)
        self.counts += np.bincount(places.astype(np.intp).clip(0, _BINS - 1), minlength=_BINS)

    def percentile(self, percentile: float) -> Range:
        assert self.counts is not None
        edges = np.linspace(-self.reach, self.reach, _BINS + 1)
        spare = self.counts.sum() * (1 - percentile / 100)
        below, above = (
            np.searchsorted(counts.cumsum(), spare, "right")
            for counts in (self.counts, self.counts[::-1])
        )
        return max(edges[below], self.low), min(edges[_BINS - above], self.high)

    def least_error(self, is_int16: bool) -> Range:
        """The range in which clipping and rounding together lose the least, in squared error."""
        assert self.counts is not None
        used = np.flatnonzero(self.counts)
        centres, counts = ((used + 0.5) / (_BINS // 2) - 1) * self.reach, self.counts[used]
        shares = np.linspace(1, 0.1, 46)[:, None]
        ends = np.array([[min(self.low, 0), max(self.high, 0)]])
        for side in 1, 0:
            tried = ends * np.where(np.arange(2) == side, shares, 1)
            low, high = tried[:, :1], tried[:, 1:]
            step = np.maximum(-low, high) / 32767 if is_int16 else (high - low) / 255
            errors = ((centres - centres.clip(low, high)) ** 2 + step**2 / 12) @ counts
            ends = tried[errors.argmin(), None]
        return float(ends[0, 0]), float(ends[0, 1])
