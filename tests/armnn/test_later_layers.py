"""Layers that PyArmNN 20.08 cannot run, against NumPy: built by hand, and through a file."""

import itertools
import math

import numpy as np
import pytest

import ulna
import ulna.compat.pyarmnn as ann
from support.numbers import assert_matches
from support.pyarmnn.net import Net
from ulna.formats.armnn.serialiser import serialise
from ulna.formats.armnn.writer import write

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.uniform(0.5, 2, shape).astype(np.float32)


def integers(*entries):
    return np.array(entries, np.int32)


def convolve(x, weights, bias):
    """A valid 3D convolution of NDHWC by DHWIO, in strides of 2 across."""
    windows = np.lib.stride_tricks.sliding_window_view(x, weights.shape[:3], axis=(1, 2, 3))
    return np.einsum("nzyxidhw,dhwio->nzyxo", windows[:, :, :, ::2], weights) + bias


def scatter(x, places, updates, combine):
    result = x.copy()
    result[places[:, 0]] = combine(x[places[:, 0]], updates)
    return result


X, Y, ROWS = floats(2, 3, 4), floats(3, 1), integers([1], [0])
VOLUME = floats(1, 3, 4, 5, 2), floats(2, 3, 2, 2, 3), floats(3)
#: A kind, its fields, its inputs and what it means.
LAYERS = [
    *(
        ("ElementwiseBinary", {"Operation": f"BinaryOperation_{name}"}, [X, Y], meaning)
        for name, meaning in {
            "Add": np.add,
            "Div": np.divide,
            "Maximum": np.maximum,
            "Minimum": np.minimum,
            "Mul": np.multiply,
            "Sub": np.subtract,
            "SqDiff": lambda x, y: (x - y) ** 2,
            "Power": np.power,
            "FloorDiv": lambda x, y: np.floor(x / y),
        }.items()
    ),
    *(
        (
            "ElementwiseUnary",
            {"Operation": f"UnaryOperation_{name}"},
            [X],
            getattr(np, name.lower()),
        )
        for name in ("Log", "Sin", "Ceil")
    ),
    *(
        ("Activation", {"Function": f"ActivationFunction_{name}", "A": 0.5}, [X * 4 - 5], meaning)
        for name, meaning in {
            "Elu": lambda x: np.where(x < 0, 0.5 * np.expm1(x), x),
            "HardSwish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
            "Gelu": lambda x: x * (1 + np.vectorize(math.erf, "f")(x / 2**0.5)) / 2,
        }.items()
    ),
    *(
        (
            "Reduce",
            {"ReduceOperation": f"ReduceOperation_{name}", "vAxis": [0, 2]},
            [X],
            lambda x, name=name: getattr(x, name.lower())(axis=(0, 2)),
        )
        for name in ("Sum", "Max", "Mean", "Min", "Prod")
    ),
    *(
        (
            "Pad",
            {"PadList": [(1, 0), (0, 2), (1, 3)], "PaddingMode": f"PaddingMode_{name}"},
            [X],
            lambda x, name=name: np.pad(x, [(1, 0), (0, 2), (1, 3)], name.lower()),
        )
        for name in ("Reflect", "Symmetric")
    ),
    *(
        (
            "ScatterNd",
            {"Function": f"ScatterNdFunction_{name}"},
            [floats(3, 4), ROWS, floats(2, 4)],
            lambda *inputs, combine=combine: scatter(*inputs, combine),
        )
        for name, combine in {
            "Update": lambda _, new: new,
            "Sub": np.subtract,
            "Max": np.maximum,
        }.items()
    ),
    ("Cast", {}, [X * 9], lambda x: x.astype(np.int32)),
    ("Shape", {}, [X], lambda x: integers(*x.shape)),
    ("Rank", {}, [X], lambda x: integers(x.ndim)),
    ("Gather", {"Axis": -1}, [X, ROWS], lambda x, at: x[..., at]),
    ("GatherNd", {}, [X, integers([1, 2], [0, 1])], lambda x, at: x[at[:, 0], at[:, 1]]),
    ("Tile", {"Multiples": [1, 2, 3]}, [X], lambda x: np.tile(x, (1, 2, 3))),
    (
        "Transpose",
        {"DimMappings": ann.PermutationVector((1, 2, 0))},
        [X],
        lambda x: x.transpose(1, 2, 0),
    ),
    ("ChannelShuffle", {"NumGroups": 2, "Axis": 2}, [X], lambda x: x[..., [0, 2, 1, 3]]),
    ("BatchMatMul", {"TransposeX": True}, [X, Y], lambda x, y: x.swapaxes(1, 2) @ y),
    (
        "BatchMatMul",
        {"DataLayoutX": "DataLayout_NHWC", "DataLayoutY": "DataLayout_NHWC"},
        [floats(1, 2, 3, 5), floats(1, 3, 4, 5)],
        lambda x, y: np.einsum("nikc,nkjc->nijc", x, y),
    ),
    (
        "BatchMatMul",
        {"AdjointY": True},
        [floats(2, 3), floats(3, 3)],
        lambda x, y: x @ np.linalg.inv(y) * np.linalg.det(y),
    ),
    (
        "FullyConnected",
        {"BiasEnabled": True},
        [X[0], floats(4, 2), floats(2)],
        lambda x, w, b: x @ w + b,
    ),
    ("Convolution3d", {"StrideX": 2, "BiasEnabled": True}, VOLUME, convolve),
    (
        "Convolution3d",
        {"StrideX": 2, "BiasEnabled": True, "DataLayout": "DataLayout_NCDHW"},
        [np.moveaxis(VOLUME[0], 4, 1), *VOLUME[1:]],
        lambda x, *rest: np.moveaxis(convolve(np.moveaxis(x, 1, 4), *rest), 4, 1),
    ),
    (
        "Pooling3d",
        {"PoolDepth": 2, "PoolHeight": 1, "PoolWidth": 3, "StrideX": 3, "StrideY": 1, "StrideZ": 2},
        [floats(1, 2, 4, 2, 6)],
        lambda x: x.reshape(1, 2, 2, 2, 2, 2, 3).max(axis=(3, 6)),
    ),
]


