"""Arm NN's own file format."""


def recognises(content: bytes) -> bool:
    return content[4:8] == b"ARMN"
