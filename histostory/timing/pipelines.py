"""The time of a block-level launch: each block's trace, replayed on four pipes that overlap.

An operation starts when Scalar has issued it, its pipe is free, and all that it waits for is over.
A copy frees its pipe when its bytes have moved, and is over a latency later. With copies of 100
cycles and a latency of 50:

    copy A              MTE2      0 to 100, over at 150
    copy B              MTE2    100 to 200, over at 250
    wait for A, add     Vector  from 150

Blocks with equal traces are replayed together, with an array of times in place of each number. Each
such group is a generator, which yields at a cross-core barrier until all groups have arrived.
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
    """What the steps of a trace cost, in cycles."""

    scalar: float  # for each unit of Scalar's work
    # Returns how long an operation occupies its pipe, and its latency after that. The second
    # argument is whether all cores run it at the same time.
    operation: Callable[[Operation, bool], tuple[float, float]]
    threads: Sequence[Array]  # for each block, the cycles of each of its calls
    barrier: float  # from the last arrival at a cross-core barrier to its release


class Replay(NamedTuple):
    """The outcome of a replay, in cycles."""

    ends: Array  # [block], counted from the launch's start
    busy: Array  # [pipe, block]
    first_block: list[Busy]


def group_by_steps(traces: Sequence[Trace]) -> list[list[int]]:
    """Groups the blocks whose traces have equal steps."""
    groups: dict[tuple[Step, ...], list[int]] = defaultdict(list)
    for block, trace in enumerate(traces):
        groups[tuple(trace.steps)].append(block)
    return list(groups.values())


class _BarrierArrivals:
    """For each cross-core barrier, the arrivals that are missing, and the latest one's cycle."""

    def __init__(self, traces: Sequence[Trace], groups: list[list[int]]) -> None:
        self.missing: dict[Hashable, int] = defaultdict(int)
        self.latest: dict[Hashable, float] = defaultdict(float)
        for group in groups:
            for step in traces[group[0]].steps:
                if type(step) is Arrival:
                    self.missing[step.barrier_key] += 1


def replay(
    traces: Sequence[Trace], groups: list[list[int]], starts: Array, prices: Prices
) -> Replay:
    """Replays all blocks. `starts` has the cycle at which each block's Scalar unit begins."""
    result = Replay(np.zeros(len(traces)), np.zeros((len(PIPES), len(traces))), [])
    arrivals = _BarrierArrivals(traces, groups)
    running = [
        _replay_group(traces[group[0]], group, starts, prices, arrivals, result) for group in groups
    ]
    while running:
        running = [each for each in running if next(each, False)]
    return result


def _replay_group(
    trace: Trace,
    blocks: list[int],
    starts: Array,
    prices: Prices,
    arrivals: _BarrierArrivals,
    result: Replay,
) -> Iterator[bool]:
    """Writes the times of these blocks to `result`, and yields while they wait for other groups."""
    # Only threads and cross-core barriers make the blocks differ. Otherwise a time is one float.
    per_block = len(blocks) > 1 and bool(trace.thread_work or arrivals.missing)
    latest: Callable[[Any, Any], Any] = np.maximum if per_block else max
    origin = starts[blocks] if per_block else float(starts[blocks[0]])
    timed_blocks = blocks if per_block else blocks[:1]
    calls = iter(np.transpose([prices.threads[block] for block in timed_blocks]))
    free = [origin] * len(PIPES)  # when each pipe can start its next operation
    busy = [0.0] * len(PIPES)
    ends: list[list[Any]] = [[origin] for _ in PIPES]  # [pipe][operation's number]
    spans = result.first_block if blocks[0] == 0 else None
    costs: dict[int, tuple[float, float]] = {}
    cycles: Any
    done = [origin] * len(PIPES)  # when all that each pipe has been given is over
    # The cores are in step for a pipe's first run of operations, and again after a barrier.
    in_step = set(PIPES)
    last_pipe = SCALAR

    def end_of(clock: Clock) -> Any:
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
            if pipe != last_pipe and pipe != SCALAR:
                in_step.discard(last_pipe)
                last_pipe = pipe
            if type(step.cost) is ThreadCallCost:
                cycles = next(calls) if per_block else float(next(calls)[0])
                latency = 0.0
            elif pipe in in_step:
                cycles, latency = prices.operation(step, True)
            else:
                if id(step) not in costs:
                    costs[id(step)] = prices.operation(step, False)
                cycles, latency = costs[id(step)]
        elif type(step) is Wait:
            free[step.pipe] = latest(free[step.pipe], end_of(step.until))
            continue
        elif type(step) is Arrival:
            arrival = float(np.max(latest(free[SCALAR], end_of(step.after))))
            arrivals.latest[step.barrier_key] = max(arrivals.latest[step.barrier_key], arrival)
            arrivals.missing[step.barrier_key] -= 1
            continue
        else:
            assert type(step) is Departure
            barrier, pipe = step
            while arrivals.missing[barrier]:
                yield True
            free[pipe] = latest(free[pipe], arrivals.latest[barrier] + prices.barrier)
            in_step = set(PIPES)
            last_pipe = SCALAR
            continue
        free[pipe] = end = start + cycles
        if latency:  # the next copy may start during it, and that time is counted once
            start = latest(start, done[pipe])
            end = latest(end + latency, start)
        done[pipe] = end
        busy[pipe] = busy[pipe] + (end - start)

        if operation:
            ends[pipe].append(end)
        if spans is not None:
            spans.append(Busy(pipe, _first(start), _first(end), operation))
    end = reduce(latest, [*free, *done])
    result.ends[blocks] = end - origin + starts[blocks]
    for pipe in PIPES:
        result.busy[pipe, blocks] = busy[pipe]


def _first(times: Any) -> float:
    return float(times[0] if type(times) is np.ndarray else times)
