"""Shadow memory: who last read, wrote and atomically changed each cell of a buffer.

A stamp is one int64: the time of the access, then the block, then the thread. Zero means never.
"""

import math

import numpy as np

from histostory.compiler import ir
from histostory.compiler.types import WARP, Array
from histostory.device.memory import Buffer

THREAD_BITS, WHO_BITS = 11, 27
WHO = (1 << WHO_BITS) - 1
# Two stamps XORed and masked with WHO reach these values when their warps or blocks differ.
OTHER_WARP, OTHER_BLOCK = WARP, 1 << THREAD_BITS

_MOST_PENDING = 1 << 20


class Stamps:
    """One kind of access. Per cell: the last, and a rival of it from another warp or block."""

    def __init__(self, cells: int) -> None:
        self.last: Array = np.zeros(cells, np.int64)
        self.rival: Array | None = None
        self.latest = 0
        self._pending: list[tuple[Array, Array, int]] = []
        self._backlog = 0

    def note(self, cells: Array, who: Array, time: int) -> None:
        """Record later. In UB a barrier usually comes first, and nothing need be recorded."""
        self.latest = time
        self._pending.append((cells, who, time))
        self._backlog += len(cells) + 64
        if self._backlog > _MOST_PENDING:
            self.settle()

    def discard_pending(self) -> None:
        self._pending, self._backlog = [], 0

    def settle(self) -> None:
        for cells, who, time in self._pending:
            self.record(cells, who + (time << WHO_BITS))
        self.discard_pending()

    def record(self, cells: Array, stamps: Array) -> Array:
        """Returns the stamp that each lane's cell ends with: another's, where lanes collide."""
        previous = self.last[cells]
        self.last[cells] = stamps
        kept: Array = self.last[cells]
        for candidates in previous, stamps:
            distance = (candidates ^ kept) & WHO
            lanes = np.flatnonzero((distance >= OTHER_WARP) & (candidates != 0))
            if len(lanes):
                self._keep_rivals(cells[lanes], candidates[lanes], kept[lanes], distance[lanes])
        return kept

    def _keep_rivals(self, cells: Array, rivals: Array, kept: Array, distance: Array) -> None:
        """A rival from another block is preferred, since no barrier ever orders it."""
        if self.rival is None:
            self.rival = np.zeros(len(self.last), np.int64)
        held = self.rival[cells]
        foreign = (held != 0) & ((held ^ kept) & WHO >= OTHER_BLOCK)
        self.rival[cells] = np.where(foreign, held, rivals)
        if (far := distance >= OTHER_BLOCK).any():
            self.rival[cells[far]] = rivals[far]

    def earlier(self, cells: Array) -> list[Array]:
        self.settle()
        return [stamps[cells] for stamps in (self.last, self.rival) if stamps is not None]

    def refine(self, factor: int) -> None:
        self.settle()
        self.last = self.last.repeat(factor)
        if self.rival is not None:
            self.rival = self.rival.repeat(factor)


class Shadow:
    """A buffer's stamps, in cells as wide as the narrowest access so far."""

    def __init__(self, buffer: Buffer, cell: int) -> None:
        self.size = len(buffer.data)
        self.cell = cell
        self.kinds: dict[type[ir.Access], Stamps] = {}

    def of(self, kind: type[ir.Access]) -> Stamps:
        if kind not in self.kinds:
            self.kinds[kind] = Stamps(-(-self.size // self.cell))
        return self.kinds[kind]

    def cells(self, index: Array, step: int, size: int) -> list[Array]:
        """For each cell of an element in turn, that cell of every lane's element."""
        if (finer := math.gcd(self.cell, step)) != self.cell:
            for stamps in self.kinds.values():
                stamps.refine(self.cell // finer)
            self.cell = finer
        first = index if step == self.cell else index * (step // self.cell)
        return [first + part if part else first for part in range(size // self.cell)]
