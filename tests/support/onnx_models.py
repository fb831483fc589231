"""Small ONNX models from text, and ONNX Runtime as their reference."""

import numpy as np
import onnxruntime
from onnx import numpy_helper, parser

from ulna.rewrite import prepare

onnxruntime.disable_telemetry_events()


def model(text, opset=17, **weights):
    """A model from a graph in ONNX's syntax, which starts at its list of inputs."""
    imports = f'["": {opset}, "com.microsoft": 1, "local": 1]'
    proto = parser.parse_model(f"<ir_version: 10, opset_import: {imports}> main {text}")
    for name, array in weights.items():
        proto.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return proto


def peer(source, inputs, optimise=True):
    """ONNX Runtime's results, by its integer kernels that do not saturate."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.add_session_config_entry("session.x64quantprecision", "1")
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(source, options)
    names = (info.name for info in session.get_inputs())
    return session.run(None, dict(zip(names, inputs, strict=True)))


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(np.float32)


def integers(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def samples(graph):
    """An array for each of a graph's inputs, which have fixed shapes."""
    return [
        floats(*x.shape, seed=seed).astype(x.dtype)
        if x.element.is_float
        else integers(x.dtype, *x.shape, seed=seed)
        for seed, x in enumerate(graph.inputs)
    ]


def prepared_ops(graph, inputs):
    return [node.op.name for node in prepare(graph, [x.shape for x in inputs]).nodes]
