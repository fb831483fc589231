"""Finds the one layer of Arm NN's that does what a node does.

Where there is a choice it is the oldest, so that as many releases as possible read the file.
"""

from ulna.formats.armnn.exporters import arithmetic, images, movement, recurrent
from ulna.formats.armnn.exporters.plan import Plan, plan

__all__ = ["Plan", "arithmetic", "images", "movement", "plan", "recurrent"]
