import numpy as np

from support.case import Case
from support.tensors import f32, given, i32, int8, per_channel
from ulna.ops.lookup import (
    Bucketize,
    Embedding,
    OneHot,
    ReverseSequences,
    SegmentReduce,
    SparseEmbedding,
    SparseToDense,
)

IDS = i32(2, 5).between(-9, 9)
PLACES = given([[0, 0], [0, 1], [2, 0], [7, 0]])

CASES = {
    "embedding": Case(Embedding(), int8(6, 19).constant, IDS),
    "embedding-per-row": Case(Embedding(), per_channel(6, 19), IDS),
    "embedding-per-column": Case(Embedding(), per_channel(6, 19, axis=1), IDS),
    "sparse-embedding": Case(SparseEmbedding("root"), f32(6, 9), i32(4), PLACES, (3, 2), f32(4)),
    "one-hot": Case(OneHot(), IDS, 7, f32(), f32()),
    "one-hot-first": Case(OneHot(0), IDS, 3, True, False),
    "bucketize": Case(Bucketize((-1.0, 0.0, 0.5)), given([-3, -1, 0.2, 0.5, np.nan, np.inf])),
    "segment-sum": Case(SegmentReduce(), f32(2, 5, 9), IDS, 4),
    "segment-maximum": Case(SegmentReduce("maximum"), i32(2, 5), IDS, 12),
    "sparse-to-dense": Case(SparseToDense(), PLACES, (3, 2), int8(4), int8()),
    "reverse-sequences": Case(ReverseSequences(1, 0), f32(5, 4, 9), given([5, 0, 3, 99])),
}
