"""One core's four pipes, and the vector clocks that order their operations.

Scalar issues all work, and the Vector pipe (V), MTE2 (copies in) and MTE3 (copies out) run it
asynchronously. Operations are numbered from 1 on each pipe. Each pipe has a *vector clock*, here
written (V, MTE2, MTE3): the last operation of each that happens before this pipe's next one.
Setting a flag is a *release*, which adds the pipe's own work to its clock and publishes the result.
Waiting for the flag is an *acquire*, which takes the maximum of the two clocks.

    DataCopy(a, x)      MTE2 #1
    DataCopy(b, y)      MTE2 #2    MTE2's clock is still (0, 0, 0), since copies may overlap
    SetFlag<MTE2_V>                the flag holds (0, 2, 0)
    WaitFlag<MTE2_V>               V's clock becomes (0, 2, 0)
    Add(c, a, b)        V #1       so both copies happen before it
    SetFlag<V_MTE3>                the flag holds (1, 2, 0)
    WaitFlag<V_MTE3>               MTE3's clock becomes (1, 2, 0)
    DataCopy(z, c)      MTE3 #1    it follows MTE2's copies too, though it never waited for MTE2

Queues, mutexes and barriers release and acquire in the same way. hazards.py checks accesses against
these clocks, and timing/pipelines.py replays the `Trace` of operations and waits.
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

# A vector clock, indexed by pipe. Scalar needs no component, since what it has done happens before
# all that it issues later. Index 0 is `REMOTE` instead: the number of a clock in `OtherCores`.
Clock: TypeAlias = tuple[int, int, int, int]
REMOTE = 0
ZERO_CLOCK: Clock = 0, 0, 0, 0


class Transfer(NamedTuple):
    """The cost of a copy between GM and UB."""

    size: int  # bytes
    rows: int  # rows that are adjacent in GM count as one
    sectors: int
    is_atomic: bool = False
    bypasses_l2: bool = False


class Fetch(NamedTuple):
    """The cost of a read of GM that stalls Scalar."""

    is_in_l2: bool


class Operation(NamedTuple):
    """Work for a pipe. Scalar's only operation is to wait for GM."""

    pipe: int
    name: str
    where: Position
    cost: Hashable


class Wait(NamedTuple):
    """The pipe stalls until every operation that the clock covers has finished."""

    pipe: int
    until: Clock


class Arrival(NamedTuple):
    """The core arrives at a cross-core barrier, once the operations in `after` have finished."""

    barrier_key: Hashable  # identifies the barrier
    after: Clock


class Departure(NamedTuple):
    """The pipe stalls until all of a cross-core barrier's cores have arrived."""

    barrier_key: Hashable
    pipe: int


# An int is an amount of Scalar's work, in the units of `scalar_work` in generation.py.
Step: TypeAlias = int | Operation | Wait | Arrival | Departure


@dataclass
class Trace:
    """What a block did, in the order in which Scalar issued it."""

    steps: list[Step] = field(default_factory=list)
    # Scalar's work on each source line.
    lines: dict[Position, float] = field(default_factory=lambda: defaultdict(float))
    # The instructions of each call of threads. The timing divides time among the calls by these.
    thread_work: list[float] = field(default_factory=list)
    ub_bytes: int = 0  # the peak


class OtherCores:
    """A numbered table of vector clocks over all blocks, each an array of [block, pipe].

    Clock 0 is all zeros. Only cross-core barriers and signals add more.
    """

    def __init__(self, blocks: int) -> None:
        self.clocks: list[Array] = [np.zeros((blocks, len(PIPES)), np.int32)]
        self._joins: dict[tuple[int, int], int] = {}

    def add(self, clock: Array) -> int:
        self.clocks.append(clock)
        return len(self.clocks) - 1

    def join(self, a: int, b: int) -> int:
        """Returns the number of the two clocks' maximum."""
        older, newer = sorted((a, b))
        if not older or older == newer:
            return newer
        if (older, newer) not in self._joins:
            joined = np.maximum(self.clocks[older], self.clocks[newer])
            is_new = (joined != self.clocks[newer]).any()
            self._joins[older, newer] = self.add(joined) if is_new else newer
        return self._joins[older, newer]


class Pipes:
    """The vector clock and the count of operations of each pipe, and the core's trace."""

    def __init__(self, others: OtherCores) -> None:
        self.trace = Trace()
        self.clocks: list[Clock] = [ZERO_CLOCK] * len(PIPES)  # for each pipe's next operation
        self.issued = [0] * len(PIPES)  # Scalar counts its accesses to GM here
        self.work = 0  # Scalar's, so far
        self.next_sample = 1  # the work at which an `aicore` kernel's line is looked up next
        self._traced = 0  # how much of `work` is in the trace
        self._others = others

    def record(self, step: Step | None = None) -> None:
        """Appends to the trace Scalar's work since the last record, and then the step."""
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
        """Returns the pipe's clock, extended to cover all that has been issued to the pipe."""
        clock = self.clocks[pipe]
        remote, vector, mte2, mte3 = clock
        if pipe == VECTOR:
            return remote, self.issued[VECTOR], mte2, mte3
        if pipe == MTE2:
            return remote, vector, self.issued[MTE2], mte3
        if pipe == MTE3:
            return remote, vector, mte2, self.issued[MTE3]
        return clock

    def release_all(self) -> Clock:
        return self.join(self.join(self.release(VECTOR), self.release(MTE2)), self.release(MTE3))

    def acquire(self, pipe: int, clock: Clock) -> None:
        """Makes the pipe wait for a clock.

        Scalar issues all work, so its wait orders every pipe.
        """
        current = self.clocks[pipe]
        if clock == current:
            return
        joined = self.join(current, clock)
        if joined == current:
            return
        if pipe == SCALAR:
            self.record(Wait(pipe, joined))
            self.clocks[:] = (self.join(each, joined) for each in self.clocks)
        else:
            self.trace.steps.append(Wait(pipe, joined))
            self.clocks[pipe] = joined

    def clock_before_newest(self, pipe: int) -> Clock:
        """Returns the clock at the start of the pipe's newest operation."""
        if pipe != VECTOR:
            return self.clocks[pipe]
        # Vector operations run in order, whereas copies may overlap each other.
        remote, _, mte2, mte3 = self.clocks[VECTOR]
        return remote, self.issued[VECTOR] - 1, mte2, mte3


def single_pipe_clock(pipe: int, number: int) -> Clock:
    """Returns the clock that covers one pipe's operations up to `number`, and nothing else."""
    if pipe == VECTOR:
        return 0, number, 0, 0
    return (0, 0, number, 0) if pipe == MTE2 else (0, 0, 0, number)


def ordering_remedy(earlier: int, later: int, has_barrier: bool = True) -> str:
    """Words the remedy for unordered operations on two pipes. `aicore` has no pipe barrier."""
    if earlier == later and has_barrier:
        return f"call AscendC::PipeBarrier<PIPE_{PIPE_NAMES[later]}>()"
    waiter = SCALAR if earlier == later else later
    flag = f'"{PIPE_NAMES[earlier]}_{PIPE_NAMES[waiter]}"'
    return f"set_flag({flag}) and then wait_flag({flag})"
