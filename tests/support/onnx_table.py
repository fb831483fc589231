"""Rewrites the lists of operators at the end of docs/onnx.md from the code.

PYTHONPATH=tests python -m support.onnx_table
"""

import textwrap
from pathlib import Path

from onnx import defs

import ulna.formats.onnx.operators  # noqa: F401 - registers the operators
from ulna.formats.onnx.definition import OPERATORS
from ulna.formats.onnx.schemas import NEWEST, has_body, schema_of

PAGE = Path(__file__).resolve().parents[2] / "docs/onnx.md"
HEADING = "## Operators\n"


def page():
    names = {schema.name for schema in defs.get_all_schemas() if not schema.domain}
    schemas = filter(None, (schema_of(name, NEWEST) for name in names - OPERATORS.keys()))
    bodies = {schema.name: has_body(schema) for schema in schemas}
    lists = {
        "Defined by Ulna": [name for name in OPERATORS if "." not in name],
        "Read through ONNX's function bodies": [name for name in bodies if bodies[name]],
        "In `com.microsoft`": [name.rpartition(".")[2] for name in OPERATORS if "." in name],
        "Not supported": [name for name in bodies if not bodies[name]],
    }
    sections = (
        f"\n### {title} ({len(listed)})\n\n{textwrap.fill(', '.join(sorted(listed)), 100)}\n"
        for title, listed in lists.items()
    )
    return PAGE.read_text().partition(HEADING)[0] + HEADING + "".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page())
