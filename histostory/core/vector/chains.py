"""The longest chain of dependent instructions in a vector function's run, for the advice."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from histostory.core.vector.table import ExecutionUnit, Rate
from histostory.errors import Position


class Chain(NamedTuple):
    where: Position  # the line that has most of its cycles
    carried_cycles: int  # in instructions that it passes more than once, as a running sum does


class _ChainInstruction(Protocol):
    @property
    def where(self) -> Position: ...


class _ChainTask(Protocol):
    @property
    def rate(self) -> Rate: ...

    @property
    def after(self) -> Sequence[int]: ...


def longest_chain(
    tasks: Sequence[_ChainTask], instructions: Sequence[_ChainInstruction]
) -> Chain | None:
    """Each task has the earlier ones that it waits for, and the instruction that it is a run of."""
    ends: list[int] = []
    for task in tasks:
        ready = max([ends[each] for each in task.after], default=0)
        ends.append(ready + _latency(task.rate))
    if not any(ends):
        return None
    lines = Counter[Position]()
    carried = 0
    seen = set[int]()
    candidates: Sequence[int] = range(len(tasks))
    while candidates:
        last = max(candidates, key=ends.__getitem__)
        instruction = instructions[last]
        cycles = _latency(tasks[last].rate)
        lines[instruction.where] += cycles
        if id(instruction) in seen:
            carried += cycles
        seen.add(id(instruction))
        candidates = tasks[last].after
    return Chain(max(lines, key=lines.__getitem__), carried)


def _latency(rate: Rate) -> int:
    return (
        0 if rate.unit in (ExecutionUnit.NONE, ExecutionUnit.BARRIER) else rate.latency * rate.steps
    )
