"""TFLite (LiteRT) flatbuffers."""


def recognises(content: bytes) -> bool:
    return content[4:8] == b"TFL3"
