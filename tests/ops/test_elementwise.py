"""Elementwise ops against numbers that are worked out on paper."""

import math

import numpy as np
import pytest

import ulna
from support.case import Case
from support.tensors import given
from ulna.ops.elementwise import Clamp


@pytest.mark.parametrize("backend", ["CpuRef", "CpuAcc"])
@pytest.mark.parametrize(
    ("dtype", "limits", "expected"),
    [
        (np.uint8, (-1, 6), [0, 3, 6]),
        (np.int8, (1, 255), [1, 3, 100]),
        (np.int64, (2, math.inf), [2, 3, 100]),
    ],
)
def test_limits_beyond_an_integer_type_saturate(backend, dtype, limits, expected):
    graph, inputs = Case(Clamp(*limits), given([0, 3, 100], dtype)).build()
    assert ulna.compile(graph, [backend]).run(*inputs)[0].tolist() == expected
