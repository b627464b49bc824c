"""The profile of a block-level launch, from its pipes' traces and its threads' counts."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from histostory.chips.chip import Chip
from histostory.core.pipes import (
    MTE2,
    MTE3,
    SCALAR,
    VECTOR,
    Fetch,
    Operation,
    Trace,
    Transfer,
)
from histostory.core.scalar import ThreadCallCost
from histostory.core.vector.schedule import VectorWork
from histostory.errors import Position
from histostory.ir.types import Array
from histostory.timing import dispatch, simt
from histostory.timing.copies import CopyPrices, CopyTraffic
from histostory.timing.counts import Counts, Metric
from histostory.timing.pipelines import Busy, Prices, Replay, replay
from histostory.timing.profile import Analysis, PipeSpan, Profile, Timeline, Work, summarize
from histostory.timing.registers import Registers

PIPE_TITLES = "Scalar", "Vector", "MTE2", "MTE3"
_PIPE_KEYS = "scalar", "vec", "mte2", "mte3"
# Python's arithmetic cannot be counted, so each get or set of an `aicore` kernel stands for this
# many Scalar instructions. That is the ratio in the tutorial's loop, counted in C++.
_WORK_PER_ACCESS = 38
_MOST_REPLAYS = 8
_TOLERANCE = 0.005


class ThreadFunction(NamedTuple):
    """What one call of threads in the source did, over all the times that it ran."""

    site: int
    counts: Counts
    registers: Registers


class BlockRecord(NamedTuple):
    """All that a block-level launch leaves for the timing."""

    traces: list[Trace]
    groups: list[list[int]]  # the blocks whose traces have equal steps
    traffic: CopyTraffic
    threads: Sequence[ThreadFunction]
    counts_accesses: bool  # whether Scalar's work is in gets and sets, and not in instructions


def _prices(record: BlockRecord, chip: Chip, calls: list[Array], in_flight: float) -> Prices:
    # In a launch of one or two rounds, the cores' first copies all come at the same time.
    blocks = len(record.traces)
    together = min(blocks, chip.cores) if blocks <= 2 * chip.cores else 1
    apart = CopyPrices(record.traffic, chip, in_flight)
    in_step = CopyPrices(record.traffic, chip, max(in_flight, together))

    def price(operation: Operation, is_in_step: bool) -> tuple[float, float]:
        cost = operation.cost
        if isinstance(cost, VectorWork):
            return vector_cycles(cost, chip), 0
        if isinstance(cost, Fetch):
            return chip.l2_latency_cycles if cost.is_in_l2 else chip.gm_latency_cycles, 0
        assert isinstance(cost, Transfer)
        return (in_step if is_in_step else apart).cycles(operation.pipe, cost)

    unit = chip.scalar_cycles * (_WORK_PER_ACCESS if record.counts_accesses else 1)
    return Prices(unit, price, calls, barrier=2 * chip.l2_latency_cycles)


def _copies_in_flight(result: Replay, starts: Array, traffic: CopyTraffic, chip: Chip) -> float:
    """Returns the mean number of copies that are in flight on the whole chip."""
    durations = result.ends - starts
    gap = chip.cycles(chip.block_switch_ns + chip.block_setup_ns)
    core_cycles = durations.sum() + gap * max(0, len(durations) - chip.cores)
    span = max(core_cycles / min(chip.cores, len(durations)), durations.max(), 1e-9)
    busy = result.busy[MTE2] + result.busy[MTE3] * CopyPrices(traffic, chip, 1).store_share
    return max(1.0, float(busy.sum() / span))


def _solve_replay(
    record: BlockRecord, chip: Chip, starts: Array, calls: list[Array]
) -> tuple[Prices, Replay]:
    """Returns the replay whose prices assume as many copies in flight as it really has.

    More concurrent copies make each one slower, which keeps more of them in flight. The secant
    method finds the logarithm of the fixed point, and bisects when a step leaves the bracket.
    """
    cores = min(chip.cores, len(starts))
    low = 0.0
    high = math.log(2 * cores)
    guess = math.log(cores)
    previous = None  # the last guess and its excess
    has_copies = record.traffic.read + record.traffic.written > 0
    for _ in range(_MOST_REPLAYS):
        prices = _prices(record, chip, calls, math.exp(guess))
        result = replay(record.traces, record.groups, starts, prices)
        if cores == 1 or not has_copies:
            break
        excess = math.log(_copies_in_flight(result, starts, record.traffic, chip)) - guess
        if excess > 0:
            low = guess
        else:
            high = guess
        step = excess
        if previous and excess != previous[1]:
            step = excess * (guess - previous[0]) / (previous[1] - excess)
        if abs(step) < _TOLERANCE and (previous or abs(excess) < _TOLERANCE / 10):
            break
        previous = guess, excess
        guess = guess + step if low <= guess + step <= high else (low + high) / 2
    return prices, result


def _call_cycles(record: BlockRecord, timings: dict[int, simt.Timing]) -> list[Array]:
    """Splits each block's cycles in a thread function among its calls, by the work of each."""
    cycles = [np.zeros(0)] * len(record.traces)
    if not timings:
        return cycles
    by_site = {site: timing.block_cycles for site, timing in timings.items()}
    for group in record.groups:
        costs = (step.cost for step in record.traces[group[0]].steps if type(step) is Operation)
        sites = np.array([cost.site for cost in costs if type(cost) is ThreadCallCost], int)
        if not len(sites):
            continue
        for block in group:
            work = np.array(record.traces[block].thread_work) + 1e-9
            totals = np.array(
                [by_site[s][block] if s in by_site else 0 for s in range(sites.max() + 1)]
            )
            cycles[block] = totals[sites] * work / np.bincount(sites, work)[sites]
    return cycles


