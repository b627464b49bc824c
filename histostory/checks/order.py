"""Happens-before through fences and signals, between warps as between blocks, in UB and GM.

A thread *releases* when it changes a flag or a counter: that passes on what its fences cover, and
what it knows. A thread *acquires* when it reads one, but only for the accesses that depend on the
read, and only as much as its test of the value proves.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial, reduce
from typing import NamedTuple

import numpy as np

from histostory.checks.fences import BLOCK, GRID, Fenced, Fences
from histostory.checks.flags import Flags
from histostory.checks.knowledge import NOTHING, Knowledge
from histostory.checks.shadow import OTHER_BLOCK, WHO, WHO_BITS
from histostory.ir import nodes
from histostory.ir.evaluate import function_of
from histostory.ir.opcodes import AtomicOp, Space
from histostory.ir.signals import Signals
from histostory.ir.types import BOOL, WARP, Array, firsts
from histostory.simt.affine import plain
from histostory.simt.events import Access, Strand
from histostory.simt.lanes import Mask, Residents
from histostory.simt.memory import Buffer


class Release(NamedTuple):
    time: int
    node: int
    first: int  # of the threads that make it, whose signal it publishes too
    last: int
    fenced: Fenced

    def covers(self, threads: Array, times: Array) -> Array:
        own = (times == self.time) & (self.first <= threads) & (threads <= self.last)
        return np.asarray(own | self.fenced.covers(threads, times))


class _Read(NamedTuple):
    """Its lanes' news, until the comparison of its result shows how much of that is proved."""

    event: Access
    scope: int
    news: Array


