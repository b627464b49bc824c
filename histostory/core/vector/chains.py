"""Finds the critical path of a vector function's run, for the advice on dependent chains."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from histostory.core.vector.instructions import Instruction
from histostory.core.vector.table import ExecutionUnit, Rate
from histostory.errors import Position


class Task(NamedTuple):
    """One run of an instruction, as a node in the graph of dependences."""

    rate: Rate
    after: Sequence[int]  # the earlier tasks that it waits for


class Chain(NamedTuple):
    where: Position  # the line that has most of its cycles
    carried_cycles: int  # spent in instructions that it passes again, as a running sum does


def longest_chain(tasks: Sequence[Task], instructions: Sequence[Instruction]) -> Chain | None:
    """Returns None if no task has a latency. `instructions` has the instruction of each task."""
    ends: list[int] = []
    for task in tasks:
        ready = max([ends[each] for each in task.after], default=0)
        ends.append(ready + _latency(task.rate))
    if not any(ends):
        return None

    # Walk back from the task that ends last, each time to the operand that was ready last.
    lines = Counter[Position]()
    carried = 0
    seen = set[Instruction]()
    candidates: Sequence[int] = range(len(tasks))
    while candidates:
        last = max(candidates, key=ends.__getitem__)
        instruction = instructions[last]
        cycles = _latency(tasks[last].rate)
        lines[instruction.where] += cycles
        if instruction in seen:
            carried += cycles
        seen.add(instruction)
        candidates = tasks[last].after
    return Chain(max(lines, key=lines.__getitem__), carried)


def _latency(rate: Rate) -> int:
    if rate.unit in (ExecutionUnit.NONE, ExecutionUnit.BARRIER):
        return 0
    return rate.latency * rate.steps
