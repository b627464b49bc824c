"""The profile of a block-level launch, from its pipes' traces and its threads' counts."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from histostory.chips.chip import Chip
from histostory.core.gm_log import Entries, Kind
from histostory.core.pipes import MTE2, MTE3, PIPES, SCALAR, VECTOR, Operation, Trace, Transfer
from histostory.core.scalar import Threads
from histostory.core.vector.schedule import VectorWork
from histostory.errors import Position
from histostory.ir.types import Array, ceil_div
from histostory.simt.memory import Memory
from histostory.timing import dispatch, simt
from histostory.timing.counts import Counts, Metric
from histostory.timing.pipelines import Busy, Prices, replay
from histostory.timing.profile import Analysis, PipeSpan, Profile, Timeline, Work, summarize
from histostory.timing.registers import Registers
from histostory.timing.vector import vector_cycles

PIPE_TITLES = "Scalar", "Vector", "MTE2", "MTE3"
_KEYS = "scalar", "vec", "mte2", "mte3"
# Python's arithmetic cannot be counted, so each get or set of an `aicore` kernel stands for so many
# instructions. It is the ratio in the tutorial's loop, counted in C++.
_INSTRUCTIONS_PER_ACCESS = 20 / 3


class ThreadFunction(NamedTuple):
    """What one call of threads in the source did, over all the times that it ran."""

    site: int
    counts: Counts
    registers: Registers


class CopyTraffic(NamedTuple):
    """What all the copies of a launch ask of GM."""

    read: int  # sectors
    distinct: int  # of those
    queue: float  # atomic copies that each waits for at the busiest sector


class Record(NamedTuple):
    """All that a block-level launch leaves for the timing."""

    traces: list[Trace]
    groups: list[list[int]]  # the blocks whose traces have equal steps
    traffic: CopyTraffic
    threads: Sequence[ThreadFunction]
    counts_accesses: bool  # whether Scalar's work is in gets and sets, and not in instructions


def copy_traffic(entries: Entries, memory: Memory, chip: Chip) -> CopyTraffic:
    sector = chip.architecture.sector_bytes
    addresses = np.array([buffer.address for buffer in memory.buffers])

    def sectors(chosen: Entries) -> tuple[Array, Array]:
        entry, starts = chosen.runs()
        starts += addresses[chosen.buffer[entry]]
        return np.sort(starts // sector), np.sort(ceil_div(starts + chosen.length[entry], sector))

    first, last = sectors(entries.only(entries.pipe == MTE2))
    distinct = (last - np.maximum(first, np.append(0, last[:-1]))).sum()
    queue = 1.0
    if (atomic := (entries.pipe == MTE3) & (entries.kind == Kind.ATOMIC)).any():
        starts, stops = sectors(entries.only(atomic))
        busiest = (np.arange(1, len(starts) + 1) - np.searchsorted(stops, starts, "right")).max()
        per_block = np.bincount(entries.block[atomic])
        rounds = ceil_div(int(np.count_nonzero(per_block)), chip.cores)
        queue = max(1.0, busiest / (rounds * per_block.max()))
    return CopyTraffic(int((last - first).sum()), int(distinct), float(queue))


class _Costs:
    """An operation's cycles, given what the other blocks ask of GM."""

    def __init__(self, record: Record, chip: Chip) -> None:
        self._chip, self._traffic = chip, record.traffic
        copying = (
            len(group)
            for group in record.groups
            if any(
                type(getattr(s, "cost", None)) is Transfer for s in record.traces[group[0]].steps
            )
        )
        self._cores = min(chip.cores, sum(copying))

    def __call__(self, operation: Operation) -> float:
        chip, cost, traffic = self._chip, operation.cost, self._traffic
        if isinstance(cost, VectorWork):
            return vector_cycles(cost, chip)
        assert isinstance(cost, Transfer)
        missing = traffic.distinct / max(traffic.read, 1) if operation.pipe == MTE2 else 0.0
        latency = missing * chip.gm_latency_cycles + (1 - missing) * chip.l2_latency_cycles
        shared = max(
            missing * chip.sector_cycles(chip.gm_gb_per_s), chip.sector_cycles(chip.l2_gb_per_s)
        )
        moving = cost.sectors * max(chip.ub_pass_cycles, self._cores * shared)
        return latency + moving + cost.is_atomic * traffic.queue * chip.cycles(chip.atomic_add_ns)


def _call_cycles(record: Record, timings: dict[int, simt.Timing]) -> list[Array]:
    """A block's time in a function goes to its calls by how much each of them ran."""
    by_site = {site: timing.block_cycles for site, timing in timings.items()}
    cycles = [np.zeros(0)] * len(record.traces)
    for group in record.groups if timings else ():
        costs = (getattr(step, "cost", None) for step in record.traces[group[0]].steps)
        sites = np.array([cost.site for cost in costs if type(cost) is Threads], int)
        for block in group if len(sites) else ():
            work = np.array(record.traces[block].thread_work) + 1e-9
            totals = np.array(
                [by_site[s][block] if s in by_site else 0 for s in range(sites.max() + 1)]
            )
            cycles[block] = totals[sites] * work / np.bincount(sites, work)[sites]
    return cycles


def predict_blocks(work: Work, record: Record, chip: Chip) -> Profile:
    traces, costs = record.traces, _Costs(record, chip)
    startup = dispatch.startup(len(traces), chip)
    timings = {
        each.site: simt.time_threads(each.counts, each.registers, chip, is_first=not index)
        for index, each in enumerate(record.threads)
    }
    unit = chip.scalar_access_cycles / (1 if record.counts_accesses else _INSTRUCTIONS_PER_ACCESS)
    prices = Prices(unit, costs, _call_cycles(record, timings), 2 * chip.l2_latency_cycles)
    # Cores that wait for each other are all there from the start, each as it is dispatched.
    dispatched = np.minimum(np.arange(1, len(traces) + 1), chip.cores) * chip.cycles(
        chip.dispatch_ns
    )
    ends, busy, spans = replay(traces, record.groups, dispatched + startup, prices)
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
        gm_bytes=threads.gm_bytes + record.traffic.distinct * chip.architecture.sector_bytes,
    )
    totals = sum((each.counts.total for each in record.threads), np.zeros(len(Metric)))
    reads = record.traffic.read + float(totals[Metric.L2_READS])
    misses = record.traffic.distinct + float(totals[Metric.GM_READS])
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


def _lines(record: Record, prices: Prices, threads: dict[Position, float]) -> dict[Position, float]:
    """Each line's share of all the pipes' work."""
    cycles: dict[Position, float] = defaultdict(float, threads)
    for group in record.groups:
        times: dict[int, list] = {}  # type: ignore[type-arg]
        for step in record.traces[group[0]].steps:
            if type(step) is Operation and type(step.cost) is not Threads:
                times.setdefault(id(step), [step, 0])[1] += len(group)
        for operation, count in times.values():
            shares = getattr(operation.cost, "lines", None) or [(operation.where, 1.0)]
            for where, share in shares:
                cycles[where] += share * count * prices.operation(operation)
    for trace in record.traces:
        for where, units in trace.lines.items():
            cycles[where] += units * prices.scalar
    everything = sum(cycles.values())
    return {where: each / everything for where, each in cycles.items()} if everything else {}
