"""A model past each limit is refused before it costs anything, and bad numbers are named."""

import json
import re
import tracemalloc

import numpy as np
import pytest

import ulna
import ulna.cli
from support.litert import File, one_operator, options
from support.needs import ROOT
from support.onnx_models import floats, model
from support.tensors import f32, tensor
from ulna.graph.bounds import Limits

HUGE, X = 2**31 - 1, f32(1, 4, 4, 3)


def onnx(body, head="(float[1,1,4,4] x) => (y)", after="", **weights):
    return model(f"{head} {{ {body} }} {after}", **weights).SerializeToString()


def tflite(name, inputs, table=None):
    return one_operator(name, inputs, f32(), table).content()


def pool(side):
    table = options("Pool2DOptions", strideW=1, strideH=1, filterWidth=side, filterHeight=side)
    return tflite("AVERAGE_POOL_2D", [X], table)


def functions(depth, calls):
    """Each function calls the next one several times."""
    chain = " ".join(f"t{call + 1} = local.NEXT (t{call})" for call in range(calls))
    head = '<domain: "local", opset_import: ["": 17, "local": 1]>'
    texts = [
        f"{head} F{level} (t0) => (t{calls}) {{ {chain.replace('NEXT', f'F{level + 1}')} }}"
        for level in range(depth)
    ]
    last = f"{head} F{depth} (a) => (b) {{ b = Relu (a) }}"
    return onnx("y = local.F0 (x)", after=" ".join([*texts, last]))


GIB = "(float[16384,16384] x) => (y)"
DILATED = options("Conv2DOptions", strideW=1, strideH=1, dilationWFactor=HUGE)
FILLS = " ".join(f"c{n} = ConstantOfShape (s)" for n in range(9))
COPIES = " ".join(f"c{n + 1} = Sin (c{n})" for n in range(9))
EXCESSES = {
    "tensor_bytes/fill": tflite("FILL", [[HUGE, 9], 1.0]),
    "tensor_bytes/pad": tflite("PAD", [X, [[0, 0], [0, HUGE], [0, 0], [0, 0]]]),
    "tensor_bytes/dilation": tflite("CONV_2D", [X, f32(2, 3, 3, 3).constant], DILATED),
    "tensor_bytes/range": onnx("y = Range (a, b, c)", a=0, b=2**40, c=1),
    "tensor_bytes/empty": onnx("y = ConstantOfShape (s)", s=[0, 2**40, 2**40]),
    "tensor_bytes/input": onnx("y = Relu (x)", "(float[99999,99999] x) => (y)"),
    "memory_bytes": onnx(
        f"c0 = Cos (x) {COPIES} "
        + " ".join(f"m{n + 1} = Mul (m{n}, c{8 - n})" for n in range(9)).replace("m0", "c9"),
        GIB.replace("(y)", "(m9)"),
    ),
    "folded_bytes": onnx(f"{FILLS} y = Relu (x)", s=[2**28]),
    "operations": onnx("a = MatMul (x, x) b = MatMul (a, x) y = MatMul (b, x)", GIB),
    "rank": onnx("y = Unsqueeze (x, a)", a=np.arange(40)),
    "layers": functions(12, 8),
    "nesting": functions(20, 1),
    "loop_trips": onnx(
        """y = Loop (n, "", x) <body = b (int64 i, bool c, s) => (d, t) {
        d = Identity (c) t = Neg (s) }>""",
        n=2**40,
    ),
    "window": pool(9999),
    "terms": onnx("y = LpPool <kernel_shape=[99,99], pads=[99,99,99,99]> (x)"),
    "table/tflite": tflite("RESIZE_BILINEAR", [X, [HUGE, 4]]),
    "table/onnx": onnx("y = Resize (x, , s)", s=np.float32([1, 1, 1, 1e9])),
    "table/mask": onnx("y = Trilu (x)", GIB),
}


@pytest.mark.parametrize("name", EXCESSES)
def test_an_excess_is_refused_before_it_is_allocated(name):
    ulna.read(pool(2)), ulna.load(onnx("y = Relu (x)"), "CpuRef")  # Imports allocate too.
    limit = name.partition("/")[0]
    tracemalloc.start()
    try:
        with pytest.raises(ulna.LimitError, match=f"limits.{limit} or set ULNA_MAX_"):
            ulna.load(EXCESSES[name], "CpuRef")
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


def test_a_size_that_an_input_decides_is_limited():
    network = ulna.load(onnx("y = Expand (x, s)", "(float[1] x, int64[1] s) => (y)"))
    with pytest.raises(ulna.LimitError, match=r"Expand 'y'.*4,398,046,511,104 bytes"):
        network.run(floats(1), np.array([2**40]))


