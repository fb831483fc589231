"""The table of lowering rules."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from ulna.graph import Node, Op
from ulna.lower.tensor import Tensor

#: Takes the schedule, the op, its node and a tensor for each input. No result is empty.
Lowering: TypeAlias = Callable[..., Tensor | list[Tensor]]
#: Takes the op and its node, and says why they cannot be lowered, if so.
Objection: TypeAlias = Callable[[Any, Node], str | None]


@dataclass(frozen=True)
class Rule:
    lower: Lowering
    objection: Objection | None


_RULES: dict[type, Rule] = {}


def lowers(kind: type[Op], unless: Objection | None = None) -> Callable[[Lowering], Lowering]:
    """Register the lowering of a kind of op."""

    def register(lowering: Lowering) -> Lowering:
        _RULES[kind] = Rule(lowering, unless)
        return lowering

    return register


def rule_for(op: Op) -> Rule | None:
    return next((_RULES[kind] for kind in type(op).__mro__ if kind in _RULES), None)
