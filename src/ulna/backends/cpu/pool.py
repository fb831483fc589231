"""The Python side of the thread pool: workers that park in native code, and sleep when idle."""

import ctypes
import os
import sys
import threading
from functools import cache

import numpy as np

from ulna.backends import cache as disk
from ulna.backends.cpu import team
from ulna.backends.cpu.host import runnable_targets
from ulna.backends.cpu.machine_code import Library, compile_module, module_text
from ulna.backends.memory import allocate


class Pool:
    """The workers that every network with this number of threads shares."""

    def __init__(self, threads: int) -> None:
        self.words = allocate(8 * (team.BANDS + threads * team.LINE)).view(np.int64)
        self.words[team.SIZE] = threads
        #: The locks on which workers sleep. `wake` must be called while there are any.
        self.asleep: list[threading.Lock | None] = []
        if threads > 1:
            self._library = _team_library()
            self.words[team.SHARE] = self._library.address("share")
            self.words[team.YIELD] = ctypes.cast(_give_up_core(), ctypes.c_void_p).value or 0
            self._forget_workers()
            if hasattr(os, "register_at_fork"):
                os.register_at_fork(after_in_child=self._forget_workers)

    def _forget_workers(self) -> None:
        """Start with no workers and no step, as a forked child must."""
        self.words[team.TURN :] = 0
        self.asleep[:] = [None]  # This stands for all the workers that are not started yet.

    def wake(self) -> None:
        while self.asleep:
            try:
                lock = self.asleep.pop()
            except IndexError:  # Another thread was quicker.
                return
            if lock:
                lock.release()
                continue
            for thread in range(1, self.words[team.SIZE]):
                threading.Thread(
                    target=self._serve, args=(thread,), name=f"ulna-{thread}", daemon=True
                ).start()

    def _serve(self, thread: int) -> None:
        serve = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(
            self._library.address("serve")
        )
        lock = threading.Lock()
        while lock.acquire():
            serve(self.words.ctypes.data, thread)
            self.asleep.append(lock)


@cache
def pool_of(threads: int) -> Pool:
    return Pool(threads)


@cache
def _team_library() -> Library:
    target = list(runnable_targets().values())[-1]

    def build() -> list[bytes]:
        text = module_text(target, {"share": team.share(target), "serve": team.serve(target)})
        return [compile_module(target, text)]

    return Library(target, disk.fetch(disk.key(target), build)[0].tobytes())


def _give_up_core() -> "ctypes._NamedFuncPointer":
    if sys.platform == "win32":
        return ctypes.windll.kernel32.SwitchToThread
    return ctypes.CDLL(None).sched_yield
