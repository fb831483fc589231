"""`ulna backends`."""

from ulna.backends import registry
from ulna.cli import options
from ulna.cli.screen import show_json, table


def backends(as_json: options.Json = False) -> None:
    """List the backends, and whether each can work on this machine."""
    found = [registry.find(name) for name in registry.installed()]
    rows = [(one.name, not isinstance(one, registry.Absent), one.description) for one in found]
    fields = "name", "available", "description"
    if as_json:
        show_json({"backends": [dict(zip(fields, row, strict=True)) for row in rows]})
    else:
        table(fields, [(name, "yes" if works else "no", text) for name, works, text in rows])
