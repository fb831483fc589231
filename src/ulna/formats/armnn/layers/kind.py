"""What there is to know about a kind of layer."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, TypeAlias, TypeVar

from ulna.formats.armnn.schema import TABLES, Field, parse

#: A layer's fields by Arm NN's names less `m_`, with enumerations as their names. It also has the
#: `shape` and the type (`into`) that are declared for the first result, or `None` for either.
Descriptor: TypeAlias = SimpleNamespace
#: Called with the builder, the descriptor, the inputs and, by name, the constants that the layer
#: holds. It gives a tensor or a sequence of them.
Build = TypeVar("Build", bound=Callable[..., Any] | None)
#: A number of slots, or the function of the descriptor that gives it.
Count: TypeAlias = int | Callable[[Descriptor], int]


@dataclass(frozen=True)
class Kind:
    name: str
    #: Its numbers in the union of layers and in `layerType`, unless no file can hold it.
    numbers: tuple[int, int] | None
    fields: tuple[Field, ...]
    inputs: Count
    outputs: Count
    #: The names of the constants that it holds, in the order of their slots.
    held: tuple[str, ...]
    #: `None` for what no backend of Arm NN runs either.
    build: Callable[..., Any] | None

    @property
    def groups_held(self) -> bool:
        """Whether its constants lie in a table, or an object, of their own."""
        return self.name.endswith("Lstm")

    def slots(self, descriptor: Mapping[str, Any], held: Collection[str]) -> tuple[int, int]:
        """How many inputs and outputs such a layer has. Weights that it holds are no inputs."""
        inputs, outputs = (
            count if isinstance(count, int) else count(SimpleNamespace(**descriptor))
            for count in (self.inputs, self.outputs)
        )
        return 1 if "weights" in held else inputs, outputs


KINDS: dict[str, Kind] = {}


def kind(
    name: str,
    numbers: tuple[int, int] | None,
    fields: str = "",
    *,
    inputs: Count = 1,
    outputs: Count = 1,
    held: str = "",
) -> Callable[[Build], Build]:
    """Describe the kind of layer that a function builds. `fields` are as in `schema`."""

    def register(build: Build) -> Build:
        made = Kind(name, numbers, parse(fields), inputs, outputs, tuple(held.split()), build)
        KINDS[name], TABLES[f"{name}Descriptor"] = made, made.fields
        line = "base:Bindable" if name in ("Input", "Output") else "base:Base"
        line += f" descriptor:{name}Descriptor" if fields else ""
        constants = " ".join(f"{each}:Stored" for each in made.held)
        if made.groups_held:
            TABLES[f"{name}Held"], constants = parse(constants), f"held:{name}Held"
        if numbers:
            TABLES[f"Layer{numbers[0]}"] = parse(f"{line} {constants}")
        return build

    return register


kind("Input", (9, 1), inputs=0)(None)
kind("Output", (11, 3), outputs=0)(None)
kind("Constant", (5, 12), inputs=0, held="input")(lambda net, _, input: input)
kind("Merge", (39, 37), inputs=2)(None)
kind("Switch", (40, 38), inputs=2, outputs=2)(None)
kind(
    "StandIn",
    (54, 53),
    "NumInputs,NumOutputs:u",
    inputs=lambda layer: layer.NumInputs,
    outputs=lambda layer: layer.NumOutputs,
)(None)
