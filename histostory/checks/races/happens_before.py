"""Happens-before through release and acquire, between warps as between blocks, in UB and GM.

A thread *releases* when it changes a signal, which is a flag or a counter. That publishes the
accesses that its fences cover, and all that it has acquired. A thread *acquires* when it reads a
signal. In place of a vector clock, each warp and each signal holds a node of the release graph.

    block 0                         block 1
    data = 42;                      if (atomic_add(&flag, 0) == 1)     acquires node 1
    threadfence();                      x = data;                      node 1 covers the store
    atomic_exch(&flag, 1);  node 1  y = data;                          does not depend on the test

An acquire is weaker here than in a textbook detector, so that no verdict rests on our schedule:

- It counts only for the accesses that depend on the read. So `y = data` is a race even if block 0
  ran first, and a warp holds a separate node for each read of a signal (`Signals.read_numbers`).
- It gives only what the test of the value proves: see `after_comparison`, and flags.py.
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
from histostory.checks.races.shadow import ID_BITS, ID_MASK, IDS_PER_BLOCK
from histostory.ir import nodes
from histostory.ir.evaluate import function_of
from histostory.ir.opcodes import AtomicOp, Space
from histostory.ir.signals import Signals
from histostory.ir.types import BOOL, WARP, Array, group_starts
from histostory.simt.affine import dense
from histostory.simt.events import AccessEvent, Strand
from histostory.simt.lanes import Mask, Residents
from histostory.simt.memory import Buffer

# For each read, a warp holds a node in each scope. In BLOCK it is all that the warp has acquired,
# and in GRID what it may pass on to other blocks. Where readers must fence, two more scopes hold
# what it had acquired at its last grid-wide fence, and at its last fence of any kind.
AT_GRID_FENCE = 2
AT_ANY_FENCE = 3
_FAST_PATH_EPOCHS = 16  # with fewer than this, `directly_precede` is not worth trying
_BLOCK_LIMIT = 1 << 22  # above any block's number, so that `x * _BLOCK_LIMIT + block` is a key


class _SignalRead(NamedTuple):
    event: AccessEvent
    scope: int
    observed: Array  # the signal's node, as each active lane has read it


class HappensBefore:
    """Tracks releases and acquires, and answers whether they order an epoch before an access."""

    def __init__(
        self,
        residents: Residents,
        signals: Signals,
        fences: Fences,
        signal_buffers: set[Buffer],
        readers_fence: bool,
    ) -> None:
        self._residents = residents
        self._signals = signals
        self._fences = fences
        self._warps = residents.geometry.warps
        self.signal_buffers = signal_buffers
        self._graph = ReleaseGraph()
        self._releases = Releases()
        warps = residents.slots * self._warps
        scopes = 4 if readers_fence else 2
        self._acquired = np.zeros((scopes, signals.count, warps), np.int64)  # by scope, read, warp
        self._last_observed = np.zeros((signals.count, warps * WARP), np.int32)  # by read and lane
        self._start_times = np.zeros(residents.slots, np.int64)
        self._scalars = [NOTHING] * residents.slots  # what each core's Scalar unit has acquired
        self._flags: dict[tuple[Buffer, int], Flags] = {}  # by buffer and scope
        # These reads acquire only once their comparison, which is the key, has run.
        self._untested: dict[nodes.Instr, list[_SignalRead]] = defaultdict(list)
        self._has_block_fences = not all(fence.across_blocks for fence in signals.fences)

    def start(self, slots: Array, time: int) -> None:
        count = self._residents.slots
        self._acquired.reshape(-1, count, self._warps)[:, slots] = NOTHING
        self._last_observed.reshape(-1, count, self._warps * WARP)[:, slots] = NOTHING
        self._start_times[slots] = time
        for slot in slots.tolist():
            self._scalars[slot] = NOTHING

    def fence(self, mask: Mask, across_blocks: bool) -> None:
        """A fence copies what its warps have acquired into the scopes that it stands for."""
        warps = np.flatnonzero(mask.lanes_per_warp)
        scopes = (GRID, AT_GRID_FENCE, AT_ANY_FENCE) if across_blocks else (AT_ANY_FENCE,)
        for scope in scopes:
            if scope < len(self._acquired):
                self._acquired[scope][:, warps] = self._acquired[BLOCK][:, warps]

    def barrier(self, arrived: Array) -> None:
        """Each warp acquires what the other warps of its block have acquired."""
        for acquired in self._acquired.reshape(-1, self._residents.slots, self._warps):
            warps_differ = (acquired != acquired[:, :1]).any(1)
            slots = np.flatnonzero(arrived & warps_differ)
            if len(slots):
                joins = np.zeros(len(slots), np.int64)
                owners = np.arange(len(slots)).repeat(self._warps)
                self._graph.acquire(joins, owners, acquired[slots].ravel())
                acquired[slots] = joins[:, None]

    # Queries

    def acquired(self, instr: nodes.Instr | None, warps: Array, scope: int = BLOCK) -> Array:
        """Returns each warp's join over the reads that `instr` depends on, or for None over all."""
        numbers = self._signals.deciding_reads[instr] if instr else range(self._signals.count)
        rows = (self._acquired[scope, number, warps] for number in numbers)
        return reduce(self._graph.join_each, rows, np.zeros(len(warps), np.int64))

    def directly_precede(self, epochs: Array, instr: nodes.Instr, lanes: Array) -> Array:
        """Returns which epochs are published by the very release that their lane has just read.

        This is a fast path for `precede`, so False proves nothing.
        """
        ordered = np.zeros(len(epochs), bool)
        if len(epochs) >= _FAST_PATH_EPOCHS:
            for number in self._signals.deciding_reads[instr]:
                ordered |= self._releases.directly_cover(self._last_observed[number, lanes], epochs)
        return ordered

    def precede(self, epochs: Array, acquired: Array) -> Array:
        """Returns for each epoch whether it happens before the matching node of `acquired`."""
        ordered = np.zeros(len(epochs), bool)
        candidates = np.flatnonzero(acquired)
        if not len(candidates):
            return ordered
        blocks, threads = np.divmod(epochs & ID_MASK, IDS_PER_BLOCK)
        times = epochs >> ID_BITS
        # The epochs with the same node and the same block share one search.
        keys = acquired[candidates] * _BLOCK_LIMIT + blocks[candidates]
        by_key = np.argsort(keys, kind="stable")
        for group in np.split(candidates[by_key], group_starts(keys[by_key])[1:]):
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
        """Yields a block's releases, from the time `since` on, that happen before a node."""
        for each in self._releases.nodes_of(block, since, node):
            if self._graph.follows(node, each):
                yield self._releases[each]

    # Accesses to the buffers that hold signals

    def after_access(self, event: AccessEvent, time: int) -> None:
        """Releases if the access has changed a signal, and acquires if it has read one."""
        instr = event.instr
        scopes = [BLOCK]
        if event.buffer.space is Space.GM:
            scopes = [GRID, BLOCK] if self._has_block_fences else [GRID]
        for scope in scopes:
            flags = self._flags_in(event.buffer, scope)
            observed = flags.nodes[event.place.array].astype(np.int64)
            if isinstance(instr, nodes.Store):
                self._release_by_store(event, time, scope, flags)
            elif isinstance(instr, nodes.Atomic):
                self._release_by_atomic(event, time, scope, flags, observed)
            if comparison := self._signals.comparisons.get(instr):
                self._untested[comparison].append(_SignalRead(event, scope, observed))
            elif instr in self._signals.read_numbers:
                self._acquire(_SignalRead(event, scope, observed))

    def relay(self, slot: int, buffer: Buffer, place: int, is_write: bool) -> None:
        """Scalar acquires when it tests a flag in UB, and releases all that when it sets one."""
        flags = self._flags_in(buffer, BLOCK)
        acquired = self._scalars[slot]
        if not is_write:
            self._scalars[slot] = self._graph.join(acquired, int(flags.nodes[place]))
            return
        node = np.array([self._graph.add_node(acquired)])
        flags.restrict_to_blocks(node, self._residents.block[[slot]])
        flags.overwrite(np.array([place]), node)

    def _flags_in(self, buffer: Buffer, scope: int) -> Flags:
        if (buffer, scope) not in self._flags:
            self._flags[buffer, scope] = Flags(len(buffer.data))
        return self._flags[buffer, scope]

    def _blocks_of(self, lanes: Array) -> Array:
        return np.asarray(self._residents.block[lanes // (self._warps * WARP)])

    # Release

    def _have_something_to_publish(self, event: AccessEvent, scope: int, warps: Array) -> Array:
        distinct, inverse = np.unique(warps, return_inverse=True)
        start_times = self._start_times[distinct // self._warps]
        has_fenced = self._fences.have_fenced_since(scope, distinct, start_times)
        has_acquired = self.acquired(event.instr, distinct, scope) != NOTHING
        return np.asarray(has_fenced | has_acquired)[inverse]

    def _release(
        self, event: AccessEvent, time: int, scope: int, lanes: Array, queues: Array, heads: Array
    ) -> Array:
        """Returns a new node for each lane. `ReleaseGraph.add_releases` explains the queues."""
        warps, rows = np.unique(lanes // WARP, return_inverse=True)
        acquired = self.acquired(event.instr, warps, scope)[rows]
        released = self._graph.add_releases(queues, heads, acquired)
        thread_ids = self._blocks_of(lanes) * IDS_PER_BLOCK + lanes % (self._warps * WARP)
        batch = ReleaseBatch(
            time=time,
            first_node=int(released[0]),
            thread_ids=thread_ids.astype(np.int32),
            width=WARP if isinstance(event.instr, nodes.Store) else 1,
            last_fences=self._fences.last_fence(scope, lanes),
            rows=rows.astype(np.int32),
            fences=self._fences.snapshot(scope, warps),
        )
        self._releases.add(batch)
        return released

    def _release_by_store(self, event: AccessEvent, time: int, scope: int, flags: Flags) -> None:
        """A warp's stores are one release. One that leaves the value as it was releases nothing."""
        places = event.place.array
        warps = event.mask.lanes // WARP
        chosen = np.flatnonzero(_bits_differ(event.old_values, event.memory[event.index]))
        flags.overwrite(places[chosen])
        if event.instr not in self._signals.flags:
            return
        chosen = chosen[self._have_something_to_publish(event, scope, warps[chosen])]
        if not len(chosen):
            return
        distinct, inverse = np.unique(warps[chosen], return_inverse=True)
        queues = np.arange(len(distinct))
        heads = np.full(len(distinct), NOTHING)
        released = self._release(event, time, scope, distinct * WARP, queues, heads)
        if scope == BLOCK:
            flags.restrict_to_blocks(released, self._blocks_of(distinct * WARP))
        flags.overwrite(places[chosen], released[inverse])

    def _release_by_atomic(
        self, event: AccessEvent, time: int, scope: int, flags: Flags, observed: Array
    ) -> None:
        """The lanes at one address take turns, and each that changes the value releases.

        A lane's entry in `observed` becomes the last release before its own turn.
        """
        instr = event.instr
        turns = event.order
        assert isinstance(instr, nodes.Atomic) and turns is not None
        # Sort the lanes by address and then by turn, and find the value that each one left.
        turns = turns[np.argsort(event.place.array[turns], kind="stable")]
        places = event.place.array[turns]
        lanes = event.mask.lanes[turns]
        old = event.old_values[turns]
        starts = group_starts(places)
        ends = np.append(starts[1:], len(turns)) - 1
        addresses = np.arange(len(starts)).repeat(ends - starts + 1)
        new = np.roll(old, -1)
        new[ends] = event.memory[event.index[turns[ends]]]
        # An address matters if it has a release, is read as a signal, or some lane publishes there.
        matters = (observed[turns] != NOTHING) | (instr in self._signals.read_numbers)
        matters |= self._have_something_to_publish(event, scope, lanes // WARP)
        matters = np.logical_or.reduceat(matters, starts)[addresses]
        chosen = np.flatnonzero(_bits_differ(old, new) & matters)
        if not len(chosen):
            return
        places = places[chosen]
        lanes = lanes[chosen]
        queues, heads = self._queues(scope, flags, places, lanes)
        released = self._release(event, time, scope, lanes, queues, heads)
        if scope == BLOCK:
            flags.restrict_to_blocks(released, self._blocks_of(lanes), places)
        if old.dtype.kind in "iu" and instr.op not in (AtomicOp.CAS, AtomicOp.EXCH):
            columns = places, old[chosen], new[chosen], released
            for step in zip(*(each.tolist() for each in columns)):
                flags.step_counter(*step)
        else:
            last = np.append(group_starts(places)[1:], len(places)) - 1
            flags.overwrite(places[last], released[last])
        # Nodes are numbered in order, so the last release before a turn is the largest so far.
        previous = np.zeros(len(turns) + 1, np.int64)
        previous[chosen + 1] = released
        previous[starts] = NOTHING
        observed[turns] = np.maximum(observed[turns], running_maximum(previous[:-1], addresses))

    def _queues(self, scope: int, flags: Flags, places: Array, lanes: Array) -> tuple[Array, Array]:
        """Returns each lane's queue, and each queue's head.

        The atomics at one address form a queue. In the scope BLOCK, each block has its own there.
        """
        blocks = self._blocks_of(lanes)
        keys = places if scope == GRID else places * _BLOCK_LIMIT + blocks
        _, first, queues = np.unique(keys, return_index=True, return_inverse=True)
        heads = flags.nodes[places[first]].astype(np.int64)
        if scope == BLOCK:
            columns = places[first].tolist(), blocks[first].tolist(), heads.tolist()
            heads[:] = list(map(flags.node_for_block, *columns))
        return queues, heads

    # Acquire

    def after_comparison(self, instr: nodes.Compute, strand: Strand) -> None:
        """Acquires for the reads that were compared, as far as the outcome proves.

        A counter that is past its limit proves only that it has reached the limit.
        """
        for read in self._untested.pop(instr, ()):
            event, scope, observed = read
            counters = self._flags[event.buffer, scope].counters
            places = event.place.array
            values, limits = (event.mask.pick_array(dense(strand.value(arg))) for arg in instr.args)
            if instr.args[0] is not event.instr.results[0]:
                values, limits = limits, values
            compare = function_of(instr.op, (event.instr.type,) * 2, BOOL, None)
            outcomes = event.mask.pick_array(strand.value(instr.results[0]))
            same_at_limit = compare(limits, limits) == outcomes
            if counters and observed.any():
                lanes = np.flatnonzero(observed != NOTHING)
                lanes = lanes[np.argsort(places[lanes], kind="stable")]
                for group in np.split(lanes, group_starts(places[lanes])[1:]):
                    if counter := counters.get(int(places[group[0]])):
                        proven = counter.proven(limits[group], values[group], same_at_limit[group])
                        observed[group] = np.minimum(observed[group], proven)
            self._acquire(read)

    def _acquire(self, read: _SignalRead) -> None:
        event, scope, observed = read
        lanes = event.mask.lanes
        number = self._signals.read_numbers[event.instr]
        chosen = np.flatnonzero(observed)
        if not len(chosen):
            return
        if scope == BLOCK:
            node_for_block = cache(self._flags[event.buffer, BLOCK].node_for_block)
            columns = event.place.array, self._blocks_of(lanes), observed
            observed[chosen] = list(map(node_for_block, *(e[chosen].tolist() for e in columns)))
        self._last_observed[number, lanes[chosen]] = observed[chosen]
        in_grid = self._acquired[GRID, number]
        in_block = self._acquired[BLOCK, number]
        were_equal = np.array_equal(in_grid, in_block)
        self._graph.acquire(in_block, lanes // WARP, observed)
        if scope == GRID and were_equal:
            in_grid[:] = in_block
        elif scope == GRID:
            self._graph.acquire(in_grid, lanes // WARP, observed)


def _bits_differ(a: Array, b: Array) -> Array:
    raw = f"V{a.itemsize}"
    return np.asarray(np.ascontiguousarray(a).view(raw) != np.ascontiguousarray(b).view(raw))
