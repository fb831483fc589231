"""Puts lazy tensors into memory, and collects the steps that do so."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeAlias

from ulna.graph import DType, Element, Layer, Node, Shape
from ulna.lower import numbers
from ulna.lower.expression import Expression, load, number
from ulna.lower.primitives import Repeat, Step
from ulna.lower.tensor import Home, Tensor
from ulna.lower.views import View
from ulna.ops.sliding import Widths

#: How a backend stores inner 8-bit tensors: the type, and the entry that stands for code 0.
Storage: TypeAlias = Callable[[Element], tuple[DType, int]]


class Schedule:
    """The steps of a program so far."""

    def __init__(self, storage: Storage, halves: bool) -> None:
        self.steps: list[Step | Repeat] = []
        #: The layers of the node that is being lowered.
        self.layers: tuple[Layer, ...] = ()
        #: The nodes that read its first result as their first input.
        self.readers: Sequence[Node] = ()
        self._storage, self._halves = storage, halves

    def allocate(self, shape: Shape, element: Element, exact: bool = False) -> Home:
        """A new inner tensor. Unless it must be `exact`, it may hold floats as halves."""
        dtype, zero = self._inner(element, exact)
        return Home(View.dense(dtype, shape), zero)

    def store(self, tensor: Tensor, home: Home, offset: Expression | None = None) -> None:
        """Compute `tensor` into `home`, or scatter it to `offset` entries past there."""
        if 0 in tensor.shape:
            return
        out = home.view.reshape(tensor.domain)
        if out is None or (offset and tensor.core):
            tensor, out = self.settled(tensor), home.view
        value = (tensor.code + home.zero if home.zero else tensor.code).cast(out.dtype)
        self.steps.append(Step(out, value, tensor.core, offset, tensor.layers or self.layers))

    def settled(self, tensor: Tensor) -> Tensor:
        """The tensor in memory, so that reading it again repeats no work."""
        if tensor.home or (tensor.code.kind == "constant" and not tensor.core):
            return tensor
        return self.copy(tensor)

    def copy(self, tensor: Tensor) -> Tensor:
        """The tensor in new, dense memory, with no loss: it may be a sum within one layer."""
        home = self.allocate(tensor.shape, tensor.element, exact=True)
        self.store(tensor, home)
        return Tensor.at(home, tensor.element)

    def coreless(self, tensor: Tensor) -> Tensor:
        """The tensor as a plain expression, whose views may be changed."""
        return self.settled(tensor) if tensor.core else tensor

    def home(self, tensor: Tensor) -> Home:
        """Where the tensor lies, in any form."""
        return tensor.home or self.operand(tensor)

    def operand(self, tensor: Tensor, border: Widths = ()) -> Home:
        """The tensor as contractions read it: in the inner form, dense along its last axis."""
        home, border = tensor.home, border or ((0, 0),) * len(tensor.shape)
        forms = [self._inner(tensor.element, exact) for exact in (False, True)]
        if not (
            home
            and (home.view.dtype, home.zero) in forms
            and (home.view.strides[-1:] == (1,) or tensor.shape[-1:] == (1,))
            and not (home.view.buffer.external and tensor.element.is_integer)
            and home.has_border(border)
        ):
            home = self.padded(tensor, border).home
        assert home
        return home

    def padded(self, tensor: Tensor, widths: Widths, fill: Tensor | None = None) -> Tensor:
        """A copy of the tensor within a border of the scalar `fill`, or else of code 0."""
        home = self.bordered(tensor.shape, tensor.element, widths, fill)
        self.store(tensor, home)
        return Tensor.at(home, tensor.element)

    def bordered(
        self, shape: Shape, element: Element, widths: Widths, fill: Tensor | None = None
    ) -> Home:
        """A new inner tensor within such a border."""
        sizes = list(zip(shape, widths, strict=True))
        home = self.allocate(tuple(size + sum(width) for size, width in sizes), element)
        view, filler = home.view, fill or Tensor.zeros((), element)
        for axis, (size, (before, after)) in enumerate(sizes):
            strips = [
                view.along(axis, range(before)),
                view.along(axis, range(before + size, view.shape[axis])),
            ]
            if before == after > 0:  # One step fills both.
                both = strips[0].insert(0, (2,))
                apart = strips[1].offset - both.offset
                strips = [replace(both, strides=(apart, *both.strides[1:]))]
            for strip in strips:
                if 0 not in strip.shape:
                    self.store(self.broadcast(filler, strip.shape), Home(strip, home.zero))
            view = view.along(axis, range(before, before + size))
        return Home(view, home.zero, () if fill else widths)

    def reshape(self, tensor: Tensor, shape: Shape) -> Tensor:
        if shape == tensor.shape:
            return tensor
        if tensor.core:
            return replace(tensor, shape=shape)
        views = tensor.code.views + ([tensor.home.view] if tensor.home else [])
        reshaped = {view: new for view in views if (new := view.reshape(shape))}
        if not all(view in reshaped for view in views):
            return self.reshape(self.copy(tensor), shape)
        return tensor.moved(shape, reshaped.__getitem__)

    def broadcast(self, tensor: Tensor, shape: Shape) -> Tensor:
        if shape == tensor.shape:
            return tensor
        if [size for size in shape if size != 1] == [size for size in tensor.shape if size != 1]:
            return self.reshape(tensor, shape)
        return self.settled(tensor).moved(shape, lambda view: view.broadcast(shape))

    def aligned(self, tensors: Sequence[Tensor], shape: Shape) -> list[Tensor]:
        """The tensors broadcast to `shape`, with one core and one domain, so that codes combine."""
        spread = [self.broadcast(tensor, shape) for tensor in tensors]
        cored = [tensor for tensor in spread if tensor.core]
        if not cored:
            return spread
        lead = cored[-1]

        def joined(tensor: Tensor) -> Tensor:
            plain = self.reshape(self.coreless(tensor), lead.domain)
            return replace(plain, shape=shape, home=None, core=lead.core, core_shape=lead.domain)

        return [tensor if tensor.core is lead.core else joined(tensor) for tensor in spread]

    @contextmanager
    def repeat(self, count: int) -> Iterator[Callable[[int, Shape], Expression]]:
        """Repeat the steps made in the block. Yields the turn's number times a stride."""
        counter, outer, layers = View.dense(numbers.INT64, ()), self.steps, self.layers
        self.steps = []
        yield lambda stride, shape: load(counter.broadcast(shape)) * number(stride, counter.dtype)
        self.steps = [*outer, Repeat(count, counter, self.steps, layers)]

    def _inner(self, element: Element, exact: bool = False) -> tuple[DType, int]:
        if self._halves and not exact and element.dtype == numbers.FLOAT32:
            return numbers.FLOAT16, 0
        if element.quantization and element.dtype.itemsize == 1:
            return self._storage(element)
        return numbers.code_type(element), 0
