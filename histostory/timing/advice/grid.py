"""Advice on how the blocks fill the cores, for any kind of kernel."""

from collections.abc import Iterator

import numpy as np

from histostory.timing.advice import NOTABLE
from histostory.timing.dispatch import rounds_of
from histostory.timing.profile import SATURATED, Advice, Analysis, Profile


def about_the_grid(profile: Profile) -> Iterator[Advice]:
    """By the work that each core gets, however many blocks that is."""
    facts = profile.analysis
    blocks = facts.work.geometry.blocks
    cores = facts.chip.cores
    where = facts.work.where
    work = facts.block_us
    longest = float(facts.block_us.max())
    # What every block does, even one that finds no work, is no reason to share anything out.
    spare = work - work.min()
    hard_at_work = round(spare.sum() / spare.max()) if spare.max() > 0.6 * longest else blocks
    is_long = longest > 3 * facts.startup_us and longest > profile.task_duration_us / 2
    if is_long and hard_at_work < min(blocks, cores / 2):
        text = (
            f"The work is in about {hard_at_work} of the {blocks:,} blocks: the longest takes "
            f"{longest:.1f} µs, and the median {np.median(work):.1f}. Share it out evenly over "
            f"{cores} blocks or more, as by giving a block to each row where a thread has one now."
        )
        yield Advice("uneven blocks", where, text)
        return
    places = facts.places
    working = work.sum() / (places * profile.task_duration_us)
    if blocks > 4 * places and not has_no_room(facts) and working < 0.75 and not is_long:
        text = (
            f"Starting and switching {blocks:,} blocks takes {1 - working:.0%} of the cores' time. "
            f"Launch {places} and loop."
        )
        yield Advice("short blocks", where, text)
        return
    if longest < 3 * facts.startup_us or has_no_room(facts):
        return  # too little work for more cores to matter, or they would only share the same
    rounds, last = rounds_of(blocks, places)
    if rounds == 1 and cores - blocks >= cores / 4:
        text = (
            f"{cores - blocks} of {cores} cores are idle. Share the work over a grid of {cores}, "
            "with smaller blocks if threads would be left without any."
        )
        yield Advice("idle cores", where, text)
    elif rounds > 1 and last <= places / 2 and (places - last) / (rounds * places) >= NOTABLE:
        text = (
            f"{blocks} blocks take {rounds} rounds on {cores} cores, and the last has only "
            f"{last} of {places}. Use a multiple of {places}."
        )
        yield Advice("last round", where, text)


def has_no_room(facts: Analysis) -> bool:
    """Whether something that all cores share is full."""
    bandwidth = max(facts.busy.get(f"{unit} bandwidth", 0) for unit in ("L2", "GM"))
    return bandwidth > 0.75 or facts.contention > SATURATED
