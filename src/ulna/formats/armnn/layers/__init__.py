"""The one description of Arm NN's layers, from which the reader, the writer and PyArmNN work."""

from ulna.formats.armnn.layers import arithmetic, images, movement, recurrent, weighted
from ulna.formats.armnn.layers.kind import KINDS, Kind

__all__ = ["KINDS", "Kind", "arithmetic", "images", "movement", "recurrent", "weighted"]
