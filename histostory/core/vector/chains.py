"""The longest chain of dependent instructions in a vector function's run, for the advice."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from histostory.core.vector.table import Rate, Unit
from histostory.errors import Position


class Chain(NamedTuple):
    where: Position  # the line that has most of its cycles
    carried_cycles: int  # in instructions that it passes more than once, as a running sum does
    unit_cycles: float  # what the function would take if no instruction waited for another


class _Instruction(Protocol):
    @property
    def where(self) -> Position: ...


class _Task(Protocol):
    @property
    def rate(self) -> Rate: ...

    @property
    def after(self) -> Sequence[int]: ...


def longest_chain(tasks: Sequence[_Task], instructions: Sequence[_Instruction]) -> Chain | None:
    """Each task has the earlier ones that it waits for, and the instruction that it is a run of."""
    ends: list[int] = []
    for task in tasks:
        ready = max([ends[each] for each in task.after], default=0)
        ends.append(ready + _latency(task.rate))
    if not any(ends):
        return None
    lines, carried, seen = Counter[Position](), 0, set[int]()
    candidates: Sequence[int] = range(len(tasks))
    while candidates:
        last = max(candidates, key=ends.__getitem__)
        instruction, cycles = instructions[last], _latency(tasks[last].rate)
        lines[instruction.where] += cycles
        if id(instruction) in seen:
            carried += cycles
        seen.add(id(instruction))
        candidates = tasks[last].after
    return Chain(max(lines, key=lines.__getitem__), carried, _unit_cycles(tasks))


def _latency(rate: Rate) -> int:
    return 0 if rate.unit is Unit.NONE else rate.latency * rate.steps


def _unit_cycles(tasks: Sequence[_Task]) -> float:
    """Of the busiest: the two units, the first of them, the two ports, or the one that stores."""
    asked = Counter[Unit]()
    for rate, count in Counter(task.rate for task in tasks).items():
        asked[rate.unit] += count * rate.interval * rate.steps
    units = (asked[Unit.EITHER] + asked[Unit.FIRST]) / 2
    ports = (asked[Unit.LOAD] + asked[Unit.STORE]) / 2
    return max(units, asked[Unit.FIRST], ports, asked[Unit.STORE])
