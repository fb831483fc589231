"""PyArmNN's interface on Ulna: `import ulna.compat.pyarmnn as ann`."""

# ruff: noqa: N802

from ulna.compat.pyarmnn import constants, descriptors
from ulna.compat.pyarmnn.descriptors import CreateDescriptorForConcatenation
from ulna.compat.pyarmnn.fields import PermutationVector
from ulna.compat.pyarmnn.network import INetwork
from ulna.compat.pyarmnn.optimize import IOptimizedNetwork, Optimize
from ulna.compat.pyarmnn.options import (
    BackendId,
    BackendOption,
    BackendOptions,
    CreationOptions,
    IDeviceSpec,
    INetworkProperties,
    OptimizerOptions,
    TfLiteParserOptions,
)
from ulna.compat.pyarmnn.parsers import IDeserializer, IOnnxParser, ITfLiteParser
from ulna.compat.pyarmnn.profiler import IProfiler, ProfilerData, get_profiling_data
from ulna.compat.pyarmnn.runtime import IRuntime
from ulna.compat.pyarmnn.slots import IConnectableLayer, IInputSlot, IOutputSlot
from ulna.compat.pyarmnn.tensor_info import TensorInfo, TensorShape
from ulna.compat.pyarmnn.tensors import (
    ConstTensor,
    Tensor,
    dequantize,
    make_input_tensors,
    make_output_tensors,
    quantize,
    workload_tensors_to_ndarray,
)

#: The ABI version of Arm NN 24.05, whose layers and defaults this follows.
ARMNN_VERSION = __version__ = __arm_ml_version__ = "33.1.0"


def GetVersion() -> str:
    return ARMNN_VERSION


def GetMajorVersion() -> str:
    return ARMNN_VERSION.split(".")[0]


def GetMinorVersion() -> str:
    return ARMNN_VERSION.split(".")[1]


globals().update(constants.CONSTANTS, **descriptors.CLASSES)

__all__ = [
    "ARMNN_VERSION",
    "BackendId",
    "BackendOption",
    "BackendOptions",
    "ConstTensor",
    "CreateDescriptorForConcatenation",
    "CreationOptions",
    "GetMajorVersion",
    "GetMinorVersion",
    "GetVersion",
    "IConnectableLayer",
    "IDeserializer",
    "IDeviceSpec",
    "IInputSlot",
    "INetwork",
    "INetworkProperties",
    "IOnnxParser",
    "IOptimizedNetwork",
    "IOutputSlot",
    "IProfiler",
    "IRuntime",
    "ITfLiteParser",
    "Optimize",
    "OptimizerOptions",
    "PermutationVector",
    "ProfilerData",
    "Tensor",
    "TensorInfo",
    "TensorShape",
    "TfLiteParserOptions",
    "dequantize",
    "get_profiling_data",
    "make_input_tensors",
    "make_output_tensors",
    "quantize",
    "workload_tensors_to_ndarray",
]
__all__ += [*constants.CONSTANTS, *descriptors.CLASSES]
