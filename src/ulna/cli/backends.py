"""`ulna backends`."""

from ulna.backends import registry
from ulna.cli import options
from ulna.cli.screen import say, show_json, table
from ulna.graph import BackendError


def backends(as_json: options.Json = False) -> None:
    """List the backends, whether each can work on this machine, and the OpenCL devices."""
    found = [registry.find(name) for name in registry.installed()]
    rows = [(one.name, not isinstance(one, registry.Absent), one.description) for one in found]
    fields, devices = ("name", "available", "description"), _opencl_devices()
    if as_json:
        listed = [dict(zip(fields, row, strict=True)) for row in rows]
        show_json({"backends": listed, "opencl_devices": devices})
        return
    table(fields, [(name, "yes" if works else "no", text) for name, works, text in rows])
    if devices:
        say()
        table(["OpenCL device", *list(devices[0])[1:]], [[*one.values()] for one in devices])


def _opencl_devices() -> list[dict[str, object]]:
    try:
        from ulna.backends.opencl.device import devices
    except BackendError:  # GpuAcc's own row says what is missing.
        return []
    return [
        {"number": one.number, "kind": one.kind, "name": one.name, "platform": one.platform}
        for one in devices()
    ]
