"""The happens-before relation between releases, as a graph in which a node follows its parents.

A vector clock for each of 65,535 blocks would be far too large. So the nodes are strung into
chains, along which a node follows every node with a smaller number. With two tickets it might be

    chain 1:  1 ── 2 ── 4        the releases on one ticket
                    \\
    chain 2:         3 ── 5      those on the other; the thread that made 3 had acquired 2

Whether 4 follows 1 takes one comparison. Whether 5 follows 1 takes a search, which crosses the link
from 3 to 2 and stops. A ticket, a lock or a chained scan thus has a constant cost for each step.
"""

import heapq
from array import array

import numpy as np

from histostory.ir.types import Array, firsts

NOTHING = 0  # the node of a thread that has acquired nothing
_FEW = 8  # nodes that are quicker to add one by one
_MOST_SEARCHES = 256  # that are kept to be taken up again


def _at(column: "array[int]", index: Array) -> Array:
    return np.frombuffer(column, np.int32)[index].astype(np.int64)


def _append(column: "array[int]", values: Array) -> None:
    column.frombytes(values.astype(np.int32).tobytes())


class ReleaseGraph:
    """A join is a node that is no release, and only follows several others."""

    def __init__(self) -> None:
        # For each node: its chain, its predecessor there, and the newest node up to itself on that
        # chain which has links. A link leads to a parent on another chain.
        self._chain = array("i", [0])
        self._predecessor = array("i", [NOTHING])
        self._linked = array("i", [NOTHING])
        self._links = array("i")
        self._first_link = array("i", [0, 0])  # node n has those from [n] up to [n + 1]
        # For each chain. Joins keep to chains of their own, so that they never end a ticket's.
        self._tail = array("i", [NOTHING])
        self._is_join = array("i", [False])
        self._joins: dict[tuple[int, int], int] = {}
        self._searches: dict[int, _Search] = {}

    def __len__(self) -> int:
        return len(self._chain)

    def node(self, *parents: int, is_join: bool = False) -> int:
        """Adds one, at the end of a parent's chain if it can."""
        node = len(self)
        predecessor = NOTHING
        for parent in parents:
            chain = self._chain[parent]
            if parent and self._tail[chain] == parent and self._is_join[chain] == is_join:
                predecessor = parent
                self._tail[chain] = node
                break
        else:
            chain = len(self._tail)
            self._tail.append(node)
            self._is_join.append(is_join)
        links = [each for each in parents if each and self._chain[each] != chain]
        self._chain.append(chain)
        self._predecessor.append(predecessor)
        self._linked.append(node if links else self._linked[predecessor])
        self._links.extend(links)
        self._first_link.append(len(self._links))
        return node

    def releases(self, queues: Array, heads: Array, acquired: Array) -> Array:
        """Adds a node for each entry of `queues`, which follows that entry's `acquired` node.

        It also follows the one before it in the same queue. The first in a queue follows its head.
        """
        if len(queues) > _FEW:
            is_first = np.zeros(len(queues), bool)
            is_first[np.unique(queues, return_index=True)[1]] = True
            starters = np.empty(len(heads), np.int64)
            starters[queues[is_first]] = acquired[is_first]
            heads = np.where(heads == NOTHING, starters, heads)
            return self._add(queues, heads, np.arange(len(queues)), acquired, False)
        last = heads.tolist()
        first = len(self)
        for queue, parent in zip(queues.tolist(), acquired.tolist()):
            last[queue] = self.node(last[queue], parent)
        return np.arange(first, len(self))

    def _add(
        self, queues: Array, heads: Array, children: Array, parents: Array, is_join: bool
    ) -> Array:
        """As `releases`, with any number of parents. `children` are places in `queues`."""
        nodes = len(self) + np.arange(len(queues))
        # A queue goes on its head's chain if it is the first to ask, and else starts a new chain.
        chains = _at(self._chain, heads)
        goes_on = np.zeros(len(heads), bool)
        goes_on[np.unique(heads, return_index=True)[1]] = True
        goes_on &= (heads != NOTHING) & (_at(self._tail, chains) == heads)
        goes_on &= _at(self._is_join, chains) == is_join
        new_chains = np.count_nonzero(~goes_on)
        chains[~goes_on] = len(self._tail) + np.arange(new_chains)
        _append(self._tail, np.zeros(new_chains))
        _append(self._is_join, np.full(new_chains, is_join))

        by_queue = np.argsort(queues, kind="stable")
        starts = firsts(queues[by_queue])
        predecessors = np.empty(len(nodes), np.int64)
        predecessors[by_queue[1:]] = nodes[by_queue[:-1]]
        predecessors[by_queue[starts]] = heads * goes_on
        ends = by_queue[np.append(starts[1:], len(nodes)) - 1]
        np.frombuffer(self._tail, np.int32)[chains] = nodes[ends]

        children = np.append(children, by_queue[starts])
        parents = np.append(parents, heads)
        is_link = (parents != NOTHING) & (_at(self._chain, parents) != chains[queues[children]])
        children = children[is_link]
        parents = parents[is_link]
        counts = np.bincount(children, minlength=len(nodes))
        linked = (nodes * (counts > 0))[by_queue]
        linked[starts] = np.maximum(linked[starts], _at(self._linked, heads * goes_on))
        linked[by_queue] = running_maximum(linked, queues[by_queue])

        _append(self._chain, chains[queues])
        _append(self._predecessor, predecessors)
        _append(self._linked, linked)
        _append(self._first_link, len(self._links) + np.cumsum(counts))
        _append(self._links, parents[np.argsort(children, kind="stable")])
        return nodes

    def join(self, a: int, b: int) -> int:
        if not a or not b or self._chain[a] == self._chain[b]:
            return max(a, b)
        if (a, b) not in self._joins:
            node = self._joins[a, b] = self.node(a, b, is_join=True)
            self._joins[node, a] = self._joins[node, b] = node
        return self._joins[a, b]

    def joined(self, a: Array, b: Array) -> Array:
        result: Array = np.maximum(a, b)
        both = np.flatnonzero((a != b) & (np.minimum(a, b) != NOTHING))
        if len(both):
            pairs, place = np.unique(a[both] << 32 | b[both], return_inverse=True)
            result[both] = np.array([self.join(*divmod(p, 1 << 32)) for p in pairs.tolist()])[place]
        return result

    def acquire(self, held: Array, owners: Array, nodes: Array) -> None:
        """Lets each owner's entry in `held` follow its node. An owner may be listed many times."""
        is_new = (nodes != NOTHING) & (nodes != held[owners])
        if not is_new.any():
            return
        owners = owners[is_new]
        nodes = nodes[is_new]
        # Of an owner's nodes on one chain, only the newest matters.
        keys = owners << 32 | _at(self._chain, nodes)
        order = np.lexsort((-nodes, keys))
        newest = order[firsts(keys[order])]
        owners = owners[newest]
        nodes = nodes[newest]
        starts = firsts(owners)
        distinct = owners[starts]
        if len(distinct) == len(owners):
            held[owners] = self.joined(held[owners], nodes)
        else:
            children = np.searchsorted(distinct, owners)
            queues = np.arange(len(distinct))
            held[distinct] = self._add(queues, held[distinct], children, nodes, True)

    def follows(self, later: int, earlier: int) -> bool:
        """It searches back from `later`, newest links first, and only as far as it must."""
        if (search := self._searches.get(later)) is None:
            if len(self._searches) >= _MOST_SEARCHES:
                del self._searches[next(iter(self._searches))]
            search = self._searches[later] = _Search()
            self._reach(search, later)
        chain = self._chain[earlier]
        pending = search.pending
        while search.reached.get(chain, NOTHING) < earlier:
            if not pending or -pending[0][0] <= earlier:  # a parent is always older than its child
                return False
            negated, floor = heapq.heappop(pending)
            node = -negated
            self._queue(search, self._predecessor[node], floor)
            for parent in self._links[self._first_link[node] : self._first_link[node + 1]]:
                self._reach(search, parent)
        return True

    def _reach(self, search: "_Search", node: int) -> None:
        chain = self._chain[node]
        before = search.reached.get(chain, NOTHING)
        if node > before:
            search.reached[chain] = node
            self._queue(search, node, before)

    def _queue(self, search: "_Search", node: int, floor: int) -> None:
        if self._linked[node] > floor:
            heapq.heappush(search.pending, (-self._linked[node], floor))


class _Search:
    def __init__(self) -> None:
        self.reached: dict[int, int] = {}  # the newest node of each chain that it has come to
        # A heap of the nodes whose links it has yet to cross, negated. Each has the node of its
        # chain from which on back that has been seen to already.
        self.pending: list[tuple[int, int]] = []


def running_maximum(values: Array, groups: Array) -> Array:
    """It starts afresh in each group. The groups must ascend, and the values be below 2 ** 32."""
    return np.asarray(np.maximum.accumulate(values + (groups << 32)) - (groups << 32))
