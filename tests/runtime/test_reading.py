"""A file that is no sound model gives one clear error."""

import gzip
import io

import numpy as np
import pytest

import ulna
from support.litert import File, one_operator
from support.needs import ROOT
from support.tensors import f32

DIGITS = ROOT / "examples" / "digits"
MODEL = DIGITS / "digits_int8.tflite"


@pytest.mark.parametrize("kind", [str, type(MODEL), bytes, bytearray, memoryview])
def test_reads_paths_and_bytes(kind):
    source = kind(MODEL if kind in (str, type(MODEL)) else MODEL.read_bytes())
    assert ulna.read(source).inputs[0].name == "image"


def test_format_is_told_by_content(tmp_path):
    (tmp_path / "model.onnx").write_bytes(MODEL.read_bytes())
    assert ulna.read(tmp_path / "model.onnx").inputs[0].name == "image"


def test_graph_does_not_share_a_buffer_that_can_change():
    file = one_operator("ADD", [f32(4), np.ones(4)], f32())
    content = bytearray(file.content())
    graph = ulna.read(content)
    content[:] = bytes(len(content))
    np.testing.assert_array_equal(ulna.compile(graph).run(*file.inputs), [file.inputs[0] + 1])


@pytest.mark.parametrize("name", ["absent.tflite", ""])
def test_unreadable_path_is_named(tmp_path, name):
    with pytest.raises(ulna.ModelError, match="cannot read the file") as caught:
        ulna.load(tmp_path / name)
    assert caught.value.subject == str(tmp_path / name)


@pytest.mark.parametrize("source", [None, 3, io.BytesIO()])
def test_source_of_another_type(source):
    with pytest.raises(ulna.ModelError, match="from a path or from bytes"):
        ulna.read(source)


@pytest.mark.parametrize("length", [0, 7, 100, MODEL.stat().st_size // 2])
def test_truncated_model(tmp_path, length):
    content, path = MODEL.read_bytes()[:length], tmp_path / "cut.tflite"
    path.write_bytes(content)
    for source in content, path:
        with pytest.raises(ulna.ModelError, match="looks truncated"):
            ulna.load(source)


def test_every_cut_is_refused_unless_it_loses_only_padding():
    content = one_operator("FULLY_CONNECTED", [f32(1, 3), f32(2, 3).constant], f32()).content()
    for length in range(len(content.rstrip(b"\0"))):
        with pytest.raises(ulna.ModelError, match="looks truncated"):
            ulna.load(content[:length], "CpuRef")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\n\n<!DOCTYPE html><html>", "a web page"),
        (gzip.compress(b"model", mtime=0), "unpack it"),
        ((DIGITS / "seven.png").read_bytes(), "give the model first"),
        (bytes(range(200)), "not a TFLite, ONNX or Arm NN model"),
    ],
    ids=["pointer", "page", "gzip", "image", "noise"],
)
def test_foreign_file(content, message):
    with pytest.raises(ulna.ModelError, match=message):
        ulna.read(content)


def test_all_unsupported_operators_are_named_at_once():
    file = File()
    tensors = [file.add(f32(2))]
    for name in "Frobnicate", "ADD", "HASHTABLE_FIND", "Frobnicate", "FlexErf":
        tensors = file.operator(name, tensors[:1] * 2, [f32(2)])
    with pytest.raises(ulna.UnsupportedError) as caught:
        ulna.read(file.content())
    counts = [str(caught.value).count(name) for name in ("Frobnicate", "HASHTABLE_FIND", "FlexErf")]
    assert counts == [1, 1, 1]
