"""The recurrent operators against LiteRT, over several runs so that their state counts."""

import numpy as np
import pytest

import ulna
from support.litert import File, interpreter, invoke, options
from support.numbers import assert_matches
from support.saving import rewritten
from support.tensors import f32, int8, int16, tensor, uint8

BATCH, TIME, FEATURES, UNITS = 2, 4, 5, 8
RELU, RELU6, TANH = 1, 3, 4


def variable(file, recipe):
    index = file.declare(recipe)
    file.graph.tensors[index].isVariable = True
    return index


def weights(*shape):
    return f32(*shape).between(-0.6, 0.6).constant


def stored(*shape):
    return int8(*shape, scale=0.004, zero=0).between(-127, 127).constant


def assert_runs_agree(file, steps=0, hybrid=False, drift=0):
    """Where roundings compound, as through a network, `drift` bounds the relative L2 error."""
    engine, network = interpreter(file.content(), True), ulna.load(file.content())
    runs = [[np.roll(x, shift) for x in file.inputs] for shift in range(3)]
    results = [network.run(*inputs) for inputs in runs]
    saved = interpreter(rewritten(file.content()), True)
    for inputs, ours in zip(runs, results, strict=True):
        expected = invoke(engine, inputs)
        assert np.ptp(expected[0].astype(float))
        for got in ours, invoke(saved, inputs):
            if hybrid:  # LiteRT rounds the activations to 8 bits, and Ulna does not.
                assert np.linalg.norm(got[0] - expected[0]) < 0.05 * np.linalg.norm(expected[0])
            elif drift:
                for info, *pair in zip(network.outputs, got, expected, strict=True):
                    real, wanted = (x.astype(float) - info.quantization.zero_point for x in pair)
                    assert np.linalg.norm(real - wanted) < drift * np.linalg.norm(wanted)
            else:
                assert_matches(got, expected, steps)
    network.reset_state()
    assert_matches(network.run(*runs[0]), results[0])


def lstm_tensors(features, kind="float"):
    """The 17 tensors before the state, the 4 after it, and the size of the output."""
    size = 6 if "projection" in features else UNITS
    matrix, integer = weights if kind == "float" else stored, kind == "integer"
    bias = tensor(np.int32, UNITS).between(-4000, 4000).constant if integer else weights(UNITS)
    peephole = int16(UNITS, scale=2**-16).constant if integer else matrix(UNITS)
    norm = int16(UNITS, scale=2**-15).constant if integer else weights(UNITS)
    last = tensor(np.int32, size).constant if integer else weights(size)

    def gates(recipe, count=4):
        return [None if "cifg" in features else recipe] + [recipe] * (count - 1)

    recurrent = weights(UNITS) if "diagonal" in features else matrix(UNITS, size)
    before = gates(matrix(UNITS, FEATURES)) + gates(recurrent)
    before += gates(peephole if "peephole" in features else None, 3) + gates(bias)
    before += [matrix(size, UNITS), last] if "projection" in features else [None, None]
    return before, gates(norm if "norm" in features else None), size


def lstm_file(name, shape, features, kind, **fields):
    file, (before, after, size) = File(), lstm_tensors(features, kind)
    x, hidden, cell = f32(*shape), f32(BATCH, size), f32(BATCH, UNITS)
    if kind == "integer":
        x, hidden = int8(*shape), int8(BATCH, size, scale=1 / 128, zero=4)
        cell = int16(BATCH, UNITS, scale=2**-12)
    inputs = [*map(file.add, [x, *before]), variable(file, hidden), variable(file, cell)]
    inputs += map(file.add, after)
    table = "LSTMOptions" if name == "LSTM" else "UnidirectionalSequenceLSTMOptions"
    file.operator(
        name, inputs, [hidden], options(table, **{"fusedActivationFunction": TANH} | fields)
    )
    if kind == "integer":
        inner = [int16(0, scale=scale) for scale in (2e-4, 3e-4, 4e-4, 5e-4)]
        inner += [int8(0, scale=0.007, zero=-2) if "projection" in features else hidden]
        file.graph.operators[0].intermediates = list(map(file.declare, inner))
    return file


@pytest.mark.parametrize("kind", ["float", "hybrid", "integer"])
@pytest.mark.parametrize("features", ["", "cifg peephole", "projection norm", "peephole norm"])
@pytest.mark.parametrize("name", ["LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"])
def test_lstm(name, features, kind):
    # Layer norm magnifies a step of rounding that the projection feeds back, so that is one turn.
    time = 1 if (features, kind) == ("projection norm", "integer") else TIME
    shape = (BATCH, FEATURES) if name == "LSTM" else (BATCH, time, FEATURES)
    file = lstm_file(name, shape, features, kind, cellClip=0.75, projClip=0.25)
    steps = int(kind == "integer" and "norm" in features)  # The rest has LiteRT's very bits.
    assert_runs_agree(file, steps, hybrid=kind == "hybrid")


# With no activation LiteRT never fills the buffer that it then multiplies, so it is no judge.
@pytest.mark.parametrize("activation", [RELU, RELU6])
def test_time_major_lstm(activation):
    fields = {"timeMajor": True, "fusedActivationFunction": activation}
    shape = TIME, BATCH, FEATURES
    assert_runs_agree(lstm_file("UNIDIRECTIONAL_SEQUENCE_LSTM", shape, "", "float", **fields))


