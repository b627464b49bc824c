"""Lookups in a hash table that is nine tenths full: long, uneven chains of dependent loads."""

from functools import lru_cache
from typing import Any

import numpy as np

from histostory import asc
from histostory.ir.types import Array
from histostory.labs.experiment import Bench, Setup, expect
from histostory.timing.profile import Profile

_SLOTS, _LOAD, _PRESENT = 1 << 20, 0.9, 0.8
_VACANT = 0
_FIRST, _SECOND = np.uint64(0xFF51AFD7ED558CCD), np.uint64(0xC4CEB9FE1A85EC53)


def _mixed(key: Any) -> Any:
    """The finaliser of MurmurHash3."""
    key = (key ^ key >> 33) * _FIRST
    key = (key ^ key >> 33) * _SECOND
    return key ^ key >> 33


mixed = asc.function(_mixed)


@asc.kernel(launch_bounds=512)
def lookup(table: asc.Array, queries: asc.Array, slots: asc.Array, words: int, last: int) -> None:
    first = asc.blockIdx.x * asc.blockDim.x + asc.threadIdx.x
    for i in range(first, len(queries), asc.gridDim.x * asc.blockDim.x):
        query = queries[i]
        slot = int(mixed(query)) & last
        while True:
            key = table[slot * words]
            if key == query:
                break
            if key == _VACANT:
                slot = -1
                break
            slot = (slot + 1) & last
        slots[i] = slot


@lru_cache(1)
def _data() -> tuple[Array, Array, Array]:
    """The keys by slot, the queries, and the slot of each."""
    random, keys = np.random.default_rng(0), np.zeros(_SLOTS, np.uint64)
    new: Array
    for new in np.array_split(random.integers(1, 1 << 62, int(_SLOTS * _LOAD), np.uint64), 32):
        slot = _mixed(new) % _SLOTS
        while len(new):
            is_free = keys[slot] == _VACANT
            keys[slot[is_free]] = new[is_free]
            lost = keys[slot] != new
            new, slot = new[lost], (slot[lost] + 1) % _SLOTS
    wanted = random.choice(np.flatnonzero(keys), _SLOTS)
    is_absent = random.random(_SLOTS) > _PRESENT
    queries = np.where(is_absent, keys[wanted] + np.uint64(1 << 62), keys[wanted])
    return keys, queries, np.where(is_absent, -1, wanted)


def launch(setup: Setup, bench: Bench) -> Profile:
    (keys, queries, wanted), words = _data(), setup["record_bytes"] // 8
    table, slots = np.zeros(_SLOTS * words, np.uint64), np.zeros(_SLOTS, np.int32)
    table[::words] = keys
    profile = lookup[64, 512, bench()](table, queries, slots, words, _SLOTS - 1)
    expect(slots, wanted, "a slot")
    return profile
