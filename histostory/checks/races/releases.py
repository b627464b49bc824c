"""The record of all releases: when each was made, by whom, and which accesses it publishes.

The release graph only orders nodes. This record gives the epochs that each node publishes.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from histostory.checks.races.fences import FenceSnapshot
from histostory.checks.races.shadow import ID_BITS, ID_MASK, IDS_PER_BLOCK
from histostory.ir.types import WARP, Array, group_starts


class ReleaseBatch(NamedTuple):
    """The releases that one instruction makes at one time. Their nodes have adjacent numbers."""

    time: int
    first_node: int
    thread_ids: Array  # the block and the thread of each, as in an epoch
    width: int  # how many threads, from that one on, make each: a warp for a store, or else one
    last_fences: Array  # the time of that thread's last fence
    rows: Array  # the row of that thread's warp in `fences`
    fences: FenceSnapshot


class Release(NamedTuple):
    batch: ReleaseBatch
    place: int

    @property
    def time(self) -> int:
        return self.batch.time

    @property
    def thread(self) -> int:
        return int(self.batch.thread_ids[self.place]) % IDS_PER_BLOCK

    def covers(self, threads: Array, times: Array) -> Array:
        """Returns which of these accesses of its block it publishes, the signal itself included."""
        batch = self.batch
        first = self.thread
        is_signal = (times == self.time) & (first <= threads) & (threads < first + batch.width)
        row = int(batch.rows[self.place])
        is_fenced = batch.fences.covers(row, first - first % WARP, threads, times)
        return np.asarray(is_signal | is_fenced)


class Releases:
    def __init__(self) -> None:
        self._batches: list[ReleaseBatch] = []
        self._times: list[int] = []
        self._first_nodes: list[int] = []
        self._of_block: dict[int, array[int]] = defaultdict(lambda: array("i"))

    def add(self, batch: ReleaseBatch) -> None:
        self._batches.append(batch)
        self._times.append(batch.time)
        self._first_nodes.append(batch.first_node)
        blocks = batch.thread_ids // IDS_PER_BLOCK
        by_block = np.argsort(blocks, kind="stable")
        nodes = (batch.first_node + by_block).tolist()
        starts = group_starts(blocks[by_block]).tolist()
        ends = [*starts[1:], len(nodes)]
        for block, start, end in zip(blocks[by_block[starts]].tolist(), starts, ends):
            self._of_block[block].extend(nodes[start:end])

    def nodes_of(self, block: int, since: int, last: int) -> Iterator[int]:
        """Yields the nodes of a block's releases from the time `since` on, up to node `last`."""
        batch = bisect_left(self._times, since)
        if batch < len(self._batches) and block in self._of_block:
            nodes = self._of_block[block]
            first = bisect_left(nodes, self._first_nodes[batch])
            for place in range(first, bisect_right(nodes, last)):
                yield nodes[place]

    def __getitem__(self, node: int) -> Release:
        batch = self._batches[bisect_right(self._first_nodes, node) - 1]
        return Release(batch, node - batch.first_node)

    def directly_cover(self, nodes: Array, epochs: Array) -> Array:
        """Returns where the epoch's own thread or warp fenced after it, and then made the release.

        That is the commonest case, and needs no search. False proves nothing.
        """
        covered = np.zeros(len(nodes), bool)
        numbers = np.searchsorted(self._first_nodes, nodes, "right") - 1
        by_batch = np.argsort(numbers, kind="stable")
        for chosen in np.split(by_batch, group_starts(numbers[by_batch])[1:]):
            if numbers[chosen[0]] < 0:
                continue
            batch = self._batches[numbers[chosen[0]]]
            chosen = chosen[nodes[chosen] < batch.first_node + len(batch.thread_ids)]
            places = nodes[chosen] - batch.first_node
            distance = (epochs[chosen] & ID_MASK) ^ batch.thread_ids[places]
            times = epochs[chosen] >> ID_BITS
            by_thread = (distance == 0) & (times < batch.last_fences[places])
            by_warp = (distance < WARP) & (times < batch.fences.whole_warp[batch.rows[places]])
            covered[chosen] = by_thread | by_warp
        return covered
