"""Shadow memory: which threads last read, wrote and atomically changed each cell of a buffer.

An access is remembered as an epoch, as in FastTrack. That is one int64, and zero means never:

    | time: 32 bits | block: 20 bits | thread: 11 bits |     block and thread are the *thread id*

FastTrack falls back on a vector clock when many threads read a cell. Here three epochs are enough:
the last, one of another lane of its warp, and one of another warp. If threads 0, 1 and 40 read a
cell and thread 40 then writes it, the last epoch is its own, but that of another warp shows the
race. Any other warp will do, since a barrier orders all the warps of a block alike. Signals and
clusters do not, so a kernel that has them also keeps the `EvictedEpochs` of every warp.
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
IDS_PER_BLOCK = 1 << THREAD_BITS
ID_BITS = 31
ID_MASK = (1 << ID_BITS) - 1
# The *distance* of two epochs is `(a ^ b) & ID_MASK`. It is 0 within a thread, and at least these
# values between two warps and between two blocks.
OTHER_WARP = WARP
OTHER_BLOCK = IDS_PER_BLOCK

_MOST_PENDING = 1 << 20  # array entries that may wait to be recorded or merged
# What a pending access or a pending pair of arrays takes besides its entries, counted as entries.
_ACCESS_OVERHEAD = 128
_ARRAY_OVERHEAD = 64
_SHORT_RUN = 1024  # a sorted run below this length is always merged with the next


class Epochs:
    """The epochs of one kind of access, such as reads, for every cell of a buffer."""

    def __init__(self, cells: int, in_ub: bool, keep_all: bool) -> None:
        self.last: Array = np.zeros(cells, np.int64)
        self._other_lane: Array | None = None  # allocated at first use, as is the next
        self._other_warp: Array | None = None
        self._evicted = EvictedEpochs(cells) if keep_all else None
        self._in_ub = in_ub
        self.latest = 0  # the time of the newest access
        self._is_used = False
        self.discard_pending()

    def defer(self, access: "CellAccess", time: int) -> None:
        """Queues an access to be recorded. In UB a barrier usually comes first and discards it."""
        self.latest = time
        self._pending.append((access, time))
        self._backlog += _ACCESS_OVERHEAD
        # A pattern that comes again takes no more room, until its cells are computed.
        if "cells" in vars(access) or access.pattern not in self._patterns:
            self._backlog += len(access.pattern.values)
        self._patterns.add(access.pattern)
        if self._backlog > _MOST_PENDING:
            self.flush()

    def cancel_if_same(self, access: "CellAccess") -> bool:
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
        self._pending: deque[tuple[CellAccess, int]] = deque()
        self._patterns: set[Pattern] = set()
        self._backlog = 0

    def flush(self) -> None:
        """Records the pending accesses."""
        if not self._pending:
            return
        while self._pending:
            access, time = self._pending.popleft()
            self.record(access.cells, access.epochs(time), access.is_distinct)
        self.discard_pending()

    def record(self, cells: Array, epochs: Array, is_distinct: bool = False) -> Array:
        """Returns each cell's new last epoch, which is another lane's where lanes collide."""
        previous = self.last[cells]
        self._is_used = True
        self.last[cells] = epochs
        winners: Array = epochs if is_distinct else self.last[cells]
        if np.count_nonzero(previous):
            distance = (previous ^ winners) & ID_MASK
            distance[previous == 0] = 0
            self._keep_others(cells, previous, distance)
        if not is_distinct:
            self._keep_others(cells, epochs, (epochs ^ winners) & ID_MASK)
        return winners

    def _keep_others(self, cells: Array, epochs: Array, distance: Array) -> None:
        """Keeps the epochs of other threads. `distance` is from each cell's last epoch."""
        others = distance.nonzero()[0]
        if not len(others):
            return
        is_far = distance[others] >= OTHER_WARP
        near = others[~is_far]
        far = others[is_far]
        if len(near):
            if self._other_lane is None:
                self._other_lane = np.zeros(len(self.last), np.int64)
            self._other_lane[cells[near]] = epochs[near]
        if len(far):
            self._keep_other_warps(cells[far], epochs[far])

    def _keep_other_warps(self, cells: Array, epochs: Array) -> None:
        if self._other_warp is None:
            self._other_warp = np.zeros(len(self.last), np.int64)
        if self._evicted:
            self._evicted.add(cells, epochs)
        if not self._in_ub:  # an epoch of another block is preferred, since no barrier orders it
            last = self.last[cells]
            old = self._other_warp[cells]
            old_is_far = (old != 0) & ((old ^ last) & ID_MASK >= OTHER_BLOCK)
            self._other_warp[cells] = np.where(old_is_far, old, epochs)
            is_far = (epochs ^ last) & ID_MASK >= OTHER_BLOCK
            cells = cells[is_far]
            epochs = epochs[is_far]
        self._other_warp[cells] = epochs

    def lookup(
        self, cells: Array, chosen: Array | slice, with_evicted: bool = True
    ) -> Iterator[tuple[Array | slice, Array]]:
        """Yields the epochs of `cells[chosen]` in batches, each with its positions in `cells`."""
        self.flush()
        if not self._is_used:
            return
        wanted = cells[chosen]
        if not len(wanted):
            return
        for epochs in self._arrays():
            yield chosen, epochs[wanted]
        if self._evicted and with_evicted:
            for positions, epochs in self._evicted.lookup(wanted):
                yield np.arange(len(cells))[chosen][positions], epochs

    def _arrays(self) -> list[Array]:
        arrays = self.last, self._other_warp, self._other_lane
        return [each for each in arrays if each is not None]

    def are_shared(self, cells: Array) -> Array:
        """Returns whether more than one thread has accessed each cell."""
        return np.asarray(sum(each[cells] != 0 for each in self._arrays()) > 1)

    def forget(self, cells: Array, time: int) -> None:
        """Clears these cells, and their evicted epochs before `time` (0: before their last)."""
        self.flush()
        if self._evicted:
            self._evicted.valid_from[cells] = time or self.last[cells] >> ID_BITS
        for epochs in self._arrays():
            epochs[cells] = 0

    def split_cells(self, factor: int) -> None:
        self.flush()
        self.last = self.last.repeat(factor)
        if self._other_lane is not None:
            self._other_lane = self._other_lane.repeat(factor)
        if self._other_warp is not None:
            self._other_warp = self._other_warp.repeat(factor)
        if self._evicted:
            self._evicted.split_cells(factor)


