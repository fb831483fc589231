"""The engines that are timed, each as a function that makes its Python call once."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np

Inference = Callable[[], object]


def ulna_inference(model: Path, inputs: list[np.ndarray], threads: int) -> Inference:
    import ulna

    network = ulna.load(model, threads=threads)
    return lambda: network.run(*inputs)


def litert_inference(model: Path, inputs: list[np.ndarray], threads: int) -> Inference:
    from ai_edge_litert.interpreter import Interpreter

    with warnings.catch_warnings(action="ignore"):
        engine = Interpreter(str(model), num_threads=threads)
    engine.allocate_tensors()
    sources = [detail["index"] for detail in engine.get_input_details()]
    results = [detail["index"] for detail in engine.get_output_details()]

    def run() -> object:
        for index, array in zip(sources, inputs, strict=True):
            engine.set_tensor(index, array)
        engine.invoke()
        return [engine.get_tensor(index) for index in results]

    return run


def openvino_inference(model: Path, inputs: list[np.ndarray], threads: int) -> Inference:
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    import openvino

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_CPU_PINNING": False,  # It would pin the thread that the other engines use too.
    }
    request = openvino.Core().compile_model(str(model), "CPU", settings).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True)


ENGINES = {"Ulna": ulna_inference, "LiteRT": litert_inference, "OpenVINO": openvino_inference}
