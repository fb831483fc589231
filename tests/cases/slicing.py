import numpy as np

from support.case import Case
from support.tensors import f32, given, int8, tensor
from ulna.graph import Element
from ulna.ops.bits import Bitcast
from ulna.ops.matrices import Diagonal, MatrixTranspose, SetDiagonal
from ulna.ops.slicing import Crop, Dilate, Paste, Reverse, Split, Stack, StridedSlice, Tile, Unstack

CASES = {
    "backwards": Case(StridedSlice(end_mask=2), f32(4, 21), (1, -2), (3, 0), (1, -3)),
    "run-time-index": Case(StridedSlice(shrink_mask=1), f32(4, 9), given([-2]), (0,), (1,)),
    "run-time-crop": Case(Crop(), int8(5, 4, 21), given((2, 0, 3)), (2, 4, 17)),
    "crop-past-the-end": Case(Crop(), f32(5, 9), given((2**31 - 1, 7)), (2, 4)),
    "paste": Case(Paste(), f32(2, 7, 9), f32(2, 1, 9), given((0, 3, 0))),
    "paste-clamped": Case(Paste(), int8(5, 19), int8(2, 3), given((-4, 2**40), np.int64)),
    "split": Case(Split(3), int8(3, 20), -1, (3, -1, 0)),
    "stack-innermost": Case(Stack(-1), f32(3, 9), f32(3, 9), f32(3, 9)),
    "unstack-innermost": Case(Unstack(3, -1), int8(2, 17, 3)),
    "reverse": Case(Reverse(), f32(3, 4, 19), (0, 2)),
    "tile": Case(Tile(), int8(2, 1, 5), (2, 3, 4)),
    "dilate": Case(Dilate(), f32(3, 5), (2, 3), f32()),
    "matrix-transpose": Case(MatrixTranspose(), f32(2, 9, 17)),
    "diagonal": Case(Diagonal(), int8(2, 9)),
    "set-diagonal": Case(SetDiagonal(), f32(2, 3, 9), f32(2, 3)),
    "bitcast-narrower": Case(Bitcast(Element(np.int8)), f32(3, 9)),
    "bitcast-wider": Case(Bitcast(Element(np.int64)), tensor(np.int16, 9, 4)),
}
