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
_PER_ACCESS = Metric.PLAIN, Metric.ACCESSES, Metric.CACHE_TRANSFERS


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


_CostRows: TypeAlias = dict[Metric, dict[Station, float]]
QUEUES = int(Station.ALU_DELAY)
# [queue] -> server. UB and UB_ATOMICS share one, and every other queue has its own.
SERVER = np.array([0, 1, 2, 2, 3, 4, 5, 6, 7, 8, 9])


def cost_table(counts: Counts, registers: Registers, chip: Chip) -> Array:
    """Returns [metric, station]: one event's cycles. L2 and GM run at the chip's full bandwidth."""
    table = np.zeros((PER_WARP, len(Station)))
    for metric, row in (_core_costs(chip) | _memory_costs(counts, chip)).items():
        table[metric, list(row)] = list(row.values())
    table[Metric.SLOW_PATHS] = chip.slow_path_instructions * table[Metric.PLAIN]
    dependent = table[Metric.PLAIN] + table[Metric.CHAINED]
    table[Metric.FORKS] = chip.fork_instructions * dependent
    table[Metric.SPILLED] = _reloads(_RELOADS_PER_ITERATION) @ table
    table[Metric.STARTS] += _spills(registers.spilled_values, counts, chip) @ table
    return table


def _core_costs(chip: Chip) -> _CostRows:
    # The schedulers are modelled as one faster server. The rest of an instruction's time is delay.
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


def _memory_costs(counts: Counts, chip: Chip) -> _CostRows:
    l2 = chip.sector_cycles(chip.l2_gb_per_s)
    gm = chip.sector_cycles(chip.gm_gb_per_s)
    # Fresh stores stay in L2 until the launch is over, unless they are pushed out.
    footprint = max(counts.footprint * chip.architecture.sector_bytes, 1)
    to_gm = max(1 - chip.l2_bytes / footprint, 0.0) if chip.architecture.keeps_stores else 1.0
    reads = counts.total[Metric.GM_READS]
    writes = counts.total[_WRITES].sum()
    write = gm * (1 + (chip.gm_write_factor - 1) * min(1, reads / max(writes, 1)))
    overlap = atomics.overlap(counts, chip)

    def round_costs(service_ns: float) -> dict[Station, float]:
        cycles = chip.cycles(service_ns + chip.atomic_transit_ns)
        queued = cycles / overlap
        return {Station.GM_ATOMICS: queued, Station.MEMORY_DELAY: cycles - queued}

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
        Metric.GM_WRITES: {Station.GM: write * to_gm},
        Metric.GM_REWRITES: {Station.GM: gm + (write - gm) * to_gm},
        Metric.CACHE_WAITS: {Station.MEMORY_DELAY: chip.ub_latency_cycles},
        Metric.L2_WAITS: {Station.MEMORY_DELAY: chip.l2_latency_cycles},
        Metric.GM_WAITS: {Station.MEMORY_DELAY: chip.gm_latency_cycles},
        Metric.ATOMIC_SECTORS: {Station.GM_ATOMICS: chip.cycles(chip.atomic_send_ns)},
        Metric.REPLAYS: round_costs(chip.atomic_add_ns),
        Metric.FETCH_ROUNDS: round_costs(chip.atomic_fetch_ns),
    }


def _reloads(words: float) -> Array:
    """Returns the events for reloading spilled words from the data cache, with a wait for each."""
    events = np.zeros(PER_WARP)
    events[[*_PER_ACCESS, Metric.CACHE_WAITS]] = words
    return events


def _spills(words: int, counts: Counts, chip: Chip) -> Array:
    """Returns a warp's events for storing and reloading each spilled word once.

    The first warps on each core also fetch their stacks from GM.
    """
    events = _reloads(words)
    geometry = counts.geometry
    events[[*_PER_ACCESS, Metric.L2_WRITES]] += words
    first_warps = min(geometry.blocks, chip.cores * counts.per_core) * geometry.warps
    starts = max(counts.total[Metric.STARTS], geometry.blocks * geometry.warps)
    events[Metric.GM_READS] += words * first_warps / starts
    return events
