"""What the node tests leave out: old opsets, constant operands, options and nested graphs."""

import itertools

import numpy as np
import pytest

import ulna
from support.numbers import assert_matches
from support.onnx_models import floats, model, peer, prepared_ops, samples

IMAGE = "(float[2,4,5,7] x) => (y)"
CHANNELS = {name: floats(4, seed=seed) + 1.5 for seed, name in enumerate("sbmv")}


def row(body, opset=17, head=IMAGE, **weights):
    return model(f"{head} {{ {body} }}", opset, **weights).SerializeToString()


def recurrent(kind, gates, options, extra=""):
    ways = 2 if "bidirectional" in options else 1
    results = "y, h, c" if kind == "LSTM" else "y, h"
    return row(
        f"{results} = {kind} <hidden_size=3, {options}> (x, w, r, b{extra})",
        head=f"(float[5,2,4] x) => ({results})",
        w=floats(ways, 3 * gates, 4),
        r=floats(ways, 3 * gates, 3),
        b=floats(ways, 6 * gates),
        lengths=np.int32([5, 2]),
        start=floats(ways, 2, 3),
        p=floats(ways, 9),
    )


BOTH = 'direction="bidirectional"'
# fmt: off
ACCELERATED = {
    "softmax-11-flattens": row("y = Softmax <axis=1> (x)", 11),
    "softmax-13-does-not": row("y = Softmax <axis=1> (x)", 13),
    "log-softmax-7": row("y = LogSoftmax (x)", 7),
    "hardmax-11": row("y = Hardmax <axis=2> (x)", 11),
    "clip-7": row("y = Clip <min=-0.5> (x)", 7),
    "pad-7": row("y = Pad <pads=[0,0,1,-2,0,1,2,0], value=3.0> (x)", 7),
    "pad-mirrored-far": row('y = Pad <mode="edge"> (x, p)', p=[0, 0, 9, 1, 0, 0, 0, 8]),
    "slice-7": row("y = Slice <starts=[1,-3], ends=[9,-1], axes=[1,3]> (x)", 7),
    "slice-down": row("y = Slice (x, a, b, c, d)", a=[-99, 99], b=[-999, 1], c=[2, 3], d=[-1, -2]),
    "split-11": row("z, y = Split <axis=-1, split=[3,4]> (x)", 11),
    "squeeze-11": row("z = Unsqueeze <axes=[0,-1]> (x) y = Squeeze <axes=[0]> (z)", 11),
    "reduce-11": row("y = ReduceL2 <axes=[1,3], keepdims=0> (x)", 11),
    "reduce-nothing": row("y = ReduceSumSquare <noop_with_empty_axes=1> (x)", 18),
    "upsample-7": row('y = Upsample <mode="linear", scales=[1.0,1.0,2.0,3.0]> (x)', 7),
    "upsample-9": row("y = Upsample (x, s)", 9, s=np.float32([1, 1, 1.5, 2])),
    "resize-10-down": row("y = Resize (x, s)", 10, s=np.float32([1, 1, 0.6, 0.6])),
    "batch-norm-7": row("y = BatchNormalization <epsilon=0.1> (x, s, b, m, v)", 7, **CHANNELS),
    "instance-norm": row("y = InstanceNormalization (x, s, b)", **CHANNELS),
    "group-norm": row("y = GroupNormalization <num_groups=2> (x, s, b)", 21, **CHANNELS),
    "layer-norm-before-17": row("y = LayerNormalization <axis=2> (x, s)", 12, s=floats(5, 7)),
    "same-lower": row('y = Conv <auto_pad="SAME_LOWER", strides=[2,2], group=2> (x, w)',
                      w=floats(6, 2, 2, 4)),
    "transposed-groups": row(
        """y = ConvTranspose <group=2, strides=[2,3], pads=[1,0,0,2], output_padding=[1,1]>
        (x, w, b)""",
        w=floats(4, 3, 3, 2), b=floats(6)),
    "transposed-same": row('y = ConvTranspose <auto_pad="SAME_UPPER", strides=[2,2]> (x, w)',
                           w=floats(4, 3, 3, 3)),
    "mean-with-overhang": row("""y = AveragePool <kernel_shape=[3,3], strides=[3,3], pads=[1,0,1,0],
                              ceil_mode=1, count_include_pad=1> (x)"""),
    "einsum": row('y = Einsum <equation="b...ij,jk,ki->...b"> (x, w, v)',
                  w=floats(7, 3), v=floats(3, 5)),
    "einsum-broadcast": row('y = Einsum <equation="abcd,cd->bc"> (x, w)', w=floats(5, 1)),
    "vector-product": row("y = MatMul (x, w)", w=floats(7)),
    "grid-sample": row('y = GridSample <padding_mode="reflection"> (x, g)',
                       g=floats(2, 3, 4, 2) * 3),
    "rnn": recurrent("RNN", 1, f'{BOTH}, activations=["LeakyRelu","HardSigmoid"], '
                     "activation_alpha=[0.1,0.3], activation_beta=[0.4,0.4]", ", lengths"),
    "gru": recurrent("GRU", 3, f"{BOTH}, linear_before_reset=1", ", lengths, start"),
    "gru-reverse": recurrent("GRU", 3, 'direction="reverse", clip=0.5'),
    "lstm": recurrent("LSTM", 4, f"{BOTH}, clip=0.9", ", lengths, start, start, p"),
    "lstm-coupled": recurrent("LSTM", 4, "input_forget=1"),
    "if-on-a-shape": row("""
        s = Size (x) c = Greater (s, few)
        y = If (c) <then_branch = a () => (t) { t = Neg (x) },
                    else_branch = b () => (e) { e = Reshape (x, few) }>""", few=[9]),
    "counted-loop": row("""
        y, rows = Loop (n, , x) <body = b (int64 i, bool c, s) => (d, t, r) {
            d = Identity (c) f = Cast <to=1> (i) u = Mul (s, x) t = Add (u, f) r = Sin (t) }>""",
        head="(float[3] x) => (y, rows)", n=4),
    "scan": row("""
        l, y = Scan (z, x) <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
            scan_output_axes=[-1], body = b (float[2,5,7] s, float[2,5,7] e) => (t, r) {
                t = Add (s, e) n = Shape (t) m = Reshape (t, n) r = Mul (m, z) }>""",
        z=floats(2, 5, 7)),
    "local-function": model("""(float[3] x) => (y) {
        z = local.Leak <by=0.5> (x) y = local.Leak (z) }
        <domain: "local", opset_import: ["": 17]>
        Leak <by: float = 0.25> (a) => (b) { b = LeakyRelu <alpha: float = @by> (a) }
        """).SerializeToString(),
    "fused-gelus": row("""a = com.microsoft.BiasGelu (x, b) c = com.microsoft.FastGelu (a, b)
                       y = com.microsoft.QuickGelu (c)""", b=floats(7)),
    "skip-layer-norm": row("y = com.microsoft.SkipLayerNormalization (x, x, s, b, m)",
                           head="(float[2,3,4] x) => (y)", **CHANNELS),
}
ON_CPU_REF = {
    "top-k-7": row("y, i = TopK <k=2, axis=1> (x)", 7, "(float[2,4,3] x) => (y, i)"),
    "loop-on-data": row("""
        y, rows = Loop ("", go, x) <body = b (int64 i, bool c, s) => (d, t, r) {
            t = Add (s, s) a = Abs (t) r = ReduceMax <keepdims=0> (a) d = Less (r, top) }>""",
        head="(float[3] x) => (y, rows)", go=True, top=np.float32(50)),
    "nested-if-on-data": row("""
        m = ReduceMax <keepdims=0> (x) c = Greater (m, zero)
        y = If (c) <else_branch = a () => (e) { e = Neg (x) }, then_branch = b () => (t) {
            d = Not (c)
            t = If (d) <then_branch = p () => (u) { u = Abs (x) },
                        else_branch = q () => (v) { v = Concat <axis=0> (x, x) }> }>""",
        zero=np.float32(0)),
    "sizes-from-data": row("""c = Greater (x, zero) p = NonZero (c) t = Transpose (p)
                           g = GatherND (x, t) y = Softmax (g)""", zero=np.float32(0)),
}
RESIZES = {
    f"resize-{mode}-{places}-{target[-1]}": row(
        f'y = Resize <mode="{mode}", coordinate_transformation_mode="{places}"> (x, {target})', 19,
        s=np.float32([1, 1, 1.7, 0.65]), n=[2, 4, 3, 12])
    for mode, places, target in itertools.product(
        ("nearest", "linear", "cubic"),
        ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "asymmetric", "align_corners"),
        (", s", ", , n"))
}
# fmt: on
ROWS = ACCELERATED | ON_CPU_REF | RESIZES


