"""Which sectors are found in a core's data cache and in L2.

Both start empty and drop what was used least recently. A sector is still there if fewer different
sectors than the cache holds were asked for since its last use. Counting those exactly would take a
step for each request, so we count the requests that were not sure to hit: a request is sure if
fewer requests than the cache holds came since the sector's last one. That needs only sorts and
running sums, and the answers do not depend on how the requests are cut into batches.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from histostory.ir.types import Array, firsts

_NEVER = -(1 << 60)


class CacheResult(NamedTuple):
    fetches: Array  # whether each request brings its sector in
    misses: Array  # whether it does, or waits for another warp in the same instruction that does


def _stable_order(numbers: Array) -> Array:
    """A radix sort, 16 bits at a time. NumPy has one only for such small types."""
    numbers = numbers - numbers.min()
    top = int(numbers.max())
    order = np.argsort(numbers.astype(np.uint8 if top < 256 else np.uint16), kind="stable")
    for shift in range(16, top.bit_length(), 16):
        order = order[_stable_order((numbers[order] >> shift) & 0xFFFF)]
    return order


class _Caches(ABC):
    def __init__(self, caches: int, capacity: int) -> None:
        self._caches = caches
        self._capacity = capacity
        # [all requests or the unsure ones, cache]. A sector's stamps are these at its last use.
        self._clocks = np.zeros((2, caches), np.int64)

    @abstractmethod
    def _recall(self, keys: Array) -> list[Array]:
        """The stamps of these sorted keys. A key is a sector in one of the caches."""

    @abstractmethod
    def _remember(self, keys: Array, stamps: list[Array]) -> None: ...

    def _replay(self, cache: Array, sector: Array, event: Array) -> CacheResult:
        """The requests come in the order of time; `event` numbers their instructions."""
        if not (count := len(cache)):
            return CacheResult(np.zeros(0, bool), np.zeros(0, bool))
        by_cache = _stable_order(cache)
        by_key = _stable_order(sector[by_cache])
        order = by_cache[by_key]
        cache = cache[order]
        event = event[order]
        keys = sector[order] * self._caches + cache
        starts = firsts(keys)
        ends = np.append(starts[1:], count) - 1
        absent = np.ones(count, bool)
        counted = np.ones(count, np.int64)
        stamps = []
        for clock, earlier in zip(self._clocks, self._recall(keys[starts])):
            counted[by_key] = absent
            added = np.bincount(cache, absent, self._caches).astype(np.int64)
            now = np.cumsum(counted)[by_key] + (clock - np.cumsum(added) + added)[cache]
            clock += added
            previous = np.roll(now, 1)
            previous[starts] = earlier
            stamps.append(now[ends])
            absent = now - previous > self._capacity
        self._remember(keys[starts], stamps)
        outcome = CacheResult(np.empty(count, bool), np.empty(count, bool))
        outcome.fetches[order] = absent
        if len(starts) < count:  # requests of one instruction share the fate of the first
            together = firsts(keys * (int(event.max()) + 1) + event)
            absent |= absent[together].repeat(np.diff(together, append=count))
        outcome.misses[order] = absent
        return outcome


class DataCaches(_Caches):
    """One for each core. Only the stamps of sectors that are still there are kept."""

    def __init__(self, cores: int, capacity: int) -> None:
        super().__init__(cores, capacity)
        self.cores = cores
        self._keys, *self._stamps = np.zeros((3, 0), np.int64)

    def read(self, core: Array, sector: Array, event: Array) -> CacheResult:
        return self._replay(core, sector, event)

    def drop(self, core: Array, sector: Array | None) -> None:
        """These sectors from these cores' caches, or without sectors all that they hold."""
        if sector is None:
            self._keep(~np.isin(self._keys % self._caches, core))
        else:
            self._keep(~np.isin(self._keys, sector * self._caches + core))

    def _keep(self, chosen: Array) -> None:
        kept = np.flatnonzero(chosen)
        self._keys, self._stamps = self._keys[kept], [each[kept] for each in self._stamps]

    def _recall(self, keys: Array) -> list[Array]:
        places = np.searchsorted(keys, self._keys).clip(max=len(keys) - 1)
        is_found = keys[places] == self._keys
        found = np.flatnonzero(is_found)
        stamps = list(np.full((2, len(keys)), _NEVER))
        for recalled, held in zip(stamps, self._stamps):
            recalled[places[found]] = held[found]
        self._keep(~is_found)
        return stamps

    def _remember(self, keys: Array, stamps: list[Array]) -> None:
        self._keys = np.concatenate([self._keys, keys])
        self._stamps = [np.concatenate(pair) for pair in zip(self._stamps, stamps)]
        self._keep(self._clocks[1][self._keys % self._caches] - self._stamps[1] <= self._capacity)


class L2(_Caches):
    """It starts empty, as under the profiler."""

    def __init__(self, sectors: int, capacity: int) -> None:
        super().__init__(1, capacity)
        self._stamps = np.full((2, sectors), _NEVER)
        self._is_dirty = np.zeros(sectors, bool)

    def write(self, sector: Array) -> Array:
        """Whether each is the first write to its sector."""
        is_first = np.zeros(len(sector), bool)
        clean = np.flatnonzero(~self._is_dirty[sector])
        if len(clean):
            order = clean[_stable_order(sector[clean])]
            is_first[order[firsts(sector[order])]] = True
            self._is_dirty[sector[clean]] = True
        return is_first

    @property
    def footprint(self) -> int:
        return int(np.count_nonzero(self._stamps[0] != _NEVER))

    def touch(self, sector: Array, event: Array) -> CacheResult:
        seen, first = self._stamps
        if len(seen) > self._capacity:
            return self._replay(np.zeros(len(sector), np.int64), sector, event)
        # All of the launch's memory fits, so only a sector's first request fetches it.
        new = np.flatnonzero(seen[sector] == _NEVER)
        sector, outcome = sector[new], CacheResult(*np.zeros((2, len(sector)), bool))
        seen[sector], first[sector] = 0, len(event)
        np.minimum.at(first, sector, new)
        outcome.fetches[first[sector]] = True
        outcome.misses[new] = event[new] == event[first[sector]]
        return outcome

    def _recall(self, keys: Array) -> list[Array]:
        return [stamps[keys] for stamps in self._stamps]

    def _remember(self, keys: Array, stamps: list[Array]) -> None:
        self._stamps[:, keys] = stamps
