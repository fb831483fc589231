"""Things that a test needs from outside the project."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def need(available, reason):
    """Skip the test without something that it needs. CI must have everything, so there it fails."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def sample(names, every, start=0):
    """One in `every` of a table's rows, to keep CI short, or all if ULNA_TEST_ALL is set."""
    return list(names) if os.environ.get("ULNA_TEST_ALL") else list(names)[start::every]


def shared(*parts):
    """A path in the corpus of real models and inputs, which lies beside the checkout."""
    path = ROOT.parent.joinpath("shared", *parts)
    need(path.exists(), "needs the model corpus in ../shared")
    return path


def model(name):
    return shared("models", "tflite", f"{name}.tflite")