def predict_blocks(work: Work, record: BlockRecord, chip: Chip) -> Profile:
    traces = record.traces
    startup = dispatch.startup(len(traces), chip)
    timings = {
        each.site: simt.time_threads(each.counts, each.registers, chip, is_first=not index)
        for index, each in enumerate(record.threads)
    }
    # The replay starts every block in the first round, as cross-core barriers require. That gives
    # each block's duration, from which `schedule` finds its real start.
    dispatch_order = np.minimum(np.arange(1, len(traces) + 1), chip.cores)
    dispatched = dispatch_order * chip.cycles(chip.dispatch_ns)
    calls = _call_cycles(record, timings)
    prices, (ends, busy, spans) = _solve_replay(record, chip, dispatched + startup, calls)
    durations = ends - dispatched
    _, starts = dispatch.schedule(durations, chip)
    means = busy.mean(axis=1)
    means[SCALAR] += startup.mean()
    shares = dict(zip(PIPE_TITLES, (means / durations.mean()).tolist()))
    spans = [Busy(SCALAR, dispatched[0], dispatched[0] + startup[0], None), *spans]
    operations = _pipe_spans(spans, work.where, float(dispatched[0]), chip)
    rows = np.array([span.pipe for span in spans])
    begun, ended = np.array([(each.start_us, each.end_us) for each in operations]).T
    threads = simt.explain(list(timings.values()), durations, chip, work.where)
    in_threads = sum(float(each.block_cycles.mean()) for each in timings.values())
    limited_by = max(shares, key=shares.__getitem__)
    if in_threads > means.max() / 2 and limited_by == PIPE_TITLES[VECTOR]:
        limited_by = threads.limited_by
    if timings and not means[MTE2] and not means[MTE3] and in_threads >= means[SCALAR]:
        shares = {}  # the kernel is all threads, so only their units are shown
    causes = dict(threads.causes)
    causes["core"] += busy[SCALAR].mean() + means[VECTOR] - in_threads
    causes["memory"] += max(0.0, (durations - startup).mean() - sum(causes.values()))
    end = float((starts + durations).max())
    analysis = Analysis(
        work,
        chip,
        limited_by=limited_by,
        busy=shares | threads.busy,
        states=threads.states,
        lines=_line_shares(record, prices, threads.lines),
        counters=threads.counters,
        causes=causes,
        caveats=work.caveats(),
        contention=threads.contention / end,
        block_us=(durations - startup) / chip.clock_mhz,
        startup_us=float(startup.mean()) / chip.clock_mhz,
        timeline=Timeline("the pipes of block 0", PIPE_TITLES, rows, begun, ended),
        operations=operations,
        flops=threads.flops,
        gm_bytes=threads.gm_bytes + record.traffic.from_gm * chip.architecture.sector_bytes,
    )
    totals = sum((each.counts.total for each in record.threads), np.zeros(len(Metric)))
    reads = record.traffic.read + float(totals[Metric.L2_READS])
    misses = record.traffic.from_gm + float(totals[Metric.GM_READS])
    return summarize(analysis, end, durations, dict(zip(_PIPE_KEYS, means.tolist())), reads, misses)


def _pipe_spans(spans: list[Busy], where: Position, origin: float, chip: Chip) -> list[PipeSpan]:
    """Converts spans to µs from `origin`. Scalar code gets the line of the next operation."""
    backwards = []
    for pipe, start, end, operation in reversed(spans):
        where = operation.where if operation else where
        times = (float(each - origin) / chip.clock_mhz for each in (start, end))
        name = operation.name if operation else "scalar code"
        backwards.append(PipeSpan(PIPE_TITLES[pipe].lower(), name, where.file, where.line, *times))
    return backwards[::-1]


def _line_shares(
    record: BlockRecord, prices: Prices, threads: dict[Position, float]
) -> dict[Position, float]:
    """Returns each line's share of all the pipes' work. `threads` has the threads' cycles."""
    cycles: dict[Position, float] = defaultdict(float, threads)
    for group in record.groups:
        operations: dict[int, Operation] = {}  # by id, so that a repeated one is priced once
        runs: dict[int, int] = defaultdict(int)
        for step in record.traces[group[0]].steps:
            if type(step) is Operation and type(step.cost) is not ThreadCallCost:
                operations[id(step)] = step
                runs[id(step)] += len(group)
        for key, operation in operations.items():
            shares = getattr(operation.cost, "lines", None) or [(operation.where, 1.0)]
            for where, share in shares:
                cycles[where] += share * runs[key] * sum(prices.operation(operation, False))
    for trace in record.traces:
        for where, units in trace.lines.items():
            cycles[where] += units * prices.scalar
    total = sum(cycles.values())
    return {where: each / total for where, each in cycles.items()} if total else {}


def vector_cycles(work: VectorWork, chip: Chip) -> float:
    """Returns the cycles of one operation of the Vector pipe.

    Entering a loop stalls dispatch, and a bank conflict stalls UB's ports. Either stall is hidden
    as long as something else takes longer. Nothing overlaps a barrier.
    """
    running = max(
        work.cycles + work.divisions * chip.vector_division_cycles,
        work.dispatch_cycles + work.loops * chip.vector_loop_cycles,
        work.access_cycles + work.conflicts * chip.vector_conflict_cycles,
    )
    return chip.vector_call_cycles + running + work.barriers * chip.vector_barrier_cycles
