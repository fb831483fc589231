"""Convolutions of odd shapes give CpuRef's results, on any number of threads."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import ulna
from cases.contraction import TYPES, layer
from support.case import Case
from support.cpu import reference
from support.numbers import assert_matches
from support.tensors import f32
from ulna.ops.contraction import Convolution, DepthwiseConvolution, MatMul
from ulna.ops.movement import Broadcast


def pair(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


@settings(max_examples=60)
@given(
    kind=st.sampled_from(list(TYPES)),
    is_depthwise=st.booleans(),
    image=pair(1, 19),
    channels=pair(1, 75),
    window=st.just((3, 3)) | pair(1, 5),
    strides=st.just((1, 1)) | pair(1, 3),
    dilations=st.just((1, 1)) | pair(1, 2),
    batch=st.integers(1, 3),
)
def test_convolution(kind, is_depthwise, image, channels, window, strides, dilations, batch):
    op = (DepthwiseConvolution if is_depthwise else Convolution)(
        strides=strides, dilations=dilations, padding="same"
    )
    filters = (1 if is_depthwise else channels[1], *window, channels[0])
    graph, inputs = layer(kind, op, (batch, *image, channels[0]), filters).build()
    one, three = (ulna.compile(graph, ["CpuAcc"], threads=count).run(*inputs) for count in (1, 3))
    assert_matches(one, reference(graph, inputs))
    np.testing.assert_array_equal(one[0], three[0])


def test_a_matrix_product_with_the_shape_and_strides_of_windows_is_no_convolution():
    def product(x, weights):
        return MatMul()(Broadcast()(x, (1, 2, 2, 1, 3, 3, x.size)), weights)

    graph, inputs = Case(product, f32(8), f32(8, 5).constant).build()
    got = ulna.compile(graph, ["CpuAcc"], optimize=False).run(*inputs)
    assert_matches(got, reference(graph, inputs))
