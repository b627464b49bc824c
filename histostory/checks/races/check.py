"""Compares each access of threads with the earlier ones in shadow memory."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from histostory.checks.races import reports
from histostory.checks.races.arms import Arms, EntryTimes
from histostory.checks.races.fences import BLOCK, CachedLines, Fences
from histostory.checks.races.happens_before import AT_ANY_FENCE, AT_GRID_FENCE, HappensBefore
from histostory.checks.races.shadow import (
    OTHER_BLOCK,
    OTHER_WARP,
    THREAD_BITS,
    WHO,
    WHO_BITS,
    CellAccess,
    Shadow,
)
from histostory.checks.races.warps import LaneCheck, Syncs
from histostory.chips.architecture import Architecture
from histostory.errors import KernelError, KernelWarning
from histostory.ir import nodes
from histostory.ir.dependence import Dependence
from histostory.ir.opcodes import Space
from histostory.ir.signals import Role, Signals, is_coherent
from histostory.ir.types import WARP, Array
from histostory.simt.affine import plain
from histostory.simt.events import AccessEvent, Listener, Observer, Strand
from histostory.simt.lanes import Group, Mask, Residents
from histostory.simt.memory import Buffer

_OVERWRITTEN = "overwritten"  # the writes whose value is no longer the cell's
_UPDATE = "update"  # a thread's read and then its write, as in `a[i] += 1`, which need one epoch
_CONFLICTS: dict[Role, tuple[object, ...]] = {
    Role.READ: (Role.WRITE, _UPDATE, Role.ATOMIC, Role.LOCK),
    Role.WRITE: (Role.READ, Role.ATOMIC, Role.WRITE, _UPDATE, _OVERWRITTEN, Role.TEST, Role.LOCK),
    Role.ATOMIC: (Role.WRITE, _UPDATE, Role.READ),
    Role.LOCK: (Role.WRITE, _UPDATE, Role.READ),
    Role.TEST: (Role.WRITE, _UPDATE),
    Role.POLL: (),
}
_SIGNALS = Role.TEST, Role.LOCK  # which are meant to meet a store that raises a flag


class RaceCheck(Observer):
    def __init__(
        self,
        residents: Residents,
        code: tuple[Dependence, Signals, Arms, set[nodes.Instr]],
        signal_buffers: set[Buffer],
        architecture: Architecture,
        warnings: list[KernelWarning],
    ) -> None:
        self._graph, self._signals, self._arms, self._harmless = code
        self._residents = residents
        self._warnings = warnings
        self._cluster = residents.geometry.cluster
        self._clock = reports.Clock()
        self._shadows: dict[Buffer, Shadow] = {}
        self._entries = EntryTimes(residents.slots * residents.geometry.warps)
        self._fences = Fences(residents) if self._signals.fences else None
        self._syncs = Syncs(residents) if architecture.has_independent_lanes else None
        ordering = self._syncs or self._fences
        self._lanes = LaneCheck(self._clock, self._arms, self._entries, ordering, warnings)
        self._lines = CachedLines(residents, architecture.sector_bytes)
        self._readers_fence = architecture.readers_fence
        self._order: HappensBefore | None = None
        if self._fences and signal_buffers:
            self._order = HappensBefore(
                residents, self._signals, self._fences, signal_buffers, self._readers_fence
            )
        # The time of each block's last barrier, and of its last with the whole cluster.
        self._barriers = np.zeros(residents.slots, np.int64)
        self._cluster_barriers = np.zeros(residents.slots, np.int64)
        self._is_running = np.zeros(residents.slots, bool)
        self._is_relaxed = False
        # Signals and clusters order some warps and not others, so no access can stand for another.
        self._keeps_all = bool(self._order) or self._cluster > 1
        self._horizons: Array | None = None

    def now(self) -> int:
        return self._clock.tick(None)

    def set_horizons(self, horizons: Mapping[int, Array], is_total: bool) -> None:
        """For some slots, the time up to which each block's accesses are over, as after a SyncAll.

        With `is_total`, every access so far is over for all that are still to come.
        """
        if self._horizons is None:
            shape = self._residents.slots, self._residents.geometry.blocks
            self._horizons = np.zeros(shape, np.int64)
        for slot, times in horizons.items():
            self._horizons[slot] = times
        if is_total:
            self._shadows.clear()
            self._lines.empty(np.arange(self._residents.slots), self.now())

    def relay(self, slot: int, buffer: Buffer, place: int, is_write: bool) -> None:
        """Scalar may carry a signal from some threads to others."""
        if self._order:
            self._order.relay(slot, buffer, place, is_write)

    def listen_to(self, buffers: set[Buffer]) -> None:
        """These hold signals too, which only Scalar may read."""
        if self._order:
            self._order.buffers |= buffers

    def start(self, slots: Array) -> None:
        self._group: Group | None = None
        if not self._is_running.any():
            self._shadows = {b: each for b, each in self._shadows.items() if b.space is Space.GM}
            for shadow in self._shadows.values():
                for epochs in shadow.kinds.values():
                    epochs.settle()  # a pending access keeps all of its blocks' values alive
        self._is_running[slots] = True
        time = self.now()
        self._pass(slots, time, True)
        self._lines.empty(slots, time)
        if self._horizons is not None:
            self._horizons[slots] = 0
        if self._order:
            self._order.start(slots, time)

    def finish(self, slots: Array) -> None:
        self._is_running[slots] = False

    def relax(self) -> None:
        self._is_relaxed = True

    def _pass(self, slots: Array, time: int, across_cluster: bool) -> None:
        self._barriers[slots] = time
        if across_cluster or self._cluster == 1:
            self._cluster_barriers[slots] = time
        self._all_passed = int(self._cluster_barriers[self._is_running].min())

    def barrier(self, instr: nodes.Instr, mask: Mask) -> None:
        arrived = mask.threads_per_slot > 0
        self._pass(arrived, self._clock.tick(instr), nodes.is_cluster_barrier(instr))
        if self._fences:
            self._fences.barrier(arrived)
        if self._order:
            self._order.barrier(arrived)
        for buffer, shadow in self._shadows.items():
            for epochs in shadow.kinds.values():
                if buffer.space is Space.UB and epochs.latest < self._all_passed:
                    epochs.discard_pending()

    def fence(self, instr: nodes.Fence, strand: Strand) -> None:
        assert self._fences
        mask = strand.mask
        time = self._clock.tick(instr)
        self._fences.fence(mask, instr.across_blocks, time, self._barriers)
        if self._syncs and instr.args:
            self._syncs.note(mask, mask.each(plain(strand.value(instr.args[0]))), time)
        if self._order:
            self._order.fence(mask, instr.across_blocks)

    def invalidate(self, instr: nodes.Invalidate, event: AccessEvent) -> None:
        if self._order and instr.entire:
            self._lines.empty(event.mask.threads_per_slot > 0, self._clock.tick(instr))
        elif self._order:
            self._lines.drop(event)

    def watches(self, instr: nodes.Instr) -> bool:
        return instr in self._arms.timed or bool(
            self._order and instr in self._signals.comparisons.values()
        )

    def enter(self, region: nodes.Region, strand: Strand) -> None:
        self._entries.enter(region, strand.mask, self._clock.tick(region))

    def computed(self, instr: nodes.Compute | nodes.Warp, strand: Strand) -> None:
        assert self._order and isinstance(instr, nodes.Compute)
        self._order.compared(instr, strand)

    def on_access(self, instr: nodes.Access, buffer: Buffer) -> Listener | None:
        if buffer.space is Space.UB and instr in self._harmless and not self._keeps_all:
            return None
        return self.access if buffer.may_change and buffer.space is not Space.LOCAL else None

    def access(self, event: AccessEvent) -> None:
        instr = event.instr
        buffer = event.buffer
        group = event.mask.group
        if not buffer.may_change or buffer.space is Space.LOCAL or self._is_relaxed:
            return
        if group is not self._group:
            self._group, self._slot = group, group.slot
            self._who: Array = (self._residents.block[group.slot] << THREAD_BITS) + group.thread
        if (shadow := self._shadows.get(buffer)) is None:
            shadow = self._shadows[buffer] = Shadow(buffer, event.step, self._keeps_all)
        shadow.admit(event.step)
        time = self._clock.tick(instr)
        role = self._signals.roles[instr]
        in_ub = buffer.space is Space.UB
        live = [k for k, s in shadow.kinds.items() if not in_ub or s.latest > self._all_passed]
        access = CellAccess(event, shadow, self._who)
        if self._order:
            if (buffer.stand_in or buffer) in self._order.buffers:
                event.then = partial(self._order.accessed, time=time)
            if role is Role.READ and not (in_ub or is_coherent(instr) or self._readers_fence):
                acquired = self._acquired(instr, event.mask.lanes)
                access.cached = self._lines.load(event, time, acquired)
        is_update = role is Role.WRITE and not in_ub and self._is_update(access)
        for other in _CONFLICTS[role]:
            if other in live and not (other in _SIGNALS and instr in self._signals.flags_for_all):
                # Stores of one value are harmless.
                chosen = access.changes.nonzero()[0] if other is role else slice(None)
                for positions, earlier in shadow.kinds[other].earlier(access.cells, chosen):
                    self._check_order(access, positions, earlier, other)
        if is_update:
            shadow.of(_UPDATE).record(access.cells, access.threads + (time << WHO_BITS), True)
        elif role is Role.WRITE:
            self._store(access, time, live)
        elif role is Role.POLL:
            self._poll(access, live)
        else:
            shadow.of(role).note(access, time)

    def _is_update(self, store: CellAccess) -> bool:
        """If so, the read is taken back.

        That halves the shadow of an array that changes in place.
        """
        reads = store.shadow.kinds.get(Role.READ)
        is_plain = not self._keeps_all and store.event.instr not in self._signals.flags
        return bool(reads and is_plain and store.is_distinct and reads.take_back(store))

    def _last_barrier(self, lanes: Array) -> Array:
        return self._barriers.take(self._slot[lanes])

    def _acquired(self, instr: nodes.Instr | None, lanes: Array, scope: int = BLOCK) -> Array:
        assert self._order and self._group
        warps, place = np.unique(lanes // WARP, return_inverse=True)
        return self._order.acquired(instr, self._group.warps[warps], scope).take(place)

    def _check_order(
        self, access: CellAccess, chosen: Array | slice, earlier: Array, kind: object
    ) -> None:
        """`earlier` has an epoch of that kind of access, or 0, for each of the chosen positions."""
        if not np.count_nonzero(earlier):
            return
        distance = (earlier ^ access.threads[chosen]) & WHO
        suspects = np.flatnonzero((distance != 0) & (earlier != 0))
        if not len(suspects):
            return
        instr = access.event.instr
        positions = np.arange(len(access.cells))[chosen][suspects]
        earlier = earlier[suspects]
        distance = distance[suspects]
        racing = ~self._are_behind_a_barrier(access, positions, earlier, distance)
        if racing.any() and (kind in _SIGNALS or self._signals.roles[instr] in _SIGNALS):
            racing &= ~self._where(earlier, partial(self._signals.are_partners, instr))
        if self._order and racing.any():
            racing[racing] = ~self._are_released(access, positions[racing], earlier[racing])
        if isinstance(instr, nodes.Store) and racing.any():
            racing &= ~self._are_replaced(access, positions, earlier)
        apart = np.flatnonzero(racing & (distance >= OTHER_WARP))
        if len(apart):
            raise self._race(access, positions[apart[0]], int(earlier[apart[0]]))
        if racing.any():
            self._lanes.check(access, positions[racing], earlier[racing])

    def _where(self, epochs: Array, test: Any) -> Array:
        """For which epochs a test of their instruction holds."""
        times, place = np.unique(epochs >> WHO_BITS, return_inverse=True)
        return np.asarray(np.array([test(self._clock.site(time)) for time in times])[place])

    def _are_behind_a_barrier(
        self, access: CellAccess, positions: Array, earlier: Array, distance: Array
    ) -> Array:
        lanes = access.lanes[positions]
        times = earlier >> WHO_BITS
        unordered = times > self._last_barrier(lanes)
        in_gm = access.event.buffer.space is Space.GM
        if self._cluster > 1:
            in_cluster = self._share_a_cluster(earlier, self._who[lanes])
            is_recent = times > self._cluster_barriers[self._slot[lanes]]
            unordered |= (distance >= OTHER_BLOCK) & np.where(in_cluster, is_recent, in_gm)
        elif in_gm:
            unordered |= distance >= OTHER_BLOCK
        if self._horizons is not None:
            unordered &= times > self._horizons[self._slot[lanes], (earlier & WHO) >> THREAD_BITS]
        return ~unordered

    def _are_released(self, access: CellAccess, positions: Array, earlier: Array) -> Array:
        """Which of the earlier accesses a signal orders before this one."""
        assert self._order
        instr = access.event.instr
        lanes = access.lanes[positions]
        ordered = self._order.plainly_precede(earlier, instr, access.event.mask.group.lane[lanes])
        rest = np.flatnonzero(~ordered)
        ordered[rest] = self._order.precede(earlier[rest], self._acquired(instr, lanes[rest]))
        if isinstance(instr, nodes.Load) and not is_coherent(instr):
            distance = (earlier ^ access.threads[positions]) & WHO
            far = ordered & (distance >= OTHER_BLOCK)
            if access.cached:
                self._require_fresh(access, positions[far], earlier[far])
            elif self._readers_fence:
                near = ordered & ~far & (distance >= OTHER_WARP)
                self._require_fence(access, positions[far], earlier[far], AT_GRID_FENCE)
                self._require_fence(access, positions[near], earlier[near], AT_ANY_FENCE)
        return ordered

    def _are_replaced(self, access: CellAccess, positions: Array, earlier: Array) -> Array:
        """Which are stores whose own thread now stores there again, so that they cannot be last."""
        are_stores = self._where(earlier, lambda instr: isinstance(instr, nodes.Store))
        cells = access.cells.astype(np.int64) << WHO_BITS
        again = np.isin(cells[positions] | earlier & WHO, cells | access.threads & WHO)
        return np.asarray(are_stores & again)

    def _share_a_cluster(self, a: Any, b: Any) -> Any:
        threads = OTHER_BLOCK * self._cluster
        return (a & WHO) // threads == (b & WHO) // threads

    def _require_fresh(self, access: CellAccess, positions: Array, writes: Array) -> None:
        """These writes come before this load. They must also come before its line's first."""
        assert self._order and access.cached
        loaded, then = (each[positions // access.parts] for each in access.cached)
        is_older = then != self._acquired(access.event.instr, access.lanes[positions])
        stale = is_older & ~self._order.precede(writes, then * is_older)
        if stale.any():
            position = positions[stale][0]
            epoch = int(writes[stale][0])
            since = self._clock.site(loaded[stale][0])
            summary = f"{access.element(position)} may be stale: another block wrote it, and this "
            summary += f"one has had its line in the data cache since {since.where.place}"
            raise self._clock.fault(access, position, epoch, summary, reports.FROM_L2)

    def _require_fence(
        self, access: CellAccess, positions: Array, writes: Array, scope: int
    ) -> None:
        """A signal orders these writes before this plain load, but only once the reader has fenced.

        A block's threads share their cache, so within a block that is only a warning.
        """
        assert self._order
        instr = access.event.instr
        lanes = access.lanes[positions]
        then = self._acquired(instr, lanes, scope)
        is_older = then != self._acquired(instr, lanes)
        early = is_older & ~self._order.precede(writes, then * is_older)
        if not early.any():
            return
        position = positions[early][0]
        epoch = int(writes[early][0])
        if scope == AT_GRID_FENCE:
            summary = f"{access.element(position)} may be stale: another block wrote it, and no "
            summary += "fence stands between the signal and this plain load"
            remedy = f"{reports.READERS_FENCE.format('asc.threadfence()')}, or {reports.FROM_L2}"
            raise self._clock.fault(access, position, epoch, summary, remedy)
        message = (
            f"this plain load of `{access.event.buffer.name}` relies on another warp's signal; "
        )
        message += reports.READERS_FENCE.format("asc.threadfence_block()")
        if (warning := KernelWarning("race", message, instr.where)) not in self._warnings:
            self._warnings.append(warning)

    def _poll(self, access: CellAccess, live: list[object]) -> None:
        for role in {Role.WRITE, Role.ATOMIC, Role.LOCK}.intersection(live):
            for _, earlier in access.shadow.kinds[role].earlier(access.cells, slice(None), False):
                times = earlier >> WHO_BITS
                distance = (earlier ^ access.threads) & WHO
                near = (distance != 0) & (distance < OTHER_WARP)
                near &= times > self._last_barrier(access.lanes)
                self._lanes.poll(access, access.lanes[near], times[near])

    def _store(self, access: CellAccess, time: int, live: list[object]) -> None:
        """Records it, and judges the lanes that store to one cell."""
        shadow = access.shadow
        cells = access.cells
        epochs = access.threads + (time << WHO_BITS)
        writes = shadow.of(Role.WRITE)
        changed = cells[:0]
        if Role.WRITE in live:
            changed = cells[access.changes]
            replaced = changed[writes.last[changed] != 0]
            if len(replaced):
                old = writes.last[replaced]
                overwritten = shadow.of(_OVERWRITTEN)
                if self._order:  # all before this store is in order, and can be forgotten
                    overwritten.forget(replaced, 0)
                    writes.forget(replaced, time)
                overwritten.record(replaced, old)
                overwritten.latest = time
        writes.latest = time
        kept = writes.record(cells, epochs, access.is_distinct)
        if kept is not epochs and len(losers := np.flatnonzero(kept != epochs)):
            self._check_together(access, epochs, kept, losers, Role.READ in live)
        for role in {Role.READ, Role.ATOMIC}.intersection(live) if self._order else ():
            shadow.kinds[role].forget(changed, time)

    def _check_together(
        self, access: CellAccess, epochs: Array, kept: Array, losers: Array, was_read: bool
    ) -> None:
        """The `losers` have stored to the same cells as other lanes, whose epochs are `kept`."""
        cells = access.cells
        deed = "write different values to"
        remedy = reports.ONE_WRITER
        faulty = np.zeros(len(losers), bool)
        if access.event.value.ndim or access.parts > 1:
            winners = np.searchsorted(epochs, kept[losers])
            winners += cells[losers] - cells[winners]
            faulty = access.stored[losers] != access.stored[winners]
        if was_read and not faulty.any():
            deed = "lose an update of"
            remedy = reports.ATOMIC
            reads = access.shadow.kinds[Role.READ]
            read = reads.last[cells[losers]]
            faulty = read >> WHO_BITS > self._last_barrier(access.lanes[losers])
            faulty &= (read ^ epochs[losers]) & WHO < OTHER_WARP
            # A lone reader matters only if it is one of the storing threads.
            stores = (read & WHO == access.threads[losers]) | ((read ^ kept[losers]) & WHO == 0)
            faulty &= stores | reads.are_shared(cells[losers])
        if not faulty.any():
            return
        position = losers[faulty.argmax()]
        distance = (epochs[position] ^ kept[position]) & WHO
        summary = f"two threads {deed} {access.element(position)} in one instruction"
        if distance >= OTHER_WARP:
            who = "blocks" if distance >= OTHER_BLOCK else "warps"
            summary = f"two {who} {deed} {access.element(position)}, and nothing orders them"
        raise self._clock.fault(access, position, int(kept[position]), summary, remedy)

    def _race(self, access: CellAccess, position: int, epoch: int) -> KernelError:
        instr = access.event.instr
        time = epoch >> WHO_BITS
        lanes = access.lanes[position:][:1]
        block, thread = divmod(epoch & WHO, OTHER_BLOCK)
        is_far = block != self._who[lanes[0]] >> THREAD_BITS
        releases = []
        is_untested = False
        if self._order:
            acquired = int(self._acquired(instr, lanes)[0])
            releases = list(self._order.releases_before(acquired, block, time))
            is_untested = self._order.precede(np.array([epoch]), self._acquired(None, lanes))[0]
        later = range(time, releases[-1].time if releases else time)
        barrier = next((t for t in later if isinstance(self._clock.site(t), nodes.Barrier)), 0)
        space = access.event.buffer.space
        other = self._clock.site(time)
        pair = reports.RacingPair(
            other, instr, is_far, space, thread, releases, is_untested, barrier
        )
        element = access.element(position)
        remedy = reports.remedy(pair, self._graph, self._signals)
        summary = f"two warps touch {element} with no barrier between them"
        if is_far:
            summary = f"two blocks touch {element}, and nothing orders them"
            if self._share_a_cluster(epoch, self._who[lanes[0]]):
                remedy = "put hopper.cluster_sync() between the two, or use atomics for both"
        return self._clock.fault(access, position, epoch, summary, remedy)
