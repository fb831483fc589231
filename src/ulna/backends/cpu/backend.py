"""CpuAcc as the runtime sees it."""

from importlib.util import find_spec

from ulna.backends import Options, Refused, Supported, Workload
from ulna.graph import BackendError, Graph, Node
from ulna.lower.lowering import lower, objection

if find_spec("llvmlite") is None:
    raise BackendError(
        "it needs llvmlite, which is not installed", "pip install llvmlite, where it has a wheel"
    )

from ulna.backends.cpu import cache
from ulna.backends.cpu.artifact import Artifact
from ulna.backends.cpu.host import host_target
from ulna.backends.cpu.target import Target
from ulna.backends.cpu.workload import CompiledWorkload


class CpuAcc:
    name = "CpuAcc"

    def __init__(self, target: Target | None = None) -> None:
        self.target = target or host_target()

    @property
    def description(self) -> str:
        target = self.target
        return f"generated {target.name} code for {target.triple}, tuned for {target.tuning}"

    def supports(self, node: Node) -> Supported | Refused:
        reason = objection(node)
        return Refused(reason) if reason else Supported()

    def compile(self, subgraph: Graph, options: Options) -> Workload:
        artifact = cache.fetch(cache.key(self.target, subgraph), lambda: self._build(subgraph))
        return CompiledWorkload(artifact, self.target, subgraph, options.threads)

    def _build(self, subgraph: Graph) -> Artifact:
        from ulna.backends.cpu.assembly import build  # A warm start needs no generator.

        return build(lower(subgraph, self.target.storage), self.target)
