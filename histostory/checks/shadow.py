"""Shadow memory: who last read, wrote and atomically changed each cell of a buffer.

A stamp is one int64: the time of the access, then the block, then the thread. Zero means never.
"""

import math
from collections import deque
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from histostory.ir.opcodes import Space
from histostory.ir.types import WARP, Array, ceil_div
from histostory.simt.affine import Pattern
from histostory.simt.memory import Buffer

THREAD_BITS, WHO_BITS = 11, 31
WHO = (1 << WHO_BITS) - 1
# Two stamps XORed and masked with WHO reach these values when their warps or blocks differ.
OTHER_WARP, OTHER_BLOCK = WARP, 1 << THREAD_BITS

_MOST_PENDING = 1 << 20


class Noted(Protocol):
    """An access that is yet to be recorded."""

    pattern: Pattern

    @property
    def cells(self) -> Array: ...
    @property
    def threads(self) -> Array: ...
    @property
    def is_distinct(self) -> bool: ...


class Stamps:
    """One kind of access. Per cell: the last, one of another lane, and one of another warp."""

    def __init__(self, cells: int, in_ub: bool, keep_all: bool) -> None:
        self.last: Array = np.zeros(cells, np.int64)
        self.mate: Array | None = None
        self.rival: Array | None = None
        # Signals may order some warps and not others, so then every displaced stamp is kept too.
        self.displaced = Displaced(cells) if keep_all else None
        self._in_ub = in_ub
        self.latest = 0
        self.discard_pending()

    def note(self, touch: "Noted", time: int) -> None:
        """Record later. In UB a barrier usually comes first, and nothing need be recorded."""
        self.latest = time
        self._pending.append((touch, time))
        # A pattern that comes again takes no more room, until its cells are worked out.
        is_new = "cells" in vars(touch) or touch.pattern not in self._patterns
        self._patterns.add(touch.pattern)
        self._backlog += 128 + is_new * len(touch.pattern.values)
        if self._backlog > _MOST_PENDING:
            self.settle()

    def discard_pending(self) -> None:
        self._pending, self._patterns = deque[tuple[Noted, int]](), set[Pattern]()
        self._backlog = 0

    def settle(self) -> None:
        if not self._pending:
            return
        while self._pending:
            touch, time = self._pending.popleft()
            self.record(touch.cells, touch.threads + (time << WHO_BITS), touch.is_distinct)
        self.discard_pending()

    def record(self, cells: Array, stamps: Array, is_distinct: bool = False) -> Array:
        """Returns the stamp that each lane's cell ends with: another's, where lanes collide."""
        previous = self.last[cells]
        self.last[cells] = stamps
        kept: Array = stamps if is_distinct else self.last[cells]
        for candidates in previous, stamps:
            if candidates is kept or (candidates is previous and not np.count_nonzero(previous)):
                continue
            distance = (candidates ^ kept) & WHO
            if candidates is previous:
                distance[previous == 0] = 0
            if not len(lanes := distance.nonzero()[0]):
                continue
            is_far = distance[lanes] >= OTHER_WARP
            if len(near := lanes[~is_far]):
                if self.mate is None:
                    self.mate = np.zeros(len(self.last), np.int64)
                self.mate[cells[near]] = candidates[near]
            if len(far := lanes[is_far]):
                self._keep_rivals(cells[far], candidates[far])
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

    def earlier(
        self, cells: Array, chosen: Array | slice, every: bool = True
    ) -> Iterator[tuple[Array | slice, Array]]:
        """Batches of earlier stamps on the chosen cells, each with its positions in `cells`."""
        self.settle()
        if not len(wanted := cells[chosen]):
            return
        for stamps in self._arrays():
            yield chosen, stamps[wanted]
        for found, stamps in self.displaced.on(wanted) if self.displaced and every else ():
            yield np.arange(len(cells))[chosen][found], stamps

    def _arrays(self) -> list[Array]:
        return [each for each in (self.last, self.rival, self.mate) if each is not None]

    def are_shared(self, cells: Array) -> Array:
        """Whether more than one thread has been at each."""
        return np.asarray(sum(each[cells] != 0 for each in self._arrays()) > 1)

    def forget(self, cells: Array, time: int) -> None:
        """All before this time, or for 0 all before each cell's last."""
        self.settle()
        if self.displaced:
            self.displaced.forgotten[cells] = time or self.last[cells] >> WHO_BITS
        for stamps in self._arrays():
            stamps[cells] = 0

    def refine(self, factor: int) -> None:
        self.settle()
        self.last = self.last.repeat(factor)
        self.mate, self.rival = (
            None if a is None else a.repeat(factor) for a in (self.mate, self.rival)
        )
        if self.displaced:
            self.displaced.refine(factor)


