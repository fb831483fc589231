"""Builds a flatbuffer from plain descriptions of the schema's tables."""

import sys
from typing import Any

import flatbuffers
import numpy as np
import tflite

#: Kernels read weights in place, with vector loads.
_ALIGNMENT = 16


class Record:
    """A table by its name in the schema. Fields that are `None` are left out.

    A field is a number, a string, an array of the schema's type, a record or a list of records.
    """

    def __init__(self, kind: str, **fields: Any) -> None:
        self.kind, self.fields = kind, fields


def pack(model: Record) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(_built(builder, model), b"TFL3")
    return bytes(builder.Output())


def _built(builder: Any, entry: Any) -> Any:
    """A number as it is, and the offset of anything else."""
    if isinstance(entry, Record):
        module = sys.modules[getattr(tflite, entry.kind).__module__]
        fields = {name: _built(builder, field) for name, field in entry.fields.items()}
        module.Start(builder)
        for name, field in fields.items():
            if field is not None:
                getattr(module, f"Add{name}")(builder, field)
        return module.End(builder)
    if isinstance(entry, list):
        offsets = [_built(builder, record) for record in entry]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    if isinstance(entry, bytes):
        builder.Prep(_ALIGNMENT, len(entry))
        return builder.CreateByteVector(entry)
    if isinstance(entry, np.ndarray):
        return builder.CreateNumpyVector(entry)
    return builder.CreateString(entry, errors="replace") if isinstance(entry, str) else entry
