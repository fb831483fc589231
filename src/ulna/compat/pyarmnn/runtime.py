"""`IRuntime`, which holds compiled networks and runs them into the caller's buffers."""

# ruff: noqa: N802, N803

import itertools
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np

from ulna.backends import Timing
from ulna.compat.pyarmnn.ends import End
from ulna.compat.pyarmnn.errors import as_runtime_error, expect, warn
from ulna.compat.pyarmnn.optimize import IOptimizedNetwork
from ulna.compat.pyarmnn.options import CreationOptions, IDeviceSpec, INetworkProperties
from ulna.compat.pyarmnn.profiler import IProfiler
from ulna.compat.pyarmnn.tensor_info import TensorInfo
from ulna.compat.pyarmnn.tensors import ConstTensor, Tensor
from ulna.graph import Array
from ulna.runtime.network import Network


class _Loaded:
    def __init__(self, optimized: IOptimizedNetwork) -> None:
        self.optimized, self.ends, self.profiler = optimized, optimized._bound, IProfiler()
        self.lock = threading.Lock()
        self.steps: list[tuple[str, Timing]] = []

    @cached_property
    def timed(self) -> Network:
        """The network again, reporting its steps, which a run without the profiler is spared."""
        return self.optimized._compile(
            lambda name, steps: self.steps.extend((name, each) for each in steps)
        )

    def run(self, inputs: Any, outputs: Any) -> None:
        is_profiled, has_state = self.profiler.IsProfilingEnabled(), self.ends.graph.state
        with self.lock if is_profiled or has_state else nullcontext():
            network = self.timed if is_profiled else self.optimized._network
            moments = [perf_counter()]
            arrays = _arrays(inputs, ConstTensor, self.ends.inputs, "input")
            if len(inputs) != len(arrays):
                raise RuntimeError(f"got {len(inputs)} inputs, but the network has {len(arrays)}")
            moments.append(perf_counter())
            buffers = _arrays(outputs, Tensor, self.ends.outputs, "output")
            # A program may feed the last run's outputs back, as an LSTM's state.
            arrays = [
                array.copy() if any(np.may_share_memory(array, each) for each in buffers) else array
                for array in arrays
            ]
            if has_state:
                network.reset_state()
            moments.append(perf_counter())
            network.run(*arrays, out=buffers)
            if is_profiled:
                self.profiler._record([*moments, perf_counter()], self.steps)
                self.steps = []


def _arrays(tensors: Any, kind: type[Any], ends: Sequence[End], side: str) -> list[Array]:
    """The tensors' memory, in the order and the shapes of the network's ends."""
    try:
        by_id = dict(tensors)
    except (TypeError, ValueError) as error:
        raise TypeError(f"the {side}s must be a list of (binding id, {kind.__name__})") from error
    arrays = []
    for end in ends:
        number, value = end.id, end.value
        if number not in by_id:
            raise RuntimeError(f"no tensor was given for {side} {end.name!r}, whose id is {number}")
        array = expect(by_id[number], kind, f"an {side}").get_memory_area()
        if array is None or (array.size, array.dtype) != (value.size, value.dtype):
            raise RuntimeError(
                f"{side} {end.name!r} has {value.size} entries of {value.dtype}, but got "
                f"{by_id[number]}; make the tensor from the network's TensorInfo"
            )
        arrays.append(array.reshape(value.shape))
    return arrays


class IRuntime:
    def __init__(self, options: CreationOptions) -> None:
        expect(options, CreationOptions, "the options")
        if options.m_DynamicBackendsPath:
            warn("m_DynamicBackendsPath has no effect; Ulna's backends are Python packages")
        if options.m_ProfilingOptions.m_EnableProfiling:
            warn("external profiling has no effect; use GetProfiler, or `ulna profile --trace`")
        self._networks: dict[int, _Loaded] = {}
        self._ids = itertools.count()

    def GetDeviceSpec(self) -> IDeviceSpec:
        return IDeviceSpec()

    def LoadNetwork(
        self, network: IOptimizedNetwork, networkProperties: INetworkProperties | None = None
    ) -> tuple[int, str]:
        """Take over a network. Gives its id, and an empty message."""
        properties = networkProperties or INetworkProperties()
        expect(properties, INetworkProperties, "the properties")
        if expect(network, IOptimizedNetwork, "the network")._is_loaded:
            raise RuntimeError("this network has been loaded already; call Optimize again")
        network._is_loaded, number = True, next(self._ids)
        self._networks[number] = _Loaded(network)
        self.GetProfiler(number).EnableProfiling(properties.m_ProfilingEnabled)
        return number, ""

    def UnloadNetwork(self, networkId: int) -> None:
        self._find(networkId)
        del self._networks[networkId]

    def EnqueueWorkload(
        self,
        networkId: int,
        inputTensors: Sequence[tuple[int, ConstTensor]],
        outputTensors: Sequence[tuple[int, Tensor]],
    ) -> None:
        """Run the network, and return when the outputs are filled. Many threads may call it."""
        with as_runtime_error():
            self._find(networkId).run(inputTensors, outputTensors)

    def GetInputTensorInfo(self, networkId: int, layerId: int) -> TensorInfo:
        return _described(self._find(networkId).ends.inputs, layerId, "input")

    def GetOutputTensorInfo(self, networkId: int, layerId: int) -> TensorInfo:
        return _described(self._find(networkId).ends.outputs, layerId, "output")

    def GetProfiler(self, networkId: int) -> IProfiler:
        return self._find(networkId).profiler

    def _find(self, number: int) -> _Loaded:
        if number not in self._networks:
            raise RuntimeError(f"no network with the id {number!r} is loaded")
        return self._networks[number]


def _described(ends: Sequence[End], number: int, side: str) -> TensorInfo:
    by_id = {end.id: end for end in ends}
    if number not in by_id:
        raise RuntimeError(f"no {side} has the id {number!r}; the ids are {list(by_id)}")
    return by_id[number].binding()[1]
