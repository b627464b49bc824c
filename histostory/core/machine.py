"""The object that generated code calls for all that it needs of its core.

The prelude names a method by its path from here: HS_CORE("buffers.make_pipe") is a call of
`machine.buffers.make_pipe`. generation.py and writing.py name others in the code that they write.
"""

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
from histostory.core.sync import Blocked, Blocking, Sync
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
    """Scalar asks the scheduler to start threads."""

    site: int  # an index into `BlockProgram.calls`
    order: int  # the call's place in the program
    sizes: tuple[int, int, int]
    values: tuple[Any, ...]  # of the operands in `BlockProgram.inherited`


class Poll(NamedTuple):
    """Scalar has finished an iteration of a spin loop, and lets the other cores run."""

    where: Position
    state: Hashable  # all that could end the loop, besides memory


Request = ThreadRequest | VectorCall | Poll | Blocked


class Machine:
    """One block's run of the generated code."""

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
            if times:
                for where, work in segment.items():
                    lines[where] += times * work

    # Threads

    def join(self) -> Blocking:
        """Waits for the core's threads to end. Until then the Vector pipe takes no other work."""
        core = self.core
        while core.has_threads:
            yield Blocked(lambda: not core.has_threads)

    def call(self, where: Position, *details: Any) -> Generator[Request, None, None]:
        """Starts threads and, unless they may wait for Scalar, waits for their end."""
        yield from self.join()
        self.core.where = where
        yield ThreadRequest(*details)
        if not self._runs_on:
            yield from self.join()

    def call_vector(
        self, code: VectorCode, values: tuple[Any, ...]
    ) -> Generator[Request, None, list[Any]]:
        yield from self.join()
        call = VectorCall(code, self, values, [])
        yield call  # the scheduler fills in its outputs
        return call.outputs

    # Loops

    def check_loops(self, iterations: int, *loops: tuple[Any, ...]) -> int:
        """Raises a fault if an open loop is endless. Returns the count at which to check again.

        Each loop, outermost first, is given as its analysis, `iterations` when it began, the limits
        of its exit tests and, if it has a stride, its counter, stop and step.
        """
        for analysis, _, limits, *_ in loops:
            if analysis.exit_tests and analysis.never_ends(list(map(np.array, limits))):
                raise endless_loop_fault(analysis.exit_tests[0].reason, analysis.loop.where, [])
        # The limit applies to the outermost loop that is not sure to end.
        for analysis, began, _, *stride in loops:
            if not stride or analysis.iterations_left(*map(np.array, stride)) is None:
                next_check = self._iteration_limit.check(iterations - began, analysis.loop.where)
                return int(began) + next_check
        outermost = loops[0][0]
        return self._iteration_limit.report(iterations, outermost.loop.where)

    def poll(self, analysis: LoopAnalysis, state: tuple[Any, ...]) -> Poll:
        if analysis.reads_the_clock:  # which keeps changing, so the loop is never idle
            return Poll(analysis.loop.where, self.core.pipes.work)
        return Poll(analysis.loop.where, state)

    def fail_counter_overflow(self, step: nodes.Compute, value: int) -> None:
        raise counter_overflows(8 * step.results[0].type.size, value, step.where, [])

    # Checks, output and queries

    def warn_of_wrap(self, overflows: Overflows, instr: nodes.Compute, exact: int) -> None:
        referee = self.core.launch.referee
        limits = overflow_limits(instr.op, instr.args, instr.results[0].type)
        if limits and referee.checks_overflow and not limits[0] <= exact <= limits[1]:
            referee.on_overflow(overflows.warning(instr, exact))

    def fail(self, check: nodes.Check, *values: Any) -> None:
        """Handles a failed check. Whether an undefined read is a fault is up to the referee."""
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
        sys.stdout.write(dumps.format_memory(self.core, pointer, tag, count, element))

    def dump_register(self, register: Register, tag: int, count: int, element: Type) -> None:
        """A vector function that dumps runs on one core at a time."""
        data = register.bytes()[0]
        causes = None if register.causes is None else register.causes[0]
        sys.stdout.write(dumps.format_register(self.core, data, causes, tag, count, element))

    def clock(self) -> int:
        """Times are predicted only after the run, so Scalar's work stands in for the clock."""
        return self.core.pipes.work

    def space(self, pointer: int) -> int:
        buffer = self.core.launch.memory.find(pointer)
        return Space.LOCAL.value if getattr(buffer, "is_stack", False) else buffer.space.value

    def static_bytes(self) -> int:
        return self.core.launch.static_bytes
