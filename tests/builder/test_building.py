"""Shapes, names and errors while a graph is being built."""

import numpy as np
import pytest

import ulna

FILTERS = np.ones((8, 3, 3, 3))


def test_open_axes():
    net = ulna.Builder()
    x = net.convolution(net.input("image", (None, None, 10, 3)), FILTERS, strides=2)
    pooled = net.pool(x, "average")
    filled = net.broadcast(0, net.shape(x))
    assert x.shape == filled.shape == (None, None, 4, 8)
    assert pooled.shape == (None, 1, 1, 8)
    network = ulna.compile(net.build(pooled))
    for batch, height in (1, 5), (3, 12):
        (got,) = network.run(np.ones((batch, height, 10, 3), np.float32))
        np.testing.assert_allclose(got, np.full((batch, 1, 1, 8), 27), rtol=1e-6)


def test_names_and_copied_constants():
    net, offsets = ulna.Builder(), np.ones(4, np.float32)
    total = net.elementwise("add", net.input("x", (4,)), offsets)
    offsets[:] = 0
    network = ulna.compile(net.build(total, *net.split(total, 2, 0, name="halves")))
    assert [info.name for info in network.outputs] == ["elementwise_1", "halves:0", "halves:1"]
    assert network.run(offsets)[0].tolist() == [1] * 4


MISTAKES = {
    r"convolution 'bad'.*input of 4 channels": lambda net, x: net.convolution(
        x, FILTERS, name="bad"
    ),
    r"reshape 'reshape_1'.*\(\?, 5, 5, 4\)": lambda net, x: net.reshape(x, (-1, 11)),
    "try 'sigmoid'": lambda net, x: net.activation(x, "sigmod"),
    "relu takes no parameter": lambda net, x: net.activation(x, "relu", alpha=1),
    "name is empty or taken": lambda net, x: net.clamp(x, name="x"),
    "another builder": lambda _, x: ulna.Builder().clamp(x),
    "does not suit the channels": lambda net, x: net.batch_normalization(x, [0] * 5, 1),
    "try 'same' or 'valid'": lambda net, x: net.pool(x, "max", 2, padding="full"),
    "do not fit in int8": lambda net, _: net.constant([300], np.int8),
    "must be a tensor or numbers": lambda net, x: net.elementwise("add", x, "one"),
    "input 'y'.*not a type": lambda net, _: net.input("y", (1,), "real"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistake_is_reported_at_once(message):
    net = ulna.Builder()
    with pytest.raises(ulna.ModelError, match=message):
        MISTAKES[message](net, net.input("x", (None, 5, 5, 4)))


def test_unknown_keyword():
    with pytest.raises(TypeError, match="'stride'"):
        ulna.Builder().convolution(np.ones((1, 3, 3, 3)), FILTERS, stride=2)
