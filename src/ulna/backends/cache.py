"""Compiled code on disk. The cache only saves time: if it fails, the code is made again."""

import os
import stat
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import numpy as np

from ulna.backends.digests import key
from ulna.backends.memory import allocate
from ulna.graph import Array

__all__ = ["fetch", "folder", "holds", "key", "load", "store"]

#: An entry is a list of parts. They come back as bytes that start on a cache line.
Parts: TypeAlias = Sequence[bytes | Array]

#: Past this size the entries that were used longest ago are deleted.
LARGEST_BYTES = 2 << 30
#: An entry starts with words of this type: a checksum, the number of parts, and their sizes.
_WORD = np.dtype("<u8")


def folder() -> Path:
    if chosen := os.environ.get("ULNA_CACHE_DIR"):
        return Path(chosen).expanduser()
    import platformdirs  # Slow to import.

    return platformdirs.user_cache_path("ulna", appauthor=False)


def fetch(name: str, build: Callable[[], Parts]) -> list[Array]:
    """The entry of this name, which is built and stored if it is missing or damaged."""
    if (parts := load(name)) is None:
        store(name, parts := [np.frombuffer(part, np.uint8) for part in build()])
    return parts


def holds(name: str) -> bool:
    return os.access(folder() / f"{name}.ulna", os.R_OK)


def load(name: str) -> list[Array] | None:
    """The entry of this name, if it is there. One that cannot be trusted is deleted."""
    path, parts = folder() / f"{name}.ulna", None
    with suppress(OSError):
        if (parts := _read(path, name)) is None:
            path.unlink()
        else:
            os.utime(path)
    return parts


def _read(path: Path, name: str) -> list[Array] | None:
    with suppress(ValueError), path.open("rb") as file:
        status = os.fstat(file.fileno())
        checksum, count = np.frombuffer(file.read(2 * _WORD.itemsize), _WORD).tolist()
        sizes = np.frombuffer(file.read(min(count * _WORD.itemsize, status.st_size)), _WORD)
        if file.tell() + sum(sizes.tolist()) != status.st_size or not _is_private(status):
            return None
        parts = [allocate(size) for size in sizes.tolist()]
        for part in parts:
            file.readinto(part.data)
        if checksum == _checksum(name, parts):
            return parts
    return None


def store(name: str, parts: Sequence[Array]) -> None:
    """Write an entry whole, or else not at all."""
    import tempfile  # Slow to import, and a warm start writes nothing.

    header = np.array([_checksum(name, parts), len(parts), *(part.size for part in parts)], _WORD)
    with suppress(OSError):
        (place := folder()).mkdir(mode=0o700, parents=True, exist_ok=True)
        handle, temporary = tempfile.mkstemp(dir=place, suffix=".part.ulna")
        try:
            with os.fdopen(handle, "wb") as file:
                file.writelines(part.data for part in (header, *parts))
            Path(temporary).replace(place / f"{name}.ulna")
        finally:
            Path(temporary).unlink(missing_ok=True)
        _trim(place, header.nbytes + sum(part.size for part in parts))


def _is_private(status: os.stat_result) -> bool:
    """An entry is run as code, so it must be the user's own or the administrator's."""
    if not hasattr(os, "geteuid"):  # On Windows the folder's access list sees to that.
        return True
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _checksum(name: str, parts: Sequence[Array]) -> int:
    checksum = zlib.crc32(repr([name, *(part.size for part in parts)]).encode())
    for part in parts:
        checksum = zlib.crc32(part.data, checksum)
    return checksum


#: What this process believes each folder holds, so that it need not list one at every write.
_sizes: dict[Path, int] = {}


def _trim(place: Path, added: int) -> None:
    _sizes[place] = _sizes.get(place, LARGEST_BYTES) + added
    if _sizes[place] <= LARGEST_BYTES:
        return
    entries = []
    for path in place.glob("*.ulna"):
        with suppress(OSError):  # Another process may be trimming too.
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    _sizes[place] = sum(size for _, size, _ in entries)
    for _, size, path in sorted(entries):
        if _sizes[place] <= LARGEST_BYTES * 7 // 8:
            break
        path.unlink(missing_ok=True)
        _sizes[place] -= size
