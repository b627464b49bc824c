"""Kernels in Python's syntax with C's semantics."""
