"""Ops to primitives."""
