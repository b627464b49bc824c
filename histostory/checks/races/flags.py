"""The release that a thread acquires if it reads a flag or a counter."""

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

    def earliest(self, limits: Array, seen: Array, settles_at_limit: Array) -> Array:
        """The nodes of the first values that compare with the limits as the `seen` ones do.

        `settles_at_limit` says where the limit itself would have given the same answer.
        """
        values = np.frombuffer(self.values)
        limits = limits * self.sign
        after = np.searchsorted(values, limits, "right")
        first = np.where(settles_at_limit, np.searchsorted(values, limits), after)
        first[seen * self.sign < limits] = 0
        return np.frombuffer(self.nodes, np.int64).take(first, mode="clip")


class Flags:
    """Those of one buffer, each known by the place of its first byte."""

    def __init__(self, size: int) -> None:
        self.nodes = np.zeros(size, np.int32)  # pages that stay zero take no memory
        self.counters: dict[int, CounterHistory] = {}
        # A release within a block is for that block alone, though all may use one counter in GM.
        self._block_of: dict[int, int] = {}
        self._counted: dict[tuple[int, int], list[int]] = defaultdict(list)  # by place and block

    def replace(self, places: Array, nodes: Array | int = NOTHING) -> None:
        if self.counters:
            for place in places[self.nodes[places] != NOTHING].tolist():
                self.counters.pop(place, None)
        self.nodes[places] = nodes

    def count(self, place: int, old: int, new: int, node: int) -> None:
        sign = 1 if new > old else -1
        counter = self.counters.get(place)
        if counter is None or counter.sign != sign or counter.values[-1] != old * sign:
            counter = self.counters[place] = CounterHistory(old, int(self.nodes[place]), sign)
        counter.values.append(new * sign)
        counter.nodes.append(node)
        self.nodes[place] = node

    def restrict(self, nodes: Array, blocks: Array, counted_at: Array | None = None) -> None:
        """These releases are each for one block. `counted_at` has their places, for atomics."""
        self._block_of.update(zip(nodes.tolist(), blocks.tolist()))
        if counted_at is not None:
            for node, key in zip(nodes.tolist(), zip(counted_at.tolist(), blocks.tolist())):
                self._counted[key].append(node)

    def within_block(self, place: int, block: int, node: int) -> int:
        """What a block acquires when it finds this node: its own last release there up to then."""
        if self._block_of.get(node) == block:
            return node
        own = self._counted.get((place, block), [])
        count = bisect_right(own, node)
        return own[count - 1] if count else NOTHING
