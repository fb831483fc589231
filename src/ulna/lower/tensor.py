"""A tensor that has not been computed yet: an expression for its entries."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ulna.graph import Element, Layer, Shape, Value
from ulna.lower import numbers
from ulna.lower.expression import Expression, load, number
from ulna.lower.primitives import Core
from ulna.lower.views import View
from ulna.ops.sliding import Widths


@dataclass(frozen=True)
class Home:
    """Where a tensor lies in memory. Each entry is stored as its code plus `zero`."""

    view: View
    zero: int = 0
    #: How many entries of code 0 lie before and after the view, on each axis.
    border: Widths = ()

    def has_border(self, widths: Widths) -> bool:
        border = self.border or ((0, 0),) * len(widths)
        return bool((np.array(widths) <= np.array(border)).all())


@dataclass(frozen=True)
class Tensor:
    """`code` gives each entry, as `ulna.lower.numbers` defines it.

    If there is a `core`, `code` is the epilogue of that core so far, and its views have the
    core's `domain`: the same entries as `shape`, perhaps reshaped.
    """

    shape: Shape
    element: Element
    code: Expression
    home: Home | None = None
    core: Core | None = None
    core_shape: Shape = ()
    #: The layers whose work is in `code` and `core`.
    layers: tuple[Layer, ...] = ()
    #: If `code` looks in a table: the tensor that it looks up, and the entry for each of its own.
    table: tuple[Tensor, Value] | None = None

    @staticmethod
    def at(home: Home, element: Element, offset: Expression | None = None) -> Tensor:
        """The tensor in `home`, or the one whose entries lie `offset` past those."""
        code = load(home.view, offset)
        code = code.cast(numbers.code_type(element))
        if element.quantization:
            code -= home.zero
            low, high = numbers.code_range(element)
            code = replace(code, low=max(code.low, low), high=min(code.high, high))
        return Tensor(home.view.shape, element, code, None if offset else home)

    @staticmethod
    def constant(value: Value) -> Tensor:
        element = value.element
        if not value.size:
            return Tensor.zeros(value.shape, element)
        if element.quantization:
            codes = value.array.astype(dtype := numbers.code_type(element))
            codes = np.asarray(codes - element.zero_point(value.rank).astype(dtype))
        else:
            codes = value.array.view(numbers.stored_type(element))
        return Tensor.at(Home(View.of(codes)), element)

    @staticmethod
    def zeros(shape: Shape, element: Element) -> Tensor:
        return Tensor(shape, element, number(0, numbers.code_type(element)))

    @property
    def domain(self) -> Shape:
        """The shape of the views in `code`."""
        return self.core_shape if self.core else self.shape

    @property
    def real(self) -> Expression:
        return numbers.decode(self.code, self.element, self.domain)

    def holding(self, code: Expression, element: Element | None = None) -> Tensor:
        """A tensor of this shape and core whose entries are another expression."""
        return replace(self, element=element or self.element, code=code, home=None, table=None)

    def holding_real(self, real: Expression, element: Element) -> Tensor:
        return self.holding(numbers.encode(real, element, self.domain), element)

    def in_reals(self) -> Tensor:
        """The tensor in the type that arithmetic is done in."""
        real = self.element.real
        return self if real == self.element else self.holding(self.real, real)

    def moved(self, shape: Shape, change: Callable[[View], View]) -> Tensor:
        """The tensor that comes of changing every view alike. It must have no core."""
        assert not self.core
        home = self.home and Home(change(self.home.view), self.home.zero)
        return replace(self, shape=shape, code=self.code.with_views(change), home=home, table=None)
