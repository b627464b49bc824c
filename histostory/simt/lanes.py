"""Threads as lanes of NumPy arrays: a launch's shape, a group of its warps, and masks."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from histostory.ir.types import WARP, Array, round_up

Dims: TypeAlias = tuple[int, int, int]


@dataclass(frozen=True)
class Geometry:
    grid: Dims
    block: Dims

    @cached_property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @cached_property
    def threads(self) -> int:
        return math.prod(self.block)

    @cached_property
    def lanes(self) -> int:
        """A block's lanes: its threads, and the idle ones that fill its last warp."""
        return round_up(self.threads, WARP)

    @cached_property
    def warps(self) -> int:
        return self.lanes // WARP

    def name(self, block: int, thread: int) -> str:
        return f"block {_coordinates(block, self.grid)}, thread {_coordinates(thread, self.block)}"


def _coordinates(index: int, dims: Dims) -> str:
    if dims[1:] == (1, 1):
        return str(index)
    place = np.unravel_index(index, dims, order="F")[: 2 if dims[2] == 1 else 3]
    return f"({', '.join(map(str, place))})"


class Residents:
    """The blocks that are on the chip. Each is in a slot, which owns its UB and its stacks."""

    def __init__(self, geometry: Geometry, slots: int) -> None:
        self.geometry, self.slots = geometry, slots
        self.block: Array = np.full(slots, -1)  # in each slot
        self.threads: Array = np.full(slots, geometry.threads)  # that block-level code has started


class Group:
    """Warps that run in lock-step, one lane for each of their threads.

    A warp is known by its number among the resident ones: its slot's first, plus its own.
    """

    def __init__(self, residents: Residents, warps: Array) -> None:
        self.residents, self.geometry, self.warps = residents, residents.geometry, warps
        self.size = len(warps) * WARP

    @cached_property
    def lane(self) -> Array:
        """Each lane's number among the resident ones."""
        lanes: Array = self.warps[:, None] * WARP + np.arange(WARP)
        return lanes.ravel()

    @cached_property
    def warp_slot(self) -> Array:
        return self.warps // self.geometry.warps

    @cached_property
    def slot(self) -> Array:
        return self.warp_slot.repeat(WARP)

    @cached_property
    def thread(self) -> Array:
        thread: Array = self.lane - self.slot * self.geometry.lanes
        return thread

    @cached_property
    def everyone(self) -> "Mask":
        return Mask(self, self.thread < self.geometry.threads)

    def name(self, lane: int) -> str:
        block = self.residents.block[self.slot[lane]]
        return self.geometry.name(int(block), int(self.thread[lane]))


class Mask:
    """The lanes of a group that run an instruction. There is always at least one."""

    def __init__(self, group: Group, bits: Array, count: int | None = None) -> None:
        self.group, self.bits = group, bits
        self.count = int(np.count_nonzero(bits)) if count is None else count
        self.full = self.count == len(bits)

    def where(self, condition: Any) -> "Mask | None":
        if not condition.ndim:
            return self if condition else None
        bits = condition if self.full else self.bits & condition
        count = int(np.count_nonzero(bits))
        return self if count == self.count else Mask(self.group, bits, count) if count else None

    def without(self, some: "Mask") -> "Mask":
        """`some` must be a proper part of these lanes."""
        return Mask(self.group, self.bits > some.bits, self.count - some.count)

    def joined(self, others: "Mask") -> "Mask":
        """`others` must be none of these lanes."""
        return Mask(self.group, self.bits | others.bits, self.count + others.count)

    def among(self, chosen: Array) -> "Mask":
        """Those of the active lanes for which `chosen`, with an entry for each, holds."""
        return Mask(self.group, self.spread(chosen))

    @cached_property
    def lanes(self) -> Array:
        return np.flatnonzero(self.bits)

    @cached_property
    def first_slot(self) -> int:
        return int(self.group.warp_slot[self.bits.argmax() // WARP])

    @cached_property
    def lanes_per_warp(self) -> Array:
        return np.bitwise_count(np.packbits(self.bits).view(np.uint32)).astype(np.int64)

    @cached_property
    def threads_per_slot(self) -> Array:
        group = self.group
        return np.bincount(group.warp_slot, self.lanes_per_warp, group.residents.slots).astype(int)

    @property
    def lacking_threads(self) -> Array:
        """For each slot, whether only some of its block are active."""
        present = self.threads_per_slot
        return np.asarray((present != 0) & (present != self.group.residents.threads))

    def pick(self, value: Any) -> Any:
        """The active lanes' values. What all threads share stays a scalar."""
        return value if self.full or not value.ndim else value.take(self.lanes)

    def each(self, value: Any) -> Array:
        """One value per active lane."""
        return self.pick(value) if value.ndim else np.full(self.count, value)

    def spread(self, picked: Array) -> Array:
        """The inverse of `each`."""
        if self.full:
            return picked
        values = np.zeros(len(self.bits), picked.dtype)
        values[self.lanes] = picked
        return values

    def __str__(self) -> str:
        others = f" (and at least {self.count - 1:,} more)" if self.count > 1 else ""
        return f"in {self.group.name(self.lanes[0])}{others}"
