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
    PIPES,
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
_KEYS = "scalar", "vec", "mte2", "mte3"
# Python's arithmetic cannot be counted, so each get or set of an `aicore` kernel stands for so much
# of Scalar's work. It is the ratio in the tutorial's loop, counted in C++.
_WORK_PER_ACCESS = 38
_MOST_REPLAYS = 8
_CLOSE_ENOUGH = 0.005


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


def _prices(record: BlockRecord, chip: Chip, calls: list[Array], rivals: float) -> Prices:
    # In a launch of one or two rounds, the cores' first copies all come at the same time.
    blocks = len(record.traces)
    together = min(blocks, chip.cores) if blocks <= 2 * chip.cores else 1
    apart, in_step = (CopyPrices(record.traffic, chip, n) for n in (rivals, max(rivals, together)))

    def price(operation: Operation, is_in_step: bool) -> tuple[float, float]:
        cost = operation.cost
        if isinstance(cost, VectorWork):
            return vector_cycles(cost, chip), 0
        if isinstance(cost, Fetch):
            return chip.l2_latency_cycles if cost.is_in_l2 else chip.gm_latency_cycles, 0
        assert isinstance(cost, Transfer)
        return (in_step if is_in_step else apart).cycles(operation.pipe, cost)

    unit = chip.scalar_cycles * (_WORK_PER_ACCESS if record.counts_accesses else 1)
    return Prices(unit, price, calls, 2 * chip.l2_latency_cycles)


def _copies_under_way(result: Replay, starts: Array, traffic: CopyTraffic, chip: Chip) -> float:
    """On the whole chip, on average."""
    lives = result.ends - starts
    gap = chip.cycles(chip.block_switch_ns + chip.block_setup_ns)
    everything = lives.sum() + gap * max(0, len(lives) - chip.cores)
    span = max(everything / min(chip.cores, len(lives)), lives.max(), 1e-9)
    busy = result.busy[MTE2] + result.busy[MTE3] * CopyPrices(traffic, chip, 1).store_share
    return max(1.0, float(busy.sum() / span))


def _settled(
    record: BlockRecord, chip: Chip, starts: Array, calls: list[Array]
) -> tuple[Prices, Replay]:
    """The replay in which each copy has as many rivals as there are copies under way.

    More rivals make copies slower, which keeps more of them under way. The secant method finds the
    number at which the two agree, as its logarithm.
    """
    cores = min(chip.cores, len(starts))
    low = 0.0
    high = math.log(2 * cores)
    guess = math.log(cores)
    earlier = None
    for _ in range(_MOST_REPLAYS):
        prices = _prices(record, chip, calls, math.exp(guess))
        result = replay(record.traces, record.groups, starts, prices)
        if cores == 1 or not record.traffic.read + record.traffic.written:
            break
        step = excess = math.log(_copies_under_way(result, starts, record.traffic, chip)) - guess
        low, high = (guess, high) if excess > 0 else (low, guess)
        if earlier and excess != earlier[1]:
            step = excess * (guess - earlier[0]) / (earlier[1] - excess)
        if abs(step) < _CLOSE_ENOUGH and (earlier or abs(excess) < _CLOSE_ENOUGH / 10):
            break
        earlier = guess, excess
        guess = guess + step if low <= guess + step <= high else (low + high) / 2
    return prices, result


