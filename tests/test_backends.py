"""Every accelerated backend gives CpuRef's results on every row of the case table."""

import pytest

import ulna
from cases import CASES
from support.numbers import assert_matches


@pytest.mark.parametrize("name", CASES)
def test_matches_reference(name):
    graph, inputs = CASES[name].build()
    got = ulna.compile(graph, ["CpuAcc"]).run(*inputs)  # A fallback would hide a refusal.
    assert_matches(got, ulna.compile(graph, ["CpuRef"], optimize=False).run(*inputs))
