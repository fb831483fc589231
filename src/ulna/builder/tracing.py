"""Finds shapes with open axes, by trying each new node at a few sizes of them."""

from collections.abc import Sequence
from dataclasses import replace

from ulna.graph import ModelError, Node, OpenShape, Value, constant
from ulna.ops.interpreter import evaluate_node
from ulna.ops.shapes import ShapeOf

#: The large ones divide by the usual strides and blocks.
_SIZES = (1, 6720, 13440)
#: Sizes and axes are computed from lists no longer than this.
_LONGEST_SHAPE = 64


class Trials:
    """What each value would be at each of the sizes. It is `None` where a layer refused one."""

    def __init__(self) -> None:
        self._versions: dict[Value, Sequence[Value | None]] = {}

    def __contains__(self, value: Value) -> bool:
        return value in self._versions

    def start(self, value: Value, shape: OpenShape) -> None:
        """Record an input or a constant."""
        self._versions[value] = [
            replace(value, known_shape=tuple(size if each is None else each for each in shape))
            for size in _SIZES
        ]

    def follow(self, node: Node) -> None:
        """Record a node's results. Raises `ModelError` if it suits none of the sizes."""
        rows: list[Sequence[Value | None]] = []
        refusal = None
        for trial in range(len(_SIZES)):
            versions = {
                value: self._versions[value][trial] if value in self else value
                for value in node.operands
            }
            rows.append([None] * len(node.outputs))
            if None not in versions.values():
                try:
                    rows[-1] = _results(node, [value and versions[value] for value in node.inputs])
                except ModelError as error:
                    refusal = error
        if refusal and not any(row[0] for row in rows):
            raise ModelError(refusal.cause.replace(str(_SIZES[-1]), "?"), refusal.remedy)
        self._versions.update(zip(node.outputs, zip(*rows, strict=True), strict=True))

    def shape(self, value: Value) -> OpenShape | None:
        """The shape, with `None` where the trials differ; or `None` if the data decides it."""
        shapes = [version.known_shape for version in self._versions[value] if version]
        known = [shape for shape in shapes if shape is not None]
        if not known or len(set(map(len, known))) > 1:
            return None
        # A single trial cannot tell what is fixed.
        axes = zip(*known, strict=True)
        return tuple(sizes[0] if set(sizes[1:]) == {sizes[0]} else None for sizes in axes)


def _results(node: Node, inputs: Sequence[Value | None]) -> Sequence[Value]:
    tried = node if node.is_determined else node.with_inputs(inputs)
    if isinstance(node.op, ShapeOf) and tried.operands[0].known_shape is not None:
        return [constant(tried.operands[0].shape, node.output.dtype)]
    small = tried.is_determined and tried.output.size <= _LONGEST_SHAPE
    if small and all(value is None or value.data is not None for value in inputs):
        return evaluate_node(node.with_inputs(inputs))
    return tried.outputs
