"""Runs a program for a strand of warps in lock-step: one NumPy operation per instruction.

The tree of regions is flattened into steps, each of which returns the number of the next. A region
keeps in the strand's values which lanes entered it, which have left it, and which still wait for
their arm. So a strand is only data, and can stop at any step.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from histostory.ir import nodes
from histostory.ir.nodes import Body, Instr, Label, Operand
from histostory.simt.accesses import Accesses
from histostory.simt.affine import Algebra, at, lifted, plain
from histostory.simt.events import Observer, Segment, Strand
from histostory.simt.layout import Layout
from histostory.simt.memory import Memory
from histostory.simt.operations import Operation, computation
from histostory.simt.threads import thread_starter

Step: TypeAlias = Callable[[Strand], int]
_DONE = -1
_TICK = 100  # cycles from one reading of the clock to the next


@dataclass
class _Frame:
    """A region's slots and steps."""

    region: nodes.Region | None
    entered: int
    left: int
    extra: int  # for a branch, the lanes that wait for the second arm; for a loop, its iterations
    head: int = _DONE  # the first step of its body
    orelse: int = _DONE  # the step that starts the second arm
    end: int = _DONE  # the step at which those who left it go on


class Executor:
    def __init__(
        self, body: Body, layout: Layout, memory: Memory, observers: Sequence[Observer], seed: int
    ) -> None:
        self._layout, self._memory, self._observers = layout, memory, observers
        self._algebra = Algebra()
        self._accesses = Accesses(memory, layout, self._algebra, self._listeners("access"), seed)
        self._steps: list[Step] = []
        self._ticks = 0
        self._frames: dict[Label, _Frame] = {}
        self.slots_needed = layout.size
        self._flatten(body, _Frame(None, 0, 0, 0), lambda: _DONE)
        self._steps.append(lambda strand: _DONE)

    def run(self, strand: Strand) -> None:
        steps, step = self._steps, strand.step
        while step != _DONE:
            step = steps[step](strand)

    def _listeners(self, event: str) -> list[Callable[..., None]]:
        """The observers' methods for an event, leaving out those that do nothing."""
        nothing = getattr(Observer, event)
        return [
            getattr(o, event) for o in self._observers if getattr(type(o), event) is not nothing
        ]

    def _slots(self, operands: Sequence[Operand]) -> list[int]:
        return [self._layout.slots[operand] for operand in operands]

    def _flatten(self, body: Body, frame: _Frame, abandon: Callable[[], int]) -> None:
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
                self._repeat(instr, frame)
            elif isinstance(instr, nodes.Barrier):
                self._barrier(instr)
        self._segment(straight)

    def _segment(self, instructions: list[Instr]) -> None:
        if all(isinstance(instr, nodes.Exit | nodes.Block) for instr in instructions):
            return
        operations = [each for instr in instructions if (each := self._operation(instr))]
        segment, listeners = Segment(instructions), self._listeners("execute")
        following = len(self._steps) + 1

        def run(strand: Strand) -> int:
            for listener in listeners:
                listener(segment, strand.mask)
            for operation in operations:
                operation(strand)
            return following

        self._steps.append(run)

    def _operation(self, instr: Instr) -> Operation | None:
        match instr:
            case nodes.Compute() | nodes.Warp():
                return self._computation(instr)
            case nodes.Access():
                return self._accesses.operation(instr)
            case nodes.Check() | nodes.Bounds() | nodes.Aligned():
                return self._telling(type(instr).__name__.lower(), lambda s: [(instr, s)])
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
            case nodes.Print():
                return lambda strand: _print(instr, strand)
        return None

    def _computation(self, instr: nodes.Compute | nodes.Warp) -> Operation:
        compute = computation(instr, self._layout, self._algebra)
        if not (listeners := self._listeners("computed")):
            return compute

        def run(strand: Strand) -> None:
            compute(strand)
            for listener in listeners:
                listener(instr, strand)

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

    def _telling(self, event: str, details: Callable[[Strand], list[Any]]) -> Operation:
        listeners = self._listeners(event)

        def run(strand: Strand) -> None:
            for arguments in details(strand):
                for listener in listeners:
                    listener(*arguments)

        return run

    def _barrier(self, instr: Instr) -> None:
        listeners, following = self._listeners("barrier"), len(self._steps) + 1

        def run(strand: Strand) -> int:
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
        self._barrier(region)
        self._region(region, abandon)
        self._barrier(region)
        switch(begin=False)

    def _region(self, region: nodes.Region, abandon: Callable[[], int]) -> None:
        first, self.slots_needed = self.slots_needed, self.slots_needed + 3
        frame = self._frames[region.label] = _Frame(region, first, first + 1, first + 2)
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
        self._end(region, frame, abandon)

    def _enter(self, region: nodes.Region, frame: _Frame) -> None:
        parameters = region.parameters if isinstance(region, nodes.Loop) else ()
        moves = list(zip(self._slots(parameters), self._slots(region.args)))

        def run(strand: Strand) -> int:
            values = strand.values
            values[frame.entered], values[frame.left], values[frame.extra] = strand.mask, None, 0
            for target, source in moves:
                values[target] = values[source]
            return frame.head

        self._steps.append(run)

    def _branch(self, instr: nodes.If, frame: _Frame) -> None:
        (test,) = self._slots(instr.args)
        skips_body, skips_orelse = (
            not instr.results and arm[0] in instr.label.exits for arm in instr.bodies
        )

        def run(strand: Strand) -> int:
            values, mask = strand.values, strand.mask
            taken = mask.where(values[test])
            if skips_body if taken is mask else taken is None and skips_orelse:
                return frame.end + 1
            values[frame.entered], values[frame.left] = mask, None
            if taken is None:
                values[frame.extra] = mask
                return frame.orelse
            values[frame.extra] = None if taken is mask else mask.without(taken)
            strand.mask = taken
            return frame.head

        self._steps.append(run)

    def _second_arm(self, frame: _Frame) -> None:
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
            values, mask = strand.values, strand.mask
            if (earlier := values[frame.left]) is None:
                values[frame.left] = mask
                for target, source in moves:
                    values[target] = values[source]
                return abandon()
            entered = values[frame.entered]
            is_last = earlier.count + mask.count == entered.count
            values[frame.left] = entered if is_last else earlier.joined(mask)
            for target, source in moves:
                if values[target] is not values[source]:
                    new, old = plain(values[source]), plain(values[target])
                    values[target] = np.where(mask.bits, new, old)
            return abandon()

        self._steps.append(run)

    def _end(self, region: nodes.Region, frame: _Frame, abandon: Callable[[], int]) -> None:
        layout = self._layout
        indices = [(layout.slots[r], r.type) for r in region.results if r in layout.affine]

        def run(strand: Strand) -> int:
            values = strand.values
            left, values[frame.left], values[frame.entered] = values[frame.left], None, None
            if left is None:
                return abandon()
            strand.mask = left
            for slot, kind in indices:
                values[slot] = lifted(values[slot], kind)
            return frame.end + 1

        self._steps.append(run)

    def _repeat(self, instr: nodes.Repeat, frame: _Frame) -> None:
        loop, listeners = frame.region, self._listeners("repeat")
        assert isinstance(loop, nodes.Loop)
        targets, sources = self._slots(loop.parameters), self._slots(instr.args)

        def run(strand: Strand) -> int:
            values = strand.values
            for target, value in zip(targets, [values[source] for source in sources]):
                values[target] = value
            values[frame.extra] = iterations = values[frame.extra] + 1
            for listener in listeners:
                listener(loop, strand, iterations)
            return frame.head

        self._steps.append(run)


def _print(instr: nodes.Print, strand: Strand) -> None:
    values = [strand.value(arg) for arg in instr.args]
    lines = (instr.text.render([at(value, lane) for value in values]) for lane in strand.mask.lanes)
    sys.stdout.write("".join(lines))
