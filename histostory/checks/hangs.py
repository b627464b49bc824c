"""Words a deadlock, and gives up on a loop that runs for too long."""

from collections.abc import Callable, Mapping

import numpy as np

from histostory.errors import KernelError, Position, endless, plural, too_long
from histostory.ir.loops import LoopAnalysis
from histostory.ir.nodes import Loop
from histostory.simt.affine import plain
from histostory.simt.events import Deadlock, Observer, Strand

DEFAULT_PASSES = 1_000_000
# Work is in units of about a nanosecond of a laptop's time, so no verdict depends on the host.
_MOST_WORK = 40e9
_WORK_BETWEEN_REPORTS = 2e8
_FIRST_LOOK = 64  # iterations after which we ask whether the loop's test can fail at all


class HangCheck(Observer):
    def __init__(
        self,
        endings: Mapping[Loop, LoopAnalysis],
        most_passes: int | None,
        report: Callable[[Position, int], object],
    ) -> None:
        """Without `most_passes`, a loop of heavy passes is given fewer."""
        self._endings = endings
        self._report = report
        self._most_passes = most_passes or DEFAULT_PASSES
        self._most_work = np.inf if most_passes else _MOST_WORK
        self._recent: dict[Loop, tuple[int, int]] = {}  # each one's work and iterations
        self._reported = 0
        self._sure_to_end: dict[Loop, int] = {}  # by which iteration

    def repeat(self, loop: Loop, strand: Strand, iterations: int, work: int) -> None:
        self._recent[loop] = work, iterations
        if iterations == _FIRST_LOOK:
            self._require_an_end(loop, strand)
        if abs(strand.work - self._reported) > _WORK_BETWEEN_REPORTS:
            longest = max(self._recent, key=self._recent.__getitem__)
            self._report(longest.where, self._recent[longest][1])
            self._recent, self._reported = {}, strand.work
        if (iterations > self._most_passes or work > self._most_work) and not loop.counted:
            if iterations > self._sure_to_end.get(loop, 0):
                if (left := self._passes_left(loop, strand)) is None:
                    raise too_long(iterations - 1, loop.where, [str(strand.mask)])
                self._sure_to_end[loop] = iterations + left

    def _require_an_end(self, loop: Loop, strand: Strand) -> None:
        ending = self._endings[loop]
        limits = [np.asarray(plain(strand.value(each.limit))) for each in ending.exit_tests]
        if limits and (faulty := strand.mask.where(ending.never_ends(limits)[()])):
            raise endless(ending.exit_tests[0].reason, loop.where, [str(faulty)])

    def _passes_left(self, loop: Loop, strand: Strand) -> int | None:
        """If its counter is on its way to a limit that it can reach."""
        ending = self._endings[loop]
        if (stride := ending.stride) is None:
            return None
        parts = stride.counter, stride.stop, stride.step
        return ending.passes_left(*(strand.mask.each(plain(strand.value(each))) for each in parts))

    def deadlock(self, found: Deadlock) -> None:
        loop = found.loop
        strand = found.strand
        summary = "nothing in this loop's body can end it"
        notes = [str(strand.mask)]
        remedy = "change what the condition tests, such as a forgotten increment"
        held = [strand.mask.pick(plain(strand.value(p))) for p in self._endings[loop].parameters]
        if found.is_within_a_warp:
            raise waits_for_its_own_warp(loop.where, notes)
        if any("float" in each.dtype.name and np.isnan(each).any() for each in held):
            summary = "this loop compares a NaN, which equals nothing, so it never ends"
            remedy = "compare the bits, with asc.bitcast(v, asc.int32), or test for NaN too"
        elif found.unstarted:
            slots = strand.group.residents.slots
            summary = f"this loop waits, and {plural(found.unstarted, 'block')} cannot start"
            summary += f" until one of the {slots} that the chip holds has ended"
            remedy = f"launch at most {slots} blocks, or wait only for blocks that started earlier"
        elif found.barrier:
            summary = "this loop waits for other threads, which wait for it at a barrier"
            notes.append(str(found.barrier.where))
            remedy = "write what it waits for before that barrier, or check what it waits for"
        elif found.reads_memory:
            summary = "nothing can end this loop: every other thread has ended, or waits too"
            remedy = f"check the value that it waits for, or {remedy}"
        raise KernelError("hang", summary, loop.where, notes, remedy)


def waits_for_its_own_warp(where: Position, notes: list[str]) -> KernelError:
    summary = "this loop waits for a lane of its own warp, which need not run until the loop ends"
    remedy = (
        "let one lane of each warp wait; or for a lock, do the work and unlock inside the loop, "
    )
    return KernelError("hang", summary, where, notes, remedy + "under `if` the lane has won")