class Order:
    def __init__(
        self, residents: Residents, signals: Signals, fences: Fences, buffers: set[Buffer]
    ) -> None:
        """`buffers` are those that hold signals."""
        self._residents, self._signals, self._fences = residents, signals, fences
        self._warps, self.buffers = residents.geometry.warps, buffers
        self._knowledge = Knowledge()
        # [scope, the number of a read, warp]. BLOCK has everything; GRID what may be passed on.
        self._known = np.zeros((2, signals.count, residents.slots * self._warps), np.int64)
        self._started = np.zeros(residents.slots, np.int64)
        self._scalars = [NOTHING] * residents.slots  # what each core's Scalar unit has learnt
        self._flags: dict[tuple[Buffer, int], Flags] = {}
        self._releases: dict[int, list[Release]] = defaultdict(list)  # of each block, by time
        self._block_of: dict[int, int] = {}  # each node that only its own block may acquire
        # Those of them that atomics made, for each buffer, place and block.
        self._counted: dict[tuple[Buffer, int, int], list[int]] = defaultdict(list)
        self._reads: dict[nodes.Instr, list[_Read]] = defaultdict(list)
        self._has_block_fences = not all(fence.across_blocks for fence in signals.fences)

    def start(self, slots: Array, time: int) -> None:
        self._known.reshape(2, -1, self._residents.slots, self._warps)[:, :, slots] = NOTHING
        self._started[slots] = time
        for slot in slots.tolist():
            self._scalars[slot] = NOTHING

    def fence(self, mask: Mask) -> None:
        """One across blocks."""
        warps = np.flatnonzero(mask.lanes_per_warp)
        self._known[GRID][:, warps] = self._known[BLOCK][:, warps]

    def barrier(self, arrived: Array) -> None:
        for known in self._known.reshape(-1, self._residents.slots, self._warps):
            if len(slots := np.flatnonzero(arrived & (known != known[:, :1]).any(1))):
                together, owners = np.zeros(len(slots), np.int64), np.arange(len(slots))
                self._knowledge.gather(together, owners.repeat(self._warps), known[slots].ravel())
                known[slots] = together[:, None]

    def known(self, instr: nodes.Instr | None, warps: Array, scope: int = BLOCK) -> Array:
        """What this access may rely on. Without one, all that the warps have seen."""
        numbers = self._signals.usable[instr] if instr else range(self._signals.count)
        rows = (self._known[scope, number, warps] for number in numbers)
        return reduce(self._knowledge.joined, rows, np.zeros(len(warps), np.int64))

    # Questions

    def precedes(self, stamps: Array, known: Array) -> Array:
        """Which of these earlier accesses are known, each to its own node."""
        ordered, asked = np.zeros(len(stamps), bool), np.flatnonzero(known)
        (blocks, threads), times = np.divmod(stamps & WHO, OTHER_BLOCK), stamps >> WHO_BITS
        keys = known[asked] * OTHER_BLOCK**2 + blocks[asked]
        by_key = np.argsort(keys, kind="stable")
        for group in np.split(asked[by_key], firsts(keys[by_key])[1:]) if len(asked) else ():
            root, block = int(known[group[0]]), int(blocks[group[0]])
            for release in self.heard(root, block, int(times[group].min())):
                covered = release.covers(threads[group], times[group])
                ordered[group[covered]] = True
                if not len(group := group[~covered]):
                    break
        return ordered

    def heard(self, root: int, block: int, since: int) -> Iterator[Release]:
        """A block's releases from some time on that a node knows of."""
        releases, search = self._releases.get(block, []), self._knowledge.search(root)
        for index in range(bisect_left(releases, (since,)), len(releases)):
            if releases[index].node > root:
                break
            if search.knows(releases[index].node):
                yield releases[index]

    # Accesses to the buffers that hold signals

    def accessed(self, event: Access, time: int) -> None:
        instr, scopes = event.instr, [BLOCK]
        if event.buffer.space is Space.GM:
            scopes = [GRID, BLOCK] if self._has_block_fences else [GRID]
        for scope in scopes:
            flags = self._flags_in(event.buffer, scope)
            news = flags.nodes[event.place.array].astype(np.int64)
            if isinstance(instr, nodes.Store):
                self._store(event, time, scope, flags)
            elif isinstance(instr, nodes.Atomic):
                self._atomic(event, time, scope, flags, news)
            if comparison := self._signals.comparisons.get(instr):
                self._reads[comparison].append(_Read(event, scope, news))
            elif instr in self._signals.number:
                self._acquire(_Read(event, scope, news))

    def relay(self, slot: int, buffer: Buffer, place: int, is_write: bool) -> None:
        """Scalar tests a flag in UB, or raises one. What it raises passes on all that it tested."""
        flags, known = self._flags_in(buffer, BLOCK), self._scalars[slot]
        if not is_write:
            self._scalars[slot] = self._knowledge.join(known, int(flags.nodes[place]))
            return
        node = self._knowledge.node(known)
        self._block_of[node] = int(self._residents.block[slot])
        flags.replace(np.array([place]), node)

    def _flags_in(self, buffer: Buffer, scope: int) -> Flags:
        if (buffer, scope) not in self._flags:
            self._flags[buffer, scope] = Flags(len(buffer.data))
        return self._flags[buffer, scope]

    def _have_news(self, event: Access, scope: int, warps: Array) -> Array:
        distinct, place = np.unique(warps, return_inverse=True)
        fenced = self._fences.have_run(scope, distinct, self._started[distinct // self._warps])
        return np.asarray(fenced | (self.known(event.instr, distinct, scope) != NOTHING))[place]

    def _block_at(self, lane: int) -> int:
        return int(self._residents.block[lane // (self._warps * WARP)])

    def _own(self, buffer: Buffer, place: int, block: int, node: int) -> int:
        """The last that a block itself had told through a place, when that held this node."""
        if self._block_of.get(node) == block:
            return node
        own = self._counted.get((buffer, place, block), [])
        count = bisect_right(own, node)
        return own[count - 1] if count else NOTHING

    def _release(self, time: int, scope: int, lanes: tuple[int, int], *parents: int) -> int:
        """`lanes` are the first and the last of a warp's that make it."""
        node, size = self._knowledge.node(*parents), self._warps * WARP
        block, fenced = self._block_at(lanes[0]), self._fences.of(scope, lanes[0] // WARP)
        self._releases[block].append(Release(time, node, lanes[0] % size, lanes[1] % size, fenced))
        if scope == BLOCK:
            self._block_of[node] = block
        return node

    def _store(self, event: Access, time: int, scope: int, flags: Flags) -> None:
        """A store that leaves the value as it was tells the reader nothing new."""
        places, warps = event.place.array, event.mask.lanes // WARP
        chosen = np.flatnonzero(_differs(event.found, event.memory[event.index]))
        flags.replace(places[chosen])
        if event.instr in self._signals.flags:
            chosen = chosen[self._have_news(event, scope, warps[chosen])]
            distinct, place = np.unique(warps[chosen], return_inverse=True)
            known = self.known(event.instr, distinct, scope)
            made = [
                self._release(time, scope, (warp * WARP, warp * WARP + WARP - 1), parent)
                for warp, parent in zip(distinct.tolist(), known.tolist())
            ]
            flags.replace(places[chosen], np.array(made, np.int32)[place])

    def _atomic(self, event: Access, time: int, scope: int, flags: Flags, news: Array) -> None:
        """Each lane's `news` becomes what it found, in the order in which they were served."""
        instr, order = event.instr, event.order
        assert isinstance(instr, nodes.Atomic) and order is not None
        order = order[np.argsort(event.place.array[order], kind="stable")]
        places, lanes, old = event.place.array[order], event.mask.lanes[order], event.found[order]
        starts = firsts(places)
        new, ends = np.roll(old, -1), np.append(starts[1:], len(order)) - 1
        new[ends] = event.memory[event.index[order[ends]]]
        matters = (news[order] != NOTHING) | (instr in self._signals.number)
        matters = np.logical_or.reduceat(
            matters | self._have_news(event, scope, lanes // WARP), starts
        )
        chosen = np.flatnonzero(_differs(old, new) & matters.repeat(ends - starts + 1))
        counts = old.dtype.kind in "iu" and instr.op not in (AtomicOp.CAS, AtomicOp.EXCH)
        made = np.zeros(len(order) + 1, np.int64)
        for turn, known in zip(
            chosen.tolist(), self.known(instr, lanes[chosen] // WARP, scope).tolist()
        ):
            place, lane = int(places[turn]), int(lanes[turn])
            block, before = self._block_at(lane), int(flags.nodes[place])
            if scope == BLOCK:
                before = self._own(event.buffer, place, block, before)
            node = made[turn + 1] = self._release(time, scope, (lane, lane), before, known)
            if scope == BLOCK:
                self._counted[event.buffer, place, block].append(node)
            if counts:
                flags.count(place, int(old[turn]), int(new[turn]), node)
            else:
                flags.histories.pop(place, None)
            flags.nodes[place] = node
        # Numbers grow, so the largest since its address's first turn is what a lane found.
        queue = np.arange(len(starts)).repeat(ends - starts + 1) << 32
        made[starts] = NOTHING
        news[order] = np.maximum(news[order], np.maximum.accumulate(made[:-1] + queue) - queue)

    def compared(self, instr: nodes.Compute, strand: Strand) -> None:
        """A counter that is past its limit proves only that it has reached the limit."""
        for read in self._reads.pop(instr, ()):
            event, news = read.event, read.news
            histories, places = self._flags[event.buffer, read.scope].histories, event.place.array
            seen, limits = (event.mask.each(plain(strand.value(arg))) for arg in instr.args)
            if instr.args[0] is not event.instr.results[0]:
                seen, limits = limits, seen
            compare = function_of(instr.op, (event.instr.type,) * 2, BOOL, None)
            at_limit = compare(limits, limits) == event.mask.each(strand.value(instr.results[0]))
            for place in histories.keys() & set(places[news != NOTHING].tolist()):
                lanes = np.flatnonzero(places == place)
                given = (each[lanes].astype(np.float64) for each in (limits, seen))
                proved = histories[place].earliest(next(given), next(given), at_limit[lanes])
                news[lanes] = np.minimum(news[lanes], proved)
            self._acquire(read)

    def _acquire(self, read: _Read) -> None:
        event, scope, news = read
        warps, number = event.mask.lanes // WARP, self._signals.number[event.instr]
        if scope == BLOCK and news.any():
            lanes, own = np.flatnonzero(news), cache(partial(self._own, event.buffer))
            given = event.place.array, self._residents.block[warps // self._warps], news
            news[lanes] = list(map(own, *(each[lanes].tolist() for each in given)))
        for each in range(scope, 2):
            self._knowledge.gather(self._known[each, number], warps, news)


def _differs(a: Array, b: Array) -> Array:
    raw = f"V{a.itemsize}"
    return np.asarray(np.ascontiguousarray(a).view(raw) != np.ascontiguousarray(b).view(raw))
