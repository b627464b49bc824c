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
from histostory.timing.stretches import SHARED, TINY, Timed, time_stretches

# Nsight Compute's names for a warp that is at each place.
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
_GROUPS = {
    "instruction issue": "compute",
    "special functions": "compute",
    "UB atomics": "atomics",
    "GM atomics": "atomics",
}
_MOVED = [Metric.GM_READS, Metric.GM_WRITES, Metric.GM_REWRITES]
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
    """Of threads that have the chip to themselves from the start of their blocks. In cycles."""

    counts: Counts
    table: Array
    timed: list[Timed]
    durations: Array  # of each block, with its start-up
    places: Array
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
    """Unless they are the first of their kernel, their cores have touched GM before."""
    table = cost_table(counts, registers, chip)
    timed = time_stretches(counts, table, chip)
    startup = dispatch.startup(counts.geometry.blocks, chip)
    # Whatever the bandwidth, the first load must come back, and then the last store must land.
    ramp = startup[0]
    if counts.total[Metric.GM_WAITS]:
        first_touch = is_first * min(len(startup), chip.cores) * chip.cycles(chip.core_touch_ns)
        timed[0].spent[: chip.cores, Station.MEMORY_DELAY] += first_touch
        ramp += first_touch + chip.gm_latency_cycles + chip.l2_latency_cycles
    totals = counts.total[:PER_WARP]
    limits = {place: ramp + (totals @ table)[place] for place in SHARED}
    limits[Station.GM_ATOMICS] = startup[0] + _atomics_end(timed, counts, chip)

    def placed() -> tuple[Array, Array, Array]:
        durations = startup + sum(each.cycles for each in timed)
        return durations, *dispatch.schedule(durations, chip, counts.per_core)

    durations, cores, starts = placed()
    place = max(limits, key=limits.__getitem__)
    if (late := limits[place] - (starts + durations).max()) > 0:
        _hold_back(timed, place, late, cores)
        durations, cores, starts = placed()
    end = max(limits[place], float((starts + durations).max()))
    return Timing(counts, table, timed, durations, cores, starts, end)


def explain(timings: list[Timing], durations: Array, chip: Chip, where: Position) -> Explanation:
    """`durations` are those of the whole blocks, and `where` is the kernel's line."""
    states = Counter[str]()
    lines = Counter[Position]()
    causes = Counter(dict.fromkeys(_CAUSES, 0))
    by_line: dict[Position, Array] = {}
    for counts, table, timed, own, places, starts, _ in timings:
        states.update(_states(timed, counts, chip))
        lines.update(_lines(timed, counts, table, where))
        causes.update(_causes(timed, places == places[(starts + own).argmax()]))
        by_line |= {line: each + by_line.get(line, 0) for line, each in counts.lines.items()}
    running = max(sum(float(each.block_cycles.sum()) for each in timings), TINY)
    stretches = [each for timing in timings for each in timing.timed]
    busy = _busy(stretches, durations) if timings else {}
    total = sum((each.counts.total for each in timings), np.zeros(len(Metric)))
    return Explanation(
        _limited_by(busy),
        busy,
        {state: cycles / running for state, cycles in states.items()},
        dict(lines),
        {line: _counters(each) for line, each in by_line.items()},
        dict(causes),
        sum(atomics.busiest(each.counts, chip) for each in timings),
        float(total[Metric.FLOPS]),
        float(total[_MOVED].sum()) * chip.architecture.sector_bytes,
    )


def predict_simt(work: Work, counts: Counts, registers: Registers, chip: Chip) -> Profile:
    timing = time_threads(counts, registers, chip)
    durations = timing.durations
    starts = timing.starts
    end = timing.end
    startup = dispatch.startup(len(durations), chip)
    found = explain([timing], durations, chip, work.where)
    running = max(float((durations - startup).sum()), TINY)
    spans = starts / chip.clock_mhz, (starts + durations) / chip.clock_mhz
    begun = float(startup[0]) / chip.clock_mhz
    ended = float(durations[0]) / chip.clock_mhz
    facts = Analysis(
        work,
        chip,
        limited_by=found.limited_by,
        busy=found.busy,
        states=found.states,
        lines={line: cycles / running for line, cycles in found.lines.items()},
        counters=found.counters,
        causes=found.causes,
        caveats=[*chip.architecture.caveats, *work.caveats()],
        contention=found.contention / end,
        block_us=(durations - startup) / chip.clock_mhz,
        startup_us=float(startup.mean()) / chip.clock_mhz,
        timeline=Timeline("blocks on cores", chip.cores, timing.places, *spans, counts.per_core),
        operations=[
            PipeSpan("scalar", "scalar code", *work.where[:2], 0.0, begun),
            PipeSpan("vector", work.name, *work.where[:2], begun, ended),
        ],
        per_core=counts.per_core,
        flops=found.flops,
        gm_bytes=found.gm_bytes,
    )
    pipes = {"vec": running / len(durations), "scalar": float(startup.mean())}
    reads = float(counts.total[Metric.L2_READS])
    misses = float(counts.total[Metric.GM_READS])
    return summarize(facts, end, durations, pipes, reads, misses)


