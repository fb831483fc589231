from support.case import Case
from support.tensors import f32, int8, uint8
from ulna.ops.shuffles import BatchToSpace, DepthToSpace, SpaceToBatch, SpaceToDepth

CASES = {
    "space-to-batch": Case(SpaceToBatch(), f32(2, 5, 4, 9), (2, 3), (1, 0, 0, 2)),
    "padded-with-the-zero-point": Case(SpaceToBatch(), uint8(1, 5, 3), (4,), (2, 1)),
    "batch-to-space": Case(BatchToSpace(), f32(12, 3, 2, 9), (2, 3), (1, 0, 0, 2)),
    "all-cropped": Case(BatchToSpace(), int8(4, 1, 1, 3), (2, 2), (1, 1, 0, 0)),
    "space-to-depth": Case(SpaceToDepth(3), int8(2, 6, 9, 5)),
    "depth-to-space": Case(DepthToSpace(2), f32(2, 3, 5, 12)),
    "depth-to-volume": Case(DepthToSpace(2), int8(1, 2, 3, 2, 8)),
}
