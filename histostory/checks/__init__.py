"""Observers of the lock-step machine that raise a `KernelError` at the first fault."""
