"""Builds and runs a PyArmNN network with little ceremony."""

import numpy as np

TYPES = {"float32": "Float32", "float16": "Float16", "uint8": "QAsymmU8", "int8": "QAsymmS8"}
TYPES |= {"int16": "QSymmS16", "int32": "Signed32", "bool": "Boolean"}
#: The scale and the offset of each quantised type.
STEPS = {"uint8": (1 / 32, 120), "int8": (1 / 32, -5), "int16": (1 / 1024, 0)}


class Net:
    def __init__(self, ann, dtype="float32"):
        self.ann, self.dtype, self.network = ann, dtype, ann.INetwork()
        self.random, self.inputs = np.random.default_rng(0), []

    def info(self, shape, dtype=None, steps=None):
        dtype = dtype or self.dtype
        kind = getattr(self.ann, f"DataType_{TYPES[dtype]}")
        steps = steps or STEPS.get(dtype, ())
        return self.ann.TensorInfo(self.ann.TensorShape(shape), kind, *steps)

    def tensor(self, shape, low=-2, high=2, dtype=None, steps=None, data=None):
        dtype = dtype or self.dtype
        scale, offset = steps or STEPS.get(dtype, (1, 0))
        if data is None:
            data = self.random.uniform(low, high, shape) / scale + offset
        return self.ann.ConstTensor(self.info(shape, dtype, steps), np.array(data).astype(dtype))

    def bias(self, count):
        if self.dtype not in STEPS:
            return self.tensor((count,))
        return self.tensor((count,), dtype="int32", steps=(STEPS[self.dtype][0] ** 2, 0))

    def input(self, shape, *limits, **options):
        tensor, number = self.tensor(shape, *limits, **options), len(self.inputs)
        self.inputs.append((number, tensor))
        slot = self.network.AddInputLayer(number).GetOutputSlot(0)
        slot.SetTensorInfo(tensor.GetInfo())
        return slot

    def descriptor(self, kind, *arguments, **fields):
        made = getattr(self.ann, f"{kind}Descriptor")(*arguments)
        for name, value in fields.items():
            assert hasattr(made, f"m_{name}"), name
            setattr(
                made, f"m_{name}", getattr(self.ann, value) if isinstance(value, str) else value
            )
        return made

    def add(self, kind, sources, results, *arguments, **fields):
        """`results` is a shape, or a list of shapes and TensorInfos. Gives the output slots."""
        first = [self.descriptor(kind.replace("LogS", "S"), **fields)] if fields else []
        layer = getattr(self.network, f"Add{kind}Layer")(*first, *arguments)
        assert layer.GetNumInputSlots() == len(sources)
        for place, source in enumerate(sources):
            source.Connect(layer.GetInputSlot(place))
        slots = [layer.GetOutputSlot(place) for place in range(layer.GetNumOutputSlots())]
        for slot, info in zip(
            slots, results if isinstance(results, list) else [results], strict=True
        ):
            slot.SetTensorInfo(self.info(info) if isinstance(info, tuple) else info)
        return slots

    def finish(self, slots):
        for number, slot in enumerate(slots):
            slot.Connect(self.network.AddOutputLayer(number).GetInputSlot(0))

    def run(self, slots, backends=("CpuAcc", "CpuRef"), options=None):
        self.finish(slots)
        runtime, network = load(self.ann, self.network, backends, options)
        bindings = [(at, runtime.GetOutputTensorInfo(network, at)) for at in range(len(slots))]
        outputs = self.ann.make_output_tensors(bindings)
        runtime.EnqueueWorkload(network, self.inputs[::-1], outputs)  # They go by their ids.
        return [array.copy() for array in self.ann.workload_tensors_to_ndarray(outputs)]


def load(ann, network, backends=("GpuAcc2", "CpuAcc", "CpuRef"), options=None):
    runtime = ann.IRuntime(ann.CreationOptions())
    preferences = [ann.BackendId(name) for name in backends]
    options = options or ann.OptimizerOptions()
    optimized, _ = ann.Optimize(network, preferences, runtime.GetDeviceSpec(), options)
    return runtime, runtime.LoadNetwork(optimized)[0]
