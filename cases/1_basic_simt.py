"""Case 1: a grid-stride loop over GM, with atomics on each warp's own counts in UB."""

from histostory import asc

GRID = 4
BLOCK = 1024
PADDING = 8


@asc.function
def count(row: asc.Array, value: float, low: float, high: float, bins: int) -> None:
    if value >= low and value <= high:
        b = int((value - low) * bins / (high - low))
        if b == bins:
            b = bins - 1
        asc.atomic_add(row[b], 1)


@asc.kernel
def histogram(x: asc.Array, lo: asc.Array, hi: asc.Array, y: asc.Array, n: int, bins: int) -> None:
    t = asc.threadIdx.x
    warps = (asc.blockDim.x + asc.warpSize - 1) // asc.warpSize
    counts = asc.ubuf((warps, bins + PADDING), asc.int32)  # one row per warp

    low, high = lo[0], hi[0]
    if low == high:
        low, high = low - 1, high + 1

    # Every warp zeroes every row. That is redundant, and part of the tutorial's time.
    for w in range(warps):
        for b in range(asc.laneid(), bins + PADDING, min(asc.blockDim.x, asc.warpSize)):
            counts[w, b] = 0
    asc.syncthreads()

    row = counts[t // asc.warpSize]
    thread = asc.blockIdx.x * asc.blockDim.x + t
    threads = asc.gridDim.x * asc.blockDim.x
    for i in range(thread, n, threads):
        count(row, x[i], low, high, bins)
    asc.syncthreads()

    for b in range(t, bins, asc.blockDim.x):
        total = 0
        for w in range(warps):
            total += counts[w, b]
        asc.atomic_add(y[b], total)
