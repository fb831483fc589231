"""A profile as a timeline in Chrome's trace format, which Perfetto opens."""

from typing import Any

from ulna.diagnostics.profiling import Profile


def trace(profile: Profile, title: str) -> dict[str, Any]:
    """A typical run, with a track for each backend and a counter of the live inner tensors."""
    layers = {row.id: row for row in profile.layers}
    backends = dict.fromkeys(step.backend for step in profile.steps)
    tracks = {backend: number for number, backend in enumerate(backends, start=1)}
    events: list[dict[str, Any]] = [{"ph": "M", "name": "process_name", "args": {"name": title}}]
    for backend, track in tracks.items():
        events.append({"ph": "M", "name": "thread_name", "tid": track, "args": {"name": backend}})
    for step in profile.steps:
        row = layers[step.id]
        about = {"id": row.id, "op": row.op, "shape": row.shape, "layers": step.layers}
        where = {"tid": tracks[step.backend], "ts": step.start, "dur": step.microseconds}
        live = {"bytes": step.live_bytes}
        events.append({"ph": "X", "name": row.layer, "cat": row.op, **where, "args": about})
        events.append({"ph": "C", "name": "live tensors", "ts": step.start, "args": live})
    return {"traceEvents": [{"pid": 1, **event} for event in events]}
