"""Tracks visibility: which accesses fences have made visible, and which lines a cache holds.

A release publishes only what was fenced before it, so it takes a `FenceSnapshot`. Both of these
publish every thread's store, and neither does without its barrier:

    data[t] = v;  syncthreads();  if (t == 0) { threadfence();  atomic_add(&ticket, 1); }
    data[t] = v;  threadfence();  syncthreads();  if (t == 0) atomic_add(&ticket, 1);
"""

from typing import NamedTuple

import numpy as np

from histostory.ir.types import WARP, Array
from histostory.simt.events import AccessEvent
from histostory.simt.lanes import Mask, Residents
from histostory.simt.memory import Buffer

GRID, BLOCK = 0, 1  # the scopes: to whom an access is visible


class FenceSnapshot(NamedTuple):
    """For some warps at one moment, the times before which their blocks' accesses are visible."""

    # Each warp has a row in these three.
    barrier: Array  # the last barrier before its fence, which covers every thread of the block
    whole_warp: Array  # the time by which all of its lanes have fenced
    threads: list[Array]  # what each thread of its block had fenced at the last barrier
    uneven_rows: Array  # the warps in which some lanes have fenced later than `whole_warp`
    lanes: Array  # for each of those warps, the last fence of each lane

    def covers(self, row: int, first_thread: int, threads: Array, times: Array) -> Array:
        """Returns which of these accesses of its block the warp in this row publishes."""
        lane = threads - first_thread
        fence_time = self.whole_warp[row]
        place = int(np.searchsorted(self.uneven_rows, row))
        if place < len(self.uneven_rows) and self.uneven_rows[place] == row:
            fence_time = self.lanes[place, lane % WARP]
        fence_time = np.where((lane >= 0) & (lane < WARP), fence_time, 0)
        visible = np.maximum(np.maximum(fence_time, self.barrier[row]), self.threads[row][threads])
        return np.asarray(times < visible)


class Fences:
    """A fence covers its own thread, and what a barrier or a warp's fence has put before it.

    The times of a slot's earlier blocks stay, since they are before anything that a later one does.
    """

    def __init__(self, residents: Residents) -> None:
        self._warps = residents.geometry.warps
        slots = residents.slots
        # By scope: each lane's last fence, and the last barrier before each warp's.
        self._lanes = np.zeros((2, slots * self._warps, WARP), np.int32)
        self._barriers = np.zeros((2, slots * self._warps), np.int32)
        # By scope and slot: what each thread had fenced at the last barrier, and the latest time.
        # Releases refer to these rows, so a row is replaced and never changed.
        nothing = np.zeros(self._warps * WARP, np.int32)
        self._threads = [[nothing] * slots for _ in (GRID, BLOCK)]
        self._latest = np.zeros((2, slots), np.int32)
        # Whether a block has fenced since its last barrier.
        self._has_fenced = np.zeros(slots, bool)

    def last_sync(self, ours: Array, theirs: Array) -> Array:
        """Returns for each pair of resident lanes in lock-step the last fence of either."""
        return np.asarray(np.maximum(self.last_fence(BLOCK, ours), self.last_fence(BLOCK, theirs)))

    def last_fence(self, scope: int, lanes: Array) -> Array:
        """Returns the time of each resident lane's last fence."""
        return np.asarray(self._lanes[scope].take(lanes))

    def fence(self, mask: Mask, across_blocks: bool, time: int, barriers: Array) -> None:
        warps = np.flatnonzero(mask.lanes_per_warp)
        self._lanes[BLOCK].put(mask.lanes, time)
        self._barriers[BLOCK, warps] = barriers[warps // self._warps]
        self._has_fenced[warps // self._warps] = True
        if across_blocks:
            self._lanes[GRID, warps] = self._lanes[BLOCK, warps]
            self._barriers[GRID, warps] = self._barriers[BLOCK, warps]

    def barrier(self, arrived: Array) -> None:
        """From here on, any warp's release publishes what the others have fenced."""
        slots = np.flatnonzero(arrived & self._has_fenced)
        if not len(slots):
            return
        self._has_fenced[slots] = False
        barriers = self._barriers.reshape(2, -1, self._warps)[:, slots].max(2, keepdims=True)
        lanes = self._lanes.reshape(2, -1, self._warps * WARP)[:, slots]
        times = np.maximum(lanes, barriers)
        self._latest[:, slots] = times.max(2)
        shared: dict[bytes, Array] = {}  # blocks in lock-step have equal rows
        for by_slot, rows in zip(self._threads, times):
            for slot, row in zip(slots.tolist(), rows):
                key = row.tobytes()
                by_slot[slot] = shared.setdefault(key, np.frombuffer(key, np.int32))

    def have_fenced_since(self, scope: int, warps: Array, since: Array) -> Array:
        """Returns whether a fence after `since` gives each warp anything to publish."""
        fence_time = self._lanes[scope, warps].max(1)
        return np.asarray(np.maximum(fence_time, self._latest[scope, warps // self._warps]) > since)

    def snapshot(self, scope: int, warps: Array) -> FenceSnapshot:
        lanes = self._lanes[scope, warps]
        whole_warp = lanes.min(1)
        uneven_rows = np.flatnonzero(lanes.max(1) > whole_warp)
        threads = [self._threads[scope][slot] for slot in (warps // self._warps).tolist()]
        barriers = self._barriers[scope, warps]
        return FenceSnapshot(barriers, whole_warp, threads, uneven_rows, lanes[uneven_rows])


class CachedLines:
    """Which lines a block has loaded into its core's data cache, and what it had acquired by then.

    Other cores' writes do not reach that cache, so a line may stay as it was when first loaded.
    """

    def __init__(self, residents: Residents, line_bytes: int) -> None:
        self._slots = residents.slots
        self._line_bytes = line_bytes
        self._invalidated = np.zeros(residents.slots, np.int64)  # when each cache was last emptied
        # Two rows, by slot and line: the time of the fill, and the node acquired by then.
        self._lines: dict[Buffer, Array] = {}

    def invalidate_all(self, slots: Array, time: int) -> None:
        self._invalidated[slots] = time

    def _locate(self, event: AccessEvent) -> tuple[Array, Array, Array]:
        count = len(event.buffer.data) // self._line_bytes + 1
        if event.buffer not in self._lines:
            self._lines[event.buffer] = np.zeros((2, self._slots * count), np.int32)
        slots = event.mask.pick(event.mask.group.slot)
        index = slots * count + event.offset.array // self._line_bytes
        return self._lines[event.buffer], index, slots

    def invalidate(self, event: AccessEvent) -> None:
        (filled, _), index, _ = self._locate(event)
        filled[index] = 0

    def load(self, event: AccessEvent, time: int, acquired: Array) -> tuple[Array, Array]:
        """Returns for each active lane when its line was filled, and the node acquired by then."""
        (filled, at_fill), index, slots = self._locate(event)
        misses = filled[index] <= self._invalidated[slots]
        filled[index[misses]] = time
        at_fill[index[misses]] = acquired[misses]
        return filled[index], np.where(misses, acquired, at_fill[index])
