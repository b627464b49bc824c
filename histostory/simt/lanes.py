"""Threads as lanes of NumPy arrays: a launch's shape, a group of its warps, and masks."""

import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from histostory.ir.nodes import Instr, is_cluster_barrier
from histostory.ir.types import WARP, Array, round_up

Dims: TypeAlias = tuple[int, int, int]


@dataclass(frozen=True)
class Geometry:
    grid: Dims
    block: Dims
    cluster: int = 1  # blocks in each, along x

    @cached_property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @cached_property
    def threads(self) -> int:
        return math.prod(self.block)

    @cached_property
    def lanes(self) -> int:
        """A block's lanes are its threads, and the idle ones that fill its last warp."""
        return round_up(self.threads, WARP)

    @cached_property
    def warps(self) -> int:
        return self.lanes // WARP

    def name(self, block: int, thread: int) -> str:
        return f"block {_coordinates(block, self.grid)}, thread {_coordinates(thread, self.block)}"


def _coordinates(index: int, dims: Dims) -> str:
    if dims[1:] == (1, 1):
        return str(index)
    axes = 2 if dims[2] == 1 else 3
    place = np.unravel_index(index, dims, order="F")[:axes]
    return f"({', '.join(map(str, place))})"


class Residents:
    """The blocks that are on the chip. Each is in a slot, which owns its UB and its stacks."""

    def __init__(self, geometry: Geometry, slots: int, per_core: int = 1) -> None:
        """Slots are dealt to the cores round-robin, and a cluster's slots are adjacent."""
        self.geometry = geometry
        self.slots = slots
        self.per_core = per_core
        self.block: Array = np.full(slots, -1)  # the block in each slot
        self.threads: Array = np.full(slots, geometry.threads)  # how many a barrier waits for
        self._has_returned: Array | None = None

    def begin(self, slots: Array, first: int) -> None:
        self.block[slots] = first + np.arange(len(slots))
        if self._has_returned is not None:
            self._has_returned.reshape(self.slots, -1)[slots] = False
            self.threads[slots] = self.geometry.threads

    def retire(self, mask: "Mask") -> None:
        """Marks these threads as returned, so that no barrier waits for them."""
        if self._has_returned is None:
            self._has_returned = np.zeros(self.slots * self.geometry.lanes, bool)
        lanes = mask.pick(mask.group.lane)
        new = lanes[~self._has_returned[lanes]]
        self._has_returned[new] = True
        self.threads -= np.bincount(new // self.geometry.lanes, minlength=self.slots)

    def has_returned(self, group: "Group") -> Any:
        return np.False_ if self._has_returned is None else self._has_returned[group.lane]

    def sum_by_cluster(self, amounts: Array) -> Array:
        """Returns for each slot the sum over its cluster."""
        size = self.geometry.cluster
        return np.asarray(amounts.reshape(-1, size).sum(axis=1).repeat(size))


class Group:
    """Warps that run in lock-step, one lane for each of their threads.

    A warp is known by its number among the resident ones: slot × warps per block + warp in block.
    """

    def __init__(self, residents: Residents, warps: Array) -> None:
        self.residents = residents
        self.geometry = residents.geometry
        self.warps = warps
        self.size = len(warps) * WARP
        self._all_threads: Callable[[], Mask | None] = lambda: None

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

    @property
    def all_threads(self) -> "Mask":
        """The mask of the lanes that are threads. It is cached weakly, to avoid a cycle."""
        mask = self._all_threads()
        if mask is None:
            mask = Mask(self, self.thread < self.geometry.threads)
            self._all_threads = weakref.ref(mask)
        return mask

    def name(self, lane: int) -> str:
        block = self.residents.block[self.slot[lane]]
        return self.geometry.name(int(block), int(self.thread[lane]))


class Mask:
    """The lanes of a group that run an instruction. There is always at least one."""

    def __init__(self, group: Group, bits: Array, count: int | None = None) -> None:
        self.group = group
        self.bits = bits
        self.count = int(np.count_nonzero(bits)) if count is None else count
        self.full = self.count == len(bits)

    def where(self, condition: Any) -> "Mask | None":
        """Returns the lanes where the condition holds: this very mask for all, None for none."""
        if not condition.ndim:
            return self if condition else None
        bits = condition if self.full else self.bits & condition
        count = int(np.count_nonzero(bits))
        if count == self.count:
            return self
        return Mask(self.group, bits, count) if count else None

    def without(self, some: "Mask") -> "Mask":
        """`some` must be a proper subset of these lanes."""
        return Mask(self.group, self.bits > some.bits, self.count - some.count)

    def union(self, others: "Mask") -> "Mask":
        """`others` must be disjoint from these lanes."""
        return Mask(self.group, self.bits | others.bits, self.count + others.count)

    def subset(self, chosen: Array) -> "Mask":
        """Returns the chosen lanes. `chosen` has a flag for each active lane."""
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

    def arrivals(self, barrier: Instr) -> tuple[Array, Array]:
        """Returns for each slot how many threads are at the barrier, and how many must come."""
        residents = self.group.residents
        present = self.threads_per_slot
        if is_cluster_barrier(barrier):
            return residents.sum_by_cluster(present), residents.sum_by_cluster(residents.threads)
        return present, residents.threads

    def incomplete_at(self, barrier: Instr) -> Array:
        """Returns for each slot whether some of its threads are at the barrier, but not all."""
        present, expected = self.arrivals(barrier)
        return np.asarray((present != 0) & (present != expected))

    def missing_members(self, members: Any) -> Array:
        """Returns for each active lane the bits of `members` for live lanes that are not here."""
        group = self.group
        away = group.all_threads.bits & ~self.bits & ~group.residents.has_returned(group)
        of_warp = np.packbits(away, bitorder="little").view("<u4")
        return np.asarray((of_warp.repeat(WARP) & members) * self.bits)

    def pick(self, value: Any) -> Any:
        """Returns the active lanes' values. What all threads share stays a scalar."""
        return value if self.full or not value.ndim else value.take(self.lanes)

    def pick_array(self, value: Any) -> Array:
        """Works like `pick`, but always returns an array."""
        return self.pick(value) if value.ndim else np.full(self.count, value)

    def spread(self, picked: Array) -> Array:
        """Undoes `pick_array`. The idle lanes get 0."""
        if self.full:
            return picked
        values = np.zeros(len(self.bits), picked.dtype)
        values[self.lanes] = picked
        return values

    def __str__(self) -> str:
        others = f" (and at least {self.count - 1:,} more)" if self.count > 1 else ""
        return f"in {self.group.name(self.lanes[0])}{others}"