def test_options_that_unfold_without_end_are_refused():
    """A flexbuffer map of one list, which holds the list before it twice, and so on 60 times."""
    lists = bytes([0, 2, 1, 2, 40, 40]) + bytes([2, 5, 6, 40, 40]) * 60
    options = lists + b"k\0" + bytes([1, 3, 1, 1, 1, 11, 40, 2, 36, 1])
    with pytest.raises(ulna.ModelError, match="its options lack"):
        ulna.read(tflite("TFLite_Detection_PostProcess", [X], options))


@pytest.mark.parametrize("others", [[], [None], [[1, 1], [1, 1]]])
def test_wrong_operands_after_a_size_that_depends_on_data(others):
    file, places = File(), tensor(np.int64)
    (found,) = file.operator("WHERE", [file.add(tensor(bool, 3))], [places])
    file.operator("TILE", [found, *map(file.add, others)], [places])
    with pytest.raises(ulna.Error, match=r"TILE .*lacks an operand"):
        ulna.load(file.content(), "CpuRef").run(*file.inputs)


def test_a_limit_is_adjustable(monkeypatch):
    monkeypatch.setattr(ulna.limits, "tensor_bytes", 4 * 4 * 3 * 4 - 1)
    with pytest.raises(ulna.LimitError, match="192 bytes, and the limit is 191"):
        ulna.load(pool(1), "CpuRef")
    ulna.limits.tensor_bytes += 1
    ulna.load(pool(1), "CpuRef")
    with pytest.raises(ulna.InputError, match=r"no limit 'bytes'.*tensor_bytes"):
        ulna.limits.bytes = 1


def test_a_batch_counts_by_the_group(monkeypatch):
    monkeypatch.setattr(ulna.limits, "tensor_bytes", 1 << 20)
    network = ulna.load(onnx("y = Neg (x)", "(float[1,1024] x) => (y)"), "CpuRef")
    np.testing.assert_array_equal(network.run(x := floats(600, 1024))[0], -x)


def test_the_environment_sets_limits(monkeypatch):
    monkeypatch.setenv("ULNA_MAX_LAYERS", "2e3")
    monkeypatch.setenv("ULNA_MAX_RANK", "many")
    assert Limits().layers == 2000
    with pytest.raises(ulna.InputError, match="ULNA_MAX_RANK: 'many' is no limit"):
        _ = Limits().rank


def test_the_limits_are_as_stated():
    rows = re.findall(r"^\| `(\w+)` \| ([\d,]+) \|", (ROOT / "SECURITY.md").read_text(), re.M)
    stated = ", ".join(f"{name}={number.replace(',', '')}" for name, number in rows)
    assert repr(Limits()) == f"Limits({stated})"


def test_running_out_of_memory_is_an_error(monkeypatch):
    for name in "tensor_bytes", "memory_bytes", "operations":
        monkeypatch.setattr(ulna.limits, name, 2**70)
    network = ulna.load(tflite("PAD", [f32(1, 1), [[0, 2**29], [0, 2**29]]]), "CpuRef")
    with pytest.raises(ulna.LimitError, match=r"PAD .*not enough memory"):
        network.run(floats(1, 1))


@pytest.mark.parametrize("scale", [np.nan, np.inf])
@pytest.mark.parametrize("body", ["y = QuantizeLinear (x, s)", "y = DequantizeLinear (w, s)"])
def test_a_scale_must_be_finite(body, scale):
    with pytest.raises(ulna.ModelError, match=r"Linear 'y'.*scale must be finite"):
        ulna.read(onnx(body, s=np.float32(scale), w=np.int8([1])))


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("float16", np.float16)])
def test_nan_weights_are_reported_by_layer(name, dtype, tmp_path, capsys):
    sound = np.array([1, np.inf, -np.inf], dtype)
    bad = np.array([np.nan, 1, -np.nan], sound.dtype)
    content = onnx("a = Add (x, v) y = Mul (a, w)", f"({name}[3] x) => (y)", v=sound, w=bad)
    (path := tmp_path / "model.onnx").write_bytes(content)
    with pytest.warns(UserWarning, match="NaN in the weights of Mul 'y'$"):
        ulna.read(path)
    with pytest.raises(SystemExit):
        ulna.cli.main(["inspect", str(path), "--json", "--backends", "CpuRef"])
    printed = capsys.readouterr()
    assert "warning: there is NaN in the weights of Mul 'y'" in printed.err
    layers = json.loads(printed.out)["layers"]
    assert [layer["nan_weights"] for layer in layers] == [0, 2]
