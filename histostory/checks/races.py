"""The race check. Its verdict does not depend on the lock-step order."""

from array import array
from functools import cached_property
from typing import Any

import numpy as np

from histostory.checks.shadow import OTHER_BLOCK, OTHER_WARP, THREAD_BITS, WHO, WHO_BITS, Shadow
from histostory.checks.tickets import Tickets
from histostory.errors import KernelError
from histostory.ir import nodes
from histostory.ir.opcodes import Space
from histostory.ir.types import Array
from histostory.simt.events import Access, Observer, verb_of
from histostory.simt.lanes import Group, Mask, Residents
from histostory.simt.memory import Buffer

# "overwritten" are the writes whose value is no longer the cell's.
_CONFLICTS = {
    "read": ("write", "atomic"),
    "write": ("read", "atomic", "write", "overwritten"),
    "atomic": ("write", "read"),
}
_ATOMIC = "if threads update one element, use an atomic such as asc.atomic_add(a[i], v)"


class _Touch:
    """An access cell by cell. Its arrays have a position for each cell of each active lane."""

    def __init__(self, event: Access, shadow: Shadow, threads: Array) -> None:
        self.event, self.shadow = event, shadow
        self.cells = shadow.cells(event.index, event.step, event.instr.type.size)
        self.parts = event.instr.type.size // shadow.cell
        self.lanes = self._each(event.mask.lanes)
        self.threads = self._each(event.mask.pick(threads))

    def _each(self, values: Array) -> Array:
        return values if self.parts == 1 else values.repeat(self.parts)

    def _in_cells(self, values: Array) -> Array:
        size = self.shadow.cell
        return np.ascontiguousarray(values).view(f"{'u' if size in (1, 2, 4, 8) else 'V'}{size}")

    @cached_property
    def stored(self) -> Array:
        return self._in_cells(np.broadcast_to(self.event.value, len(self.event.index)))

    @cached_property
    def changes(self) -> Any:
        return self._in_cells(self.event.memory[self.event.index]) != self.stored

    def element(self, position: int) -> str:
        return self.event.buffer.part_at(
            int(self.cells[position]) * self.shadow.cell, self.shadow.cell
        )


