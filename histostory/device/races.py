"""The race and uninitialised-read checks. Their verdict does not depend on the lock-step order."""

from array import array

import numpy as np

from histostory.compiler import ir
from histostory.compiler.types import Array, bits
from histostory.device.events import Access, Observer
from histostory.device.faults import VERBS, who
from histostory.device.lanes import Batch, Mask
from histostory.device.memory import Buffer
from histostory.device.shadow import OTHER_BLOCK, OTHER_WARP, THREAD_BITS, WHO, WHO_BITS, Shadow
from histostory.device.tickets import Tickets
from histostory.errors import KernelError

_CONFLICTS: dict[type, tuple[type[ir.Access], ...]] = {
    ir.Load: (ir.Store, ir.Atomic),
    ir.Store: (ir.Load, ir.Atomic, ir.Store),
    ir.Atomic: (ir.Store, ir.Load),
}
_ATOMIC = "if threads update one element, use an atomic such as asc.atomic_add(a[i], v)"


class RaceCheck(Observer):
    def __init__(self) -> None:
        self._shadows: dict[Buffer, Shadow] = {}
        self._tickets = Tickets()
        self._sites: dict[ir.Instr, int] = {}
        self._history = array("I", [0])  # the site of the event at each time

    def _tick(self, instr: ir.Instr) -> int:
        self._history.append(self._sites.setdefault(instr, len(self._sites)))
        return len(self._history) - 1

    def begin(self, batch: Batch) -> None:
        self._batch = batch
        self._who: Array = ((batch.slot + batch.first) << THREAD_BITS) + batch.thread
        self._barriers = np.zeros(batch.blocks, np.int64)  # the time of each block's last
        self._all_passed = 0
        self._shadows = {b: shadow for b, shadow in self._shadows.items() if b.space == "GM"}
        self._tickets.begin(batch)

    def barrier(self, instr: ir.Barrier, arrived: Array) -> None:
        self._barriers[arrived] = self._tick(instr)
        self._all_passed = int(self._barriers.min())
        self._tickets.barrier(arrived)
        for buffer, shadow in self._shadows.items():
            for stamps in shadow.kinds.values():
                if buffer.space == "UB" and stamps.latest < self._all_passed:
                    stamps.discard_pending()

    def fence(self, instr: ir.Fence, mask: Mask) -> None:
        if instr.across_blocks:
            self._tickets.fence(mask, self._tick(instr), self._barriers)

    def access(self, event: Access) -> None:
        pointer, kind = event.pointer, type(event.instr)
        buffer = pointer.declared.buffer
        if not buffer.may_change:
            return
        if buffer not in self._shadows:
            self._shadows[buffer] = Shadow(buffer, pointer.step)
        shadow, time = self._shadows[buffer], self._tick(event.instr)
        threads, in_ub = event.mask.pick(self._who), buffer.space == "UB"
        for cells in shadow.cells(event.index, pointer.step, pointer.element.itemsize):
            for other in _CONFLICTS[kind]:
                stamps = shadow.kinds.get(other)
                if stamps and not (in_ub and stamps.latest < self._all_passed):
                    for earlier in stamps.earlier(cells):
                        self._check_order(event, earlier, threads, other)
            if kind is ir.Store:
                self._store(event, shadow, cells, threads + (time << WHO_BITS))
                continue
            if in_ub and not (written := shadow.of(ir.Store).last[cells]).all():
                raise self._uninitialized(event, written == 0)
            shadow.of(kind).note(cells, threads, time)
        if kind is ir.Atomic and not in_ub:
            self._tickets.take(event, threads + (time << WHO_BITS))

    def _last_barrier(self, event: Access) -> Array:
        return self._barriers.take(event.mask.each(self._batch.slot))

    def _check_order(self, event: Access, earlier: Array, threads: Array, kind: type) -> None:
        distance = (earlier ^ threads) & WHO
        racing = (distance >= OTHER_WARP) & (earlier != 0)
        if kind is ir.Store and isinstance(event.instr, ir.Store) and racing.any():
            racing &= bits(event.memory[event.index]) != bits(event.value)
        if not racing.any():
            return
        barriers = self._last_barrier(event)
        racing &= (distance >= OTHER_BLOCK) | (earlier >> WHO_BITS > barriers)
        if len(far := np.flatnonzero(racing & (distance >= OTHER_BLOCK))):
            racing[far] = ~self._tickets.orders(earlier[far], threads[far], barriers[far])
        if racing.any():
            lane = int(racing.argmax())
            raise self._race(event, lane, int(earlier[lane]))

    def _store(self, event: Access, shadow: Shadow, cells: Array, stamps: Array) -> None:
        """Record it, and judge the lanes that store to one cell."""
        writes = shadow.of(ir.Store)
        writes.latest = int(stamps[0]) >> WHO_BITS
        kept = writes.record(cells, stamps)
        if not len(lanes := np.flatnonzero(kept != stamps)):
            return
        if event.value.ndim:
            winners = np.searchsorted(stamps, kept[lanes])
            if (differ := bits(event.value)[lanes] != bits(event.value)[winners]).any():
                lane = int(lanes[differ.argmax()])
                raise self._race(event, lane, int(kept[lane]), "write different values to")
        if ir.Load in shadow.kinds:
            for read in shadow.kinds[ir.Load].earlier(cells[lanes]):
                fresh = read >> WHO_BITS > self._last_barrier(event)[lanes]
                if (lost := fresh & ((read ^ stamps[lanes]) & WHO < OTHER_WARP)).any():
                    lane = int(lanes[lost.argmax()])
                    raise self._race(event, lane, int(kept[lane]), "lose an update of")

    def _element(self, event: Access, lane: int) -> str:
        return event.pointer.declared.element_at(int(event.index[lane]) * event.pointer.step)

    def _race(self, event: Access, lane: int, stamp: int, together: str = "") -> KernelError:
        """`together` is what two lanes of this one store do, if the race is between them."""
        instr, other = event.instr, list(self._sites)[self._history[stamp >> WHO_BITS]]
        element, here = self._element(event, lane), int(event.mask.lanes[lane])
        there = self._batch.geometry.name(*divmod(stamp & WHO, OTHER_BLOCK))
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
        if same_line and not together and {type(instr), type(other)} == {ir.Load, ir.Store}:
            remedy = f"{_ATOMIC}; otherwise {remedy}"
        notes = [
            f"  {VERBS[type(instr)]} by {self._batch.name(here)}",
            str(other.where),
            f"  {VERBS[type(other)]} by {there}",
        ]
        return KernelError("race", summary, instr.where, notes, remedy)

    def _uninitialized(self, event: Access, unwritten: Array) -> KernelError:
        element = self._element(event, int(unwritten.argmax()))
        return KernelError(
            "uninitialized",
            f"{VERBS[type(event.instr)]} of {element}, which this block has not written",
            event.instr.where,
            [who(self._batch, Mask(event.mask.spread(unwritten)))],
            "UB starts undefined, not zeroed: write it first, then asc.syncthreads()",
        )
