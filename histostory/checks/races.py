"""The race check. Its verdict does not depend on the lock-step order."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from histostory.checks import remedies
from histostory.checks.arms import Arms, Entries
from histostory.checks.fences import Fences
from histostory.checks.history import History
from histostory.checks.lanes import LaneCheck, Syncs
from histostory.checks.order import Order
from histostory.checks.shadow import OTHER_BLOCK, OTHER_WARP, THREAD_BITS, WHO, WHO_BITS, Shadow
from histostory.checks.stale import CachedLines
from histostory.checks.touch import Touch
from histostory.chips.architecture import Architecture
from histostory.errors import KernelError, KernelWarning
from histostory.ir import nodes
from histostory.ir.dependence import Dependence
from histostory.ir.opcodes import Space
from histostory.ir.signals import Role, Signals, is_coherent
from histostory.ir.types import WARP, Array
from histostory.simt.affine import plain
from histostory.simt.events import Access, Listener, Observer, Strand
from histostory.simt.lanes import Group, Mask, Residents
from histostory.simt.memory import Buffer

_OVERWRITTEN = "overwritten"  # the writes whose value is no longer the cell's
_CONFLICTS: dict[Role, tuple[object, ...]] = {
    Role.READ: (Role.WRITE, Role.ATOMIC, Role.LOCK),
    Role.WRITE: (Role.READ, Role.ATOMIC, Role.WRITE, _OVERWRITTEN, Role.TEST, Role.LOCK),
    Role.ATOMIC: (Role.WRITE, Role.READ),
    Role.LOCK: (Role.WRITE, Role.READ),
    Role.TEST: (Role.WRITE,),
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
        self._residents, (self._graph, self._signals, self._arms, self._harmless) = residents, code
        self._history, self._cluster = History(), residents.geometry.cluster
        self._tick, self._site, self._fault = (
            self._history.tick,
            self._history.site,
            self._history.fault,
        )
        self._shadows: dict[Buffer, Shadow] = {}
        self._entries = Entries(residents.slots * residents.geometry.warps)
        self._fences = Fences(residents) if self._signals.fences else None
        self._syncs = Syncs(residents) if architecture.has_independent_lanes else None
        ordering = self._syncs or self._fences
        self._lanes = LaneCheck(self._history, self._arms, self._entries, ordering, warnings)
        self._order, self._lines = None, CachedLines(residents, architecture.sector_bytes)
        if self._fences and signal_buffers:
            self._order = Order(residents, self._signals, self._fences, signal_buffers)
        # The time of each block's last barrier, and of its last with the whole cluster.
        self._barriers, self._gatherings = np.zeros((2, residents.slots), np.int64)
        self._is_running = np.zeros(residents.slots, bool)
        self._is_relaxed, self._fence_empties_cache = False, architecture.fence_empties_cache
        # Signals and clusters order some warps and not others, so no access can stand for another.
        self._keeps_all = bool(self._order) or self._cluster > 1
        self._horizons: Array | None = None

    def now(self) -> int:
        return self._tick(None)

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
                for stamps in shadow.kinds.values():
                    stamps.settle()  # a pending access keeps all of its blocks' values alive
        self._is_running[slots] = True
        self._pass(slots, time := self._tick(None), True)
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
            self._gatherings[slots] = time
        self._all_passed = int(self._gatherings[self._is_running].min())

    def barrier(self, instr: nodes.Instr, mask: Mask) -> None:
        arrived = mask.threads_per_slot > 0
        self._pass(arrived, self._tick(instr), nodes.is_cluster_barrier(instr))
        if self._fences:
            self._fences.barrier(arrived)
        if self._order:
            self._order.barrier(arrived)
        for buffer, shadow in self._shadows.items():
            for stamps in shadow.kinds.values():
                if buffer.space is Space.UB and stamps.latest < self._all_passed:
                    stamps.discard_pending()

    def fence(self, instr: nodes.Fence, strand: Strand) -> None:
        assert self._fences
        mask, time = strand.mask, self._tick(instr)
        self._fences.fence(mask, instr.across_blocks, time, self._barriers)
        if self._syncs and instr.args:
            self._syncs.note(mask, mask.each(plain(strand.value(instr.args[0]))), time)
        if self._order and instr.across_blocks:
            self._order.fence(mask)
            if self._fence_empties_cache:
                self._lines.empty(mask.threads_per_slot > 0, time)

    def invalidate(self, instr: nodes.Invalidate, event: Access) -> None:
        if self._order and instr.entire:
            self._lines.empty(event.mask.threads_per_slot > 0, self._tick(instr))
        elif self._order:
            self._lines.drop(event)

    def watches(self, instr: nodes.Instr) -> bool:
        return instr in self._arms.timed or bool(
            self._order and instr in self._signals.comparisons.values()
        )

    def enter(self, region: nodes.Region, strand: Strand) -> None:
        self._entries.enter(region, strand.mask, self._tick(region))

    def computed(self, instr: nodes.Compute | nodes.Warp, strand: Strand) -> None:
        assert self._order and isinstance(instr, nodes.Compute)
        self._order.compared(instr, strand)

    def on_access(self, instr: nodes.Access, buffer: Buffer) -> Listener | None:
        if buffer.space is Space.UB and instr in self._harmless and not self._keeps_all:
            return None
        return self.access if buffer.may_change and buffer.space is not Space.LOCAL else None

    def access(self, event: Access) -> None:
        buffer, group = event.buffer, event.mask.group
        if not buffer.may_change or buffer.space is Space.LOCAL or self._is_relaxed:
            return
        if group is not self._group:
            self._group, self._slot = group, group.slot
            self._who: Array = (self._residents.block[group.slot] << THREAD_BITS) + group.thread
        if (shadow := self._shadows.get(buffer)) is None:
            shadow = self._shadows[buffer] = Shadow(buffer, event.step, self._keeps_all)
        shadow.admit(event.step)
        time, role = self._tick(event.instr), self._signals.roles[event.instr]
        in_ub = buffer.space is Space.UB
        live = [k for k, s in shadow.kinds.items() if not in_ub or s.latest > self._all_passed]
        touch = Touch(event, shadow, self._who)
        if order := self._order:
            if (buffer.stand_in or buffer) in order.buffers:
                event.then = lambda: order.accessed(event, time)
            if role is Role.READ and not in_ub and not is_coherent(event.instr):
                touch.cached = self._lines.load(
                    event, time, self._known(event.instr, event.mask.lanes)
                )
        for other in _CONFLICTS[role]:
            if other in live and not (other in _SIGNALS and event.instr in self._signals.flags):
                # Stores of one value are harmless.
                chosen = touch.changes.nonzero()[0] if other is role else slice(None)
                for positions, earlier in shadow.kinds[other].earlier(touch.cells, chosen):
                    self._check_order(touch, positions, earlier)
        if role is Role.WRITE:
            self._store(touch, time, live)
        elif role is Role.POLL:
            self._poll(touch, live)
        else:
            shadow.of(role).note(touch, time)

    def _last_barrier(self, lanes: Array) -> Array:
        return self._barriers.take(self._slot[lanes])

    def _known(self, instr: nodes.Instr | None, lanes: Array) -> Array:
        assert self._order and self._group
        return self._order.known(instr, self._group.warps).take(lanes // WARP)

    def _check_order(self, touch: Touch, chosen: Array | slice, earlier: Array) -> None:
        if not np.count_nonzero(earlier):
            return
        distance = (earlier ^ touch.threads[chosen]) & WHO
        if not len(suspects := np.flatnonzero((distance != 0) & (earlier != 0))):
            return
        instr, positions = touch.event.instr, np.arange(len(touch.cells))[chosen][suspects]
        earlier, distance, lanes = earlier[suspects], distance[suspects], touch.lanes[positions]
        racing = earlier >> WHO_BITS > self._last_barrier(lanes)
        in_gm = touch.event.buffer.space is Space.GM
        if self._cluster > 1:
            is_mate = self._are_mates(earlier, self._who[lanes])
            unmet = earlier >> WHO_BITS > self._gatherings[self._slot[lanes]]
            racing |= (distance >= OTHER_BLOCK) & np.where(is_mate, unmet, in_gm)
        elif in_gm:
            racing |= distance >= OTHER_BLOCK
        if self._horizons is not None:
            blocks = (earlier & WHO) >> THREAD_BITS
            racing &= earlier >> WHO_BITS > self._horizons[self._slot[lanes], blocks]
        if self._signals.roles[instr] in _SIGNALS and racing.any():
            times, place = np.unique(earlier >> WHO_BITS, return_inverse=True)
            racing &= np.array([self._site(time) not in self._signals.flags for time in times])[
                place
            ]
        if self._order and racing.any():
            ordered = self._order.precedes(earlier, known := self._known(instr, lanes) * racing)
            if touch.cached:
                far = ordered & (distance >= OTHER_BLOCK)
                self._check_freshness(touch, positions[far], earlier[far], known[far])
            racing &= ~ordered
        if isinstance(instr, nodes.Store) and racing.any():
            racing &= ~self._are_replaced(touch, positions, earlier)
        if len(apart := np.flatnonzero(racing & (distance >= OTHER_WARP))):
            raise self._race(touch, positions[apart[0]], int(earlier[apart[0]]))
        if racing.any():
            self._lanes.check(touch, positions[racing], earlier[racing])

    def _are_replaced(self, touch: Touch, positions: Array, earlier: Array) -> Array:
        """Which are stores whose own thread now stores there again, so that they cannot be last."""
        times, place = np.unique(earlier >> WHO_BITS, return_inverse=True)
        are_stores = np.array([isinstance(self._site(each), nodes.Store) for each in times])
        cells = touch.cells.astype(np.int64) << WHO_BITS
        again = np.isin(cells[positions] | earlier & WHO, cells | touch.threads & WHO)
        return np.asarray(are_stores[place] & again)

    def _are_mates(self, a: Any, b: Any) -> Any:
        """Whether two stamps are of one cluster."""
        return (a & WHO) // OTHER_BLOCK // self._cluster == (
            b & WHO
        ) // OTHER_BLOCK // self._cluster

    def _check_freshness(self, touch: Touch, positions: Array, writes: Array, known: Array) -> None:
        """These writes come before this load. They must also come before its line's first."""
        assert self._order and touch.cached
        loaded, then = (each[positions // touch.parts] for each in touch.cached)
        stale = (then != known) & ~self._order.precedes(writes, then * (then != known))
        if stale.any():
            position, stamp = positions[stale][0], int(writes[stale][0])
            since = self._site(loaded[stale][0])
            summary = f"{touch.element(position)} may be stale: another block wrote it, and this "
            summary += f"one has had its line in the data cache since {since.where.place}"
            raise self._fault(touch, position, stamp, summary, remedies.FROM_L2)

    def _poll(self, touch: Touch, live: list[object]) -> None:
        for role in {Role.WRITE, Role.ATOMIC, Role.LOCK}.intersection(live):
            for _, earlier in touch.shadow.kinds[role].earlier(touch.cells, slice(None), False):
                times, distance = earlier >> WHO_BITS, (earlier ^ touch.threads) & WHO
                near = (distance != 0) & (distance < OTHER_WARP)
                near &= times > self._last_barrier(touch.lanes)
                self._lanes.poll(touch, touch.lanes[near], times[near])

    def _store(self, touch: Touch, time: int, live: list[object]) -> None:
        """Record it, and judge the lanes that store to one cell."""
        shadow, cells, stamps = touch.shadow, touch.cells, touch.threads + (time << WHO_BITS)
        writes, changed = shadow.of(Role.WRITE), cells[:0]
        if Role.WRITE in live:
            changed = cells[touch.changes]
            if len(replaced := changed[writes.last[changed] != 0]):
                old, overwritten = writes.last[replaced], shadow.of(_OVERWRITTEN)
                if self._order:  # all before this store is in order, and can be forgotten
                    overwritten.forget(replaced, 0)
                    writes.forget(replaced, time)
                overwritten.record(replaced, old)
                overwritten.latest = time
        writes.latest, kept = time, writes.record(cells, stamps, touch.is_distinct)
        if kept is not stamps and len(losers := np.flatnonzero(kept != stamps)):
            self._check_together(touch, stamps, kept, losers, Role.READ in live)
        for role in {Role.READ, Role.ATOMIC}.intersection(live) if self._order else ():
            shadow.kinds[role].forget(changed, time)

    def _check_together(
        self, touch: Touch, stamps: Array, kept: Array, losers: Array, was_read: bool
    ) -> None:
        cells, deed, remedy = touch.cells, "write different values to", remedies.ONE_WRITER
        faulty = np.zeros(len(losers), bool)
        if touch.event.value.ndim or touch.parts > 1:
            winners = np.searchsorted(stamps, kept[losers])
            faulty = touch.stored[losers] != touch.stored[winners + cells[losers] - cells[winners]]
        if was_read and not faulty.any():
            reads, deed = touch.shadow.kinds[Role.READ], "lose an update of"
            read, remedy = reads.last[cells[losers]], remedies.ATOMIC
            faulty = read >> WHO_BITS > self._last_barrier(touch.lanes[losers])
            faulty &= (read ^ stamps[losers]) & WHO < OTHER_WARP
            # A lone reader matters only if it is one of the storing threads.
            stores = (read & WHO == touch.threads[losers]) | ((read ^ kept[losers]) & WHO == 0)
            faulty &= stores | reads.are_shared(cells[losers])
        if faulty.any():
            position = losers[faulty.argmax()]
            summary = f"two threads {deed} {touch.element(position)} in one instruction"
            raise self._fault(touch, position, int(kept[position]), summary, remedy)

    def _race(self, touch: Touch, position: int, stamp: int) -> KernelError:
        instr, time, lanes = touch.event.instr, stamp >> WHO_BITS, touch.lanes[position:][:1]
        (block, thread), element = divmod(stamp & WHO, OTHER_BLOCK), touch.element(position)
        is_far, heard, is_luck = block != self._who[lanes[0]] >> THREAD_BITS, [], False
        if self._order:
            heard = list(self._order.heard(int(self._known(instr, lanes)[0]), block, time))
            is_luck = self._order.precedes(np.array([stamp]), self._known(None, lanes))[0]
        later = range(time, heard[-1].time if heard else time)
        barrier = next((t for t in later if isinstance(self._site(t), nodes.Barrier)), 0)
        space, other = touch.event.buffer.space, self._site(time)
        pair = remedies.Pair(other, instr, is_far, space, thread, heard, is_luck, barrier)
        summary = f"two warps touch {element} with no barrier between them"
        remedy = remedies.remedy(pair, self._graph, self._signals)
        if is_far:
            summary = f"two blocks touch {element}, and nothing orders them"
            if self._are_mates(stamp, self._who[lanes[0]]):
                remedy = "put hopper.cluster_sync() between the two, or use atomics for both"
        return self._fault(touch, position, stamp, summary, remedy)