class RaceCheck(Observer):
    def __init__(self, residents: Residents, has_fences: bool) -> None:
        self._residents, self._fences = residents, has_fences
        self._shadows: dict[Buffer, Shadow] = {}
        self._tickets = Tickets(residents)
        self._sites: dict[nodes.Instr, int] = {}
        self._history = array("I", [0])  # the site of the event at each time

    def _tick(self, instr: nodes.Instr) -> int:
        self._history.append(self._sites.setdefault(instr, len(self._sites)))
        return len(self._history) - 1

    def start(self, slots: Array) -> None:
        self._group: Group | None = None
        self._barriers = np.zeros(len(slots), np.int64)  # the time of each block's last
        self._all_passed = 0
        self._shadows = {b: shadow for b, shadow in self._shadows.items() if b.space is Space.GM}
        self._tickets.start(len(slots))

    def barrier(self, instr: nodes.Instr, mask: Mask) -> None:
        arrived = mask.threads_per_slot[: len(self._barriers)] > 0
        self._barriers[arrived] = self._tick(instr)
        self._all_passed = int(self._barriers.min())
        self._tickets.barrier(arrived)
        for buffer, shadow in self._shadows.items():
            for stamps in shadow.kinds.values():
                if buffer.space is Space.UB and stamps.latest < self._all_passed:
                    stamps.discard_pending()

    def fence(self, instr: nodes.Fence, mask: Mask) -> None:
        if instr.across_blocks:
            self._tickets.fence(mask, self._tick(instr), self._barriers)

    def access(self, event: Access) -> None:
        buffer, kind, group = event.buffer, event.verb, event.mask.group
        if not buffer.may_change or buffer.space is Space.LOCAL:
            return
        if group is not self._group:
            self._group, self._slot = group, group.slot
            self._who: Array = (self._residents.block[group.slot] << THREAD_BITS) + group.thread
        in_ub = buffer.space is Space.UB
        if buffer not in self._shadows:
            self._shadows[buffer] = Shadow(buffer, event.step, self._fences)
        shadow, time = self._shadows[buffer], self._tick(event.instr)
        touch = _Touch(event, shadow, self._who)
        live = [k for k, s in shadow.kinds.items() if not in_ub or s.latest > self._all_passed]
        for other in _CONFLICTS[kind]:
            if other in live:
                # Stores of one value are harmless.
                chosen = touch.changes.nonzero()[0] if other == kind else slice(None)
                for positions, earlier in shadow.kinds[other].earlier(touch.cells, chosen):
                    self._check_order(touch, positions, earlier)
        if kind == "write":
            self._store(touch, time, live)
            return
        shadow.of(kind).note(touch.cells, touch.threads, time)
        if kind == "atomic" and not in_ub:
            self._tickets.take(event, event.mask.pick(self._who) + (time << WHO_BITS))

    def _last_barrier(self, lanes: Array) -> Array:
        return self._barriers.take(self._slot[lanes])

    def _check_order(self, touch: _Touch, positions: Array | slice, earlier: Array) -> None:
        threads = touch.threads[positions]
        distance = (earlier ^ threads) & WHO
        racing = (distance >= OTHER_WARP) & (earlier != 0)
        if not racing.any():
            return
        barriers = self._last_barrier(touch.lanes[positions])
        racing &= (distance >= OTHER_BLOCK) | (earlier >> WHO_BITS > barriers)
        if len(far := np.flatnonzero(racing & (distance >= OTHER_BLOCK))):
            racing[far] = ~self._tickets.orders(earlier[far], threads[far], barriers[far])
        if racing.any():
            position = np.arange(len(touch.cells))[positions][racing.argmax()]
            raise self._race(touch, position, int(earlier[racing.argmax()]))

    def _store(self, touch: _Touch, time: int, live: list[str]) -> None:
        """Record it, and judge the lanes that store to one cell."""
        shadow, cells, stamps = touch.shadow, touch.cells, touch.threads + (time << WHO_BITS)
        writes = shadow.of("write")
        if "write" in live:
            changed = cells[touch.changes]
            if len(changed := changed[writes.last[changed] != 0]):
                shadow.of("overwritten").record(changed, writes.last[changed])
                shadow.of("overwritten").latest = time
        writes.latest, kept = time, writes.record(cells, stamps)
        if not len(losers := np.flatnonzero(kept != stamps)):
            return
        if touch.event.value.ndim or touch.parts > 1:
            winners = np.searchsorted(stamps, kept[losers])
            winners += cells[losers] - cells[winners]
            if (differ := touch.stored[losers] != touch.stored[winners]).any():
                position = losers[differ.argmax()]
                raise self._race(touch, position, int(kept[position]), "write different values to")
        if "read" in live:
            read = shadow.kinds["read"].last[cells[losers]]
            lost = read >> WHO_BITS > self._last_barrier(touch.lanes[losers])
            lost &= (read ^ stamps[losers]) & WHO < OTHER_WARP
            # A lone reader matters only if it is one of the storing threads.
            stores = (read & WHO == touch.threads[losers]) | ((read ^ kept[losers]) & WHO == 0)
            if (lost := lost & (stores | shadow.kinds["read"].several[cells[losers]])).any():
                position = losers[lost.argmax()]
                raise self._race(touch, position, int(kept[position]), "lose an update of")

    def _race(self, touch: _Touch, position: int, stamp: int, together: str = "") -> KernelError:
        """`together` is what two lanes of this one store do, if the race is between them."""
        instr, other = touch.event.instr, list(self._sites)[self._history[stamp >> WHO_BITS]]
        element, here = touch.element(position), int(touch.lanes[position])
        there = self._residents.geometry.name(*divmod(stamp & WHO, OTHER_BLOCK))
        same_line = instr.where == other.where
        if together:
            summary, remedy = f"two threads {together} {element} in one instruction", _ATOMIC
        elif (stamp ^ int(self._who[here])) & WHO >= OTHER_BLOCK:
            summary = f"two blocks touch {element}, and nothing orders them"
            remedy = "give each block its own elements, or hand over with a second launch, or "
            remedy += "with asc.threadfence() and then an atomic ticket"
        else:
            summary = f"two warps touch {element} with no barrier between them"
            remedy = "put asc.syncthreads() between the two"
        if same_line and not together and {type(instr), type(other)} == {nodes.Load, nodes.Store}:
            remedy = f"{_ATOMIC}; otherwise {remedy}"
        elif {type(instr), type(other)} == {
            nodes.Load,
            nodes.Atomic,
        } and not touch.event.buffer.pitch:
            remedy += "; to read while atomics change it, use asc.atomic_add(a[i], 0)"
        notes = [
            f"  {verb_of(instr)} by {touch.event.mask.group.name(here)}",
            str(other.where),
            f"  {verb_of(other)} by {there}",
        ]
        return KernelError("race", summary, instr.where, notes, remedy)
