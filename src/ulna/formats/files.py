"""Gets a model's bytes from wherever they are, and writes files whole or not at all."""

import hashlib
import os
from pathlib import Path
from typing import TypeAlias

from ulna.graph import InputError, ModelError

Source: TypeAlias = str | os.PathLike | bytes | bytearray | memoryview  # type: ignore[type-arg]


def fetch(source: Source, sha256: str | None = None) -> tuple[bytes, Path | None]:
    """The model's bytes, and the folder in which it may keep further files."""
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        path = _download(name) if name.startswith("hf:/") else Path(name)
        try:
            content, folder = path.read_bytes(), path.parent
        except (OSError, ValueError) as error:
            cause = f"cannot read the file ({getattr(error, 'strerror', error)})"
            raise ModelError(cause, "check the path") from error
    else:
        content, folder = bytes(source), None
    if sha256 is not None:
        found = hashlib.sha256(content).hexdigest()
        if found != str(sha256).strip().lower():
            raise ModelError(f"its SHA-256 is {found}, not {sha256}", "fetch the model again")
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


def _download(address: str) -> Path:
    parts = address.removeprefix("hf:").lstrip("/").split("/", 2)  # `Path` merges the two slashes.
    if len(parts) < 3 or not all(parts):
        raise ModelError("this names no file on Hugging Face", "write hf://OWNER/REPO/FILE")
    try:
        from huggingface_hub import hf_hub_download
    except ImportError as error:
        remedy = "pip install huggingface_hub"
        raise ModelError("models on Hugging Face need the extra `hub`", remedy) from error
    try:
        return Path(hf_hub_download(f"{parts[0]}/{parts[1]}", parts[2]))
    except Exception as error:  # Its errors have no common base.
        cause = f"cannot download it ({' '.join(str(error).split())})"
        raise ModelError(cause, "check the name and the connection") from error
