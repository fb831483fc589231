"""Gets a model's bytes from wherever they are, and writes files whole or not at all."""

import hashlib
import os
from pathlib import Path, PurePosixPath
from typing import TypeAlias

from ulna.formats import onnx
from ulna.graph import InputError, ModelError, blame

Source: TypeAlias = str | os.PathLike | bytes | bytearray | memoryview  # type: ignore[type-arg]


def fetch(source: Source, sha256: str | None = None) -> tuple[bytes, Path | None]:
    """The model's bytes, and the folder in which it may keep further files."""
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        address = _address(name) if name.startswith("hf:/") else None
        path = _download(*address) if address else Path(name)
        try:
            content, folder = path.read_bytes(), path.parent
        except (OSError, ValueError) as error:
            cause = f"cannot read the file ({getattr(error, 'strerror', error)})"
            raise ModelError(cause, "check the path") from error
    else:
        content, folder, address = bytes(source), None, None
    if sha256 is not None:
        found = hashlib.sha256(content).hexdigest()
        if found != str(sha256).strip().lower():
            raise ModelError(f"its SHA-256 is {found}, not {sha256}", "fetch the model again")
    if address and len(content) >= 8 and onnx.recognises(content):
        _download_beside(*address, path, content)
    return content, folder


def write_atomically(path: Path, content: bytes) -> None:
    """Leave either the whole new file or whatever was there before."""
    temporary = path.with_name(f".{os.urandom(8).hex()}.part")
    try:
        try:
            temporary.write_bytes(content)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        cause = f"cannot write the file ({error.strerror})"
        raise InputError(cause, "choose another place", str(path)) from error


def _address(address: str) -> tuple[str, str]:
    """A repository on Hugging Face, and a file in it."""
    parts = address.removeprefix("hf:").lstrip("/").split("/", 2)  # `Path` merges the two slashes.
    if len(parts) < 3 or not all(parts):
        raise ModelError("this names no file on Hugging Face", "write hf://OWNER/REPO/FILE")
    return f"{parts[0]}/{parts[1]}", parts[2]


def _download_beside(repository: str, file: str, path: Path, content: bytes) -> None:
    """Fetch the files in an ONNX model's folder that hold its weights, at the model's revision."""
    from ulna.formats.onnx.reader import data_files  # It imports the extra `onnx`.

    model = PurePosixPath(file)
    revision = path.parents[len(model.parts) - 1].name  # The cache names a snapshot by its commit.
    for location in map(PurePosixPath, data_files(content)):
        # The reader refuses what lies outside the folder, and says why.
        if not (location.is_absolute() or ".." in location.parts):
            with blame(f"its data file {str(location)!r}"):
                _download(repository, str(model.parent / location), revision)


def _download(repository: str, file: str, revision: str | None = None) -> Path:
    try:
        from huggingface_hub import hf_hub_download
    except ImportError as error:
        remedy = "pip install huggingface_hub"
        raise ModelError("models on Hugging Face need the extra `hub`", remedy) from error
    try:
        return Path(hf_hub_download(repository, file, revision=revision))
    except Exception as error:  # Its errors have no common base.
        cause = f"cannot download it ({' '.join(str(error).split())})"
        raise ModelError(cause, "check the name and the connection") from error
