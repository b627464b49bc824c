"""What each counted event costs a warp, in cycles, at each unit and as plain delay."""

from enum import IntEnum

import numpy as np

from histostory.chip import Chip
from histostory.compiler.types import Array
from histostory.device.counts import PER_WARP, Count
from histostory.limits import SECTOR
from histostory.timing.profile import SimtWork

# The vendor's sincos_compute sample spills 8 words and does 2 more loads per loop pass.
_RELOADS_PER_PASS = 2 / 8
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


def cost_table(work: SimtWork, chip: Chip) -> Array:
    """[count, place]. L2 and GM are at the whole chip's bandwidth."""
    issue = 1 / chip.schedulers  # each issues one instruction in a cycle
    alu, long = chip.alu_latency_cycles, _LONG_INSTRUCTIONS
    # A miss holds one of the core's slots until it is answered.
    near, far = chip.l2_latency_cycles / chip.miss_slots, chip.gm_latency_cycles / chip.miss_slots
    l2, gm = chip.sector_cycles(chip.l2_gb_per_s), chip.sector_cycles(chip.gm_gb_per_s)
    # Stores stay in L2, and reach GM during the launch only when they are pushed out.
    evicted = max(0.0, 1 - (chip.l2_mib << 20) / max(work.counts.footprint * SECTOR, 1))
    rows: dict[Count, dict[Place, float]] = {
        Count.PLAIN: {Place.ISSUE: issue, Place.ALU_DELAY: 1 - issue},
        Count.CHAINED: {Place.ALU_DELAY: alu},
        Count.PASSES: {Place.ALU_DELAY: chip.branch_cycles},
        Count.LONG: {Place.MATH: issue * long, Place.ALU_DELAY: alu * long},
        Count.UB_HALF_PASSES: {Place.UB: chip.ub_pass_cycles / 2},
        Count.UB_ATOMIC_LANES: {Place.UB_ATOMICS: chip.ub_atomic_lane_cycles},
        Count.CACHE_PASSES: {Place.CACHE: chip.cache_pass_cycles},
        # A fetched sector passes through the data cache once, to be written there.
        Count.L2_READS: {Place.MISSES: near, Place.L2: l2, Place.CACHE: chip.cache_pass_cycles},
        Count.L2_WRITES: {Place.STORES: chip.store_sector_cycles, Place.L2: l2},
        Count.PARTIAL_WRITES: {Place.STORES: chip.partial_write_cycles},
        Count.GM_READS: {Place.MISSES: max(0, far - near), Place.GM: gm},
        Count.GM_WRITES: {Place.GM: gm * max(evicted, chip.write_back_share)},
        Count.UB_WAITS: {Place.UB_DELAY: chip.ub_latency_cycles},
        Count.CACHE_WAITS: {Place.MEMORY_DELAY: chip.ub_latency_cycles},
        Count.L2_WAITS: {Place.MEMORY_DELAY: chip.l2_latency_cycles},
        Count.GM_WAITS: {Place.MEMORY_DELAY: chip.gm_latency_cycles},
        Count.ATOMIC_SECTORS: {Place.GM_ATOMICS: chip.cycles(chip.atomic_send_ns)},
        Count.REPLAYS: {Place.GM_ATOMICS: chip.cycles(chip.atomic_add_ns + chip.atomic_transit_ns)},
        Count.FETCH_ROUNDS: {
            Place.GM_ATOMICS: chip.cycles(chip.atomic_fetch_ns + chip.atomic_transit_ns)
        },
    }
    table = np.zeros((PER_WARP, len(Place)))
    for count, row in rows.items():
        table[count, list(row)] = list(row.values())
    table[Count.PASSES] += _reloads(_RELOADS_PER_PASS * work.registers.spilled, work, chip) @ table
    return table


def _reloads(registers: float, work: SimtWork, chip: Chip) -> Array:
    """The events of a warp that loads registers from its stack, and waits for them together."""
    stacks = work.registers.stack_bytes * work.counts.geometry.lanes
    missing = max(0.0, 1 - chip.data_cache_bytes(work.counts.ub_bytes) / max(stacks, 1))
    events = np.zeros(PER_WARP)
    events[[Count.PLAIN, Count.CACHE_PASSES]] = registers
    events[Count.L2_READS] = registers * missing
    waits = min(registers, 1)
    events[[Count.L2_WAITS, Count.CACHE_WAITS]] = waits * missing, waits * (1 - missing)
    return events


def first_events(work: SimtWork, chip: Chip) -> Array:
    """What each warp does once: it is started, and stores and reloads each spilled register."""
    events = _reloads(work.registers.spilled, work, chip)
    events[[Count.PLAIN, Count.CACHE_PASSES, Count.L2_WRITES]] += work.registers.spilled
    events[Count.PLAIN] += chip.warp_start_cycles * chip.schedulers
    return events
