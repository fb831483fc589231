"""Graphs saved as TFLite files, and run by LiteRT."""

from dataclasses import replace

import numpy as np

import ulna
from support.litert import interpreter, invoke
from support.numbers import assert_matches
from ulna.formats.tflite.writer import write


def rewritten(content):
    """The file as the exporters write it. A graph that is just as it was read would be copied."""
    return write(replace(ulna.read(content)))


def assert_same_when_rewritten(file, steps=0):
    """Over several runs, so that state counts."""
    old, new = (
        interpreter(content, True) for content in (file.content(), rewritten(file.content()))
    )
    for shift in range(3):
        inputs = [np.roll(x, shift) for x in file.inputs]
        assert_matches(invoke(new, inputs), invoke(old, inputs), steps)


def in_litert(graph, inputs, reference=False):
    return invoke(interpreter(write(graph), reference), inputs)
