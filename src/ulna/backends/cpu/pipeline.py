"""Overlaps LLVM's work with the generators', since LLVM does not need the GIL."""

import math
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from ulna.backends.cpu.function import Function
from ulna.backends.cpu.machine_code import compile_module, module_text
from ulna.backends.cpu.target import Target


class Pipeline:
    """Compiles functions in batches on another thread, while this one generates the next."""

    #: A batch has at least this much IR, as each module has a fixed cost.
    BATCH_CHARACTERS = 250_000

    def __init__(self, target: Target, overlaps: bool) -> None:
        self._room = self.BATCH_CHARACTERS if overlaps else math.inf
        self._target, self._worker = target, ThreadPoolExecutor(1, "ulna-llvm")
        self._objects: list[Future[bytes]] = []
        #: The functions that no batch has yet, and the declarations of those that one has.
        self.waiting: dict[str, Function] = {}
        self.declarations: list[str] = []

    def add(self, name: str, function: Function) -> None:
        self.waiting[name] = function
        self._room -= len(function.definition())
        if self._room > 0:
            return
        text = module_text(self._target, self.waiting)
        with suppress(RuntimeError):  # There is a limit on threads, or Python is exiting.
            self._objects.append(self._worker.submit(compile_module, self._target, text))
            self.declarations += [
                f"declare void @{name}{each.signature}" for name, each in self.waiting.items()
            ]
            self.waiting, self._room = {}, self.BATCH_CHARACTERS

    def finish(self, last: str) -> list[bytes]:
        """An object for each batch, and one for the `last` module."""
        with self._worker:
            return [*(each.result() for each in self._objects), compile_module(self._target, last)]
