"""Loads and runs damaged copies of small models, each in a forked worker with 10 s and 4 GiB.

    PYTHONPATH=tests python -m fuzz.damage COUNT [FORMAT ...] [--start N] [--keep FOLDER]

A copy must run or raise `ulna.Error`. It follows from its format and its number alone.
"""

import argparse
import faulthandler
import os
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from fuzz.seeds import FORMATS, Seeds

import ulna

#: The seconds are the processor's, so that a busy machine fails nothing. An alarm ends a deadlock.
SECONDS, ALARM_SECONDS, BYTES = 10, 60, 4 << 30
RAN, REFUSED, RAISED = 0, 1, 2


def damaged(content, random):
    """Truncated, with bits flipped, or with a run overwritten; mostly in what is not weights."""
    data = np.frombuffer(content, np.uint8).copy()
    # Offsets, sizes and names are stretches of small bytes, which weights seldom are.
    is_structure = np.convolve((data < 128) | (data == 255), np.ones(8), "same") == 8
    odds = is_structure + min(is_structure.mean(), 0.1) + 1e-9
    places = random.choice(len(data), random.choice([1, 1, 1, 2, 4]), p=odds / odds.sum())
    kind = random.choice(["truncate", "flip", "overwrite"], p=[0.1, 0.6, 0.3])
    if kind == "truncate":
        return content[: places[0]]
    if kind == "flip":
        data[places] ^= (1 << random.integers(8, size=len(places))).astype(np.uint8)
    else:
        run = data[places[0] :][: random.choice([1, 2, 4, 8, 32])]
        run[:] = (
            random.choice([0, 127, 255]) if random.integers(2) else list(random.bytes(len(run)))
        )
    return data.tobytes()


def load_and_run(content, *backends):
    network, random = ulna.load(content, *backends), np.random.default_rng(0)
    inputs = []
    for info in network.inputs:
        try:
            inputs.append(np.zeros([1 if n is None else n for n in info.shape], info.dtype))
        except (MemoryError, ValueError):
            return  # An unused input, or one with open axes, which no caller could supply.
        head = inputs[-1].reshape(-1)[:4096]
        head[:] = random.integers(0, 4, len(head))
    network.run(*inputs)


def outcome(content):
    """What became of a model in a worker of its own, and the processor's seconds that it took."""
    sys.stdout.flush()
    if (worker := os.fork()) == 0:
        status = RAISED
        try:
            resource.setrlimit(resource.RLIMIT_AS, (BYTES, BYTES))
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            faulthandler.enable()
            faulthandler.register(signal.SIGPROF, chain=True)
            signal.setitimer(signal.ITIMER_PROF, SECONDS)
            signal.alarm(ALARM_SECONDS)
            load_and_run(content)
            status = RAN
        except ulna.Error:
            status = REFUSED
        except BaseException:
            traceback.print_exc(-4)
        finally:
            os._exit(status)
    _, status, usage = os.wait4(worker, 0)
    code = os.waitstatus_to_exitcode(status)
    name = signal.Signals(-code).name if code < 0 else {RAN: "ran", REFUSED: "refused"}.get(code)
    return name or "raised", usage.ru_utime + usage.ru_stime


def sweep(format, numbers, keep=None):
    """Counts the outcomes, and gives the number of faults."""
    seeds, counts, slowest = Seeds(format), Counter(), 0
    load_and_run(seeds.draw(np.random.default_rng(0)))  # The workers inherit the imports.
    for number in numbers:
        random = np.random.default_rng([FORMATS.index(format), number])
        content = damaged(seeds.draw(random), random)
        name, seconds = outcome(content)
        counts[name] += 1
        slowest = max(slowest, seconds)
        if name not in ("ran", "refused"):
            print(f"{format} copy {number}: {name}")
            if keep:
                (keep / f"{number}.{format}").write_bytes(content)
        if counts.total() % 100 == 0 or number == numbers[-1]:
            print(f"{format}: {dict(counts)}; the slowest took {slowest:.1f} s", flush=True)
    return counts.total() - counts["ran"] - counts["refused"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("formats", nargs="*", default=FORMATS)
    parser.add_argument("--start", type=int, default=0, help="the number of the first copy")
    parser.add_argument("--keep", type=Path, help="a folder for the copies that go wrong")
    options = parser.parse_args()
    numbers = range(options.start, options.start + options.count)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as os.environ["ULNA_CACHE_DIR"]:
        return sum(sweep(format, numbers, options.keep) for format in options.formats) > 0


if __name__ == "__main__":
    sys.exit(main())
