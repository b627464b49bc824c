"""The simulator's own memory."""

import gc
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from one_core import on_a_core
from support import cpp, ints, simt

from histostory import Device, KernelError, Operator

SIZE = 1 << 22
LOOP = "for (int i = g; i < n; i += gridDim.x * blockDim.x)"


def traced(action):
    """The bytes that it leaves behind with no help from the cycle collector, and its peak."""
    gc.disable()
    tracemalloc.start()
    try:
        with suppress(KernelError):
            action()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()


@pytest.mark.parametrize("beyond", [0, 1])
def test_a_launch_leaves_nothing_behind_even_after_a_fault(beyond):
    threads = cpp(f"{LOOP} a[i] += 1;", "int* a, int n")[56, 1024]
    body = "asc_vf_call<spread>(dim3(64), y + 64 * block + n, x); Duplicate(u, 1, 8);"
    mixed, a = on_a_core(body, more=", int n")[56], ints(SIZE)
    for launch in lambda: threads(a, SIZE + beyond), lambda: mixed(ints(1), a, beyond * SIZE):
        traced(launch)  # which compiles it
        assert traced(launch)[0] < a.nbytes / 30


@pytest.mark.parametrize("target", ["y", "x"])
def test_verify_peaks_at_six_times_its_arrays(target):
    def make(rng, size):
        return {"x": rng.random(size, np.float32), "y": np.empty(size, np.float32), "n": size}

    kernel = cpp(f"{LOOP} {target}[i] = 2 * x[i];", "float* x, float* y, int n")
    doubling = Operator(
        kernel, make, lambda x, y, n: {target: 2 * x}, sizes=[SIZE], grid=56, block=1024
    )
    assert traced(doubling.verify)[1] < 6 * (2 * 4 * SIZE)


def test_blocks_that_have_ended_leave_none_of_their_values():
    kernel = simt("v = (g * g) ^ t\nif v % 1024 == 0: asc.atomic_add(a[v & 7], 1)")

    def peak(grid):
        tracemalloc.start()
        try:
            kernel[grid, 1024, Device(cores=32)](ints(8))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(3200) - peak(320) < 2880 * 1024 * 8  # less than one value for each further thread
