"""`ulna execute-network`: ExecuteNetwork's flags, files and exit status."""

import json
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest

from support.litert import File, one_operator
from support.tensors import f32, int8


@pytest.fixture
def execute(command):
    """Runs a model that gives `less = a - b` and `more = a + b`, and has a second subgraph."""
    file = File()
    a, b = file.add(f32(1, 2)), file.add(f32(1, 2))
    outputs = [file.operator(name, [a, b], [f32(1, 2)])[0] for name in ("SUB", "ADD")]
    file.graph.outputs = outputs
    for tensor, name in zip(file.graph.tensors, ["a", "b", "less", "more"], strict=True):
        tensor.name = name
    file.start_subgraph()
    file.operator("NEG", [file.add(f32(2))], [f32(2)])
    Path("model.tflite").write_bytes(file.content())
    Path("a.txt").write_text("5\t7.5\n")
    Path("b").write_text("1:2,")

    def run(flags, model="model.tflite"):
        return command("execute-network", "-m", model, "-c", "CpuRef", *flags.split())

    return run


def printed(outcome):
    assert outcome.status == 0, outcome.err
    return [line for line in outcome.out.splitlines() if not line.startswith("Info: ")]


LESS, MORE = "less: 4.000000 5.500000 ", "more: 6.000000 9.500000 "
SWAPPED = "less: -4.000000 -5.500000 "


@pytest.mark.parametrize(
    ("flags", "lines"),
    [
        ("-d a.txt,b", [LESS, MORE]),
        ("--input-tensor-data=a.txt,b -c CpuAcc --number-of-threads 2", [LESS, MORE]),
        ("-d a.txt,b -i b,a -o more,less", [MORE, SWAPPED]),
        ("-d a.txt,b,b,a.txt -I 3 -o less", [LESS, SWAPPED, LESS]),
        ("-d a.txt,b,b,a.txt -I 40 -P 2 -o less", [LESS, SWAPPED] * 20),
        ("-d a.txt,b -n -o less -r 60000 --do-not-print-output=false", [LESS]),
        ("-d a.txt,b -Nl", []),
        ("-s 2,2:2,2 -o less", ["less: " + "0.000000 " * 4]),
        ("-x 1 -d b", ["t1: -1.000000 -2.000000 "]),
    ],
)
def test_flags(execute, flags, lines):
    assert printed(execute(flags)) == lines


def test_output_files(execute):
    execute("-d a.txt,b,b,a.txt -I 2 -w 1,2,3,4.npy -N")
    assert [Path(name).read_text() for name in "123"] == [
        "less: 4.0 5.5 ",
        "more: 6.0 9.5 ",
        "less: -4.0 -5.5 ",
    ]
    assert np.load("4.npy").tolist() == [[6, 9.5]]
    assert printed(execute("-d 4.npy,b -o less")) == ["less: 5.000000 7.500000 "]


def test_quantised_tensors(execute):
    recipe = int8(2, scale=0.5, zero=3)
    Path("q.tflite").write_bytes(one_operator("RESHAPE", [recipe, [2]], recipe).content())
    assert printed(execute("-d b", "q.tflite")) == ["t2: 1 2 "]
    assert printed(execute("-d a.txt -q", "q.tflite")) == ["t2: 13 18 "]
    assert printed(execute("-d b -l", "q.tflite")) == ["t2: -1.000000 -0.500000 "]
    assert "pass -q" in execute("-d a.txt", "q.tflite").error


def test_comparisons(execute):
    Path("a.txt").write_text("0.1 0.123456789")
    execute("-d a.txt,b -w less,more.npy")
    same = "Byte level root mean square error: 0"
    assert printed(execute("-d a.txt,b -N -C less,more.npy -B CpuAcc -A")) == [same] * 6
    # 1.0 is 00 00 80 3f, so the error is sqrt((128 ** 2 + 63 ** 2) / 8).
    Path("less").write_text("less, Float32 : 1 0")
    assert printed(execute("-N -o less -C less")) == [same[:-1] + "50.4393"]


def test_looking_inside(execute, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    outcome = execute("-d a.txt,b -N -p -F -v")
    assert [json.loads(line)["data"] for line in printed(outcome)] == [[[4, 5.5]], [[6, 9.5]]]
    folder = Path(re.search("outputs in (.*)", outcome.err)[1])
    assert np.load(folder / "0001_more.npy").tolist() == [[6, 9.5]]
    assert Path("model.dot").read_text().startswith("digraph")


def test_serializing(execute):
    execute("-s 2,2:2,2 -o less --serialize-to-armnn")
    Path("c.txt").write_text("1 2 3 4")
    Path("d.txt").write_text("1 1 1 1")
    lines = printed(execute("-d c.txt,d.txt", "model.tflite.armnn"))
    assert lines == ["less: 0.000000 1.000000 2.000000 3.000000 "]


def test_profiling(execute):
    report = json.loads("".join(printed(execute("-N -e -I 3 -P 2"))))
    steps = report["ArmNN"]["inference_measurements_#1"]["Execute_#4"]
    assert list(steps)[-2:] == ["RefSubWorkload_Execute_#5", "RefAddWorkload_Execute_#6"]
    assert len(steps["RefSubWorkload_Execute_#5"]["Wall clock time_#5"]["raw"]) == 3


def test_flags_without_a_meaning_are_noted(execute):
    flags = "-f tflite-binary -y float -T delegate -R --tuning-level 0 --infer-output-shape=true"
    outcome = execute(f"-d a.txt,b {flags}")
    assert printed(outcome) == [LESS, MORE]
    assert outcome.err.count(" has no effect: ") == len(outcome.err.splitlines()) == 6


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-r 0.000001", "greater than provided threshold time"),
        ("-r nan", "invalid milliseconds value"),
        ("--iteration 2", "unrecognized arguments: --iteration"),
        ("-I -1", "invalid count value"),
        ("-T other", "invalid choice"),
        ("-c Npu", "no backend 'Npu'"),
        ("-m absent.tflite", "absent.tflite: cannot read"),
        ("-d a.txt", "-d: got 1 files for 2 inputs"),
        ("-d a.txt,absent", "absent: cannot read"),
        ("-d a.txt,b -s 2,2:2,2", "a.txt: got 2 numbers"),
        ("-s 1,2", "got 1 shapes for 2 inputs"),
        ("-i a", "name a,b"),
        ("-i a,c", "no input 'c'"),
        ("-o most", "no tensor 'most'"),
        ("-w one", "-w: got 1 files"),
        ("-w absent/one,two", "cannot write"),
        ("-C model.tflite,b", "model.tflite: this is not UTF-8"),
        ("-C b,b", "b: this is no output of float32"),
        ("-x 2", "no subgraph 2"),
    ],
)
def test_any_failure_has_status_1(execute, flags, message):
    assert message in execute(flags).error


def test_help_and_required_flags(command):
    for arguments in [], ["-h"]:
        outcome = command("execute-network", *arguments)
        assert (outcome.status, "--input-tensor-data" in outcome.out) == (0, True)
    assert "required: -c/--compute" in command("execute-network", "-m", "model.tflite").error
