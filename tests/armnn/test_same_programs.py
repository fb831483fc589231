"""The same programs give the same results on the real PyArmNN 20.08 and on Ulna."""

import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest

import ulna.compat.pyarmnn as ann
from support import needs
from support.numbers import assert_matches
from support.pyarmnn import layers, programs

PYTHON = "/usr/bin/python3"
#: Small ones, since Arm NN's CpuRef is slow.
MODELS = ["anomaly_f32", "anomaly_int8", "kws_int8", "resnet8_f32", "resnet8_int8"]


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    """Runs calls `(program, *arguments)` in one process, and gives their results."""
    installed = Path("/usr/lib/python3/dist-packages/pyarmnn").exists()
    needs.need(installed, "needs Debian's python3-pyarmnn and libarmnn-cpuref-backend22")
    folder = tmp_path_factory.mktemp("real")

    def run(*calls):
        (folder / "calls").write_bytes(pickle.dumps(calls))
        command = [PYTHON, "-EBm", "support.pyarmnn", folder / "calls", folder / "results"]
        done = subprocess.run(command, cwd=needs.ROOT / "tests", capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-300:] + done.stderr[-1000:]
        return pickle.loads((folder / "results").read_bytes())

    return run


def arrays(listed):
    return [np.array(*each) for each in listed]


@pytest.fixture(scope="module")
def real_layers(real):
    results = real(*((layers.hand_built, name) for name in layers.NETWORKS))
    return dict(zip(layers.NETWORKS, map(arrays, results), strict=True))


@pytest.mark.parametrize("name", layers.NETWORKS)
def test_a_hand_built_layer(name, real_layers):
    got = layers.hand_built(ann, name, ["CpuRef"])
    assert_matches(got, real_layers[name], steps=int(got[0].dtype != np.int32))


@pytest.mark.parametrize("name", MODELS)
def test_a_parsed_model(name, real):
    path = str(needs.model(name))
    bindings, outputs = real((programs.bindings, path), (programs.classify, path))
    assert programs.bindings(ann, path) == bindings
    assert_matches(programs.classify(ann, path), arrays(outputs), steps=1)


@pytest.mark.parametrize("name", ["ssd_mobilenet_v1_uint8", "mobilenet_v1_uint8"])
def test_a_large_model_has_the_same_bindings(name, real):
    path = str(needs.model(name))
    assert [programs.bindings(ann, path)] == real((programs.bindings, path))


def test_the_profile_has_the_same_shape(real):
    path = str(needs.model("anomaly_int8"))
    assert [programs.profile(ann, path)] == real((programs.profile, path))


def test_every_name_and_default_is_there(real):
    ours, (theirs,) = programs.surface(ann), real((programs.surface,))
    absent = dict.fromkeys(theirs.keys() - ours.keys(), "absent")
    assert absent == {"ICaffeParser": "absent", "ITfParser": "absent"}
    # Later releases changed these, and Ulna follows them.
    changed = {name: ours[name] for name in ours.keys() & theirs if ours[name] != theirs[name]}
    strides = [
        f"{kind}Convolution2dDescriptor.m_Stride{x}" for kind in ("", "Depthwise") for x in "XY"
    ]
    assert changed == {"DataType_QSymmS8": 6, "DataType_QAsymmS8": 7, **dict.fromkeys(strides, 1)}


@pytest.fixture(scope="module")
def real_probes(real):
    path = str(needs.model("anomaly_f32"))
    return real(*((programs.probe, path, expression) for expression in programs.PROBES))


@pytest.mark.parametrize("place", range(len(programs.PROBES)))
def test_a_probe_gives_the_same_value_or_exception(place, real_probes):
    expression = programs.PROBES[place]
    got = programs.probe(ann, str(needs.model("anomaly_f32")), expression)
    assert got == real_probes[place], expression
