"""Tools that look inside a network: which layer is slow, and which went wrong."""

from ulna.diagnostics.comparison import Comparison, compare
from ulna.diagnostics.profiling import Profile, profile

__all__ = ["Comparison", "Profile", "compare", "profile"]
