"""Keeps `fork` from copying a compiler that another thread has in mid-step."""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager

#: Held by the thread that is compiling. The GIL and LLVM's lock would let only one work anyway.
COMPILING = threading.RLock()
#: A fork waits for each of these in turn. Whoever holds a later one must not ask for an earlier.
LOCKS: list[AbstractContextManager[object]] = [COMPILING]


def in_child(repair: Callable[[], object]) -> None:
    """Call `repair` in each forked child, in which every other thread has vanished."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=repair)


def _take() -> None:
    for lock in LOCKS:
        lock.__enter__()


def _give_back() -> None:
    for lock in reversed(LOCKS):
        lock.__exit__(None, None, None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_take, after_in_parent=_give_back, after_in_child=_give_back)
