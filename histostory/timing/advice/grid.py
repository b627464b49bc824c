"""Advice on how the blocks fill the cores, for any kind of kernel."""

from collections.abc import Iterator

import numpy as np

from histostory.timing.advice import NOTABLE
from histostory.timing.dispatch import rounds_of
from histostory.timing.profile import SATURATED, Advice, Analysis, Profile

_UNEVEN = 0.6  # blocks are uneven if they differ by this share of the longest one's time
_FULL = 0.75  # the cores, or a bandwidth, count as well used from this share on


def advise_on_grid(profile: Profile) -> Iterator[Advice]:
    """Gives at most one tip, judged by the work that each core gets and not by its blocks."""
    analysis = profile.analysis
    blocks = analysis.work.geometry.blocks
    cores = analysis.chip.cores
    where = analysis.work.where
    work = analysis.block_us
    longest = float(analysis.block_us.max())
    # What every block does, even one that finds no work, is no reason to share anything out.
    spare = work - work.min()
    busy_blocks = round(spare.sum() / spare.max()) if spare.max() > _UNEVEN * longest else blocks
    is_long = longest > 3 * analysis.startup_us and longest > profile.task_duration_us / 2
    if is_long and busy_blocks < min(blocks, cores / 2):
        text = (
            f"The work is in about {busy_blocks} of the {blocks:,} blocks: the longest takes "
            f"{longest:.1f} µs, and the median {np.median(work):.1f}. Share it out evenly over "
            f"{cores} blocks or more, as by giving a block to each row where a thread has one now."
        )
        yield Advice("uneven blocks", where, text)
        return
    slots = analysis.block_slots
    utilization = work.sum() / (slots * profile.task_duration_us)
    is_saturated = is_chip_saturated(analysis)
    if blocks > 4 * slots and not is_saturated and utilization < _FULL and not is_long:
        text = (
            f"Starting and switching {blocks:,} blocks takes {1 - utilization:.0%} of the cores' "
            f"time. Launch {slots} and loop."
        )
        yield Advice("short blocks", where, text)
        return
    if longest < 3 * analysis.startup_us or is_saturated:
        return  # more cores would have too little work, or would queue for the same unit
    rounds, last = rounds_of(blocks, slots)
    if rounds == 1 and cores - blocks >= cores / 4:
        text = (
            f"{cores - blocks} of {cores} cores are idle. Share the work over a grid of {cores}, "
            "with smaller blocks if threads would be left without any."
        )
        yield Advice("idle cores", where, text)
    elif rounds > 1 and last <= slots / 2 and (slots - last) / (rounds * slots) >= NOTABLE:
        text = (
            f"{blocks} blocks take {rounds} rounds on {cores} cores, and the last has only "
            f"{last} of {slots}. Use a multiple of {slots}."
        )
        yield Advice("last round", where, text)


def is_chip_saturated(analysis: Analysis) -> bool:
    """Whether a unit that all cores share is full: L2, GM, or one sector's atomics."""
    bandwidth = max(analysis.busy.get(f"{unit} bandwidth", 0) for unit in ("L2", "GM"))
    return bandwidth > _FULL or analysis.contention > SATURATED
