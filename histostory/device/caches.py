"""Which sectors are found in a core's data cache and in L2. Both evict their oldest sector."""

import numpy as np

from histostory.compiler.types import Array

# Slots for the tags of a whole batch: many times what its caches hold, so that few collide.
_SLOTS = 2097143


def _once(scratch: Array, places: Array) -> Array:
    """Picks one position for each different place, without a sort. Overwrites `scratch` there."""
    positions = np.arange(len(places))
    scratch[places] = positions
    return np.flatnonzero(scratch[places] == positions)


class DataCaches:
    """One for each block of a batch."""

    def __init__(self, blocks: int, sectors: int, capacity: int) -> None:
        self._capacity, self._sectors = capacity, sectors
        self._tags, self._expiry = np.zeros((2, min(_SLOTS, blocks * sectors)), np.int64)
        self._fills = np.zeros(blocks, np.int64)

    def clear(self) -> None:
        self._fills += self._capacity

    def read(self, block: Array, sector: Array) -> tuple[Array, Array]:
        """The requests that miss, and those of them that fetch: warps share a fetch under way."""
        tag = block * self._sectors + sector
        slot = tag % _SLOTS
        life = np.where(self._tags[slot] == tag, self._expiry[slot] - self._fills[block], 0)
        # The misses of earlier warps may push out a sector before a later one asks for it.
        gone = life <= 0
        while not gone.all() and (more := life <= self._running(block, gone)).sum() > gone.sum():
            gone = more
        missed = np.flatnonzero(gone)
        block, tag, slot = block[missed], tag[missed], slot[missed]
        owners = _once(self._expiry, slot)
        self._tags[slot[owners]] = tag[owners]
        fetches = self._tags[slot] != tag
        fetches[owners] = True
        fills = self._fills[block] + self._running(block, fetches)
        self._expiry[slot[owners]] = fills[owners] + self._capacity
        self._fills += np.bincount(block[fetches], minlength=len(self._fills))
        return missed, missed[fetches]

    def _running(self, block: Array, chosen: Array) -> Array:
        """How many of its block's requests are chosen up to each one. They come block by block."""
        counts = np.bincount(block[chosen], minlength=len(self._fills))
        running: Array = np.cumsum(chosen) - (np.cumsum(counts) - counts)[block]
        return running


class L2:
    """It starts empty, as under the profiler."""

    def __init__(self, sectors: int, capacity: int) -> None:
        self._capacity = capacity
        self._expiry = np.zeros(sectors, np.int64)
        self._fills = 0

    @property
    def footprint(self) -> int:
        return int(np.count_nonzero(self._expiry))

    def absent(self, sector: Array) -> Array:
        found: Array = self._expiry[sector] <= self._fills
        return found

    def fill(self, sector: Array) -> Array:
        """Bring the sectors in. Returns one position for each that was absent."""
        missed = np.flatnonzero(self.absent(sector))
        filled: Array = missed[_once(self._expiry, sector[missed])]
        self._fills += len(filled)
        self._expiry[sector[filled]] = self._fills + self._capacity
        return filled
