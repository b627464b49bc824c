"""Threads as lanes of NumPy arrays: a launch's shape, a batch of its blocks, and masks."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from histostory.compiler.types import WARP, Array, round_up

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

    @property
    def warps(self) -> int:
        return self.lanes // WARP

    def name(self, block: int, thread: int) -> str:
        return f"block {_coordinates(block, self.grid)}, thread {_coordinates(thread, self.block)}"


def _coordinates(index: int, dims: Dims) -> str:
    if dims[1:] == (1, 1):
        return str(index)
    place = np.unravel_index(index, dims, order="F")[: 2 if dims[2] == 1 else 3]
    return f"({', '.join(map(str, place))})"


class Batch:
    """Consecutive blocks that run together, one lane per thread."""

    def __init__(self, geometry: Geometry, first: int, blocks: int) -> None:
        self.geometry = geometry
        self.first = first
        self.blocks = blocks
        self.size = blocks * geometry.lanes
        self.warps = self.size // WARP
        self.thread: Array = np.tile(np.arange(geometry.lanes), blocks)
        self.slot: Array = np.arange(blocks).repeat(geometry.lanes)  # the block within the batch
        self.warp: Array = np.arange(self.warps).repeat(WARP)

    def special(self, name: str) -> Any:
        """The value of `threadIdx.x` and the like: a scalar if all threads share it."""
        if name == "laneid":
            return (self.thread % WARP).astype(np.int32)
        variable, axis = name[:-2], "xyz".index(name[-1])
        dims = self.geometry.block if variable in ("threadIdx", "blockDim") else self.geometry.grid
        if variable.endswith("Dim"):
            return np.int32(dims[axis])
        if dims[axis] == 1:
            return np.int32(0)
        linear = self.thread if variable == "threadIdx" else self.slot + self.first
        return (linear // math.prod(dims[:axis]) % dims[axis]).astype(np.int32)

    def name(self, lane: int) -> str:
        return self.geometry.name(self.first + int(self.slot[lane]), int(self.thread[lane]))


class Mask:
    """The lanes that run an instruction. There is always at least one."""

    def __init__(self, bits: Array, count: int | None = None) -> None:
        self.bits = bits
        self.count = int(np.count_nonzero(bits)) if count is None else count
        self.full = self.count == len(bits)

    def where(self, condition: Any) -> "Mask | None":
        if not condition.ndim:
            return self if condition else None
        bits = condition if self.full else self.bits & condition
        count = int(np.count_nonzero(bits))
        return self if count == self.count else Mask(bits, count) if count else None

    @cached_property
    def lanes(self) -> Array:
        return np.flatnonzero(self.bits)

    @cached_property
    def lanes_per_warp(self) -> Array:
        return np.bitwise_count(np.packbits(self.bits).view(np.uint32)).astype(np.int64)

    @cached_property
    def warps(self) -> Array:
        """Whether each warp has an active lane."""
        return self.lanes_per_warp > 0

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


def at(value: Any, lane: int) -> Any:
    return value[lane] if np.ndim(value) else value
