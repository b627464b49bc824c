"""Predicts the cycles of a vector function, by scheduling the instructions that it ran.

The unit dispatches them in order and runs them out of order. Each starts when its operands are
ready and a unit or a port has room; the oldest goes first. Dispatch stops while too many wait, or
while no register is free. So a long chain of dependent instructions is slow unless the next passes
of its loop fit in beside it. For example, an `Add` has a latency of 4, and its result is forwarded
one cycle early. So 100 dependent ones take 300 cycles, and 100 independent ones about 50, on the
two units.

The widths are from the vendor's appendix and from wang-chonghao/VfSimulator. The costs that are
fitted to the chip are added in timing/blocks.py.
"""

from collections.abc import Collection, Sequence
from functools import lru_cache
from heapq import heappop, heappush, heapreplace
from typing import NamedTuple

from histostory.core.vector.chains import Chain, Task
from histostory.core.vector.frame import WIDTH
from histostory.core.vector.table import LOAD, MASK, SIGN, STORE, ExecutionUnit, Rate
from histostory.errors import Position
from histostory.ir.types import ceil_div

DISPATCHED_PER_CYCLE = 5
WINDOW = 58  # arithmetic instructions that can wait between their dispatch and their start
# Of the 68 physical registers, some hold values that no instruction will read. With this many left,
# long chains overlap as far as they do in the vendor's simulator.
REGISTERS = 52
UNITS = 2
IN_FLIGHT = 7  # the instructions that each unit can have under way
_FORWARDING = 1  # a result reaches the next instruction this long before its latency is over
_WRITING_BACK = 3  # and the instruction leaves its unit this long after that latency
_PASSES_SIMULATED = 96  # of a memory-based call's loop; the rest are like the last of those
_CONFLICT_FREE_CYCLES = 2  # an access's further cycles in the banks are priced as conflicts
_ARITHMETIC = ExecutionUnit.EITHER, ExecutionUnit.FIRST, ExecutionUnit.SPECIAL
_WITH_RESULTS = *_ARITHMETIC, ExecutionUnit.LOAD


class VectorWork(NamedTuple):
    """The cost of an operation of the Vector pipe, without the fixed cost of a call."""

    cycles: float  # as scheduled
    dispatch_cycles: float  # if dispatch were the only limit
    access_cycles: float  # if UB's ports were the only limit
    loops: int = 0  # how often it enters a loop
    barriers: int = 0
    conflicts: int = 0  # extra cycles of UB's banks
    divisions: int = 0  # of a register of integers of up to 32 bits
    is_published: bool = True  # whether the rates of all its instructions are
    lines: tuple[tuple[Position, float], ...] = ()  # each line's share of a vector function
    unit_cycles: float = 0  # of the busiest unit or port, or of dispatch, without any waiting
    chain: Chain | None = None  # the critical path of a vector function


class _Resource:
    """The reservation table of a unit or a port, which does `width` work in each cycle."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.total = 0
        self._reserved: dict[int, int] = {}  # the work in each cycle that is partly full
        self._is_full = bytearray()

    def _next_open_cycle(self, earliest: int) -> int:
        while (cycle := self._is_full.find(0, earliest)) < 0:
            self._is_full += bytes(1024)
        return cycle

    def reserve(self, ready: int, work: int) -> int:
        """Returns the cycle in which the work starts. What does not fit goes into later ones."""
        self.total += work
        start = cycle = self._next_open_cycle(ready)
        work += self._reserved.pop(cycle, 0)
        while work >= self.width:
            self._is_full[cycle] = True
            cycle = self._next_open_cycle(cycle)
            work += self._reserved.pop(cycle, 0) - self.width
        self._reserved[cycle] = work
        return start


class _Pipeline:
    """The vector unit's dispatch, execution units and ports while a schedule is built."""

    def __init__(self) -> None:
        self.units = _Resource(UNITS * IN_FLIGHT)
        self.first = _Resource(IN_FLIGHT)
        self.special = _Resource(UNITS)
        # UB has two ports for loads, but no published loop gets more than one load a cycle.
        self.loads = _Resource(1)
        self.stores = _Resource(1)
        self.slot = 0  # the next dispatch slot. A cycle has DISPATCHED_PER_CYCLE of them.
        self.stalled = 0  # slots in which dispatch had to wait
        # These are heaps of the cycles from which an entry of the window, or a register, is free.
        self._window = [0] * WINDOW
        self.free_registers = [0] * REGISTERS

    def end_group(self) -> None:
        """Skips the rest of this cycle's slots, since no dispatch group spans a jump."""
        self.slot += -self.slot % DISPATCHED_PER_CYCLE

    def wait_until(self, cycle: int) -> None:
        cycles = cycle - self.slot // DISPATCHED_PER_CYCLE
        if cycles > 0:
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
            port = self.loads if unit is ExecutionUnit.LOAD else self.stores
            return port.reserve(start, interval)

        # An instruction holds one of a unit's places in flight until it is written back. Unless it
        # is special, it also costs no less than the whole unit for its interval.
        work = rate.latency + _WRITING_BACK
        if unit is ExecutionUnit.SPECIAL:
            start = self.special.reserve(start, interval)
        else:
            work = max(work, interval * IN_FLIGHT)
        if unit is ExecutionUnit.FIRST:
            start = self.first.reserve(start, work)
        start = self.units.reserve(start, work)
        heapreplace(self._window, start)
        return start


