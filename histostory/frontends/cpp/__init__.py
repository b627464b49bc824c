"""Ascend C and CUDA, compiled by Clang with our own prelude in place of the vendors' headers."""
