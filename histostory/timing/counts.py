"""What a SIMT launch did. No costs are in here, so refitting the chip needs no new run."""

from dataclasses import dataclass, replace
from enum import IntEnum, auto
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from histostory.errors import Position
from histostory.ir.types import WARP, Array
from histostory.simt.lanes import Geometry


class Metric(IntEnum):
    """An event that is counted by warp and by line, or from `INSTRUCTIONS` on by line only."""

    PLAIN = 0  # instructions issued
    CHAINED = auto()  # those on the longest chain of dependent instructions
    SPECIAL = auto()  # divisions, exponentials, logarithms and square roots
    SLOW_PATHS = auto()  # of maths routines
    BRANCHES = auto()
    FORKS = auto()  # branches at which the lanes might diverge
    ITERATIONS = auto()  # of loops
    SPILLED = auto()  # the registers that those loops lack, summed over the iterations
    STARTS = auto()  # of the warp: with its block, or by a VF call
    ACCESSES = auto()  # loads, stores, atomics and shuffles
    UB_HALF_ROUNDS = auto()  # a round serves the banks' two halves in turn, and skips an idle one
    UB_ATOMIC_LANES = auto()
    CACHE_TRANSFERS = auto()  # sectors touched, times the 4 B words that a lane moves
    MISSES = auto()  # loads that miss the data cache
    L2_READS = auto()  # sectors that miss the data cache
    L2_WRITES = auto()
    PARTIAL_WRITES = auto()  # sectors in which a store fills only part of a word
    GM_READS = auto()  # sectors that miss L2
    GM_WRITES = auto()  # sectors that a store brings into L2
    GM_REWRITES = auto()  # sectors that came from GM, and are then written
    UB_WAITS = auto()  # load groups, by the farthest memory level that they reach; also shuffles
    CACHE_WAITS = auto()
    L2_WAITS = auto()
    GM_WAITS = auto()
    GM_ATOMICS = auto()  # instructions
    ADD_ROUNDS = auto()  # rounds in the sector where such an instruction takes the most
    FETCH_ROUNDS = auto()
    REPLAYS = auto()  # add rounds after an instruction's first
    ATOMIC_SECTORS = auto()
    REMOTE_SECTORS = auto()  # of another block's UB
    REMOTE_WAITS = auto()

    INSTRUCTIONS = auto()
    LANES = auto()  # active in those instructions
    GM_REQUESTS = auto()
    SECTORS = auto()  # touched by those requests
    FEWEST_SECTORS = auto()  # that the same bytes would touch side by side
    UB_REQUESTS = auto()
    BANK_CONFLICTS = auto()
    ATOMIC_LANES = auto()
    NARROW_ATOMICS = auto()  # instructions on elements of 2 B
    FLOPS = auto()
    GM_READ_BYTES = auto()  # that the lanes ask for
    GM_WRITE_BYTES = auto()


PER_WARP = int(Metric.INSTRUCTIONS)

# The number of a barrier (`Stretch.opening`), and a source line that ran after it.
Site: TypeAlias = tuple[int, Position]

# These only pick a block's slowest warp. Any other event counts as one cycle.
_ROUGH_CYCLES = {
    **dict.fromkeys((Metric.PLAIN, Metric.CHAINED, Metric.SPECIAL, Metric.L2_READS), 3),
    **dict.fromkeys((Metric.ACCESSES, Metric.L2_WRITES, Metric.PARTIAL_WRITES), 4),
    **dict.fromkeys((Metric.BRANCHES, Metric.MISSES, Metric.UB_WAITS, Metric.CACHE_WAITS), 12),
    **dict.fromkeys(
        (Metric.REPLAYS, Metric.L2_WAITS, Metric.REMOTE_WAITS, Metric.FETCH_ROUNDS), 200
    ),
    **dict.fromkeys((Metric.GM_WAITS, Metric.SLOW_PATHS), 500),
}


def rough_cycles(metric: Metric) -> int:
    return _ROUGH_CYCLES.get(metric, 1)


def active_lanes(counts: Array) -> float:
    instructions = counts[Metric.INSTRUCTIONS]
    return float(counts[Metric.LANES] / instructions) if instructions else WARP


@dataclass(frozen=True, eq=False)
class Stretch:
    """The code between two barriers, summed over the times that each block ran it."""

    opening: int  # a number for the barrier that starts it; 0 for the kernel's start
    barrier: Position | None  # the one that ends it
    repeats: Array  # [block], how often the block ran it
    total: Array  # [block, metric], over the block's warps
    longest: Array  # [block, metric], of the warp that takes longest, by `rough_cycles`


@dataclass(frozen=True, eq=False)
class Counts:
    """The events of a SIMT launch or of one thread function, by stretch and by site."""

    geometry: Geometry
    stretches: tuple[Stretch, ...]
    sites: dict[Site, Array]  # [metric], over all blocks
    ub_bytes: int
    footprint: int  # sectors of GM touched
    # For the busiest sectors of GM atomics: [sector, (add rounds, fetch rounds)].
    queues: Array
    per_core: int  # blocks that a core has room for

    @cached_property
    def lines(self) -> dict[Position, Array]:
        """[metric] for each source line, over the whole launch."""
        lines: dict[Position, Array] = {}
        for (_, where), counts in self.sites.items():
            lines[where] = lines.get(where, 0) + counts
        return lines

    @cached_property
    def total(self) -> Array:
        return sum(self.lines.values(), np.zeros(len(Metric)))

    @property
    def read_bytes(self) -> int:
        return round(float(self.total[Metric.GM_READ_BYTES]))

    @property
    def written_bytes(self) -> int:
        return round(float(self.total[Metric.GM_WRITE_BYTES]))

    def extrapolate(self, other: "Counts", steps: float) -> "Counts":
        """Extrapolates: adds `steps` times the difference to the same launch with longer loops."""

        def extend(short: Any, long: Any) -> Any:
            return np.maximum(short + steps * (long - short), 0)

        stretches = tuple(
            replace(a, total=extend(a.total, b.total), longest=extend(a.longest, b.longest))
            for a, b in zip(self.stretches, other.stretches, strict=True)
        )
        return replace(
            other,
            stretches=stretches,
            sites={site: extend(self.sites[site], row) for site, row in other.sites.items()},
            footprint=round(extend(self.footprint, other.footprint)),
        )
