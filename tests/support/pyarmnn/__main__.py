"""Runs the pickled calls in one file on the real PyArmNN, and pickles the results into another."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pyarmnn


def portable(result):
    """Arrays as lists, because NumPy's pickles differ between its versions."""
    if isinstance(result, list) and result and isinstance(result[0], np.ndarray):
        return [(array.tolist(), array.dtype.name) for array in result]
    return result


calls, results = map(Path, sys.argv[1:])
found = []
for function, *arguments in pickle.loads(calls.read_bytes()):
    print(function.__name__, *arguments, flush=True)
    found.append(portable(function(pyarmnn, *arguments)))
results.write_bytes(pickle.dumps(found))
