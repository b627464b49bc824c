"""Finds a loop that its own lanes can never end, by watching an iteration now and then."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from histostory.ir import nodes
from histostory.ir.loops import LoopAnalysis
from histostory.simt.affine import plain
from histostory.simt.events import AccessEvent, Listener, Observer, Strand
from histostory.simt.memory import Buffer

_FIRST_WATCHED = 16  # of a loop that reads no signal
_TURN = 256  # iterations after which a loop that does, and may yet end by itself, lets others run
_MOST_WRITES = 16


class _Watch:
    """An iteration that changes nothing which could end the loop will repeat for ever."""

    def __init__(
        self, ending: LoopAnalysis, buffers: set[Buffer], strand: Strand, number: int
    ) -> None:
        self.buffers = buffers
        self.number = number
        self._ending = ending
        self._mask = strand.mask
        self._before = [strand.value(parameter) for parameter in ending.parameters]
        self._replaced: list[tuple[AccessEvent, Any]] = []

    def write(self, event: AccessEvent) -> None:
        if len(self._replaced) <= _MOST_WRITES:
            self._replaced.append((event, event.memory[event.index]))

    def is_stuck(self, strand: Strand) -> bool:
        def lanes(value: Any) -> bytes:
            return self._mask.each(plain(value)).tobytes()

        if self._ending.reads_the_clock or strand.mask.count != self._mask.count:
            return False
        now = map(strand.value, self._ending.parameters)
        if not all(old is new or lanes(old) == lanes(new) for old, new in zip(self._before, now)):
            return False
        return len(self._replaced) <= _MOST_WRITES and self._is_memory_as_it_was()

    def _is_memory_as_it_was(self) -> bool:
        """It may have changed and changed back. So undo the writes, look, and do them again."""
        now = [(event, event.memory[event.index]) for event, _ in self._replaced]
        for event, old in reversed(self._replaced):
            event.memory[event.index] = old
        is_same = all(event.memory[event.index].tobytes() == new.tobytes() for event, new in now)
        for event, new in now:
            event.memory[event.index] = new
        return is_same


class Waiting(Observer):
    def __init__(
        self,
        endings: Mapping[nodes.Loop, LoopAnalysis],
        polling: Collection[nodes.Loop],
        reach: Callable[[nodes.Operand], set[Buffer]],
    ) -> None:
        """`reach` gives the buffers that a pointer may point into."""
        self._endings = endings
        self._polling = polling
        self._reach = reach
        self._buffers: dict[nodes.Loop, set[Buffer]] = {}
        self._watches: dict[nodes.Loop, _Watch] = {}
        self._resumed: dict[nodes.Loop, int] = {}  # at which iteration
        self.is_stuck = False  # why the strand paused, if not because its turn is over
        self.has_moved = False  # whether it did more than one idle iteration

    def may_pause(self, loop: nodes.Loop) -> bool:
        return not loop.counted or loop in self._polling

    def may_wait(self, loop: nodes.Loop) -> bool:
        """Whether it can pause and go on later, and not only be found to hang."""
        return loop in self._polling or (not loop.counted and bool(self.buffers(loop)))

    def buffers(self, loop: nodes.Loop) -> set[Buffer]:
        """Those in which a write could end it."""
        if loop not in self._buffers:
            read = (self._reach(each.args[0]) for each in self._endings[loop].reads)
            self._buffers[loop] = {each for some in read for each in some if each.may_change}
        return self._buffers[loop]

    def resume(self, strand: Strand, loop: nodes.Instr | None, iterations: int) -> None:
        self._watches.clear()
        self._resumed.clear()
        self.has_moved = True
        if isinstance(loop, nodes.Loop):
            self._resumed[loop] = iterations
            self._watch(loop, strand, iterations)

    def _watch(self, loop: nodes.Loop, strand: Strand, iterations: int) -> None:
        self._watches[loop] = _Watch(self._endings[loop], self.buffers(loop), strand, iterations)

    def enter(self, region: nodes.Region, strand: Strand) -> None:
        if isinstance(region, nodes.Loop):
            self._watches.pop(region, None)
            self._resumed.pop(region, None)

    def watches(self, instr: nodes.Instr) -> bool:
        return isinstance(instr, nodes.Loop) and self.may_pause(instr)

    def on_access(self, instr: nodes.Access, buffer: Buffer) -> Listener | None:
        if isinstance(instr, nodes.Load):
            return None
        pausing = filter(self.may_pause, self._endings)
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
        own = iterations - self._resumed.get(loop, 0)
        self.is_stuck = bool(watch and watch.is_stuck(strand))
        if self.is_stuck or (polls and own >= _TURN):
            self.has_moved = not (self.is_stuck and own == 1 and loop in self._resumed)
            return True
        if own.bit_count() == 1 and (polls or own >= _FIRST_WATCHED):
            self._watch(loop, strand, iterations)
        return False
