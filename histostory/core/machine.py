"""All that generated code can ask of its core. The prelude names these methods by their paths."""

import sys
from collections.abc import Generator, Hashable
from typing import Any, NamedTuple

import numpy as np

from histostory.core import dumps
from histostory.core.copies import Copies
from histostory.core.core import CLOSED, Core
from histostory.core.generation import Generated
from histostory.core.loops import IterationLimit
from histostory.core.queues import Buffers
from histostory.core.scalar import ScalarUnit
from histostory.core.sync import Blocked, Sync, Waiting
from histostory.core.vector.calls import VectorCall
from histostory.core.vector.frame import Register
from histostory.core.vector.generation import VectorCode
from histostory.core.vector.unit import VectorUnit
from histostory.errors import KernelError, Position, counter_overflows, endless_loop_fault
from histostory.ir import nodes
from histostory.ir.folding import overflow_limits
from histostory.ir.loops import LoopAnalysis
from histostory.ir.opcodes import Space
from histostory.ir.overflows import Overflows
from histostory.ir.probes import Probe
from histostory.ir.types import Type


class ThreadRequest(NamedTuple):
    """Scalar starts threads."""

    site: int
    order: int  # its place in the program
    sizes: tuple[int, int, int]
    values: tuple[Any, ...]


class Poll(NamedTuple):
    """Scalar has gone round a loop that waits for others, and lets them run."""

    where: Position
    state: Hashable  # all that could end the loop, besides memory


Request = ThreadRequest | VectorCall | Poll | Blocked


class Machine:
    def __init__(
        self, core: Core, code: Generated, iteration_limit: IterationLimit, runs_on: bool
    ) -> None:
        self.core = core
        self._code = code
        self._iteration_limit = iteration_limit
        self._runs_on = runs_on
        self.sync = Sync(core)
        self.buffers = Buffers(core, self.sync)
        self.copies = Copies(core, self.sync)
        self.scalar = ScalarUnit(core, self.sync)
        self.vector = VectorUnit(core)
        self.runs: list[int] = []  # how often each of the code's segments has run
        core.windows += [CLOSED] * code.windows

    def run(self, inputs: list[Any]) -> Generator[Request, None, None]:
        yield from self._code.function(self, *inputs)
        for part in self.scalar, self.copies, self.sync:
            part.finish()
        lines = self.core.pipes.trace.lines
        for times, segment in zip(self.runs, self._code.segments):
            for where, count in segment.items() if times else ():
                lines[where] += times * count

    # Threads

    def join(self) -> Waiting:
        """The Vector pipe takes nothing else until its threads have ended."""
        core = self.core
        while core.is_calling:
            yield Blocked(lambda: not core.is_calling)

    def call(self, where: Position, *details: Any) -> Generator[Request, None, None]:
        yield from self.join()
        self.core.where = where
        yield ThreadRequest(*details)
        if not self._runs_on:
            yield from self.join()

    def call_vector(
        self, code: VectorCode, values: tuple[Any, ...]
    ) -> Generator[Request, None, list[Any]]:
        yield from self.join()
        yield (call := VectorCall(code, self, values, []))
        return call.outputs

    # Loops

    def look(self, passes: int, *loops: tuple[Any, ...]) -> int:
        """For each open loop: its analysis, `passes` when it began, its limits and any counter."""
        for ending, _, limits, *_ in loops:
            if ending.exit_tests and ending.never_ends(list(map(np.array, limits))):
                raise endless_loop_fault(ending.exit_tests[0].reason, ending.loop.where, [])
        for ending, began, _, *counter in loops:
            if not counter or ending.iterations_left(*map(np.array, counter)) is None:
                return int(began) + self._iteration_limit.next_look(
                    passes - began, ending.loop.where
                )
        return self._iteration_limit.report(passes, loops[0][0].loop.where)

    def poll(self, ending: LoopAnalysis, state: tuple[Any, ...]) -> Poll:
        return Poll(ending.loop.where, self.core.pipes.work if ending.reads_the_clock else state)

    def overflow(self, step: nodes.Compute, value: int) -> None:
        raise counter_overflows(8 * step.results[0].type.size, value, step.where, [])

    # The rest

    def wrap(self, overflows: Overflows, instr: nodes.Compute, exact: int) -> None:
        referee = self.core.launch.referee
        low, high = overflow_limits(instr.op, instr.args, instr.results[0].type) or (exact, exact)
        if referee.checks_overflow and not low <= exact <= high:
            referee.on_overflow(overflows.warning(instr, exact))

    def fail(self, check: nodes.Check, *values: Any) -> None:
        summary = check.text.render(values) or "the assertion failed"
        fault = KernelError(check.kind, summary, check.where, remedy=check.remedy)
        if check.kind != "uninitialized":
            raise fault
        if self.core.launch.referee.checks_undefined:
            self.core.launch.referee.on_undefined_read(fault)

    def print(self, instr: nodes.Print, *values: Any) -> None:
        typed = (np.array(value, arg.type.storage)[()] for value, arg in zip(values, instr.args))
        sys.stdout.write(instr.text.render(list(typed)))

    def probe(self, instr: Probe, register: Any, *values: Any) -> None:
        if debugger := self.core.launch.debugger:
            debugger.probe_on_core(instr, self.core, values, register)

    def dump(self, pointer: int, tag: int, count: int, element: Type) -> None:
        sys.stdout.write(dumps.of_memory(self.core, pointer, tag, count, element))

    def dump_register(self, register: Register, tag: int, count: int, element: Type) -> None:
        """A vector function that dumps runs on one core at a time."""
        data = register.bytes()[0]
        causes = None if register.causes is None else register.causes[0]
        sys.stdout.write(dumps.of_register(self.core, data, causes, tag, count, element))

    def clock(self) -> int:
        """Times are predicted after the run, so it can only tick."""
        return self.core.pipes.work

    def space(self, pointer: int) -> int:
        buffer = self.core.launch.memory.find(pointer)
        return Space.LOCAL.value if getattr(buffer, "is_stack", False) else buffer.space.value

    def static_bytes(self) -> int:
        return self.core.launch.static_bytes
