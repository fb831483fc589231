"""A generator for each primitive."""

from ulna.backends.cpu.kernel import Kernel
from ulna.backends.cpu.kernels.contraction import emit_contraction
from ulna.backends.cpu.kernels.mapping import emit_map
from ulna.backends.cpu.kernels.reduction import emit_reduce
from ulna.backends.cpu.kernels.window import emit_window
from ulna.backends.cpu.target import Target
from ulna.lower.primitives import Contraction, Reduce, Step, Window


def generate(step: Step, target: Target) -> Kernel:
    kernel = Kernel(target)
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
