"""Stream compaction: the positive values, in their order. It takes two launches.

The first counts what each block keeps. In the second, a block adds up the counts before its own,
and gives each survivor its place by a prefix sum.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from histostory import Operator, asc
from histostory.asc import Array

BLOCKS, THREADS = 56, 1024
SIZES = [300_000, 0, 1, 1025, 70_001]


@asc.function
def share(n: int) -> tuple[int, int]:
    each = (n + BLOCKS - 1) // BLOCKS
    return asc.blockIdx.x * each, min((asc.blockIdx.x + 1) * each, n)


@asc.kernel
def count(x: Array, kept: Array) -> None:
    (start, stop), mine = share(len(x)), 0
    for i in range(start + asc.threadIdx.x, stop, THREADS):
        mine += x[i] > 0
    mine = asc.reduce_add(mine)
    if asc.laneid() == 0:
        asc.atomic_add(kept[asc.blockIdx.x], mine)


@asc.function
def rank_by_doubling(keeps: bool) -> tuple[int, int]:
    """The survivors before this thread, and in the block. Ten rounds of two barriers."""
    t, sums = asc.threadIdx.x, asc.ubuf(THREADS, asc.int32)
    sums[t] = keeps
    for level in range(10):
        asc.syncthreads()
        before = sums[t - (1 << level)] if t >= 1 << level else 0
        asc.syncthreads()
        sums[t] += before
    asc.syncthreads()
    return sums[t] - keeps, sums[THREADS - 1]


@asc.function
def rank_by_ballot(keeps: bool) -> tuple[int, int]:
    """The same from a vote in each warp, and one barrier."""
    lane, warp, sums = asc.laneid(), asc.threadIdx.x // 32, asc.ubuf(32, asc.int32)
    votes = asc.ballot(keeps)
    if lane == 0:
        sums[warp] = asc.popc(votes)
    asc.syncthreads()
    theirs = sums[lane]
    in_warp = asc.popc(votes & (asc.uint32(1) << lane) - 1)
    return asc.reduce_add(theirs if lane < warp else 0) + in_warp, asc.reduce_add(theirs)


@asc.kernel
def place(x: Array, kept: Array, out: Array, total: Array, rank: Any) -> None:
    (start, stop), first = share(len(x)), 0
    for block in range(asc.laneid(), asc.blockIdx.x, 32):
        first += kept[block]
    first = asc.reduce_add(first)
    for tile in range(start, stop, THREADS):
        i = tile + asc.threadIdx.x
        value = x[i] if i < stop else 0.0
        before, survivors = rank(value > 0)
        if value > 0:
            out[first + before] = value
        first += survivors
        asc.syncthreads()
    if asc.blockIdx.x == BLOCKS - 1 and asc.threadIdx.x == 0:
        total[0] = first


def compact_with(rank: Any) -> Callable[..., None]:
    def compact(x: Any, out: Any, total: Any) -> None:
        kept = np.zeros(BLOCKS, np.int32)
        count[BLOCKS, THREADS](x, kept)
        place[BLOCKS, THREADS](x, kept, out, total, rank)

    return compact


def arguments(rng: np.random.Generator, size: int) -> dict[str, Any]:
    x = rng.standard_normal(size, np.float32)
    return {"x": x, "out": np.empty_like(x), "total": np.empty(1, np.int32)}


def reference(x: Any, out: Any, total: Any) -> dict[str, Any]:
    survivors = x[x > 0]
    out[: len(survivors)] = survivors  # and the rest stays as it was
    return {"out": out, "total": len(survivors)}


plain = Operator(compact_with(rank_by_doubling), arguments, reference, sizes=SIZES)
tuned = Operator(compact_with(rank_by_ballot), arguments, reference, sizes=SIZES)
