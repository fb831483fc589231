"""A compiled network, and `compile`, which makes one."""

import operator
import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any
from weakref import WeakSet

from numpy.typing import ArrayLike

from ulna.backends import Backend, Options, forking, registry
from ulna.backends.cores import default_threads
from ulna.graph import (
    Array,
    Graph,
    InputError,
    LimitError,
    ModelError,
    Shape,
    out_of_memory,
    show_shape,
    suggest,
)
from ulna.runtime.batching import Specialisation, specialise
from ulna.runtime.debugging import Observer, refuse_nan, with_names
from ulna.runtime.executable import Compiler, Runner, compiling
from ulna.runtime.inputs import accepted, arrange, checked_shapes
from ulna.runtime.outputs import run_into
from ulna.runtime.partition import Placement, Preferences
from ulna.runtime.remainder import KEPT_SPECIALISATIONS
from ulna.runtime.timing import Listener

_signature = operator.attrgetter("shape", "dtype", "__class__")


class Network:
    """A model that is ready to run. `ulna.load` and `ulna.compile` make one.

    It pickles with its current state, and compiles again for the machine that unpickles it.
    """

    def __init__(
        self, graph: Graph, compiler: Compiler, shapes: Mapping[str, Shape], asked: dict[str, Any]
    ) -> None:
        #: The arguments of `compile` that cannot be told from what it made of them.
        self._asked = asked
        self._graph, self._compiler, self._shapes = graph, compiler, shapes
        self._lock = threading.RLock()
        _networks.add(self)
        self._specialisations: dict[tuple[Shape, ...], Specialisation] = {}
        #: What runs each kind of arguments that has passed the checks, to skip them next time.
        self._checked: dict[Hashable, Specialisation] = {}
        self.reset_state()

        #: The model's inputs, in the order that `run` takes them.
        self.inputs = tuple(
            replace(value.info, shape=shapes.get(value.name, value.info.shape))
            for value in graph.inputs
        )
        #: The model's outputs, in the order that `run` returns them.
        self.outputs = tuple(value.info for value in graph.outputs)
        self._accepted = accepted(graph, shapes)
        first = [shapes.get(value.name, value.known_shape) for value in graph.inputs]
        known = tuple(shape for shape in first if shape is not None)
        if len(known) == len(first):
            found = self._specialisation(known).output_shapes
            if all(None not in info.shape for info in self.inputs):
                self.outputs = tuple(
                    info if shape is None else replace(info, shape=shape)
                    for info, shape in zip(self.outputs, found, strict=True)
                )

    @property
    def placement(self) -> tuple[Placement, ...]:
        """Where each layer runs, in the model's order, but for those that were folded away.

        Layers whose shapes wait for the first `run` are listed after it.
        """
        placed = self._compiler.placement
        return tuple(placed[layer] for layer in sorted(placed, key=lambda layer: layer.position))

    def run(
        self,
        *inputs: ArrayLike | Mapping[str, ArrayLike],
        out: Sequence[Array] | Mapping[str, Array] | Array | None = None,
    ) -> list[Array]:
        """Run on arrays in the order of `inputs`, or on one mapping from their names.

        Returns new arrays in the order of `outputs`, or those of `out`, which it fills. Arrays may
        have any strides and any batch size, but must have the model's types. Many threads may call
        this at once.
        """
        arrays: Any = inputs
        try:
            chosen = self._checked[tuple(map(_signature, arrays))]
        except (KeyError, AttributeError, TypeError):
            chosen = None
        if chosen is None:
            arrays, chosen = self._check(inputs)
        try:
            if out is None:
                return chosen.run(arrays, ())
            return run_into(chosen, arrays, out, self.outputs)
        except LimitError:
            raise
        except MemoryError as error:
            raise out_of_memory() from error
        except ModelError as error:  # The graph was sound, so these values are what does not fit.
            raise InputError(error.cause, "check the inputs' values", error.subject) from error

    def reset_state(self) -> None:
        """Put the model's variables and recurrent state back to how they started."""
        with self._lock:
            self._state = [state.initial for state in self._graph.state]

    def _check(self, arguments: Sequence[Any]) -> tuple[list[Array], Specialisation]:
        arrays = arrange(arguments, self._accepted)
        signature = tuple(map(_signature, arrays))
        if (chosen := self._checked.get(signature)) is None:
            with self._lock:
                chosen = self._specialisation(tuple(array.shape for array in arrays))
                chosen = self._checked[signature] = replace(
                    chosen, run=self._with_state(chosen.run)
                )
        return arrays, chosen

    def _with_state(self, runner: Runner) -> Runner:
        count = len(self.outputs)

        def run(arrays: Sequence[Array], buffers: Sequence[Array]) -> list[Array]:
            with self._lock:
                results = runner([*arrays, *self._state], buffers)
                self._state = results[count:]
            return results[:count]

        return run if self._graph.state else runner

    def _specialisation(self, shapes: tuple[Shape, ...]) -> Specialisation:
        kept = self._specialisations
        if shapes not in kept:
            try:
                with compiling():
                    kept[shapes] = specialise(self._graph, shapes, self._compiler)
            except LimitError:
                raise
            except MemoryError as error:
                raise out_of_memory() from error
            except ModelError as error:
                if shapes == tuple(value.known_shape for value in self._graph.inputs):
                    raise
                pairs = zip(self.inputs, shapes, strict=True)
                given = ", ".join(f"{info.name!r} {show_shape(shape)}" for info, shape in pairs)
                remedy = f"the model cannot take {given}"
                raise InputError(error.cause, remedy, error.subject) from error
            if len(kept) > KEPT_SPECIALISATIONS:
                del kept[next(iter(kept))]
                self._checked = {}
        return kept[shapes]

    def __reduce__(self) -> tuple[Any, ...]:
        graph, arguments = arguments_of(self)
        arguments |= self._asked | {"backends": list(map(_portable, arguments["backends"]))}
        return _arrive, (replace(graph, unused=(), signatures={}), arguments, self._state)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, infos)) for infos in (self.inputs, self.outputs))
        return f"<Network from {inputs} to {outputs}>"


