"""Shadow memory: who last read, wrote and atomically changed each cell of a buffer.

An access is remembered as an epoch, as in FastTrack: one int64 with its time, then its block, then
its thread. Zero means never. Each cell keeps the last epoch, one of another lane of that warp, and
one of another warp. That is enough while only barriers give order, since a barrier orders all the
warps of a block alike.
"""

import math
import weakref
from collections import deque
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from histostory.ir.opcodes import Space
from histostory.ir.types import WARP, Array, ceil_div
from histostory.simt.affine import Pattern
from histostory.simt.events import AccessEvent
from histostory.simt.memory import Buffer

THREAD_BITS = 11
WHO_BITS = 31
WHO = (1 << WHO_BITS) - 1
# Two epochs XORed and masked with WHO reach these values when their warps or blocks differ.
OTHER_WARP = WARP
OTHER_BLOCK = 1 << THREAD_BITS

_MOST_PENDING = 1 << 20


class Epochs:
    """One kind of access. Per cell: the last, one of another lane, and one of another warp."""

    def __init__(self, cells: int, in_ub: bool, keep_all: bool) -> None:
        self.last: Array = np.zeros(cells, np.int64)
        self.mate: Array | None = None
        self.rival: Array | None = None
        # Signals may order some warps and not others, so then every displaced epoch is kept too.
        self.displaced = Displaced(cells) if keep_all else None
        self._in_ub = in_ub
        self.latest = 0
        self._is_used = False
        self.discard_pending()

    def note(self, access: "CellAccess", time: int) -> None:
        """Record later. In UB a barrier usually comes first, and nothing need be recorded."""
        self.latest = time
        self._pending.append((access, time))
        # A pattern that comes again takes no more room, until its cells are worked out.
        is_new = "cells" in vars(access) or access.pattern not in self._patterns
        self._patterns.add(access.pattern)
        self._backlog += 128 + is_new * len(access.pattern.values)
        if self._backlog > _MOST_PENDING:
            self.settle()

    def take_back(self, access: "CellAccess") -> bool:
        """Drops the newest pending access, if the same lanes made it to the same places."""
        if not self._pending:
            return False
        old = self._pending[-1][0].event
        new = access.event
        places = [(e.pattern, e.scale, e.shift) for e in (old.place, new.place)]
        if old.mask is not new.mask or old.instr.type != new.instr.type or places[0] != places[1]:
            return False
        self._pending.pop()
        if not self._pending:
            self.discard_pending()
        return True

    def discard_pending(self) -> None:
        self._pending, self._patterns = deque[tuple[CellAccess, int]](), set[Pattern]()
        self._backlog = 0

    def settle(self) -> None:
        if not self._pending:
            return
        while self._pending:
            access, time = self._pending.popleft()
            self.record(access.cells, access.threads + (time << WHO_BITS), access.is_distinct)
        self.discard_pending()

    def record(self, cells: Array, epochs: Array, is_distinct: bool = False) -> Array:
        """Returns the epoch that each lane's cell ends with: another's, where lanes collide."""
        previous = self.last[cells]
        self._is_used = True
        self.last[cells] = epochs
        kept: Array = epochs if is_distinct else self.last[cells]
        for candidates in previous, epochs:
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
            kept = self.last[cells]
            held = self.rival[cells]
            foreign = (held != 0) & ((held ^ kept) & WHO >= OTHER_BLOCK)
            self.rival[cells] = np.where(foreign, held, rivals)
            far = (rivals ^ kept) & WHO >= OTHER_BLOCK
            cells = cells[far]
            rivals = rivals[far]
        self.rival[cells] = rivals

    def earlier(
        self, cells: Array, chosen: Array | slice, every: bool = True
    ) -> Iterator[tuple[Array | slice, Array]]:
        """Batches of earlier epochs on the chosen cells, each with its positions in `cells`."""
        self.settle()
        if not self._is_used or not len(wanted := cells[chosen]):
            return
        for epochs in self._arrays():
            yield chosen, epochs[wanted]
        for found, epochs in self.displaced.on(wanted) if self.displaced and every else ():
            yield np.arange(len(cells))[chosen][found], epochs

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
        for epochs in self._arrays():
            epochs[cells] = 0

    def refine(self, factor: int) -> None:
        self.settle()
        self.last = self.last.repeat(factor)
        self.mate, self.rival = (
            None if a is None else a.repeat(factor) for a in (self.mate, self.rival)
        )
        if self.displaced:
            self.displaced.refine(factor)


