"""Ascend C and CUDA, read by libclang with our own prelude in place of the vendors' headers."""
