"""Shadow memory: who last read, wrote and atomically changed each cell of a buffer.

A stamp is one int64: the time of the access, then the block, then the thread. Zero means never.
"""

import math
from collections.abc import Iterator

import numpy as np

from histostory.ir.opcodes import Space
from histostory.ir.types import WARP, Array, ceil_div
from histostory.simt.memory import Buffer

THREAD_BITS, WHO_BITS = 11, 27
WHO = (1 << WHO_BITS) - 1
# Two stamps XORed and masked with WHO reach these values when their warps or blocks differ.
OTHER_WARP, OTHER_BLOCK = WARP, 1 << THREAD_BITS

_MOST_PENDING = 1 << 20


class Stamps:
    """One kind of access. Per cell: the last, and a rival of it from another warp or block."""

    def __init__(self, cells: int, in_ub: bool, keep_all: bool, note_sharing: bool) -> None:
        self.last: Array = np.zeros(cells, np.int64)
        self.rival: Array | None = None
        # With `note_sharing`: whether more than one thread has been here.
        self.several: Array = np.zeros(cells if note_sharing else 0, bool)
        # Tickets may order some blocks and not others, so then every displaced stamp is kept too.
        self.displaced = Displaced() if keep_all else None
        self._in_ub = in_ub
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
        for candidates in (previous, stamps) if previous.any() else (stamps,):
            distance = (candidates ^ kept) & WHO
            if candidates is previous:
                distance[previous == 0] = 0
            if len(self.several):
                self.several[cells[distance != 0]] = True
            if len(lanes := (distance >= OTHER_WARP).nonzero()[0]):
                self._keep_rivals(cells[lanes], candidates[lanes])
        return kept

    def _keep_rivals(self, cells: Array, rivals: Array) -> None:
        if self.rival is None:
            self.rival = np.zeros(len(self.last), np.int64)
        if self.displaced:
            self.displaced.add(cells, rivals)
        if not self._in_ub:  # one from another block is preferred, since no barrier orders it
            kept, held = self.last[cells], self.rival[cells]
            foreign = (held != 0) & ((held ^ kept) & WHO >= OTHER_BLOCK)
            self.rival[cells] = np.where(foreign, held, rivals)
            far = (rivals ^ kept) & WHO >= OTHER_BLOCK
            cells, rivals = cells[far], rivals[far]
        self.rival[cells] = rivals

    def earlier(self, cells: Array, chosen: Array | slice) -> Iterator[tuple[Array | slice, Array]]:
        """Batches of earlier stamps on the chosen cells, each with its positions in `cells`."""
        self.settle()
        if not len(wanted := cells[chosen]):
            return
        yield chosen, self.last[wanted]
        if self.rival is not None:
            yield chosen, self.rival[wanted]
            if self.displaced:
                found, stamps = self.displaced.on(wanted)
                yield np.arange(len(cells))[chosen][found], stamps

    def refine(self, factor: int) -> None:
        self.settle()
        self.last, self.several = self.last.repeat(factor), self.several.repeat(factor)
        if self.rival is not None:
            self.rival = self.rival.repeat(factor)
        if self.displaced:
            self.displaced.refine(factor)


class Displaced:
    """The last displaced stamp of every warp on each cell."""

    def __init__(self) -> None:
        self._cells: Array = np.zeros(0, np.int64)  # sorted
        self._stamps: Array = np.zeros(0, np.int64)
        self._new: list[tuple[Array, Array]] = []
        self._backlog = 0

    def add(self, cells: Array, stamps: Array) -> None:
        self._new.append((cells, stamps))
        self._backlog += len(cells) + 64
        if self._backlog > max(_MOST_PENDING, len(self._cells)):
            self._merge()

    def _merge(self) -> None:
        if self._new:
            cells, stamps = map(np.concatenate, zip((self._cells, self._stamps), *self._new))
            newest = np.argsort(-stamps)
            keys = (cells << WHO_BITS) + (stamps & WHO) // WARP
            kept = newest[np.unique(keys[newest], return_index=True)[1]]
            self._cells, self._stamps, self._new, self._backlog = cells[kept], stamps[kept], [], 0

    def on(self, cells: Array) -> tuple[Array, Array]:
        self._merge()
        first = np.searchsorted(self._cells, cells)
        counts = np.searchsorted(self._cells, cells, "right") - first
        positions = np.arange(len(cells)).repeat(counts)
        entries = np.arange(len(positions)) + (first - np.cumsum(counts) + counts)[positions]
        return positions, self._stamps[entries]

    def refine(self, factor: int) -> None:
        self._merge()
        cells, self._cells = self._cells, self._cells[:0]
        self._new = [(cells * factor + part, self._stamps) for part in range(factor)]
        self._stamps = self._stamps[:0]


class Shadow:
    """A buffer's stamps, in cells as wide as the narrowest access so far."""

    def __init__(self, buffer: Buffer, cell: int, fences: bool) -> None:
        self.size, self.cell, self._in_ub = len(buffer.data), cell, buffer.space is Space.UB
        self._keep_all = fences and not self._in_ub
        self.kinds: dict[str, Stamps] = {}

    def of(self, kind: str) -> Stamps:
        if kind not in self.kinds:
            cells = ceil_div(self.size, self.cell)
            self.kinds[kind] = Stamps(
                cells, self._in_ub, self._keep_all, note_sharing=kind == "read"
            )
        return self.kinds[kind]

    def cells(self, index: Array, step: int, size: int) -> Array:
        """The cells of each lane's element, lane after lane."""
        if (finer := math.gcd(self.cell, step)) != self.cell:
            for stamps in self.kinds.values():
                stamps.refine(self.cell // finer)
            self.cell = finer
        if size == self.cell:
            return index
        cells: Array = (index * (step // self.cell))[:, None] + np.arange(size // self.cell)
        return cells.ravel()
