"""One core's four pipes: what each was given to do, and what each has waited for.

Operations are numbered from 1 on each pipe, and order is kept as vector clocks. If MTE2 has been
given three copies and sets a flag, the flag carries "MTE2 is done up to 3". The pipe that waits for
the flag acquires that clock, and so does whatever it is given afterwards.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from histostory.errors import Position
from histostory.ir.types import Array

PIPES = SCALAR, VECTOR, MTE2, MTE3 = 0, 1, 2, 3  # as the prelude numbers them
PIPE_NAMES = "S", "V", "MTE2", "MTE3"

# For the Vector pipe, MTE2 and MTE3, the number of the last operation that is known to be over.
# Scalar issues all work, so its own past is always over. In its place stands what is known of other
# cores, as a number that `OtherCores` gives out.
Clock: TypeAlias = tuple[int, int, int, int]
REMOTE = 0
NOTHING_KNOWN: Clock = 0, 0, 0, 0


class Transfer(NamedTuple):
    """The cost of a copy between GM and UB."""

    size: int  # bytes
    rows: int  # that are not adjacent in GM
    sectors: int
    is_atomic: bool = False
    bypasses_l2: bool = False


class Fetch(NamedTuple):
    """The cost of Scalar's waiting for a value from GM."""

    is_in_l2: bool


class Operation(NamedTuple):
    """Work for a pipe. Scalar's only operation is to wait for GM."""

    pipe: int
    name: str
    where: Position
    cost: Hashable


class Wait(NamedTuple):
    pipe: int
    until: Clock


class Arrival(NamedTuple):
    """At a meeting of cores, once the work of `after` is over."""

    meeting: Hashable
    after: Clock


class Departure(NamedTuple):
    """The pipe goes on when all have arrived at the meeting."""

    meeting: Hashable
    pipe: int


# A number stands for so much work of the Scalar unit.
Step: TypeAlias = int | Operation | Wait | Arrival | Departure


@dataclass
class Trace:
    """What a block did, in the order in which Scalar issued it."""

    steps: list[Step] = field(default_factory=list)
    lines: dict[Position, float] = field(
        default_factory=lambda: defaultdict(float)
    )  # Scalar's work
    thread_work: list[float] = field(default_factory=list)  # of each call of threads, to compare
    ub_bytes: int = 0  # the most that it had in use


class OtherCores:
    """Vector clocks over all blocks, each an array of [block, pipe]. Number 0 knows nothing."""

    def __init__(self, blocks: int) -> None:
        self.clocks: list[Array] = [np.zeros((blocks, len(PIPES)), np.int32)]
        self._joins: dict[tuple[int, int], int] = {}

    def add(self, clock: Array) -> int:
        self.clocks.append(clock)
        return len(self.clocks) - 1

    def join(self, a: int, b: int) -> int:
        older, newer = sorted((a, b))
        if not older or older == newer:
            return newer
        if (older, newer) not in self._joins:
            both = np.maximum(self.clocks[older], self.clocks[newer])
            is_new = (both != self.clocks[newer]).any()
            self._joins[older, newer] = self.add(both) if is_new else newer
        return self._joins[older, newer]


class Pipes:
    def __init__(self, others: OtherCores) -> None:
        self.trace = Trace()
        self.known: list[Clock] = [NOTHING_KNOWN] * len(PIPES)  # by each pipe's next operation
        self.issued = [0] * len(PIPES)  # for Scalar, its accesses to GM
        self.work = 0  # of Scalar so far
        self.next_sample = 1  # the work at which an `aicore` kernel's line is looked up next
        self._traced = 0
        self._others = others

    def record(self, step: Step | None = None) -> None:
        steps = self.trace.steps
        if self.work > self._traced:
            steps.append(self.work - self._traced)
            self._traced = self.work
        if step is not None:
            steps.append(step)

    def issue(self, operation: Operation) -> int:
        """Returns the operation's number on its pipe."""
        self.record(operation)
        self.issued[operation.pipe] += 1
        return self.issued[operation.pipe]

    def join(self, a: Clock, b: Clock) -> Clock:
        return (
            a[0] if a[0] == b[0] else self._others.join(a[0], b[0]),
            a[1] if a[1] > b[1] else b[1],
            a[2] if a[2] > b[2] else b[2],
            a[3] if a[3] > b[3] else b[3],
        )

    def release(self, pipe: int) -> Clock:
        """What is over once the pipe has done all that it was given."""
        remote, vector, mte2, mte3 = known = self.known[pipe]
        if pipe == VECTOR:
            return remote, self.issued[VECTOR], mte2, mte3
        if pipe == MTE2:
            return remote, vector, self.issued[MTE2], mte3
        return (remote, vector, mte2, self.issued[MTE3]) if pipe == MTE3 else known

    def release_all(self) -> Clock:
        return self.join(self.join(self.release(VECTOR), self.release(MTE2)), self.release(MTE3))

    def acquire(self, pipe: int, clock: Clock) -> None:
        """The pipe stalls until that is over. If it is Scalar, no pipe is given anything sooner."""
        known = self.known[pipe]
        if clock == known or (joined := self.join(known, clock)) == known:
            return
        if pipe == SCALAR:
            self.record(Wait(pipe, joined))
            self.known[:] = (self.join(each, joined) for each in self.known)
        else:
            self.trace.steps.append(Wait(pipe, joined))
            self.known[pipe] = joined

    def before_last(self, pipe: int) -> Clock:
        """What is over when the pipe's newest operation starts. Only copies overlap each other."""
        remote, _, mte2, mte3 = known = self.known[pipe]
        return (remote, self.issued[VECTOR] - 1, mte2, mte3) if pipe == VECTOR else known


def only(pipe: int, number: int) -> Clock:
    """The clock that knows of one pipe alone."""
    return 0, number * (pipe == VECTOR), number * (pipe == MTE2), number * (pipe == MTE3)


def waiting_for(earlier: int, later: int, has_barrier: bool = True) -> str:
    """The remedy for two operations that nothing orders, in the words of `aicore`."""
    if earlier == later and has_barrier:
        return f"call AscendC::PipeBarrier<PIPE_{PIPE_NAMES[later]}>()"
    flag = f'"{PIPE_NAMES[earlier]}_{PIPE_NAMES[SCALAR if earlier == later else later]}"'
    return f"set_flag({flag}) and then wait_flag({flag})"