def check(net, slots, expected, steps=0):
    """By hand, in a file as it is, and in the file that the writer makes of its graph."""
    assert_matches(net.run(slots, ["CpuRef"]), expected, steps)
    inputs = [tensor.get_memory_area() for _, tensor in net.inputs]
    direct = ulna.read(serialise(net.network._connected(infer=False)))
    for graph in direct, ulna.read(write(direct)):
        assert_matches(ulna.compile(graph, ["CpuRef"]).run(*inputs), expected, steps)


def inputs_of(net, arrays):
    return [net.input(array.shape, dtype=array.dtype.name, data=array) for array in arrays]


@pytest.mark.parametrize(
    ("kind", "fields", "arrays", "meaning"), LAYERS, ids=[row[0] for row in LAYERS]
)
def test_a_layer(kind, fields, arrays, meaning):
    net, expected = Net(ann), meaning(*arrays)
    if kind == "Convolution3d":
        constants = [
            net.add("Constant", [], x.shape, net.tensor(x.shape, data=x))[0] for x in arrays[1:]
        ]
        sources = inputs_of(net, arrays[:1]) + constants
    else:
        sources = inputs_of(net, arrays)
    result = net.info(expected.shape, expected.dtype.name)
    check(net, net.add(kind, sources, [result], **fields), [expected])


@pytest.mark.parametrize(
    ("name", "meaning"),
    {
        "Equal": np.equal,
        "Greater": np.greater,
        "GreaterOrEqual": np.greater_equal,
        "Less": np.less,
        "LessOrEqual": np.less_equal,
        "NotEqual": np.not_equal,
    }.items(),
)
def test_comparisons_and_logic(name, meaning):
    net, x, y = Net(ann), np.arange(6, dtype=np.float32), np.float32([2, 1, 4, 3, 0, 0])
    sources, truths = inputs_of(net, [x, y]), [net.info((6,), "bool")]
    first = net.add("Comparison", sources, truths, Operation=f"ComparisonOperation_{name}")
    second = net.add("Comparison", sources, truths, Operation="ComparisonOperation_Less")
    second = net.add("ElementwiseUnary", second, truths, Operation="UnaryOperation_LogicalNot")
    logic = [
        net.add("LogicalBinary", first + second, truths, Operation=f"LogicalBinaryOperation_{each}")
        for each in ("LogicalAnd", "LogicalOr")
    ]
    slots = [net.add("Cast", each, (6,))[0] for each in (first, *logic)]
    expected = meaning(x, y), meaning(x, y) & (x >= y), meaning(x, y) | (x >= y)
    check(net, slots, [each.astype(np.float32) for each in expected])


