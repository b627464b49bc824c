"""What a warp can vouch for when it signals: the accesses that fences have made visible."""

from typing import NamedTuple

import numpy as np

from histostory.ir.types import WARP, Array
from histostory.simt.lanes import Mask, Residents

GRID, BLOCK = 0, 1  # to whom


class Fenced(NamedTuple):
    """For each thread of one block, the time before which its accesses are visible."""

    everyone: int
    threads: Array
    first: int  # thread of the warp that signals
    lanes: Array

    def covers(self, threads: Array, times: Array) -> Array:
        lane = threads - self.first
        own = np.where((lane >= 0) & (lane < WARP), self.lanes[lane % WARP], self.everyone)
        covered: Array = times < np.maximum(own, self.threads[threads])
        return covered


class Fences:
    """A fence covers its own thread, and what a barrier or a warp's fence has put before it.

    The times of a slot's earlier blocks stay, since they are before anything that a later one does.
    """

    def __init__(self, residents: Residents) -> None:
        self._warps, slots = residents.geometry.warps, residents.slots
        self._lanes = np.zeros((2, slots * self._warps, WARP), np.int64)
        self._barriers = np.zeros((2, slots * self._warps), np.int64)  # before each warp's fence
        self._blocks = np.zeros((2, slots, self._warps * WARP), np.int64)  # at the last barrier
        self._is_new = np.zeros(slots, bool)
        self._shared: dict[bytes, Array] = {}  # blocks in lock-step have equal ones

    def last_met(self, ours: Array, theirs: Array) -> Array:
        """For two resident lanes in lock-step, the last fence of either."""
        return np.asarray(
            np.maximum(self._lanes[BLOCK].take(ours), self._lanes[BLOCK].take(theirs))
        )

    def fence(self, mask: Mask, across_blocks: bool, time: int, barriers: Array) -> None:
        warps = np.flatnonzero(mask.lanes_per_warp)
        self._lanes[BLOCK].put(mask.lanes, time)
        self._barriers[BLOCK, warps] = barriers[warps // self._warps]
        self._is_new[warps // self._warps] = True
        if across_blocks:
            self._lanes[GRID, warps] = self._lanes[BLOCK, warps]
            self._barriers[GRID, warps] = self._barriers[BLOCK, warps]

    def barrier(self, arrived: Array) -> None:
        """From here on, any warp can vouch for what the others fenced."""
        if len(slots := np.flatnonzero(arrived & self._is_new)):
            barriers = self._barriers.reshape(2, -1, self._warps)[:, slots].max(2, keepdims=True)
            lanes = self._lanes.reshape(self._blocks.shape)[:, slots]
            self._blocks[:, slots], self._is_new[slots] = np.maximum(lanes, barriers), False

    def have_run(self, scope: int, warps: Array, since: Array) -> Array:
        """Whether each warp has anything to vouch for that happened after `since`."""
        own, block = self._lanes[scope, warps].max(1), self._blocks[scope].max(1)
        return np.asarray(np.maximum(own, block[warps // self._warps]) > since)

    def of(self, scope: int, warp: int) -> Fenced:
        slot, within = divmod(warp, self._warps)
        everyone = int(self._barriers[scope, warp])
        lanes = np.maximum(self._lanes[scope, warp], everyone)
        return Fenced(
            everyone, self._kept(self._blocks[scope, slot]), within * WARP, self._kept(lanes)
        )

    def _kept(self, times: Array) -> Array:
        if (key := times.tobytes()) not in self._shared:
            self._shared[key] = np.frombuffer(key, np.int64)
        return self._shared[key]
