"""Adds up counts by warp and by source line, and files them under stretches between barriers.

An interval is one block's run from one barrier to the next. Events are counted in bulk, long after
they happened, so each carries a moment that says which interval every resident block was in.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from histostory.errors import Position
from histostory.ir import nodes
from histostory.ir.types import Array, firsts
from histostory.simt.lanes import Residents
from histostory.timing.counts import PER_WARP, Metric, Stretch, rough_cycles

_TOO_CLOSE = 32  # cycles, for rough ones to tell which of two warps is slower


class _Closed(NamedTuple):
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
        self._sites: dict[tuple[int, Position], int] = {}
        self._by_site = np.zeros((len(Metric), 0))
        # [metric][cell]. A cell is one warp in one interval.
        self._by_cell: dict[Metric, Array] = {}
        # [cell]: the site of a store to GM that is still on its way, or -1.
        self._storing = np.full(residents.slots * self._warps, -1)
        self._restart()

    def _restart(self) -> None:
        self._moments = [np.arange(self._residents.slots)]
        self.moment = 0
        self.intervals = self._residents.slots
        self._closed: list[_Closed] = []

    def site(self, slot: int, where: Position) -> int:
        return self._sites.setdefault((self.opening.item(slot), where), len(self._sites))

    def open(self, slots: Array, call: nodes.Instr) -> None:
        """These blocks start threads."""
        self.opening[slots] = self._barriers.setdefault(call, len(self._barriers) + 1)

    @property
    def openings(self) -> dict[int, nodes.Instr]:
        return {number: barrier for barrier, number in self._barriers.items()}

    def close(self, slots: Array, barrier: nodes.Instr | None) -> None:
        """These blocks pass a barrier, or without one end."""
        current = self._moments[-1].copy()
        blocks = self._residents.block[slots]
        self._closed.append(_Closed(current[slots], blocks, self.opening[slots], barrier))
        current[slots] = self.intervals + np.arange(len(slots))
        self.intervals += len(slots)
        self._moments.append(current)
        self.moment += 1
        self.opening[slots] = (
            self._barriers.setdefault(barrier, len(self._barriers) + 1) if barrier else 0
        )

    def cells(self, moments: Array, warps: Array) -> Array:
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
            sums = np.bincount(cells, amounts, self.intervals * self._warps).astype(
                float, copy=False
            )
            if (earlier := self._by_cell.get(metric)) is not None:
                sums[: len(earlier)] += earlier
            self._by_cell[metric] = sums

    def add_to_sites(self, metric: Metric, sites: Array, amounts: Array | None) -> None:
        if (missing := len(self._sites) - self._by_site.shape[1]) > 0:
            self._by_site = np.hstack([self._by_site, np.zeros((len(Metric), missing))])
        if amounts is not None and len(sites) > 1000:  # they come in long runs, which sum faster
            starts = firsts(sites)
            sites = sites[starts]
            amounts = np.add.reduceat(amounts, starts, dtype=float)
        self._by_site[metric] += np.bincount(sites, amounts, len(self._sites))

    def note_stores(self, cells: Array, sites: Array) -> None:
        """In the order of time: a store's site, or -1 where a warp waited long enough for it."""
        self._grow_storing()
        self._storing[cells] = sites

    def _grow_storing(self) -> None:
        if (missing := self.intervals * self._warps - len(self._storing)) > 0:
            self._storing = np.concatenate([self._storing, np.full(missing, -1)])

    def settle(self) -> None:
        """File the closed intervals. Every event up to now must have been added."""
        if not self._closed:
            return
        still_open = self._moments[-1]
        self._grow_storing()
        storing = self._storing.reshape(-1, self._warps)
        self._storing = storing[still_open].ravel()
        # A barrier, or the block's end, waits for stores to land.
        storing[still_open] = -1
        landing = np.flatnonzero((storing >= 0) & self._waits_for_stores)
        self.add(Metric.L2_WAITS, landing, storing.ravel()[landing])

        total, longest = np.zeros((2, self.intervals, PER_WARP))
        rows = np.zeros((len(self._by_cell), self.intervals, self._warps))
        for row, (metric, sums) in zip(rows, self._by_cell.items()):
            row.ravel()[: len(sums)] = sums
            self._by_cell[metric] = row[still_open].ravel()
        metrics = list(self._by_cell)
        total[:, metrics], longest[:, metrics] = rows.sum(axis=2).T, _slowest(rows, metrics).T
        self._file(total, longest)
        self._restart()

    def _file(self, total: Array, longest: Array) -> None:
        by_barrier: dict[nodes.Instr | None, list[_Closed]] = defaultdict(list)
        for closed in self._closed:
            by_barrier[closed.barrier].append(closed)
        for barrier, entries in by_barrier.items():
            intervals, blocks, openings = (
                np.concatenate([e[n] for e in entries]) for n in range(3)
            )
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
        """In an order that does not depend on when they were filed."""

        def place(key: tuple[int, nodes.Instr | None]) -> tuple[int, int]:
            return key[0], self._barriers[key[1]] if key[1] else 0

        return tuple(self._stretches[key] for key in sorted(self._stretches, key=place))

    def sites(self) -> dict[tuple[int, Position], Array]:
        self.add_to_sites(Metric.PLAIN, np.zeros(0, int), None)
        return {site: self._by_site[:, self._sites[site]] for site in sorted(self._sites)}


def _slowest(rows: Array, metrics: list[Metric]) -> Array:
    """From [metric, interval, warp]: the counts of the slowest warp, and of any just like it."""
    cycles = [float(rough_cycles(metric)) for metric in metrics]
    warps = np.einsum("m,miw", cycles, rows).argmax(axis=1)
    slowest: Array = rows[:, np.arange(len(warps)), warps]
    beyond = np.maximum(rows - slowest[..., None], 0)
    beyond *= np.einsum("m,miw", cycles, beyond) <= _TOO_CLOSE
    return np.asarray(slowest + beyond.max(axis=2))
