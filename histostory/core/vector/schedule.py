"""The cycles of a vector function, from the instructions that it ran.

The unit runs them out of order. Each starts when it has been dispatched, its operands are ready,
and a unit or a port is free; the oldest goes first. So a long chain of dependent instructions is
slow unless the next passes of its loop fit into the window beside it.

The widths are from the vendor's appendix and from wang-chonghao/VfSimulator.
"""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from histostory.core.vector.chains import Chain
from histostory.core.vector.table import LOAD, SIGN, STORE, Rate, Unit
from histostory.errors import Position

DISPATCHED_PER_CYCLE, WINDOW = 5, 58
START_CYCLES, DRAIN_CYCLES = 23, 12
_PASSES_SIMULATED = 48  # of a memory-based call's loop; the rest are like the last of those


class VectorWork(NamedTuple):
    """The cost of an operation of the Vector pipe."""

    cycles: float  # without its start and its end
    is_published: bool = True  # whether the rates of all its instructions are
    lines: tuple[tuple[Position, float], ...] = ()  # each one's share, if it has several
    conflicts: int = 0  # of its cycles, those that are lost to the banks of UB
    chain: Chain | None = None  # of a vector function


def filling(size: int) -> VectorWork:
    """Of a loop that stores so many bytes."""
    return loop_work(SIGN, -(-size // 256), (), (1,))


class Task(NamedTuple):
    rate: Rate
    after: Sequence[int]  # the earlier tasks that it waits for


class _Resource:
    """Serves so many instructions in each cycle."""

    def __init__(self, width: int) -> None:
        self.width, self.first_free = width, 0
        self.taken: Counter[int] = Counter()

    def take(self, start: int, cycles: int) -> None:
        for cycle in range(start, start + cycles):
            self.taken[cycle] += 1
        while self.taken[self.first_free] >= self.width:
            del self.taken[self.first_free]
            self.first_free += 1


def _reserve(resources: Sequence[_Resource], start: int, cycles: int) -> int:
    """Returns the first cycle from which all have room for so long."""
    start = cycle = max(start, *(each.first_free for each in resources))
    while cycle < start + cycles:
        for each in resources:
            if each.taken.get(cycle, 0) >= each.width:
                start = cycle + 1
        cycle += 1
    for each in resources:
        each.take(start, cycles)
    return start


def cycles_of(tasks: Iterable[Task]) -> int:
    units, ports = _Resource(2), _Resource(2)  # UB serves two loads, or a load and a store
    needs = {
        Unit.EITHER: [units],
        Unit.FIRST: [units, _Resource(1)],
        Unit.LOAD: [ports],
        Unit.STORE: [ports, _Resource(1)],
    }
    ends: list[int] = []
    waiting = deque([0] * WINDOW, WINDOW)  # when each of the latest left the window
    dispatched = 0.0
    for rate, after in tasks:
        ready = max([ends[each] for each in after], default=0)
        for _ in range(rate.steps if rate.unit is not Unit.NONE else 0):
            dispatched = max(dispatched + 1 / DISPATCHED_PER_CYCLE, waiting[0])
            start = _reserve(needs[rate.unit], max(ready, int(dispatched)), rate.interval)
            waiting.append(start)
            ready = start + rate.latency
        ends.append(ready)
    return max(ends, default=0)


@lru_cache(1024)
def loop_work(
    rate: Rate, passes: int, loads: tuple[int, ...], stores: tuple[int, ...]
) -> VectorWork:
    """A memory-based call is a loop over registers. Each load or store takes so many cycles."""

    def simulated(count: int) -> int:
        tasks: list[Task] = []
        for _ in range(count):
            first = len(tasks)
            tasks += (Task(LOAD._replace(interval=each), ()) for each in loads)
            tasks.append(Task(rate, range(first, len(tasks))))
            result = [len(tasks) - 1]
            tasks += (Task(STORE._replace(interval=each), result) for each in stores)
        return cycles_of(tasks)

    if max((*loads, *stores, 0)) > 2:
        work = loop_work(
            rate, passes, *(tuple(min(n, 2) for n in each) for each in (loads, stores))
        )
        lost = passes * sum(max(n - 2, 0) for n in (*loads, *stores))
        return work._replace(cycles=work.cycles + lost, conflicts=lost)
    if passes <= _PASSES_SIMULATED:
        return VectorWork(simulated(passes), rate.is_published)
    half, whole = (loop_work(rate, _PASSES_SIMULATED // n, loads, stores).cycles for n in (2, 1))
    each_pass = (whole - half) / (_PASSES_SIMULATED // 2)
    return VectorWork(whole + each_pass * (passes - _PASSES_SIMULATED), rate.is_published)
