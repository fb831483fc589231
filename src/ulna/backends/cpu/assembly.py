"""Joins the kernels of a program into one module, with a function that runs them in order."""

import hashlib
from collections.abc import Sequence

import numpy as np

from ulna.backends.cpu import team
from ulna.backends.cpu.artifact import ARENA, FIRST_TENSOR, TEAM, WEIGHTS, Artifact
from ulna.backends.cpu.function import Function
from ulna.backends.cpu.kernel import POINTER_BYTES
from ulna.backends.cpu.kernels import generate
from ulna.backends.cpu.machine_code import compile_module, module_text
from ulna.backends.cpu.memory import allocate
from ulna.backends.cpu.target import Target
from ulna.backends.cpu.vectors import INDEX
from ulna.graph import Array
from ulna.lower.arena import ALIGNMENT, aligned, plan_arena
from ulna.lower.primitives import Program, Repeat, Step
from ulna.lower.views import Buffer

#: A step of fewer cycles than this is quicker on one thread than shared.
SHARED_CYCLES = 12_000


def build(program: Program, target: Target) -> Artifact:
    """Compile a program. It exports `ulna_run(bases)` and `ulna_run_arrays(tuple of arrays)`."""
    assembly = Assembly(program, target)
    return Artifact(
        compile_module(target, assembly.text()),
        assembly.weights(),
        assembly.arena_bytes,
        assembly.scratch_bytes,
        assembly.is_parallel,
    )


class Assembly:
    """A program's kernels, weights and slots."""

    def __init__(self, program: Program, target: Target) -> None:
        self.target, arena = target, plan_arena(program)
        # Integer contractions may read a few entries past the last tensor or the last constant.
        self.arena_bytes, self.scratch_bytes, self.is_parallel = arena.size + ALIGNMENT, 0, False
        self._tensors = [*program.inputs, *program.outputs]
        self._places = {buffer: (ARENA, offset) for buffer, offset in arena.offsets.items()}
        self._places |= {
            buffer: (FIRST_TENSOR + place, 0) for place, buffer in enumerate(self._tensors)
        }
        self._constants: dict[bytes, tuple[int, Array]] = {}
        self._weight_bytes = 0
        self._kernels: dict[str, tuple[str, Function]] = {}
        self._slots: list[int] = []

        self._run = run = Function()
        self._bases = run.pointer_parameter()
        self._scratch = (self._bases + ARENA * POINTER_BYTES).follow() + self.arena_bytes
        self._team = (self._bases + TEAM * POINTER_BYTES).follow(INDEX)
        with team.leading(run, self._team) as self._is_leader:
            self._emit(program.steps)

    def text(self) -> str:
        """The module's IR."""
        entries = ", ".join(f"i64 {entry}" for entry in self._slots)
        table = f"@slots = private constant [{len(self._slots)} x i64] [{entries}]"
        exported = {
            "ulna_run": self._run,
            "ulna_run_arrays": _unpack_arrays(FIRST_TENSOR + len(self._tensors)),
        }
        internal = dict(self._kernels.values()) | {"offer": team.offer(self.scratch_bytes)}
        return module_text(self.target, exported, internal, [table])

    def weights(self) -> Array:
        blob = allocate(self._weight_bytes + ALIGNMENT)
        for start, content in self._constants.values():
            blob[start : start + content.size] = content
        return blob

    def _emit(self, steps: Sequence[Step | Repeat]) -> None:
        run = self._run
        for step in steps:
            if isinstance(step, Step):
                self._emit_step(step)
                continue
            counter = (self._bases + ARENA * POINTER_BYTES).follow() + self._place(
                step.counter.buffer
            )[1]
            with run.loop(0, step.count) as turn:
                counter.to(INDEX).store(run.index(turn))
                self._emit(step.steps)

    def _emit_step(self, step: Step) -> None:
        run, kernel = self._run, generate(step, self.target)
        name, _ = self._kernels.setdefault(
            kernel.definition(), (f"kernel{len(self._kernels)}", kernel)
        )
        self.scratch_bytes = max(self.scratch_bytes, kernel.scratch_bytes)
        arguments = self._bases, run.symbol("slots", INDEX) + len(self._slots), self._scratch
        for buffer, offset in kernel.slots:
            base, start = self._place(buffer)
            self._slots += base, start + offset * buffer.dtype.itemsize
        if kernel.items > 1 and kernel.cycles > SHARED_CYCLES:
            self.is_parallel = True
            run.call(
                run.symbol("offer"),
                self._team,
                self._is_leader,
                run.symbol(name),
                *arguments,
                kernel.items,
            )
        else:
            run.call(run.symbol(name), *arguments, 0, kernel.items)
        run.start_block()  # LLVM's time grows faster than the length of a block.

    def _place(self, buffer: Buffer) -> tuple[int, int]:
        """The base that a buffer lies in, and its offset. Equal constants are held once."""
        if buffer not in self._places:
            assert buffer.data is not None
            content = np.ascontiguousarray(buffer.data).view(np.uint8)
            digest = hashlib.sha256(content.data).digest()
            if digest not in self._constants:
                self._constants[digest] = self._weight_bytes, content
                self._weight_bytes += aligned(content.size)
            self._places[buffer] = WEIGHTS, self._constants[digest][0]
        return self._places[buffer]


def _unpack_arrays(count: int) -> Function:
    """Calls `ulna_run` with the data of a tuple of NumPy arrays.

    Asking for each address in Python would take longer than a small network does. A tuple's items
    follow its header, and an array's data pointer is its first field, as NumPy's C API promises.
    """
    function = Function()
    items, bases = function.pointer_parameter() + tuple.__basicsize__, function.stack(INDEX, count)
    for place in function.each(count):
        array = (items + place * tuple.__itemsize__).follow()
        (bases + place).point_at((array + object.__basicsize__).follow())
    function.call(function.symbol("ulna_run"), bases)
    return function
