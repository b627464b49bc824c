"""What a release publishes: the accesses that fences have made visible before it."""

from typing import NamedTuple

import numpy as np

from histostory.ir.types import WARP, Array
from histostory.simt.events import AccessEvent
from histostory.simt.lanes import Mask, Residents
from histostory.simt.memory import Buffer

GRID, BLOCK = 0, 1  # the scopes: to whom an access is visible


class Fenced(NamedTuple):
    """For some warps at one moment, the times before which their blocks' accesses are visible."""

    everyone: Array  # for each warp: any thread's, by a barrier that came before its fence
    whole_warp: Array  # for each warp: those of all its lanes
    uneven: Array  # the warps of which some lanes have fenced later than that, and their times
    lanes: Array
    threads: list[Array]  # for each warp: those of every thread of its block, as of a barrier

    def covers(self, row: int, first: int, threads: Array, times: Array) -> Array:
        """Which accesses of its block the warp in this row publishes.

        It starts at thread `first`.
        """
        lane = threads - first
        own = self.whole_warp[row]
        place = int(np.searchsorted(self.uneven, row))
        if place < len(self.uneven) and self.uneven[place] == row:
            own = self.lanes[place, lane % WARP]
        own = np.where((lane >= 0) & (lane < WARP), own, 0)
        visible = np.maximum(np.maximum(own, self.everyone[row]), self.threads[row][threads])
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
        # By scope and slot: what each thread had fenced at the last barrier, and the latest of it.
        # Releases refer to these rows, so a row is replaced and never changed.
        nothing = np.zeros(self._warps * WARP, np.int32)
        self._threads = [[nothing] * slots for _ in (GRID, BLOCK)]
        self._latest = np.zeros((2, slots), np.int32)
        self._is_new = np.zeros(slots, bool)  # whether a block has fenced since its last barrier

    def last_met(self, ours: Array, theirs: Array) -> Array:
        """For two resident lanes in lock-step, the last fence of either."""
        return np.asarray(
            np.maximum(self._lanes[BLOCK].take(ours), self._lanes[BLOCK].take(theirs))
        )

    def own(self, scope: int, lanes: Array) -> Array:
        """Each resident lane's last fence."""
        return np.asarray(self._lanes[scope].take(lanes))

    def fence(self, mask: Mask, across_blocks: bool, time: int, barriers: Array) -> None:
        warps = np.flatnonzero(mask.lanes_per_warp)
        self._lanes[BLOCK].put(mask.lanes, time)
        self._barriers[BLOCK, warps] = barriers[warps // self._warps]
        self._is_new[warps // self._warps] = True
        if across_blocks:
            self._lanes[GRID, warps] = self._lanes[BLOCK, warps]
            self._barriers[GRID, warps] = self._barriers[BLOCK, warps]

    def barrier(self, arrived: Array) -> None:
        """From here on, any warp's release publishes what the others have fenced."""
        slots = np.flatnonzero(arrived & self._is_new)
        if not len(slots):
            return
        self._is_new[slots] = False
        barriers = self._barriers.reshape(2, -1, self._warps)[:, slots].max(2, keepdims=True)
        lanes = self._lanes.reshape(2, -1, self._warps * WARP)[:, slots]
        times = np.maximum(lanes, barriers)
        self._latest[:, slots] = times.max(2)
        shared: dict[bytes, Array] = {}  # blocks in lock-step have equal rows
        for by_slot, rows in zip(self._threads, times):
            for slot, row in zip(slots.tolist(), rows):
                key = row.tobytes()
                by_slot[slot] = shared.setdefault(key, np.frombuffer(key, np.int32))

    def have_run(self, scope: int, warps: Array, since: Array) -> Array:
        """Whether each warp has anything to publish that happened after `since`."""
        own = self._lanes[scope, warps].max(1)
        return np.asarray(np.maximum(own, self._latest[scope, warps // self._warps]) > since)

    def of(self, scope: int, warps: Array) -> Fenced:
        lanes = self._lanes[scope, warps]
        whole_warp = lanes.min(1)
        uneven = np.flatnonzero(lanes.max(1) > whole_warp)
        threads = [self._threads[scope][slot] for slot in (warps // self._warps).tolist()]
        return Fenced(self._barriers[scope, warps], whole_warp, uneven, lanes[uneven], threads)


class CachedLines:
    """Which lines a block has loaded into its core's data cache, and what it had acquired by then.

    Other cores' writes do not reach that cache, so a line may stay as it was when first loaded.
    """

    def __init__(self, residents: Residents, line_bytes: int) -> None:
        self._slots = residents.slots
        self._line = line_bytes
        self._emptied = np.zeros(residents.slots, np.int64)  # when each block's cache last was
        self._lines: dict[Buffer, Array] = {}  # [its time or its node, slot and line]

    def empty(self, slots: Array, time: int) -> None:
        self._emptied[slots] = time

    def _find(self, event: AccessEvent) -> tuple[Array, Array, Array]:
        count = len(event.buffer.data) // self._line + 1
        if event.buffer not in self._lines:
            self._lines[event.buffer] = np.zeros((2, self._slots * count), np.int32)
        slots = event.mask.pick(event.mask.group.slot)
        return self._lines[event.buffer], slots * count + event.offset.array // self._line, slots

    def drop(self, event: AccessEvent) -> None:
        lines, index, _ = self._find(event)
        lines[0, index] = 0

    def load(self, event: AccessEvent, time: int, acquired: Array) -> tuple[Array, Array]:
        """For each active lane: when its line was first loaded, and the node acquired by then."""
        lines, index, slots = self._find(event)
        new = lines[0, index] <= self._emptied[slots]
        lines[0, index[new]], lines[1, index[new]] = time, acquired[new]
        return lines[0, index], np.where(new, acquired, lines[1, index])
