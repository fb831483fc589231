"""Graphs saved as TFLite files, and run by LiteRT."""

from dataclasses import replace

import ulna
from support.litert import interpreter, invoke
from ulna.formats.tflite.writer import write


def rewritten(content):
    """The file as the exporters write it. A graph that is just as it was read would be copied."""
    return write(replace(ulna.read(content)))


def in_litert(graph, inputs, reference=False):
    return invoke(interpreter(write(graph), reference), inputs)
