"""The cycles of a vector function, from the instructions that it ran.

The unit dispatches them in order and runs them out of order. Each starts when its operands are
ready and a unit or a port has room; the oldest goes first. Dispatch stops while too many wait, or
while no register is free. So a long chain of dependent instructions is slow unless the next passes
of its loop fit in beside it.

The widths are from the vendor's appendix and from wang-chonghao/VfSimulator. The costs that are
fitted to the chip are added in timing/blocks.py.
"""

from collections.abc import Collection, Sequence
from functools import lru_cache
from heapq import heappop, heappush, heapreplace
from typing import NamedTuple

from histostory.core.vector.chains import Chain
from histostory.core.vector.table import LOAD, MASK, SIGN, STORE, ExecutionUnit, Rate
from histostory.errors import Position

DISPATCHED_PER_CYCLE = 5
WINDOW = 58
# Of the 68 physical registers, some hold values that no instruction will read. With this many left,
# long chains overlap as far as they do in the vendor's simulator.
REGISTERS = 52
UNITS, IN_FLIGHT = 2, 7  # the instructions that each unit can have under way
_FORWARDING = 1  # a result reaches the next instruction this long before its latency is over
_WRITING_BACK = 3  # and the instruction leaves its unit this long after that latency
_PASSES_SIMULATED = 96  # of a memory-based call's loop; the rest are like the last of those
_ARITHMETIC = ExecutionUnit.EITHER, ExecutionUnit.FIRST, ExecutionUnit.SPECIAL
_WITH_RESULTS = *_ARITHMETIC, ExecutionUnit.LOAD


class VectorWork(NamedTuple):
    """What an operation of the Vector pipe does. The cycles are without its start and its end."""

    cycles: float  # as scheduled
    dispatch_cycles: float  # the same if only dispatch held it up
    access_cycles: float  # the same if only UB's ports did
    loops: int = 0  # that it enters
    barriers: int = 0
    conflicts: int = 0  # further rounds of UB's banks
    divisions: int = 0  # of a register of integers of up to 32 bits
    is_published: bool = True  # whether the rates of all its instructions are
    lines: tuple[tuple[Position, float], ...] = ()  # each one's share, if it has several
    unit_cycles: float = 0  # of the busiest unit or port, or of dispatch, without any waiting
    chain: Chain | None = None  # of a vector function


class Task(NamedTuple):
    rate: Rate
    after: Sequence[int]  # the earlier tasks that it waits for


