"""CpuRef: every op as its NumPy definition says."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ulna.backends import Options, Refused, Supported, Workload
from ulna.graph import Array, Graph, Node
from ulna.ops.interpreter import evaluate_graph


class CpuRef:
    name = "CpuRef"
    description = f"the reference, in NumPy {np.__version__}; runs every layer"

    def supports(self, node: Node) -> Supported | Refused:
        return Supported()

    def compile(self, subgraph: Graph, options: Options) -> Workload:
        return _Interpreted(subgraph)


@dataclass(frozen=True)
class _Interpreted:
    graph: Graph

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        # A result may be a view of an input or of a constant.
        return [np.array(result, order="C") for result in evaluate_graph(self.graph, inputs)]