@pytest.mark.parametrize("name", ROWS)
def test_agrees_with_onnx_runtime(name):
    graph = ulna.read(ROWS[name])
    inputs = samples(graph)
    expected = peer(ROWS[name], inputs, optimise=False)
    assert_matches(ulna.compile(graph, "CpuRef", optimize=False).run(*inputs), expected)
    if name not in RESIZES:
        backends = ["CpuAcc"] if name in ACCELERATED else ["CpuAcc", "CpuRef"]
        assert_matches(ulna.compile(graph, backends).run(*inputs), expected)


def test_linear_layer_keeps_its_middle_axis():
    weights, bias, x = floats(8, 2), floats(2), floats(1, 20, 8)
    head = "(float[1,20,8] x) => (y)"
    graph = ulna.read(row("p = MatMul (x, w) y = Add (p, b)", head=head, w=weights, b=bias))
    assert prepared_ops(graph, [x]) == ["MatMul"]
    assert_matches(ulna.compile(graph).run(x), [x @ weights + bias])


@pytest.mark.parametrize("batch", [1, 4])
def test_flatten_through_shape_folds_away(batch):
    body = """s = Shape (x) n = Gather (s, zero) v = Unsqueeze (n, first)
              t = Concat <axis=0> (v, rest) y = Reshape (x, t)"""
    graph = ulna.read(row(body, head="(float[N,8,1,1] x) => (y)", zero=0, first=[0], rest=[-1]))
    x = floats(batch, 8, 1, 1)
    assert prepared_ops(graph, [x]) == ["Reshape"]
    assert_matches(ulna.compile(graph).run(x), [x.reshape(batch, 8)])


