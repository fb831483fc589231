"""Reductions, softmax and pooling."""

import numpy as np

from support.case import Case
from support.tensors import f32, given, i32, int8, int16, tensor, uint8
from ulna.ops.pooling import AveragePool, MaxPool
from ulna.ops.reduction import ArgReduce, Reduce, Softmax

MAKERS = {"f32": f32, "int8": int8, "uint8": uint8, "int16": int16}
AXES = {"rows": (-1,), "image": (1, 2), "apart": (0, 2), "all": None, "none": ()}
WINDOWS = {
    "same": {"window": (3, 3), "strides": (2, 1), "padding": "same"},
    "global": {"window": (5, 7)},
    "all-padding": {"window": (2, 2), "padding": ((3, 0), (0, 1))},
    "dilated": {"window": (2, 3), "dilations": (2, 2), "padding": "same"},
}
WITH_NAN = given(np.array([[1, np.nan, 3, np.nan], [-np.inf, 2, 2, 0], [np.inf, 0, 1, np.inf]] * 3))

CASES = {}
for kind, make in MAKERS.items():
    x = make(2, 5, 7, 43)
    for name, axes in AXES.items():
        CASES[f"mean-{name}-{kind}"] = Case(Reduce("mean"), x, axes)
        CASES[f"max-{name}-{kind}"] = Case(Reduce("max", keep_axes=True), x, axes)
    for name, window in WINDOWS.items():
        CASES[f"average-pool-{name}-{kind}"] = Case(AveragePool(**window), x)
        CASES[f"max-pool-{name}-{kind}"] = Case(MaxPool(**window), x)
    into = (
        None
        if kind == "f32"
        else tensor(x.element.dtype, scale=1 / 256, zero=x.element.zero_point())
    )
    CASES |= {
        f"sum-{kind}": Case(
            Reduce("sum"), x, (1,), into=None if kind == "f32" else make(scale=0.1)
        ),
        f"min-{kind}": Case(Reduce("min"), x, (3,)),
        f"arg-max-{kind}": Case(ArgReduce("max"), x, -1),
        f"arg-min-{kind}": Case(ArgReduce("min"), x, 1),
        f"softmax-{kind}": Case(Softmax(), x, into=into),
        f"softmax-inner-axis-{kind}": Case(Softmax(axis=1, beta=2.5), x, into=into),
        f"softmax-of-one-{kind}": Case(Softmax(), make(3, 1), into=into),
    }

CASES |= {
    "product": Case(Reduce("product"), f32(3, 6), (1,)),
    "integer-mean": Case(Reduce("mean"), i32(4, 9), (1,)),
    "integer-product": Case(Reduce("product"), i32(4, 9), (1,)),
    "any": Case(Reduce("max"), tensor(bool, 40, 2), (1,)),
    "all": Case(Reduce("min"), tensor(bool, 2, 40), (0,)),
    "sum-beyond-int32": Case(
        Reduce("sum"), int16(70000).between(32000, 32767), into=int16(scale=10)
    ),
    "long-float-mean": Case(Reduce("mean"), f32(300, 300, 4).between(0.9, 1), (0, 1)),
    "scalar": Case(Reduce("sum"), f32()),
    "float16-mean": Case(Reduce("mean"), tensor(np.float16, 4, 9), (1,)),
    "float16-max-pool": Case(MaxPool(**WINDOWS["same"]), tensor(np.float16, 1, 4, 4, 3)),
    "three-axis-pool": Case(AveragePool(window=(2, 2, 2), padding="same"), f32(1, 3, 4, 5, 2)),
    "max-of-nan": Case(Reduce("max"), WITH_NAN, (1,)),
    "arg-max-of-nan": Case(ArgReduce("max"), WITH_NAN, 1),
    "arg-min-of-nan": Case(ArgReduce("min"), WITH_NAN, 0),
    "softmax-of-nan": Case(Softmax(), WITH_NAN),
    "softmax-of-large": Case(Softmax(), f32(2, 1001).between(-300, 300)),
}
