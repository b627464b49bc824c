"""Finds a loop that will never end, by watching one of its iterations now and then."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from histostory.errors import KernelError
from histostory.ir import nodes
from histostory.ir.dependence import Dependence
from histostory.ir.nodes import Instr, Loop, Operand, Value
from histostory.ir.types import Array
from histostory.simt.affine import plain
from histostory.simt.events import Access, Observer, Strand
from histostory.simt.memory import Buffer

_FIRST_WATCHED = 16


class _Ending(NamedTuple):
    """What can end a loop."""

    parameters: list[Value]
    buffers: set[Buffer]  # that it reads
    reads_the_clock: bool


class _Watch:
    """An iteration that changes nothing which could end the loop will repeat for ever."""

    def __init__(self, ending: _Ending, strand: Strand, iterations: int) -> None:
        self.ending, self.mask, self.iterations = ending, strand.mask, iterations
        self._before = [strand.value(parameter) for parameter in ending.parameters]
        self._last_write: tuple[Access, bytes] | None = None  # with what it replaced
        self._changed = False

    def write(self, event: Access | None) -> None:
        if self._last_write:
            earlier, replaced = self._last_write
            self._changed |= earlier.memory[earlier.index].tobytes() != replaced
        is_news = event and not self._changed
        self._last_write = (
            (event, event.memory[event.index].tobytes()) if event and is_news else None
        )

    def is_stuck(self, strand: Strand) -> bool:
        def lanes(value: Any) -> bytes:
            return self.mask.each(plain(value)).tobytes()

        self.write(None)
        if self._changed or self.ending.reads_the_clock or strand.mask.count != self.mask.count:
            return False
        now = map(strand.value, self.ending.parameters)
        return all(old is new or lanes(old) == lanes(new) for old, new in zip(self._before, now))


class HangCheck(Observer):
    def __init__(self, reach: Callable[[Operand], set[Buffer]], most_iterations: int) -> None:
        """`reach` gives the buffers that a pointer may point into."""
        self._reach, self._most = reach, most_iterations
        self._endings: dict[Loop, _Ending] = {}
        self._watches: dict[Loop, _Watch] = {}

    def start(self, slots: Array) -> None:
        self._watches.clear()

    def access(self, event: Access) -> None:
        if self._watches and not isinstance(event.instr, nodes.Load):
            for watch in self._watches.values():
                if event.buffer in watch.ending.buffers:
                    watch.write(event)

    def repeat(self, loop: Loop, strand: Strand, iterations: int) -> None:
        if loop.counted:
            return
        watch = self._watches.pop(loop, None)
        if watch and watch.iterations == iterations - 1 and watch.is_stuck(strand):
            summary = "nothing in this loop's body can end it"
            remedy = "change what the condition tests, such as a forgotten increment"
            raise self._hang(loop, strand, summary, remedy)
        if iterations > self._most:
            summary = f"this loop is still running after {self._most:,} passes"
            remedy = "check its condition, or raise Device(max_passes=...)"
            raise self._hang(loop, strand, summary, remedy)
        if iterations == self._most or (
            iterations >= _FIRST_WATCHED and iterations.bit_count() == 1
        ):
            self._watches[loop] = _Watch(self._ending(loop), strand, iterations)

    def _hang(self, loop: Loop, strand: Strand, summary: str, remedy: str) -> KernelError:
        notes = [str(strand.mask)]
        if self._ending(loop).buffers:
            notes.append(
                "spinning on another warp or block is not supported: threads run in lock-step"
            )
            remedy += "; to wait, use asc.syncthreads() or a second launch"
        return KernelError("hang", summary, loop.where, notes, remedy)

    def _ending(self, loop: Loop) -> _Ending:
        if loop not in self._endings:
            graph = Dependence([loop])
            inner = {i.label for i in graph.instructions[1:] if isinstance(i, nodes.Region)}
            exits = [
                i for i in graph.instructions if isinstance(i, nodes.Exit) and i.label not in inner
            ]
            writes = [i for i in graph.instructions if isinstance(i, nodes.Store | nodes.Atomic)]

            def feeders(instr: Instr) -> Iterable[Instr]:
                read = self._read_by(instr)
                return [write for write in writes if read and read & self._reach(write.args[0])]

            behind = graph.behind(exits, feeders)
            buffers = {b for i in graph.instructions if i in behind for b in self._read_by(i)}
            is_timed = any(isinstance(each, nodes.Intrinsic) for each in behind)
            self._endings[loop] = _Ending(
                [p for p in loop.parameters if p in behind], buffers, is_timed
            )
        return self._endings[loop]

    def _read_by(self, instr: Instr) -> set[Buffer]:
        is_read = isinstance(instr, nodes.Access) and instr.results
        return self._reach(instr.args[0]) if is_read else set()
