"""Saves the tensors of `ulna run` as an `.npz` file, which appears whole or not at all."""

import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ulna.graph import Array, InputError


class Archive:
    """Collects the arrays of some tensors, sample after sample."""

    def __init__(self) -> None:
        self._arrays: dict[tuple[str, int], list[Array]] = {}

    def add(self, name: str, place: int, array: Array) -> None:
        """Keep a tensor's next array. `place` tells tensors of the same name apart."""
        self._arrays.setdefault((name, place), []).append(array)

    @contextmanager
    def saving(self, path: Path | None) -> Iterator[None]:
        """Save the arrays if there is a path, and the block ends well and leaves some."""
        if path is None:
            yield
            return
        draft = path.with_name(f".{path.name}.{os.getpid()}.part")
        with _writing(path):  # A bad path is better met before the work than after it.
            draft.touch()
        try:
            yield
            if self._arrays:
                with _writing(path):
                    self._write(draft)
                    draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def _write(self, path: Path) -> None:
        # `np.savez` takes names as keywords, and some of those are its own.
        with zipfile.ZipFile(path, "w") as bundle:
            for name, array in self._entries():
                with bundle.open(f"{name}.npy", "w", force_zip64=True) as file:
                    np.save(file, array.astype(np.float32) if _is_foreign(array) else array)

    def _entries(self) -> Iterator[tuple[str, Array]]:
        """Several samples are stacked, or else numbered if their shapes differ."""
        taken = {""}
        for (own, place), arrays in self._arrays.items():
            name = f"{own or 'output'}_{place}" if own in taken else own
            taken.add(own)
            if len(arrays) == 1:
                yield name, arrays[0]
            elif len({array.shape for array in arrays}) == 1:
                yield name, np.stack(arrays)
            else:
                yield from ((f"{name}/{index}", array) for index, array in enumerate(arrays))


def _is_foreign(array: Array) -> bool:
    """Whether NumPy's format lacks the array's type, as it does bfloat16."""
    return array.dtype.kind == "V"


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write the file ({error.strerror})", subject=str(path)) from error
