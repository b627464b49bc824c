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


class Place(IntEnum):
    """Where a warp's time goes. Those before `ALU_DELAY` are queues."""

    ISSUE = 0
    MATH = 1
    UB = 2
    UB_ATOMICS = 3
    CACHE = 4
    PORT = 5
    L2 = 6
    GM = 7
    GM_ATOMICS = 8
    ALU_DELAY = 9
    UB_DELAY = 10
    MEMORY_DELAY = 11


QUEUES = int(Place.ALU_DELAY)
# The queues that each server serves: long operations take issue slots, and atomics take UB.
SERVER = np.array([0, 0, 1, 1, 2, 3, 4, 5, 6])


def cost_table(work: SimtWork, chip: Chip) -> Array:
    """[count, place]. L2 and GM are at the whole chip's bandwidth."""
    issue = chip.issue_cycles / chip.schedulers
    alu, long = chip.alu_latency_cycles, chip.long_op_instructions
    l2, gm = chip.sector_cycles(chip.l2_gb_per_s), chip.sector_cycles(chip.gm_gb_per_s)
    # Stores stay in L2, and reach GM during the launch only when they are pushed out.
    evicted = max(0.0, 1 - (chip.l2_mib << 20) / max(work.counts.footprint * SECTOR, 1))
    rows: dict[Count, dict[Place, float]] = {
        Count.PLAIN: {Place.ISSUE: issue, Place.ALU_DELAY: alu},
        Count.LONG: {Place.MATH: issue * long, Place.ALU_DELAY: alu * long},
        Count.UB_PASSES: {Place.UB: chip.ub_pass_cycles},
        Count.UB_ATOMIC_LANES: {Place.UB_ATOMICS: chip.ub_atomic_lane_cycles},
        Count.CACHE_PASSES: {Place.CACHE: chip.cache_pass_cycles},
        Count.L2_READS: {Place.PORT: chip.port_sector_cycles, Place.L2: l2},
        Count.L2_WRITES: {Place.PORT: chip.port_sector_cycles, Place.L2: l2},
        Count.PARTIAL_WRITES: {Place.PORT: chip.partial_write_cycles},
        Count.GM_READS: {Place.GM: gm},
        Count.GM_WRITES: {Place.GM: gm * evicted},
        Count.UB_WAITS: {Place.UB_DELAY: chip.ub_latency_cycles},
        Count.CACHE_WAITS: {Place.MEMORY_DELAY: chip.ub_latency_cycles},
        Count.L2_WAITS: {Place.MEMORY_DELAY: chip.l2_latency_cycles},
        Count.GM_WAITS: {Place.MEMORY_DELAY: chip.gm_latency_cycles},
        Count.ADD_ROUNDS: {
            Place.GM_ATOMICS: chip.cycles(chip.atomic_add_ns + chip.atomic_transit_ns)
        },
        Count.FETCH_ROUNDS: {
            Place.GM_ATOMICS: chip.cycles(chip.atomic_fetch_ns + chip.atomic_transit_ns)
        },
    }
    table = np.zeros((PER_WARP, len(Place)))
    for count, row in rows.items():
        table[count, list(row)] = list(row.values())
    table[Count.PASSES] = _RELOADS_PER_PASS * _reload(work, chip) @ table
    return table


def _reload(work: SimtWork, chip: Chip) -> Array:
    """The events of a warp that loads every spilled register from its stack."""
    stacks = work.registers.stack_bytes * work.counts.geometry.lanes
    missing = max(0.0, 1 - chip.data_cache_bytes(work.counts.ub_bytes) / max(stacks, 1))
    events = np.zeros(PER_WARP)
    events[[Count.PLAIN, Count.CACHE_PASSES]] = 1
    events[[Count.L2_READS, Count.L2_WAITS]] = missing
    events[Count.CACHE_WAITS] = 1 - missing
    return events * work.registers.spilled


def spill_events(work: SimtWork, chip: Chip) -> Array:
    """Once per warp, each spilled register is stored, through to L2, and loaded again."""
    events = _reload(work, chip)
    events[[Count.PLAIN, Count.CACHE_PASSES, Count.L2_WRITES]] += work.registers.spilled
    return events