class EvictedEpochs:
    """For each cell, the newest epoch of every warp that another warp has displaced as the last.

    It is a log-structured merge tree: (cells, epochs) in a few runs, each sorted by cell.
    """

    def __init__(self, cells: int) -> None:
        self.valid_from = np.zeros(cells, np.int64)  # a cell's epochs before this time are ignored
        self._runs: list[tuple[Array, Array]] = []  # each less than half as long as the one before
        self._new: list[tuple[Array, Array]] = []
        self._backlog = 0

    def add(self, cells: Array, epochs: Array) -> None:
        self._new.append((cells, epochs))
        self._backlog += len(cells) + _ARRAY_OVERHEAD
        if self._backlog > _MOST_PENDING:
            self._merge()

    def _merge(self) -> None:
        if not self._new:
            return
        size = sum(len(cells) for cells, _ in self._new)
        while self._runs and len(self._runs[-1][0]) < 2 * size + _SHORT_RUN:
            self._new.append(self._runs.pop())
            size += len(self._new[-1][0])
        cells, epochs = map(np.concatenate, zip(*self._new))
        is_valid = epochs >> ID_BITS >= self.valid_from[cells]
        newest_first = np.argsort(-epochs)
        newest_first = newest_first[is_valid[newest_first]]
        cell_and_warp = (cells << ID_BITS) + (epochs & ID_MASK) // WARP
        newest = newest_first[np.unique(cell_and_warp[newest_first], return_index=True)[1]]
        self._runs.append((cells[newest], epochs[newest]))
        self._new = []
        self._backlog = 0

    def lookup(self, cells: Array) -> Iterator[tuple[Array, Array]]:
        """Yields the epochs of these cells in batches, each with its positions in `cells`."""
        self._merge()
        for run_cells, epochs in self._runs:
            first = np.searchsorted(run_cells, cells)
            counts = np.searchsorted(run_cells, cells, "right") - first
            # Many lanes on a cell with many epochs would take too much memory at once.
            batches = np.cumsum(counts) // _MOST_PENDING
            for batch in np.split(np.arange(len(cells)), np.flatnonzero(np.diff(batches)) + 1):
                sizes = counts[batch]
                positions = batch.repeat(sizes)
                offsets = first[batch] - np.cumsum(sizes) + sizes
                entries = np.arange(len(positions)) + offsets.repeat(sizes)
                is_valid = epochs[entries] >> ID_BITS >= self.valid_from[cells[positions]]
                yield positions[is_valid], epochs[entries[is_valid]]

    def split_cells(self, factor: int) -> None:
        self._merge()
        self.valid_from = self.valid_from.repeat(factor)
        parts = np.arange(factor)
        self._runs = [
            ((cells[:, None] * factor + parts).ravel(), epochs.repeat(factor))
            for cells, epochs in self._runs
        ]


