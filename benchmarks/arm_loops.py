"""Estimates the Arm matrix loops with llvm-mca, which models a core's pipeline but not its caches.

    python benchmarks/arm_loops.py        needs llvm-mca 19 or later (Debian: llvm-19)

A loop's share of the peak is the time of its multiplies alone over the time of the whole loop.
"""

import re
import shutil
import subprocess

import numpy as np

from ulna.backends.cpu.assembly import Assembly
from ulna.backends.cpu.export.targets import named_target
from ulna.backends.cpu.machine_code import compile_module
from ulna.graph import Element, Graph, Quantization, Value, constant
from ulna.lower.lowering import lower
from ulna.ops.contraction import MatMul
from ulna.ops.elementwise import Clamp

CORES = "cortex-a55", "cortex-a72", "cortex-a76", "neoverse-n2", "neoverse-v1"
#: Rows, depth and columns of a pointwise layer of MobileNetV2.
ROWS, DEPTH, COLUMNS = 196, 384, 96
MULTIPLY = re.compile(r"\t(fmla|smlal2?|sdot|smmla)\t")
MCA = shutil.which("llvm-mca-19") or "llvm-mca"


def matrix_product(is_quantised: bool) -> Graph:
    element = Element(np.int8, Quantization(0.1)) if is_quantised else Element(np.float32)
    x = Value(element, (ROWS, DEPTH))
    weights = np.random.default_rng(0).integers(-127, 128, (DEPTH, COLUMNS))
    known = constant(weights, element.dtype, element.quantization)
    return Graph((x,), (MatMul()(Clamp(0, 6)(x), known),))


def inner_loop(listing: str) -> list[str]:
    """The instructions of the loop that has the most multiplies and no label within it."""
    loops = re.findall(r"^(\.LBB\w+):.*\n((?:\t.*\n)*?\tb\.\w+\t\1)$", listing, re.MULTILINE)
    body = max((body for _, body in loops), key=lambda body: len(MULTIPLY.findall(body)))
    return [line for line in body.splitlines() if not line.lstrip().startswith(("//", "."))]


def cycles(lines: list[str], core: str) -> float:
    command = [MCA, "-mtriple=aarch64", f"-mcpu={core}", "-iterations=100"]
    report = subprocess.check_output(command, input="\n".join(lines), text=True)
    return int(re.search(r"Total Cycles:\s+(\d+)", report)[1]) / 100


def main() -> None:
    print("| Core | Type | Instruction | Multiplies | Cycles | Spills | Share of peak |")
    print("|---|---|---|--:|--:|--:|--:|")
    for core in CORES:
        exact = named_target("aarch64-linux-gnu", core)
        kinds = {"float32": exact, "int8": exact, "float16": exact.with_fast_math(True)}
        for kind, target in kinds.items():
            if target.fast_math and not target.uses_halves:
                continue
            program = lower(matrix_product(kind == "int8"), target.storage, target.uses_halves)
            text = Assembly(program, target, standalone=True).text({})
            loop = inner_loop(compile_module(target, text, assembly=True).decode())
            multiplies = [line for line in loop if MULTIPLY.match(line)]
            spills, whole = sum("[sp" in line for line in loop), cycles(loop, core)
            cells = [core, kind, multiplies[0].split()[0], len(multiplies), f"{whole:.0f}", spills]
            print(f"| {' | '.join(map(str, cells))} | {cycles(multiplies, core) / whole:.0%} |")


if __name__ == "__main__":
    main()
