"""Runs cases on the device that Oclgrind simulates: `oclgrind python under_oclgrind.py KIND NAME...`."""

import sys

from cases import CASES
from support import opencl
from ulna.backends.opencl.assembly import Assembly
from ulna.backends.opencl.plan import Spot


def place_apart(self, role, offsets):
    """A block of just its own size for each buffer, so that any access past it is seen."""
    for buffer in offsets:
        self._spots[buffer] = Spot(len(self._blocks), 0)
        self._blocks.append((role, max(buffer.size * buffer.dtype.itemsize, 1)))


kind, *names = sys.argv[1:]
features = {
    "desktop": opencl.DESKTOP,
    "phone": opencl.PHONE,
    "cpu": {"is_cpu": True, "lanes": 8, "has_local_memory": False},
}[kind]
if kind != "phone":  # One kind keeps the arena, where a fault in sharing it would be a race.
    Assembly._place = place_apart
backend = opencl.gpu_acc(opencl.shuffled(names[0]), **features)
assert "Oclgrind" in backend.description
opencl.check_cases({name: CASES[name] for name in names}, backend)
