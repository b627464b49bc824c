"""Blocks onto cores: a serial dispatcher, and so many places for blocks on each core."""

import heapq

import numpy as np

from histostory.chips.chip import Chip
from histostory.ir.types import Array


def rounds_of(blocks: int, cores: int) -> tuple[int, int]:
    """The rounds that blocks of equal length take, and the cores that the last keeps busy."""
    full, rest = divmod(blocks - 1, cores)
    return full + 1, rest + 1


def startup(blocks: int, chip: Chip) -> Array:
    """Each block's cycles before its first instruction."""
    cold = np.arange(blocks) < chip.cores
    cycles: Array = chip.cycles(chip.block_setup_ns) + chip.cycles(chip.cold_start_ns) * cold
    return cycles


def schedule(durations: Array, chip: Chip, per_core: int = 1) -> tuple[Array, Array]:
    """Each block's place and starting cycle. Places go round the cores."""
    interval = chip.cycles(chip.dispatch_ns)
    switch = chip.cycles(chip.block_switch_ns)
    free = [(0.0, core) for core in range(chip.cores * per_core)]
    cores = []
    starts = []
    now = 0.0
    for duration in durations.tolist():
        ready, core = free[0]
        now = max(now + interval, ready)
        heapq.heapreplace(free, (now + duration + switch, core))
        cores.append(core)
        starts.append(now)
    return np.array(cores), np.array(starts)


def shared(demand: Array, chip: Chip) -> Array:
    """Each block's time at a server that it shares evenly with the other blocks of its round."""
    rounds = np.arange(len(demand)) // chip.cores
    together = np.bincount(rounds, demand)[rounds]
    blocks = np.bincount(rounds, demand > 0)[rounds]
    result: Array = np.minimum(together, demand * blocks)
    return result
