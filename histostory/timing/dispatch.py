"""Assigns blocks to cores: one dispatcher hands them out in order, each to a free slot."""

import heapq

import numpy as np

from histostory.chips.chip import Chip
from histostory.ir.types import Array


def rounds_of(blocks: int, cores: int) -> tuple[int, int]:
    """Returns the rounds that equally long blocks take, and the cores busy in the last round."""
    full, rest = divmod(blocks - 1, cores)
    return full + 1, rest + 1


def startup(blocks: int, chip: Chip) -> Array:
    """Returns each block's cycles before its first instruction. A core's first one starts cold."""
    cold_start = np.where(np.arange(blocks) < chip.cores, chip.cycles(chip.cold_start_ns), 0.0)
    return chip.cycles(chip.block_setup_ns) + cold_start


def schedule(durations: Array, chip: Chip, per_core: int = 1) -> tuple[Array, Array]:
    """Returns each block's slot and starting cycle. Slot `n` is on core `n % chip.cores`."""
    interval = chip.cycles(chip.dispatch_ns)
    switch = chip.cycles(chip.block_switch_ns)
    free = [(0.0, slot) for slot in range(chip.cores * per_core)]
    slots = []
    starts = []
    now = 0.0
    for duration in durations.tolist():
        ready, slot = free[0]
        now = max(now + interval, ready)
        heapq.heapreplace(free, (now + duration + switch, slot))
        slots.append(slot)
        starts.append(now)
    return np.array(slots), np.array(starts)


def shared_cycles(demand: Array, chip: Chip) -> Array:
    """Returns each block's time at a server that it shares evenly with the rest of its round."""
    rounds = np.arange(len(demand)) // chip.cores
    together = np.bincount(rounds, demand)[rounds]
    blocks = np.bincount(rounds, demand > 0)[rounds]
    result: Array = np.minimum(together, demand * blocks)
    return result
