"""The enumerations, as plain integers named `Enumeration_Value`."""

from ulna.formats.armnn.schema import ENUMERATIONS

_NAMES = ENUMERATIONS | {
    "ShapeInferenceMethod": ("ValidateOnly", "InferAndValidate"),
    "MemorySource": ("Undefined", "Malloc", "DmaBuf", "-", "DmaBufProtected"),
    "ProfilingDetailsMethod": ("Undefined", "DetailsWithEvents", "DetailsOnly"),
}
CONSTANTS = {
    f"{enumeration}_{name}": number
    for enumeration, names in _NAMES.items()
    for number, name in enumerate(names)
    if name != "-"
}


def name_of(enumeration: str, number: int) -> str:
    names = _NAMES[enumeration]
    if not 0 <= number < len(names) or names[number] == "-":
        raise RuntimeError(f"{number} is no {enumeration}; use a constant {enumeration}_...")
    return names[number]
