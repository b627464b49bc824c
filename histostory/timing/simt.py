"""The time of a SIMT launch: its stretches, its blocks on cores, and the chip-wide limits."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from histostory.chips.chip import Chip
from histostory.errors import Position
from histostory.ir.types import WARP, Array
from histostory.timing import atomics, dispatch
from histostory.timing.costs import Station, cost_table
from histostory.timing.counts import PER_WARP, Counts, Metric, active_lanes
from histostory.timing.profile import (
    SATURATED,
    Analysis,
    LineCounters,
    PipeSpan,
    Profile,
    Timeline,
    Work,
    summarize,
)
from histostory.timing.registers import Registers
from histostory.timing.stretches import SHARED, TINY, StretchTime, time_stretches

# Nsight Compute's names for a warp that is at each station.
_STATES = {
    Station.ISSUE: "Not Selected",
    Station.MATH: "Math Pipe Throttle",
    Station.UB: "MIO Throttle",
    Station.UB_ATOMICS: "MIO Throttle",
    Station.CACHE: "LG Throttle",
    Station.MISSES: "LG Throttle",
    Station.STORES: "LG Throttle",
    Station.L2: "LG Throttle",
    Station.GM: "LG Throttle",
    Station.GM_ATOMICS: "LG Throttle",
    Station.CLUSTER: "MIO Throttle",
    Station.ALU_DELAY: "Wait",
    Station.BRANCH_DELAY: "Branch Resolving",
    Station.UB_DELAY: "Short Scoreboard",
    Station.MEMORY_DELAY: "Long Scoreboard",
}
# The verdict that a saturated unit gives. Any other unit gives "memory".
_VERDICTS = {
    "instruction issue": "compute",
    "special functions": "compute",
    "UB atomics": "atomics",
    "GM atomics": "atomics",
}
_GM_SECTORS = [Metric.GM_READS, Metric.GM_WRITES, Metric.GM_REWRITES]
_CAUSES = {
    "core": [
        Station.ISSUE,
        Station.MATH,
        Station.UB,
        Station.CLUSTER,
        Station.ALU_DELAY,
        Station.BRANCH_DELAY,
        Station.UB_DELAY,
    ],
    "atomics": [Station.UB_ATOMICS, Station.GM_ATOMICS],
    "memory": [
        Station.CACHE,
        Station.MISSES,
        Station.STORES,
        Station.L2,
        Station.GM,
        Station.MEMORY_DELAY,
    ],
}


class Timing(NamedTuple):
    """The cycles of threads that start with their blocks and have the chip to themselves."""

    counts: Counts
    table: Array  # from `cost_table`
    timed: list[StretchTime]
    durations: Array  # of each block, with its start-up
    slots: Array
    starts: Array
    end: float

    @property
    def block_cycles(self) -> Array:
        return sum((each.cycles for each in self.timed), np.zeros(len(self.durations)))


class Explanation(NamedTuple):
    """The threads' part of an `Analysis`."""

    limited_by: str
    busy: dict[str, float]
    states: dict[str, float]
    lines: dict[Position, float]  # cycles, over all blocks
    counters: dict[Position, LineCounters]
    causes: dict[str, float]
    contention: float  # cycles
    flops: float
    gm_bytes: float


def time_threads(counts: Counts, registers: Registers, chip: Chip, is_first: bool = True) -> Timing:
    """Times the threads. Only a kernel's first ones pay for their cores' first access to GM."""
    table = cost_table(counts, registers, chip)
    timed = time_stretches(counts, table, chip)
    startup = dispatch.startup(counts.geometry.blocks, chip)
    # Whatever the bandwidth, the first load must come back, and then the last store must land.
    ramp = startup[0]
    if counts.total[Metric.GM_WAITS]:
        cores = min(len(startup), chip.cores)
        first_touch = cores * chip.cycles(chip.core_touch_ns) if is_first else 0.0
        timed[0].spent[: chip.cores, Station.MEMORY_DELAY] += first_touch
        ramp += first_touch + chip.gm_latency_cycles + chip.l2_latency_cycles
    totals = counts.total[:PER_WARP]
    # The launch cannot end before each chip-wide unit has served all its work.
    limits = {station: ramp + (totals @ table)[station] for station in SHARED}
    limits[Station.GM_ATOMICS] = startup[0] + _atomics_end(timed, counts, chip)

    def schedule() -> tuple[Array, Array, Array]:
        durations = startup + sum(each.cycles for each in timed)
        return durations, *dispatch.schedule(durations, chip, counts.per_core)

    durations, slots, starts = schedule()
    station = max(limits, key=limits.__getitem__)
    late = limits[station] - (starts + durations).max()
    if late > 0:
        _spread_delay(timed, station, late, slots)
        durations, slots, starts = schedule()
    end = max(limits[station], float((starts + durations).max()))
    return Timing(counts, table, timed, durations, slots, starts, end)


