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
    """The totals of all the copies of a launch, in sectors."""

    read: int
    bypassed: int  # read by loads that bypass L2
    missed: int  # read through L2, which did not hold them
    written: int
    footprint: int  # the distinct sectors that take room in L2
    queue: float  # how many atomic copies queue together at the busiest sector

    @property
    def from_gm(self) -> int:
        return self.bypassed + self.missed


class _CopyRows(NamedTuple):
    """The rows of some copies."""

    entry: Array  # the copy that each row belongs to
    first: Array  # its first sector
    stop: Array  # the sector after its last

    def total(self) -> int:
        return int((self.stop - self.first).sum())

    def distinct(self) -> int:
        """Returns the number of sectors in the union of the rows."""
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

    # A buffer whose first copy is a store is a workspace, so loads from it hit in L2.
    buffers, firsts = np.unique(copies.buffer, return_index=True)
    is_workspace = np.isin(copies.buffer, buffers[copies.pipe[firsts] == MTE3])
    is_load = copies.pipe == MTE2
    inputs = rows(is_load & ~is_workspace)
    stores = rows(~is_load)
    read = inputs.total() + rows(is_load & is_workspace).total()

    bypassed = min(read, _bypassed_sectors(traces, groups))
    missed = max(0, inputs.distinct() - bypassed)
    footprint = max(0, rows(copies.pipe >= MTE2).distinct() - bypassed)
    if footprint * sector > chip.l2_bytes:
        missed += _evicted_sectors(inputs, _progress(copies, chip), chip.l2_bytes)
    is_atomic = ~is_load & (copies.kind == EntryKind.ATOMIC)
    queue = 1.0
    if is_atomic.any():
        queue = _atomic_queue_length(rows(is_atomic), copies.block[is_atomic], chip)
    missed = min(missed, read - bypassed)
    return CopyTraffic(read, bypassed, missed, stores.total(), footprint, queue)


def _bypassed_sectors(traces: Sequence[Trace], groups: list[list[int]]) -> int:
    sectors = 0
    for group in groups:
        for step, times in Counter(traces[group[0]].steps).items():
            cost = step.cost if type(step) is Operation and step.pipe == MTE2 else None
            if isinstance(cost, Transfer) and cost.bypasses_l2:
                sectors += cost.sectors * times * len(group)
    return sectors


def _progress(copies: Entries, chip: Chip) -> Array:
    """Returns the bytes that the chip moves before each copy, if a round's blocks keep pace."""
    sizes = copies.length * copies.rows
    by_block = np.bincount(copies.block, sizes)
    order = np.argsort(copies.block, kind="stable")
    before = np.empty(len(sizes))
    before[order] = np.cumsum(sizes[order]) - sizes[order]
    before_block = np.cumsum(by_block) - by_block
    share = (before - before_block[copies.block]) / by_block[copies.block]  # of its block's bytes
    rounds = copies.block // chip.cores
    by_round = np.bincount(rounds, sizes)
    return np.asarray(np.cumsum(by_round)[rounds] - (1 - share) * by_round[rounds])


def _evicted_sectors(loads: _CopyRows, progress: Array, capacity: int) -> int:
    """Counts the sectors that are read again only after more than L2 holds has gone through it."""
    moved = progress[loads.entry]
    order = np.lexsort((moved, loads.first))
    is_evicted = (np.diff(loads.first[order]) == 0) & (np.diff(moved[order]) > capacity)
    return int((loads.stop - loads.first)[order[1:][is_evicted]].sum())


def _atomic_queue_length(atomics: _CopyRows, blocks: Array, chip: Chip) -> float:
    """Estimates how many blocks add to the busiest sector at the same time."""
    starts = np.sort(atomics.first)
    stops = np.sort(atomics.stop)
    busiest = (np.arange(1, len(starts) + 1) - np.searchsorted(stops, starts, "right")).max()
    per_block = np.bincount(blocks)
    rounds = ceil_div(int(np.count_nonzero(per_block)), chip.cores)
    return max(1.0, float(busiest / (rounds * per_block.max())))


class CopyPrices:
    """The cycles of a copy while `in_flight` copies on the whole chip share L2 and GM."""

    def __init__(self, traffic: CopyTraffic, chip: Chip, in_flight: float) -> None:
        self._chip = chip
        self._traffic = traffic
        self._in_flight = in_flight
        self._miss_rate = traffic.missed / max(traffic.read - traffic.bypassed, 1)
        # Stores stay in L2 until the launch is over, unless they are pushed out.
        footprint = max(traffic.footprint * chip.architecture.sector_bytes, 1)
        self._evicted_share = max(0.0, 1 - chip.l2_bytes / footprint)
        # GM loses time when it turns from reading to writing and back.
        self._turnaround = min(1.0, traffic.from_gm / max(traffic.written, 1))
        self._write_factor = 1 + (chip.copy_write_factor - 1) * self._turnaround

    @property
    def store_share(self) -> float:
        """A store's weight among the copies in flight. One that stays in L2 slows no GM load."""
        chip = self._chip
        in_gm = self._evicted_share * self._write_factor * chip.l2_gb_per_s / chip.gm_gb_per_s
        return 1 - self._turnaround * max(0.0, 1 - in_gm)

    def cycles(self, pipe: int, copy: Transfer) -> tuple[float, float]:
        """Returns the cycles for which the copy occupies its pipe, and its latency after that."""
        chip = self._chip
        is_load = pipe == MTE2
        in_gm = self._miss_rate if is_load else self._evicted_share  # the share that reaches GM
        if copy.bypasses_l2:
            in_gm = 1.0
        by_gm = chip.sector_cycles(chip.gm_gb_per_s) * (1 if is_load else self._write_factor)
        gm = in_gm * by_gm * (copy.sectors + copy.rows * chip.gm_row_sectors)
        l2 = chip.sector_cycles(chip.l2_gb_per_s) * copy.sectors
        # A load waits for either L2 or GM. A store waits for L2, which writes to GM meanwhile.
        shared = gm + (1 - in_gm) * l2 if is_load else max(gm, l2)
        alone = max(chip.copy_issue_cycles, copy.sectors * chip.copy_sector_cycles)
        latency = chip.copy_store_cycles
        if is_load:
            latency = chip.copy_load_cycles + in_gm * chip.copy_miss_cycles
        waiting = self._traffic.queue * chip.cycles(chip.atomic_add_ns) if copy.is_atomic else 0.0

        return max(alone, self._in_flight * shared) + waiting, latency
