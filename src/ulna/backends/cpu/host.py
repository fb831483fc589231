"""Chooses the target for the processor that this process runs on."""

import os
from functools import cache

import llvmlite.binding as llvm

from ulna.backends.cpu.target import Target, x86_levels
from ulna.graph import BackendError

_ARM_LEVELS = ("neon", "dotprod", "i8mm")


@cache
def runnable_targets() -> dict[str, Target]:
    """For each name that `ULNA_ISA` may have here, the best target within it that can run."""
    triple = llvm.get_process_triple()
    if triple.startswith(("aarch64", "arm64")):
        portable = Target("generic", triple, registers=32, register_class="w")
        return dict.fromkeys(("generic", *_ARM_LEVELS), portable)
    if not triple.startswith("x86_64"):
        return {"generic": Target("generic", triple, cpu="")}
    present, targets = llvm.get_host_cpu_features(), {}
    for target in x86_levels(triple, llvm.get_host_cpu_name()):
        if all(present.get(feature) for feature in target.features):
            best = target
        targets[target.name] = best
    return targets


def host_target() -> Target:
    """The best target for this processor, capped by `ULNA_ISA`."""
    targets = runnable_targets()
    cap = os.environ.get("ULNA_ISA", "").strip().lower() or list(targets)[-1]
    if cap not in targets:
        remedy = f"choose from {', '.join(targets)}"
        raise BackendError(f"ULNA_ISA={cap} is not an instruction set of this processor", remedy)
    return targets[cap]
