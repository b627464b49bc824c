"""Keeps for each flag and counter the release that a thread acquires by reading it.

That is usually the last release there, but a counter also keeps its history. Say five blocks have
each added 1, and a thread tests `count >= 3`. It would have passed after the third add too, so it
acquires only the third release, and with it the first two.
"""

from array import array
from bisect import bisect_right
from collections import defaultdict

import numpy as np

from histostory.checks.races.release_graph import NOTHING
from histostory.ir.types import Array


class CounterHistory:
    """A counter's values since it last changed direction, with the release that made each."""

    def __init__(self, value: int, node: int, sign: int) -> None:
        self.sign = sign  # the values are multiplied by it, so that they ascend
        self.values = array("d", [value * sign])
        self.nodes = array("q", [node])

    def proven(self, limits: Array, seen: Array, same_at_limit: Array) -> Array:
        """Returns the nodes of the first values that compare with the limits as the `seen` ones do.

        `same_at_limit` says where the limit itself would have given the same answer.
        """
        values = np.frombuffer(self.values)
        limits = limits.astype(np.float64) * self.sign
        after = np.searchsorted(values, limits, "right")
        first = np.where(same_at_limit, np.searchsorted(values, limits), after)
        first[seen.astype(np.float64) * self.sign < limits] = 0
        return np.frombuffer(self.nodes, np.int64).take(first, mode="clip")


class Flags:
    """The signals of one buffer in one scope. Each is known by the place of its first byte."""

    def __init__(self, size: int) -> None:
        self.nodes = np.zeros(size, np.int32)  # pages that stay zero take no memory
        self.counters: dict[int, CounterHistory] = {}
        # A release within a block is for that block alone, though all may use one counter in GM.
        self._block_of: dict[int, int] = {}
        self._counted: dict[tuple[int, int], list[int]] = defaultdict(list)  # by place and block

    def overwrite(self, places: Array, nodes: Array | int = NOTHING) -> None:
        if self.counters:
            for place in places[self.nodes[places] != NOTHING].tolist():
                self.counters.pop(place, None)
        self.nodes[places] = nodes

    def step_counter(self, place: int, old: int, new: int, node: int) -> None:
        sign = 1 if new > old else -1
        counter = self.counters.get(place)
        if counter is None or counter.sign != sign or counter.values[-1] != old * sign:
            counter = self.counters[place] = CounterHistory(old, int(self.nodes[place]), sign)
        counter.values.append(new * sign)
        counter.nodes.append(node)
        self.nodes[place] = node

    def restrict_to_blocks(
        self, nodes: Array, blocks: Array, counted_at: Array | None = None
    ) -> None:
        """Makes each release visible to its own block only. For atomics, give their places too."""
        self._block_of.update(zip(nodes.tolist(), blocks.tolist()))
        if counted_at is not None:
            for node, key in zip(nodes.tolist(), zip(counted_at.tolist(), blocks.tolist())):
                self._counted[key].append(node)

    def node_for_block(self, place: int, block: int, node: int) -> int:
        """Returns what a block acquires from this node: its own last release there up to it."""
        if self._block_of.get(node) == block:
            return node
        releases = self._counted.get((place, block), [])
        count = bisect_right(releases, node)
        return releases[count - 1] if count else NOTHING
