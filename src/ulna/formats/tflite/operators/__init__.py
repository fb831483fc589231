"""The importers, a module for each family of operators."""

from ulna.formats.tflite.operators import arithmetic, layers, movement, reductions

__all__ = ["arithmetic", "layers", "movement", "reductions"]
