"""What each counted event costs a warp, in cycles, at each unit and as plain delay."""

from enum import IntEnum

import numpy as np

from histostory.chips.chip import Chip
from histostory.ir.types import Array
from histostory.timing.counts import PER_WARP, Counts, Metric
from histostory.timing.registers import Registers

# The vendor's sincos_compute sample spills 8 words and does 2 more loads per iteration.
_RELOADS_PER_ITERATION = 2 / 8
# A division or a maths routine is a sequence of about this many dependent instructions.
_LONG_INSTRUCTIONS = 10


class Place(IntEnum):
    """Where a warp's time goes. Those before `ALU_DELAY` are queues."""

    ISSUE = 0
    MATH = 1
    UB = 2
    UB_ATOMICS = 3
    CACHE = 4
    MISSES = 5
    STORES = 6
    L2 = 7
    GM = 8
    GM_ATOMICS = 9
    ALU_DELAY = 10
    UB_DELAY = 11
    MEMORY_DELAY = 12


QUEUES = int(Place.ALU_DELAY)
# The queues that each server serves: long operations take issue slots, and atomics take UB.
SERVER = np.array([0, 0, 1, 1, 2, 3, 4, 5, 6, 7])


def cost_table(counts: Counts, registers: Registers, chip: Chip) -> Array:
    """[metric, place]. L2 and GM are at the whole chip's bandwidth."""
    issue = 1 / chip.schedulers  # each issues one instruction in a cycle
    alu, long = chip.alu_latency_cycles, _LONG_INSTRUCTIONS
    # A miss holds one of the core's slots until it is answered.
    near, far = chip.l2_latency_cycles / chip.miss_slots, chip.gm_latency_cycles / chip.miss_slots
    l2, gm = chip.sector_cycles(chip.l2_gb_per_s), chip.sector_cycles(chip.gm_gb_per_s)
    # Stores stay in L2, and reach GM during the launch only when they are pushed out.
    evicted = max(
        0.0, 1 - (chip.l2_mib << 20) / max(counts.footprint * chip.architecture.sector_bytes, 1)
    )
    rows: dict[Metric, dict[Place, float]] = {
        Metric.PLAIN: {Place.ISSUE: issue, Place.ALU_DELAY: 1 - issue},
        Metric.CHAINED: {Place.ALU_DELAY: alu},
        Metric.ITERATIONS: {Place.ALU_DELAY: chip.branch_cycles},
        Metric.LONG: {Place.MATH: issue * long, Place.ALU_DELAY: alu * long},
        Metric.UB_HALF_ROUNDS: {Place.UB: chip.ub_pass_cycles / 2},
        Metric.UB_ATOMIC_LANES: {Place.UB_ATOMICS: chip.ub_atomic_lane_cycles},
        Metric.CACHE_TRANSFERS: {Place.CACHE: chip.cache_pass_cycles},
        # A fetched sector passes through the data cache once, to be written there.
        Metric.L2_READS: {Place.MISSES: near, Place.L2: l2, Place.CACHE: chip.cache_pass_cycles},
        Metric.L2_WRITES: {Place.STORES: chip.store_sector_cycles, Place.L2: l2},
        Metric.PARTIAL_WRITES: {Place.STORES: chip.partial_write_cycles},
        Metric.GM_READS: {Place.MISSES: max(0, far - near), Place.GM: gm},
        Metric.GM_WRITES: {Place.GM: gm * max(evicted, chip.write_back_share)},
        Metric.UB_WAITS: {Place.UB_DELAY: chip.ub_latency_cycles},
        Metric.CACHE_WAITS: {Place.MEMORY_DELAY: chip.ub_latency_cycles},
        Metric.L2_WAITS: {Place.MEMORY_DELAY: chip.l2_latency_cycles},
        Metric.GM_WAITS: {Place.MEMORY_DELAY: chip.gm_latency_cycles},
        Metric.ATOMIC_SECTORS: {Place.GM_ATOMICS: chip.cycles(chip.atomic_send_ns)},
        Metric.REPLAYS: {
            Place.GM_ATOMICS: chip.cycles(chip.atomic_add_ns + chip.atomic_transit_ns)
        },
        Metric.FETCH_ROUNDS: {
            Place.GM_ATOMICS: chip.cycles(chip.atomic_fetch_ns + chip.atomic_transit_ns)
        },
    }
    table = np.zeros((PER_WARP, len(Place)))
    for count, row in rows.items():
        table[count, list(row)] = list(row.values())
    reloaded = _RELOADS_PER_ITERATION * registers.spilled
    table[Metric.ITERATIONS] += _reloads(reloaded, counts, registers, chip) @ table
    return table


def _reloads(words: float, counts: Counts, registers: Registers, chip: Chip) -> Array:
    """The events of a warp that loads registers from its stack, and waits for them together."""
    stacks = registers.stack_bytes * counts.geometry.lanes
    missing = max(0.0, 1 - chip.data_cache_bytes(counts.ub_bytes) / max(stacks, 1))
    events = np.zeros(PER_WARP)
    events[[Metric.PLAIN, Metric.CACHE_TRANSFERS]] = words
    events[Metric.L2_READS] = words * missing
    waits = min(words, 1)
    events[[Metric.L2_WAITS, Metric.CACHE_WAITS]] = waits * missing, waits * (1 - missing)
    return events


def first_events(counts: Counts, registers: Registers, chip: Chip) -> Array:
    """What each warp does once: it is started, and stores and reloads each spilled register."""
    events = _reloads(registers.spilled, counts, registers, chip)
    events[[Metric.PLAIN, Metric.CACHE_TRANSFERS, Metric.L2_WRITES]] += registers.spilled
    events[Metric.PLAIN] += chip.warp_start_cycles * chip.schedulers
    return events
