"""Rules that turn a `Pad` into the padding of the window that follows it."""

from dataclasses import replace

from ulna.graph import Array, Node, Shape, Value
from ulna.ops.contraction import Convolution
from ulna.ops.elementwise import Clamp
from ulna.ops.movement import Pad
from ulna.ops.pooling import MaxPool
from ulna.ops.reduction import lowest
from ulna.ops.sliding import Sliding, Widths
from ulna.rewrite.driver import Replacement, Unshared, rule
from ulna.rewrite.matching import made_by, redo


@rule(Convolution)
def fold_pad_into_convolution(node: Node, _: Unshared) -> Replacement:
    assert isinstance(node.op, Convolution)
    pad = _spatial_pad(node)
    if pad is None or _fill(pad) != pad.output.element.zero_point():
        return None
    padding = _total(pad, node.op, node.operands[1].shape[1:-1])
    return redo(node, [pad.inputs[0], *node.inputs[1:]], replace(node.op, padding=padding))


@rule(MaxPool)
def fold_pad_into_max_pool(node: Node, _: Unshared) -> Replacement:
    """Only if the fill never wins. An average would change, since it counts a `Pad`'s entries."""
    assert isinstance(node.op, MaxPool)
    pad = _spatial_pad(node)
    if pad is None:
        return None
    x, op, fill = pad.operands[0], node.op, _fill(pad)
    padding = _total(pad, op, op.window)
    every_window_sees_the_input = (
        x.size
        and max(op.dilations, default=1) == 1
        and all(max(widths) < size for widths, size in zip(padding, op.window, strict=True))
    )
    least = lowest(x.dtype if x.element.is_integer else x.element.real.dtype)
    if fill == least or (every_window_sees_the_input and _is_at_least(x, fill)):
        return redo(node, [x], replace(op, padding=padding))
    return None


def _spatial_pad(node: Node) -> Node | None:
    """The node that pads the image with a constant, and leaves its batch and channels alone."""
    pad = made_by(node.operands[0], Pad)
    if pad is None or pad.op != Pad("constant"):
        return None
    batch, *_, channels = Pad.widths(pad.operands[1])
    return None if any(batch + channels) else pad


def _fill(pad: Node) -> Array:
    """The entry that it pads with, as it is stored."""
    x, _, *fill = pad.operands
    return fill[0].array.reshape(()) if fill else x.element.zero_point()


def _total(pad: Node, op: Sliding, window: Shape) -> Widths:
    own, added = op.geometry(pad.output.shape, window).padding, Pad.widths(pad.operands[1])[1:-1]
    return tuple(
        (first[0] + second[0], first[1] + second[1])
        for first, second in zip(own, added, strict=True)
    )


def _is_at_least(x: Value, fill: Array) -> bool:
    """Whether a clamp keeps every entry from being less than `fill`, as a ReLU does for zero."""
    op = x.producer.op if x.producer else None
    return isinstance(op, Clamp) and op.low >= 0 and bool(fill <= x.element.zero_point())


RULES = (fold_pad_into_convolution, fold_pad_into_max_pool)
