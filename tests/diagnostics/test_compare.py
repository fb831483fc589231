"""`compare` tells a wrong layer from rounding, and from error that only accumulates."""

import sys
from dataclasses import dataclass

import numpy as np
import pytest

import ulna
from support import needs
from support.runtime import Picky, floats, layer, source
from ulna.diagnostics.distance import distance, is_far
from ulna.graph import Element, Graph, Quantization, State
from ulna.ops.elementwise import add, cos, multiply, sin
from ulna.ops.interpreter import evaluate_graph
from ulna.ops.reduction import Reduce

DIGITS = needs.ROOT / "examples" / "digits" / "digits_int8.tflite"


@dataclass
class Faulty(Picky):
    """Adds `error` to the result of one layer: always, or only where that is not an output."""

    wrong: str = ""
    error: float = 0
    only_inside: bool = False

    def compile(self, subgraph, options):
        def run(inputs):
            arrays = dict(zip(subgraph.inputs, inputs, strict=True))
            for node in subgraph.nodes:
                fed = tuple(dict.fromkeys(value for value in node.operands if value in arrays))
                results = evaluate_graph(Graph(fed, node.outputs), [arrays[value] for value in fed])
                is_hidden = node.output not in subgraph.outputs or not self.only_inside
                if node.layers[-1].name == self.wrong and is_hidden:
                    results[0] = results[0] + np.array(self.error, results[0].dtype)
                arrays.update(zip(node.outputs, results, strict=True))
            return [arrays[value] for value in subgraph.outputs]

        return type("Workload", (), {"run": staticmethod(run)})()


def waves():
    value = x = source("x", 1, 16)
    for name, function in zip("abcde", [sin, cos, sin, cos, sin], strict=True):
        value = layer(name, function, value)
    return Graph((x,), (value,))


def amplifier():
    """Quantised layers, of which the second makes one step into eight."""
    element = Element(np.int8, Quantization(1.0))
    x = source("x", 1, 4, dtype=np.int8, quantization=element.quantization)
    first = layer("a", add, x, x, into=element)
    return Graph((x,), (layer("b", multiply, first, first, into=element),))


def verdicts(found):
    return {row.layer: row.verdict for row in found.layers}


@pytest.mark.parametrize("wrong", "ace")
@pytest.mark.parametrize("error", [0.01, np.nan])
def test_the_one_wrong_layer_is_found(wrong, error):
    found = ulna.compare(waves(), floats(1, 16), backends=[Faulty(wrong=wrong, error=error)])
    assert (found.agrees, found.first_difference.layer) == (False, wrong)
    assert verdicts(found) == dict.fromkeys("abcde", "same") | {wrong: "differs"}
    assert [row.accumulated > 0 for row in found.layers] == [name >= wrong for name in "abcde"]


@pytest.mark.parametrize(("steps", "verdict"), [(1, "rounding"), (2, "differs")])
def test_one_step_is_rounding_however_it_grows(steps, verdict):
    backend = Faulty(wrong="a", error=steps)
    found = ulna.compare(amplifier(), np.int8([[0, 1, 2, 2]]), backends=[backend])
    assert (verdicts(found), found.agrees) == ({"a": verdict, "b": "same"}, steps == 1)
    assert found.layers[1].accumulated == found.outputs[0].difference == (4 + steps) ** 2 - 16


@pytest.mark.parametrize("wrong", "ac")
def test_a_fault_that_shows_only_when_layers_are_fused(wrong):
    backend = Faulty(wrong=wrong, error=0.3, only_inside=True)
    found = ulna.compare(waves(), floats(1, 16), backends=[backend])
    first = found.first_difference
    assert (found.agrees, first.verdict) == (False, "differs when fused")
    assert first.layer == chr(ord(wrong) + 1)


@pytest.mark.parametrize(("error", "verdict"), [(1e-7, "rounding"), (1e-4, "differs")])
def test_a_mean_that_cancels_is_measured_by_its_terms(error, verdict):
    x = source("x", 1, 4)
    graph = Graph((x,), (layer("mean", Reduce("mean"), x),))
    backend = Faulty(wrong="mean", error=error)
    found = ulna.compare(graph, np.float32([[-1, 1, -2, 2]]), backends=[backend])
    assert verdicts(found) == {"mean": verdict}


