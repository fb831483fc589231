"""The importers, a module for each family of operators."""

from ulna.formats.tflite.operators import arithmetic, images, indexing, layers, movement, reductions

__all__ = ["arithmetic", "images", "indexing", "layers", "movement", "reductions"]
