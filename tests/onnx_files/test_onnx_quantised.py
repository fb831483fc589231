"""Quantised operators reach the integer kernels, and agree with ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import ulna
from support.numbers import assert_matches
from support.onnx_models import floats, integers, model, peer, prepared_ops, samples
from ulna.ops.contraction import Contraction, is_exact
from ulna.rewrite import prepare

SCALES = np.float32([0.002, 0.0005, 0.001, 0.0002])
WEIGHTS = {
    "s": np.float32(0.021),
    "z": np.uint8(119),
    "t": np.float32(0.047),
    "u": np.uint8(131),
    "fine": np.float32(1 / 256),
    "none": np.uint8(0),
    "ws": SCALES,
    "wz": np.zeros(4, np.int8),
    "bs": SCALES * np.float32(0.021),
    "w": integers(np.int8, 4, 4, 3, 3).clip(-127),
    "m": integers(np.int8, 4, 4).clip(-127),
    "b": np.int32([900, -4000, 30, 0]),
    "f": floats(4),
    "flat": [0, -1],
}
IMAGE, MATRIX = "(uint8[2,4,6,5] x) => (y)", "(uint8[5,4] x) => (y)"
FILTER, BIAS = "v = DequantizeLinear <axis=0> (w, ws, wz)", "c = DequantizeLinear <axis=0> (b, bs)"


def between(body):
    """Steps from the dequantised input `d` to `r`, which is quantised again."""
    return f"d = DequantizeLinear (x, s, z) {body} y = QuantizeLinear (r, t, u)"


# fmt: off
#: The model's head and body, and the ops that remain apart from those that move nothing.
ROWS = {
    "convolution": (IMAGE, between(f"{FILTER} {BIAS} r = Conv <pads=[1,1,1,1]> (d, v, c)"),
                    "Convolution"),
    "float-bias-and-relu": (IMAGE, between(f"{FILTER} e = Conv (d, v, f) r = Relu (e)"),
                            "Convolution Clamp"),
    "transposed": (IMAGE, between("""v = DequantizeLinear <axis=1> (w, ws, wz)
                                  r = ConvTranspose <strides=[2,2]> (d, v)"""),
                   "TransposedConvolution"),
    "gemm": (MATRIX, between(f"""v = DequantizeLinear <axis=0> (m, ws, wz) {BIAS}
                             r = Gemm <transB=1> (d, v, c)"""), "MatMul"),
    "transposed-weights": (MATRIX, between("""v = DequantizeLinear <axis=0> (m, ws, wz)
                                           e = Transpose <perm=[1,0]> (v) r = MatMul (d, e)"""),
                           "MatMul"),
    "sum": (IMAGE, between("r = Add (d, d)"), "add"),
    "mean": (IMAGE, between("r = AveragePool <kernel_shape=[3,3]> (d)"), "AveragePool"),
    "moves": (IMAGE, """d = DequantizeLinear (x, s, z) p = MaxPool <kernel_shape=[2,2]> (d)
              r = Reshape (p, flat) y = QuantizeLinear (r, s, z)""", "MaxPool"),
    "q-convolution": (IMAGE, "y = QLinearConv (x, s, z, w, ws, wz, t, u, b)", "Convolution"),
    "q-matmul": (MATRIX, "y = QLinearMatMul (x, s, z, m, ws, wz, t, u)", "MatMul"),
    "q-gemm": (MATRIX, "y = com.microsoft.QGemm <transB=1> (x, s, z, m, ws, wz, b, t, u)",
               "MatMul"),
    "q-add": (IMAGE, "y = com.microsoft.QLinearAdd (x, s, z, x, t, u, t, z)", "add"),
    "q-mul": (IMAGE, "y = com.microsoft.QLinearMul (x, s, z, x, s, u, t, z)", "multiply"),
    "q-sigmoid": (IMAGE, "y = com.microsoft.QLinearSigmoid (x, s, z, fine, none)", "sigmoid"),
    "q-leaky": (IMAGE, "y = com.microsoft.QLinearLeakyRelu <alpha=0.2> (x, s, z, t, u)", "prelu"),
    "q-softmax": (IMAGE, "y = com.microsoft.QLinearSoftmax <opset=13> (x, s, z, fine, none)",
                  "Softmax"),
    "q-global-mean": (IMAGE, "y = com.microsoft.QLinearGlobalAveragePool (x, s, z, t, u)",
                      "Reduce"),
    "q-mean": (IMAGE, "y = com.microsoft.QLinearAveragePool <kernel_shape=[2,2]> (x, s, z, t, u)",
               "AveragePool"),
    "q-concat": (IMAGE, "y = com.microsoft.QLinearConcat <axis=1> (t, u, x, s, z, x, t, u)",
                 "Convert Convert Concat"),
}
# fmt: on


@pytest.mark.parametrize("name", ROWS)
def test_stays_in_integers(name):
    head, body, remaining = ROWS[name]
    content = model(f"{head} {{ {body} }}", **WEIGHTS).SerializeToString()
    graph = ulna.read(content)
    inputs = samples(graph)
    idle = "Reinterpret", "Reshape", "Transpose"
    assert [op for op in prepared_ops(graph, inputs) if op not in idle] == remaining.split()
    got = ulna.compile(graph, "CpuAcc").run(*inputs)
    assert_matches(got, ulna.compile(graph, "CpuRef", optimize=False).run(*inputs))
    # It is the optimiser that keeps ONNX Runtime's QLinear kernels from saturating.
    assert_matches(got, peer(content, inputs, optimise=name.startswith("q-")), steps=1)


@pytest.mark.parametrize("depth", [7, 1200])  # The longer sums are too large for float32.
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_integer_products_are_exact(depth, dtype):
    x, weights = integers(np.uint8, 3, depth) | 248, integers(dtype, depth, 5) | 120
    zeros = np.arange(5, dtype=dtype)
    text = f"(uint8[3,{depth}] x, uint8 z) => (y) {{ y = MatMulInteger (x, w, z, v) }}"
    network = ulna.load(model(text, w=weights, v=zeros).SerializeToString(), "CpuAcc")
    expected = (x.astype(np.int32) - 3) @ (weights.astype(np.int32) - zeros)
    assert_matches(network.run(x, np.uint8(3)), [expected])


def test_dynamic_quantisation():
    text = "(float[2,5,4] x) => (y) { y = com.microsoft.DynamicQuantizeMatMul (x, m, ws, wz, f) }"
    content, x = model(text, **WEIGHTS).SerializeToString(), floats(2, 5, 4)
    graph = ulna.read(content)
    products = [
        node for node in prepare(graph, [x.shape]).nodes if isinstance(node.op, Contraction)
    ]
    assert [is_exact(*node.operands[:2]) for node in products] == [True]
    assert_matches(ulna.compile(graph, "CpuAcc").run(x), peer(content, [x]))


def test_weights_of_four_bits():
    text = """(float[2,4] x) => (y) {
        v = DequantizeLinear <axis=0, block_size=2> (w, s) y = MatMul (x, v) }"""
    proto, x = model(text, 21, s=floats(2, 3) + 2), floats(2, 4)
    proto.graph.initializer.append(helper.make_tensor("w", TensorProto.INT4, (4, 3), range(-8, 4)))
    content = proto.SerializeToString()
    assert_matches(ulna.load(content, "CpuRef").run(x), peer(content, [x], optimise=False))
