"""Programs that parse models, and that probe the rest of the interface."""

import copy
import json
import re

import numpy as np

from support.pyarmnn.net import Net, load


def _parsed(ann, path):
    parser = ann.ITfLiteParser()
    network = parser.CreateNetworkFromBinaryFile(path)
    graph = parser.GetSubgraphCount() - 1
    names = parser.GetSubgraphInputTensorNames(graph), parser.GetSubgraphOutputTensorNames(graph)
    inputs = [parser.GetNetworkInputBindingInfo(graph, name) for name in names[0]]
    outputs = [parser.GetNetworkOutputBindingInfo(graph, name) for name in names[1]]
    return parser, network, names, inputs, outputs


def _type(ann, info):
    """The numbers of the data types differ between releases."""
    names = [name for name in dir(ann) if name.startswith("DataType_")]
    return next(name for name in names if getattr(ann, name) == info.GetDataType())


def bindings(ann, path):
    _, _, names, inputs, outputs = _parsed(ann, path)
    return names, [
        (number, tuple(info.GetShape()), _type(ann, info), str(info).partition(",")[2])
        for number, info in inputs + outputs
    ]


def _tensors(ann, inputs, outputs):
    random, arrays = np.random.default_rng(0), []
    for _, info in inputs:
        dtype = ann.Tensor(info).get_memory_area().dtype
        high = 1 if dtype.kind == "f" else 100
        arrays.append(random.uniform(0, high, tuple(info.GetShape())).astype(dtype))
    return ann.make_input_tensors(inputs, arrays), ann.make_output_tensors(outputs)


def classify(ann, path):
    _parser, network, _, *ends = _parsed(ann, path)
    (runtime, number), (inputs, outputs) = load(ann, network), _tensors(ann, *ends)
    views = ann.workload_tensors_to_ndarray(outputs)  # Taken first, so the run must fill them.
    runtime.EnqueueWorkload(number, inputs, outputs)
    return [view.copy() for view in views]


def profile(ann, path):
    """The outline of the profiler's JSON after two profiled runs of three."""
    _parser, network, _, *ends = _parsed(ann, path)
    (runtime, number), tensors = load(ann, network), _tensors(ann, *ends)
    profiler = runtime.GetProfiler(number)
    outlines = [profiler.IsProfilingEnabled(), json.loads(profiler.as_json())]
    for enabled in False, True, True:
        profiler.EnableProfiling(enabled)
        runtime.EnqueueWorkload(number, *tensors)

    def outline(event):
        if event["type"] == "Measurement":
            return len(event["raw"]), event["unit"]
        # The workloads differ, but each has the same form.
        names = {name: re.sub(r".*Workload_Execute|_#\d+", "", name) for name in event}
        kept = [name for name in names if re.match("Wall|Prepare|Execute|.*Workload_Ex", name)]
        return {names[name]: outline(event[name]) for name in kept}

    whole = json.loads(profiler.as_json())["ArmNN"]["inference_measurements_#1"]
    return [*outlines, list(whole), outline(whole), profiler.event_log().splitlines()[0]]


def surface(ann):
    """The members of each class, the descriptors' defaults and the constants."""
    found = {}
    for name in dir(ann):
        thing = getattr(ann, name)
        if re.fullmatch("[A-Z][A-Za-z]+_[A-Z]\\w+", name) and isinstance(thing, int):
            found[name] = thing
        elif isinstance(thing, type):
            made = (
                thing()
                if re.search("(Descriptor|Params|Options|Properties)$", name)
                and name != "BackendOptions"
                else None
            )
            for member in dir(thing if made is None else made):
                if re.match("m_|[A-Z]|get_|as_|event_", member):
                    value = getattr(made, member, None) if member[:2] == "m_" else None
                    found[f"{name}.{member}"] = (
                        value if isinstance(value, int | float | list | str) else None
                    )
        if callable(thing) and name not in ("obj", "__check_version"):
            found[name] = None
    return found


