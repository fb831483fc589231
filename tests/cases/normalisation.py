from support.case import Case
from support.tensors import f32, int8, int16, uint8
from ulna.ops.normalisation import L2Normalization, L2Pool, LocalResponseNormalization, LogSoftmax

OPS = {
    "l2": L2Normalization(),
    "l2-outer-axis": L2Normalization(axis=1),
    "l2-pool": L2Pool((3, 2), strides=(2, 1), padding="same"),
    "across-channels": LocalResponseNormalization(5, bias=2, alpha=0.3, beta=0.75),
    "within-channels": LocalResponseNormalization(3, axes=(1, 2)),
    "log-softmax": LogSoftmax(beta=0.5),
}

CASES = {
    f"{name}-{make.__name__}": Case(op, make(2, 5, 4, 19), into=make())
    for name, op in OPS.items()
    for make in (f32, int8, int16)
} | {
    "l2-of-zeros": Case(L2Normalization(), uint8(3, 9).between(121, 121)),
    "log-softmax-large": Case(LogSoftmax(axis=0), f32(9, 3).between(-500, 500)),
}
