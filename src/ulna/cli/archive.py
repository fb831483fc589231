"""Saves the outputs of `ulna run` as an `.npz` file, which appears whole or not at all."""

import os
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ulna.graph import Array, InputError, TensorInfo


@contextmanager
def archive(path: Path, outputs: Sequence[TensorInfo]) -> Iterator[list[list[Array]]]:
    """A list to add each sample's results to. They are saved if the block ends well."""
    samples: list[list[Array]] = []
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    with _writing(path):  # A bad path is better met before the work than after it.
        draft.touch()
    try:
        yield samples
        with _writing(path):
            # `np.savez` takes names as keywords, and some of those are its own.
            with zipfile.ZipFile(draft, "w") as bundle:
                for name, array in _entries(outputs, samples).items():
                    with bundle.open(f"{name}.npy", "w", force_zip64=True) as file:
                        np.save(file, array.astype(np.float32) if _is_foreign(array) else array)
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _entries(outputs: Sequence[TensorInfo], samples: list[list[Array]]) -> dict[str, Array]:
    """Several samples are stacked, or else numbered if their shapes differ."""
    entries = {}
    names = [info.name for info in outputs]
    for place, arrays in enumerate(zip(*samples, strict=True)):
        name = names[place]
        if not name or name in names[:place]:
            name = f"{name or 'output'}_{place}"
        if len(arrays) == 1:
            entries[name] = arrays[0]
        elif len({array.shape for array in arrays}) == 1:
            entries[name] = np.stack(arrays)
        else:
            entries |= {f"{name}/{index}": array for index, array in enumerate(arrays)}
    return entries


def _is_foreign(array: Array) -> bool:
    """Whether NumPy's format lacks the array's type, as it does bfloat16."""
    return array.dtype.kind == "V"


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write the file ({error.strerror})", subject=str(path)) from error
