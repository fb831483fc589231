"""Arm NN's enumerations and tables, as data.

A table is a line of fields in the order of their slots. `A,B:f=1|2` is two floats that are 1 in a
new descriptor of the API, and 2 if a file leaves them out. Both defaults are otherwise zero.
Fields after a `/` are the API's alone.

The types are `u`, `i`, `f` and `b` (bool), `text`, an enumeration, a table, the lists in `LISTS`,
`[Table]`, `views` (lists of `u`), and `<Prefix>`: the table named by the `tag` before it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np


def _enumerations(**values: str) -> dict[str, tuple[str, ...]]:
    return {name: tuple(listed.split()) for name, listed in values.items()}


#: As the API numbers them, from 0.
ENUMERATIONS = _enumerations(
    DataType="Float16 Float32 QAsymmU8 Signed32 Boolean QSymmS16 QSymmS8 QAsymmS8 BFloat16 "
    "Signed64",
    DataLayout="- NCHW NHWC NDHWC NCDHW",
    ActivationFunction="Sigmoid TanH Linear ReLu BoundedReLu SoftReLu LeakyReLu Abs Sqrt Square "
    "Elu HardSwish Gelu",
    UnaryOperation="Abs Exp Sqrt Rsqrt Neg LogicalNot Log Sin Ceil",
    BinaryOperation="Add Div Maximum Minimum Mul Sub SqDiff Power FloorDiv",
    ComparisonOperation="Equal Greater GreaterOrEqual Less LessOrEqual NotEqual",
    LogicalBinaryOperation="LogicalAnd LogicalOr",
    ArgMinMaxFunction="Min Max",
    ReduceOperation="Sum Max Mean Min Prod",
    PoolingAlgorithm="Max Average L2",
    OutputShapeRounding="Floor Ceiling",
    PaddingMethod="IgnoreValue Exclude",
    PaddingMode="Constant Reflect Symmetric",
    ResizeMethod="Bilinear NearestNeighbor",
    NormalizationAlgorithmChannel="Across Within",
    NormalizationAlgorithmMethod="LocalBrightness LocalContrast",
    ScatterNdFunction="Update Add Sub Max Min Mul",
)
#: As files number them. Two data types have an old number and a new one.
FILE_ENUMERATIONS = ENUMERATIONS | _enumerations(
    DataType="Float16 Float32 QAsymmU8 Signed32 Boolean QSymmS16 QAsymmU8 QSymmS16 QAsymmS8 "
    "QSymmS8 Signed64",
    DataLayout="NHWC NCHW NDHWC NCDHW",
    ResizeMethod="NearestNeighbor Bilinear",
    UnaryOperation="Abs Rsqrt Sqrt Exp Neg LogicalNot Log Sin Ceil",
    ScatterNdFunction="Update Add Sub Max Min",
)
SCALARS = {"u": "<u4", "i": "<i4", "f": "<f4", "b": "?", "tag": "u1"}
#: The API shows `pairs` as pairs, `shape` as a TensorShape and `order` as a PermutationVector.
LISTS = {"[u]": "<u4", "[i]": "<i4", "[f]": "<f4", "[b]": "?"}
LISTS |= {"pairs": "<u4", "shape": "<i4", "order": "<u4"}
#: The content of a constant is raw bits, in a list of integers of its width.
RAW = {f"raw{width}": f"<i{width}" for width in (1, 2, 4, 8)}


@dataclass(frozen=True)
class Field:
    name: str
    type: str
    #: In a new descriptor of the API, and in a file that leaves it out.
    default: Any
    absent: Any
    in_file: bool = True


def parse(line: str) -> tuple[Field, ...]:
    """The fields of a table."""
    fields, in_file = [], True
    for word in line.split():
        if word == "/":
            in_file = False
            continue
        names, _, rest = word.partition(":")
        kind, _, defaults = rest.partition("=")
        default, _, absent = defaults.partition("|")
        values = _value(kind, default, ENUMERATIONS), _value(kind, absent, FILE_ENUMERATIONS)
        fields += [Field(name, kind, *values, in_file) for name in names.split(",")]
    return tuple(fields)


def _value(kind: str, text: str, enumerations: dict[str, tuple[str, ...]]) -> Any:
    if kind in enumerations:
        return text or enumerations[kind][0]
    if kind in SCALARS:
        return np.array(float(text or 0), SCALARS[kind]).item()
    if kind in LISTS or kind == "views" or kind[0] == "[":
        return tuple(int(number) for number in text.split(",") if number)
    return "" if kind == "text" else None


#: Each kind of layer adds its own tables.
TABLES = {
    name: parse(line)
    for name, line in {
        "Graph": "layers:[AnyLayer] input_ids,output_ids:[i] versions:Versions",
        "Versions": "binding_ids,weights_layout,constants_as_inputs:u",
        "AnyLayer": "tag:tag layer:<Layer>",
        "Base": "index:u name:text type:u inputs:[InputSlot] outputs:[OutputSlot]",
        "Bindable": "base:Base binding:i",
        "InputSlot": "index:u source:connection overridden:b info:Info",
        "OutputSlot": "index:u info:Info",
        "Info": "sizes:[u] type:DataType scale:f=1|1 offset:i scales:[f] axis:u "
        "dimensionality:u=1|1 specified:[b] constant:b",
        "Stored": "info:Info tag:tag data:<Data>",
        **{f"Data{tag}": f"entries:{kind}" for tag, kind in enumerate(RAW, 1)},
        "View": "entries:[u]",
    }.items()
}