def _atomics_end(timed: list[Timed], counts: Counts, chip: Chip) -> float:
    """When the busiest sector lets the last GM atomic through."""
    if not (own := atomics.by_block(counts, chip)).any():
        return 0.0
    first = int(np.argmax(own > 0))
    lead = 0.0
    for each in timed:
        longest = each.stretch.longest[first]
        other_work = each.cycles[first] - each.spent[first, Station.GM_ATOMICS]
        if issued := longest[Metric.GM_ATOMICS]:
            # A lone atomic comes at the end of its stretch; one in a loop, after one iteration.
            lead += other_work / issued
            break
        lead += other_work
    return float(lead + atomics.duration(counts, chip))


def _hold_back(timed: list[Timed], place: Station, late: float, cores: Array) -> None:
    """Spread a wait for a chip-wide unit over the blocks and stretches that use it."""
    use = sum(each.demand[:, place] for each in timed)
    share = late / max(np.bincount(cores, use).max(), TINY)
    for each in timed:
        each.spent[:, place] += each.demand[:, place] * share
        each.demand[:, place] += each.demand[:, place] * share


def _causes(timed: list[Timed], blocks: Array) -> dict[str, float]:
    spent = np.sum([each.spent[blocks].sum(axis=0) for each in timed], axis=0)
    causes = {cause: float(spent[places].sum()) for cause, places in _CAUSES.items()}
    causes["core"] += sum(float(each.barriers[blocks].sum()) for each in timed)
    return causes


def _busy(timed: list[Timed], durations: Array) -> dict[str, float]:
    demand = (
        np.sum([(each.demand * each.sharing).sum(axis=0) for each in timed], axis=0)
        / durations.sum()
    )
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


def _states(timed: list[Timed], counts: Counts, chip: Chip) -> dict[str, float]:
    """Warp-cycles in each state. A warp that has finished the kernel is in none."""
    states: dict[str, float] = defaultdict(float)
    for each in timed:
        for place, cycles in zip(Station, each.working @ each.spent):
            states[_STATES[place]] += float(cycles)
        if each.stretch.barrier:
            everyone = counts.geometry.warps * each.cycles.sum()
            states["Barrier"] += max(0.0, float(everyone - each.working @ each.spent.sum(axis=1)))
        # A warp is Selected while it is served, and Waits for the rest of an instruction.
        served = float(each.demand[:, Station.ISSUE].sum())
        states[_STATES[Station.ISSUE]] -= served
        states["Selected"] += served * chip.schedulers
        states["Wait"] += served - served * chip.schedulers
    return states


def _lines(
    timed: list[Timed], counts: Counts, table: Array, default: Position
) -> dict[Position, float]:
    """The time at each place goes to the lines in proportion to what they ask of it."""
    cycles: dict[Position, float] = defaultdict(float)
    spent: dict[int, Array] = defaultdict(lambda: np.zeros(len(Station)))  # after each barrier
    for each in timed:
        spent[each.stretch.opening] += each.spent.sum(axis=0)
        if each.stretch.barrier:
            cycles[each.stretch.barrier] += float(each.barriers.sum())
    for opening, at_places in spent.items():
        lines = {where: row for (after, where), row in counts.sites.items() if after == opening}
        asked = np.array([row[:PER_WARP] for row in lines.values()]).reshape(-1, PER_WARP) @ table
        everyone = asked.sum(axis=0)
        for line, share in zip(lines, asked / np.maximum(everyone, TINY) @ at_places):
            cycles[line] += float(share)
        cycles[default] += float(at_places[everyone <= 0].sum())  # starting warps, and spills
    return cycles


def _limited_by(busy: dict[str, float]) -> str:
    """compute, memory, both, atomics or latency."""
    saturated = sorted((unit for unit in busy if busy[unit] >= SATURATED), key=busy.__getitem__)
    groups = [_GROUPS.get(unit, "memory") for unit in saturated]
    if not groups:
        return "latency"
    is_both = groups[-1] != "atomics" and {"compute", "memory"} <= set(groups)
    return "both" if is_both else groups[-1]


def _counters(line: Array) -> LineCounters:
    requests = line[Metric.GM_REQUESTS]
    return LineCounters(
        active_lanes(line) / WARP,
        float(line[Metric.SECTORS] / requests) if requests else None,
        float(line[Metric.BANK_CONFLICTS]) if line[Metric.UB_REQUESTS] else None,
        float(line[Metric.ATOMIC_LANES]) or None,
    )
