"""Chooses how to run inputs of given shapes: whole, in groups of samples, or one by one."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ulna.graph import Array, Graph, InputError, ModelError, OpenShape, Shape
from ulna.rewrite.batch import rebatch
from ulna.runtime.executable import Compiler, Runner

#: A batch runs in groups whose largest tensor is about this size, which a core's cache can hold.
GROUP_BYTES = 1 << 20


@dataclass(frozen=True)
class Specialisation:
    run: Runner
    #: `None` where the shape depends on the data.
    output_shapes: Sequence[Shape | None]


def specialise(graph: Graph, shapes: Sequence[Shape], compiler: Compiler) -> Specialisation:
    """Compile `graph` for inputs of these shapes."""
    pairs = list(zip(graph.inputs, shapes, strict=True))
    places = [
        place
        for place, (value, shape) in enumerate(pairs)
        if len(shape) > 1 and value.known_shape and shape[0] != value.known_shape[0]
    ]
    batches = {(graph.inputs[place].shape[0], shapes[place][0]) for place in places}
    if len(batches) != 1:
        return _whole(compiler.prepare(graph, shapes), compiler)
    ((stored, batch),) = batches
    if all(graph.inputs[place].info.shape[0] is None for place in places):
        # The file says what an open axis means, unless a layer has the stored size baked in.
        with suppress(ModelError):
            prepared = compiler.prepare(graph, shapes)
            promises = zip(graph.outputs, prepared.outputs, strict=True)
            if all(_keeps(old.declared_shape, new.known_shape) for old, new in promises):
                return _grouped(prepared, places, compiler)
    base = [
        (stored, *shape[1:]) if place in places else shape for place, shape in enumerate(shapes)
    ]
    prepared = compiler.prepare(graph, base)
    try:
        return _grouped(rebatch(prepared, places, batch), places, compiler)
    except InputError as error:
        outputs = [value.known_shape or () for value in prepared.outputs]
        if stored != 1 or not batch or graph.state or any(shape[:1] != (1,) for shape in outputs):
            error.remedy = f"the model takes a batch of {stored}, not {batch}"
            raise
        run = _in_turn([(1, compiler.compile(prepared))] * batch, places)
        return Specialisation(run, [(batch, *shape[1:]) for shape in outputs])


def _keeps(promise: OpenShape | None, shape: Shape | None) -> bool:
    if promise is None or shape is None:
        return True
    sizes = zip(promise, shape, strict=False)
    return len(promise) == len(shape) and all(old in (None, new) for old, new in sizes)


def _whole(prepared: Graph, compiler: Compiler) -> Specialisation:
    shapes = [value.known_shape for value in prepared.outputs]
    return Specialisation(compiler.compile(prepared), shapes)


def _grouped(prepared: Graph, places: list[int], compiler: Compiler) -> Specialisation:
    batch = prepared.inputs[places[0]].shape[0]
    values = [*prepared.inputs, *(node.output for node in prepared.nodes if node.is_determined)]
    largest = max(value.size * value.dtype.itemsize for value in values)
    group = max(GROUP_BYTES * batch // max(largest, 1), 1)
    if batch <= group:
        return _whole(prepared, compiler)
    sizes = [min(group, batch - start) for start in range(0, batch, group)]
    try:
        graphs = {size: rebatch(prepared, places, size) for size in set(sizes)}
    except InputError:
        return _whole(prepared, compiler)
    runners = {size: compiler.compile(graph) for size, graph in graphs.items()}
    run = _in_turn([(size, runners[size]) for size in sizes], places)
    return Specialisation(run, [value.shape for value in prepared.outputs])


def _in_turn(groups: Sequence[tuple[int, Runner]], places: list[int]) -> Runner:
    """Run consecutive groups of samples, each of a size and by a runner, and join the results."""

    def run(arrays: Sequence[Array]) -> list[Array]:
        results, start = [], 0
        for size, runner in groups:
            group = list(arrays)
            for place in places:
                group[place] = arrays[place][start : start + size]
            results.append(runner(group))
            start += size
        return [np.concatenate(pieces) for pieces in zip(*results, strict=True)]

    return run
