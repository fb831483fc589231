"""Compiled subgraphs on disk. The cache only saves time: if it fails, the code is made again."""

import hashlib
import os
import struct
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path

import llvmlite
import numpy as np

from ulna.backends.cpu.artifact import Artifact
from ulna.backends.cpu.memory import allocate
from ulna.backends.cpu.target import Target
from ulna.graph import Graph, Value

#: An entry's header: a checksum of the rest, the sizes of the code and the weights, and the plan.
_HEADER = struct.Struct("<I4Q?")
_CHECKED = 4


def folder() -> Path:
    if chosen := os.environ.get("ULNA_CACHE_DIR"):
        return Path(chosen).expanduser()
    import platformdirs  # Slow to import.

    return platformdirs.user_cache_path("ulna", appauthor=False)


def key(target: Target, graph: Graph | None = None) -> str:
    """A digest of all that shapes the code: the graph, the target, and the compiler itself."""
    digest = hashlib.sha256(_compiler_digest())
    for piece in (repr(target), *_describe(graph)):
        digest.update(piece.encode() if isinstance(piece, str) else piece)
    return digest.hexdigest()


def fetch(name: str, build: Callable[[], Artifact]) -> Artifact:
    """The entry of this name, which is built and saved if it is missing or damaged."""
    path = folder() / f"{name}.bin"
    with suppress(OSError, struct.error):
        if artifact := _read(path):
            return artifact
    artifact = build()
    with suppress(OSError):
        _write(path, artifact)
    return artifact


def _read(path: Path) -> Artifact | None:
    with path.open("rb") as file:
        header = file.read(_HEADER.size)
        checksum, code_bytes, weight_bytes, *plan = _HEADER.unpack(header)
        if _HEADER.size + code_bytes + weight_bytes != os.fstat(file.fileno()).st_size:
            return None
        code, weights = file.read(code_bytes), allocate(weight_bytes)
        file.readinto(weights.data)
    artifact = Artifact(code, weights, *plan)
    return artifact if checksum == _checksum(header, artifact) else None


def _write(path: Path, artifact: Artifact) -> None:
    sizes = len(artifact.code), artifact.weights.size
    rest = *sizes, artifact.arena_bytes, artifact.scratch_bytes, artifact.is_parallel
    header = _HEADER.pack(_checksum(_HEADER.pack(0, *rest), artifact), *rest)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    handle, temporary = tempfile.mkstemp(dir=path.parent, suffix=".part")
    try:
        with os.fdopen(handle, "wb") as file:
            file.writelines([header, artifact.code, artifact.weights.data])
        Path(temporary).replace(path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def _checksum(header: bytes, artifact: Artifact) -> int:
    return zlib.crc32(artifact.weights.data, zlib.crc32(header[_CHECKED:] + artifact.code))


@cache
def _compiler_digest() -> bytes:
    """Ulna's own source is part of the key, so that no change to it can meet stale code."""
    package = Path(__file__).parents[2]
    digest = hashlib.sha256(
        f"{llvmlite.__version__} {object.__basicsize__} {tuple.__basicsize__}".encode()
    )
    for part in "graph", "ops", "lower", "backends/cpu":
        for path in sorted((package / part).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.digest()


def _describe(thing: object) -> Iterator[str | memoryview]:
    """A graph or an op's field, in full but without its names."""
    if isinstance(thing, Graph):
        numbers: dict[Value | None, int] = {None: 0}
        uses = [
            (None, thing.inputs),
            *((node.op, node.inputs + node.outputs) for node in thing.nodes),
        ]
        for op, values in [*uses, (None, thing.outputs)]:
            yield from _describe(op)
            for value in values:
                if value and value not in numbers:
                    numbers[value] = len(numbers)
                    yield from _describe_value(value)
                yield f"#{numbers[value]}"
    elif is_dataclass(thing):
        yield f"{type(thing).__qualname__}("
        for field in fields(thing):
            yield from _describe(getattr(thing, field.name)) if field.compare else ()
        yield ")"
    else:
        yield f"{thing!r},"


def _describe_value(value: Value) -> Iterator[str | memoryview]:
    yield f"{value.dtype} {value.shape} {value.element.axis} {value.data is None}"
    if quantization := value.quantization:
        yield np.array([quantization.scale, quantization.zero_point], np.float64).data
    if value.data is not None:
        yield np.ravel(value.data).view(np.uint8).data
