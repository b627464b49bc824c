"""How GM atomics queue: each sector serves rounds in turn, and a core keeps few under way."""

import numpy as np

from histostory.chips.chip import Chip
from histostory.ir.types import Array
from histostory.timing.counts import Counts, Metric

_ROUNDS = [Metric.ADD_ROUNDS, Metric.FETCH_ROUNDS]


def _service(chip: Chip) -> Array:
    return np.array([chip.cycles(chip.atomic_add_ns), chip.cycles(chip.atomic_fetch_ns)])


def by_block(counts: Counts, chip: Chip) -> Array:
    """The cycles for which sectors serve each block."""
    return np.asarray(sum(each.total[:, _ROUNDS] @ _service(chip) for each in counts.stretches))


def busiest(counts: Counts, chip: Chip) -> float:
    """The cycles for which the busiest sector serves."""
    return float((counts.queues @ _service(chip)).max())


def _loads(counts: Counts, chip: Chip) -> tuple[float, float, float]:
    """The cores that take part, the cycles that one of them is served, and the busiest sector's."""
    if not counts.queues.any():
        return 1, 0, 0
    own = by_block(counts, chip)
    cores = min(chip.cores, own.sum() / own.max())
    return cores, own.sum() / cores, busiest(counts, chip)


def overlap(counts: Counts, chip: Chip) -> float:
    """A core's atomics overlap if they go to different sectors.

    They must, if it is served for longer than the busiest sector serves.
    """
    _, own, most = _loads(counts, chip)
    return max(1.0, min(own / most, chip.atomic_slots)) if most else 1.0


def duration(counts: Counts, chip: Chip) -> float:
    """Besides its own rounds, a core waits for the other cores' at the busiest sector."""
    cores, own, most = _loads(counts, chip)
    return max(most, own / overlap(counts, chip) + most * (1 - 1 / cores))
