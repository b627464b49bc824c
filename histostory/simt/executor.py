"""Runs a program for a strand of warps in lock-step: one NumPy operation per instruction.

The tree of regions is flattened into steps, each of which returns the number of the next. A region
keeps in the strand's values which lanes entered it, which have left it, and which still wait for
their arm. So a strand is only data, and can stop at any step.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from histostory.errors import Position
from histostory.ir import nodes
from histostory.ir.nodes import Body, Instr, Label, Operand
from histostory.simt.accesses import Accesses
from histostory.simt.affine import Affine, Algebra, at, is_below, lifted, plain
from histostory.simt.events import Observer, Segment, Strand
from histostory.simt.frames import DONE, Frame
from histostory.simt.layout import Layout
from histostory.simt.memory import Memory
from histostory.simt.narrowing import is_closed
from histostory.simt.operations import Operation, computation
from histostory.simt.strands import Stop
from histostory.simt.threads import thread_starter
from histostory.simt.waiting import Waiting

Step: TypeAlias = Callable[[Strand], int]
_PAUSED = -2
# The simulator's cost of an instruction: a fixed part in lanes, and how much dearer an access is.
_FIXED_WORK, _ACCESS_WORK = 2000, 12
_TICK = 100  # cycles from one reading of the clock to the next


class Executor:
    def __init__(
        self,
        body: Body,
        layout: Layout,
        memory: Memory,
        observers: Sequence[Observer],
        waiting: Waiting,
        seed: int,
    ) -> None:
        # The record of fences knows lanes by their place in the whole group.
        self._may_narrow = not any(isinstance(each, nodes.Fence) for each in nodes.walk(body))
        self._layout, self._memory, self._waiting = layout, memory, waiting
        self._observers = [*observers, waiting]
        self._algebra = Algebra()
        self._accesses = Accesses(memory, layout, self._algebra, self._observers, seed)
        self._steps: list[Step] = []
        self._lines: dict[int, Position] = {}  # of the steps that compute
        self._ticks = 0
        self._frames: dict[Label, Frame] = {}
        self._masks: list[int] = []  # the slots of the regions around what is being flattened
        self._stop: Stop | None = None
        self.slots_needed = layout.size
        self.is_split = False  # whether a block's other warps may be in other strands
        self._flatten(body, Frame(None, 0, 0, 0), lambda: DONE)
        self._steps.append(lambda strand: DONE)

    def run(self, strand: Strand) -> Stop | None:
        """Returns where it paused, unless it has ended."""
        steps, step = self._steps, strand.step
        try:
            while step >= 0:
                step = steps[step](strand)
        except KeyboardInterrupt as interrupt:
            if earlier := [each for each in self._lines if each <= step]:
                interrupt.args = (f"the kernel was at {self._lines[earlier[-1]]}",)
            raise
        if step == DONE or self._stop is None:
            return None
        strand.step = self._stop.step
        return self._stop

    def iterations(self, strand: Strand, stop: Stop) -> int:
        assert isinstance(stop.instr, nodes.Loop)
        return int(strand.values[self._frames[stop.instr.label].extra])

    def _listeners(self, event: str, watched: Instr | None = None) -> list[Callable[..., None]]:
        """The observers' methods for an event, leaving out those that do nothing."""
        nothing = getattr(Observer, event)
        observers = (each for each in self._observers if not watched or each.watches(watched))
        return [getattr(o, event) for o in observers if getattr(type(o), event) is not nothing]

    def _slots(self, operands: Sequence[Operand]) -> list[int]:
        return [self._layout.slots[operand] for operand in operands]

    def _flatten(self, body: Body, frame: Frame, abandon: Callable[[], int]) -> None:
        """`abandon` gives the step at which to go on once no lane is left in this body."""
        straight: list[Instr] = []
        for instr in body:
            straight.append(instr)
            if isinstance(instr, nodes.Region | nodes.Exit | nodes.Repeat | nodes.Barrier):
                self._segment(straight)
                straight = []
            if isinstance(instr, nodes.Threads):
                self._threads(instr, abandon)
            elif isinstance(instr, nodes.Region):
                self._region(instr, abandon)
            elif isinstance(instr, nodes.Exit):
                self._exit(instr, abandon)
            elif isinstance(instr, nodes.Repeat):
                self._repeat(instr, frame, abandon)
            elif isinstance(instr, nodes.Barrier):
                self._barrier(instr, abandon)
        self._segment(straight)

    def _segment(self, instructions: list[Instr]) -> None:
        operations = [each for instr in instructions if (each := self._operation(instr))]
        if not operations and all(isinstance(i, nodes.Exit | nodes.Block) for i in instructions):
            return
        weight = 1 + sum(_ACCESS_WORK if isinstance(i, nodes.Access) else 1 for i in instructions)
        self._lines[len(self._steps)] = instructions[0].where
        segment, listeners = Segment(instructions), self._listeners("execute")
        following = len(self._steps) + 1

        def run(strand: Strand) -> int:
            for listener in listeners:
                listener(segment, strand.mask)
            for operation in operations:
                operation(strand)
            strand.work += weight * (_FIXED_WORK + strand.group.size)
            return following

        self._steps.append(run)

    def _operation(self, instr: Instr) -> Operation | None:
        match instr:
            case nodes.Compute() | nodes.Warp():
                return self._computation(instr)
            case nodes.Access():
                return self._accesses.operation(instr)
            case nodes.Bounds():
                return self._bounds(instr)
            case nodes.Check():
                return self._check(instr)
            case nodes.Aligned():
                return self._telling("aligned", lambda s: [(instr, s)])
            case nodes.Fence():
                return self._telling("fence", lambda s: [(instr, s.mask)])
            case nodes.Declare():
                find, start = self._memory.find, instr.args[0]
                return self._telling("declare", lambda s: [(find(int(s.value(start))), s.mask)])
            case nodes.Invalidate():
                addresses = self._accesses.addresses
                return self._telling(
                    "invalidate", lambda s: [(instr, a) for a in addresses(instr, s)]
                )
            case nodes.Intrinsic():
                return self._intrinsic(instr)
            case nodes.Region() if listeners := self._listeners("enter", instr):
                return self._telling("enter", lambda strand: [(instr, strand)], listeners)
            case nodes.Print():
                return lambda strand: _print(instr, strand)
        return None

    def _computation(self, instr: nodes.Compute | nodes.Warp) -> Operation:
        compute = computation(instr, self._layout, self._algebra)
        if not (listeners := self._listeners("computed", instr)):
            return compute

        def run(strand: Strand) -> None:
            compute(strand)
            for listener in listeners:
                listener(instr, strand)

        return run

    def _check(self, instr: nodes.Check) -> Operation:
        test, tell = self._slots(instr.args)[0], self._telling("check", lambda s: [(instr, s)])
        return lambda strand: None if strand.values[test] is np.True_ else tell(strand)

    def _bounds(self, instr: nodes.Bounds) -> Operation:
        pairs = [self._slots(pair) for pair in instr.pairs]
        tell = self._telling("bounds", lambda strand: [(instr, strand)])

        def run(strand: Strand) -> None:
            values = strand.values
            for index, extent in pairs:
                if not is_below(lanes := values[index], values[extent]):
                    if type(lanes) is Affine:  # idle lanes are often past the end
                        lanes = self._algebra.active(lanes, strand.mask, lanes.type)
                    if not is_below(lanes, values[extent]):
                        return tell(strand)

        return run

    def _intrinsic(self, instr: nodes.Intrinsic) -> Operation:
        if not instr.results:
            return self._telling("intrinsic", lambda strand: [(instr, strand)])
        target, dtype = self._layout.slots[instr.results[0]], instr.results[0].type.storage

        def run(strand: Strand) -> None:
            if instr.name == "clock":  # times are predicted afterwards, so it can only tick
                self._ticks += _TICK
                strand.values[target] = dtype.type(self._ticks)
            else:
                spaces = self._memory.spaces(plain(strand.value(instr.args[0])))
                strand.values[target] = spaces.astype(dtype)[()]

        return run

    def _telling(
        self,
        event: str,
        details: Callable[[Strand], list[Any]],
        chosen: list[Callable[..., None]] | None = None,
    ) -> Operation:
        listeners = chosen or self._listeners(event)

        def run(strand: Strand) -> None:
            for arguments in details(strand):
                for listener in listeners:
                    listener(*arguments)

        return run

    def _barrier(self, instr: Instr, abandon: Callable[[], int]) -> None:
        listeners, following = self._listeners("barrier"), len(self._steps) + 1
        stop = Stop(instr, len(self._steps), abandon, tuple(self._masks))

        def run(strand: Strand) -> int:
            if self.is_split and strand.mask.lacking_threads.any():
                self._stop = stop
                return _PAUSED
            for listener in listeners:
                listener(instr, strand.mask)
            return following

        self._steps.append(run)

    def _threads(self, region: nodes.Threads, abandon: Callable[[], int]) -> None:
        outer, self.slots_needed = self.slots_needed, self.slots_needed + 1
        start, listeners = thread_starter(region, self._layout), self._listeners("threads")

        def switch(begin: bool) -> None:
            following = len(self._steps) + 1

            def run(strand: Strand) -> int:
                if begin:
                    strand.values[outer] = strand.mask
                    start(strand)
                else:
                    strand.mask = strand.values[outer]
                for listener in listeners:
                    listener(region, begin)
                return following

            self._steps.append(run)

        switch(begin=True)
        self._masks.append(outer)
        self._barrier(region, abandon)
        self._region(region, abandon)
        self._barrier(region, abandon)
        self._masks.pop()
        switch(begin=False)

    def _region(self, region: nodes.Region, abandon: Callable[[], int]) -> None:
        first, self.slots_needed = self.slots_needed, self.slots_needed + 5
        depth = len(self._masks)
        self._masks += range(first, first + (3 if isinstance(region, nodes.If) else 2))
        frame = self._frames[region.label] = Frame(region, first, first + 1, first + 2)
        frame.head = len(self._steps) + 1
        if isinstance(region, nodes.If):
            self._branch(region, frame)
            self._flatten(region.body, frame, lambda: frame.orelse)
            frame.orelse = len(self._steps)
            self._second_arm(frame)
            self._flatten(region.orelse, frame, lambda: frame.end)
        else:
            self._enter(region, frame)
            self._flatten(region.body, frame, lambda: frame.end)
        frame.end = len(self._steps)
        del self._masks[depth:]
        self._end(region, frame, abandon)

    def _enter(self, region: nodes.Region, frame: Frame) -> None:
        parameters = region.parameters if isinstance(region, nodes.Loop) else ()
        moves = list(zip(self._slots(parameters), self._slots(region.args)))

        def run(strand: Strand) -> int:
            values = strand.values
            values[frame.entered], values[frame.left], values[frame.extra] = strand.mask, None, 0
            values[frame.extra + 1], values[frame.extra + 2] = strand.work, None
            for target, source in moves:
                values[target] = values[source]
            return frame.head

        self._steps.append(run)

    def _branch(self, instr: nodes.If, frame: Frame) -> None:
        (test,), parted = self._slots(instr.args), self._algebra.parted
        skips_body, skips_orelse = (
            not instr.results and arm[0] in instr.label.exits for arm in instr.bodies
        )

        def run(strand: Strand) -> int:
            values, mask = strand.values, strand.mask
            if (condition := values[test]).ndim:
                taken, others = parted(mask, condition)
            else:
                taken, others = (mask, None) if condition else (None, mask)
            if skips_body if taken is mask else taken is None and skips_orelse:
                return frame.end + 1
            values[frame.entered], values[frame.left], values[frame.extra] = mask, None, others
            if taken is None:
                return frame.orelse
            strand.mask = taken
            return frame.head

        self._steps.append(run)

    def _second_arm(self, frame: Frame) -> None:
        def run(strand: Strand) -> int:
            values = strand.values
            waiting, values[frame.extra] = values[frame.extra], None
            if waiting is None:
                return frame.end
            strand.mask = waiting
            return frame.orelse + 1

        self._steps.append(run)

    def _exit(self, instr: nodes.Exit, abandon: Callable[[], int]) -> None:
        frame = self._frames[instr.label]
        assert frame.region
        moves = list(zip(self._slots(frame.region.results), self._slots(instr.args)))

        def run(strand: Strand) -> int:
            values = strand.values
            frame.leave(values, strand.mask, [(target, values[source]) for target, source in moves])
            return abandon()

        self._steps.append(run)

    def _end(self, region: nodes.Region, frame: Frame, abandon: Callable[[], int]) -> None:
        layout = self._layout
        indices = [(layout.slots[r], r.type) for r in region.results if r in layout.affine]

        is_loop, results = isinstance(region, nodes.Loop), self._slots(region.results)

        def run(strand: Strand) -> int:
            if is_loop:
                frame.widen(strand, results)
            values = strand.values
            left, values[frame.left], values[frame.entered] = values[frame.left], None, None
            if left is None:
                return abandon()
            strand.mask = left
            for slot, kind in indices:
                values[slot] = lifted(values[slot], kind)
            return frame.end + 1

        self._steps.append(run)

    def _repeat(self, instr: nodes.Repeat, frame: Frame, abandon: Callable[[], int]) -> None:
        loop, listeners = frame.region, self._listeners("repeat")
        assert isinstance(loop, nodes.Loop)
        targets, sources = self._slots(loop.parameters), self._slots(instr.args)
        stop = Stop(loop, frame.head, abandon, tuple(self._masks))
        must_pause = self._waiting.must_pause if self._waiting.may_pause(loop) else None
        loops = (each for each in nodes.walk([loop]) if isinstance(each, nodes.Loop))
        narrows = (
            self._may_narrow and is_closed(loop) and not any(map(self._waiting.may_wait, loops))
        )
        moves = list(zip(targets, sources))
        if not set(targets).isdisjoint(sources):  # as in a swap, all are read before any is written
            spare = range(self.slots_needed, self.slots_needed + len(moves))
            moves, self.slots_needed = [*zip(spare, sources), *zip(targets, spare)], spare.stop

        def run(strand: Strand) -> int:
            values = strand.values
            for target, source in moves:
                values[target] = values[source]
            values[frame.extra] = iterations = values[frame.extra] + 1
            for listener in listeners:
                listener(loop, strand, iterations, strand.work - values[frame.extra + 1])
            if must_pause and must_pause(loop, strand, iterations):
                self._stop = stop
                return _PAUSED
            if narrows and iterations % 8 == 7:  # no such iteration is being watched for a hang
                frame.narrow(strand)
            return frame.head

        self._steps.append(run)


def _print(instr: nodes.Print, strand: Strand) -> None:
    values = [strand.value(arg) for arg in instr.args]
    lines = (instr.text.render([at(value, lane) for value in values]) for lane in strand.mask.lanes)
    sys.stdout.write("".join(lines))
