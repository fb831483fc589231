"""Checks that runs, and loads and unloads, leave memory and the thread count flat. It needs Linux.

python benchmarks/soak.py [--runs 1000000] [--loads 1000]
"""

import argparse
import ctypes
import gc
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

import ulna

DIGITS = Path(__file__).parents[1] / "examples" / "digits" / "digits_int8.tflite"
#: The allocator may settle by this much.
SLACK_KB = 2048


def usage() -> np.ndarray:
    """This process's resident kilobytes and its threads."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)  # Freed memory that glibc holds on to is no leak.
    lines = Path("/proc/self/status").read_text().splitlines()
    return np.array([int(row.split()[1]) for row in lines if row.startswith(("VmRSS", "Threads"))])


def is_flat(name: str, work: Callable[[], object], times: int) -> bool:
    for _ in range(min(times // 4, 50)):
        work()
    before = usage()
    for _ in range(times):
        work()
    memory, threads = usage() - before
    print(f"{times} {name}: {memory:+} kB, {threads:+} threads", flush=True)
    return memory <= SLACK_KB and threads == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--loads", type=int, default=1000)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    image = np.zeros((1, 28, 28, 1), np.int8)

    def load() -> ulna.Network:
        return ulna.load(DIGITS, "CpuAcc", threads=arguments.threads)

    network = load()
    results = [
        is_flat("runs", lambda: network.run(image), arguments.runs),
        is_flat("loads", lambda: load().run(image), arguments.loads),
    ]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