@pytest.mark.parametrize("optimize", [True, False])
def test_pad_counts_in_the_mean_that_follows(optimize):
    body = "p = Pad (x, w) y = AveragePool <kernel_shape=[3,3], count_include_pad=0> (p)"
    content = row(body, head="(float[1,1,4,4] x) => (y)", w=[0, 0, 1, 1] * 2)
    (y,) = ulna.load(content, optimize=optimize).run(np.ones((1, 1, 4, 4), np.float32))
    np.testing.assert_allclose(y[0, 0, ::3, ::3], 4 / 9, rtol=1e-6)


def test_a_fixed_shape_is_not_baked_in():
    body = "r = Resize (x, , s) p = GlobalAveragePool (r) n = Shape (r) y = Expand (p, n)"
    scales, x = np.float32([1, 1, 2, 2]), floats(1, 4, 3, 2)
    network = ulna.load(row(body, s=scales), shapes={"x": x.shape})
    expected = peer(row(body, head="(float[1,4,3,2] x) => (y)", s=scales), [x])
    assert_matches(network.run(x), expected)


def test_an_input_may_decide_a_shape():
    network = ulna.load(
        row("r = Reshape (x, n) y = Softmax (r)", head="(float[6] x, int64[2] n) => (y)")
    )
    for shape in (2, 3), (3, 2), (2, 3):
        (y,) = network.run(np.zeros(6, np.float32), np.int64(shape))
        assert_matches([y], [np.full(shape, 1 / shape[1], np.float32)])


def test_any_tensor_may_be_an_output():
    content = row("a = Relu (x) b = Identity (a) spare = Neg (b) y = Exp (b)")
    x = floats(2, 4, 5, 7)
    got = ulna.load(content, "CpuRef", outputs=["b", "spare", "a"]).run(x)
    assert_matches(got, [x.clip(0), -x.clip(0), x.clip(0)])
