"""The happens-before relation between releases, as a graph in which a node follows its parents.

A node does the job of a vector clock: it stands for itself and for all the nodes that it follows. A
clock with an entry for each of 65,535 blocks would be far too large. So the nodes are strung into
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

from histostory.ir.types import Array, group_starts

NOTHING = 0  # the node of a thread that has acquired nothing
_FEW = 8  # up to this many nodes are quicker to add one by one
_MOST_SEARCHES = 256  # unfinished searches are cached, so that the next query can resume one


def _gather(column: "array[int]", index: Array) -> Array:
    return np.frombuffer(column, np.int32)[index].astype(np.int64)


def _append(column: "array[int]", values: Array) -> None:
    column.frombytes(values.astype(np.int32).tobytes())


class ReleaseGraph:
    """A node is a release or a *join*, which only follows others, as the maximum of clocks does."""

    def __init__(self) -> None:
        # For each node: its chain, its predecessor there, and the newest node up to itself on that
        # chain which has links. A link leads to a parent on another chain.
        self._chain = array("i", [0])
        self._predecessor = array("i", [NOTHING])
        self._last_linked = array("i", [NOTHING])
        self._links = array("i")
        self._first_link = array("i", [0, 0])  # node n has the links from [n] up to [n + 1]
        # For each chain: its last node, and whether it holds joins. Joins keep to chains of their
        # own, so that they never take the tail of a ticket's chain.
        self._tail = array("i", [NOTHING])
        self._is_join = array("i", [False])
        self._joins: dict[tuple[int, int], int] = {}
        self._searches: dict[int, _Search] = {}

    def __len__(self) -> int:
        return len(self._chain)

    def add_node(self, *parents: int, is_join: bool = False) -> int:
        """Adds a node and returns it. It extends a parent's chain if that parent is the tail."""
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
        self._last_linked.append(node if links else self._last_linked[predecessor])
        self._links.extend(links)
        self._first_link.append(len(self._links))
        return node

    def add_releases(self, queues: Array, heads: Array, acquired: Array) -> Array:
        """Adds and returns a node for each entry of `queues`, which follows its `acquired` node.

        A *queue* is the releases of one instruction on one signal, and its *head* is the signal's
        node until then. Each node also follows the one before it in its queue, or else the head.
        """
        if len(queues) > _FEW:
            is_first = np.zeros(len(queues), bool)
            is_first[np.unique(queues, return_index=True)[1]] = True
            # A queue with no head can extend the chain of what its first lane has acquired.
            first_acquired = np.empty(len(heads), np.int64)
            first_acquired[queues[is_first]] = acquired[is_first]
            heads = np.where(heads == NOTHING, first_acquired, heads)
            return self._add_in_bulk(queues, heads, np.arange(len(queues)), acquired, is_join=False)
        last = heads.tolist()
        first = len(self)
        for queue, parent in zip(queues.tolist(), acquired.tolist()):
            last[queue] = self.add_node(last[queue], parent)
        return np.arange(first, len(self))

    def _add_in_bulk(
        self, queues: Array, heads: Array, children: Array, parents: Array, is_join: bool
    ) -> Array:
        """Works like `add_releases`. Entry `children[i]` of `queues` also follows `parents[i]`."""
        nodes = len(self) + np.arange(len(queues))
        # A queue extends its head's chain if it is the first to ask, and else starts a new chain.
        chains = _gather(self._chain, heads)
        extends = np.zeros(len(heads), bool)
        extends[np.unique(heads, return_index=True)[1]] = True
        extends &= (heads != NOTHING) & (_gather(self._tail, chains) == heads)
        extends &= _gather(self._is_join, chains) == is_join
        new_chains = np.count_nonzero(~extends)
        chains[~extends] = len(self._tail) + np.arange(new_chains)
        _append(self._tail, np.zeros(new_chains))
        _append(self._is_join, np.full(new_chains, is_join))

        # String each queue's nodes together, and make its last one the tail of its chain.
        old_tails = np.where(extends, heads, NOTHING)
        by_queue = np.argsort(queues, kind="stable")
        starts = group_starts(queues[by_queue])
        predecessors = np.empty(len(nodes), np.int64)
        predecessors[by_queue[1:]] = nodes[by_queue[:-1]]
        predecessors[by_queue[starts]] = old_tails
        ends = by_queue[np.append(starts[1:], len(nodes)) - 1]
        np.frombuffer(self._tail, np.int32)[chains] = nodes[ends]

        # A parent on another chain needs a link. That goes for the heads too.
        children = np.append(children, by_queue[starts])
        parents = np.append(parents, heads)
        is_link = (parents != NOTHING) & (_gather(self._chain, parents) != chains[queues[children]])
        children = children[is_link]
        parents = parents[is_link]
        counts = np.bincount(children, minlength=len(nodes))
        linked = np.where(counts > 0, nodes, NOTHING)[by_queue]
        linked[starts] = np.maximum(linked[starts], _gather(self._last_linked, old_tails))
        linked[by_queue] = running_maximum(linked, queues[by_queue])

        _append(self._chain, chains[queues])
        _append(self._predecessor, predecessors)
        _append(self._last_linked, linked)
        _append(self._first_link, len(self._links) + np.cumsum(counts))
        _append(self._links, parents[np.argsort(children, kind="stable")])
        return nodes

    def join(self, a: int, b: int) -> int:
        """Returns a node that stands for both."""
        if not a or not b or self._chain[a] == self._chain[b]:
            return max(a, b)
        if (a, b) not in self._joins:
            node = self._joins[a, b] = self.add_node(a, b, is_join=True)
            self._joins[node, a] = self._joins[node, b] = node
        return self._joins[a, b]

    def join_each(self, a: Array, b: Array) -> Array:
        result: Array = np.maximum(a, b)
        both = np.flatnonzero((a != b) & (np.minimum(a, b) != NOTHING))
        if len(both):
            pairs, inverse = np.unique(a[both] << 32 | b[both], return_inverse=True)
            joins = [self.join(*divmod(pair, 1 << 32)) for pair in pairs.tolist()]
            result[both] = np.array(joins)[inverse]
        return result

    def acquire(self, acquired: Array, owners: Array, nodes: Array) -> None:
        """Joins each `nodes[i]` into `acquired[owners[i]]`. An owner may be listed many times."""
        is_new = (nodes != NOTHING) & (nodes != acquired[owners])
        if not is_new.any():
            return
        owners = owners[is_new]
        nodes = nodes[is_new]
        # Of an owner's nodes on one chain, only the newest matters.
        keys = owners << 32 | _gather(self._chain, nodes)
        order = np.lexsort((-nodes, keys))
        newest = order[group_starts(keys[order])]
        owners = owners[newest]
        nodes = nodes[newest]
        starts = group_starts(owners)
        distinct = owners[starts]
        if len(distinct) == len(owners):
            acquired[owners] = self.join_each(acquired[owners], nodes)
        else:
            children = np.searchsorted(distinct, owners)
            queues = np.arange(len(distinct))
            heads = acquired[distinct]
            acquired[distinct] = self._add_in_bulk(queues, heads, children, nodes, is_join=True)

    def follows(self, later: int, earlier: int) -> bool:
        """Searches back from `later` for `earlier`, newest links first, only as far as it must."""
        if (search := self._searches.get(later)) is None:
            if len(self._searches) >= _MOST_SEARCHES:
                del self._searches[next(iter(self._searches))]
            search = self._searches[later] = _Search()
            self._visit(search, later)
        chain = self._chain[earlier]
        pending = search.pending
        while search.reached.get(chain, NOTHING) < earlier:
            if not pending or -pending[0][0] <= earlier:  # a parent is always older than its child
                return False
            negated, floor = heapq.heappop(pending)
            node = -negated
            self._push_links(search, self._predecessor[node], floor)
            for parent in self._links[self._first_link[node] : self._first_link[node + 1]]:
                self._visit(search, parent)
        return True

    def _visit(self, search: "_Search", node: int) -> None:
        chain = self._chain[node]
        before = search.reached.get(chain, NOTHING)
        if node > before:
            search.reached[chain] = node
            self._push_links(search, node, before)

    def _push_links(self, search: "_Search", node: int, floor: int) -> None:
        """Queues the newest node with links on this chain, from `node` back to above `floor`."""
        if self._last_linked[node] > floor:
            heapq.heappush(search.pending, (-self._last_linked[node], floor))


class _Search:
    """A search back from one node. `reached` is as much of its vector clock as was needed."""

    def __init__(self) -> None:
        self.reached: dict[int, int] = {}  # for each chain, the newest node that was visited
        # A heap of (-node, floor) for the nodes whose links are yet to be crossed. The links of
        # that chain's nodes up to `floor` are covered by an earlier visit.
        self.pending: list[tuple[int, int]] = []


def running_maximum(values: Array, groups: Array) -> Array:
    """The maximum restarts in each group. Groups must ascend, and values be below 2 ** 32."""
    return np.asarray(np.maximum.accumulate(values + (groups << 32)) - (groups << 32))