def _live_ranges(tasks: Sequence[Task]) -> tuple[list[bool], list[int]]:
    """Returns whether each task's result takes a register, and how many live ranges it ends."""
    takes = [rate.unit in _WITH_RESULTS for rate, _ in tasks]
    last_reader = list(range(len(tasks)))
    frees = [0] * len(tasks)
    for index in reversed(range(len(tasks))):
        rate, after = tasks[index]
        if rate.unit is not ExecutionUnit.BARRIER:
            # A pseudo-instruction passes its operands on, so they live as long as its result.
            reader = last_reader[index] if rate.unit is ExecutionUnit.NONE else index
            for each in after:
                last_reader[each] = max(last_reader[each], reader)
        if takes[index]:
            frees[last_reader[index]] += 1
    return takes, frees


def _drain_cycles(tasks: Sequence[Task], ends: Sequence[int], most: int) -> int:
    """Returns the latency of the chain that ends last, without its waiting, capped at `most`."""
    cycles = 0
    candidates = list(range(len(tasks)))
    while candidates and cycles < most:
        rate, after = tasks[max(candidates, key=ends.__getitem__)]
        cycles += max(rate.latency - _FORWARDING, 0) * rate.steps
        candidates = list(after)
    return min(cycles, most)


def schedule_tasks(tasks: Sequence[Task], jumps: Collection[int] = ()) -> VectorWork:
    """`jumps` has the tasks before which a loop starts, repeats or ends."""
    pipeline = _Pipeline()
    ends = list[int]()
    free = pipeline.free_registers
    takes, frees = _live_ranges(tasks)
    for index, (rate, after) in enumerate(tasks):
        if index in jumps:
            pipeline.end_group()
        start = ready = max([ends[each] for each in after], default=0)
        if takes[index] and free:  # spills are not modelled: with none to wait for, it goes on
            pipeline.wait_until(heappop(free))
        if rate.interval:
            for _ in range(rate.steps):
                for _ in range(rate.width):
                    start = pipeline.run(rate, ready)
                ready = start + rate.latency - _FORWARDING
        for _ in range(frees[index]):
            heappush(free, start)
        ends.append(ready)

    cycles = max(ends, default=0)
    last_dispatch = pipeline.slot // DISPATCHED_PER_CYCLE
    drain = _drain_cycles(tasks, ends, max(cycles - last_dispatch, 0))
    dispatching = (pipeline.slot - pipeline.stalled) // DISPATCHED_PER_CYCLE
    accessing = max(pipeline.loads.total, pipeline.stores.total)
    units = pipeline.units, pipeline.first, pipeline.special
    computing = [each.total / each.width for each in units]
    return VectorWork(
        cycles,
        unit_cycles=max(dispatching, accessing, *computing),
        dispatch_cycles=min(cycles, dispatching + drain),
        access_cycles=min(cycles, accessing + drain),
        barriers=sum(rate.unit is ExecutionUnit.BARRIER for rate, _ in tasks),
        divisions=sum(rate.is_division for rate, _ in tasks),
        is_published=all(rate.is_published for rate, _ in tasks),
    )


def fill_work(size: int) -> VectorWork:
    """Returns the work of a loop that stores `size` bytes."""
    return loop_work(SIGN, ceil_div(size, WIDTH), (), (1,))


@lru_cache(1024)
def loop_work(
    rate: Rate, passes: int, loads: tuple[int, ...], stores: tuple[int, ...]
) -> VectorWork:
    """Prices a memory-based call as a loop over registers.

    `loads` and `stores` have the cycles that each access of a pass takes in UB's banks.
    """
    conflicts = sum(max(each - _CONFLICT_FREE_CYCLES, 0) for each in (*loads, *stores))
    if conflicts:
        loads = tuple(min(each, _CONFLICT_FREE_CYCLES) for each in loads)
        stores = tuple(min(each, _CONFLICT_FREE_CYCLES) for each in stores)
        return loop_work(rate, passes, loads, stores)._replace(conflicts=passes * conflicts)
    if passes > _PASSES_SIMULATED:
        half = loop_work(rate, _PASSES_SIMULATED // 2, loads, stores)
        whole = loop_work(rate, _PASSES_SIMULATED, loads, stores)
        more_halves = (passes - _PASSES_SIMULATED) / (_PASSES_SIMULATED // 2)

        def extrapolate(first: float, second: float) -> float:
            return second + (second - first) * more_halves

        cycles = extrapolate(half.cycles, whole.cycles)
        return whole._replace(
            cycles=cycles,
            dispatch_cycles=min(cycles, extrapolate(half.dispatch_cycles, whole.dispatch_cycles)),
            access_cycles=min(cycles, extrapolate(half.access_cycles, whole.access_cycles)),
            unit_cycles=extrapolate(half.unit_cycles, whole.unit_cycles),
            divisions=passes if rate.is_division else 0,
        )

    tasks: list[Task] = []
    jumps = set()
    for _ in range(passes):
        first = len(tasks)
        jumps.add(first)
        tasks.append(Task(MASK, ()))
        tasks += (Task(LOAD._replace(interval=each), ()) for each in loads)
        tasks.append(Task(rate, range(first, len(tasks))))
        result = [len(tasks) - 1]
        tasks += (Task(STORE._replace(interval=each), result) for each in stores)
    return schedule_tasks(tasks, jumps)._replace(loops=1)
