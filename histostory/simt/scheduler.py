"""Decides which warps run next.

All resident blocks start as one strand, and most kernels end that way. When a loop waits for other
threads, its warps step aside and the rest go on. They come together again at barriers.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from histostory.errors import KernelError
from histostory.ir import nodes
from histostory.ir.types import WARP, Array
from histostory.simt.events import Deadlock, Observer, Strand
from histostory.simt.executor import Executor
from histostory.simt.grid import Grid
from histostory.simt.lanes import Residents
from histostory.simt.layout import SlotLayout
from histostory.simt.strands import Stop, lanes_of, merge, split, still_waiting
from histostory.simt.waiting import Waiting


@dataclass
class _Parked:
    strand: Strand
    epoch: int  # at which it last found that it cannot go on


class WarpScheduler:
    def __init__(
        self,
        residents: Residents,
        executor: Executor,
        layout: SlotLayout,
        waiting: Waiting,
        observers: Sequence[Observer],
    ) -> None:
        self._residents = residents
        self._executor = executor
        self._layout = layout
        self._waiting = waiting
        self._observers = observers
        self._ready: list[Strand] = []
        self._stuck: dict[Stop, _Parked] = {}
        self._turns: dict[Stop, Strand] = {}  # in a loop that is busy, and has had its turn
        self._held: dict[Stop, Strand] = {}  # at a barrier or a meeting
        self._epoch = 0  # counts the runs that may have changed something
        self.has_waited = False

    def run(self, grid: Grid, lanes_may_part: bool) -> None:
        steps = [self._advance, lambda: self._start_blocks(grid), self._give_a_turn]
        steps += [self._part_lanes, self._stop_waiting] if lanes_may_part else []
        while any(step() for step in steps):
            pass
        self.conclude(grid.unstarted)

    def start(self, strand: Strand) -> None:
        self._executor.is_split = bool(self._paused())
        self._ready.append(strand)

    def run_for_now(self) -> bool:
        """Until all warps have ended, wait, or have had a turn. Returns whether any got further."""
        self._epoch += 1  # something else may have changed memory
        before = self._epoch
        for _ in range(len(self._turns)):
            self._give_a_turn()
        while self._advance():
            pass
        return self._epoch > before

    def conclude(self, unstarted: int) -> None:
        """Nothing can run any more, so whatever has not ended is a fault."""
        if self._stuck:
            self._deadlock(unstarted)
        for stop, strand in self._held.items():  # the others have ended, or are at another barrier
            for observer in self._observers:
                if isinstance(stop.instr, nodes.WarpSync):
                    observer.warp_sync(stop.instr, strand)
                else:
                    observer.barrier(stop.instr, strand.mask)

    def _advance(self) -> bool:
        if self._ready:
            self._run(self._ready.pop(), None)
        elif stop := next((s for s, p in self._stuck.items() if p.epoch != self._epoch), None):
            self._run(self._stuck.pop(stop).strand, stop)
        else:
            return self._pass_a_barrier()
        return True

    def _give_a_turn(self) -> bool:
        if stop := next(iter(self._turns), None):
            self._run(self._turns.pop(stop), stop)
        return stop is not None

    def _part_lanes(self) -> bool:
        """Only when nothing else can go on, since parted lanes rejoin only when told to."""
        for stop, parked in self._stuck.items():
            parked.strand = self._detach(parked.strand, stop, parked.strand.mask.bits)
        return bool(self._ready)

    def _stop_waiting(self) -> bool:
        """For lanes that are not going to come, where that is no fault."""
        for stop in self._held:
            if isinstance(stop.instr, nodes.WarpSync) and not stop.instr.is_strict:
                self._ready.append(strand := self._held.pop(stop))
                strand.step = stop.step + 1
                return True
        return False

    def _run(self, strand: Strand, start: Stop | None) -> None:
        iterations = self._executor.iterations(strand, start) if start else 0
        self._waiting.resume(strand, start.instr if start else None, iterations)
        stop = self._executor.run(strand)
        self._epoch += self._waiting.has_moved
        if stop is None:
            return
        loop = stop.instr
        is_stuck = self._waiting.is_stuck
        if isinstance(loop, nodes.Loop) and is_stuck and not self._waiting.buffers(loop):
            self._report(Deadlock(loop, strand, reads_memory=False))
        strand = self._detach(strand, stop, (strand.mask.lanes_per_warp > 0).repeat(WARP))
        if isinstance(loop, nodes.Loop) and is_stuck:
            self.has_waited = True
            parked = self._stuck.setdefault(stop, _Parked(strand, self._epoch))
            kept = parked.strand  # and if that is an older one, its epoch has both look again
        else:
            kept = (self._turns if isinstance(loop, nodes.Loop) else self._held).setdefault(
                stop, strand
            )
        if kept is not strand:
            merge(kept, strand, stop, self._layout)

    def _detach(self, strand: Strand, stop: Stop, lanes: Array) -> Strand:
        strand, rest = split(strand, stop, lanes)
        if rest:
            self._ready.append(rest)
            self._executor.is_split = True
        return strand

    def _pass_a_barrier(self) -> bool:
        for stop, strand in self._held.items():
            if isinstance(stop.instr, nodes.WarpSync):
                lanes = ~still_waiting(strand, stop.instr)
            else:
                present, expected = strand.mask.arrivals(stop.instr)
                lanes = ((present == expected) & (present > 0))[strand.group.slot]
            if (lanes & strand.mask.bits).any():
                passing, rest = split(self._held.pop(stop), stop, lanes)
                self._ready.append(passing)
                if rest:
                    self._held[stop] = rest
                return True
        return False

    def _paused(self) -> list[tuple[Stop, Strand]]:
        stuck = ((stop, parked.strand) for stop, parked in self._stuck.items())
        return [*stuck, *self._turns.items(), *self._held.items()]

    def busy(self) -> Array:
        """For each slot, whether some of its warps are paused."""
        busy = np.zeros(self._residents.slots, bool)
        for stop, strand in self._paused():
            busy[strand.group.slot[lanes_of(strand, stop)]] = True
        return busy

    def _start_blocks(self, grid: Grid) -> bool:
        """On the cores whose blocks have ended."""
        busy = self._residents.by_cluster(self.busy()) > 0
        self._executor.is_split = bool(busy.any())
        if new := grid.replace(np.flatnonzero(~busy), self._executor.slots_needed):
            self._ready.append(new)
        return new is not None

    def _deadlock(self, unstarted: int) -> None:
        stop, parked = next(iter(self._stuck.items()))
        assert isinstance(stop.instr, nodes.Loop)
        is_held = bool(self._held) and not unstarted
        found = Deadlock(stop.instr, parked.strand, True, unstarted)
        if is_held:
            found = found._replace(barrier=next(iter(self._held)).instr)
        self._report(self._among_lanes() or found)

    def _among_lanes(self) -> Deadlock | None:
        """Try whether a loop would end if the other lanes of its warps did not wait for it."""
        stuck = self._stuck
        self._stuck = {}
        spinning = {s: self._detach(p.strand, s, p.strand.mask.bits) for s, p in stuck.items()}
        if not self._ready:
            return None
        with suppress(KernelError):  # lanes that run apart may do anything
            for observer in self._observers:
                observer.relax()
            while self._advance():
                pass
        for stop, strand in spinning.items():
            assert isinstance(stop.instr, nodes.Loop)
            before = strand.mask
            self._waiting.resume(strand, stop.instr, self._executor.iterations(strand, stop))
            with suppress(KernelError):
                if self._executor.run(strand) is stop and not self._waiting.has_moved:
                    continue
            strand.mask = before
            return Deadlock(stop.instr, strand, True, is_within_a_warp=True)
        return None

    def _report(self, deadlock: Deadlock) -> None:
        for observer in self._observers:
            observer.deadlock(deadlock)
