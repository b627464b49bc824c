"""What a SIMT launch did. No costs are in here, so refitting the chip needs no new run."""

from dataclasses import dataclass, replace
from enum import IntEnum, auto
from functools import cached_property

import numpy as np

from histostory.compiler.types import Array
from histostory.device.lanes import Geometry
from histostory.errors import Position


class Count(IntEnum):
    """Counted per warp. Those from `INSTRUCTIONS` on are kept per source line only."""

    PLAIN = 0  # instructions issued
    CHAINED = auto()  # those on the longest chain of dependent instructions
    LONG = auto()  # divisions and maths routines
    PASSES = auto()  # of a loop
    UB_HALF_PASSES = auto()  # a pass serves the banks' two halves in turn, and skips an idle one
    UB_ATOMIC_LANES = auto()
    CACHE_PASSES = auto()  # sectors touched, times the 4 B words that a lane moves
    L2_READS = auto()  # sectors that miss the data cache
    L2_WRITES = auto()
    PARTIAL_WRITES = auto()  # sectors in which a store fills only part of a word
    GM_READS = auto()  # sectors that miss L2
    GM_WRITES = auto()  # sectors that a store brings into L2
    UB_WAITS = auto()  # groups of loads by the farthest place that they reach; also shuffles
    CACHE_WAITS = auto()
    L2_WAITS = auto()
    GM_WAITS = auto()
    GM_ATOMICS = auto()  # instructions
    ADD_ROUNDS = auto()  # rounds in the sector where such an instruction takes the most
    FETCH_ROUNDS = auto()
    REPLAYS = auto()  # add rounds after an instruction's first
    ATOMIC_SECTORS = auto()

    INSTRUCTIONS = auto()
    LANES = auto()  # active in those instructions
    GM_REQUESTS = auto()
    SECTORS = auto()  # touched by those requests
    FEWEST_SECTORS = auto()  # that the same bytes would touch side by side
    UB_REQUESTS = auto()
    BANK_CONFLICTS = auto()
    ATOMIC_LANES = auto()


PER_WARP = int(Count.INSTRUCTIONS)


@dataclass(frozen=True, eq=False)
class Stretch:
    """The code between two barriers, summed over the times that each block ran it."""

    barrier: Position | None  # the one that ends it
    repeats: Array  # [block]
    total: Array  # [block, count], over the block's warps
    longest: Array  # [block, count], of the warp that had most
    lines: dict[Position, Array]  # [count], over all blocks


@dataclass(frozen=True, eq=False)
class Counts:
    geometry: Geometry
    stretches: tuple[Stretch, ...]
    ub_bytes: int
    footprint: int  # sectors of GM touched
    # For the busiest sectors of GM atomics: [sector, (add rounds, fetch rounds)].
    queues: Array

    @cached_property
    def lines(self) -> dict[Position, Array]:
        """[count] for each source line, over the whole launch."""
        lines: dict[Position, Array] = {}
        for stretch in self.stretches:
            for where, counts in stretch.lines.items():
                lines[where] = lines.get(where, 0) + counts
        return lines

    @property
    def total(self) -> Array:
        return sum(self.lines.values(), np.zeros(len(Count)))

    def scaled(self, factor: float) -> "Counts":
        """As if every loop ran `factor` times as long, on that much more data."""
        stretches = tuple(
            replace(
                stretch,
                total=stretch.total * factor,
                longest=stretch.longest * factor,
                lines={line: counts * factor for line, counts in stretch.lines.items()},
            )
            for stretch in self.stretches
        )
        footprint = round(self.footprint * factor)
        return replace(self, stretches=stretches, footprint=footprint, queues=self.queues * factor)
