"""Networks that Arm NN 20.08 ran, built again by hand, give the outputs that it recorded."""

import json

import numpy as np
import pytest
from flatbuffers.table import Table

import ulna
from support.needs import shared
from support.numbers import assert_matches
from ulna.builder import quantized

DTYPES = {"Float32": np.float32, "QAsymmU8": np.uint8}


def field(table, slot):
    return Table(table.Bytes, table.Indirect(table.Pos + table.Offset(4 + 2 * slot)))


def numbers(table, slot, dtype):
    offset = table.Offset(4 + 2 * slot)
    return np.frombuffer(table.Bytes, dtype, table.VectorLen(offset), table.Vector(offset))


def held_tensors(data):
    """A function that reads a constant from these slots of a layer of the .armnn file."""
    root = Table(data, int.from_bytes(data[:4], "little"))

    def held(layer, *slots, dtype=np.float32):
        table = Table(data, root.Indirect(root.Vector(root.Offset(4)) + 4 * layer))
        for slot in (1, *slots):
            table = field(table, slot)
        return numbers(field(table, 2), 0, dtype).reshape(numbers(field(table, 0), 0, np.uint32))

    return held


def cnn_float(net, held, x):
    x = net.convolution(x, held(1, 2), held(1, 3), padding=1)
    x = net.batch_normalization(x, held(2, 2), held(2, 3), held(2, 5), held(2, 4), epsilon=1e-4)
    filters = held(4, 2).transpose(2, 3, 1, 0).reshape(1, 3, 2, 6)
    x = net.depthwise_convolution(net.clamp(x, 0, 6), filters, held(4, 3))
    x = net.pool(x, "average", 2, round_up=True)
    return [net.softmax(net.fully_connected(x, held(7, 2), held(7, 3)))]


def conv_uint8(net, held, x):
    filters = net.constant(held(1, 2, dtype=np.uint8), quantized(np.uint8, 1 / 128, 120))
    bias, into = held(1, 3, dtype=np.int32), quantized(np.uint8, 1 / 16, 128)
    x = net.convolution(x, filters, bias, strides=2, into=into)
    return x, net.convert(x, np.float32)


def data_movement(net, _, x):
    return (
        net.batch_to_space(x, 2, [(1, 0), (0, 1)], channels_first=True),
        net.batch_to_space(x, 2, [(1, 0), (0, 1)]),
        net.transpose(x, np.argsort([0, 2, 3, 1])),
        net.transpose(x, (0, 2, 3, 1)),
        net.slice(x, np.s_[1, :, :, ::-1]),
        net.concat(net.split(x, 2, axis=1)[::-1], axis=3),
    )


def normalize_resize(net, _, x):
    local = {"size": 3, "alpha": 0.5, "beta": 0.75, "bias": 2}
    return (
        net.local_response_normalization(x, axes=[1], **local),
        net.local_response_normalization(x, axes=[2, 3], **local),
        net.l2_normalization(x, axis=1),
        net.instance_normalization(x, epsilon=1e-12, channels_first=True),
        net.resize(x, (2, 5), "linear", half_pixel=True, channels_first=True),
        net.elementwise("exp", x),
    )


def lstm(net, held, *inputs):
    gates = "forget", "cell", "output"
    keys = [
        key.format(gate) for key in ("input_to_{}", "recurrent_to_{}", "{}_bias") for gate in gates
    ]
    keys += ["input_to_input", "recurrent_to_input", "cell_to_input", "input_bias"]
    keys += ["projection", "projection_bias", "cell_to_forget", "cell_to_output"]
    outputs, hidden, cell = net.lstm(*inputs, {key: held(3, 2, n) for n, key in enumerate(keys)})
    return hidden, cell, outputs


def detection_fast(net, held, *inputs, regular=False):
    limits = {"max_detections": 4, "score_threshold": 0.2, "iou_threshold": 0.5}
    return net.detection_postprocess(
        *inputs, held(2, 2), classes=2, regular=regular, detections_per_class=2, **limits
    )


def detection_regular(*arguments):
    return detection_fast(*arguments, regular=True)


@pytest.mark.parametrize(
    "build",
    [
        cnn_float,
        conv_uint8,
        data_movement,
        normalize_resize,
        lstm,
        detection_fast,
        detection_regular,
    ],
)
def test_gives_the_recorded_outputs(build):
    path = shared("arm-nn", "samples", f"{build.__name__}.json")
    inputs, expected = (
        [np.array(each["data"], DTYPES[each["dtype"]]).reshape(each["shape"]) for each in tensors]
        for tensors in map(json.loads(path.read_text()).get, ("inputs", "outputs"))
    )
    net = ulna.Builder()
    dtype = quantized(np.uint8, 1 / 64, 128) if build is conv_uint8 else np.float32
    tensors = [net.input(f"x{place}", array.shape, dtype) for place, array in enumerate(inputs)]
    outputs = build(net, held_tensors(path.with_suffix(".armnn").read_bytes()), *tensors)
    # The first output of Arm NN's LSTM is its scratch memory.
    assert_matches(ulna.compile(net.build(*outputs)).run(*inputs), expected[build is lstm :])