def explain(timings: list[Timing], durations: Array, chip: Chip, where: Position) -> Explanation:
    """Breaks the threads' time down by unit, warp state, line and cause.

    `durations` are those of the whole blocks, and `where` is the kernel's line.
    """
    states = Counter[str]()
    lines = Counter[Position]()
    causes = Counter(dict.fromkeys(_CAUSES, 0))
    by_line: dict[Position, Array] = {}
    for counts, table, timed, block_durations, slots, starts, _ in timings:
        states.update(_warp_states(timed, counts, chip))
        lines.update(_line_cycles(timed, counts, table, where))
        last_slot = slots[(starts + block_durations).argmax()]
        causes.update(_cause_cycles(timed, slots == last_slot))
        by_line |= {line: each + by_line.get(line, 0) for line, each in counts.lines.items()}
    running = max(sum(float(each.block_cycles.sum()) for each in timings), TINY)
    stretches = [each for timing in timings for each in timing.timed]
    busy = _busy_shares(stretches, durations) if timings else {}
    total = sum((each.counts.total for each in timings), np.zeros(len(Metric)))
    return Explanation(
        _limited_by(busy),
        busy,
        {state: cycles / running for state, cycles in states.items()},
        dict(lines),
        {line: _counters(each) for line, each in by_line.items()},
        dict(causes),
        sum(atomics.busiest_sector_cycles(each.counts, chip) for each in timings),
        float(total[Metric.FLOPS]),
        float(total[_GM_SECTORS].sum()) * chip.architecture.sector_bytes,
    )


def predict_simt(work: Work, counts: Counts, registers: Registers, chip: Chip) -> Profile:
    timing = time_threads(counts, registers, chip)
    durations = timing.durations
    starts = timing.starts
    end = timing.end
    startup = dispatch.startup(len(durations), chip)
    threads = explain([timing], durations, chip, work.where)
    running = max(float((durations - startup).sum()), TINY)
    spans = starts / chip.clock_mhz, (starts + durations) / chip.clock_mhz
    begun = float(startup[0]) / chip.clock_mhz
    ended = float(durations[0]) / chip.clock_mhz
    analysis = Analysis(
        work,
        chip,
        limited_by=threads.limited_by,
        busy=threads.busy,
        states=threads.states,
        lines={line: cycles / running for line, cycles in threads.lines.items()},
        counters=threads.counters,
        causes=threads.causes,
        caveats=[*chip.architecture.caveats, *work.caveats()],
        contention=threads.contention / end,
        block_us=(durations - startup) / chip.clock_mhz,
        startup_us=float(startup.mean()) / chip.clock_mhz,
        timeline=Timeline("blocks on cores", chip.cores, timing.slots, *spans, counts.per_core),
        operations=[
            PipeSpan("scalar", "scalar code", *work.where[:2], 0.0, begun),
            PipeSpan("vector", work.name, *work.where[:2], begun, ended),
        ],
        per_core=counts.per_core,
        flops=threads.flops,
        gm_bytes=threads.gm_bytes,
    )
    pipes = {"vec": running / len(durations), "scalar": float(startup.mean())}
    reads = float(counts.total[Metric.L2_READS])
    misses = float(counts.total[Metric.GM_READS])
    return summarize(analysis, end, durations, pipes, reads, misses)


def _atomics_end(timed: list[StretchTime], counts: Counts, chip: Chip) -> float:
    """Returns the cycle, from the end of start-up, at which the last GM atomic is served."""
    atomic_cycles = atomics.cycles_by_block(counts, chip)
    if not atomic_cycles.any():
        return 0.0
    first = int(np.argmax(atomic_cycles > 0))
    lead = 0.0  # the cycles before that block's first atomic
    for each in timed:
        longest = each.stretch.longest[first]
        other_work = each.cycles[first] - each.spent[first, Station.GM_ATOMICS]
        if issued := longest[Metric.GM_ATOMICS]:
            # A lone atomic comes at the end of its stretch; one in a loop, after one iteration.
            lead += other_work / issued
            break
        lead += other_work
    return float(lead + atomics.duration(counts, chip))


