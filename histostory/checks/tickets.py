"""The one order between blocks: a fence, then an atomic that another block's atomic follows."""

import numpy as np

from histostory.checks.shadow import THREAD_BITS, WHO, WHO_BITS
from histostory.ir.types import WARP, Array
from histostory.simt.events import Access
from histostory.simt.lanes import Mask, Residents

# `own` and `shared` are the times up to which the ticket vouches for its warp and its block.
_FIELDS = "address", "turn", "stamp", "own", "shared", "read"
_TICKET = np.dtype([(name, np.int64) for name in _FIELDS])


class Tickets:
    def __init__(self, residents: Residents) -> None:
        self._warps = residents.geometry.warps
        self._log: list[Array] = []
        self._turns = 0
        self._fenced = False
        self._cache: dict[tuple[int, int], Array] = {}

    def start(self, blocks: int) -> None:
        self._own = np.zeros(blocks * self._warps, np.int64)
        self._shared = np.zeros(blocks, np.int64)

    def fence(self, mask: Mask, time: int, barriers: Array) -> None:
        """It covers the warp's own accesses, and the block's from before its last barrier."""
        self._fenced = True
        self._own[mask.lanes_per_warp > 0] = time
        blocks = mask.threads_per_slot[: len(barriers)] > 0
        self._shared[blocks] = np.maximum(self._shared, barriers)[blocks]

    def barrier(self, arrived: Array) -> None:
        """From here on, any warp can vouch for what the others fenced."""
        if self._fenced:
            fences = self._own.reshape(-1, self._warps).max(axis=1)
            self._shared[arrived] = np.maximum(self._shared, fences)[arrived]

    def take(self, event: Access, stamps: Array) -> None:
        if not self._fenced:
            return
        tickets, group = np.empty(len(stamps), _TICKET), event.mask.group
        tickets["address"] = event.buffer.address + event.offset.array
        order = slice(None) if event.order is None else event.order
        tickets["turn"][order] = np.arange(self._turns, self._turns + len(stamps))
        tickets["stamp"] = stamps
        # A thread that ignores its ticket cannot know who came first: it has only been lucky.
        tickets["read"] = bool(event.instr.results)
        tickets["own"] = self._own[event.mask.lanes // WARP]
        tickets["shared"] = self._shared[event.mask.pick(group.slot)]
        self._turns += len(stamps)
        self._log.append(tickets)
        self._cache.clear()

    def orders(self, earlier: Array, now: Array, barriers: Array) -> Array:
        """Which earlier accesses precede the present ones, given those blocks' last barriers."""
        ordered = np.zeros(len(now), bool)
        if not self._log:
            return ordered
        warps = (now & WHO) // WARP
        for warp, first in zip(*np.unique(warps, return_index=True)):
            lanes = np.flatnonzero(warps == warp)
            ordered[lanes] = _vouched(self._known(int(warp), int(barriers[first])), earlier[lanes])
        return ordered

    def _known(self, warp: int, barrier: int) -> Array:
        """The fenced tickets that came before one which this warp took or has heard of."""
        if (warp, barrier) not in self._cache:
            log = np.concatenate(self._log)
            self._log = [log]
            who, time = log["stamp"] & WHO, log["stamp"] >> WHO_BITS
            heard = (who >> THREAD_BITS == warp * WARP >> THREAD_BITS) & (time < barrier)
            mine = log[(heard | (who // WARP == warp)) & (log["read"] != 0)]
            addresses = np.unique(mine["address"])
            last_turn = np.full(len(addresses) + 1, -1)
            np.maximum.at(last_turn, _find(addresses, mine["address"]), mine["turn"])
            before = log["turn"] < last_turn[_find(addresses, log["address"])]
            if len(self._cache) >= 64:
                self._cache.clear()
            self._cache[warp, barrier] = log[before & ((log["own"] | log["shared"]) != 0)]
        return self._cache[warp, barrier]


def _find(keys: Array, wanted: Array) -> Array:
    """Each wanted value's place in the sorted keys, or one past the end."""
    place = np.searchsorted(keys, wanted)
    return np.where(np.append(keys, -1)[place] == wanted, place, len(keys))


def _vouched(tickets: Array, stamps: Array) -> Array:
    # The ticket itself is ordered too, so that the last block may reset the counter.
    vouched = np.isin(stamps, tickets["stamp"])
    for field, group in ("own", WARP), ("shared", 1 << THREAD_BITS):
        keys, place = np.unique((stamps & WHO) // group, return_inverse=True)
        until = np.zeros(len(keys) + 1, np.int64)
        np.maximum.at(until, _find(keys, (tickets["stamp"] & WHO) // group), tickets[field])
        vouched |= stamps >> WHO_BITS < until[place]
    return vouched
