"""Recognises how TensorFlow writes a dilated convolution."""

import math
from dataclasses import replace

from ulna.graph import Node
from ulna.ops.contraction import Convolution
from ulna.ops.elementwise import Elementwise
from ulna.ops.movement import Pad
from ulna.ops.shuffles import BatchToSpace, SpaceToBatch
from ulna.ops.slicing import slice_axes
from ulna.rewrite.driver import Replacement, Unshared, rule
from ulna.rewrite.matching import made_by, redo, varies_along_an_axis

#: The composites that must stay whole until this rule has seen them.
MATCHED = (SpaceToBatch, BatchToSpace)


@rule(BatchToSpace)
def blocks_into_dilation(node: Node, unshared: Unshared) -> Replacement:
    """`SpaceToBatch`, a convolution, any steps that treat all pixels alike, and `BatchToSpace`."""
    value, block, crops = node.operands
    steps: list[Node] = []
    while unshared(value) and (step := made_by(value, Elementwise)) and _acts_on_pixels(step):
        steps.append(step)
        value = step.operands[0]
    inner = made_by(value, Convolution)
    first = inner and made_by(inner.operands[0], SpaceToBatch)
    if not (inner and first and unshared(value)) or first.operands[1].integers != block.integers:
        return None
    assert isinstance(inner.op, Convolution)
    own = inner.op.geometry(first.output.shape, inner.operands[1].shape[1:-1])
    if len(own.strides) != block.size or max(own.strides) > 1:
        return None
    pads = Pad.widths(first.operands[2])
    padding, kept = [], {}
    for axis, (side, crop) in enumerate(zip(block.integers, Pad.widths(crops), strict=True)):
        before, after = (
            pads[axis][end] + own.padding[axis][end] * side - crop[end] for end in (0, 1)
        )
        padding.append((max(before, 0), max(after, 0)))
        kept[axis + 1] = slice(max(-before, 0), after if after < 0 else None)
    dilations = tuple(map(math.prod, zip(own.dilations, block.integers, strict=True)))
    dilated = replace(inner.op, dilations=dilations, padding=tuple(padding))
    result = redo(inner, [first.inputs[0], *inner.inputs[1:]], dilated)
    for step in reversed(steps):
        result = redo(step, [result, *step.inputs[1:]])
    return slice_axes(result, kept)


def _acts_on_pixels(step: Node) -> bool:
    x, *others = step.operands
    return (
        x.shape == step.output.shape
        and all(math.prod(other.shape[:-1]) == 1 for other in others)
        and not varies_along_an_axis(step)
    )


RULES = (blocks_into_dilation,)
