"""`inspect`, `bench` and `backends`, the options that commands share, and how the process ends."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import ulna
from support import needs
from support.litert import File, options
from support.tensors import f32
from ulna.backends import registry

ULNA = [sys.executable, "-m", "ulna"]


def write_model(inner="features"):
    """A convolution of 18 * 36 MACs, a reshape with the batch baked in, and a dense layer."""
    file = File()
    operands = [file.add(one) for one in (f32(1, 5, 5, 4), f32(2, 3, 3, 4).constant, [0.0, 1.0])]
    strides = options("Conv2DOptions", padding=schema.Padding.VALID, strideH=1, strideW=1)
    (features,) = file.operator("CONV_2D", operands, [f32(1, 3, 3, 2)], strides)
    (flat,) = file.operator("RESHAPE", [features, file.add([1, 18])], [f32(1, 18)])
    (out,) = file.operator("FULLY_CONNECTED", [flat, file.add(f32(7, 18).constant)], [f32(1, 7)])
    for index, name in (0, "image"), (features, inner), (out, "scores"):
        file.graph.tensors[index].name = name
    ends = [
        options("TensorMap", name=name, tensorIndex=at) for name, at in (("in", 0), ("out", out))
    ]
    file.model.signatureDefs = [
        options("SignatureDef", signatureKey="classify", inputs=ends[:1], outputs=ends[1:])
    ]
    Path("model.tflite").write_bytes(file.content())
    np.save("x.npy", file.inputs[0])


@pytest.fixture(autouse=True)
def _model(command):
    write_model()


@pytest.mark.parametrize("batch", [1, 4])
def test_inspect(command, batch):
    report = command("inspect", "model.tflite", "--shape", f"image={batch},5,5,4", "--json").json
    assert report["inputs"] == [
        {"name": "image", "shape": [batch, 5, 5, 4], "dtype": "float32", "quantization": None}
    ]
    assert [
        (row["op"], row["shape"], row["macs"], row["weight_bytes"]) for row in report["layers"]
    ] == [
        ("CONV_2D", [batch, 3, 3, 2], 648 * batch, 296),
        ("RESHAPE", [batch, 18], 0, 8),
        ("FULLY_CONNECTED", [batch, 7], 126 * batch, 504),
    ]
    assert (report["macs"], report["weight_bytes"]) == (774 * batch, 808)


@pytest.mark.parametrize(("name", "millions"), [("kws_int8", 2.66), ("lstm_mnist_f32", 0.11)])
def test_macs_of_real_models(command, name, millions):
    report = command("inspect", needs.model(name), "--backends", "CpuRef", "--json").json
    assert round(report["macs"] / 1e6, 2) == millions


def test_fallback_is_explained(command):
    pin = "--pin", "features=CpuRef"
    reason = "the layer is pinned to CpuRef"
    assert (
        f"CpuAcc does not run 'features': {reason}" in command("inspect", "model.tflite", *pin).out
    )
    assert reason in command("run", "model.tflite", "x.npy", *pin).err
    first = command("inspect", "model.tflite", *pin, "--json").json["layers"][0]
    assert (first["backend"], first["refusals"]) == ("CpuRef", {"CpuAcc": reason})


def test_names_stay_text(command):
    write_model("[bold]:smile:\x1b[2J\n[/x]")
    for arguments in ["inspect"], ["run", "x.npy", "--outputs", "[bold]:smile:\x1b[2J\n[/x]"]:
        outcome = command(arguments[0], "model.tflite", *arguments[1:])
        assert "[bold]:smile:\\x1b[2J\\n[/x]" in outcome.out
    assert "\x1b" not in command("inspect", "model.tflite", "--outputs", "absent").error


def test_long_names_are_shortened_on_a_terminal_alone(command, monkeypatch):
    name = "start/" + "long/" * 60 + "end"
    write_model(name)
    assert name in command("inspect", "model.tflite").out
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "100")
    assert "start/long/lon.../long/long/end" in command("inspect", "model.tflite").out
    assert command("inspect", "model.tflite", "--json").json["layers"][0]["layer"] == name


@pytest.mark.parametrize(
    ("option", "names"),
    [
        (["--outputs", "features,scores"], ["features", "scores"]),
        (["--signature", "classify"], ["out"]),
    ],
)
def test_choosing_outputs(command, option, names):
    (sample,) = command("run", "model.tflite", "x.npy", *option, "--json").json["samples"]
    assert [output["name"] for output in sample["outputs"]] == names


def test_bench(command):
    arguments = "bench", "model.tflite", "--runs", 7, "--threads", 3, "--backends", "cpuref"
    report = command(*arguments, "--shape", "2,5,5,4", "--json").json
    assert (report["runs"], report["threads"], report["shapes"]) == (7, 3, {"image": [2, 5, 5, 4]})
    assert list(report["layers_by_backend"]) == ["CpuRef"]
    percentiles = [report["latency_ms"][key] for key in ("min", "p50", "p90", "p99", "max")]
    assert percentiles == sorted(percentiles)
    assert all(word in command(*arguments).out for word in ("p99", "7 runs", "compile", "memory"))


def test_backends(command, monkeypatch):
    monkeypatch.setattr(registry, "installed", (registry.installed() | {"Gone": "gone:Gone"}).copy)
    listed = {row["name"]: row for row in command("backends", "--json").json["backends"]}
    assert [listed[name]["available"] for name in ("CpuRef", "Gone")] == [True, False]
    assert listed["Gone"]["description"] in command("backends").out


@pytest.mark.parametrize("name", ["run", "inspect", "bench"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.tflite"], "absent.tflite: cannot read the file"),
        (["x.npy"], "give the model first"),
        (["model.tflite", "--backends", "Cuda"], "no backend 'Cuda'"),
        (["model.tflite", "--threads", "0"], "0 threads"),
        (["model.tflite", "--shape", "input=1,5,5,4"], "no input 'input'; try 'image'"),
        (["model.tflite", "--shape", "image=1,5,5,3"], "cannot take 'image' (1, 5, 5, 3)"),
        (["model.tflite", "--outputs", "feature"], "no tensor 'feature'"),
        (["model.tflite", "--signature", "train"], "no signature 'train'; try 'classify'"),
        (["model.tflite", "--pin", "conv=CpuRef"], "no layer 'conv'"),
    ],
)
def test_mistake_is_one_line(command, name, arguments, message):
    outcome = command(name, *arguments, *["x.npy"] * (name == "run"))
    assert message in outcome.error
    assert (outcome.out, outcome.err) == ("", outcome.error + "\n")


@pytest.mark.parametrize(
    "option",
    [
        ["--shape", "image=1x5x5x4"],
        ["--pin", "features"],
        ["--mean", "1,2"],
        ["--mean", "grey"],
        ["--std", "0"],
        ["--top", "0"],
        ["-o", "model.tflite"],
        ["--colour"],
    ],
)
def test_wrong_usage(command, option):
    outcome = command("run", "model.tflite", "x.npy", *option)
    assert (outcome.status, outcome.out) == (2, "")
    assert option[0] in outcome.err


def test_interrupt_leaves_nothing_behind(command, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(ulna.Network, "run", interrupt)
    assert command("run", "model.tflite", "x.npy", "-o", "out.npz").status == 130
    assert {path.name for path in Path().iterdir()} == {"model.tflite", "x.npy"}


def test_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as closed:
        arguments = [*ULNA, "inspect", "model.tflite", "--backends", "CpuRef"]
        process = subprocess.run(arguments, stdout=closed, stderr=subprocess.PIPE)
    assert (process.returncode, process.stderr) == (1, b"")


def test_start_up_loads_nothing_heavy():
    heavy = "{'tflite', 'llvmlite', 'PIL', 'rich'}"
    code = f"import sys, ulna.cli; assert not {heavy} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)
