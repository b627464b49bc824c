"""What threads know of each other's progress, as a graph in which a node knows all of its parents.

A vector clock for each of 65,535 blocks would be far too large. So nodes are strung into chains,
along which a larger number knows every smaller one, and the links between chains are followed only
as far back as a question needs. A ticket, a lock or a chained scan is then a constant cost a step.
"""

import heapq
from bisect import bisect_right
from functools import lru_cache

import numpy as np

from histostory.ir.types import Array

NOTHING = 0


class Knowledge:
    def __init__(self) -> None:
        self.chain = [0]  # of each node
        self.links: list[list[tuple[int, int]]] = [[]]  # of each chain: a node, a parent elsewhere
        self._tails = [NOTHING]
        self._joins: dict[tuple[int, int], int] = {}
        self._is_join = [False]  # of each chain
        self.search = lru_cache(256)(lambda root: _Search(self, root))

    def node(self, *parents: int, is_join: bool = False) -> int:
        """It extends the first parent's chain that it can. Joins keep to chains of their own."""
        node, parents = len(self.chain), tuple(filter(None, parents))
        chains = (self.chain[each] for each in parents if self._tails[self.chain[each]] == each)
        chain = next((each for each in chains if self._is_join[each] == is_join), len(self._tails))
        if chain == len(self._tails):
            self._tails.append(node)
            self._is_join.append(is_join)
            self.links.append([])
        self._tails[chain] = node
        self.chain.append(chain)
        self.links[chain] += [(node, each) for each in parents if self.chain[each] != chain]
        return node

    def join(self, a: int, b: int) -> int:
        if not a or not b or self.chain[a] == self.chain[b]:
            return max(a, b)
        if (a, b) not in self._joins:
            node = self._joins[a, b] = self.node(a, b, is_join=True)
            self._joins[node, a] = self._joins[node, b] = node
        return self._joins[a, b]

    def joined(self, a: Array, b: Array) -> Array:
        result: Array = np.maximum(a, b)
        if len(both := np.flatnonzero((a != b) & (np.minimum(a, b) != NOTHING))):
            pairs, place = np.unique(a[both] << 32 | b[both], return_inverse=True)
            result[both] = np.array([self.join(*divmod(p, 1 << 32)) for p in pairs.tolist()])[place]
        return result

    def gather(self, known: Array, owners: Array, news: Array) -> None:
        """Let each owner, which may be listed several times, know its news."""
        chosen = (news != NOTHING) & (news != known[owners])
        pairs = np.unique(owners[chosen] << 32 | news[chosen])
        while len(pairs):
            first = np.unique(pairs >> 32, return_index=True)[1]
            owners, news = np.divmod(pairs[first], 1 << 32)
            known[owners] = self.joined(known[owners], news)
            pairs = np.delete(pairs, first)


class _Search:
    """Goes back from one node, newest links first, and stops as soon as it can answer."""

    def __init__(self, knowledge: Knowledge, root: int) -> None:
        self._chain, self._links = knowledge.chain, knowledge.links
        self._reached: dict[int, int] = {}  # the newest node of each chain
        self._pending: list[tuple[int, int, int, int]] = []
        self._reach(root)

    def _reach(self, node: int) -> None:
        chain = self._chain[node]
        if node > (before := self._reached.get(chain, NOTHING)):
            self._reached[chain] = node
            self._queue(chain, bisect_right(self._links[chain], (node, node)) - 1, before)

    def _queue(self, chain: int, index: int, floor: int) -> None:
        if index >= 0 and (node := self._links[chain][index][0]) > floor:
            heapq.heappush(self._pending, (-node, chain, index, floor))

    def knows(self, node: int) -> bool:
        chain, pending = self._chain[node], self._pending
        while self._reached.get(chain, NOTHING) < node:
            if not pending or -pending[0][0] <= node:  # a parent is always older
                return False
            _, other, index, floor = heapq.heappop(pending)
            self._queue(other, index - 1, floor)
            self._reach(self._links[other][index][1])
        return True
