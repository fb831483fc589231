"""One-operator TFLite models to put through Ulna and LiteRT. Each module yields a family."""

import importlib
import pkgutil
from dataclasses import dataclass
from functools import partial

import numpy as np

from support.litert import one_operator
from support.tensors import Tensor, int8, int16, tensor, uint8

QUANTISED = {"int8": int8, "uint8": uint8, "int16": int16}


def each(types):
    """For each type's name, a function from a shape to a tensor. A `plain_` one has no scale."""
    for name in types.split():
        yield QUANTISED.get(name) or partial(tensor, np.dtype(name.removeprefix("plain_")))


def is_type(make, *names):
    return make().element.dtype.name in names


@dataclass(frozen=True)
class Row:
    """The arguments of `one_operator`, a label for the edge that they probe, and how to judge."""

    name: str
    label: str
    inputs: list
    outputs: Tensor | list
    table: object = None
    #: Whether to ask LiteRT's reference kernels, or else its default ones.
    reference: bool = True
    #: Where LiteRT is coarser than a step: its error, as a share of the largest output. Ulna is
    #: then also held to the same operator on floats.
    coarse: float = 0

    @property
    def tensors(self):
        return [operand for operand in self.inputs if isinstance(operand, Tensor)]

    def file(self):
        return one_operator(self.name, self.inputs, self.outputs, self.table)

    def __str__(self):
        types = dict.fromkeys(operand.element.dtype.name for operand in self.tensors)
        return "-".join(filter(None, [self.name, self.label, *types]))


def all_rows():
    for module in pkgutil.iter_modules(__path__):
        yield from importlib.import_module(f"{__name__}.{module.name}").rows()
