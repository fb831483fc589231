"""The quantised formulas that stand in for roots, logarithms and powers are near the real ones."""

import numpy as np
import pytest

from support.numbers import assert_matches
from support.tensors import int8, int16, uint8
from ulna.graph import FLOAT32, Graph, constant
from ulna.ops import reproducible
from ulna.ops.interpreter import evaluate_graph
from ulna.ops.normalisation import L2Normalization, L2Pool, LocalResponseNormalization, LogSoftmax


def evaluate(value):
    return evaluate_graph(Graph((), (value,)), ())[0]


@pytest.mark.parametrize(
    ("ours", "real", "numbers"),
    [
        (reproducible.rsqrt, lambda x: x**-0.5, np.geomspace(1e-30, 1e30, 9999)),
        (reproducible.log, np.log, np.geomspace(1e-30, 1e30, 9999)),
        (reproducible.exp, np.exp, np.linspace(-80, 80, 9999)),
    ],
)
def test_reproducible_functions_are_accurate(ours, real, numbers):
    x = numbers.astype(np.float32)
    np.testing.assert_allclose(evaluate(ours(constant(x))), real(x.astype(float)), rtol=1e-5)


@pytest.mark.parametrize("make", [int8, uint8, int16])
@pytest.mark.parametrize(
    "op",
    [
        L2Normalization(axis=1),
        L2Normalization(epsilon=30.0),
        L2Pool((3, 2), padding="same"),
        LocalResponseNormalization(3, bias=2, alpha=0.3, beta=0.75),
        LocalResponseNormalization(4, axes=(1, 2)),
        LogSoftmax(axis=2, beta=2.0),
    ],
    ids=repr,
)
def test_quantised_formula_is_near_the_float_one(op, make):
    recipe = make(2, 5, 6, 7).constant
    x = recipe.value(recipe.sample(np.random.default_rng(0)))
    assert_matches([evaluate(op(x, into=FLOAT32))], [evaluate(op(x.real))])


def test_a_window_of_even_size_reaches_further_forward():
    x = np.arange(1, 7, dtype=np.float32).reshape(1, 2, 3, 1)
    got = evaluate(LocalResponseNormalization(2, bias=0, beta=1, axes=(1, 2))(x))
    sums = [[1 + 4 + 16 + 25, 4 + 9 + 25 + 36, 9 + 36], [16 + 25, 25 + 36, 36]]
    np.testing.assert_allclose(got[0, ..., 0], x[0, ..., 0] / sums, rtol=1e-6)
