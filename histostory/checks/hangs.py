"""Reports a deadlock, a loop whose test can never fail, and one beyond the iteration limit."""

from collections.abc import Callable, Mapping

import numpy as np

from histostory.errors import (
    KernelError,
    Position,
    endless_loop_fault,
    iteration_limit_fault,
    plural,
)
from histostory.ir.loops import LoopAnalysis
from histostory.ir.nodes import Loop
from histostory.simt.affine import dense
from histostory.simt.events import Deadlock, Observer, Strand

DEFAULT_PASSES = 1_000_000
# Work is in units of about a nanosecond of a laptop's time, so no verdict depends on the host.
_MOST_WORK = 40e9
_WORK_BETWEEN_REPORTS = 2e8
_CHECK_TEST_AT = 64  # at this iteration we check whether the loop's test can fail at all


class HangCheck(Observer):
    def __init__(
        self,
        analyses: Mapping[Loop, LoopAnalysis],
        iteration_limit: int | None,
        report: Callable[[Position, int], object],
    ) -> None:
        """Without an `iteration_limit`, the default applies, and so does a limit on work."""
        self._analyses = analyses
        self._report = report
        self._iteration_limit = iteration_limit or DEFAULT_PASSES
        self._work_limit = np.inf if iteration_limit else _MOST_WORK
        self._recent: dict[Loop, tuple[int, int]] = {}  # each loop's work and iterations
        self._reported = 0  # the strand's work at the last report of progress
        self._sure_to_end: dict[Loop, int] = {}  # the iteration by which each loop is sure to end

    def repeat(self, loop: Loop, strand: Strand, iterations: int, work: int) -> None:
        self._recent[loop] = work, iterations
        if iterations == _CHECK_TEST_AT:
            self._require_an_end(loop, strand)
        if abs(strand.work - self._reported) > _WORK_BETWEEN_REPORTS:
            longest = max(self._recent, key=self._recent.__getitem__)
            self._report(longest.where, self._recent[longest][1])
            self._recent = {}
            self._reported = strand.work
        is_over_limit = iterations > self._iteration_limit or work > self._work_limit
        if is_over_limit and not loop.counted and iterations > self._sure_to_end.get(loop, 0):
            left = self._iterations_left(loop, strand)
            if left is None:
                raise iteration_limit_fault(iterations - 1, loop.where, [str(strand.mask)])
            self._sure_to_end[loop] = iterations + left

    def _require_an_end(self, loop: Loop, strand: Strand) -> None:
        analysis = self._analyses[loop]
        limits = [np.asarray(dense(strand.value(each.limit))) for each in analysis.exit_tests]
        if not limits:
            return
        if faulty := strand.mask.where(analysis.never_ends(limits)[()]):
            raise endless_loop_fault(analysis.exit_tests[0].reason, loop.where, [str(faulty)])

    def _iterations_left(self, loop: Loop, strand: Strand) -> int | None:
        """Returns a bound on the iterations left, if the counter is sure to reach its limit."""
        analysis = self._analyses[loop]
        stride = analysis.stride
        if stride is None:
            return None
        parts = stride.counter, stride.stop, stride.step
        values = [strand.mask.pick_array(dense(strand.value(each))) for each in parts]
        return analysis.iterations_left(*values)

    def deadlock(self, deadlock: Deadlock) -> None:
        loop = deadlock.loop
        strand = deadlock.strand
        summary = "nothing in this loop's body can end it"
        notes = [str(strand.mask)]
        remedy = "change what the condition tests, such as a forgotten increment"
        values = [strand.mask.pick(dense(strand.value(p))) for p in self._analyses[loop].parameters]
        if deadlock.is_within_a_warp:
            raise waits_for_its_own_warp(loop.where, notes)
        if any("float" in each.dtype.name and np.isnan(each).any() for each in values):
            summary = "this loop compares a NaN, which equals nothing, so it never ends"
            remedy = "compare the bits, with asc.bitcast(v, asc.int32), or test for NaN too"
        elif deadlock.unstarted:
            slots = strand.group.residents.slots
            summary = f"this loop waits, and {plural(deadlock.unstarted, 'block')} cannot start"
            summary += f" until one of the {slots} that the chip holds has ended"
            remedy = f"launch at most {slots} blocks, or wait only for blocks that started earlier"
        elif deadlock.barrier:
            summary = "this loop waits for other threads, which wait for it at a barrier"
            notes.append(str(deadlock.barrier.where))
            remedy = "write what it waits for before that barrier, or check what it waits for"
        elif deadlock.reads_memory:
            summary = "nothing can end this loop: every other thread has ended, or waits too"
            remedy = f"check the value that it waits for, or {remedy}"
        raise KernelError("hang", summary, loop.where, notes, remedy)


def waits_for_its_own_warp(where: Position, notes: list[str]) -> KernelError:
    summary = "this loop waits for a lane of its own warp, which need not run until the loop ends"
    remedy = "let one lane of each warp wait; or for a lock, do the work and unlock inside the "
    remedy += "loop, under `if` the lane has won"
    return KernelError("hang", summary, where, notes, remedy)
