"""The half of `test_arm.py` that runs in an arm64 Python: pickled jobs in, results out."""

import pickle
import sys

import ulna
from ulna.backends.cpu.host import host_target
from ulna.backends.cpu.workload import CompiledWorkload
from ulna.graph import Graph, Value


def run(job):
    if isinstance(job, tuple) and isinstance(job[0], str):
        path, inputs, options = job
        return ulna.load(path, ["CpuAcc"], threads=2, **options).run(*inputs)
    artifact, inputs, outputs = job
    graph = Graph((), tuple(Value(*output) for output in outputs))
    return CompiledWorkload(artifact, host_target(), graph, threads=2).run(inputs)


if __name__ == "__main__":
    results = [run(job) for job in pickle.load(sys.stdin.buffer)]
    pickle.dump((host_target().name, results), sys.stdout.buffer)
