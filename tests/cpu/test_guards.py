"""No kernel reads or writes outside its buffers."""

import ctypes
import mmap
import sys

import numpy as np
import pytest

from cases import CASES
from support.cpu import assembled, prepared, reference
from support.needs import need, sample
from support.numbers import assert_matches
from ulna.backends.cpu import assembly, constants, workload
from ulna.backends.cpu.host import host_target
from ulna.lower.arena import ALIGNMENT, Arena, aligned, plan_arena

#: As a float this is NaN, so that a stray read spoils the result.
CANARY = 0xFF


def guarded(size, at_end):
    """Bytes that begin or end at a page which it is fatal to touch."""
    room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    pages[:] = CANARY
    for start in 0, mmap.PAGESIZE + room:
        address = ctypes.c_void_p(pages.ctypes.data + start)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return pages[mmap.PAGESIZE + (room - size) * at_end :][:size]


@pytest.mark.parametrize("name", sample(CASES, 7))
def test_stays_within_buffers(name, monkeypatch):
    need(sys.platform != "win32", "needs mprotect")
    gaps = []

    def spread_out(program):
        offsets, end = {}, 0
        for buffer in (packed := plan_arena(program)).offsets:
            size = buffer.size * buffer.dtype.itemsize
            offsets[buffer], end = end, end + aligned(size) + 4 * ALIGNMENT
            gaps.append(slice(offsets[buffer] + size, end))
        return Arena(offsets, end, packed.load)

    monkeypatch.setattr(assembly, "plan_arena", spread_out)
    monkeypatch.setattr(constants, "allocate", lambda size: guarded(size, at_end=True))
    graph, inputs = CASES[name].build()
    artifact, lowered = assembled(graph, host_target()).artifact(), prepared(graph)
    expected = reference(graph, inputs)
    for at_end in False, True:

        def fenced(like, at_end=at_end):
            return guarded(like.nbytes, at_end).view(like.dtype).reshape(like.shape)

        sources, results = [fenced(each) for each in inputs], [fenced(each) for each in expected]
        for source, content in zip(sources, inputs, strict=True):
            source[...] = content
        arena = guarded(artifact.plan.arena_bytes + artifact.plan.scratch_bytes, at_end)
        monkeypatch.setattr(workload, "allocate", lambda _, arena=arena: arena)
        workload.CompiledWorkload(artifact, host_target(), lowered, 1).run_into(sources, results)
        assert_matches(results, expected)
        assert all((arena[gap] == CANARY).all() for gap in gaps)
