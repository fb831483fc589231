"""Layers on images, which are `[batch, *space, channels]` unless `channels_first` is set."""

import operator
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, Unpack

import numpy as np

from ulna.builder.arithmetic import Weighted
from ulna.builder.core import Operand, Options, Tensor, channels_last, choose, layer
from ulna.graph import Op, Shape, Value, require
from ulna.ops.contraction import Convolution, DepthwiseConvolution, TransposedConvolution
from ulna.ops.pooling_options import Pooling
from ulna.ops.resize import Resize
from ulna.ops.shuffles import BatchToSpace, DepthToSpace, SpaceToBatch, SpaceToDepth
from ulna.ops.sliding import Widths

#: One size for all spatial axes, or one for each.
Sizes: TypeAlias = int | Sequence[int]
#: One width for all sides, or for each spatial axis a width or a pair `(before, after)`.
Margins: TypeAlias = int | Sequence[int | Sequence[int]]
Padding: TypeAlias = Margins | Literal["same", "valid"]


def _sizes(sizes: Any, count: int) -> Shape:
    return tuple(map(operator.index, sizes if np.iterable(sizes) else [sizes] * count))


def _widths(margins: Any, count: int) -> Widths:
    pairs = [_sizes(each, 2) for each in (margins if np.iterable(margins) else [margins] * count)]
    require(all(len(pair) == 2 for pair in pairs), f"{margins} are not pairs (before, after)")
    return tuple((before, after) for before, after in pairs)


def _sliding(count: int, strides: Sizes, dilations: Sizes, padding: Padding) -> dict[str, Any]:
    named = isinstance(padding, str) and choose(padding, {"same": "same", "valid": "valid"})
    return {
        "strides": _sizes(strides, count),
        "dilations": _sizes(dilations, count),
        "padding": named or _widths(padding, count),
    }


class Windows(Weighted):
    def _convolve(
        self, op: Op, x: Operand, weights: Value, bias: Operand | None, channels_first: bool
    ) -> Tensor:
        return self._in_layout(
            x, channels_first, lambda image: op(image, weights, self._bias(bias, image, weights))
        )

    def _filters(self, weights: Operand, channels_first: bool) -> Value:
        value = self._value(weights)
        return channels_last(value, self._rank(weights)) if channels_first else value

    @layer
    def convolution(
        self,
        x: Operand,
        weights: Operand,
        bias: Operand | None = None,
        *,
        strides: Sizes = 1,
        dilations: Sizes = 1,
        padding: Padding = 0,
        channels_first: bool = False,
        **_: Unpack[Options],
    ) -> Tensor:
        """Weights are `[outputs, *window, inputs]`, or `[outputs, inputs, *window]`, like `x`.

        If `inputs` is a fraction of the input's channels, the convolution is in that many groups.
        """
        op = Convolution(**_sliding(self._rank(weights) - 2, strides, dilations, padding))
        return self._convolve(op, x, self._filters(weights, channels_first), bias, channels_first)

    @layer
    def depthwise_convolution(
        self,
        x: Operand,
        weights: Operand,
        bias: Operand | None = None,
        *,
        strides: Sizes = 1,
        dilations: Sizes = 1,
        padding: Padding = 0,
        channels_first: bool = False,
        **_: Unpack[Options],
    ) -> Tensor:
        """Weights are `[1, *window, channels * multiplier]` in both layouts."""
        op = DepthwiseConvolution(**_sliding(self._rank(weights) - 2, strides, dilations, padding))
        return self._convolve(op, x, self._value(weights), bias, channels_first)

    @layer
    def transposed_convolution(
        self,
        x: Operand,
        weights: Operand,
        bias: Operand | None = None,
        *,
        strides: Sizes = 1,
        dilations: Sizes = 1,
        padding: Padding = 0,
        size: Sizes = (),
        channels_first: bool = False,
        **_: Unpack[Options],
    ) -> Tensor:
        """Weights are as for `convolution`. `padding` is cropped, and `size` is the result's."""
        count = self._rank(weights) - 2
        sliding = _sliding(count, strides, dilations, padding)
        op = TransposedConvolution(output=_sizes(size, count), **sliding)
        return self._convolve(op, x, self._filters(weights, channels_first), bias, channels_first)

    @layer
    def pool(
        self,
        x: Operand,
        kind: Literal["max", "average", "l2"],
        window: Sizes = (),
        *,
        strides: Sizes | None = None,
        dilations: Sizes = 1,
        padding: Padding = 0,
        round_up: bool = False,
        count_padding: bool = False,
        channels_first: bool = False,
        **_: Unpack[Options],
    ) -> Tensor:
        """Pool over a window, by default the whole image, in strides of its own size.

        `round_up` adds a last window that reaches beyond the padding. `count_padding` counts the
        padding as zeros in a mean; it never takes part in a maximum.
        """
        choose(kind, dict.fromkeys(["max", "average", "l2"]))
        count = self._rank(x) - 2
        sliding = _sliding(count, window if strides is None else strides, dilations, padding)
        op = Pooling(kind, _sizes(window, count), round_up, count_padding, **sliding)
        return self._in_layout(x, channels_first, op)

    @layer
    def resize(
        self,
        x: Operand,
        size: Sizes,
        method: Literal["nearest", "linear"] = "nearest",
        *,
        align_corners: bool = False,
        half_pixel: bool = False,
        channels_first: bool = False,
        **_: Unpack[Options],
    ) -> Tensor:
        """Resample an image to this spatial size."""
        choose(method, dict.fromkeys(["nearest", "linear"]))
        require(not (align_corners and half_pixel), "align_corners excludes half_pixel")
        op, sizes = Resize(method, align_corners, half_pixel), _sizes(size, self._rank(x) - 2)
        return self._in_layout(x, channels_first, lambda image: op(image, sizes))

    def _blocks(
        self, op: Op, x: Operand, block: Sizes, margins: Margins, channels_first: bool
    ) -> Tensor:
        sides = _sizes(block, self._rank(x) - 2)
        widths = _widths(margins, len(sides))
        return self._in_layout(x, channels_first, lambda image: op(image, sides, widths))

    @layer
    def space_to_batch(
        self,
        x: Operand,
        block: Sizes,
        padding: Margins = 0,
        *,
        channels_first: bool = False,
        **_: Unpack[Options],
    ) -> Tensor:
        """Pad with zeros. Then sample `n` at the block's place `p` is sample `p * batch + n`."""
        return self._blocks(SpaceToBatch(), x, block, padding, channels_first)

    @layer
    def batch_to_space(
        self,
        x: Operand,
        block: Sizes,
        crops: Margins = 0,
        *,
        channels_first: bool = False,
        **_: Unpack[Options],
    ) -> Tensor:
        """The inverse of `space_to_batch`."""
        return self._blocks(BatchToSpace(), x, block, crops, channels_first)

    @layer
    def space_to_depth(
        self, x: Operand, block: int, *, channels_first: bool = False, **_: Unpack[Options]
    ) -> Tensor:
        """Make a pixel of each block: channel `c` at its place `p` is `p * channels + c`."""
        return self._in_layout(x, channels_first, SpaceToDepth(block))

    @layer
    def depth_to_space(
        self, x: Operand, block: int, *, channels_first: bool = False, **_: Unpack[Options]
    ) -> Tensor:
        """The inverse of `space_to_depth`."""
        return self._in_layout(x, channels_first, DepthToSpace(block))
