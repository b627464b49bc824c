"""What each counted event costs a warp, in cycles, at each unit and as plain delay."""

from enum import IntEnum, auto
from typing import TypeAlias

import numpy as np

from histostory.chips.chip import Chip
from histostory.ir.types import Array
from histostory.timing import atomics
from histostory.timing.counts import PER_WARP, Counts, Metric
from histostory.timing.registers import Registers

# The vendor's sincos_compute sample spills 8 words and does 2 more loads per iteration.
_RELOADS_PER_ITERATION = 2 / 8
_WRITES = [Metric.GM_WRITES, Metric.GM_REWRITES]
_AN_ACCESS = Metric.PLAIN, Metric.ACCESSES, Metric.CACHE_TRANSFERS


class Station(IntEnum):
    """Where a warp's time goes. Those before `ALU_DELAY` are queues."""

    ISSUE = 0
    MATH = auto()
    UB = auto()
    UB_ATOMICS = auto()
    CACHE = auto()
    MISSES = auto()
    STORES = auto()
    L2 = auto()
    GM = auto()
    GM_ATOMICS = auto()
    CLUSTER = auto()
    ALU_DELAY = auto()
    BRANCH_DELAY = auto()
    UB_DELAY = auto()
    MEMORY_DELAY = auto()


_Rows: TypeAlias = dict[Metric, dict[Station, float]]
QUEUES = int(Station.ALU_DELAY)
# The server of each queue: atomics take UB, as loads and stores do.
SERVER = np.array([0, 1, 2, 2, 3, 4, 5, 6, 7, 8, 9])


def cost_table(counts: Counts, registers: Registers, chip: Chip) -> Array:
    """[metric, place]. L2 and GM are at the whole chip's bandwidth."""
    table = np.zeros((PER_WARP, len(Station)))
    for count, row in (_in_the_core(chip) | _in_memory(counts, chip)).items():
        table[count, list(row)] = list(row.values())
    table[Metric.SLOW_PATHS] = chip.slow_path_instructions * table[Metric.PLAIN]
    dependent = table[Metric.PLAIN] + table[Metric.CHAINED]
    table[Metric.FORKS] = chip.fork_instructions * dependent
    table[Metric.SPILLED] = _reloads(_RELOADS_PER_ITERATION) @ table
    table[Metric.STARTS] += _spills(registers.spilled_values, counts, chip) @ table
    return table


def _in_the_core(chip: Chip) -> _Rows:
    # The schedulers count as one that is faster, and the rest of an instruction's time as delay.
    issue = chip.issue_cycles / chip.schedulers
    special = chip.special_cycles / chip.schedulers
    return {
        Metric.PLAIN: {Station.ISSUE: issue, Station.ALU_DELAY: chip.issue_cycles - issue},
        Metric.CHAINED: {Station.ALU_DELAY: chip.alu_latency_cycles},
        Metric.SPECIAL: {
            Station.ISSUE: issue,
            Station.MATH: special,
            Station.ALU_DELAY: max(0, chip.special_cycles - issue - special),
        },
        Metric.BRANCHES: {Station.BRANCH_DELAY: chip.jump_cycles},
        Metric.STARTS: {
            Station.ISSUE: chip.warp_start_cycles,
            Station.ALU_DELAY: chip.cycles(chip.call_ns),
        },
        Metric.ACCESSES: {Station.ALU_DELAY: chip.access_cycles},
        Metric.UB_HALF_ROUNDS: {Station.UB: chip.ub_pass_cycles / 2},
        Metric.UB_ATOMIC_LANES: {Station.UB_ATOMICS: chip.ub_atomic_lane_cycles},
        Metric.UB_WAITS: {Station.UB_DELAY: chip.ub_latency_cycles},
        Metric.REMOTE_SECTORS: {Station.CLUSTER: chip.remote_sector_cycles},
        Metric.REMOTE_WAITS: {
            Station.UB_DELAY: max(0, chip.remote_latency_cycles - chip.ub_latency_cycles)
        },
    }


def _in_memory(counts: Counts, chip: Chip) -> _Rows:
    l2 = chip.sector_cycles(chip.l2_gb_per_s)
    gm = chip.sector_cycles(chip.gm_gb_per_s)
    # Fresh stores stay in L2 until the launch is over, unless they are pushed out.
    footprint = max(counts.footprint * chip.architecture.sector_bytes, 1)
    written = max(1 - chip.l2_bytes / footprint, not chip.architecture.keeps_stores)
    reads = counts.total[Metric.GM_READS]
    writes = counts.total[_WRITES].sum()
    write = gm * (1 + (chip.gm_write_factor - 1) * min(1, reads / max(writes, 1)))
    apart = atomics.overlap(counts, chip)

    def a_round(service_ns: float) -> dict[Station, float]:
        cycles = chip.cycles(service_ns + chip.atomic_transit_ns)
        return {Station.GM_ATOMICS: cycles / apart, Station.MEMORY_DELAY: cycles - cycles / apart}

    return {
        Metric.CACHE_TRANSFERS: {Station.CACHE: chip.cache_pass_cycles},
        Metric.MISSES: {
            Station.MISSES: chip.miss_cycles,
            Station.MEMORY_DELAY: chip.miss_delay_cycles,
        },
        # A fetched sector passes through the data cache once, to be written there.
        Metric.L2_READS: {
            Station.MISSES: chip.fetch_sector_cycles,
            Station.L2: l2,
            Station.CACHE: chip.cache_pass_cycles,
        },
        Metric.L2_WRITES: {Station.STORES: chip.store_sector_cycles, Station.L2: l2},
        Metric.PARTIAL_WRITES: {Station.STORES: chip.partial_write_cycles},
        Metric.GM_READS: {Station.GM: gm, Station.MISSES: chip.fetch_from_gm_cycles},
        Metric.GM_WRITES: {Station.GM: write * written},
        Metric.GM_REWRITES: {Station.GM: gm + (write - gm) * written},
        Metric.CACHE_WAITS: {Station.MEMORY_DELAY: chip.ub_latency_cycles},
        Metric.L2_WAITS: {Station.MEMORY_DELAY: chip.l2_latency_cycles},
        Metric.GM_WAITS: {Station.MEMORY_DELAY: chip.gm_latency_cycles},
        Metric.ATOMIC_SECTORS: {Station.GM_ATOMICS: chip.cycles(chip.atomic_send_ns)},
        Metric.REPLAYS: a_round(chip.atomic_add_ns),
        Metric.FETCH_ROUNDS: a_round(chip.atomic_fetch_ns),
    }


def _reloads(words: float) -> Array:
    """The events of a warp that gets registers back from the data cache, each just in time."""
    events = np.zeros(PER_WARP)
    events[[*_AN_ACCESS, Metric.CACHE_WAITS]] = words
    return events


def _spills(words: int, counts: Counts, chip: Chip) -> Array:
    """A warp stores and reloads each spilled value once. A core's stack comes from GM at first."""
    events = _reloads(words)
    geometry = counts.geometry
    events[[*_AN_ACCESS, Metric.L2_WRITES]] += words
    fresh = min(geometry.blocks, chip.cores * counts.per_core) * geometry.warps
    starts = max(counts.total[Metric.STARTS], geometry.blocks * geometry.warps)
    events[Metric.GM_READS] += words * fresh / starts
    return events