def test_reverses_broadcasts_and_scatters_into_zeros():
    net = Net(ann)
    x, places, shape = inputs_of(net, [X[0, :2], ROWS, integers(3, 4)])
    axes = net.add(
        "Constant", [], [net.info((1,), "int32")], net.tensor((1,), dtype="int32", data=[-1])
    )
    slots = net.add("ReverseV2", [x, *axes], (2, 4))
    slots += net.add("BroadcastTo", [x], (3, 2, 4), BroadcastToShape=ann.TensorShape((3, 2, 4)))
    slots += net.add("ScatterNd", [shape, places, x], (3, 4), InputEnabled=False)
    x = X[0, :2]
    assert_matches(
        net.run(slots), [x[:, ::-1], np.stack([x] * 3), np.stack([x[1], x[0], x[0] * 0])]
    )


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def real(tensor):
    info = tensor.GetInfo()
    entries = tensor.get_memory_area().astype(np.float64) - info.GetQuantizationOffset()
    return entries * (info.GetQuantizationScale() or 1)


def lstm_weights(net, held, dtype="float32", steps=None, bias=None):
    """Fill in four gates of 4 units on 5 features. Gives one step of that LSTM in float64."""
    gates = {}
    for gate in "Input", "Forget", "Cell", "Output":
        tensors = [net.tensor((4, size), -0.9, 0.9, dtype, steps) for size in (5, 4)]
        tensors.append(net.tensor((4,), -1, 1, "int32" if bias else dtype, bias))
        names = (
            f"InputTo{gate}Weights",
            f"RecurrentTo{gate}Weights",
            f"{gate}{'Gate' * (gate != 'Cell')}Bias",
        )
        for name, tensor in zip(names, tensors, strict=True):
            setattr(held, f"m_{name}", tensor)
        gates[gate] = list(map(real, tensors))

    def step(x, hidden, cell):
        admit, forget, news, show = (x @ w.T + hidden @ r.T + b for w, r, b in gates.values())
        cell = sigmoid(forget) * cell + sigmoid(admit) * np.tanh(news)
        return sigmoid(show) * np.tanh(cell), cell

    return step


@pytest.mark.parametrize("time_major", [False, True])
def test_a_sequence_lstm(time_major):
    net, held = Net(ann), ann.LstmInputParams()
    step, times = lstm_weights(net, held), (3, 2) if time_major else (2, 3)
    sources = [net.input(shape) for shape in [(*times, 5), (2, 4), (2, 4)]]
    fields = {"ActivationFunc": 4, "CifgEnabled": False, "TimeMajor": time_major}
    slots = net.add(
        "UnidirectionalSequenceLstm", sources, [(2, 4), (2, 4), (*times, 4)], held, **fields
    )
    x, *state = (real(tensor) for _, tensor in net.inputs)
    steps = x if time_major else x.swapaxes(0, 1)
    states = list(itertools.accumulate(steps, lambda was, x: step(x, *was), initial=state))[1:]
    outputs = np.stack([hidden for hidden, _ in states], axis=int(not time_major))
    check(net, slots, [array.astype(np.float32) for array in (*states[-1], outputs)])


@pytest.mark.parametrize("kind", ["QLstm", "QuantizedLstm"])
def test_an_integer_lstm(kind):
    is_old = kind == "QuantizedLstm"
    dtype, steps, cell_steps = ("uint8" if is_old else "int8"), (2**-7, 128 * is_old), (2**-11, 0)
    net, held = Net(ann, dtype), ann.QuantizedLstmInputParams() if is_old else ann.LstmInputParams()
    step = lstm_weights(net, held, dtype, steps, bias=(2**-14, 0))
    x, hidden = (net.input((2, size), -0.9, 0.9, steps=steps) for size in (5, 4))
    cell = net.input((2, 4), dtype="int16", steps=cell_steps)
    infos = [slot.GetTensorInfo() for slot in (hidden, cell)]
    if is_old:
        slots = net.add(kind, [x, cell, hidden], infos[::-1], held)[::-1]
    else:
        slots = net.add(kind, [x, hidden, cell], [*infos, infos[0]], held, CifgEnabled=False)[:2]
    hidden, cell = step(*(real(tensor) for _, tensor in net.inputs))
    hidden, cell = np.rint(hidden / steps[0]) + steps[1], np.rint(cell / cell_steps[0])
    # The cell is a sum of two products, each rounded, of gates that are rounded too.
    check(net, slots, [hidden.astype(dtype), cell.astype(np.int16)], steps=2)
