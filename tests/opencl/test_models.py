"""Real models on GpuAcc give the results of CpuRef, which other tests hold to its peers."""

import json

import numpy as np
import pytest

import ulna
from support import needs
from support.numbers import assert_matches
from support.opencl import EVERYTHING, PHONE, gpu_acc

SMALL = ["tflite/kws_int8.tflite", "tflite/lstm_mnist_f32.tflite", "onnx/mnist_f32.onnx"]
CORPUS = needs.ROOT.parent / "shared" / "models"
ALL = sorted(
    f"{path.parent.name}/{path.name}"
    for path in [*CORPUS.glob("*/*.tflite"), *CORPUS.glob("*/*.onnx")]
)


def noise(info, random):
    """An input in the range that such models take."""
    shape = [1 if size is None else size for size in info.shape]
    if info.name == "sr":  # Silero VAD's sample rate.
        return np.full(shape, 16000, info.dtype)
    if info.dtype.kind == "f":
        return random.uniform(0, 1, shape).astype(info.dtype)
    whole = np.iinfo(info.dtype)
    return random.integers(whole.min, whole.max, shape, info.dtype)


def compile_both(name, backend, **options):
    path = needs.shared("models", name)
    known = json.loads(needs.shared("models", "shapes.json").read_text())
    shapes = known.get(path.name)
    ours = ulna.load(path, [backend, "CpuRef"], shapes=shapes, **options)
    random = np.random.default_rng(0)
    inputs = [noise(info, random) for info in ours.inputs]
    return ours, ulna.load(path, "CpuRef", shapes=shapes), inputs


@pytest.mark.parametrize("name", ALL if EVERYTHING else SMALL)
def test_matches_reference_with_hardly_a_layer_left(name):
    ours, reference, inputs = compile_both(name, gpu_acc())
    for _ in range(2):  # The second run has state, and memory that is no longer zeros.
        assert_matches(ours.run(*inputs), reference.run(*inputs))
    fallen = [record for record in ours.placement if record.backend != "GpuAcc"]
    assert len(fallen) <= max(len(ours.placement) // 50, 1), fallen
    assert not any("it failed" in record.refusals["GpuAcc"] for record in fallen), fallen


def test_a_phone_keeps_a_float_model_near_in_halves():
    ours, reference, inputs = compile_both("onnx/mnist_f32.onnx", gpu_acc(**PHONE), fp16=True)
    (got,), (expected,) = ours.run(*inputs), reference.run(*inputs)
    assert 1e-6 < np.abs(got - expected).max() / np.abs(expected).max() < 1e-2
