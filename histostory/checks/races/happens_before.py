"""Happens-before through fences and signals, between warps as between blocks, in UB and GM.

A thread *releases* when it changes a flag or a counter. That publishes what its fences cover, and
what it has acquired. A thread *acquires* when it reads one, but only for the accesses that depend
on the read, and only as much as its test of the value proves.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from histostory.checks.races.fences import BLOCK, GRID, Fences
from histostory.checks.races.flags import Flags
from histostory.checks.races.release_graph import NOTHING, ReleaseGraph, running_maximum
from histostory.checks.races.releases import Release, ReleaseBatch, Releases
from histostory.checks.races.shadow import OTHER_BLOCK, WHO, WHO_BITS
from histostory.ir import nodes
from histostory.ir.evaluate import function_of
from histostory.ir.opcodes import AtomicOp, Space
from histostory.ir.signals import Signals
from histostory.ir.types import BOOL, WARP, Array, firsts
from histostory.simt.affine import plain
from histostory.simt.events import AccessEvent, Strand
from histostory.simt.lanes import Mask, Residents
from histostory.simt.memory import Buffer

# A warp keeps four nodes for each read. That of BLOCK has all that it has acquired, and that of
# GRID what it may pass on to other blocks. These two have what it had acquired at its last fence.
AT_GRID_FENCE = 2
AT_ANY_FENCE = 3
_MANY_QUESTIONS = 16  # for which the short way is worth trying first


class _Read(NamedTuple):
    """A read of a signal, with the node that each of its lanes has found."""

    event: AccessEvent
    scope: int
    found: Array


class HappensBefore:
    def __init__(
        self,
        residents: Residents,
        signals: Signals,
        fences: Fences,
        buffers: set[Buffer],
        readers_fence: bool,
    ) -> None:
        """`buffers` hold signals. With `readers_fence` it also keeps what fences have followed."""
        self._residents = residents
        self._signals = signals
        self._fences = fences
        self._warps = residents.geometry.warps
        self.buffers = buffers
        self._graph = ReleaseGraph()
        self._releases = Releases()
        warps = residents.slots * self._warps
        # By scope, by the number of a read, and by warp.
        self._acquired = np.zeros((4 if readers_fence else 2, signals.count, warps), np.int64)
        self._last_found = np.zeros((signals.count, warps * WARP), np.int32)  # by each lane
        self._started = np.zeros(residents.slots, np.int64)
        self._scalars = [NOTHING] * residents.slots  # what each core's Scalar unit has acquired
        self._flags: dict[tuple[Buffer, int], Flags] = {}
        self._untested: dict[nodes.Instr, list[_Read]] = defaultdict(list)  # by their comparison
        self._has_block_fences = not all(fence.across_blocks for fence in signals.fences)

    def start(self, slots: Array, time: int) -> None:
        self._acquired.reshape(-1, self._residents.slots, self._warps)[:, slots] = NOTHING
        self._last_found.reshape(-1, self._residents.slots, self._warps * WARP)[:, slots] = NOTHING
        self._started[slots] = time
        for slot in slots.tolist():
            self._scalars[slot] = NOTHING

    def fence(self, mask: Mask, across_blocks: bool) -> None:
        warps = np.flatnonzero(mask.lanes_per_warp)
        for scope in (GRID, AT_GRID_FENCE, AT_ANY_FENCE) if across_blocks else (AT_ANY_FENCE,):
            if scope < len(self._acquired):
                self._acquired[scope][:, warps] = self._acquired[BLOCK][:, warps]

    def barrier(self, arrived: Array) -> None:
        """Each warp acquires what the others of its block have."""
        for held in self._acquired.reshape(-1, self._residents.slots, self._warps):
            slots = np.flatnonzero(arrived & (held != held[:, :1]).any(1))
            if len(slots):
                together = np.zeros(len(slots), np.int64)
                owners = np.arange(len(slots)).repeat(self._warps)
                self._graph.acquire(together, owners, held[slots].ravel())
                held[slots] = together[:, None]

    def acquired(self, instr: nodes.Instr | None, warps: Array, scope: int = BLOCK) -> Array:
        """For each warp, the node that this access may rely on. Without one, any access."""
        numbers = self._signals.usable[instr] if instr else range(self._signals.count)
        rows = (self._acquired[scope, number, warps] for number in numbers)
        return reduce(self._graph.joined, rows, np.zeros(len(warps), np.int64))

    # Questions

    def plainly_precede(self, epochs: Array, instr: nodes.Instr, lanes: Array) -> Array:
        """Which accesses the very signal that a lane has just read publishes.

        False says nothing.
        """
        ordered = np.zeros(len(epochs), bool)
        if len(epochs) >= _MANY_QUESTIONS:
            for number in self._signals.usable[instr]:
                ordered |= self._releases.plainly_cover(self._last_found[number, lanes], epochs)
        return ordered

    def precede(self, epochs: Array, acquired: Array) -> Array:
        """Which of these earlier accesses happen before their own node of `acquired`."""
        ordered = np.zeros(len(epochs), bool)
        asked = np.flatnonzero(acquired)
        if not len(asked):
            return ordered
        blocks, threads = np.divmod(epochs & WHO, OTHER_BLOCK)
        times = epochs >> WHO_BITS
        keys = acquired[asked] * OTHER_BLOCK**2 + blocks[asked]
        by_key = np.argsort(keys, kind="stable")
        for group in np.split(asked[by_key], firsts(keys[by_key])[1:]):
            node = int(acquired[group[0]])
            block = int(blocks[group[0]])
            for release in self.releases_before(node, block, int(times[group].min())):
                covered = release.covers(threads[group], times[group])
                ordered[group[covered]] = True
                group = group[~covered]
                if not len(group):
                    break
        return ordered

    def releases_before(self, node: int, block: int, since: int) -> Iterator[Release]:
        """A block's releases, from some time on, that happen before a node."""
        for each in self._releases.nodes(block, since, node):
            if self._graph.follows(node, each):
                yield self._releases[each]

    # Accesses to the buffers that hold signals

    def accessed(self, event: AccessEvent, time: int) -> None:
        instr = event.instr
        scopes = [BLOCK]
        if event.buffer.space is Space.GM:
            scopes = [GRID, BLOCK] if self._has_block_fences else [GRID]
        for scope in scopes:
            flags = self._flags_in(event.buffer, scope)
            found = flags.nodes[event.place.array].astype(np.int64)
            if isinstance(instr, nodes.Store):
                self._store(event, time, scope, flags)
            elif isinstance(instr, nodes.Atomic):
                self._atomic(event, time, scope, flags, found)
            if comparison := self._signals.comparisons.get(instr):
                self._untested[comparison].append(_Read(event, scope, found))
            elif instr in self._signals.number:
                self._acquire(_Read(event, scope, found))

    def relay(self, slot: int, buffer: Buffer, place: int, is_write: bool) -> None:
        """Scalar tests a flag in UB, or raises one. What it raises passes on all that it tested."""
        flags = self._flags_in(buffer, BLOCK)
        acquired = self._scalars[slot]
        if not is_write:
            self._scalars[slot] = self._graph.join(acquired, int(flags.nodes[place]))
            return
        node = np.array([self._graph.node(acquired)])
        flags.restrict(node, self._residents.block[[slot]])
        flags.replace(np.array([place]), node)

    def _flags_in(self, buffer: Buffer, scope: int) -> Flags:
        if (buffer, scope) not in self._flags:
            self._flags[buffer, scope] = Flags(len(buffer.data))
        return self._flags[buffer, scope]

    def _have_something_to_publish(self, event: AccessEvent, scope: int, warps: Array) -> Array:
        distinct, place = np.unique(warps, return_inverse=True)
        fenced = self._fences.have_run(scope, distinct, self._started[distinct // self._warps])
        return np.asarray(fenced | (self.acquired(event.instr, distinct, scope) != NOTHING))[place]

    def _blocks_of(self, lanes: Array) -> Array:
        return np.asarray(self._residents.block[lanes // (self._warps * WARP)])

    def _release(
        self, event: AccessEvent, time: int, scope: int, lanes: Array, queues: Array, heads: Array
    ) -> Array:
        """Returns a node for each lane. `queues` and `heads` are as in `ReleaseGraph.releases`."""
        warps, rows = np.unique(lanes // WARP, return_inverse=True)
        made = self._graph.releases(queues, heads, self.acquired(event.instr, warps, scope)[rows])
        who = self._blocks_of(lanes) * OTHER_BLOCK + lanes % (self._warps * WARP)
        width = WARP if isinstance(event.instr, nodes.Store) else 1
        own = self._fences.own(scope, lanes)
        fenced = self._fences.of(scope, warps)
        who = who.astype(np.int32)
        rows = rows.astype(np.int32)
        self._releases.add(ReleaseBatch(time, int(made[0]), who, width, own, rows, fenced))
        return made

    def _store(self, event: AccessEvent, time: int, scope: int, flags: Flags) -> None:
        """A warp's stores are one release. One that leaves the value as it was releases nothing."""
        places = event.place.array
        warps = event.mask.lanes // WARP
        chosen = np.flatnonzero(_differs(event.found, event.memory[event.index]))
        flags.replace(places[chosen])
        if event.instr not in self._signals.flags:
            return
        chosen = chosen[self._have_something_to_publish(event, scope, warps[chosen])]
        if not len(chosen):
            return
        distinct, place = np.unique(warps[chosen], return_inverse=True)
        queues = np.arange(len(distinct))
        heads = np.full(len(distinct), NOTHING)
        made = self._release(event, time, scope, distinct * WARP, queues, heads)
        if scope == BLOCK:
            flags.restrict(made, self._blocks_of(distinct * WARP))
        flags.replace(places[chosen], made[place])

    def _atomic(
        self, event: AccessEvent, time: int, scope: int, flags: Flags, found: Array
    ) -> None:
        """The lanes at one address take turns.

        Each one's `found` becomes the node before its own.
        """
        instr = event.instr
        turns = event.order
        assert isinstance(instr, nodes.Atomic) and turns is not None
        turns = turns[np.argsort(event.place.array[turns], kind="stable")]
        places = event.place.array[turns]
        lanes = event.mask.lanes[turns]
        old = event.found[turns]
        starts = firsts(places)
        ends = np.append(starts[1:], len(turns)) - 1
        addresses = np.arange(len(starts)).repeat(ends - starts + 1)
        new = np.roll(old, -1)
        new[ends] = event.memory[event.index[turns[ends]]]
        matters = (found[turns] != NOTHING) | (instr in self._signals.number)
        matters |= self._have_something_to_publish(event, scope, lanes // WARP)
        matters = np.logical_or.reduceat(matters, starts)[addresses]
        chosen = np.flatnonzero(_differs(old, new) & matters)
        if not len(chosen):
            return
        places = places[chosen]
        lanes = lanes[chosen]
        made = self._release(event, time, scope, lanes, *self._queues(scope, flags, places, lanes))
        if scope == BLOCK:
            flags.restrict(made, self._blocks_of(lanes), places)
        if old.dtype.kind in "iu" and instr.op not in (AtomicOp.CAS, AtomicOp.EXCH):
            for step in zip(*(e.tolist() for e in (places, old[chosen], new[chosen], made))):
                flags.count(*step)
        else:
            last = np.append(firsts(places)[1:], len(places)) - 1
            flags.replace(places[last], made[last])
        # Numbers grow, so a lane finds the largest of the earlier turns at its address.
        previous = np.zeros(len(turns) + 1, np.int64)
        previous[chosen + 1] = made
        previous[starts] = NOTHING
        found[turns] = np.maximum(found[turns], running_maximum(previous[:-1], addresses))

    def _queues(self, scope: int, flags: Flags, places: Array, lanes: Array) -> tuple[Array, Array]:
        """The atomics at one address form a queue, or within blocks one for each block."""
        blocks = self._blocks_of(lanes)
        keys = places if scope == GRID else places * OTHER_BLOCK**2 + blocks
        _, first, queues = np.unique(keys, return_index=True, return_inverse=True)
        heads = flags.nodes[places[first]].astype(np.int64)
        if scope == BLOCK:
            given = places[first].tolist(), blocks[first].tolist(), heads.tolist()
            heads[:] = list(map(flags.within_block, *given))
        return queues, heads

    def compared(self, instr: nodes.Compute, strand: Strand) -> None:
        """A counter that is past its limit proves only that it has reached the limit."""
        for read in self._untested.pop(instr, ()):
            event = read.event
            found = read.found
            counters = self._flags[event.buffer, read.scope].counters
            places = event.place.array
            seen, limits = (event.mask.each(plain(strand.value(arg))) for arg in instr.args)
            if instr.args[0] is not event.instr.results[0]:
                seen, limits = limits, seen
            compare = function_of(instr.op, (event.instr.type,) * 2, BOOL, None)
            at_limit = compare(limits, limits) == event.mask.each(strand.value(instr.results[0]))
            lanes = np.flatnonzero(found != NOTHING) if counters else found[:0]
            lanes = lanes[np.argsort(places[lanes], kind="stable")]
            for own in np.split(lanes, firsts(places[lanes])[1:]) if len(lanes) else ():
                if counter := counters.get(int(places[own[0]])):
                    given = limits[own].astype(np.float64), seen[own].astype(np.float64)
                    found[own] = np.minimum(found[own], counter.earliest(*given, at_limit[own]))
            self._acquire(read)

    def _acquire(self, read: _Read) -> None:
        event, scope, found = read
        lanes = event.mask.lanes
        number = self._signals.number[event.instr]
        chosen = np.flatnonzero(found)
        if not len(chosen):
            return
        if scope == BLOCK:
            within_block = cache(self._flags[event.buffer, BLOCK].within_block)
            given = event.place.array, self._blocks_of(lanes), found
            found[chosen] = list(map(within_block, *(each[chosen].tolist() for each in given)))
        self._last_found[number, lanes[chosen]] = found[chosen]
        held = self._acquired[:2, number]
        were_equal = np.array_equal(held[GRID], held[BLOCK])
        self._graph.acquire(held[BLOCK], lanes // WARP, found)
        if scope == GRID and were_equal:
            held[GRID] = held[BLOCK]
        elif scope == GRID:
            self._graph.acquire(held[GRID], lanes // WARP, found)


def _differs(a: Array, b: Array) -> Array:
    raw = f"V{a.itemsize}"
    return np.asarray(np.ascontiguousarray(a).view(raw) != np.ascontiguousarray(b).view(raw))
