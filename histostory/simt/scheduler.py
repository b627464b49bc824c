"""Decides which warps run next.

All resident blocks start as one strand, and most kernels end that way. When a loop waits for other
threads, its warps pause and the rest go on. Strands that pause at the same place are merged.

A strand that is not running is in one of four states:

    ready       it can run
    parked      it spins in a loop that only another thread can end; it retries after any progress
    preempted   it polls in a loop that may yet end by itself, and has used up its time slice
    at barrier  it waits at a barrier or a `WarpSync` for the other threads

If nothing can run and some strand is parked, that is a deadlock.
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
from histostory.simt.waiting import SpinDetector


@dataclass
class _Parked:
    strand: Strand
    version: int  # the scheduler's version when it last found that it cannot go on


class WarpScheduler:
    def __init__(
        self,
        residents: Residents,
        executor: Executor,
        layout: SlotLayout,
        waiting: SpinDetector,
        observers: Sequence[Observer],
    ) -> None:
        self._residents = residents
        self._executor = executor
        self._layout = layout
        self._waiting = waiting
        self._observers = observers
        self._ready: list[Strand] = []
        self._parked: dict[Stop, _Parked] = {}
        self._preempted: dict[Stop, Strand] = {}
        self._at_barrier: dict[Stop, Strand] = {}
        self._version = 0  # counts the runs that may have changed something
        self.has_waited = False

    def run(self, grid: Grid, are_independent: bool) -> None:
        # Each round takes the first of these steps that can do anything.
        steps = [self._advance, lambda: self._start_blocks(grid), self._resume_preempted]
        if are_independent:
            steps += [self._diverge_lanes, self._skip_warp_sync]
        while any(step() for step in steps):
            pass
        self.report_unfinished(grid.unstarted)

    def start(self, strand: Strand) -> None:
        self._executor.is_split = bool(self._paused())
        self._ready.append(strand)

    def run_time_slice(self) -> bool:
        """Runs until all warps have ended or paused. Returns whether any made progress."""
        self._version += 1  # something else may have changed memory
        before = self._version
        for _ in range(len(self._preempted)):
            self._resume_preempted()
        while self._advance():
            pass
        return self._version > before

    def report_unfinished(self, unstarted: int) -> None:
        """Nothing can run any more, so whatever has not ended is a fault."""
        if self._parked:
            self._deadlock(unstarted)
        # The threads that these wait for have ended, or are at another barrier.
        for stop, strand in self._at_barrier.items():
            for observer in self._observers:
                if isinstance(stop.instr, nodes.WarpSync):
                    observer.warp_sync(stop.instr, strand)
                else:
                    observer.barrier(stop.instr, strand.mask)

    def _advance(self) -> bool:
        """Runs a ready strand, or retries a parked one, or opens a barrier, if it can."""
        if self._ready:
            self._run(self._ready.pop(), None)
            return True
        for stop, parked in self._parked.items():
            if parked.version != self._version:
                del self._parked[stop]
                self._run(parked.strand, stop)
                return True
        return self._pass_a_barrier()

    def _resume_preempted(self) -> bool:
        if stop := next(iter(self._preempted), None):
            self._run(self._preempted.pop(stop), stop)
        return stop is not None

    def _diverge_lanes(self) -> bool:
        """Lets lanes go on without the spinning lanes of their warps.

        That is a last resort, since such lanes reconverge only where the kernel asks for it.
        """
        for stop, parked in self._parked.items():
            parked.strand = self._detach(parked.strand, stop, parked.strand.mask.bits)
        return bool(self._ready)

    def _skip_warp_sync(self) -> bool:
        """Lets a strand pass a `WarpSync` whose other lanes will not come, if that is no fault."""
        for stop in self._at_barrier:
            if isinstance(stop.instr, nodes.WarpSync) and not stop.instr.is_strict:
                strand = self._at_barrier.pop(stop)
                strand.step = stop.step + 1
                self._ready.append(strand)
                return True
        return False

    def _run(self, strand: Strand, start: Stop | None) -> None:
        iterations = self._executor.iterations(strand, start) if start else 0
        self._waiting.resume(strand, start.instr if start else None, iterations)
        stop = self._executor.run(strand)
        if self._waiting.has_moved:
            self._version += 1
        if stop is None:
            return
        loop = stop.instr
        is_stuck = self._waiting.is_stuck
        if isinstance(loop, nodes.Loop) and is_stuck and not self._waiting.buffers(loop):
            self._report(Deadlock(loop, strand, reads_memory=False))
        active_warps = (strand.mask.lanes_per_warp > 0).repeat(WARP)
        strand = self._detach(strand, stop, active_warps)
        if not isinstance(loop, nodes.Loop):
            first = self._at_barrier.setdefault(stop, strand)
        elif is_stuck:
            self.has_waited = True
            # If a strand is parked here already, its older version makes both retry.
            first = self._parked.setdefault(stop, _Parked(strand, self._version)).strand
        else:
            first = self._preempted.setdefault(stop, strand)
        if first is not strand:
            merge(first, strand, stop, self._layout)

    def _detach(self, strand: Strand, stop: Stop, lanes: Array) -> Strand:
        """Returns a strand of these lanes, and makes the rest ready."""
        strand, rest = split(strand, stop, lanes)
        if rest:
            self._ready.append(rest)
            self._executor.is_split = True
        return strand

    def _pass_a_barrier(self) -> bool:
        for stop, strand in self._at_barrier.items():
            if isinstance(stop.instr, nodes.WarpSync):
                lanes = ~still_waiting(strand, stop.instr)
            else:
                present, expected = strand.mask.arrivals(stop.instr)
                lanes = ((present == expected) & (present > 0))[strand.group.slot]
            if (lanes & strand.mask.bits).any():
                passing, rest = split(self._at_barrier.pop(stop), stop, lanes)
                self._ready.append(passing)
                if rest:
                    self._at_barrier[stop] = rest
                return True
        return False

    def _paused(self) -> list[tuple[Stop, Strand]]:
        stuck = ((stop, parked.strand) for stop, parked in self._parked.items())
        return [*stuck, *self._preempted.items(), *self._at_barrier.items()]

    def busy(self) -> Array:
        """Returns for each slot whether some of its warps are paused."""
        busy = np.zeros(self._residents.slots, bool)
        for stop, strand in self._paused():
            busy[strand.group.slot[lanes_of(strand, stop)]] = True
        return busy

    def _start_blocks(self, grid: Grid) -> bool:
        """Starts new blocks in the slots whose clusters have ended. Returns whether any started."""
        busy = self._residents.sum_by_cluster(self.busy()) > 0
        self._executor.is_split = bool(busy.any())
        if new := grid.replace(np.flatnonzero(~busy), self._executor.slots_needed):
            self._ready.append(new)
        return new is not None

    def _deadlock(self, unstarted: int) -> None:
        stop, parked = next(iter(self._parked.items()))
        assert isinstance(stop.instr, nodes.Loop)
        barrier = next(iter(self._at_barrier)).instr if self._at_barrier and not unstarted else None
        between_warps = Deadlock(stop.instr, parked.strand, True, unstarted, barrier)
        self._report(self._deadlock_within_a_warp() or between_warps)

    def _deadlock_within_a_warp(self) -> Deadlock | None:
        """Tests whether a loop would end if the other lanes of its warps did not wait for it."""
        stuck = self._parked
        self._parked = {}
        spinning = {s: self._detach(p.strand, s, p.strand.mask.bits) for s, p in stuck.items()}
        if not self._ready:
            return None
        with suppress(KernelError):  # lanes that run apart may do anything
            for observer in self._observers:
                observer.speculate()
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
