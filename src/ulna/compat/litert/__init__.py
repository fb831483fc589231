"""Stands in for `ai_edge_litert.interpreter` and `tflite_runtime.interpreter`."""

from ulna.compat.litert.delegate import Delegate, load_delegate
from ulna.compat.litert.interpreter import Interpreter, OpResolverType, SignatureRunner

__all__ = ["Delegate", "Interpreter", "OpResolverType", "SignatureRunner", "load_delegate"]
