"""Runs the command in this process, in a folder of its own."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from support.litert import File
from support.tensors import f32
from ulna.cli import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)

    @property
    def error(self):
        """The one line that explains a mistake."""
        assert self.status == 1
        (line,) = [line for line in self.err.splitlines() if line.startswith("error: ")]
        return line


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(list(map(str, arguments)))
        return Outcome(stopped.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def echo(command):
    """Writes a model whose outputs are its inputs, which are tensor recipes by name."""

    def write(inputs):
        file = File()
        for name, recipe in inputs.items():
            sizes = [1 if size is None else size for size in recipe.shape]
            index = file.add(replace(recipe, shape=sizes))
            table = file.graph.tensors[index]
            table.name, table.shapeSignature = (
                name,
                [-1 if size is None else size for size in recipe.shape],
            )
        file.graph.outputs = file.graph.inputs
        Path("echo.tflite").write_bytes(file.content())
        return "echo.tflite"

    return write


@pytest.fixture
def fed(command, echo):
    """The array that a model with one input gets from these arguments, and the notes on it."""

    def run(recipe, *arguments):
        outcome = command("run", echo({"x": recipe}), *arguments, "-o", "out.npz")
        assert outcome.status == 0, outcome.err
        with np.load("out.npz") as saved:
            return saved["x"], outcome.err

    return run


@pytest.fixture
def classify(command, echo):
    """Runs a classifier whose classes rank 1, 2, 0, with a label file of these bytes."""

    def run(labels, *arguments):
        Path("labels.txt").write_bytes(labels)
        np.save("x.npy", np.float32([[0.125, 0.5, 0.375]]))
        return command("run", echo({"x": f32(1, 3)}), "x.npy", "--labels", "labels.txt", *arguments)

    return run
