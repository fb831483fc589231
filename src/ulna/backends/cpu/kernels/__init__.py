"""A generator for each primitive."""

from contextlib import nullcontext

from ulna.backends.cpu.kernel import Kernel
from ulna.backends.cpu.kernels.contraction import emit_contraction
from ulna.backends.cpu.kernels.mapping import emit_map
from ulna.backends.cpu.kernels.reduction import emit_reduce
from ulna.backends.cpu.kernels.window import emit_window
from ulna.backends.cpu.target import Target
from ulna.lower.primitives import Contraction, Products, Reduce, Step, Window


def generate(step: Step, target: Target) -> Kernel:
    kernel = Kernel(target)
    # Pruned and decayed weights give tiny products, for which some cores take a hundred cycles.
    is_float = isinstance(step.core, Products) and step.core.dtype.kind == "f"
    with target.flushing(kernel) if is_float else nullcontext():
        match step.core:
            case None:
                emit_map(kernel, step)
            case Reduce():
                emit_reduce(kernel, step, step.core)
            case Window():
                emit_window(kernel, step, step.core)
            case Contraction():
                emit_contraction(kernel, step, step.core)
    return kernel