def _call_cycles(record: BlockRecord, timings: dict[int, simt.Timing]) -> list[Array]:
    """A block's time in a function goes to its calls by how much each of them ran."""
    by_site = {site: timing.block_cycles for site, timing in timings.items()}
    cycles = [np.zeros(0)] * len(record.traces)
    for group in record.groups if timings else ():
        costs = (getattr(step, "cost", None) for step in record.traces[group[0]].steps)
        sites = np.array([cost.site for cost in costs if type(cost) is ThreadCallCost], int)
        for block in group if len(sites) else ():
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
    # Cores that wait for each other are all there from the start, each as it is dispatched.
    dispatched = np.minimum(np.arange(1, len(traces) + 1), chip.cores) * chip.cycles(
        chip.dispatch_ns
    )
    calls = _call_cycles(record, timings)
    prices, (ends, busy, spans) = _settled(record, chip, dispatched + startup, calls)
    durations = ends - dispatched
    _, starts = dispatch.schedule(durations, chip)
    means = busy.mean(axis=1) + np.eye(len(PIPES))[SCALAR] * startup.mean()
    shares = dict(zip(PIPE_TITLES, (means / durations.mean()).tolist()))
    spans = [Busy(SCALAR, dispatched[0], dispatched[0] + startup[0], None), *spans]
    operations = _operations(spans, work.where, float(dispatched[0]), chip)
    rows = np.array([span.pipe for span in spans])
    begun, ended = np.array([(each.start_us, each.end_us) for each in operations]).T
    threads = simt.explain(list(timings.values()), durations, chip, work.where)
    in_threads = sum(float(each.block_cycles.mean()) for each in timings.values())
    limited_by = max(shares, key=shares.__getitem__)
    if in_threads > means.max() / 2 and limited_by == PIPE_TITLES[VECTOR]:
        limited_by = threads.limited_by
    if timings and not means[MTE2] and not means[MTE3] and in_threads >= means[SCALAR]:
        shares = {}
    causes = dict(threads.causes)
    causes["core"] += busy[SCALAR].mean() + means[VECTOR] - in_threads
    causes["memory"] += max(0.0, (durations - startup).mean() - sum(causes.values()))
    end = float((starts + durations).max())
    facts = Analysis(
        work,
        chip,
        limited_by=limited_by,
        busy=shares | threads.busy,
        states=threads.states,
        lines=_lines(record, prices, threads.lines),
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
    return summarize(facts, end, durations, dict(zip(_KEYS, means.tolist())), reads, misses)


def _operations(spans: list[Busy], where: Position, origin: float, chip: Chip) -> list[PipeSpan]:
    """Scalar's work is put at the line of the operation that it leads to."""
    found = []
    for pipe, start, end, operation in reversed(spans):
        where = operation.where if operation else where
        times = (float(each - origin) / chip.clock_mhz for each in (start, end))
        name = operation.name if operation else "scalar code"
        found.append(PipeSpan(PIPE_TITLES[pipe].lower(), name, where.file, where.line, *times))
    return found[::-1]


def _lines(
    record: BlockRecord, prices: Prices, threads: dict[Position, float]
) -> dict[Position, float]:
    """Each line's share of all the pipes' work."""
    cycles: dict[Position, float] = defaultdict(float, threads)
    for group in record.groups:
        times: dict[int, list] = {}  # type: ignore[type-arg]
        for step in record.traces[group[0]].steps:
            if type(step) is Operation and type(step.cost) is not ThreadCallCost:
                times.setdefault(id(step), [step, 0])[1] += len(group)
        for operation, count in times.values():
            shares = getattr(operation.cost, "lines", None) or [(operation.where, 1.0)]
            for where, share in shares:
                cycles[where] += share * count * sum(prices.operation(operation, False))
    for trace in record.traces:
        for where, units in trace.lines.items():
            cycles[where] += units * prices.scalar
    everything = sum(cycles.values())
    return {where: each / everything for where, each in cycles.items()} if everything else {}


def vector_cycles(work: VectorWork, chip: Chip) -> float:
    """Entering a loop holds up dispatch, and a bank conflict holds up UB's ports.

    Either is hidden as long as something else takes longer. Nothing runs beside a barrier.
    """
    running = max(
        work.cycles + work.divisions * chip.vector_division_cycles,
        work.dispatch_cycles + work.loops * chip.vector_loop_cycles,
        work.access_cycles + work.conflicts * chip.vector_conflict_cycles,
    )
    return chip.vector_call_cycles + running + work.barriers * chip.vector_barrier_cycles
