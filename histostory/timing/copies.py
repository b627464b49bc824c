"""What the copies between GM and UB ask of L2 and GM, and the cycles that each of them takes."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from histostory.chips.chip import Chip
from histostory.core.gm_log import Entries, EntryKind
from histostory.core.pipes import MTE2, MTE3, Operation, Trace, Transfer
from histostory.ir.types import Array, ceil_div
from histostory.simt.memory import Memory


class CopyTraffic(NamedTuple):
    """Of all the copies of a launch, in sectors."""

    read: int
    bypassed: int  # of those, by loads that go past L2
    missed: int  # of the others, those that L2 does not hold
    written: int
    footprint: int  # the different sectors that take a place in L2
    queue: float  # atomic copies that each waits for at the busiest sector

    @property
    def from_gm(self) -> int:
        return self.bypassed + self.missed


class _CopyRows(NamedTuple):
    """The rows of some copies."""

    entry: Array
    first: Array  # sector
    stop: Array

    def total(self) -> int:
        return int((self.stop - self.first).sum())

    def distinct(self) -> int:
        first = np.sort(self.first)
        stop = np.sort(self.stop)
        return int((stop - np.maximum(first, np.append(0, stop[:-1]))).sum())


def copy_traffic(
    entries: Entries, traces: Sequence[Trace], groups: list[list[int]], memory: Memory, chip: Chip
) -> CopyTraffic:
    sector = chip.architecture.sector_bytes
    addresses = np.array([buffer.address for buffer in memory.buffers])
    copies = entries.only(entries.pipe >= MTE2)

    def rows(is_chosen: Array) -> _CopyRows:
        chosen = copies.only(is_chosen)
        entry, starts = chosen.runs()
        starts += addresses[chosen.buffer[entry]]
        stops = ceil_div(starts + chosen.length[entry], sector)
        return _CopyRows(np.flatnonzero(is_chosen)[entry], starts // sector, stops)

    # What the launch writes before it reads it, as it does a workspace, is found in L2.
    buffers, firsts = np.unique(copies.buffer, return_index=True)
    is_own = np.isin(copies.buffer, buffers[copies.pipe[firsts] == MTE3])
    is_load = copies.pipe == MTE2
    inputs, stores = rows(is_load & ~is_own), rows(~is_load)
    read = inputs.total() + rows(is_load & is_own).total()

    bypassed = min(read, _bypassed(traces, groups))
    missed = max(0, inputs.distinct() - bypassed)
    footprint = max(0, rows(copies.pipe >= MTE2).distinct() - bypassed)
    if footprint * sector > chip.l2_bytes:
        missed += _pushed_out(inputs, _progress(copies, chip), chip.l2_bytes)
    is_atomic = ~is_load & (copies.kind == EntryKind.ATOMIC)
    queue = _queue(rows(is_atomic), copies.block[is_atomic], chip) if is_atomic.any() else 1.0
    return CopyTraffic(
        read, bypassed, min(missed, read - bypassed), stores.total(), footprint, queue
    )


def _bypassed(traces: Sequence[Trace], groups: list[list[int]]) -> int:
    sectors = 0
    for group in groups:
        for step, times in Counter(traces[group[0]].steps).items():
            if type(step) is Operation and step.pipe == MTE2 and isinstance(step.cost, Transfer):
                sectors += step.cost.bypasses_l2 * step.cost.sectors * times * len(group)
    return sectors


def _progress(copies: Entries, chip: Chip) -> Array:
    """For each copy, the bytes that the chip has moved before it, if its blocks keep pace."""
    sizes = copies.length * copies.rows
    by_block = np.bincount(copies.block, sizes)
    order = np.argsort(copies.block, kind="stable")
    before = np.empty(len(sizes))
    before[order] = np.cumsum(sizes[order]) - sizes[order]
    share = (before - (np.cumsum(by_block) - by_block)[copies.block]) / by_block[copies.block]
    rounds = copies.block // chip.cores
    by_round = np.bincount(rounds, sizes)
    return np.asarray(np.cumsum(by_round)[rounds] - (1 - share) * by_round[rounds])


def _pushed_out(loads: _CopyRows, progress: Array, capacity: int) -> int:
    """The sectors that are read again only after more than L2 holds has gone through it."""
    moments = progress[loads.entry]
    order = np.lexsort((moments, loads.first))
    is_lost = (np.diff(loads.first[order]) == 0) & (np.diff(moments[order]) > capacity)
    return int((loads.stop - loads.first)[order[1:][is_lost]].sum())


def _queue(atomics: _CopyRows, blocks: Array, chip: Chip) -> float:
    starts = np.sort(atomics.first)
    stops = np.sort(atomics.stop)
    busiest = (np.arange(1, len(starts) + 1) - np.searchsorted(stops, starts, "right")).max()
    per_block = np.bincount(blocks)
    rounds = ceil_div(int(np.count_nonzero(per_block)), chip.cores)
    return max(1.0, float(busiest / (rounds * per_block.max())))


class CopyPrices:
    """`rivals` is the number of copies on the whole chip that share L2 and GM at any time."""

    def __init__(self, traffic: CopyTraffic, chip: Chip, rivals: float) -> None:
        self._chip = chip
        self._traffic = traffic
        self._rivals = rivals
        self._missing = traffic.missed / max(traffic.read - traffic.bypassed, 1)
        # Stores stay in L2 until the launch is over, unless they are pushed out.
        footprint = max(traffic.footprint * chip.architecture.sector_bytes, 1)
        self._leaving = max(0.0, 1 - chip.l2_bytes / footprint)
        # GM loses time when it turns from reading to writing and back.
        self._turning = min(1.0, traffic.from_gm / max(traffic.written, 1))
        self._write_factor = 1 + (chip.copy_write_factor - 1) * self._turning

    @property
    def store_share(self) -> float:
        """How far a store counts as a rival. One that stays in L2 is none for loads from GM."""
        in_gm = self._leaving * self._write_factor * self._chip.l2_gb_per_s / self._chip.gm_gb_per_s
        return 1 - self._turning * max(0.0, 1 - in_gm)

    def cycles(self, pipe: int, copy: Transfer) -> tuple[float, float]:
        """For how long it takes its pipe, and how much later it is over."""
        chip = self._chip
        is_load = pipe == MTE2
        in_gm = 1.0 if copy.bypasses_l2 else self._missing if is_load else self._leaving
        by_gm = chip.sector_cycles(chip.gm_gb_per_s) * (1 if is_load else self._write_factor)
        gm = in_gm * by_gm * (copy.sectors + copy.rows * chip.gm_row_sectors)
        l2 = chip.sector_cycles(chip.l2_gb_per_s) * copy.sectors
        # A load waits for either L2 or GM. A store waits for L2, which writes to GM meanwhile.
        shared = gm + (1 - in_gm) * l2 if is_load else max(gm, l2)
        alone = max(chip.copy_issue_cycles, copy.sectors * chip.copy_sector_cycles)
        latency = chip.copy_store_cycles
        if is_load:
            latency = chip.copy_load_cycles + in_gm * chip.copy_miss_cycles
        waiting = copy.is_atomic * self._traffic.queue * chip.cycles(chip.atomic_add_ns)
        return max(alone, self._rivals * shared) + waiting, latency
