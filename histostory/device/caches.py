"""Which sectors are found in a core's data cache and in L2. Both evict their oldest sector."""

import numpy as np

from histostory.compiler.types import Array

# Slots for a block's tags: several times any data cache, and prime so that strides spread out.
_SLOTS = 8191


def _once(scratch: Array, places: Array) -> Array:
    """Picks one position for each different place, without a sort. Overwrites `scratch` there."""
    positions = np.arange(len(places))
    scratch[places] = positions
    return np.flatnonzero(scratch[places] == positions)


class DataCaches:
    """One for each block of a batch."""

    def __init__(self, blocks: int, capacity: int) -> None:
        self._capacity = capacity
        self._tags = np.zeros(blocks * _SLOTS, np.int32)
        self._expiry = np.zeros(blocks * _SLOTS, np.int64)
        self._fills = np.zeros(blocks, np.int64)

    def clear(self) -> None:
        self._fills += self._capacity

    def read(self, block: Array, sector: Array) -> tuple[Array, Array]:
        """The requests that miss, and those of them that fetch: warps share a fetch under way."""
        slot = block * _SLOTS + sector % _SLOTS
        missed = np.flatnonzero(
            (self._tags[slot] != sector) | (self._expiry[slot] <= self._fills[block])
        )
        block, sector, slot = block[missed], sector[missed], slot[missed]
        owners = _once(self._expiry, slot)
        self._tags[slot[owners]] = sector[owners]
        fetches = self._tags[slot] != sector
        fetches[owners] = True
        fetched = np.bincount(block[fetches], minlength=len(self._fills))
        # Requests come in the order of their blocks, so a running count ranks each block's fills.
        rank = np.cumsum(fetches) - (np.cumsum(fetched) - fetched)[block]
        self._expiry[slot[owners]] = (self._fills[block] + rank)[owners] + self._capacity
        self._fills += fetched
        return missed, missed[fetches]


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