class _Resource:
    """Does so much work in each cycle."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.total = 0
        self._taken: dict[int, int] = {}
        self._is_full = bytearray()

    def _with_room(self, cycle: int) -> int:
        while (found := self._is_full.find(0, cycle)) < 0:
            self._is_full += bytes(1024)
        return found

    def take(self, ready: int, work: int) -> int:
        """Returns the cycle in which the work starts. What does not fit goes into later ones."""
        self.total += work
        start = cycle = self._with_room(ready)
        while (work := work + self._taken.pop(cycle, 0) - self.width) >= 0:
            self._is_full[cycle] = True
            cycle = self._with_room(cycle)
        self._taken[cycle] = work + self.width
        return start


class _Pipeline:
    def __init__(self) -> None:
        self.units = _Resource(UNITS * IN_FLIGHT)
        self.first = _Resource(IN_FLIGHT)
        self.special = _Resource(UNITS)
        # UB has two ports for loads, but no published loop gets more than one load a cycle.
        self.loads = _Resource(1)
        self.stores = _Resource(1)
        self.slot = 0  # of the next dispatch. A cycle has several.
        self.stalled = 0  # slots in which dispatch had to wait
        self._window = [0] * WINDOW  # a heap of the cycles from which its places are free
        self.free_registers = [0] * REGISTERS  # likewise

    def end_group(self) -> None:
        """A loop's pass shares no cycle of dispatch with what is outside it."""
        self.slot += -self.slot % DISPATCHED_PER_CYCLE

    def wait_until(self, cycle: int) -> None:
        if (cycles := cycle - self.slot // DISPATCHED_PER_CYCLE) > 0:
            self.slot += cycles * DISPATCHED_PER_CYCLE
            self.stalled += cycles * DISPATCHED_PER_CYCLE

    def run(self, rate: Rate, ready: int) -> int:
        """Dispatches one instruction. Returns the cycle in which it starts."""
        interval = rate.interval
        unit = rate.unit
        is_arithmetic = unit in _ARITHMETIC
        if is_arithmetic:
            self.wait_until(self._window[0])
        start = max(ready, self.slot // DISPATCHED_PER_CYCLE)
        self.slot += 1
        if unit is ExecutionUnit.MASK:
            return start
        if not is_arithmetic:
            return (self.loads if unit is ExecutionUnit.LOAD else self.stores).take(start, interval)

        # A unit is as full as its instructions are long, or as their intervals make it.
        work = rate.latency + _WRITING_BACK
        if unit is ExecutionUnit.SPECIAL:
            start = self.special.take(start, interval)
        else:
            work = max(work, interval * IN_FLIGHT)
        if unit is ExecutionUnit.FIRST:
            start = self.first.take(start, work)
        start = self.units.take(start, work)
        heapreplace(self._window, start)
        return start


def _registers_freed(tasks: Sequence[Task]) -> tuple[list[bool], list[int]]:
    """For each task, whether its result takes a register, and how many it is the last to read."""
    takes = [rate.unit in _WITH_RESULTS for rate, _ in tasks]
    last_reader = list(range(len(tasks)))
    frees = [0] * len(tasks)
    for index in reversed(range(len(tasks))):
        rate, after = tasks[index]
        if rate.unit is not ExecutionUnit.BARRIER:
            # One that is no instruction only hands its operands on.
            reader = last_reader[index] if rate.unit is ExecutionUnit.NONE else index
            for each in after:
                last_reader[each] = max(last_reader[each], reader)
        frees[last_reader[index]] += takes[index]
    return takes, frees


def _last_chain(tasks: Sequence[Task], ends: Sequence[int], most: int) -> int:
    """The latency of the chain that ends last, without its waiting, and up to `most` cycles."""
    cycles = 0
    candidates = list(range(len(tasks)))
    while candidates and cycles < most:
        rate, after = tasks[max(candidates, key=ends.__getitem__)]
        cycles += max(rate.latency - _FORWARDING, 0) * rate.steps
        candidates = list(after)
    return min(cycles, most)


def scheduled(tasks: Sequence[Task], jumps: Collection[int] = ()) -> VectorWork:
    """`jumps` has the tasks before which a loop starts, repeats or ends."""
    pipeline = _Pipeline()
    ends = list[int]()
    free = pipeline.free_registers
    for index, ((rate, after), takes, frees) in enumerate(zip(tasks, *_registers_freed(tasks))):
        if index in jumps:
            pipeline.end_group()
        start = ready = max([ends[each] for each in after], default=0)
        if takes and free:
            pipeline.wait_until(heappop(free))
        if rate.interval:
            for _ in range(rate.steps):
                for _ in range(rate.width):
                    start = pipeline.run(rate, ready)
                ready = start + rate.latency - _FORWARDING
        for _ in range(frees):
            heappush(free, start)
        ends.append(ready)

    cycles = max(ends, default=0)
    drain = _last_chain(tasks, ends, max(cycles - pipeline.slot // DISPATCHED_PER_CYCLE, 0))
    dispatching = (pipeline.slot - pipeline.stalled) // DISPATCHED_PER_CYCLE
    accessing = max(pipeline.loads.total, pipeline.stores.total)
    computing = (
        each.total / each.width for each in (pipeline.units, pipeline.first, pipeline.special)
    )
    return VectorWork(
        cycles,
        unit_cycles=max(dispatching, accessing, *computing),
        dispatch_cycles=min(cycles, dispatching + drain),
        access_cycles=min(cycles, accessing + drain),
        barriers=sum(rate.unit is ExecutionUnit.BARRIER for rate, _ in tasks),
        divisions=sum(rate.is_division for rate, _ in tasks),
        is_published=all(rate.is_published for rate, _ in tasks),
    )


def filling(size: int) -> VectorWork:
    """Of a loop that stores so many bytes."""
    return loop_work(SIGN, -(-size // 256), (), (1,))


@lru_cache(1024)
def loop_work(
    rate: Rate, passes: int, loads: tuple[int, ...], stores: tuple[int, ...]
) -> VectorWork:
    """A memory-based call is a loop over registers. Each load or store takes so many cycles."""
    if max((*loads, *stores, 0)) > 2:
        work = loop_work(
            rate, passes, *(tuple(min(n, 2) for n in each) for each in (loads, stores))
        )
        return work._replace(conflicts=passes * sum(max(n - 2, 0) for n in (*loads, *stores)))
    if passes > _PASSES_SIMULATED:
        half, whole = (loop_work(rate, _PASSES_SIMULATED // n, loads, stores) for n in (2, 1))
        more = (passes - _PASSES_SIMULATED) / (_PASSES_SIMULATED // 2)

        def extended(first: float, second: float) -> float:
            return second + (second - first) * more

        cycles = extended(half.cycles, whole.cycles)
        return whole._replace(
            cycles=cycles,
            dispatch_cycles=min(cycles, extended(half.dispatch_cycles, whole.dispatch_cycles)),
            access_cycles=min(cycles, extended(half.access_cycles, whole.access_cycles)),
            unit_cycles=extended(half.unit_cycles, whole.unit_cycles),
            divisions=passes * rate.is_division,
        )

    tasks: list[Task] = []
    jumps = set()
    for _ in range(passes):
        jumps.add(first := len(tasks))
        tasks.append(Task(MASK, ()))
        tasks += (Task(LOAD._replace(interval=each), ()) for each in loads)
        tasks.append(Task(rate, range(first, len(tasks))))
        result = [len(tasks) - 1]
        tasks += (Task(STORE._replace(interval=each), result) for each in stores)
    return scheduled(tasks, jumps)._replace(loops=1)
