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

from histostory.ir.types import Array
from histostory.timing.coalescing import firsts

_NEVER = -(1 << 60)


class Outcome(NamedTuple):
    fetches: Array  # whether each request brings its sector in
    misses: Array  # whether it does, or waits for another warp in the same instruction that does


class _Caches(ABC):
    def __init__(self, caches: int, sectors: int, capacity: int) -> None:
        self._sectors, self._capacity = sectors, capacity
        # [all requests or the unsure ones, cache]. A sector's stamp is this at its last use.
        self._clocks = np.zeros((2, caches), np.int64)

    @abstractmethod
    def _recall(self, keys: Array) -> Array:
        """The stamps of these sorted keys."""

    @abstractmethod
    def _remember(self, keys: Array, stamps: Array) -> None: ...

    def _replay(self, cache: Array, sector: Array, event: Array) -> Outcome:
        """The requests come cache by cache, and each cache's in the order of time."""
        count = len(cache)
        if not count:
            return Outcome(np.zeros(0, bool), np.zeros(0, bool))
        shift = count.bit_length()
        packed = np.sort(((cache * self._sectors + sector) << shift) + np.arange(count))
        keys, order = packed >> shift, packed & ((1 << shift) - 1)
        starts = firsts(keys)
        recalled, ends = self._recall(keys[starts]), np.append(starts[1:], count) - 1
        counted, stamps = np.ones(count, bool), []
        for clock, earlier in zip(self._clocks, recalled):
            added = np.bincount(cache, counted, len(clock)).astype(np.int64)
            now = (np.cumsum(counted) + (clock - np.cumsum(added) + added)[cache])[order]
            clock += added
            previous = np.roll(now, 1)
            previous[starts] = earlier
            stamps.append(now[ends])
            absent = now - previous > self._capacity
            counted = np.empty(count, bool)
            counted[order] = absent
        self._remember(keys[starts], np.array(stamps))
        # Requests of one instruction for one sector share the fate of the first.
        together = firsts(keys * (int(event.max()) + 1) + event[order])
        misses = np.empty(count, bool)
        misses[order] = absent[together].repeat(np.diff(together, append=count))
        return Outcome(counted, misses | counted)


class DataCaches(_Caches):
    """One for each core. Only the stamps of sectors that are still there are kept."""

    def __init__(self, cores: int, sectors: int, capacity: int) -> None:
        super().__init__(cores, sectors, capacity)
        self._keys, self._stamps = np.zeros(0, np.int64), np.zeros((2, 0), np.int64)

    def read(self, core: Array, sector: Array, event: Array) -> Outcome:
        """The requests come in the order of time; `event` numbers their instructions."""
        order = np.argsort(core.astype(np.uint16), kind="stable")
        outcome = Outcome(*np.empty((2, len(core)), bool))
        outcome.fetches[order], outcome.misses[order] = self._replay(
            core[order], sector[order], event[order]
        )
        return outcome

    def drop(self, core: Array, sector: Array | None) -> None:
        """These sectors from these cores' caches, or without sectors all that they hold."""
        if sector is None:
            self._keep(~np.isin(self._keys // self._sectors, core))
        else:
            self._keep(~np.isin(self._keys, core * self._sectors + sector))

    def _keep(self, chosen: Array) -> None:
        self._keys, self._stamps = self._keys[chosen], self._stamps[:, chosen]

    def _recall(self, keys: Array) -> Array:
        stamps = np.full((2, len(keys)), _NEVER)
        places = np.searchsorted(keys, self._keys).clip(max=len(keys) - 1)
        found = keys[places] == self._keys
        stamps[:, places[found]] = self._stamps[:, found]
        self._keep(~found)
        return stamps

    def _remember(self, keys: Array, stamps: Array) -> None:
        self._keys = np.concatenate([self._keys, keys])
        self._stamps = np.concatenate([self._stamps, stamps], axis=1)
        self._keep(self._clocks[1, self._keys // self._sectors] - self._stamps[1] <= self._capacity)


class L2(_Caches):
    """It starts empty, as under the profiler."""

    def __init__(self, sectors: int, capacity: int) -> None:
        # If all of the launch's memory fits, nothing is ever dropped.
        super().__init__(1, sectors, capacity if sectors > capacity else -_NEVER // 2)
        self._stamps = np.full((2, sectors), _NEVER)

    @property
    def footprint(self) -> int:
        return int(np.count_nonzero(self._stamps[0] != _NEVER))

    def touch(self, sector: Array, event: Array) -> Outcome:
        return self._replay(np.zeros(len(sector), np.int64), sector, event)

    def _recall(self, keys: Array) -> Array:
        return self._stamps[:, keys]

    def _remember(self, keys: Array, stamps: Array) -> None:
        self._stamps[:, keys] = stamps
