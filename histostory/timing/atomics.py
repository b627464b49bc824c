"""The time of GM atomics. A sector serves one round at a time, and a core keeps few in flight."""

import numpy as np

from histostory.chips.chip import Chip
from histostory.ir.types import Array
from histostory.timing.counts import Counts, Metric

_ROUNDS = [Metric.ADD_ROUNDS, Metric.FETCH_ROUNDS]


def _round_cycles(chip: Chip) -> Array:
    return np.array([chip.cycles(chip.atomic_add_ns), chip.cycles(chip.atomic_fetch_ns)])


def cycles_by_block(counts: Counts, chip: Chip) -> Array:
    """Returns the cycles that the sectors spend on each block's atomics."""
    return np.asarray(
        sum(each.total[:, _ROUNDS] @ _round_cycles(chip) for each in counts.stretches)
    )


def busiest_sector_cycles(counts: Counts, chip: Chip) -> float:
    return float((counts.queues @ _round_cycles(chip)).max())


def _loads(counts: Counts, chip: Chip) -> tuple[float, float, float]:
    """Returns the cores that issue atomics, one core's service cycles, and the busiest sector's."""
    if not counts.queues.any():
        return 1, 0, 0
    by_block = cycles_by_block(counts, chip)
    cores = min(chip.cores, by_block.sum() / by_block.max())
    return cores, by_block.sum() / cores, busiest_sector_cycles(counts, chip)


def overlap(counts: Counts, chip: Chip) -> float:
    """Returns how many atomics a core has in flight at once.

    Atomics to different sectors overlap. If a core needs more service than the busiest sector
    gives, its atomics must be going to several.
    """
    _, per_core, busiest = _loads(counts, chip)
    return max(1.0, min(per_core / busiest, chip.atomic_slots)) if busiest else 1.0


def duration(counts: Counts, chip: Chip) -> float:
    """Returns the cycles of a core's rounds, plus its wait for others at the busiest sector."""
    cores, per_core, busiest = _loads(counts, chip)
    return max(busiest, per_core / overlap(counts, chip) + busiest * (1 - 1 / cores))
