"""Runs models under LiteRT's `Interpreter` and under Ulna's, with only the import changed.

python tests/compat/both_interpreters.py ../shared/models/tflite/*.tflite
"""

import sys

import numpy as np
from ai_edge_litert import interpreter as litert

from ulna.compat import litert as ulna_litert


def program(module, path, **arguments):
    """What a user of either engine writes: two runs on a smooth input."""
    interpreter = module.Interpreter(model_path=str(path), num_threads=1, **arguments)
    tensors = interpreter.get_tensor_details()
    interpreter.allocate_tensors()
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
    for _ in range(2):
        for detail in inputs:
            wave = np.sin(np.linspace(0, 60, detail["shape"].prod())).reshape(detail["shape"])
            if np.dtype(detail["dtype"]).kind in "iu":
                limits = np.iinfo(detail["dtype"])
                wave = np.interp(wave, (-2, 2), (limits.min, limits.max))
            interpreter.set_tensor(detail["index"], wave.astype(detail["dtype"]))
        interpreter.invoke()
    results = [interpreter.get_tensor(detail["index"]) for detail in outputs]
    return [tensors, inputs, outputs, interpreter.get_signature_list()], results


def assert_same(ours, theirs):
    """Nested details are equal, down to their types."""
    assert type(ours) is type(theirs)
    if isinstance(ours, dict):
        assert ours.keys() == theirs.keys()
        assert_same([ours[key] for key in ours], [theirs[key] for key in ours])
    elif isinstance(ours, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)


def check(path):
    """The details are equal. The results are as near as LiteRT's kernel sets are to each other."""
    (details, ours), (expected, theirs) = (program(each, path) for each in (ulna_litert, litert))
    assert_same(details, expected)
    try:
        _, others = program(litert, path, experimental_op_resolver_type=litert.OpResolverType(2))
    except RuntimeError:  # An operator has no reference kernel.
        others = theirs
    for got, first, second in zip(ours, theirs, others, strict=True):
        assert (got.shape, got.dtype) == (first.shape, first.dtype)
        error, spread = (np.abs(array - first.astype(float)) for array in (got, second))
        is_near = error.max() <= max(int(got.dtype.kind in "iu"), 2 * spread.max())
        assert is_near or np.linalg.norm(error) <= 0.05 * np.linalg.norm(first.astype(float))


if __name__ == "__main__":
    for name in sys.argv[1:]:
        check(name)
        print(f"{name}: the same")
