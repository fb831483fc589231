"""How every report shows names, sizes and backends."""

from collections.abc import Iterable
from itertools import cycle

from ulna.graph import Shape

#: These are from Okabe and Ito's palette, which colour-blind readers can tell apart.
_BUILT_IN = {"CpuAcc": "#0072b2", "GpuAcc": "#009e73", "CpuRef": "#e69f00"}
_OTHERS = "#cc79a7", "#56b4e9", "#d55e00", "#999999"


def plain(text: object) -> str:
    """The text with line breaks, terminal escapes and other unprintable characters spelled out."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))


def shortened(name: str, length: int) -> str:
    """The two ends of a name that is longer than `length`."""
    half = (length - 3) // 2
    return name if len(name) <= length else f"{name[:half]}...{name[-half:]}"


def show_sizes(shape: Shape | None) -> str:
    """A shape as tables show it, such as `1x7x7x32`."""
    return "?" if shape is None else "x".join(map(str, shape)) or "scalar"


def show_bytes(count: float) -> str:
    """A size such as `3.4 MB`."""
    for unit, size in ("GB", 10**9), ("MB", 10**6), ("kB", 10**3):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} B"


def show_time(microseconds: float) -> str:
    """A time such as `12.5 ms`."""
    return f"{microseconds / 1000:,.2f} ms" if microseconds >= 1000 else f"{microseconds:.1f} us"


def colours(backends: Iterable[str]) -> dict[str, str]:
    others = cycle(_OTHERS)
    return {name: _BUILT_IN.get(name) or next(others) for name in dict.fromkeys(backends)}
