"""Readers of model files. Nothing outside this package knows a format."""

import os
from pathlib import Path
from typing import TypeAlias

from ulna.graph import Graph, ModelError, blame

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview

#: How files that get mistaken for models begin.
_FOREIGN = {
    b"version https://git-lfs": ("a Git LFS pointer", "fetch the model with `git lfs pull`"),
    b"<": ("a web page", "download the raw file, not the page that shows it"),
    b"PK\x03\x04": ("a zip archive", "unpack it, or convert a Keras or PyTorch model to TFLite"),
    b"\x1f\x8b": ("a gzip archive", "unpack it first"),
    b"\x89HDF": ("a Keras HDF5 model", "convert it to TFLite"),
    b"\x89PNG": ("an image", "give the model first, then its inputs"),
    b"\xff\xd8\xff": ("an image", "give the model first, then its inputs"),
    b"\x93NUMPY": ("a NumPy array", "give the model first, then its inputs"),
}


def read(source: Source) -> Graph:
    """Read a model from a path or from bytes. Its format is told by its content.

    Raises `ModelError` for a file that is missing, damaged or no model, and `UnsupportedError`,
    naming all of them, for operators or types that Ulna lacks.
    """
    if isinstance(source, bytes | bytearray | memoryview):
        with blame("the model's bytes"):
            return _parse(bytes(source))
    if not isinstance(source, str | os.PathLike):
        raise ModelError(f"a model is read from a path or from bytes, not {type(source).__name__}")
    with blame(os.fspath(source)):
        try:
            content = Path(source).read_bytes()
        except OSError as error:
            cause = f"cannot read the file ({error.strerror})"
            raise ModelError(cause, "check the path") from error
        return _parse(content)


def _parse(content: bytes) -> Graph:
    if content[4:8] == b"TFL3":
        from ulna.formats.tflite.reader import read_tflite

        return read_tflite(content)
    if len(content) < 8:
        state = f"has only {len(content)} bytes" if content else "is empty"
        raise ModelError(f"the file {state}, so it looks truncated", "download or export it again")
    for start, (kind, remedy) in _FOREIGN.items():
        if content[:256].lstrip().startswith(start):
            raise ModelError(f"this is {kind}, not a model", remedy)
    raise ModelError("this is not a TFLite model", "give a .tflite file, or convert it to one")
