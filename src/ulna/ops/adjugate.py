"""The adjugate, which is what Arm NN's BatchMatMul means by "adjoint"."""

import numpy as np

from ulna.graph import Element, Value, check_terms, constant, require
from ulna.ops.checks import per_tensor, require_numbers
from ulna.ops.composite import Composite
from ulna.ops.contraction import MatMul
from ulna.ops.elementwise import Convert, multiply, subtract
from ulna.ops.movement import Broadcast
from ulna.ops.reduction import Reduce


class Adjugate(Composite):
    """The transposed cofactors of the square matrices in the last two axes, as floats."""

    def element(self, x: Value) -> Element:
        require_numbers(x)
        return per_tensor(x).real

    def expand(self, x: Value) -> Value:
        require(x.rank >= 2 and x.shape[-1] == x.shape[-2], f"{x.shape} holds no square matrices")
        # Faddeev and LeVerrier's recurrence has no pivots, so it suits singular matrices too.
        x = Convert()(x)
        check_terms(x.shape[-1])
        identity = np.eye(x.shape[-1], dtype=x.dtype)
        result = Broadcast()(identity, x.shape)
        for step in range(1, x.shape[-1]):
            product = MatMul()(x, result)
            trace = Reduce("sum", keep_axes=True)(multiply(product, identity), (-2, -1))
            result = subtract(multiply(trace, constant(identity / step)), product)
        return result
