from support.case import Case
from support.tensors import f32, int8, int16, tensor, uint8
from ulna.ops.resize import Resize

LINEAR, CENTRED = Resize("linear"), Resize("linear", half_pixel=True)

CASES = {
    "double": Case(CENTRED, f32(2, 4, 5, 19), (8, 10)),
    "aligned": Case(Resize("linear", align_corners=True), f32(1, 3, 3, 21), (17, 9)),
    "one-channel": Case(CENTRED, f32(1, 5, 7, 1), (11, 37)),
    "from-one-pixel": Case(LINEAR, f32(1, 1, 1, 9), (4, 4)),
    "height-only": Case(LINEAR, int8(1, 9, 5, 3), (4, 5)),
    "int8-ties": Case(CENTRED, int8(1, 6, 6, 24), (12, 12)),
    "uint8-rescaled": Case(LINEAR, uint8(1, 4, 5, 3), (7, 11), into=uint8(scale=0.013, zero=9)),
    "int16": Case(CENTRED, int16(1, 4, 5, 3), (7, 11)),
    "plain-bytes": Case(CENTRED, tensor("uint8", 1, 4, 5, 3), (7, 11)),
    "halves": Case(CENTRED, tensor("float16", 1, 4, 5, 3), (7, 11)),
    "volume": Case(LINEAR, f32(1, 2, 3, 4, 5), (3, 5, 7)),
    "nearest": Case(Resize(half_pixel=True), int8(2, 4, 5, 17), (9, 3)),
}
