"""The guide's backend works once it is installed as a package of its own."""

import subprocess
import sys
from importlib.util import find_spec

import ulna
from support.litert import File, options
from support.needs import ROOT, need
from support.numbers import assert_matches
from support.tensors import f32
from ulna.backends import registry

EXAMPLE = ROOT / "examples" / "backend"


def test_guide_shows_the_example():
    assert (EXAMPLE / "ulna_blas.py").read_text() in (ROOT / "docs" / "backends.md").read_text()


def test_installed_package_adds_a_backend(tmp_path, monkeypatch):
    need(find_spec("pip"), "needs pip")
    assert "Blas" not in registry.installed()
    install = ["install", "--quiet", "--no-deps", "--target", tmp_path, EXAMPLE]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    monkeypatch.syspath_prepend(tmp_path)

    file = File()
    operands = [file.add(one) for one in (f32(2, 5), f32(3, 5).constant, f32(3).constant)]
    with_relu = options("FullyConnectedOptions", fusedActivationFunction=1)
    dense = file.operator("FULLY_CONNECTED", operands, [f32(2, 3)], with_relu)
    file.operator("SOFTMAX", dense, [f32(2, 3)], options("SoftmaxOptions", beta=1))
    network = ulna.load(file.content(), ["blas", "CpuRef"])

    assert [(record.backend, record.refusals) for record in network.placement] == [
        ("Blas", {}),
        ("CpuRef", {"Blas": "no kernel for Softmax"}),
    ]
    assert_matches(network.run(*file.inputs), ulna.load(file.content(), "CpuRef").run(*file.inputs))
