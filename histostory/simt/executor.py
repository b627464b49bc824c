"""Runs a program for a strand of warps in lock-step: one NumPy operation per instruction.

The tree of regions is flattened into steps, each of which returns the number of the next. A region
keeps in the strand's values which lanes entered it, which have left it, and which still wait for
their arm. So a strand is only data, and can stop at any step. `if (c) A else B` becomes

    0  branch      strand.mask = the lanes where c holds; the others are put aside
    1  A
    2  exit        these lanes join those that have left the region
    3  second arm  strand.mask = the lanes that were put aside
    4  B
    5  exit
    6  end         strand.mask = all the lanes that have left

Whenever no lane is active any more, a step goes to `when_empty()`: the next arm, or the end of the
region around it. That is a function because the step's number is not yet known during flattening.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from histostory.errors import Position
from histostory.ir import nodes
from histostory.ir.nodes import Body, Instr, Label, Operand
from histostory.simt.accesses import Accesses
from histostory.simt.affine import Algebra, to_affine
from histostory.simt.events import Observer, Segment, Strand
from histostory.simt.frames import DONE, RegionFrame
from histostory.simt.instructions import Instructions
from histostory.simt.layout import SlotLayout
from histostory.simt.memory import Memory
from histostory.simt.narrowing import is_closed
from histostory.simt.strands import Stop, still_waiting
from histostory.simt.waiting import SpinDetector

Step: TypeAlias = Callable[[Strand], int]
_PAUSED = -2
# The simulator's cost of an instruction: a fixed part in lanes, and how much dearer an access is.
_FIXED_WORK = 2000
_ACCESS_WORK = 12
_FRAME_SLOTS = 5  # see `RegionFrame`
# A loop tries to narrow in the last of so many iterations. waiting.py watches no such iteration.
_NARROWING_PERIOD = 8


class ExecutionOptions(NamedTuple):
    seed: int  # for the order of atomics
    maps_pointers: bool  # whether a pointer may be into another block's UB
    # Whether lanes are independent. A thread that has returned then counts as arrived.
    lanes_are_independent: bool


class Executor:
    """Flattens a program into steps once, and then runs any number of strands through them."""

    def __init__(
        self,
        body: Body,
        layout: SlotLayout,
        memory: Memory,
        observers: Sequence[Observer],
        waiting: SpinDetector,
        options: ExecutionOptions,
    ) -> None:
        self._returns = Returns(body if options.lanes_are_independent else [])
        code = list(nodes.walk(body))
        loops = [each for each in code if isinstance(each, nodes.Loop)]
        # Whether the lanes of one warp may end up in different strands.
        self._may_diverge = options.lanes_are_independent and any(map(waiting.may_wait, loops))
        # The record of fences knows lanes by their place in the whole group, and so does a pause.
        has_fence = any(isinstance(each, nodes.Fence) for each in code)
        has_warp_sync = any(isinstance(each, nodes.WarpSync) for each in code)
        self._may_narrow = not (has_fence or (self._may_diverge and has_warp_sync))
        self._layout = layout
        self._waiting = waiting
        self._algebra = Algebra()
        observers = [*observers, waiting]
        accesses = Accesses(
            memory, layout, self._algebra, observers, options.seed, options.maps_pointers
        )
        self._instructions = Instructions(layout, memory, self._algebra, accesses, observers)
        self._listeners = self._instructions.listeners
        self._steps: list[Step] = []
        self._lines: dict[int, Position] = {}  # the source line of each step that computes
        self._frames: dict[Label, RegionFrame] = {}
        self._mask_slots: list[int] = []  # the slots of the regions around what is being flattened
        self._stop: Stop | None = None
        self.slots_needed = layout.size
        self.entries: dict[nodes.Threads, int] = {}  # the first step of each call
        self.needs_every_warp = not self._may_narrow or any(map(waiting.may_wait, loops))
        self.is_split = False  # whether a block's other warps may be in other strands
        self._flatten(body, RegionFrame(None, 0, 0, 0, 0, 0), lambda: DONE)

        def end(strand: Strand) -> int:
            if options.lanes_are_independent and self.is_split:
                strand.group.residents.retire(strand.mask)
            return DONE

        self._steps.append(end)

    def run(self, strand: Strand) -> Stop | None:
        """Runs a strand. Returns where it has paused, or None if it has ended."""
        steps = self._steps
        step = strand.step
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

    def _slots(self, operands: Sequence[Operand]) -> list[int]:
        return [self._layout.slots[operand] for operand in operands]

    def _flatten(self, body: Body, frame: RegionFrame, when_empty: Callable[[], int]) -> None:
        """`when_empty` gives the step at which to go on once no lane is left in this body."""
        straight: list[Instr] = []
        for instr in body:
            if self._may_diverge and isinstance(instr, nodes.WarpSync):
                self._segment(straight)
                self._warp_sync(instr, when_empty)
                straight = []
            if not isinstance(instr, nodes.Threads):
                straight.append(instr)
            if isinstance(instr, nodes.Region | nodes.Exit | nodes.Repeat | nodes.Barrier):
                self._segment(straight)
                straight = []
            if isinstance(instr, nodes.Threads):
                self._threads(instr)
            elif isinstance(instr, nodes.Region):
                self._region(instr, when_empty)
            elif isinstance(instr, nodes.Exit):
                self._exit(instr, when_empty)
            elif isinstance(instr, nodes.Repeat):
                self._repeat(instr, frame, when_empty)
            elif isinstance(instr, nodes.Barrier):
                self._barrier(instr, when_empty)
        self._segment(straight)

    def _segment(self, instructions: list[Instr]) -> None:
        operations = list(filter(None, map(self._instructions.operation, instructions)))
        if all(isinstance(i, nodes.Exit | nodes.Block) for i in instructions):
            return
        weight = 1 + sum(_ACCESS_WORK if isinstance(i, nodes.Access) else 1 for i in instructions)
        self._lines[len(self._steps)] = instructions[0].where
        segment = Segment(instructions)
        listeners = self._listeners("execute")
        following = len(self._steps) + 1

        def run(strand: Strand) -> int:
            for listener in listeners:
                listener(segment, strand.mask)
            for operation in operations:
                operation(strand)
            strand.work += weight * (_FIXED_WORK + strand.group.size)
            return following

        self._steps.append(run)

    def _barrier(self, instr: Instr, when_empty: Callable[[], int]) -> None:
        listeners = self._listeners("barrier")
        following = len(self._steps) + 1
        stop = Stop(instr, len(self._steps), when_empty, tuple(self._mask_slots))

        def run(strand: Strand) -> int:
            if self.is_split and strand.mask.incomplete_at(instr).any():
                self._stop = stop
                return _PAUSED
            for listener in listeners:
                listener(instr, strand.mask)
            return following

        self._steps.append(run)

    def _warp_sync(self, instr: nodes.WarpSync, when_empty: Callable[[], int]) -> None:
        stop = Stop(instr, len(self._steps), when_empty, tuple(self._mask_slots))

        def run(strand: Strand) -> int:
            if self.is_split and still_waiting(strand, instr).any():
                self._stop = stop
                return _PAUSED
            return stop.step + 1

        self._steps.append(run)

    def _threads(self, region: nodes.Threads) -> None:
        """A call of threads is a program of its own, which ends when they all have."""
        listeners = self._listeners("threads")
        following = len(self._steps) + 1
        self.entries[region] = len(self._steps)

        def begin(strand: Strand) -> int:
            for listener in listeners:
                listener(region, strand.mask)
            return following

        self._steps.append(begin)
        self._region(region, lambda: DONE)
        self._barrier(region, lambda: DONE)
        self._steps.append(lambda strand: DONE)

    def _region(self, region: nodes.Region, when_empty: Callable[[], int]) -> None:
        first = self.slots_needed
        self.slots_needed += _FRAME_SLOTS
        frame = RegionFrame(region, *range(first, self.slots_needed))
        self._frames[region.label] = frame
        depth = len(self._mask_slots)
        self._mask_slots += [frame.entered, frame.left]
        frame.head = len(self._steps) + 1
        if isinstance(region, nodes.If):
            self._mask_slots.append(frame.extra)
            self._branch(region, frame)
            self._flatten(region.body, frame, lambda: frame.orelse)
            frame.orelse = len(self._steps)
            self._second_arm(frame)
            self._flatten(region.orelse, frame, lambda: frame.end)
        else:
            self._enter(region, frame)
            self._flatten(region.body, frame, lambda: frame.end)
        frame.end = len(self._steps)
        del self._mask_slots[depth:]
        self._end(region, frame, when_empty)

    def _enter(self, region: nodes.Region, frame: RegionFrame) -> None:
        parameters = region.parameters if isinstance(region, nodes.Loop) else ()
        moves = list(zip(self._slots(parameters), self._slots(region.args)))

        def run(strand: Strand) -> int:
            values = strand.values
            values[frame.entered] = strand.mask
            values[frame.left] = None
            values[frame.extra] = 0
            values[frame.began] = strand.work
            values[frame.wide] = None
            for target, source in moves:
                values[target] = values[source]
            return frame.head

        self._steps.append(run)

    def _branch(self, instr: nodes.If, frame: RegionFrame) -> None:
        (test,) = self._slots(instr.args)
        split_mask = self._algebra.split_mask
        body_is_empty = not instr.results and instr.body[0] in instr.label.exits
        orelse_is_empty = not instr.results and instr.orelse[0] in instr.label.exits
        others_return = self._returns.only_returns(instr.orelse)

        def run(strand: Strand) -> int:
            values = strand.values
            mask = strand.mask
            condition = values[test]
            if condition.ndim:
                taken, others = split_mask(mask, condition)
            else:
                taken, others = (mask, None) if condition else (None, mask)
            if others_return and others:
                strand.group.residents.retire(others)
            if (taken is mask and body_is_empty) or (taken is None and orelse_is_empty):
                return frame.end + 1
            values[frame.entered] = mask
            values[frame.left] = None
            values[frame.extra] = others
            if taken is None:
                return frame.orelse
            strand.mask = taken
            return frame.head

        self._steps.append(run)

    def _second_arm(self, frame: RegionFrame) -> None:
        def run(strand: Strand) -> int:
            values = strand.values
            waiting = values[frame.extra]
            values[frame.extra] = None
            if waiting is None:
                return frame.end
            strand.mask = waiting
            return frame.orelse + 1

        self._steps.append(run)

    def _exit(self, instr: nodes.Exit, when_empty: Callable[[], int]) -> None:
        frame = self._frames[instr.label]
        assert frame.region
        moves = list(zip(self._slots(frame.region.results), self._slots(instr.args)))
        returns = self._returns.only_returns([instr])

        def run(strand: Strand) -> int:
            values = strand.values
            if returns:
                strand.group.residents.retire(strand.mask)
            frame.leave(values, strand.mask, [(target, values[source]) for target, source in moves])
            return when_empty()

        self._steps.append(run)

    def _end(self, region: nodes.Region, frame: RegionFrame, when_empty: Callable[[], int]) -> None:
        layout = self._layout
        indices = [(layout.slots[r], r.type) for r in region.results if r in layout.affine]
        is_loop = isinstance(region, nodes.Loop)
        results = self._slots(region.results)

        def run(strand: Strand) -> int:
            if is_loop:
                frame.widen(strand, results)
            values = strand.values
            left = values[frame.left]
            values[frame.left] = None
            values[frame.entered] = None
            if left is None:
                return when_empty()
            strand.mask = left
            for slot, kind in indices:
                values[slot] = to_affine(values[slot], kind)
            return frame.end + 1

        self._steps.append(run)

    def _repeat(
        self, instr: nodes.Repeat, frame: RegionFrame, when_empty: Callable[[], int]
    ) -> None:
        loop = frame.region
        listeners = self._listeners("repeat")
        assert isinstance(loop, nodes.Loop)
        targets = self._slots(loop.parameters)
        sources = self._slots(instr.args)
        stop = Stop(loop, frame.head, when_empty, tuple(self._mask_slots))
        must_pause = self._waiting.must_pause if self._waiting.may_pause(loop) else None
        loops = (each for each in nodes.walk([loop]) if isinstance(each, nodes.Loop))
        narrows = self._may_narrow and is_closed(loop)
        narrows = narrows and not any(map(self._waiting.may_wait, loops))
        moves = list(zip(targets, sources))
        if not set(targets).isdisjoint(sources):  # as in a swap, all are read before any is written
            spare = range(self.slots_needed, self.slots_needed + len(moves))
            moves = [*zip(spare, sources), *zip(targets, spare)]
            self.slots_needed = spare.stop

        def run(strand: Strand) -> int:
            values = strand.values
            for target, source in moves:
                values[target] = values[source]
            iterations = values[frame.extra] + 1
            values[frame.extra] = iterations
            for listener in listeners:
                listener(loop, strand, iterations, strand.work - values[frame.began])
            if must_pause and must_pause(loop, strand, iterations):
                self._stop = stop
                return _PAUSED
            if narrows and (iterations + 1) % _NARROWING_PERIOD == 0:
                frame.narrow(strand)
            return frame.head

        self._steps.append(run)


class Returns:
    """Finds where a thread has nothing left to do, so that no barrier need wait for it."""

    def __init__(self, body: Body) -> None:
        self._last: set[Label] = set()  # the regions that nothing follows
        if any(isinstance(instr, nodes.Barrier | nodes.WarpSync) for instr in nodes.walk(body)):
            self._visit(body)

    def _visit(self, body: Body) -> None:
        nothing_follows = True
        for instr in reversed(body):
            if isinstance(instr, nodes.Region) and nothing_follows:
                self._last.add(instr.label)
            for inner in instr.bodies:
                self._visit(inner)
            nothing_follows = nothing_follows and self._is_idle(instr)

    def _is_idle(self, instr: Instr) -> bool:
        is_return = isinstance(instr, nodes.Exit) and instr.label in self._last
        return is_return or isinstance(instr, nodes.Compute)

    def only_returns(self, code: Body) -> bool:
        return all(map(self._is_idle, code))
