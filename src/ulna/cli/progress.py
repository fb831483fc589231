"""Shows that work goes on. It draws on stderr, and only if that is a terminal."""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from time import monotonic
from typing import TypeVar

Item = TypeVar("Item")

#: Work that ends within one frame shows nothing.
FRAME_SECONDS = 0.2
#: Held by whatever is drawing on the last line.
_line = threading.Lock()


@contextmanager
def _own_line() -> Iterator[bool]:
    # Rich stands in for stderr while it draws a bar.
    is_free = sys.stderr.isatty() and not hasattr(sys.stderr, "rich_proxied_file")
    is_ours = is_free and _line.acquire(blocking=False)
    try:
        yield is_ours
    finally:
        if is_ours:
            _line.release()


@contextmanager
def spinner(activity: str) -> Iterator[None]:
    """Show the activity and its time so far, during a block that prints nothing."""
    done, started = threading.Event(), monotonic()

    def spin() -> None:  # Importing Rich for this would take longer than a warm start.
        frames, text = cycle("|/-\\"), ""
        while not done.wait(FRAME_SECONDS):
            text = f"{next(frames)} {activity} {monotonic() - started:.0f} s"
            print(f"\r{text}", end="", file=sys.stderr, flush=True)
        if text:
            print(f"\r{' ' * len(text)}\r", end="", file=sys.stderr, flush=True)

    with _own_line() as is_ours:
        if not is_ours:
            yield
            return
        (thread := threading.Thread(target=spin, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            thread.join()


@contextmanager
def bar(items: Sequence[Item], activity: str) -> Iterator[Iterator[Item]]:
    """The items, under a bar that counts them if there are several."""
    if len(items) < 2 or not sys.stderr.isatty():
        yield iter(items)
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),  # Results for a pipe must not go to the terminal.
    ) as progress:
        yield iter(progress.track(items, description=activity))
