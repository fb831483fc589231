"""The number contract, as assertions."""

import numpy as np


def assert_matches(got, expected, steps=0):
    """Integers are within `steps`, and floats within 1e-4 of the output's range."""
    assert len(got) == len(expected)
    for ours, theirs in zip(got, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if ours.dtype.kind in "iub" and not steps:
            np.testing.assert_array_equal(ours, theirs)
        elif ours.dtype.kind in "iub":
            assert np.abs(ours.astype(np.int64) - theirs).max(initial=0) <= steps
        else:
            # A 16-bit float may round a near tie the other way, which is one place in its last bit.
            last_bit = {"float16": 2**-10, "bfloat16": 2**-7}.get(ours.dtype.name, 0)
            wide = np.complex128 if ours.dtype.kind == "c" else np.float64
            ours, theirs = ours.astype(wide), theirs.astype(wide)
            extent = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            np.testing.assert_allclose(ours, theirs, rtol=last_bit, atol=1e-4 * extent)
