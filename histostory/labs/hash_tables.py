"""Published hash tables: lookups in one that is nine tenths full, and inserts under locks."""

from functools import lru_cache
from typing import Any

import numpy as np

from histostory import asc
from histostory.ir.types import Array
from histostory.labs.experiment import (
    Bench,
    Experiment,
    Setup,
    all_threads,
    expect,
    extrapolated,
    global_thread,
)
from histostory.timing.profile import Profile

_SLOTS = 1 << 20
_LOAD = 0.9  # the share of the slots that hold a key
_PRESENT = 0.8  # the share of the queries whose key is in the table
_VACANT = 0
_LOCKED = -1
_KEYS = 1 << 17  # keys to insert
_WORDS = 4  # 64-bit words in a slot
_ODD = 0x1E3779B97F4A7C15  # the multiplier of the inserts' hash
_FIRST = np.uint64(0xFF51AFD7ED558CCD)
_SECOND = np.uint64(0xC4CEB9FE1A85EC53)


def _mixed(key: Any) -> Any:
    """The finaliser of MurmurHash3."""
    key = (key ^ key >> 33) * _FIRST
    key = (key ^ key >> 33) * _SECOND
    return key ^ key >> 33


mixed = asc.function(_mixed)


@asc.kernel(launch_bounds=512)
def lookup(table: asc.Array, queries: asc.Array, slots: asc.Array, words: int, last: int) -> None:
    for i in range(global_thread(), len(queries), all_threads()):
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
def _lookup_data() -> tuple[Array, Array, Array]:
    """Returns the table's key in each slot, the queries, and each query's slot or -1."""
    random = np.random.default_rng(0)
    keys = np.zeros(_SLOTS, np.uint64)
    new: Array
    for new in np.array_split(random.integers(1, 1 << 62, int(_SLOTS * _LOAD), np.uint64), 32):
        slot = _mixed(new) % _SLOTS
        while len(new):  # linear probing, for a batch of keys at once
            is_free = keys[slot] == _VACANT
            keys[slot[is_free]] = new[is_free]
            lost = keys[slot] != new
            new = new[lost]
            slot = (slot[lost] + 1) % _SLOTS
    wanted = random.choice(np.flatnonzero(keys), _SLOTS)
    is_absent = random.random(_SLOTS) > _PRESENT
    queries = np.where(is_absent, keys[wanted] + np.uint64(1 << 62), keys[wanted])
    return keys, queries, np.where(is_absent, -1, wanted)


def look_up(setup: Setup, bench: Bench) -> Profile:
    keys, queries, wanted = _lookup_data()
    words = setup["record_bytes"] // 8
    table = np.zeros(_SLOTS * words, np.uint64)
    slots = np.zeros(_SLOTS, np.int32)
    table[::words] = keys
    profile = lookup[64, 512, bench()](table, queries, slots, words, _SLOTS - 1)
    expect(slots, wanted, "a slot")
    return profile


@asc.function
def lock_a_slot(table: asc.Array, key: asc.int64, last: int) -> int:
    slot = int(key * _ODD) & last
    while True:
        found = asc.ldcg(table[slot * _WORDS])
        if found == _VACANT:
            if asc.atomic_cas(table[slot * _WORDS], _VACANT, _LOCKED) == _VACANT:
                return slot
        elif found != _LOCKED:
            slot = (slot + 1) & last


@asc.kernel
def insert(table: asc.Array, rows: asc.Array, keys: asc.Array, values: asc.Array, n: int) -> None:
    lane, dim = asc.laneid(), int(rows.shape[1])
    for i in range(global_thread() // asc.warpSize, n, all_threads() // asc.warpSize):
        key, slot = keys[i], 0
        if lane == 0:
            slot = lock_a_slot(table, key, int(len(rows)) - 1)
        slot = asc.shfl(slot, 0)
        for j in range(lane, dim, asc.warpSize):
            rows[slot, j] = values[i, j]
        asc.threadfence()
        if lane == 0:
            asc.stcg(table[slot * _WORDS], key)


def colliding_keys(n: int) -> Array:
    """Returns n rising keys for 2n slots. The last fifth collide, and find the next slot free."""
    slots = 2 * n
    homes = 2 * np.random.default_rng(0).permutation(n)
    homes[-(n // 5) :] = homes[: n // 5]
    residues = homes * pow(_ODD, -1, slots) % slots  # the hash's inverse
    return residues + slots * np.arange(1, n + 1)


def _insert(setup: Setup, bench: Bench) -> Profile:
    def run(n: int) -> Profile:
        keys = colliding_keys(n)
        slots = 2 * n
        values = np.arange(n * setup["dim"], dtype=np.float32).reshape(n, -1)
        table = np.zeros(slots * _WORDS, np.int64)
        rows = np.zeros((slots, setup["dim"]), "f4")
        profile = insert[64, 512, bench()](table, rows, keys, values, n)
        taken = np.argsort(table[::_WORDS])[n:]  # the slots with keys, in the keys' order
        expect(rows[taken], values, "a row")
        return profile

    return extrapolated(run, _KEYS // 32, _KEYS)


EXPERIMENTS = (
    Experiment.named("hash_table_insert", _insert),
    Experiment.named("hashtable_lookup", look_up, is_slow=True),
)
