"""The ResNet-18 example runs."""

import importlib.util
import subprocess
import sys

from support.needs import ROOT, need, shared


def test_resnet18():
    installed = all(map(importlib.util.find_spec, ("huggingface_hub", "safetensors")))
    need(installed, "needs the examples extra")
    files = shared("models", "inputs", "parrot.png"), shared("models", "labels", "imagenet.txt")
    command = [sys.executable, ROOT / "examples/resnet18.py", *files]
    result = subprocess.run(command, capture_output=True, text=True)
    need("LocalEntryNotFoundError" not in result.stderr, "needs to reach Hugging Face")
    assert "macaw" in result.stdout.partition("\n")[0], result.stderr