def test_state_and_pins():
    x, total = source("x", 2), source("total", 2)
    after = layer("sum", add, x, total)
    graph = Graph((x,), (layer("y", sin, after),), (State(total, after, floats(2)),))
    found = ulna.compare(ulna.compile(graph, pin={"sum": "CpuRef"}))
    assert found.agrees
    assert [(row.layer, row.backend) for row in found.layers] == [
        ("sum", "CpuRef"),
        ("y", "CpuAcc"),
    ]


def test_the_backends_give_the_same_bits():
    assert set(verdicts(ulna.compare(DIGITS)).values()) == {"same"}


@pytest.mark.parametrize("signature", [None, "serving_default"])
def test_a_wrong_layer_against_litert(signature):
    layers = ulna.read(DIGITS).layers
    options = {"against": "LiteRT", "signature": signature}
    right = ulna.compare(DIGITS, backends="CpuRef", **options)
    assert (right.agrees, len(right.layers)) == (True, len(layers))
    wrong = ulna.compare(DIGITS, backends=[Faulty(wrong=layers[2].name, error=3)], **options)
    assert [row.op for row in wrong.layers if row.verdict == "differs"] == ["MAX_POOL_2D"]


@pytest.mark.parametrize("name", ["kws_hybrid", "ds_cnn_int16x8", "lstm_mnist_f32"])
def test_what_litert_approximates_is_no_fault(name):
    assert ulna.compare(needs.model(name), backends="CpuRef", against="litert").agrees


def test_quantised_onnx_layers_are_found_by_their_names():
    model = needs.shared("models", "onnx", "shufflenet_v2_qlinear_int8.onnx")
    found = ulna.compare(model, backends="CpuRef", against="onnxruntime")
    convolutions = [layer for layer in ulna.read(model).layers if layer.op == "QLinearConv"]
    assert found.agrees
    assert {layer.name for layer in convolutions} <= verdicts(found).keys()


def test_a_wrong_layer_against_onnxruntime():
    model = needs.shared("models", "onnx", "mnist_f32.onnx")
    right = ulna.compare(model, backends="CpuRef", against="onnxruntime")
    assert right.agrees
    pool = next(row.layer for row in right.layers if row.op == "MaxPool")
    wrong = ulna.compare(model, backends=[Faulty(wrong=pool, error=1)], against="onnxruntime")
    assert [row.layer for row in wrong.layers if row.verdict == "differs"] == [pool]


@pytest.mark.parametrize(
    ("model", "against", "message"),
    [
        (waves(), "litert", "litert needs the model's file"),
        (DIGITS, "onnxruntime", "onnxruntime does not read this format"),
        (DIGITS, "litert", "pip install ai-edge-litert"),
        (DIGITS, "torch", "no backend 'torch'; compare against one of .*CpuRef.*litert"),
    ],
)
def test_a_reference_that_cannot_be_had(model, against, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    with pytest.raises(ulna.Error, match=message):
        ulna.compare(model, backends="CpuRef", against=against)


@pytest.mark.parametrize(
    ("got", "expected", "far"),
    [
        (np.int8([127, 0]), np.int8([-128, 0]), 255),
        (np.int64([2**62 + 1]), np.int64([2**62]), 1),
        (np.array([True]), np.array([False]), 1),
        (np.float32([np.nan, np.inf, 3, 4]), np.float32([np.nan, np.inf, 2, 4]), 0.25),
        (np.float32([np.inf]), np.float32([-np.inf]), np.inf),
        (np.float32([1]), np.float32([[1]]), np.inf),
        (np.float32([]), np.float32([]), 0),
        (np.array(2, np.int32), np.array(5, np.int32), 3),
    ],
)
def test_distance(got, expected, far):
    assert distance(got, expected) == far


@pytest.mark.parametrize(
    ("dtype", "near", "far"),
    [
        (np.float32, [0, 1, 2, 3.2], [0, 1, 2, 4]),
        (np.uint8, [5, 6, 7, 8], [0, 1, 2, 40]),
        (np.int64, [0, 1, 2, 900], [1, 0, 2, 3]),
    ],
)
def test_what_rounded_floats_can_explain(dtype, near, far):
    expected, element = np.arange(4, dtype=dtype), Element(dtype)
    assert [is_far(np.array(got, dtype), expected, element) for got in (near, far)] == [False, True]