def _spread_delay(timed: list[StretchTime], station: Station, late: float, slots: Array) -> None:
    """Spreads a wait for a chip-wide unit over the blocks and stretches that use it."""
    use = sum(each.demand[:, station] for each in timed)
    share = late / max(np.bincount(slots, use).max(), TINY)
    for each in timed:
        each.spent[:, station] += each.demand[:, station] * share
        each.demand[:, station] += each.demand[:, station] * share


def _cause_cycles(timed: list[StretchTime], blocks: Array) -> dict[str, float]:
    spent = np.sum([each.spent[blocks].sum(axis=0) for each in timed], axis=0)
    causes = {cause: float(spent[stations].sum()) for cause, stations in _CAUSES.items()}
    causes["core"] += sum(float(each.barriers[blocks].sum()) for each in timed)
    return causes


def _busy_shares(timed: list[StretchTime], durations: Array) -> dict[str, float]:
    by_stretch = [(each.demand * each.sharing).sum(axis=0) for each in timed]
    demand = np.sum(by_stretch, axis=0) / durations.sum()
    units = {
        "instruction issue": demand[Station.ISSUE],
        "special functions": demand[Station.MATH],
        "UB access": demand[Station.UB],
        "UB atomics": demand[Station.UB_ATOMICS],
        "data cache": demand[Station.CACHE],
        "cache misses": demand[Station.MISSES],
        "stores to L2": demand[Station.STORES],
        "L2 bandwidth": demand[Station.L2],
        "GM bandwidth": demand[Station.GM],
        "GM atomics": demand[Station.GM_ATOMICS],
    }
    if demand[Station.CLUSTER]:
        units["between cores"] = demand[Station.CLUSTER]
    return {unit: min(1.0, float(share)) for unit, share in units.items()}


def _warp_states(timed: list[StretchTime], counts: Counts, chip: Chip) -> dict[str, float]:
    """Returns the warp-cycles in each state. A warp that has finished the kernel is in none."""
    states: dict[str, float] = defaultdict(float)
    for each in timed:
        for station, cycles in zip(Station, each.busy_warps @ each.spent):
            states[_STATES[station]] += float(cycles)
        if each.stretch.barrier:
            warp_cycles = counts.geometry.warps * each.cycles.sum()
            at_work = each.busy_warps @ each.spent.sum(axis=1)
            states["Barrier"] += max(0.0, float(warp_cycles - at_work))
        # A warp is Selected while it is served, and Waits for the rest of an instruction.
        served = float(each.demand[:, Station.ISSUE].sum())
        states[_STATES[Station.ISSUE]] -= served
        states["Selected"] += served * chip.schedulers
        states["Wait"] += served - served * chip.schedulers
    return states


def _line_cycles(
    timed: list[StretchTime], counts: Counts, table: Array, default: Position
) -> dict[Position, float]:
    """Splits the time at each station among the lines, in proportion to their demand on it."""
    cycles: dict[Position, float] = defaultdict(float)
    spent: dict[int, Array] = defaultdict(lambda: np.zeros(len(Station)))  # after each barrier
    for each in timed:
        spent[each.stretch.opening] += each.spent.sum(axis=0)
        if each.stretch.barrier:
            cycles[each.stretch.barrier] += float(each.barriers.sum())
    for opening, at_stations in spent.items():
        lines = {where: row for (after, where), row in counts.sites.items() if after == opening}
        demand = np.array([row[:PER_WARP] for row in lines.values()]).reshape(-1, PER_WARP) @ table
        total = demand.sum(axis=0)
        for line, share in zip(lines, demand / np.maximum(total, TINY) @ at_stations):
            cycles[line] += float(share)
        cycles[default] += float(at_stations[total <= 0].sum())  # starting warps, and spills
    return cycles


def _limited_by(busy: dict[str, float]) -> str:
    """Returns the verdict: compute, memory, both, atomics or latency."""
    saturated = sorted((unit for unit in busy if busy[unit] >= SATURATED), key=busy.__getitem__)
    verdicts = [_VERDICTS.get(unit, "memory") for unit in saturated]
    if not verdicts:
        return "latency"
    is_both = verdicts[-1] != "atomics" and {"compute", "memory"} <= set(verdicts)
    return "both" if is_both else verdicts[-1]


def _counters(line: Array) -> LineCounters:
    requests = line[Metric.GM_REQUESTS]
    return LineCounters(
        active_lanes(line) / WARP,
        float(line[Metric.SECTORS] / requests) if requests else None,
        float(line[Metric.BANK_CONFLICTS]) if line[Metric.UB_REQUESTS] else None,
        float(line[Metric.ATOMIC_LANES]) or None,
    )
