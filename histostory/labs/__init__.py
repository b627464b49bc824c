"""Lessons. Each runs kernels whose times were published, and explains their differences."""
