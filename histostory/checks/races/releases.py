"""The record of all releases: when each was made, by whom, and which accesses it publishes."""

from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from histostory.checks.races.fences import Fenced
from histostory.checks.races.shadow import OTHER_BLOCK, WHO, WHO_BITS
from histostory.ir.types import WARP, Array, firsts


class ReleaseBatch(NamedTuple):
    """The releases that one instruction makes at one time. Their nodes have adjacent numbers."""

    time: int
    first_node: int
    who: Array  # the block and the thread of each, as in an epoch
    width: int  # how many threads, from that one on, make each
    own_fences: Array  # that thread's last
    rows: Array  # of their warps in `fenced`
    fenced: Fenced


class Release(NamedTuple):
    batch: ReleaseBatch
    place: int

    @property
    def time(self) -> int:
        return self.batch.time

    @property
    def thread(self) -> int:
        return int(self.batch.who[self.place]) % OTHER_BLOCK

    def covers(self, threads: Array, times: Array) -> Array:
        """Which of these accesses of its block it publishes. The signal itself is among them."""
        batch = self.batch
        first = self.thread
        is_signal = (times == self.time) & (first <= threads) & (threads < first + batch.width)
        row = int(batch.rows[self.place])
        is_fenced = batch.fenced.covers(row, first - first % WARP, threads, times)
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
        blocks = batch.who // OTHER_BLOCK
        by_block = np.argsort(blocks, kind="stable")
        nodes = (batch.first_node + by_block).tolist()
        starts = firsts(blocks[by_block]).tolist()
        for block, start, end in zip(
            blocks[by_block[starts]].tolist(), starts, [*starts[1:], len(nodes)]
        ):
            self._of_block[block].extend(nodes[start:end])

    def nodes(self, block: int, since: int, last: int) -> Iterator[int]:
        """Of a block's releases from some time on, up to the node `last`."""
        batch = bisect_left(self._times, since)
        if batch < len(self._batches) and block in self._of_block:
            own = self._of_block[block]
            places = range(bisect_left(own, self._first_nodes[batch]), bisect_right(own, last))
            yield from (own[place] for place in places)

    def __getitem__(self, node: int) -> Release:
        batch = self._batches[bisect_right(self._first_nodes, node) - 1]
        return Release(batch, node - batch.first_node)

    def plainly_cover(self, nodes: Array, epochs: Array) -> Array:
        """Where the release was made by the access's own thread or warp, after a fence.

        That is the commonest case, and needs no search. False says nothing.
        """
        covered = np.zeros(len(nodes), bool)
        numbers = np.searchsorted(self._first_nodes, nodes, "right") - 1
        by_batch = np.argsort(numbers, kind="stable")
        for chosen in np.split(by_batch, firsts(numbers[by_batch])[1:]):
            if numbers[chosen[0]] < 0:
                continue
            batch = self._batches[numbers[chosen[0]]]
            chosen = chosen[nodes[chosen] < batch.first_node + len(batch.who)]
            places = nodes[chosen] - batch.first_node
            distance = (epochs[chosen] & WHO) ^ batch.who[places]
            times = epochs[chosen] >> WHO_BITS
            by_thread = (distance == 0) & (times < batch.own_fences[places])
            by_warp = (distance < WARP) & (times < batch.fenced.whole_warp[batch.rows[places]])
            covered[chosen] = by_thread | by_warp
        return covered
