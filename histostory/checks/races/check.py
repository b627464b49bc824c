"""Compares each access of threads with the conflicting epochs in shadow memory, and records it.

`RaceCheck.access` finds the epochs. `_check_order` then drops those that happen before the access,
by the cheapest rule first: the same thread, a barrier, a release and an acquire. An epoch that is
left is a race if it is another warp's, and goes to warps.py if it is another lane's.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from histostory.checks.races import reports
from histostory.checks.races.arms import Arms, EntryTimes
from histostory.checks.races.fences import BLOCK, CachedLines, Fences
from histostory.checks.races.happens_before import AT_ANY_FENCE, AT_GRID_FENCE, HappensBefore
from histostory.checks.races.release_graph import NOTHING
from histostory.checks.races.shadow import (
    ID_BITS,
    ID_MASK,
    IDS_PER_BLOCK,
    OTHER_BLOCK,
    OTHER_WARP,
    THREAD_BITS,
    CellAccess,
    Shadow,
)
from histostory.checks.races.warps import LaneCheck, SyncwarpTimes
from histostory.chips.architecture import Architecture
from histostory.errors import KernelError, KernelWarning
from histostory.ir import nodes
from histostory.ir.dependence import Dependence
from histostory.ir.opcodes import Space
from histostory.ir.signals import Role, Signals, is_coherent
from histostory.ir.types import WARP, Array
from histostory.simt.affine import dense
from histostory.simt.events import AccessEvent, Listener, Observer, Strand
from histostory.simt.lanes import Group, Mask, Residents
from histostory.simt.memory import Buffer

# Shadow memory has a kind of epoch for each role, and these two more.
_OVERWRITTEN = "overwritten"  # a write whose value is no longer in the cell
_UPDATE = "update"  # a thread's read and then its write, as in `a[i] += 1`, which share one epoch
# For the role of an access, these are the kinds of earlier epoch that it may race with.
_CONFLICTS: dict[Role, tuple[object, ...]] = {
    Role.READ: (Role.WRITE, _UPDATE, Role.ATOMIC, Role.LOCK),
    Role.WRITE: (Role.READ, Role.ATOMIC, Role.WRITE, _UPDATE, _OVERWRITTEN, Role.TEST, Role.LOCK),
    Role.ATOMIC: (Role.WRITE, _UPDATE, Role.READ),
    Role.LOCK: (Role.WRITE, _UPDATE, Role.READ),
    Role.TEST: (Role.WRITE, _UPDATE),
    Role.POLL: (),
}
_SIGNAL_READS = Role.TEST, Role.LOCK  # these are meant to run beside a store that sets their flag


class RaceCheck(Observer):
    def __init__(
        self,
        residents: Residents,
        code: tuple[Dependence, Signals, Arms, set[nodes.Instr]],
        signal_buffers: set[Buffer],
        architecture: Architecture,
        warnings: list[KernelWarning],
    ) -> None:
        # The last has the accesses to UB that barriers isolate, and that need no check.
        self._graph, self._signals, self._arms, self._harmless = code
        self._residents = residents
        self._warnings = warnings
        self._cluster = residents.geometry.cluster
        self._clock = reports.Clock()
        self._shadows: dict[Buffer, Shadow] = {}
        self._entries = EntryTimes(residents.slots * residents.geometry.warps)
        self._fences = Fences(residents) if self._signals.fences else None
        self._syncwarps = SyncwarpTimes(residents) if architecture.has_independent_lanes else None
        lane_order = self._syncwarps or self._fences
        self._lane_check = LaneCheck(self._clock, self._arms, self._entries, lane_order, warnings)
        self._cache = CachedLines(residents, architecture.sector_bytes)
        self._readers_fence = architecture.readers_fence
        # Only a kernel with both fences and signals can release and acquire.
        self._order: HappensBefore | None = None
        if self._fences and signal_buffers:
            self._order = HappensBefore(
                residents, self._signals, self._fences, signal_buffers, self._readers_fence
            )
        # The time of each block's last barrier, and of its last with the whole cluster.
        self._barriers = np.zeros(residents.slots, np.int64)
        self._cluster_barriers = np.zeros(residents.slots, np.int64)
        self._is_running = np.zeros(residents.slots, bool)
        self._is_speculative = False
        # Signals and clusters order some warps and not others, so every warp's epochs are kept.
        self._keeps_all = bool(self._order) or self._cluster > 1
        self._horizons: Array | None = None  # by slot and block: see `set_horizons`

    # Calls from the block-level machine

    def now(self) -> int:
        return self._clock.tick(None)

    def set_horizons(self, horizons: Mapping[int, Array], is_total: bool) -> None:
        """Gives some slots a vector clock, with a time for each block, as after a SyncAll.

        A block's accesses up to its time happen before all that the slot does from here on. With
        `is_total`, every access so far happens before all that are still to come.
        """
        if self._horizons is None:
            shape = self._residents.slots, self._residents.geometry.blocks
            self._horizons = np.zeros(shape, np.int64)
        for slot, times in horizons.items():
            self._horizons[slot] = times
        if is_total:
            self._shadows.clear()
            self._cache.invalidate_all(np.arange(self._residents.slots), self.now())

    def relay(self, slot: int, buffer: Buffer, place: int, is_write: bool) -> None:
        """Scalar reads or writes a flag, and so may carry a signal from some threads to others."""
        if self._order:
            self._order.relay(slot, buffer, place, is_write)

    def add_signal_buffers(self, buffers: set[Buffer]) -> None:
        """Adds buffers that hold signals, though perhaps only Scalar reads them."""
        if self._order:
            self._order.signal_buffers |= buffers

    # Events of the lock-step machine

    def start(self, slots: Array) -> None:
        self._group: Group | None = None
        if not self._is_running.any():
            self._shadows = {b: each for b, each in self._shadows.items() if b.space is Space.GM}
            for shadow in self._shadows.values():
                for epochs in shadow.kinds.values():
                    epochs.flush()  # a pending access keeps all of its blocks' values alive
        self._is_running[slots] = True
        time = self.now()
        self._pass_barrier(slots, time, across_cluster=True)
        self._cache.invalidate_all(slots, time)
        if self._horizons is not None:
            self._horizons[slots] = 0
        if self._order:
            self._order.start(slots, time)

    def finish(self, slots: Array) -> None:
        self._is_running[slots] = False

    def speculate(self) -> None:
        self._is_speculative = True

    def _pass_barrier(self, slots: Array, time: int, across_cluster: bool) -> None:
        self._barriers[slots] = time
        if across_cluster or self._cluster == 1:
            self._cluster_barriers[slots] = time
        # In UB, no epoch from before this time can race with an access that is still to come.
        self._oldest_barrier = int(self._cluster_barriers[self._is_running].min())

    def barrier(self, instr: nodes.Instr, mask: Mask) -> None:
        arrived = mask.threads_per_slot > 0
        self._pass_barrier(arrived, self._clock.tick(instr), nodes.is_cluster_barrier(instr))
        if self._fences:
            self._fences.barrier(arrived)
        if self._order:
            self._order.barrier(arrived)
        for buffer, shadow in self._shadows.items():
            for epochs in shadow.kinds.values():
                if buffer.space is Space.UB and epochs.latest < self._oldest_barrier:
                    epochs.discard_pending()

    def fence(self, instr: nodes.Fence, strand: Strand) -> None:
        assert self._fences
        mask = strand.mask
        time = self._clock.tick(instr)
        self._fences.fence(mask, instr.across_blocks, time, self._barriers)
        if self._syncwarps and instr.args:
            members = mask.pick_array(dense(strand.value(instr.args[0])))
            self._syncwarps.record(mask, members, time)
        if self._order:
            self._order.fence(mask, instr.across_blocks)

    def invalidate(self, instr: nodes.Invalidate, event: AccessEvent) -> None:
        if self._order and instr.entire:
            self._cache.invalidate_all(event.mask.threads_per_slot > 0, self._clock.tick(instr))
        elif self._order:
            self._cache.invalidate(event)

    def watches(self, instr: nodes.Instr) -> bool:
        if instr in self._arms.timed:
            return True
        return self._order is not None and instr in self._signals.comparisons.values()

    def enter(self, region: nodes.Region, strand: Strand) -> None:
        self._entries.enter(region, strand.mask, self._clock.tick(region))

    def computed(self, instr: nodes.Compute | nodes.Warp, strand: Strand) -> None:
        assert self._order and isinstance(instr, nodes.Compute)
        self._order.after_comparison(instr, strand)

    def on_access(self, instr: nodes.Access, buffer: Buffer) -> Listener | None:
        if buffer.space is Space.UB and instr in self._harmless and not self._keeps_all:
            return None
        return self.access if buffer.may_change and buffer.space is not Space.LOCAL else None

    def access(self, event: AccessEvent) -> None:
        instr = event.instr
        buffer = event.buffer
        group = event.mask.group
        if not buffer.may_change or buffer.space is Space.LOCAL or self._is_speculative:
            return
        if group is not self._group:
            self._group = group
            self._slot = group.slot
            self._ids: Array = (self._residents.block[group.slot] << THREAD_BITS) + group.thread
        if buffer not in self._shadows:
            self._shadows[buffer] = Shadow(buffer, event.step, self._keeps_all)
        shadow = self._shadows[buffer]
        shadow.fit_cells_to(event.step)
        time = self._clock.tick(instr)
        role = self._signals.roles[instr]
        in_ub = buffer.space is Space.UB
        # A kind of epoch is live unless a barrier has ordered all of its accesses.
        live = [k for k, e in shadow.kinds.items() if not in_ub or e.latest > self._oldest_barrier]
        access = CellAccess(event, shadow, self._ids)
        if self._order:
            if (buffer.stand_in or buffer) in self._order.signal_buffers:
                event.callback = partial(self._order.after_access, time=time)
            if role is Role.READ and not (in_ub or is_coherent(instr) or self._readers_fence):
                acquired = self._acquired_by(instr, event.mask.lanes)
                access.cached = self._cache.load(event, time, acquired)
        is_update = role is Role.WRITE and not in_ub and self._absorb_read(access)
        for kind in _CONFLICTS[role]:
            if kind not in live or (
                kind in _SIGNAL_READS and instr in self._signals.partners_of_every_signal
            ):
                continue
            # Two writes of one value are harmless, so only the cells that change are compared.
            chosen = access.changes.nonzero()[0] if kind is role else slice(None)
            for positions, earlier in shadow.kinds[kind].lookup(access.cells, chosen):
                self._check_order(access, positions, earlier, kind)
        if is_update:
            shadow.epochs_of(_UPDATE).record(access.cells, access.epochs(time), is_distinct=True)
        elif role is Role.WRITE:
            self._record_store(access, time, live)
        elif role is Role.POLL:
            self._check_poll(access, live)
        else:
            shadow.epochs_of(role).defer(access, time)

    def _absorb_read(self, store: CellAccess) -> bool:
        """Cancels the pending read if the store completes an update, and returns whether it did.

        That halves the shadow memory of an array that changes in place.
        """
        reads = store.shadow.kinds.get(Role.READ)
        if reads is None or self._keeps_all or store.event.instr in self._signals.flags:
            return False
        return store.is_distinct and reads.cancel_if_same(store)

    # Happens-before

    def _check_order(
        self, access: CellAccess, chosen: Array | slice, earlier: Array, kind: object
    ) -> None:
        """`earlier` has an epoch of that kind of access, or 0, for each of the chosen positions."""
        if not np.count_nonzero(earlier):
            return
        distance = (earlier ^ access.thread_ids[chosen]) & ID_MASK
        of_others = np.flatnonzero((distance != 0) & (earlier != 0))
        if not len(of_others):
            return
        instr = access.event.instr
        positions = np.arange(len(access.cells))[chosen][of_others]
        earlier = earlier[of_others]
        distance = distance[of_others]
        racing = ~self._ordered_by_barrier(access, positions, earlier, distance)
        if racing.any() and (kind in _SIGNAL_READS or self._signals.roles[instr] in _SIGNAL_READS):
            racing &= ~self._test_instructions(earlier, partial(self._signals.are_partners, instr))
        if self._order and racing.any():
            racing[racing] = ~self._ordered_by_signal(access, positions[racing], earlier[racing])
        if isinstance(instr, nodes.Store) and racing.any():
            racing &= ~self._are_stored_again(access, positions, earlier)
        between_warps = np.flatnonzero(racing & (distance >= OTHER_WARP))
        if len(between_warps):
            first = between_warps[0]
            raise self._race_fault(access, positions[first], int(earlier[first]))
        if racing.any():
            self._lane_check.check(access, positions[racing], earlier[racing])

    def _last_barrier(self, lanes: Array) -> Array:
        return self._barriers.take(self._slot[lanes])

    def _acquired_by(self, instr: nodes.Instr | None, lanes: Array, scope: int = BLOCK) -> Array:
        """Returns `HappensBefore.acquired` for each lane's warp."""
        assert self._order and self._group
        warps, inverse = np.unique(lanes // WARP, return_inverse=True)
        return self._order.acquired(instr, self._group.warps[warps], scope).take(inverse)

    def _test_instructions(self, epochs: Array, test: Callable[[nodes.Instr], bool]) -> Array:
        """Returns for each epoch whether the instruction that left it passes the test."""
        times, inverse = np.unique(epochs >> ID_BITS, return_inverse=True)
        return np.asarray(np.array([test(self._clock.instr_at(time)) for time in times])[inverse])

    def _share_a_cluster(self, a: Any, b: Any) -> Any:
        ids_per_cluster = IDS_PER_BLOCK * self._cluster
        return (a & ID_MASK) // ids_per_cluster == (b & ID_MASK) // ids_per_cluster

    def _ordered_by_barrier(
        self, access: CellAccess, positions: Array, earlier: Array, distance: Array
    ) -> Array:
        """Returns which epochs a barrier of the block, the cluster or all cores has ordered."""
        lanes = access.lanes[positions]
        times = earlier >> ID_BITS
        unordered = times > self._last_barrier(lanes)
        in_gm = access.event.buffer.space is Space.GM
        if self._cluster > 1:
            in_cluster = self._share_a_cluster(earlier, self._ids[lanes])
            is_recent = times > self._cluster_barriers[self._slot[lanes]]
            unordered |= (distance >= OTHER_BLOCK) & np.where(in_cluster, is_recent, in_gm)
        elif in_gm:  # in UB, another block's epoch is from one that had this slot and has ended
            unordered |= distance >= OTHER_BLOCK
        if self._horizons is not None:
            blocks = (earlier & ID_MASK) >> THREAD_BITS
            unordered &= times > self._horizons[self._slot[lanes], blocks]
        return ~unordered

    def _ordered_by_signal(self, access: CellAccess, positions: Array, earlier: Array) -> Array:
        """Returns which epochs a release and an acquire order before this access.

        A plain load may miss such a write all the same, so that is checked here too.
        """
        assert self._order
        instr = access.event.instr
        lanes = access.lanes[positions]
        ordered = self._order.directly_precede(earlier, instr, access.event.mask.group.lane[lanes])
        rest = np.flatnonzero(~ordered)
        ordered[rest] = self._order.precede(earlier[rest], self._acquired_by(instr, lanes[rest]))
        if isinstance(instr, nodes.Load) and not is_coherent(instr):
            distance = (earlier ^ access.thread_ids[positions]) & ID_MASK
            far = ordered & (distance >= OTHER_BLOCK)
            if access.cached:
                self._require_fresh(access, positions[far], earlier[far])
            elif self._readers_fence:
                near = ordered & ~far & (distance >= OTHER_WARP)
                self._require_fence(access, positions[far], earlier[far], AT_GRID_FENCE)
                self._require_fence(access, positions[near], earlier[near], AT_ANY_FENCE)
        return ordered

    def _are_stored_again(self, access: CellAccess, positions: Array, earlier: Array) -> Array:
        """Returns which epochs are stores that their own thread overwrites in this access."""
        are_stores = self._test_instructions(earlier, lambda instr: isinstance(instr, nodes.Store))
        cells = access.cells.astype(np.int64) << ID_BITS
        earlier_keys = cells[positions] | (earlier & ID_MASK)
        keys = cells | (access.thread_ids & ID_MASK)
        return np.asarray(are_stores & np.isin(earlier_keys, keys))

    # Plain loads that are ordered, but may be stale

    def _acquired_after(
        self, older: Array, access: CellAccess, positions: Array, writes: Array
    ) -> Array:
        """Returns which writes happen before this load, but not before the `older` nodes."""
        assert self._order
        differs = older != self._acquired_by(access.event.instr, access.lanes[positions])
        return np.asarray(differs & ~self._order.precede(writes, np.where(differs, older, NOTHING)))

    def _require_fresh(self, access: CellAccess, positions: Array, writes: Array) -> None:
        """These writes happen before this load. They must also happen before its line's fill."""
        assert access.cached
        filled, at_fill = (each[positions // access.cells_per_lane] for each in access.cached)
        stale = self._acquired_after(at_fill, access, positions, writes)
        if stale.any():
            position = positions[stale][0]
            epoch = int(writes[stale][0])
            since = self._clock.instr_at(filled[stale][0])
            summary = f"{access.element_name(position)} may be stale: another block wrote it, and "
            summary += f"this one has had its line in the data cache since {since.where.place}"
            raise self._clock.fault(access, position, epoch, summary, reports.FROM_L2)

    def _require_fence(
        self, access: CellAccess, positions: Array, writes: Array, scope: int
    ) -> None:
        """A signal orders these writes before this plain load, but only once the reader has fenced.

        A block's threads share their cache, so within a block that is only a warning.
        """
        instr = access.event.instr
        at_fence = self._acquired_by(instr, access.lanes[positions], scope)
        unfenced = self._acquired_after(at_fence, access, positions, writes)
        if not unfenced.any():
            return
        position = positions[unfenced][0]
        epoch = int(writes[unfenced][0])
        if scope == AT_GRID_FENCE:
            summary = f"{access.element_name(position)} may be stale: another block wrote it, and "
            summary += "no fence stands between the signal and this plain load"
            remedy = f"{reports.READERS_FENCE.format('asc.threadfence()')}, or {reports.FROM_L2}"
            raise self._clock.fault(access, position, epoch, summary, remedy)
        name = access.event.buffer.name
        message = f"this plain load of `{name}` relies on another warp's signal; "
        message += reports.READERS_FENCE.format("asc.threadfence_block()")
        warning = KernelWarning("race", message, instr.where)
        if warning not in self._warnings:
            self._warnings.append(warning)

    # Polls and stores

    def _check_poll(self, access: CellAccess, live: list[object]) -> None:
        """A poll races with nothing, but it may hang if it waits for a lane of its own warp."""
        for role in {Role.WRITE, Role.ATOMIC, Role.LOCK}.intersection(live):
            epochs = access.shadow.kinds[role]
            for _, earlier in epochs.lookup(access.cells, slice(None), with_evicted=False):
                times = earlier >> ID_BITS
                distance = (earlier ^ access.thread_ids) & ID_MASK
                near = (distance != 0) & (distance < OTHER_WARP)
                near &= times > self._last_barrier(access.lanes)
                self._lane_check.check_poll(access, access.lanes[near], times[near])

    def _record_store(self, access: CellAccess, time: int, live: list[object]) -> None:
        """Records a store, and checks those of its lanes that store to one cell."""
        shadow = access.shadow
        cells = access.cells
        epochs = access.epochs(time)
        writes = shadow.epochs_of(Role.WRITE)
        changed = cells[:0]
        if Role.WRITE in live:
            changed = cells[access.changes]
            replaced = changed[writes.last[changed] != 0]
            if len(replaced):
                old = writes.last[replaced]
                overwritten = shadow.epochs_of(_OVERWRITTEN)
                if self._order:  # the earlier writes happen before this one, which stands for them
                    overwritten.forget(replaced, 0)
                    writes.forget(replaced, time)
                overwritten.record(replaced, old)
                overwritten.latest = time
        writes.latest = time
        last = writes.record(cells, epochs, access.is_distinct)
        if last is not epochs:
            losers = np.flatnonzero(last != epochs)
            if len(losers):
                self._check_collisions(access, epochs, last, losers, Role.READ in live)
        if self._order:
            for role in {Role.READ, Role.ATOMIC}.intersection(live):
                shadow.kinds[role].forget(changed, time)

    def _check_collisions(
        self, access: CellAccess, epochs: Array, last: Array, losers: Array, was_read: bool
    ) -> None:
        """Lanes of one store may share a cell if they write one value, and have not just read it.

        `last` has each cell's new last epoch. At the positions `losers`, that is another lane's.
        """
        cells = access.cells
        action = "write different values to"
        remedy = reports.ONE_WRITER
        faulty = np.zeros(len(losers), bool)
        if access.event.value.ndim or access.cells_per_lane > 1:
            winners = np.searchsorted(epochs, last[losers])  # the winning lane's first position
            winners += cells[losers] - cells[winners]
            faulty = access.stored[losers] != access.stored[winners]
        if was_read and not faulty.any():
            action = "lose an update of"
            remedy = reports.ATOMIC
            reads = access.shadow.kinds[Role.READ]
            read = reads.last[cells[losers]]
            faulty = read >> ID_BITS > self._last_barrier(access.lanes[losers])
            faulty &= (read ^ epochs[losers]) & ID_MASK < OTHER_WARP
            # A lone reader matters only if it is one of the storing threads.
            by_loser = read & ID_MASK == access.thread_ids[losers]
            by_winner = (read ^ last[losers]) & ID_MASK == 0
            faulty &= by_loser | by_winner | reads.are_shared(cells[losers])
        if not faulty.any():
            return
        position = losers[faulty.argmax()]
        element = access.element_name(position)
        distance = (epochs[position] ^ last[position]) & ID_MASK
        summary = f"two threads {action} {element} in one instruction"
        if distance >= OTHER_WARP:
            units = "blocks" if distance >= OTHER_BLOCK else "warps"
            summary = f"two {units} {action} {element}, and nothing orders them"
        raise self._clock.fault(access, position, int(last[position]), summary, remedy)

    def _race_fault(self, access: CellAccess, position: int, epoch: int) -> KernelError:
        instr = access.event.instr
        time = epoch >> ID_BITS
        lanes = access.lanes[position : position + 1]
        block, thread = divmod(epoch & ID_MASK, IDS_PER_BLOCK)
        across_blocks = block != self._ids[lanes[0]] >> THREAD_BITS
        releases = []
        is_untested = False
        if self._order:
            acquired = int(self._acquired_by(instr, lanes)[0])
            releases = list(self._order.releases_before(acquired, block, time))
            is_untested = self._order.precede(np.array([epoch]), self._acquired_by(None, lanes))[0]
        until_release = range(time, releases[-1].time if releases else time)
        barriers = (t for t in until_release if isinstance(self._clock.instr_at(t), nodes.Barrier))
        space = access.event.buffer.space
        other = self._clock.instr_at(time)
        pair = reports.RacingPair(
            other, instr, across_blocks, space, thread, releases, is_untested, next(barriers, 0)
        )
        element = access.element_name(position)
        remedy = reports.remedy(pair, self._graph, self._signals)
        summary = f"two warps touch {element} with no barrier between them"
        if across_blocks:
            summary = f"two blocks touch {element}, and nothing orders them"
            if self._share_a_cluster(epoch, self._ids[lanes[0]]):
                remedy = "put hopper.cluster_sync() between the two, or use atomics for both"
        return self._clock.fault(access, position, epoch, summary, remedy)
