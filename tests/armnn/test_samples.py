"""Files that Arm NN wrote give the outputs that it recorded."""

import json

import numpy as np
import pytest

import ulna
from support.needs import shared
from support.numbers import assert_matches

RECORDED = [
    *("cnn_float", "conv_uint8", "data_movement", "normalize_resize", "lstm"),
    *("detection_fast", "detection_regular"),
]
DTYPES = {"Float32": np.float32, "QAsymmU8": np.uint8}


def sample(name):
    return shared("arm-nn", "samples", name)


def run(graph, *inputs):
    return ulna.compile(graph, ["CpuRef"]).run(*inputs)


def recording(name, side, values):
    """The recorded arrays for these ends of the graph."""
    arrays = {
        each["id"]: np.array(each["data"], DTYPES[each["dtype"]]).reshape(each["shape"])
        for each in json.loads(sample(f"{name}.json").read_text())[side]
    }
    assert len(arrays) == len(values)
    return [arrays[value.origin["binding"]] for value in values]


@pytest.mark.parametrize("rewritten", [False, True])
@pytest.mark.parametrize("name", RECORDED)
def test_gives_the_recorded_outputs(name, rewritten, tmp_path):
    graph = ulna.read(sample(f"{name}.armnn"))
    if rewritten:
        ulna.save(graph, tmp_path / "again.armnn")
        graph = ulna.read(tmp_path / "again.armnn")
    got = ulna.compile(graph).run(*recording(name, "inputs", graph.inputs))
    expected = recording(name, "outputs", graph.outputs)
    first = name == "lstm"  # Its first output is Arm NN's scratch memory.
    assert [array.shape for array in got] == [array.shape for array in expected]
    assert_matches(got[first:], expected[first:])


def test_reads_an_unsorted_file():
    graph = ulna.read(sample("mock_model.armnn"))
    ends = [(value.name, value.origin["binding"]) for value in graph.inputs + graph.outputs]
    assert ends == [("input_1", 3328), ("dense/Softmax", 2816)]
    (got,) = run(graph, np.load(sample("mock_model_input.npy")).reshape(1, 28, 28, 1))
    assert_matches([got], [np.load(sample("mock_model_output.npy")).reshape(got.shape)], steps=1)


@pytest.mark.parametrize(
    ("name", "meaning"),
    [
        ("old_l2norm", lambda x: x / np.sqrt((x * x).sum(axis=1, keepdims=True))),
        ("old_merger", lambda x, y: np.concatenate([x, y])),
        ("old_pad", lambda x: np.pad(x, [(0, 0), (1, 0), (1, 1), (1, 2)])),
    ],
)
def test_reads_the_oldest_files(name, meaning):
    graph = ulna.read(sample(f"{name}.armnn"))
    random = np.random.default_rng(0)
    inputs = [random.normal(size=value.shape).astype(np.float32) for value in graph.inputs]
    assert_matches(run(graph, *inputs), [meaning(*inputs)])


def test_reads_the_old_bilinear_layer():
    graph = ulna.read(sample("old_resize_bilinear.armnn"))
    # Interpolating a plane gives the plane, at the places where the new pixels lie.
    (_, channels, *old), (_, _, *new) = graph.inputs[0].shape, graph.outputs[0].shape

    def plane(sizes):
        rows, columns = (np.arange(size) * was / size for size, was in zip(sizes, old, strict=True))
        return np.tile(rows[:, None] * 7 + columns, (1, channels, 1, 1)).astype(np.float32)

    assert_matches(run(graph, plane(old)), [plane(new)])


@pytest.mark.parametrize("name", ["cnn_float", "data_movement", "lstm", "detection_fast"])
def test_damage_gives_an_error_and_no_traceback(name):
    content = sample(f"{name}.armnn").read_bytes()
    for length in range(0, len(content) - 64, 97):
        with pytest.raises(ulna.ModelError):
            ulna.read(content[:length])
    random, refused = np.random.default_rng(0), 0
    for _ in range(120):
        changed = bytearray(content)
        changed[random.integers(len(content))] = random.choice([0, 1, 2, 7, 128, 255])
        try:
            ulna.read(changed)
        except ulna.Error:
            refused += 1
    assert refused
