"""Programs that are written for PyArmNN. Each takes the module, so they run on both versions.

The system's Python runs them too, so they import nothing of Ulna's.
"""
