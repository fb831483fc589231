"""Constant weights of odd forms."""

from cases.contraction import layer
from support.case import Case
from support.tensors import f32
from ulna.ops.contraction import DepthwiseConvolution, MatMul
from ulna.ops.movement import Broadcast


def both_ways(x, row):
    """The two matrices hold the same entries, and repeat them along different axes."""
    weights = Broadcast()(row, (row.size, row.size))
    return MatMul()(x, weights), MatMul(transposed=True)(x, weights)


CASES = {
    "repeated": Case(both_ways, f32(8, 32), f32(32).constant),
    "huge-window": layer("int8", DepthwiseConvolution(), (1, 9002, 3), (1, 9000, 3)),
}
