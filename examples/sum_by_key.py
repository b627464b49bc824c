"""The sum of the values of each key: with float atomics, and by sort and reduce.

Atomics add in whatever order the threads arrive, so the last bits change from run to run (here,
with `Device(seed=...)`). A stable sort fixes the order, and with it every bit.
"""

from functools import partial
from typing import Any

import numpy as np

from histostory import Operator, asc
from histostory.asc import Array

KEYS, CHUNKS = 64, 1024
SIZES = [100_000, 0, 1, 1025]


@asc.function
def grid_stride(n: int) -> tuple[int, int, int]:
    return asc.blockIdx.x * asc.blockDim.x + asc.threadIdx.x, n, asc.gridDim.x * asc.blockDim.x


@asc.kernel
def add_in_gm(keys: Array, values: Array, sums: Array) -> None:
    first, n, step = grid_stride(len(keys))
    for i in range(first, n, step):
        asc.atomic_add(sums[keys[i]], values[i])


@asc.kernel
def add_in_ub(keys: Array, values: Array, sums: Array) -> None:
    own, (first, n, step) = asc.ubuf(KEYS, asc.float32), grid_stride(len(keys))
    for key in range(asc.threadIdx.x, KEYS, asc.blockDim.x):
        own[key] = 0.0
    asc.syncthreads()
    for i in range(first, n, step):
        asc.atomic_add(own[keys[i]], values[i])
    asc.syncthreads()
    for key in range(asc.threadIdx.x, KEYS, asc.blockDim.x):
        asc.atomic_add(sums[key], own[key])


# A counting sort. Each of CHUNKS threads has a share of the values, and a column of `places`.


@asc.kernel
def count(keys: Array, places: Array) -> None:
    chunk, n, step = grid_stride(len(keys))
    for i in range(chunk, n, step):
        places[keys[i], chunk] += 1


@asc.kernel
def scan(places: Array, lengths: Array) -> None:
    """A warp for each key turns its counts into places among that key's values."""
    key, lane, before = asc.blockIdx.x, asc.laneid(), 0
    for chunk in range(lane, CHUNKS, 32):
        upto = own = places[key, chunk]
        for distance in (1, 2, 4, 8, 16):
            below = asc.shfl_up(upto, distance)
            upto += below if lane >= distance else 0
        places[key, chunk] = before + upto - own
        before += asc.shfl(upto, 31)
    lengths[key] = before


@asc.function
def start_of(key: int, lengths: Array) -> int:
    start = 0
    for earlier in range(key):
        start += lengths[earlier]
    return start


@asc.kernel
def move(keys: Array, values: Array, places: Array, lengths: Array, ordered: Array) -> None:
    starts, (chunk, n, step) = asc.ubuf(KEYS, asc.int32), grid_stride(len(keys))
    for key in range(asc.threadIdx.x, KEYS, asc.blockDim.x):
        starts[key] = start_of(key, lengths)
    asc.syncthreads()
    for i in range(chunk, n, step):
        key = keys[i]
        ordered[starts[key] + places[key, chunk]] = values[i]
        places[key, chunk] += 1


@asc.kernel
def reduce(ordered: Array, lengths: Array, sums: Array) -> None:
    key, total = asc.blockIdx.x, 0.0
    start = start_of(key, lengths)
    for i in range(start + asc.laneid(), start + lengths[key], 32):
        total += ordered[i]
    sums[key] = asc.reduce_add(total)


def sort_and_reduce(keys: Any, values: Any, sums: Any) -> None:
    places, lengths = np.zeros((KEYS, CHUNKS), np.int32), np.empty(KEYS, np.int32)
    ordered = np.empty_like(values)
    count[CHUNKS // 32, 32](keys, places)
    scan[KEYS, 32](places, lengths)
    move[CHUNKS // 32, 32](keys, values, places, lengths, ordered)
    reduce[KEYS, 32](ordered, lengths, sums)


def arguments(rng: np.random.Generator, size: int) -> dict[str, Any]:
    keys, values = rng.integers(0, KEYS, size, np.int32), rng.random(size, np.float32)
    return {"keys": keys, "values": values, "sums": np.zeros(KEYS, np.float32)}


def reference(keys: Any, values: Any, sums: Any) -> dict[str, Any]:
    return {"sums": np.bincount(keys, values, KEYS)}


# A float32 sum of 1,500 values loses more than the default tolerance allows.
operator = partial(Operator, arguments=arguments, reference=reference, sizes=SIZES, rtol=1e-5)

plain = operator(add_in_gm, grid=56, block=1024)
tuned = operator(add_in_ub, grid=56, block=1024)
deterministic = operator(sort_and_reduce)
