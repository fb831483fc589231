"""The ONNX format."""


def recognises(content: bytes) -> bool:
    """A model starts with its field 1, the version of the format, which is a small number."""
    return content[0] == 0x08 and 0 < content[1] < 64
