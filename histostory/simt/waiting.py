"""Detects a spinning loop, which its own lanes can never end.

An iteration of `while (atomic_cas(&lock, 0, 1) != 0) {}` that fails changes neither the loop's
variables nor the memory that it reads. So the next will do the same, until another thread writes.
Comparing states is slow, so only the iterations 1, 2, 4, 8 and so on are watched.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from histostory.ir import nodes
from histostory.ir.loops import LoopAnalysis
from histostory.simt.affine import dense
from histostory.simt.events import AccessEvent, Listener, Observer, Strand
from histostory.simt.memory import Buffer

_FIRST_WATCHED = 16  # a loop that reads no signal is not watched before this iteration
_TIME_SLICE = 256  # a loop that reads a signal is preempted after so many iterations
_MOST_WRITES = 16  # an iteration with more writes than this counts as progress


class _IterationSnapshot:
    """The state that could end a loop, as one iteration found it, with an undo log of writes."""

    def __init__(self, analysis: LoopAnalysis, buffers: set[Buffer], strand: Strand) -> None:
        self.buffers = buffers
        self._analysis = analysis
        self._mask = strand.mask
        self._before = [strand.value(parameter) for parameter in analysis.parameters]
        self._undo_log: list[tuple[AccessEvent, Any]] = []

    def write(self, event: AccessEvent) -> None:
        if len(self._undo_log) <= _MOST_WRITES:
            self._undo_log.append((event, event.memory[event.index]))

    def is_stuck(self, strand: Strand) -> bool:
        def lanes(value: Any) -> bytes:
            return self._mask.pick_array(dense(value)).tobytes()

        if self._analysis.reads_the_clock or strand.mask.count != self._mask.count:
            return False
        now = map(strand.value, self._analysis.parameters)
        if not all(old is new or lanes(old) == lanes(new) for old, new in zip(self._before, now)):
            return False
        return len(self._undo_log) <= _MOST_WRITES and self._is_memory_as_it_was()

    def _is_memory_as_it_was(self) -> bool:
        """It may have changed and changed back. So undo the writes, compare, and redo them."""
        now = [(event, event.memory[event.index]) for event, _ in self._undo_log]
        for event, old in reversed(self._undo_log):
            event.memory[event.index] = old
        is_same = all(event.memory[event.index].tobytes() == new.tobytes() for event, new in now)
        for event, new in now:
            event.memory[event.index] = new
        return is_same


class SpinDetector(Observer):
    """Decides when a loop must pause: because it spins, or because its time slice is over."""

    def __init__(
        self,
        analyses: Mapping[nodes.Loop, LoopAnalysis],
        polling: Collection[nodes.Loop],
        reach: Callable[[nodes.Operand], set[Buffer]],
    ) -> None:
        """`reach` gives the buffers that a pointer may point into."""
        self._analyses = analyses
        self._polling = polling
        self._reach = reach
        self._buffers: dict[nodes.Loop, set[Buffer]] = {}
        self._watches: dict[nodes.Loop, _IterationSnapshot] = {}
        self._resumed: dict[nodes.Loop, int] = {}  # the iteration at which it resumed
        self.is_stuck = False  # whether the strand paused because it spins
        self.has_moved = False  # whether it did more than one idle iteration

    def may_pause(self, loop: nodes.Loop) -> bool:
        return not loop.counted or loop in self._polling

    def may_wait(self, loop: nodes.Loop) -> bool:
        """Returns whether a loop can pause and go on later, and not only be found to hang."""
        return loop in self._polling or (not loop.counted and bool(self.buffers(loop)))

    def buffers(self, loop: nodes.Loop) -> set[Buffer]:
        """Returns the buffers in which a write could end the loop."""
        if loop not in self._buffers:
            read = (self._reach(each.args[0]) for each in self._analyses[loop].reads)
            self._buffers[loop] = {each for some in read for each in some if each.may_change}
        return self._buffers[loop]

    def resume(self, strand: Strand, loop: nodes.Instr | None, iterations: int) -> None:
        self._watches.clear()
        self._resumed.clear()
        self.has_moved = True
        if isinstance(loop, nodes.Loop):
            self._resumed[loop] = iterations
            self._watch(loop, strand)

    def _watch(self, loop: nodes.Loop, strand: Strand) -> None:
        self._watches[loop] = _IterationSnapshot(self._analyses[loop], self.buffers(loop), strand)

    def enter(self, region: nodes.Region, strand: Strand) -> None:
        if isinstance(region, nodes.Loop):
            self._watches.pop(region, None)
            self._resumed.pop(region, None)

    def watches(self, instr: nodes.Instr) -> bool:
        return isinstance(instr, nodes.Loop) and self.may_pause(instr)

    def on_access(self, instr: nodes.Access, buffer: Buffer) -> Listener | None:
        if isinstance(instr, nodes.Load):
            return None
        pausing = filter(self.may_pause, self._analyses)
        known_as = buffer.stand_in or buffer
        return self.access if any(known_as in self.buffers(loop) for loop in pausing) else None

    def access(self, event: AccessEvent) -> None:
        if self._watches and not isinstance(event.instr, nodes.Load):
            for watch in self._watches.values():
                if (event.buffer.stand_in or event.buffer) in watch.buffers:
                    watch.write(event)

    def must_pause(self, loop: nodes.Loop, strand: Strand, iterations: int) -> bool:
        watch = self._watches.pop(loop, None)
        polls = loop in self._polling
        since_resume = iterations - self._resumed.get(loop, 0)
        self.is_stuck = bool(watch and watch.is_stuck(strand))
        if self.is_stuck or (polls and since_resume >= _TIME_SLICE):
            self.has_moved = not (self.is_stuck and since_resume == 1 and loop in self._resumed)
            return True
        if since_resume.bit_count() == 1 and (polls or since_resume >= _FIRST_WATCHED):
            self._watch(loop, strand)
        return False
