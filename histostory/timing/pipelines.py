"""The time of a block-level launch: each block's trace, replayed on four pipes that overlap.

An operation starts when Scalar has issued it, its pipe is free, and all that it waits for is over.
A copy frees its pipe when its bytes have moved, and is over a latency later.
Blocks with equal traces are replayed together, with an array of times in place of each number.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from histostory.core.pipes import (
    MTE2,
    MTE3,
    PIPES,
    SCALAR,
    VECTOR,
    Arrival,
    Clock,
    Departure,
    Operation,
    Step,
    Trace,
    Wait,
)
from histostory.core.scalar import ThreadCallCost
from histostory.ir.types import Array


class Busy(NamedTuple):
    """A span of time in which a pipe works, in cycles. Scalar's has no operation."""

    pipe: int
    start: float
    end: float
    operation: Operation | None


class Prices(NamedTuple):
    scalar: float  # cycles for each unit of its work
    # For how long an operation takes its pipe, and how much later it is over. The second argument
    # is whether all cores do it at the same time.
    operation: Callable[[Operation, bool], tuple[float, float]]
    threads: Sequence[Array]  # for each block, the cycles of each of its calls
    meeting: float


class Replay(NamedTuple):
    ends: Array  # [block], counted from the launch's start
    busy: Array  # [pipe, block]
    first_block: list[Busy]


def alike(traces: Sequence[Trace]) -> list[list[int]]:
    """The blocks, grouped by their steps."""
    groups: dict[tuple[Step, ...], list[int]] = defaultdict(list)
    for block, trace in enumerate(traces):
        groups[tuple(trace.steps)].append(block)
    return list(groups.values())


class _Meetings:
    def __init__(self, traces: Sequence[Trace], groups: list[list[int]]) -> None:
        self.missing: dict[Hashable, int] = defaultdict(int)
        self.last: dict[Hashable, float] = defaultdict(float)
        for group in groups:
            for step in traces[group[0]].steps:
                if type(step) is Arrival:
                    self.missing[step.meeting] += 1


def replay(
    traces: Sequence[Trace], groups: list[list[int]], starts: Array, prices: Prices
) -> Replay:
    """`starts` has the cycle at which each block's Scalar unit begins."""
    result = Replay(np.zeros(len(traces)), np.zeros((len(PIPES), len(traces))), [])
    meetings = _Meetings(traces, groups)
    running = [
        _replay(traces[group[0]], group, starts, prices, meetings, result) for group in groups
    ]
    while running:
        running = [each for each in running if next(each, False)]
    return result


def _replay(
    trace: Trace,
    blocks: list[int],
    starts: Array,
    prices: Prices,
    meetings: _Meetings,
    result: Replay,
) -> Iterator[bool]:
    """Yields while it has to wait for other groups."""
    # Unless their threads or their meetings tell the blocks apart, one number does for all.
    differ = len(blocks) > 1 and bool(trace.thread_work or meetings.missing)
    latest: Callable[[Any, Any], Any] = np.maximum if differ else max
    origin = starts[blocks] if differ else float(starts[blocks[0]])
    calls = iter(np.transpose([prices.threads[b] for b in (blocks if differ else blocks[:1])]))
    free = [origin] * len(PIPES)
    busy = [0.0] * len(PIPES)
    ends: list[list[Any]] = [[origin] for _ in PIPES]
    shown = result.first_block if blocks[0] == 0 else None
    costs: dict[int, tuple[float, float]] = {}
    cycles: Any
    done = [origin] * len(PIPES)  # when all that each pipe has been given is over
    # The cores are in step for a pipe's first run of operations, and again after a meeting.
    untouched = set(PIPES)
    running = SCALAR

    def over(clock: Clock) -> Any:
        copies = latest(ends[MTE2][clock[MTE2]], ends[MTE3][clock[MTE3]])
        return latest(ends[VECTOR][clock[VECTOR]], copies)

    for step in trace.steps:
        operation: Operation | None = None
        if type(step) is int:
            pipe = SCALAR
            start = free[SCALAR]
            cycles = step * prices.scalar
            latency = 0.0
        elif type(step) is Operation:
            operation = step
            pipe = step.pipe
            start = latest(free[pipe], free[SCALAR])
            if pipe != running and pipe != SCALAR:
                untouched.discard(running)
                running = pipe
            if type(step.cost) is ThreadCallCost:
                cycles = next(calls) if differ else float(next(calls)[0])
                latency = 0.0
            elif pipe in untouched:
                cycles, latency = prices.operation(step, True)
            else:
                if id(step) not in costs:
                    costs[id(step)] = prices.operation(step, False)
                cycles, latency = costs[id(step)]
        elif type(step) is Wait:
            free[step.pipe] = latest(free[step.pipe], over(step.until))
            continue
        elif type(step) is Arrival:
            arrival = float(np.max(latest(free[SCALAR], over(step.after))))
            meetings.last[step.meeting] = max(meetings.last[step.meeting], arrival)
            meetings.missing[step.meeting] -= 1
            continue
        else:
            assert type(step) is Departure
            meeting, pipe = step
            while meetings.missing[meeting]:
                yield True
            free[pipe] = latest(free[pipe], meetings.last[meeting] + prices.meeting)
            untouched = set(PIPES)
            running = SCALAR
            continue
        free[pipe] = end = start + cycles
        if latency:  # the next copy may start during it, and that time is counted once
            start = latest(start, done[pipe])
            end = latest(end + latency, start)
        done[pipe], busy[pipe] = end, busy[pipe] + (end - start)
        if operation:
            ends[pipe].append(end)
        if shown is not None:
            shown.append(Busy(pipe, _first(start), _first(end), operation))
    end = reduce(latest, [*free, *done])
    result.ends[blocks] = end - origin + starts[blocks]
    for pipe in PIPES:
        result.busy[pipe, blocks] = busy[pipe]


def _first(times: Any) -> float:
    return float(times[0] if type(times) is np.ndarray else times)