#: Expressions that give the same value, or raise the same type of exception.
PROBES = """
str(ann.TensorShape((1, 2))), list(shape), shape.GetNumElements(), shape[1]
shape[2]
shape[-1]
shape.__setitem__(0, 7), tuple(shape)
ann.TensorShape([1, 2])
ann.TensorShape(())
ann.TensorShape((1,) * 6)
str(ann.TensorInfo()), str(info), info.GetNumBytes(), info.GetQuantizationScale()
str(ann.TensorInfo(info)), info.IsTypeSpaceMatch(ann.TensorInfo(shape, 2, 0.2, 3))
ann.TensorInfo((1, 2), 1)
info.SetShape(ann.TensorShape((5,))), info.SetDataType(1), str(info), info.IsQuantized()
str(ann.Tensor(info)), ann.Tensor(info).get_memory_area().shape, ann.Tensor().get_memory_area()
str(copy.copy(ann.ConstTensor(info, data))), data.flags.writeable
ann.ConstTensor(info, data).get_memory_area() is data
ann.ConstTensor(info, data.astype(np.float32))
ann.ConstTensor(info, data[:1])
ann.ConstTensor(info, data.tolist())
ann.ConstTensor(info)
ann.Tensor(ann.TensorInfo(shape, ann.DataType_Boolean))
ann.Tensor(3)
ann.make_input_tensors(ends[0], [])
[ann.quantize(x, 0.5, 3, kind) for x in (1.25, -1.25, 1e6) for kind in ("uint8", "int8", "int16")]
ann.quantize(1, 1, 0, "float")
ann.dequantize(3, 0.1, 1, "int8")
ann.dequantize(300, 0.1, 1, "uint8")
parser.GetSubgraphInputTensorNames(1)
parser.GetNetworkInputBindingInfo(0, "absent")
parser.CreateNetworkFromBinaryFile("absent.tflite")
parser.CreateNetworkFromBinaryFile(__file__)
parser.CreateNetworkFromBinaryFile(3)
ann.ITfLiteParser().GetSubgraphInputTensorNames(0)
number, runtime.EnqueueWorkload(number, inputs, outputs), runtime.UnloadNetwork(number)
runtime.EnqueueWorkload(number, [], outputs)
runtime.EnqueueWorkload(number, inputs, [])
runtime.EnqueueWorkload(number, [(5, inputs[0][1])], outputs)
runtime.EnqueueWorkload(number, [1], outputs)
str(runtime.GetInputTensorInfo(number, inputs[0][0]))
runtime.GetInputTensorInfo(number, 77)
runtime.GetProfiler(9)
runtime.UnloadNetwork(9)
"CpuRef" in map(str, runtime.GetDeviceSpec().GetSupportedBackends())
str(runtime.GetDeviceSpec()).startswith("IDeviceSpec { supportedBackends: [")
ann.Optimize(network, ["CpuRef"], runtime.GetDeviceSpec())
ann.Optimize(network, [ann.BackendId("No"), ann.BackendId("CpuRef")], runtime.GetDeviceSpec())[1]
load(ann, network, [])
load(ann, network, ["Absent"])
ann.BackendId("CpuRef").IsCpuRef(), ann.BackendId("x").Get(), str(ann.BackendId("x"))
ann.BackendId(3)
ann.INetworkProperties(True, False).m_ImportEnabled, ann.INetworkProperties().m_ExportEnabled
first.GetName(), last.GetName(), last.GetInputSlot(0).GetConnection(), slot.IsTensorInfoSet()
slot.Connect(last.GetInputSlot(0)), len(slot), slot.GetOwningLayerGuid() == first.GetGuid()
slot.Connect(last.GetInputSlot(0)), slot.Disconnect(slot[0]), slot.GetNumConnections()
slot[3]
slot.GetConnection(3)
empty.AddInputLayer(0)
empty.AddInputLayer("x")
empty.AddActivationLayer(ann.SoftmaxDescriptor())
empty.AddSoftmaxLayer(softmaxDescriptor=ann.SoftmaxDescriptor(), name="x").GetName()
empty.AddStandInLayer(ann.StandInDescriptor(3, 2), "x").GetNumInputSlots()
empty.AddSwitchLayer().GetNumOutputSlots(), empty.AddMergeLayer().GetNumInputSlots()
net.run(net.add("Floor", [net.input((2, 3))], (2, 4)))
setattr(ann.Convolution2dDescriptor(), "m_StrideX", -1)
setattr(ann.Convolution2dDescriptor(), "m_StrideX", 1.5)
ann.PadDescriptor([(1, 2)], 3).m_PadList, ann.FillDescriptor(0.1).m_Value
ann.MeanDescriptor([1], True) == ann.MeanDescriptor([1], True)
ann.GatherDescriptor(1) == ann.GatherDescriptor()
ann.PermutationVector((1, 2, 0)).IsInverse(ann.PermutationVector((2, 0, 1)))
ann.PermutationVector((0, 0))
ann.PermutationVector([0, 1])
ann.CreateDescriptorForConcatenation([shape, shape], 1).GetViewOrigin(1)
ann.CreateDescriptorForConcatenation([shape, ann.TensorShape((3, 4))], 0)
ann.ConcatDescriptor(2, 2).SetViewOriginCoord(5, 0, 1)
ann.SplitterDescriptor(2, 2).GetViewSizes(0), ann.SplitterDescriptor(3).GetOrigins().GetNumViews()
[(sliced.GetStartForAxis(shape, axis), sliced.GetStopForAxis(shape, axis, 1)) for axis in (0, 1)]
""".strip().splitlines()


def probe(ann, path, expression):
    shape, empty = ann.TensorShape((2, 3)), ann.INetwork()
    first, last = empty.AddInputLayer(0), empty.AddOutputLayer(0, "last")
    names = {
        "ann": ann,
        "np": np,
        "copy": copy,
        "load": load,
        "net": Net(ann),
        "__file__": __file__,
    }
    names |= {"shape": shape, "info": ann.TensorInfo(shape, ann.DataType_QAsymmU8, 0.1, 3)}
    names |= {"empty": empty, "first": first, "last": last, "slot": first.GetOutputSlot(0)}
    names |= {"data": np.ones((2, 3), np.uint8)}
    names["sliced"] = ann.StridedSliceDescriptor([-1, 5], [9, -9], [1, -1])
    if re.search("parser|network|runtime|ends", expression):
        parser, network, _, *ends = _parsed(ann, path)
        (runtime, number), (inputs, outputs) = load(ann, network, ["CpuRef"]), _tensors(ann, *ends)
        names |= {"parser": parser, "network": network, "runtime": runtime, "number": number}
        names |= {"ends": ends, "inputs": inputs, "outputs": outputs}
    try:
        return eval(expression, names)
    except Exception as error:
        assert not isinstance(error, NameError | AttributeError), error
        return type(error).__name__
