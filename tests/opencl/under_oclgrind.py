"""Runs cases on a simulated device: `oclgrind python under_oclgrind.py KIND NAME...`."""

import sys
from contextlib import suppress

from cases import CASES
from support import opencl
from ulna.backends.opencl.assembly import Assembly
from ulna.backends.opencl.kernel import Kernel
from ulna.backends.opencl.plan import Spot

FEATURES = {
    "desktop": opencl.DESKTOP,
    "phone": opencl.PHONE,
    "cpu": {"is_cpu": True, "lanes": 8, "has_local_memory": False},
}


def place_apart(self, role, offsets):
    """A block of just its own size for each buffer, so that any access past it is seen."""
    for buffer in offsets:
        self._spots[buffer] = Spot(len(self._blocks), 0)
        self._blocks.append((role, max(buffer.size * buffer.dtype.itemsize, 1)))


def run(names, vary, features):
    backend = opencl.gpu_acc(vary, **features)
    assert "Oclgrind" in backend.description
    opencl.check_cases({name: CASES[name] for name in names}, backend)


kind, *names = sys.argv[1:]
if kind in ("desktop", "cpu"):  # A phone keeps the arena, where a fault in sharing it is a race.
    Assembly._place = place_apart
if kind == "no-barriers":
    Kernel.barrier = lambda _: None
    with suppress(AssertionError):  # The results are wrong too.
        run(names, None, opencl.DESKTOP)
else:
    run(names, opencl.shuffled(names[0]), FEATURES[kind])
