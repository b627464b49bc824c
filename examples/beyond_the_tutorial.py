"""A histogram on all cores and without UB atomics: every thread has one-byte counts of its own.

    histostory verify examples/beyond_the_tutorial.py
    histostory compare examples/beyond_the_tutorial.py

Its time is a prediction. Nobody has measured this kernel on a chip.
"""

from histostory import asc
from histostory.asc import Array

GRID = 56  # one block for each core
BLOCK = 512  # the largest at which it does not spill
# Vectors per thread between two flushes. A byte must hold a thread's count, and 16 bits a block's.
ROUND = 15
EVEN_BYTES = 0x00FF_00FF_00FF_00FF


@asc.function
def count(mine: Array, value: float, low: float, high: float, bins: int) -> None:
    if value >= low and value <= high:
        b = min(int((value - low) * bins / (high - low)), bins - 1)
        mine[(b >> 3) * (8 * BLOCK) + (b & 7)] += 1


@asc.function
def add_up(words: Array, totals: Array) -> None:
    """A warp sums every thread's word for eight bins, as two sets of four 16-bit sums."""
    lane = asc.laneid()
    even = odd = asc.uint64(0)
    for warp in range(BLOCK // 32):
        word = words[32 * warp + lane]
        even += word & EVEN_BYTES
        odd += word >> 8 & EVEN_BYTES
    for distance in 16, 8, 4, 2, 1:  # the chip's reduce_add takes no 64-bit integers
        even += asc.shfl_xor(even, distance)
        odd += asc.shfl_xor(odd, distance)
    if lane < 8:
        totals[lane] = (odd if lane & 1 else even) >> 16 * (lane >> 1) & 0xFFFF


@asc.kernel(launch_bounds=BLOCK)
def histogram(x: Array, lo: Array, hi: Array, y: Array, n: int, bins: int) -> None:
    # Eight bins share an 8 B word, so each lane of a warp stays in a bank of its own.
    t, groups = asc.threadIdx.x, (bins + 7) // 8
    words = asc.ubuf(groups * BLOCK, asc.uint64)
    mine = words[t:].view(asc.uint8)
    totals = asc.ubuf(groups * 8, asc.int32)
    thread, threads = asc.blockIdx.x * BLOCK + t, asc.gridDim.x * BLOCK
    vectors = x.view(asc.float4)
    low, high = lo[0], hi[0]
    if low == high:
        low, high = low - 1, high + 1

    for first in range(0, n // 4 + 1, threads * ROUND):
        for group in range(groups):
            words[group * BLOCK + t] = 0
        for i in range(first + thread, min(first + threads * ROUND, n // 4), threads):
            for value in vectors[i]:
                count(mine, value, low, high, bins)
        if first == 0 and thread < n % 4:
            count(mine, x[n - 1 - thread], low, high, bins)
        asc.syncthreads()

        for group in range(t // 32, groups, BLOCK // 32):
            add_up(words[group * BLOCK :], totals[group * 8 :])
        asc.syncthreads()
        # Neighbouring lanes add to neighbouring bins, so a sector serves 32 of them in one round.
        for b in range(t, bins, BLOCK):
            asc.atomic_add(y[b], totals[b])