class Displaced:
    """The last displaced stamp of every warp on each cell, in a few runs sorted by cell."""

    def __init__(self, cells: int) -> None:
        self.forgotten = np.zeros(cells, np.int64)  # the time before which a cell's are
        self._runs: list[tuple[Array, Array]] = []  # each less than half as long as the one before
        self._new: list[tuple[Array, Array]] = []
        self._backlog = 0

    def add(self, cells: Array, stamps: Array) -> None:
        self._new.append((cells, stamps))
        self._backlog += len(cells) + 64
        if self._backlog > _MOST_PENDING:
            self._merge()

    def _merge(self) -> None:
        if not self._new:
            return
        size = sum(len(cells) for cells, _ in self._new)
        while self._runs and len(self._runs[-1][0]) < 2 * size + 1024:
            self._new.append(self._runs.pop())
            size += len(self._new[-1][0])
        cells, stamps = map(np.concatenate, zip(*self._new))
        newest = np.argsort(-stamps)
        newest = newest[(stamps >> WHO_BITS >= self.forgotten[cells])[newest]]
        keys = (cells << WHO_BITS) + (stamps & WHO) // WARP
        kept = newest[np.unique(keys[newest], return_index=True)[1]]
        self._runs.append((cells[kept], stamps[kept]))
        self._new, self._backlog = [], 0

    def on(self, cells: Array) -> Iterator[tuple[Array, Array]]:
        self._merge()
        for held, stamps in self._runs:
            first = np.searchsorted(held, cells)
            counts = np.searchsorted(held, cells, "right") - first
            # Many lanes on a cell with many stamps would take too much memory at once.
            parts = np.cumsum(counts) // _MOST_PENDING
            for part in np.split(np.arange(len(cells)), np.flatnonzero(np.diff(parts)) + 1):
                positions, sizes = part.repeat(counts[part]), counts[part]
                entries = np.arange(len(positions)) + (
                    first[part] - np.cumsum(sizes) + sizes
                ).repeat(sizes)
                is_kept = stamps[entries] >> WHO_BITS >= self.forgotten[cells[positions]]
                yield positions[is_kept], stamps[entries[is_kept]]

    def refine(self, factor: int) -> None:
        self._merge()
        self.forgotten, parts = self.forgotten.repeat(factor), np.arange(factor)
        self._runs = [
            ((c[:, None] * factor + parts).ravel(), s.repeat(factor)) for c, s in self._runs
        ]


class Shadow:
    """A buffer's stamps, in cells as wide as the narrowest access so far."""

    def __init__(self, buffer: Buffer, cell: int, keep_all: bool) -> None:
        self.size, self.cell, self._in_ub = len(buffer.data), cell, buffer.space is Space.UB
        self._keep_all = keep_all
        self.kinds: dict[object, Stamps] = {}

    def of(self, kind: object) -> Stamps:
        if kind not in self.kinds:
            cells = ceil_div(self.size, self.cell)
            self.kinds[kind] = Stamps(cells, self._in_ub, self._keep_all)
        return self.kinds[kind]

    def admit(self, step: int) -> None:
        """Make the cells narrow enough for addresses that are `step` bytes apart."""
        if step % self.cell:
            finer = math.gcd(self.cell, step)
            for stamps in self.kinds.values():
                stamps.refine(self.cell // finer)
            self.cell = finer

    def cells(self, index: Array, step: int, size: int) -> Array:
        """The cells of each lane's element, lane after lane."""
        if size == self.cell:
            return index
        cells: Array = (index * (step // self.cell))[:, None] + np.arange(size // self.cell)
        return cells.ravel()
