"""ONNX's own node tests. `tests/support/onnx_nodes.py` sweeps them all on any backend."""

from support.onnx_nodes import is_plain, node_tests, sweep


def test_every_case_passes_or_is_refused():
    passed, _, faults = sweep(node_tests(), ["CpuRef"])
    assert not faults
    plain = {case.name for case in node_tests() if is_plain(case)}
    assert len(plain.intersection(passed)) >= 1600


def test_a_sample_on_cpu_acc():
    passed, _, faults = sweep(node_tests()[::29], ["CpuAcc", "CpuRef"])
    assert passed and not faults
