"""The simulator's own memory."""

import tracemalloc

from support import ints, simt

from histostory import Device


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
