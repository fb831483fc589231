"""Models from PyTorch's exporters, which `make_models.py` writes, against ONNX Runtime."""

import os
from pathlib import Path

import pytest

import ulna
from support.needs import need
from support.numbers import assert_matches
from support.onnx_models import floats, peer

IMAGES, SEQUENCES = [(1, 3, 64, 64), (3, 3, 40, 56)], [(1, 9, 12), (3, 4, 12)]
SHAPES = {
    "resnet": IMAGES,
    "vit": IMAGES,
    "decoder": IMAGES[:1],
    "gru": SEQUENCES,
    "lstm": SEQUENCES,
}


@pytest.mark.parametrize("exporter", ["traced", "dynamo"])
@pytest.mark.parametrize("name", SHAPES)
def test_agrees_with_onnx_runtime(name, exporter):
    folder = os.environ.get("ULNA_EXPORTED_MODELS")
    need(folder, "needs ULNA_EXPORTED_MODELS, a folder from tests/exported/make_models.py")
    path = Path(folder, f"{name}_{exporter}.onnx")
    network = ulna.load(path, "CpuAcc")
    for shape in SHAPES[name]:
        fixed = network.inputs[0].shape  # One exporter fixes a sequence's length.
        x = floats(*(size or chosen for size, chosen in zip(fixed, shape, strict=True)))
        assert_matches(network.run(x), peer(path, [x]))
