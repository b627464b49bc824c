"""Case 1 for other simulators. Prints the seconds of one launch, for benchmark.py.

python scripts/other_simulators.py numba|opencl GRID BLOCK
"""

import os
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from histostory.histogram.generate import BINS, HIGH, LOW, tutorial_data
from histostory.ir.types import Array

ROW = BINS + 8
cuda: Any = None  # a global, since Numba's simulator swaps it for its own in each launch

# `t >> 5` and `t & 31`: Oclgrind 21.10's uninitialised check aborts on `/` beside `%`.
OPENCL = """
kernel void histogram(global const float *x, global int *y, int n, local int *counts) {
    int t = get_local_id(0), warps = get_local_size(0) >> 5;
    for (int w = 0; w < warps; w++)
        for (int b = t & 31; b < ROW; b += 32) counts[w * ROW + b] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = get_global_id(0); i < n; i += get_global_size(0)) {
        float value = x[i];
        if (value >= LOW && value <= HIGH) {
            int b = (value - LOW) * BINS / (HIGH - LOW);
            atomic_inc(&counts[(t >> 5) * ROW + (b == BINS ? b - 1 : b)]);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int b = t; b < BINS; b += get_local_size(0)) {
        int total = 0;
        for (int w = 0; w < warps; w++) total += counts[w * ROW + b];
        atomic_add(&y[b], total);
    }
}
"""


def with_opencl(x: Array, y: Array, grid: int, block: int) -> Callable[[], None]:
    import pyopencl as cl

    context = cl.create_some_context(interactive=False)
    queue, flags = cl.CommandQueue(context), cl.mem_flags.COPY_HOST_PTR
    defines = f"-DROW={ROW} -DBINS={BINS} -DLOW=({LOW}f) -DHIGH={HIGH}f"
    kernel = cl.Program(context, OPENCL).build(defines, cache_dir=False).histogram
    x_buffer, y_buffer = (cl.Buffer(context, flags, hostbuf=array) for array in (x, y))
    counts = cl.LocalMemory(block // 32 * ROW * 4)

    def launch() -> None:
        kernel(queue, (grid * block,), (block,), x_buffer, y_buffer, np.int32(len(x)), counts)
        cl.enqueue_copy(queue, y, y_buffer)

    return launch


def with_numba(x: Array, y: Array, grid: int, block: int) -> Callable[[], None]:
    global cuda
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
    cuda = import_module("numba.cuda")
    warps, low, high = block // 32, np.float32(LOW), np.float32(HIGH)

    def histogram(x: Array, y: Array) -> None:
        t, counts = cuda.threadIdx.x, cuda.shared.array((warps, ROW), np.int32)
        for w in range(warps):
            for b in range(t & 31, ROW, 32):
                counts[w, b] = 0
        cuda.syncthreads()
        for i in range(cuda.grid(1), len(x), cuda.gridsize(1)):
            if low <= (value := x[i]) <= high:
                b = int((value - low) * BINS / (high - low))
                cuda.atomic.add(counts, (t >> 5, min(b, BINS - 1)), 1)
        cuda.syncthreads()
        for b in range(t, BINS, block):
            cuda.atomic.add(y, b, sum(counts[w, b] for w in range(warps)))

    return partial(cuda.jit(histogram)[grid, block], x, y)


def main(simulator: str, grid: str, block: str) -> None:
    data, y = tutorial_data(), np.zeros(BINS, np.int32)
    prepare = {"numba": with_numba, "opencl": with_opencl}[simulator]
    launch, start = prepare(data.x, y, int(grid), int(block)), time.perf_counter()
    launch()
    print(time.perf_counter() - start)
    assert np.array_equal(y, data.golden), "the counts are wrong"


if __name__ == "__main__":
    main(*sys.argv[1:])
