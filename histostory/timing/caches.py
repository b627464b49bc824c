"""Which sectors hit in a core's data cache and in L2.

Both start empty and evict the least recently used sector. A request hits if its reuse distance, the
number of different sectors since its sector's last use, is below the capacity. Exact distances
would take a step for each request, so two passes estimate them. The first counts every request,
which gives an upper bound and so finds the certain hits. The second counts only the other requests.
With room for two sectors:

    request    A  B  B  B  A
    clock 0    1  2  3  4  5    the last two B are certain hits; A is 4 ticks old, so may miss
    clock 1    1  2  2  2  3    A is only 2 ticks old, so it hits

That needs only sorts and running sums, and the result does not depend on how the requests are cut
into batches.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from histostory.ir.types import Array, group_starts

_NEVER = -(1 << 60)


class CacheResult(NamedTuple):
    fetches: Array  # whether each request brings its sector in
    misses: Array  # whether it waits for a fetch, by itself or by a warp in the same instruction


def _stable_order(numbers: Array) -> Array:
    """Returns a stable argsort, 16 bits at a time, since NumPy radix-sorts only such types."""
    numbers = numbers - numbers.min()
    top = int(numbers.max())
    order = np.argsort(numbers.astype(np.uint8 if top < 256 else np.uint16), kind="stable")
    for shift in range(16, top.bit_length(), 16):
        order = order[_stable_order((numbers[order] >> shift) & 0xFFFF)]
    return order


class _Caches(ABC):
    """Some LRU caches of equal capacity. A subclass stores the sectors' time stamps."""

    def __init__(self, caches: int, capacity: int) -> None:
        self._caches = caches
        self._capacity = capacity
        # [pass, cache]. A sector's two stamps are the values of these clocks at its last use.
        self._clocks = np.zeros((2, caches), np.int64)

    @abstractmethod
    def _load_stamps(self, keys: Array) -> list[Array]:
        """Returns both stamps of these sorted keys. A key is a sector in one of the caches."""

    @abstractmethod
    def _store_stamps(self, keys: Array, stamps: list[Array]) -> None: ...

    def _replay(self, cache: Array, sector: Array, event: Array) -> CacheResult:
        """Looks up requests that are in time order. `event` numbers their instructions."""
        count = len(cache)
        if not count:
            return CacheResult(np.zeros(0, bool), np.zeros(0, bool))
        # After sorting by key, each request directly follows the last use of its sector.
        by_cache = _stable_order(cache)
        by_key = _stable_order(sector[by_cache])
        order = by_cache[by_key]
        cache = cache[order]
        event = event[order]
        keys = sector[order] * self._caches + cache
        starts = group_starts(keys)
        ends = np.append(starts[1:], count) - 1
        may_miss = np.ones(count, bool)
        ticks = np.ones(count, np.int64)
        stamps = []
        for clock, last_use in zip(self._clocks, self._load_stamps(keys[starts])):
            ticks[by_key] = may_miss  # in time order, cache after cache
            added = np.bincount(cache, may_miss, self._caches).astype(np.int64)
            now = np.cumsum(ticks)[by_key] + (clock - np.cumsum(added) + added)[cache]
            clock += added
            previous = np.roll(now, 1)
            previous[starts] = last_use
            stamps.append(now[ends])
            may_miss = now - previous > self._capacity
        self._store_stamps(keys[starts], stamps)
        outcome = CacheResult(np.empty(count, bool), np.empty(count, bool))
        outcome.fetches[order] = may_miss
        if len(starts) < count:  # one instruction's requests for a sector all wait for its fetch
            leaders = group_starts(keys * (int(event.max()) + 1) + event)
            may_miss |= may_miss[leaders].repeat(np.diff(leaders, append=count))
        outcome.misses[order] = may_miss
        return outcome


class DataCaches(_Caches):
    """The cores' data caches. They store stamps only for the sectors that are still cached."""

    def __init__(self, cores: int, capacity: int) -> None:
        super().__init__(cores, capacity)
        self.cores = cores
        self._keys, *self._stamps = np.zeros((3, 0), np.int64)

    def read(self, core: Array, sector: Array, event: Array) -> CacheResult:
        return self._replay(core, sector, event)

    def drop(self, core: Array, sector: Array | None) -> None:
        """Evicts these sectors from these cores' caches. With None, it empties those caches."""
        if sector is None:
            self._keep(~np.isin(self._keys % self._caches, core))
        else:
            self._keep(~np.isin(self._keys, sector * self._caches + core))

    def _keep(self, chosen: Array) -> None:
        indices = np.flatnonzero(chosen)
        self._keys = self._keys[indices]
        self._stamps = [each[indices] for each in self._stamps]

    def _load_stamps(self, keys: Array) -> list[Array]:
        positions = np.searchsorted(keys, self._keys).clip(max=len(keys) - 1)
        is_requested = keys[positions] == self._keys
        requested = np.flatnonzero(is_requested)
        stamps = list(np.full((2, len(keys)), _NEVER))
        for loaded, stored in zip(stamps, self._stamps):
            loaded[positions[requested]] = stored[requested]
        self._keep(~is_requested)  # `_store_stamps` puts the requested ones back
        return stamps

    def _store_stamps(self, keys: Array, stamps: list[Array]) -> None:
        self._keys = np.concatenate([self._keys, keys])
        self._stamps = [np.concatenate(pair) for pair in zip(self._stamps, stamps)]
        ages = self._clocks[1][self._keys % self._caches] - self._stamps[1]
        self._keep(ages <= self._capacity)


class L2(_Caches):
    """The L2 that all cores share. It starts empty, as it does under the profiler."""

    def __init__(self, sectors: int, capacity: int) -> None:
        super().__init__(1, capacity)
        self._stamps = np.full((2, sectors), _NEVER)
        self._is_dirty = np.zeros(sectors, bool)

    def write(self, sector: Array) -> Array:
        """Marks the sectors dirty, and returns whether each write is the first to its sector."""
        is_first = np.zeros(len(sector), bool)
        clean = np.flatnonzero(~self._is_dirty[sector])
        if len(clean):
            order = clean[_stable_order(sector[clean])]
            is_first[order[group_starts(sector[order])]] = True
            self._is_dirty[sector[clean]] = True
        return is_first

    @property
    def footprint(self) -> int:
        return int(np.count_nonzero(self._stamps[0] != _NEVER))

    def touch(self, sector: Array, event: Array) -> CacheResult:
        """Looks up requests that are in time order, and brings in the sectors that miss."""
        seen, first = self._stamps
        if len(seen) > self._capacity:
            return self._replay(np.zeros(len(sector), np.int64), sector, event)
        # All of the launch's memory fits, so only a sector's first request fetches it. No clock is
        # needed, and the stamps hold instead whether it was seen, and the index of that request.

        new = np.flatnonzero(seen[sector] == _NEVER)
        outcome = CacheResult(*np.zeros((2, len(sector)), bool))
        sector = sector[new]
        seen[sector] = 0
        first[sector] = len(event)
        np.minimum.at(first, sector, new)
        outcome.fetches[first[sector]] = True
        outcome.misses[new] = event[new] == event[first[sector]]
        return outcome

    def _load_stamps(self, keys: Array) -> list[Array]:
        return [stamps[keys] for stamps in self._stamps]

    def _store_stamps(self, keys: Array, stamps: list[Array]) -> None:
        self._stamps[:, keys] = stamps
