"""Reads and writes the user's files, and names the file in whatever goes wrong."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ulna.formats.files import write_atomically
from ulna.graph import InputError, blame


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name `path` in the errors of a block that reads it."""
    with blame(path):
        try:
            yield
        except OSError as error:
            raise InputError(f"cannot read the file ({error.strerror or error})") from error


def lines(path: Path) -> list[str]:
    """The lines of a text file, with plain spaces between words and no blank ones at the end."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError("this is not UTF-8 text", "save it in that encoding")
    return [" ".join(line.split()) for line in text.rstrip().split("\n")]


def write_text(path: Path, text: str) -> None:
    write_atomically(path, text.encode(errors="backslashreplace"))
