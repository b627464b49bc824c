"""The time of a SIMT launch: a queueing network per stretch, blocks on cores, chip-wide limits."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from histostory.chips.chip import Chip
from histostory.errors import Position
from histostory.ir.types import WARP, Array
from histostory.timing import dispatch
from histostory.timing.costs import QUEUES, SERVER, Place, cost_table, first_events
from histostory.timing.counts import PER_WARP, Counts, Metric, Stretch, active_lanes
from histostory.timing.profile import (
    SATURATED,
    Analysis,
    LineCounters,
    Profile,
    Timeline,
    Work,
    summarize,
)
from histostory.timing.queueing import residence
from histostory.timing.registers import Registers

# Nsight Compute's names for a warp that is at each place.
_STATES = {
    Place.ISSUE: "Not Selected",
    Place.MATH: "Math Pipe Throttle",
    Place.UB: "MIO Throttle",
    Place.UB_ATOMICS: "MIO Throttle",
    Place.CACHE: "LG Throttle",
    Place.MISSES: "LG Throttle",
    Place.STORES: "LG Throttle",
    Place.L2: "LG Throttle",
    Place.GM: "LG Throttle",
    Place.GM_ATOMICS: "LG Throttle",
    Place.ALU_DELAY: "Wait",
    Place.UB_DELAY: "Short Scoreboard",
    Place.MEMORY_DELAY: "Long Scoreboard",
}
# Cores are out of step with each other, so what they share sees no bursts.
_SHARED = [Place.L2, Place.GM]
_PRIVATE = np.setdiff1d(SERVER, SERVER[_SHARED])
_GROUPS = {"instruction issue": "compute", "UB atomics": "atomics", "GM atomics": "atomics"}
_TINY = 1e-30
_MEMBERS = np.eye(SERVER.max() + 1)[SERVER]  # [queue, server]
_WAITS = [Metric.CACHE_WAITS, Metric.L2_WAITS, Metric.GM_WAITS]
_ROUNDS = [Metric.ADD_ROUNDS, Metric.FETCH_ROUNDS]


@dataclass
class _Timed:
    """One stretch in every block, in cycles."""

    stretch: Stretch
    demand: Array  # [block, place], of all warps together
    spent: Array  # [block, place], by one working warp, queueing included
    working: Array  # [block], how many warps of the longest kind would do that work
    barriers: Array  # [block]

    @property
    def cycles(self) -> Array:
        total: Array = self.spent.sum(axis=1) + self.barriers
        return total


def predict_simt(work: Work, counts: Counts, registers: Registers, chip: Chip) -> Profile:
    table, first = cost_table(counts, registers, chip), first_events(counts, registers, chip)
    timed = [_time(stretch, first, counts, table, chip) for stretch in counts.stretches]
    startup = dispatch.startup(work.geometry.blocks, chip)
    totals = counts.total[:PER_WARP]
    limits = {place: startup[0] + (totals @ table)[place] for place in _SHARED}
    limits[Place.GM_ATOMICS] = startup[0] + _atomics_end(timed, counts, chip)

    def placed() -> tuple[Array, Array, Array]:
        durations = startup + sum(each.cycles for each in timed)
        return durations, *dispatch.schedule(durations, chip)

    durations, cores, starts = placed()
    place = max(limits, key=limits.__getitem__)
    if (late := limits[place] - (starts + durations).max()) > 0:
        _hold_back(timed, place, late, cores)
        durations, cores, starts = placed()
    end = max(limits[place], float((starts + durations).max()))
    running = max(float((durations - startup).sum()), _TINY)
    busy = _busy(timed, durations)
    spans = starts / chip.clock_mhz, (starts + durations) / chip.clock_mhz
    facts = Analysis(
        work,
        chip,
        limited_by=_limited_by(busy),
        busy=busy,
        states={state: cycles / running for state, cycles in _states(timed, counts, chip).items()},
        lines={line: c / running for line, c in _lines(timed, counts, table, work.where).items()},
        counters={line: _counters(each) for line, each in counts.lines.items()},
        startup_us=float(startup.mean()) / chip.clock_mhz,
        timeline=Timeline("blocks on cores", chip.cores, cores, *spans),
    )
    pipes = {"vec": running / len(durations), "scalar": float(startup.mean())}
    reads, misses = float(totals[Metric.L2_READS]), float(totals[Metric.GM_READS])
    return summarize(facts, end, durations, pipes, reads, misses)


def _time(stretch: Stretch, first: Array, counts: Counts, table: Array, chip: Chip) -> _Timed:
    total, longest = stretch.total.astype(float), stretch.longest.astype(float)
    if not stretch.opening:
        total += np.outer(stretch.repeats, first) * counts.geometry.warps
        longest += np.outer(stretch.repeats, first)
    path = table.sum(axis=1)
    working = np.maximum(total @ path / np.maximum(longest @ path, _TINY), 1)
    # Which block is first to ask for a sector is chance, so the misses are spread over the reads.
    reads = total[:, Metric.L2_READS]
    total[:, Metric.GM_READS] = reads * total[:, Metric.GM_READS].sum() / max(reads.sum(), _TINY)
    demand = total @ table
    for place in _SHARED:
        demand[:, place] = dispatch.shared(demand[:, place], chip)
    spent = demand / working[:, None]
    served = spent[:, :QUEUES] @ _MEMBERS
    rounds = np.maximum(longest[:, _WAITS].sum(axis=1), longest[:, Metric.ITERATIONS])
    visits = np.maximum(rounds / np.maximum(stretch.repeats, 1), 1)
    slowdown = residence(served, spent[:, QUEUES:].sum(axis=1), working, visits, _PRIVATE)
    spent[:, :QUEUES] *= (slowdown / np.maximum(served, _TINY))[:, SERVER]
    barriers = stretch.repeats.astype(float) * chip.barrier_cycles * bool(stretch.barrier)
    return _Timed(stretch, demand, spent, working, barriers)


def _atomics_end(timed: list[_Timed], counts: Counts, chip: Chip) -> float:
    """When the busiest sector lets the last GM atomic through.

    A core has one instruction's atomics under way at a time. So besides its own rounds it waits
    for the other cores' rounds at that sector.
    """
    service = np.array([chip.cycles(chip.atomic_add_ns), chip.cycles(chip.atomic_fetch_ns)])
    own = sum(each.stretch.total[:, _ROUNDS] @ service for each in timed)
    assert isinstance(own, np.ndarray)
    if not own.any():
        return 0.0
    cores = min(chip.cores, own.sum() / own.max())
    busiest = (counts.queues @ service).max()
    first, lead = int(np.argmax(own > 0)), 0.0
    for each in timed:
        longest = each.stretch.longest[first]
        other_work = each.cycles[first] - each.spent[first, Place.GM_ATOMICS]
        if issued := longest[Metric.GM_ATOMICS]:
            # A lone atomic comes at the end of its stretch; one in a loop, after one iteration.
            lead += other_work / issued
            break
        lead += other_work
    return float(lead + max(busiest, own.sum() / cores + busiest * (1 - 1 / cores)))


def _hold_back(timed: list[_Timed], place: Place, late: float, cores: Array) -> None:
    """Spread a wait for a chip-wide unit over the blocks and stretches that use it."""
    use = sum(each.demand[:, place] for each in timed)
    share = late / max(np.bincount(cores, use).max(), _TINY)
    for each in timed:
        each.spent[:, place] += each.demand[:, place] * share
        each.demand[:, place] += each.demand[:, place] * share


def _busy(timed: list[_Timed], durations: Array) -> dict[str, float]:
    demand = np.sum([each.demand.sum(axis=0) for each in timed], axis=0) / durations.sum()
    units = {
        "instruction issue": demand[Place.ISSUE] + demand[Place.MATH],
        "UB access": demand[Place.UB],
        "UB atomics": demand[Place.UB_ATOMICS],
        "data cache": demand[Place.CACHE],
        "cache misses": demand[Place.MISSES],
        "stores to L2": demand[Place.STORES],
        "L2 bandwidth": demand[Place.L2],
        "GM bandwidth": demand[Place.GM],
        "GM atomics": demand[Place.GM_ATOMICS],
    }
    return {unit: min(1.0, float(share)) for unit, share in units.items()}


def _states(timed: list[_Timed], counts: Counts, chip: Chip) -> dict[str, float]:
    """Warp-cycles in each state. A warp that has finished the kernel is in none."""
    states: dict[str, float] = defaultdict(float)
    for each in timed:
        for place, cycles in zip(Place, each.working @ each.spent):
            states[_STATES[place]] += float(cycles)
        if each.stretch.barrier:
            everyone = counts.geometry.warps * each.cycles.sum()
            states["Barrier"] += max(0.0, float(everyone - each.working @ each.spent.sum(axis=1)))
        # A warp is Selected for the first cycle of each instruction, and Waits for the rest.
        for place in Place.ISSUE, Place.MATH:
            served = float(each.demand[:, place].sum())
            issued = served * chip.schedulers
            states[_STATES[place]] -= served
            states["Selected"] += issued
            states["Wait"] += served - issued
    return states


def _lines(
    timed: list[_Timed], counts: Counts, table: Array, default: Position
) -> dict[Position, float]:
    """The time at each place goes to the lines in proportion to what they ask of it."""
    cycles: dict[Position, float] = defaultdict(float)
    spent: dict[int, Array] = defaultdict(lambda: np.zeros(len(Place)))  # after each barrier
    for each in timed:
        spent[each.stretch.opening] += each.spent.sum(axis=0)
        if each.stretch.barrier:
            cycles[each.stretch.barrier] += float(each.barriers.sum())
    for opening, at_places in spent.items():
        lines = {where: row for (after, where), row in counts.sites.items() if after == opening}
        asked = np.array([row[:PER_WARP] for row in lines.values()]).reshape(-1, PER_WARP) @ table
        everyone = asked.sum(axis=0)
        for line, share in zip(lines, asked / np.maximum(everyone, _TINY) @ at_places):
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
