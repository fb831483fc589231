"""Whole models from TensorFlow's converter, which `make_models.py` writes, against LiteRT."""

import os
from pathlib import Path

import numpy as np
import pytest

import ulna
from support.litert import interpreter, invoke
from support.needs import need
from support.numbers import assert_matches


@pytest.mark.parametrize("precision", ["float", "dynamic", "int8"])
@pytest.mark.parametrize(
    "name", ["gru", "lstm", "transformer", "unet", "mobilenet_v3", "efficientnet"]
)
def test_agrees_with_litert(name, precision):
    folder = os.environ.get("ULNA_CONVERTED_MODELS")
    need(folder, "needs ULNA_CONVERTED_MODELS, a folder from tests/converted/make_models.py")
    content = Path(folder, f"{name}_{precision}.tflite").read_bytes()
    samples = np.load(Path(folder, f"{name}.npy"))[:, None]
    network, engines = ulna.load(content), [interpreter(content, kind) for kind in (True, False)]
    got = np.stack([network.run(sample)[0] for sample in samples])
    reference, default = (np.stack([invoke(each, [x])[0] for x in samples]) for each in engines)

    # Much of an untrained network's output is the same for any input, and must not hide the rest.
    norm = np.linalg.norm
    varying = norm(reference - reference.mean(axis=0))
    if precision == "float":
        assert_matches([got], [reference])
    else:
        allowed = min(0.05 * norm(reference), 0.5 * varying)
        assert norm(got - reference) <= max(2 * norm(default - reference), allowed)
    assert varying > 0.02 * norm(reference)
    left = [record for record in network.placement if record.backend != "CpuAcc"]
    assert len(left) <= max(1, len(network.placement) // 50), left
    assert "WHILE" not in [record.op for record in left]