_networks = WeakSet[Network]()


def _unlock_networks() -> None:
    """A run that another thread was making has changed nothing yet, and will never end."""
    for network in _networks:
        network._lock = threading.RLock()


forking.in_child(_unlock_networks)


def _portable(backend: Backend) -> str | Backend:
    """An installed backend travels by name, as it was set up for this machine."""
    kind = type(backend)
    is_installed = f"{kind.__module__}:{kind.__name__}" in registry.installed().values()
    return backend.name if is_installed or kind is registry.Absent else backend


def _arrive(graph: Graph, arguments: dict[str, Any], state: list[Array]) -> Network:
    network = compile(graph, **arguments)
    network._state = state
    return network


def compile(
    graph: Graph,
    backends: str | Sequence[str | Backend] = registry.DEFAULT,
    *,
    threads: int | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    signature: str | None = None,
    outputs: str | Sequence[str] | None = None,
    optimize: bool = True,
    fp16: bool = False,
    fast_math: bool = False,
    pin: Mapping[str, str] | None = None,
    debug: Observer | None = None,
    stop_at_nan: bool = False,
    timing: Listener | None = None,
) -> Network:
    """Compile a graph for this machine.

    Args:
        graph: From `ulna.read` or a `ulna.Builder`.
        backends: Names or backends, in order of preference. A layer goes to the first that can
            run it.
        threads: By default, the cores that this process may use, up to 4.
        shapes: Input shapes by name, in place of the model's.
        signature: The model's entry point to run, whose names its inputs and outputs then have.
        outputs: Names of tensors to return in place of the model's outputs.
        optimize: `False` skips the rewrites, so that they can be checked.
        fp16: Store inner float tensors as halves, which GpuAcc does.
        fast_math: Allow coarser float arithmetic.
        pin: The backend that each named layer must run on.
        debug: Called in each run with every layer, its output's `TensorInfo` and that output.
        stop_at_nan: Raise `InputError` naming the first layer whose output has a NaN.
        timing: Called in each run with a backend's name and the `Timing` of each step that it ran.
    """
    if not isinstance(graph, Graph):
        raise ModelError(f"compile takes a graph, not {type(graph).__name__}", "use ulna.load")
    graph = entry_point(graph, signature, outputs)
    if threads is not None and not (isinstance(threads, Integral) and 1 <= threads <= 256):
        raise InputError(f"cannot run on {threads!r} threads", "choose from 1 to 256")
    for argument, callback in ("debug", debug), ("timing", timing):
        if callback is not None and not callable(callback):
            raise InputError(f"{argument} takes a function, not {type(callback).__name__}")
    layers = [layer.name for layer in graph.layers] if pin else []
    for name in pin or ():
        if name not in layers:
            raise InputError(f"the model has no layer {name!r} to pin", suggest(name, layers))
    with forking.COMPILING:  # Starting a backend imports it.
        chosen = registry.choose(backends)
        pinned = {layer: registry.find(name, chosen) for layer, name in (pin or {}).items()}
    options = Options(int(threads or default_threads()), bool(fp16), bool(fast_math))
    wanted = Preferences(chosen, pinned, options, timing)
    observers = [each for each in (debug, refuse_nan if stop_at_nan else None) if each is not None]
    graph = with_names(graph) if observers else graph
    asked = {"threads": threads, "debug": debug, "stop_at_nan": stop_at_nan, "timing": timing}
    compiler = Compiler(wanted, optimize, observers)
    return Network(graph, compiler, checked_shapes(graph, shapes or {}), asked)


def entry_point(
    graph: Graph, signature: str | None, outputs: str | Sequence[str] | None = None
) -> Graph:
    """The graph of a named signature, or else the model's main one, cut down to `outputs`."""
    if signature is not None:
        if signature not in list(graph.signatures):
            remedy = suggest(signature, graph.signatures)
            raise InputError(f"the model has no signature {signature!r}", remedy)
        graph = graph.signatures[signature]
    if outputs is None:
        return graph
    return graph.cut([outputs] if isinstance(outputs, str) else outputs)


def hand_over_state(old: Network, new: Network) -> None:
    """Let a network of the same graph go on from where another has got to."""
    new._state = old._state


def arguments_of(network: Network) -> tuple[Graph, dict[str, Any]]:
    """The graph and the further arguments from which `compile` makes the same network again."""
    wanted = network._compiler.wanted
    return network._graph, {
        "backends": wanted.backends,
        "threads": wanted.options.threads,
        "shapes": network._shapes,
        "optimize": network._compiler.optimize,
        "fp16": wanted.options.fp16,
        "fast_math": wanted.options.fast_math,
        "pin": {layer: backend.name for layer, backend in wanted.pins.items()},
    }
