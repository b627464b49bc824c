"""Adds up counts by warp and by source line, and files them under stretches between barriers.

An interval is one block's run from one barrier to the next, and a cell is one warp in one interval.
Events are counted in bulk, long after they happened, so each carries a moment, which says what
interval every resident block was in. With two slots:

    moment 0    intervals [0, 1]
    moment 1    intervals [2, 1]    the block in slot 0 has passed a barrier
    moment 2    intervals [2, 3]    the block in slot 1 has too

So an event of slot 1 at moment 1 belongs to interval 1. `file_closed` moves the intervals 0 and 1
into their stretch, and numbers the open ones from 0 again.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from histostory.errors import Position
from histostory.ir import nodes
from histostory.ir.types import Array, group_starts
from histostory.simt.lanes import Residents
from histostory.timing.counts import PER_WARP, Metric, Site, Stretch, rough_cycles

_TOO_CLOSE = 32  # `rough_cycles` cannot rank two warps that differ by no more than this


class _ClosedIntervals(NamedTuple):
    """The intervals that one barrier ended. Each array has a number for each of them."""

    intervals: Array
    blocks: Array
    openings: Array
    barrier: nodes.Instr | None


class Ledger:
    def __init__(self, residents: Residents, waits_for_stores: bool) -> None:
        self._waits_for_stores = waits_for_stores
        self._residents = residents
        self._warps = residents.geometry.warps
        self._barriers: dict[nodes.Instr, int] = {}
        self.opening = np.zeros(residents.slots, np.int64)  # each slot's last barrier
        self._stretches: dict[tuple[int, nodes.Instr | None], Stretch] = {}
        self._sites: dict[Site, int] = {}
        self._by_site = np.zeros((len(Metric), 0))
        self._by_cell: dict[Metric, Array] = {}
        # [cell]: the site of a store to GM that is still on its way, or -1.
        self._pending_stores = np.full(residents.slots * self._warps, -1)
        self._restart()

    def _restart(self) -> None:
        self._moments = [np.arange(self._residents.slots)]
        self.moment = 0
        self.intervals = self._residents.slots
        self._closed: list[_ClosedIntervals] = []

    def site(self, slot: int, where: Position) -> int:
        """Returns the number of the site at which the block in this slot runs this line."""
        return self._sites.setdefault((self.opening.item(slot), where), len(self._sites))

    def _number(self, barrier: nodes.Instr) -> int:
        return self._barriers.setdefault(barrier, len(self._barriers) + 1)

    def open(self, slots: Array, call: nodes.Instr) -> None:
        """Records that these blocks start threads. The call opens a stretch, as a barrier does."""
        self.opening[slots] = self._number(call)

    @property
    def openings(self) -> dict[int, nodes.Instr]:
        return {number: barrier for barrier, number in self._barriers.items()}

    def close(self, slots: Array, barrier: nodes.Instr | None) -> None:
        """Ends these blocks' intervals, at a barrier or, with None, at the end of their threads."""
        current = self._moments[-1].copy()
        blocks = self._residents.block[slots]
        self._closed.append(_ClosedIntervals(current[slots], blocks, self.opening[slots], barrier))
        current[slots] = self.intervals + np.arange(len(slots))
        self.intervals += len(slots)
        self._moments.append(current)
        self.moment += 1
        self.opening[slots] = self._number(barrier) if barrier else 0

    def cells(self, moments: Array, warps: Array) -> Array:
        """Returns the cell that each warp was in at the given moment."""
        if not self.moment:
            return warps
        slots, within = np.divmod(warps, self._warps)
        cells: Array = np.array(self._moments)[moments, slots] * self._warps + within
        return cells

    def add(self, metric: Metric, cells: Array, sites: Array, amounts: Array | None = None) -> None:
        self.add_to_cells(metric, cells, amounts)
        self.add_to_sites(metric, sites, amounts)

    def add_to_cells(self, metric: Metric, cells: Array, amounts: Array | None) -> None:
        if metric < PER_WARP and len(cells):
            size = self.intervals * self._warps
            sums = np.bincount(cells, amounts, size).astype(float, copy=False)
            if (earlier := self._by_cell.get(metric)) is not None:
                sums[: len(earlier)] += earlier
            self._by_cell[metric] = sums

    def add_to_sites(self, metric: Metric, sites: Array, amounts: Array | None) -> None:
        self._grow_sites()
        if amounts is not None and len(sites) > 1000:  # sites come in long runs, which sum faster
            starts = group_starts(sites)
            sites = sites[starts]
            amounts = np.add.reduceat(amounts, starts, dtype=float)
        self._by_site[metric] += np.bincount(sites, amounts, len(self._sites))

    def _grow_sites(self) -> None:
        missing = len(self._sites) - self._by_site.shape[1]
        if missing > 0:
            self._by_site = np.hstack([self._by_site, np.zeros((len(Metric), missing))])

    def track_stores(self, cells: Array, sites: Array) -> None:
        """Sets the cells' pending stores, in time order. A site of -1 means that they landed."""
        self._grow_pending_stores()
        self._pending_stores[cells] = sites

    def _grow_pending_stores(self) -> None:
        missing = self.intervals * self._warps - len(self._pending_stores)
        if missing > 0:
            self._pending_stores = np.concatenate([self._pending_stores, np.full(missing, -1)])

    def file_closed(self) -> None:
        """Moves the closed intervals into their stretches. All events must have been added."""
        if not self._closed:
            return
        still_open = self._moments[-1]
        self._grow_pending_stores()
        pending = self._pending_stores.reshape(-1, self._warps)
        self._pending_stores = pending[still_open].ravel()
        if self._waits_for_stores:  # a barrier, or the block's end, waits for stores to land
            pending[still_open] = -1
            landing = np.flatnonzero(pending >= 0)
            self.add(Metric.L2_WAITS, landing, pending.ravel()[landing])

        total, longest = np.zeros((2, self.intervals, PER_WARP))
        rows = np.zeros((len(self._by_cell), self.intervals, self._warps))
        for row, (metric, sums) in zip(rows, self._by_cell.items()):
            row.ravel()[: len(sums)] = sums
            self._by_cell[metric] = row[still_open].ravel()
        metrics = list(self._by_cell)
        total[:, metrics] = rows.sum(axis=2).T
        longest[:, metrics] = _slowest_warp_counts(rows, metrics).T
        self._file(total, longest)
        self._restart()

    def _file(self, total: Array, longest: Array) -> None:
        by_barrier: dict[nodes.Instr | None, list[_ClosedIntervals]] = defaultdict(list)
        for closed in self._closed:
            by_barrier[closed.barrier].append(closed)
        for barrier, entries in by_barrier.items():
            intervals = np.concatenate([each.intervals for each in entries])
            blocks = np.concatenate([each.blocks for each in entries])
            openings = np.concatenate([each.openings for each in entries])
            for opening in np.unique(openings).tolist():
                stretch = self._stretch(opening, barrier)
                chosen = openings == opening
                np.add.at(stretch.repeats, blocks[chosen], 1)
                np.add.at(stretch.total, blocks[chosen], total[intervals[chosen]])
                np.add.at(stretch.longest, blocks[chosen], longest[intervals[chosen]])

    def _stretch(self, opening: int, barrier: nodes.Instr | None) -> Stretch:
        if (opening, barrier) not in self._stretches:
            blocks = self._residents.geometry.blocks
            where = barrier.where if barrier else None
            total, longest = np.zeros((2, blocks, PER_WARP))
            self._stretches[opening, barrier] = Stretch(
                opening, where, np.zeros(blocks), total, longest
            )
        return self._stretches[opening, barrier]

    def stretches(self) -> tuple[Stretch, ...]:
        """Returns the stretches in an order that does not depend on when they were filed."""

        def order(key: tuple[int, nodes.Instr | None]) -> tuple[int, int]:
            return key[0], self._barriers[key[1]] if key[1] else 0

        return tuple(self._stretches[key] for key in sorted(self._stretches, key=order))

    def sites(self) -> dict[Site, Array]:
        self._grow_sites()
        return {site: self._by_site[:, self._sites[site]] for site in sorted(self._sites)}


def _slowest_warp_counts(rows: Array, metrics: list[Metric]) -> Array:
    """Reduces [metric, interval, warp] to the counts of each interval's slowest warp.

    Where another warp exceeds those counts by only a few cycles in all, the larger counts are
    taken.
    """
    cycles = [float(rough_cycles(metric)) for metric in metrics]
    warps = np.einsum("m,miw", cycles, rows).argmax(axis=1)
    slowest: Array = rows[:, np.arange(len(warps)), warps]
    excess = np.maximum(rows - slowest[..., None], 0)
    excess *= np.einsum("m,miw", cycles, excess) <= _TOO_CLOSE
    return np.asarray(slowest + excess.max(axis=2))
