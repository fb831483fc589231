"""Chooses the target for the processor that this process runs on."""

import ctypes
import os
import sys
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from ulna.backends.cores import SYSFS, core_fact, fast_cores
from ulna.backends.cpu.target import Target
from ulna.graph import BackendError

#: How systems tell of an Arm feature: Linux's entry of the auxiliary vector and the bit in it,
#: Apple's name, and Windows' number. LLVM's own guess is wrong under emulation.
_ARM_FEATURES = {
    "fullfp16": ((16, 10), b"hw.optional.arm.FEAT_FP16", 67),
    "dotprod": ((16, 20), b"hw.optional.arm.FEAT_DotProd", 43),
    "i8mm": ((26, 13), b"hw.optional.arm.FEAT_I8MM", 66),
}
#: The big cores of Arm's big.LITTLE chips, by their part numbers. LLVM may name a little one.
_BIG_CORES = {
    0xD07: "cortex-a57",
    0xD08: "cortex-a72",
    0xD09: "cortex-a73",
    0xD0A: "cortex-a75",
    0xD0B: "cortex-a76",
    0xD0D: "cortex-a77",
    0xD41: "cortex-a78",
    0xD44: "cortex-x1",
    0xD47: "cortex-a710",
    0xD48: "cortex-x2",
    0xD4D: "cortex-a715",
    0xD4E: "cortex-x3",
    0xD81: "cortex-a720",
    0xD82: "cortex-x4",
}
_ARM_LIMITED = 0x41


def targets_for(triple: str, tuning: str, features: Collection[str]) -> dict[str, Target]:
    """For each name that `ULNA_ISA` may have, the best target within it that these features run."""
    levels = [Target("generic", triple, cpu="")]
    if triple.startswith(("aarch64", "arm64")):
        from ulna.backends.cpu.arm import arm_levels  # A start needs only one of these.

        levels = arm_levels(triple, tuning, "fullfp16" in features)
    elif triple.startswith("x86_64"):
        from ulna.backends.cpu.x86 import x86_levels

        levels = x86_levels(triple, tuning)
    targets = {}
    for target in levels:
        if all(feature in features for feature in target.features):
            best = target
        targets[target.name] = best
    return targets


@cache
def runnable_targets() -> dict[str, Target]:
    # LLVM's loader takes only ELF on Windows.
    triple = llvm.get_process_triple() + ("-elf" if sys.platform == "win32" else "")
    if triple.startswith("x86_64"):
        features = [name for name, present in llvm.get_host_cpu_features().items() if present]
    else:
        features = [name for name in _ARM_FEATURES if _has_arm_feature(name)]
    return targets_for(triple, big_core() or llvm.get_host_cpu_name(), features)


def host_target() -> Target:
    """The best target for this processor, capped by `ULNA_ISA`."""
    targets = runnable_targets()
    cap = os.environ.get("ULNA_ISA", "").strip().lower() or list(targets)[-1]
    if cap not in targets:
        remedy = f"choose from {', '.join(targets)}"
        raise BackendError(f"ULNA_ISA={cap} is not an instruction set of this processor", remedy)
    return targets[cap]


def big_core(sysfs: Path = SYSFS) -> str | None:
    """LLVM's name for the fastest core, if that is one of Arm's big ones."""
    with suppress(OSError, ValueError):
        identity = int(core_fact(fast_cores(sysfs)[0], "regs/identification/midr_el1", sysfs), 16)
        if identity >> 24 & 0xFF == _ARM_LIMITED:
            return _BIG_CORES.get(identity >> 4 & 0xFFF)
    return None


def _has_arm_feature(name: str) -> bool:
    (entry, bit), apple_name, windows_number = _ARM_FEATURES[name]
    if sys.platform == "win32":
        return bool(ctypes.windll.kernel32.IsProcessorFeaturePresent(windows_number))
    library = ctypes.CDLL(None)
    if hasattr(library, "getauxval"):
        return bool(library.getauxval(ctypes.c_ulong(entry)) >> bit & 1)
    answer, size = ctypes.c_int(0), ctypes.c_size_t(4)
    if hasattr(library, "sysctlbyname"):
        nothing = None, ctypes.c_size_t(0)
        library.sysctlbyname(apple_name, ctypes.byref(answer), ctypes.byref(size), *nothing)
    return bool(answer.value)
