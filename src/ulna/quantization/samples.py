"""Turns a user's samples into the inputs of single runs, all of one shape."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from operator import length_hint
from typing import Any

import numpy as np

from ulna.graph import Array, Graph, InputError, Shape, TensorInfo, Value, show_shape
from ulna.runtime.inputs import arrange, check_names


@dataclass(frozen=True)
class Labelled:
    """A sample with the name that errors give it."""

    label: str
    sample: Any


@contextmanager
def tracked(samples: Any, progress: bool) -> Iterator[Any]:
    """The samples, checked to be an iterable, with a progress bar for as long as the block runs."""
    if isinstance(samples, Mapping):
        samples = [samples]
    if isinstance(samples, str | bytes) or not isinstance(samples, Iterable):
        cause = f"the samples must be arrays in an iterable, not {type(samples).__name__}"
        raise InputError(cause, "load them first, or use the command `ulna quantize`")
    if not progress:
        yield samples
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task("calibrating", total=length_hint(samples) or None)

        def counted() -> Iterator[Any]:
            for sample in samples:
                yield sample
                bar.advance(task)

        yield counted()


def runs(graph: Graph, samples: Iterable[Any]) -> Iterator[list[Array]]:
    """The checked inputs of each run. A sample may be a batch, and the first fixes open axes."""
    shapes: list[Shape] = []
    for number, entry in enumerate(samples):
        named = entry if isinstance(entry, Labelled) else Labelled(f"sample {number}", entry)
        try:
            arrays = _in_order(named.sample, graph)
            shapes = shapes or list(map(_shape, graph.inputs, arrays))
            pairs = zip(graph.inputs, shapes, strict=True)
            yield from _split(arrays, [replace(value.info, shape=shape) for value, shape in pairs])
        except InputError as error:
            error.subject = ": ".join(filter(None, [named.label, error.subject]))
            raise


def _in_order(sample: Any, graph: Graph) -> list[Array]:
    names = [value.name for value in graph.inputs]
    if isinstance(sample, Mapping):
        check_names(sample, names)
        sample = [sample[name] for name in names if name in sample]
    elif not isinstance(sample, list | tuple):
        sample = [sample]
    if len(sample) != len(names):
        remedy = f"give {', '.join(map(repr, names)) or 'none'}"
        raise InputError(f"got {len(sample)} arrays, but the model has {len(names)} inputs", remedy)
    try:
        return list(map(np.asarray, sample))
    except (TypeError, ValueError) as error:
        raise InputError(f"this is no array ({error})") from error


def _shape(value: Value, array: Array) -> Shape:
    """The input's shape, with the array's sizes on any open axis but the batch."""
    declared = value.info.shape
    given = ((1,) * len(declared) + array.shape)[array.ndim :]
    if len(declared) > 1:
        given = ((value.known_shape or (1,))[0], *given[1:])
    return tuple(size if own is None else own for own, size in zip(declared, given, strict=True))


def _split(arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Iterator[list[Array]]:
    stacks = list(map(_stack, arrays, inputs))
    if len(set(map(len, stacks))) > 1:
        pairs = zip(inputs, stacks, strict=True)
        counts = ", ".join(f"{len(stack)} for {info.name!r}" for info, stack in pairs)
        raise InputError(f"each input needs as many samples as the others, but there are {counts}")
    if stacks and not len(stacks[0]):
        raise InputError("it holds no samples")
    for pieces in zip(*stacks, strict=True):
        checked = arrange([list(map(np.asarray, pieces))], inputs)
        for array, info in zip(checked, inputs, strict=True):
            subject = f"input {info.name!r}"
            if array.shape != info.shape:
                cause = f"got {show_shape(array.shape)}, but expected {show_shape(info.shape)}"
                raise InputError(cause, "give all samples that shape", subject)
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                raise InputError("it holds NaN or infinity", "leave that sample out", subject)
        yield checked


def _stack(array: Array, info: TensorInfo) -> Array:
    """The array's samples along a new first axis. One that does not fit is left for the checks."""
    shape = tuple(size or 0 for size in info.shape)
    if array.ndim and array.shape[1:] == shape:
        return array
    is_batch = len(shape) > 1 and array.ndim and array.shape[1:] == shape[1:]
    if all(shape) and ((is_batch and len(array) % shape[0] == 0) or (1, *array.shape) == shape):
        return array.reshape(-1, *shape)
    return array[None]