class Shadow:
    """A buffer's epochs by kind of access, in cells as wide as the narrowest access so far."""

    def __init__(self, buffer: Buffer, cell_size: int, keep_all: bool) -> None:
        self.size = len(buffer.data)
        self.cell_size = cell_size
        self._in_ub = buffer.space is Space.UB
        self._keep_all = keep_all
        self.kinds: dict[object, Epochs] = {}

    def epochs_of(self, kind: object) -> Epochs:
        if kind not in self.kinds:
            cells = ceil_div(self.size, self.cell_size)
            self.kinds[kind] = Epochs(cells, self._in_ub, self._keep_all)
        return self.kinds[kind]

    def fit_cells_to(self, step: int) -> None:
        """Makes the cells narrow enough for addresses that are `step` bytes apart."""
        if step % self.cell_size:
            finer = math.gcd(self.cell_size, step)
            for epochs in self.kinds.values():
                epochs.split_cells(self.cell_size // finer)
            self.cell_size = finer

    def cells(self, index: Array, step: int, size: int) -> Array:
        """Returns the cells of each lane's element, lane after lane."""
        if size == self.cell_size:
            return index
        first = index * (step // self.cell_size)
        cells: Array = first[:, None] + np.arange(size // self.cell_size)
        return cells.ravel()


class CellAccess:
    """An access cell by cell. Its arrays are computed on demand.

    A *position* is an index into those arrays. There is one for each cell of each active lane.
    """

    # For a load through the data cache, this is the result of `CachedLines.load`.
    cached: tuple[Array, Array] | None = None

    def __init__(self, event: AccessEvent, shadow: Shadow, group_ids: Array) -> None:
        """`group_ids` has the thread id of each lane of the group."""
        self.event = event
        self.pattern = event.place.pattern
        self._group_ids = group_ids
        self.shadow: Shadow = weakref.proxy(shadow)  # weak, since it may keep this access pending

    @property
    def cells_per_lane(self) -> int:
        return self.event.instr.type.size // self.shadow.cell_size

    @cached_property
    def cells(self) -> Array:
        return self.shadow.cells(self.event.index, self.event.step, self.event.instr.type.size)

    @property
    def is_distinct(self) -> bool:
        """Whether the pattern alone proves that no cell comes twice."""
        is_spaced = abs(self.event.place.scale) >= self.event.instr.type.size
        return is_spaced and self.pattern.is_increasing

    @cached_property
    def lanes(self) -> Array:
        return self._repeat_per_cell(self.event.mask.lanes)

    @cached_property
    def thread_ids(self) -> Array:
        return self._repeat_per_cell(self.event.mask.pick(self._group_ids))

    def epochs(self, time: int) -> Array:
        return self.thread_ids + (time << ID_BITS)

    def _repeat_per_cell(self, values: Array) -> Array:
        return values if self.cells_per_lane == 1 else values.repeat(self.cells_per_lane)

    def _view_as_cells(self, values: Array) -> Array:
        size = self.shadow.cell_size
        kind = "u" if size in (1, 2, 4, 8) else "V"
        return np.ascontiguousarray(values).view(f"{kind}{size}")

    @cached_property
    def stored(self) -> Array:
        """The bits that a store writes at each position."""
        value = self.event.value
        return self._view_as_cells(value if value.ndim else np.full(self.event.mask.count, value))

    @cached_property
    def changes(self) -> Any:
        """Whether a store changes the bits at each position."""
        return self._view_as_cells(self.event.read()) != self.stored

    def element_name(self, position: int) -> str:
        size = self.shadow.cell_size
        return self.event.buffer.part_at(int(self.cells[position]) * size, size)
