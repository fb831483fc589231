"""Splits a graph over backends and runs it."""