class Displaced:
    """The last displaced epoch of every warp on each cell, in a few runs sorted by cell."""

    def __init__(self, cells: int) -> None:
        self.forgotten = np.zeros(cells, np.int64)  # the time before which a cell's are
        self._runs: list[tuple[Array, Array]] = []  # each less than half as long as the one before
        self._new: list[tuple[Array, Array]] = []
        self._backlog = 0

    def add(self, cells: Array, epochs: Array) -> None:
        self._new.append((cells, epochs))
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
        cells, epochs = map(np.concatenate, zip(*self._new))
        newest = np.argsort(-epochs)
        newest = newest[(epochs >> WHO_BITS >= self.forgotten[cells])[newest]]
        keys = (cells << WHO_BITS) + (epochs & WHO) // WARP
        kept = newest[np.unique(keys[newest], return_index=True)[1]]
        self._runs.append((cells[kept], epochs[kept]))
        self._new = []
        self._backlog = 0

    def on(self, cells: Array) -> Iterator[tuple[Array, Array]]:
        self._merge()
        for held, epochs in self._runs:
            first = np.searchsorted(held, cells)
            counts = np.searchsorted(held, cells, "right") - first
            # Many lanes on a cell with many epochs would take too much memory at once.
            parts = np.cumsum(counts) // _MOST_PENDING
            for part in np.split(np.arange(len(cells)), np.flatnonzero(np.diff(parts)) + 1):
                positions = part.repeat(counts[part])
                sizes = counts[part]
                entries = np.arange(len(positions)) + (
                    first[part] - np.cumsum(sizes) + sizes
                ).repeat(sizes)
                is_kept = epochs[entries] >> WHO_BITS >= self.forgotten[cells[positions]]
                yield positions[is_kept], epochs[entries[is_kept]]

    def refine(self, factor: int) -> None:
        self._merge()
        self.forgotten, parts = self.forgotten.repeat(factor), np.arange(factor)
        self._runs = [
            ((c[:, None] * factor + parts).ravel(), s.repeat(factor)) for c, s in self._runs
        ]


class Shadow:
    """A buffer's epochs, in cells as wide as the narrowest access so far."""

    def __init__(self, buffer: Buffer, cell: int, keep_all: bool) -> None:
        self.size = len(buffer.data)
        self.cell = cell
        self._in_ub = buffer.space is Space.UB
        self._keep_all = keep_all
        self.kinds: dict[object, Epochs] = {}

    def of(self, kind: object) -> Epochs:
        if kind not in self.kinds:
            cells = ceil_div(self.size, self.cell)
            self.kinds[kind] = Epochs(cells, self._in_ub, self._keep_all)
        return self.kinds[kind]

    def admit(self, step: int) -> None:
        """Make the cells narrow enough for addresses that are `step` bytes apart."""
        if step % self.cell:
            finer = math.gcd(self.cell, step)
            for epochs in self.kinds.values():
                epochs.refine(self.cell // finer)
            self.cell = finer

    def cells(self, index: Array, step: int, size: int) -> Array:
        """The cells of each lane's element, lane after lane."""
        if size == self.cell:
            return index
        cells: Array = (index * (step // self.cell))[:, None] + np.arange(size // self.cell)
        return cells.ravel()


class CellAccess:
    """An access cell by cell, worked out on demand. Its arrays have a position for each cell of
    each active lane."""

    # For a load through the data cache: when each lane's line came there, and the node acquired
    # then.
    cached: tuple[Array, Array] | None = None

    def __init__(self, event: AccessEvent, shadow: Shadow, who: Array) -> None:
        """`who` names each lane of the group."""
        self.event = event
        self.pattern = event.place.pattern
        self._who = who
        self.shadow: Shadow = weakref.proxy(shadow)  # which may keep this access pending

    @property
    def parts(self) -> int:
        return self.event.instr.type.size // self.shadow.cell

    @cached_property
    def cells(self) -> Array:
        return self.shadow.cells(self.event.index, self.event.step, self.event.instr.type.size)

    @property
    def is_distinct(self) -> bool:
        """Whether it is plain that no cell comes twice."""
        return abs(self.event.place.scale) >= self.event.instr.type.size and self.pattern.rises

    @cached_property
    def lanes(self) -> Array:
        return self._each(self.event.mask.lanes)

    @cached_property
    def threads(self) -> Array:
        return self._each(self.event.mask.pick(self._who))

    def _each(self, values: Array) -> Array:
        return values if self.parts == 1 else values.repeat(self.parts)

    def _in_cells(self, values: Array) -> Array:
        size = self.shadow.cell
        return np.ascontiguousarray(values).view(f"{'u' if size in (1, 2, 4, 8) else 'V'}{size}")

    @cached_property
    def stored(self) -> Array:
        value = self.event.value
        return self._in_cells(value if value.ndim else np.full(self.event.mask.count, value))

    @cached_property
    def changes(self) -> Any:
        return self._in_cells(self.event.read()) != self.stored

    def element(self, position: int) -> str:
        cell = self.shadow.cell
        return self.event.buffer.part_at(int(self.cells[position]) * cell, cell)
