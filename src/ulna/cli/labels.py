"""Reads class names."""

import re
from pathlib import Path

from ulna.cli.files import lines, reading
from ulna.graph import InputError

_INDEXED = re.compile(r"(\d{1,9})(?:\s*[:,;]\s*|\s+)(\S.*)")


def read_labels(path: Path) -> dict[int, str]:
    """The name of each class, from a file of one name a line or of "index name" rows."""
    with reading(path):
        rows = lines(path)
        if not any(rows):
            raise InputError("the file holds no labels", "give it one name a line")
    matches = [_INDEXED.fullmatch(row) for row in rows if row]
    indexed = {int(match[1]): match[2] for match in matches if match}
    # Names such as "5 cents" and "10 cents" begin with numbers too, but those do not count up.
    counts_up = 0 in indexed or list(indexed) == list(range(1, len(indexed) + 1))
    return indexed if len(indexed) == len(matches) and counts_up else dict(enumerate(rows))