def test_diagonal_lstm():
    name, shape = "UNIDIRECTIONAL_SEQUENCE_LSTM", (BATCH, TIME, FEATURES)
    assert_runs_agree(lstm_file(name, shape, "diagonal", "float", diagonalRecurrentTensors=True))


def test_an_lstm_that_lacks_a_tensor_is_named():
    file = lstm_file("LSTM", (BATCH, FEATURES), "", "float")
    file.graph.operators[0].inputs[7] = -1
    with pytest.raises(ulna.ModelError, match=r"LSTM 't\d+'.*recurrent_to_cell is missing"):
        ulna.read(file.content())


@pytest.mark.parametrize("integer", [False, True])
def test_basic_lstm(integer):
    file, depth = File(), FEATURES + UNITS
    x, hidden, cell = f32(BATCH, FEATURES), f32(BATCH, UNITS), f32(BATCH, UNITS)
    matrix, bias, sums = weights(4 * UNITS, depth), weights(4 * UNITS), f32(1)
    if integer:
        x, hidden = (uint8(BATCH, size, scale=1 / 128, zero=128) for size in (FEATURES, UNITS))
        cell, sums = int16(BATCH, UNITS, scale=2**-11), int16(1, scale=2**-12)
        matrix = uint8(4 * UNITS, depth, scale=0.005).constant
        bias = tensor(np.int32, 4 * UNITS, scale=0.005 / 128).constant
    inputs = map(file.add, [x, hidden, matrix, bias, cell])
    table = options("LSTMOptions", fusedActivationFunction=TANH, kernelType=1)
    file.graph.outputs = file.operator("LSTM", inputs, [hidden, cell, x, sums], table)[:2]
    assert_runs_agree(file, drift=0.001 * integer)  # Several 16-bit roundings lead to the cell.


@pytest.mark.parametrize("auxiliary", ["none", "weighted", "backward"])
@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("kind", ["LSTM", "RNN"])
def test_bidirectional(kind, time_major, auxiliary):
    file, x = File(), f32(*((TIME, BATCH) if time_major else (BATCH, TIME)), FEATURES)
    inputs, state = [file.add(x)], f32(BATCH, UNITS)
    if kind == "LSTM":
        inputs += map(file.add, lstm_tensors("peephole")[0] * 2)
        inputs += [variable(file, state) for _ in range(4)]
    for _ in range(2 * (kind == "RNN")):
        inputs += map(file.add, [weights(UNITS, FEATURES), weights(UNITS, UNITS), weights(UNITS)])
        inputs += [variable(file, state)]
    extra = weights(UNITS, FEATURES) if auxiliary == "weighted" else None
    inputs += map(file.add, [None if auxiliary == "none" else x])
    inputs += map(file.add, [extra] * (8 if kind == "LSTM" else 2))
    fields = {"fusedActivationFunction": TANH, "timeMajor": time_major, "mergeOutputs": time_major}
    if (kind, time_major, auxiliary) == ("RNN", False, "backward"):
        file.inputs[1] = file.inputs[0]  # Here LiteRT's backward cell reads the wrong one.
    table = options(f"BidirectionalSequence{kind}Options", **fields)
    name = "BIDIRECTIONAL_SEQUENCE_LSTM" if kind == "LSTM" else "BIDIRECTIONAL_SEQUENCE_RNN"
    file.operator(name, inputs, [x] * (2 - time_major), table)
    assert_runs_agree(file)


@pytest.mark.parametrize("matrix", [weights, stored])
@pytest.mark.parametrize("shape", [(BATCH, FEATURES), (BATCH, TIME, FEATURES)])
def test_rnn(shape, matrix):
    file = File()
    tensors = f32(*shape), matrix(UNITS, FEATURES), matrix(UNITS, UNITS), weights(UNITS)
    inputs = [*map(file.add, tensors), variable(file, f32(BATCH, UNITS))]
    name, table = [("RNN", "RNNOptions"), ("UNIDIRECTIONAL_SEQUENCE_RNN", "SequenceRNNOptions")][
        len(shape) - 2
    ]
    file.operator(name, inputs, [f32(1)], options(table, fusedActivationFunction=RELU))
    assert_runs_agree(file, hybrid=matrix is stored)


@pytest.mark.parametrize("kind", ["float", "hybrid", "integer"])
def test_svdf(kind):
    file, matrix, filters = File(), weights if kind == "float" else stored, 2 * UNITS
    x, time, bias = f32(BATCH, FEATURES), matrix(filters, TIME), weights(UNITS)
    memory = f32(BATCH, filters * TIME)
    if kind == "integer":
        x, time = int8(BATCH, FEATURES), int16(filters, TIME).between(-4000, 4000).constant
        bias = tensor(np.int32, UNITS).between(-(10**7), 10**7).constant
        memory = int16(BATCH, filters * TIME)
    inputs = [*map(file.add, [x, matrix(filters, FEATURES), time, bias]), variable(file, memory)]
    file.operator("SVDF", inputs, [x], options("SVDFOptions", rank=2, fusedActivationFunction=RELU))
    assert_runs_agree(file, steps=kind == "integer", hybrid=kind == "hybrid")
