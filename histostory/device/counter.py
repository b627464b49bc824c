"""The observer that counts a SIMT launch, per block, stretch between barriers and source line."""

from collections import defaultdict

import numpy as np

from histostory.chip import Chip
from histostory.compiler import ir
from histostory.compiler.compile import Compiled
from histostory.compiler.types import Array, access_width, accesses, ceil_div
from histostory.device import coalescing
from histostory.device.caches import L2, DataCaches
from histostory.device.counts import PER_WARP, Count, Counts, Stretch
from histostory.device.events import Access, Observer
from histostory.device.lanes import Batch, Geometry, Mask
from histostory.errors import Position
from histostory.limits import SECTOR

_WORD = 4
_WAITS = (Count.CACHE_WAITS, Count.L2_WAITS, Count.GM_WAITS)
_BUSIEST = 16


def _new_line() -> list[float]:
    return [0.0] * len(Count)


class Counter(Observer):
    def __init__(
        self, compiled: Compiled, geometry: Geometry, chip: Chip, sectors: int, ub_bytes: int
    ) -> None:
        self._geometry, self._ub_bytes, self._sectors = geometry, ub_bytes, sectors
        self._groups = compiled.load_groups
        self._efforts = compiled.efforts
        self._cache_capacity = chip.data_cache_bytes(ub_bytes) // SECTOR
        self._l2 = L2(sectors, (chip.l2_mib << 20) // SECTOR)
        self._queues: Array | None = None
        self._stretches: dict[tuple[ir.Instr | None, ...], Stretch] = {}

    def result(self) -> Counts:
        queues = np.zeros((1, 2)) if self._queues is None else self._queues
        busiest = np.unique(np.argsort(queues, axis=0)[-_BUSIEST:])
        stretches = tuple(self._stretches.values())
        return Counts(
            self._geometry, stretches, self._ub_bytes, self._l2.footprint, queues[busiest]
        )

    def begin(self, batch: Batch) -> None:
        if batch.first == 0:
            self._caches = DataCaches(batch.blocks, self._sectors, self._cache_capacity)
        self._caches.clear()
        self._batch = batch
        self._warps = np.zeros((PER_WARP, batch.warps))
        self._lines: dict[Position, list[float]] = defaultdict(_new_line)
        self._opened: ir.Instr | None = None
        self._mask: Mask | None = None
        self._issued: dict[ir.Instr, int] = defaultdict(int)  # under that mask
        self._waiting: dict[int, tuple[set[ir.Instr], Array]] = {}
        self._storing = np.zeros(batch.warps, bool)  # warps with a GM store still on its way
        self._last_store: ir.Instr | None = None

    def instruction(self, instr: ir.Instr, mask: Mask) -> None:
        if instr in self._efforts:
            if mask is not self._mask:
                self._count_issued()
                self._mask = mask
            self._issued[instr] += 1

    def _count_issued(self) -> None:
        if self._mask is None:
            return
        warps, lanes = int(np.count_nonzero(self._mask.warps)), self._mask.count
        sums: dict[Count, int] = defaultdict(int)
        for instr, times in self._issued.items():
            (cost, chained), line = self._efforts[instr], self._lines[instr.where]
            for count, each in (
                (Count.PLAIN, cost.plain),
                (Count.CHAINED, chained),
                (Count.LONG, cost.long),
                (Count.UB_WAITS, cost.exchanges),
                (Count.PASSES, isinstance(instr, ir.Loop)),
            ):
                if each:
                    sums[count] += each * times
                    line[count] += each * times * warps
            line[Count.INSTRUCTIONS] += (cost.plain + cost.long) * times * warps
            line[Count.LANES] += (cost.plain + cost.long) * times * lanes
        for count, total in sums.items():
            self._warps[count] += self._mask.warps * total
        self._issued.clear()

    def barrier(self, instr: ir.Barrier | None, arrived: Array) -> None:
        self._count_issued()
        if self._last_store:  # a barrier, or the block's end, waits for stores to land
            landing = self._storing & arrived.repeat(self._geometry.warps)
            self._add(self._last_store, Count.L2_WAITS, landing)
            self._storing &= ~landing
            self._last_store = self._last_store if self._storing.any() else None
        key, batch = (self._opened, instr), self._batch
        if key not in self._stretches:
            blocks = self._geometry.blocks
            repeats = np.zeros(blocks, np.float32)
            total, longest = np.zeros((2, blocks, PER_WARP), np.float32)
            where = instr.where if instr else None
            self._stretches[key] = Stretch(where, repeats, total, longest, {})
        stretch, slots = self._stretches[key], np.flatnonzero(arrived)
        by_block = self._warps.reshape(PER_WARP, batch.blocks, -1)
        closed = by_block[:, slots]
        stretch.repeats[batch.first + slots] += 1
        stretch.total[batch.first + slots] += closed.sum(axis=2).T
        stretch.longest[batch.first + slots] += closed.max(axis=2).T
        by_block[:, slots] = 0
        for where, line in self._lines.items():
            stretch.lines[where] = stretch.lines.get(where, 0) + np.array(line)
        self._lines.clear()
        self._opened = instr

    def end(self) -> None:
        self.barrier(None, np.ones(self._batch.blocks, bool))

    def fence(self, instr: ir.Fence, mask: Mask) -> None:
        self._storing &= ~(mask.warps & instr.across_blocks)
        self._add(instr, Count.L2_WAITS if instr.across_blocks else Count.UB_WAITS, mask.warps)

    def _add(self, instr: ir.Instr, count: Count, per_warp: Array) -> None:
        if count < PER_WARP:
            self._warps[count] += per_warp
        total = np.count_nonzero(per_warp) if per_warp.dtype == bool else np.add.reduce(per_warp)
        self._lines[instr.where][count] += float(total)

    def _per_warp(self, warp: Array) -> Array:
        return np.bincount(warp, minlength=self._batch.warps)

    def access(self, event: Access) -> None:
        instr, pointer = event.instr, event.pointer
        buffer, warp = pointer.declared.buffer, event.mask.pick(self._batch.warp)
        if isinstance(instr, ir.Atomic):
            self._lines[instr.where][Count.ATOMIC_LANES] += event.mask.count
            if buffer.space == "UB":
                self._add(instr, Count.UB_ATOMIC_LANES, event.mask.lanes_per_warp)
                if instr.dest:
                    self._add(instr, Count.UB_WAITS, event.mask.warps)
                return
        address = event.index * pointer.step + buffer.address
        if isinstance(instr, ir.Atomic):
            self._gm_atomic(instr, warp, address)
            return
        element, width = pointer.element, access_width(pointer.element)
        # An element inside one sector touches the same sectors with each of its instructions.
        inside = pointer.step == element.itemsize and SECTOR % element.itemsize == 0
        times = accesses(element) if inside else 1
        count_part = self._ub_access if buffer.space == "UB" else self._gm_access
        reached = np.zeros(self._batch.warps, np.int8)
        for offset in range(0, element.itemsize, width * times):
            count_part(event, warp, address + offset if offset else address, times, reached)
        if isinstance(instr, ir.Load):
            self._wait(instr, np.maximum(reached, event.mask.warps))

    def _ub_access(self, event: Access, warp: Array, address: Array, times: int, _: Array) -> None:
        instr, active = event.instr, event.mask.warps
        low, high = coalescing.bank_passes(warp, address, self._batch.warps)
        self._add(instr, Count.UB_HALF_PASSES, (low + high) * times)
        self._add(instr, Count.UB_REQUESTS, active * times)
        self._add(instr, Count.BANK_CONFLICTS, (np.maximum(low, high) - active) * times)

    def _gm_access(
        self, event: Access, lane_warp: Array, address: Array, times: int, reached: Array
    ) -> None:
        """Notes in `reached` how far each warp's load goes: 1 cache, 2 L2, 3 GM."""
        instr, width = event.instr, access_width(event.pointer.element)
        warp, sector = coalescing.distinct(lane_warp, address, SECTOR)
        touched = self._per_warp(warp) * times
        # A store passes twice: into the cache, and out again on its way through to L2.
        passes = ceil_div(width, _WORD) * (1 + isinstance(instr, ir.Store))
        self._add(instr, Count.CACHE_PASSES, touched * passes)
        self._add(instr, Count.SECTORS, touched)
        self._add(instr, Count.GM_REQUESTS, event.mask.warps * times)
        fewest = ceil_div(event.mask.lanes_per_warp * event.pointer.element.itemsize, SECTOR)
        self._add(instr, Count.FEWEST_SECTORS, np.minimum(fewest * times, touched))
        if isinstance(instr, ir.Store):
            self._storing |= event.mask.warps
            self._last_store = instr
            self._add(instr, Count.L2_WRITES, touched)
            self._add(instr, Count.GM_WRITES, self._per_warp(warp[self._l2.fill(sector)]))
            if width < _WORD:
                stored, words = (
                    self._per_warp(coalescing.distinct(lane_warp, address, size)[0]) * size
                    for size in (width, _WORD)
                )
                self._add(instr, Count.PARTIAL_WRITES, touched * (stored < words))
            return
        missed, fetching = self._caches.read(warp // self._geometry.warps, sector)
        if len(missed):
            reached[warp[missed]] = np.maximum(reached[warp[missed]], 2)
            reached[warp[missed[self._l2.absent(sector[missed])]]] = 3
            self._storing[warp[missed]] = False  # it lands while the warp waits for this
            warp, sector = warp[fetching], sector[fetching]
            self._add(instr, Count.L2_READS, self._per_warp(warp))
            self._add(instr, Count.GM_READS, self._per_warp(warp[self._l2.fill(sector)]))

    def _wait(self, instr: ir.Load, reached: Array) -> None:
        """A group of loads costs a warp one wait, for the farthest of them."""
        group = self._groups[instr]
        members, before = self._waiting.get(group, ({instr}, reached))
        joins = instr not in members  # else the group starts again
        reached = np.maximum(reached, before) if joins else reached
        self._waiting[group] = (members if joins else set()) | {instr}, reached
        counts = _WAITS if instr.array.space == "GM" else (Count.UB_WAITS,)
        for level, count in enumerate(counts, 1):
            change = reached == level
            if joins:
                change = change.view(np.int8) - (before == level).view(np.int8)
            if np.count_nonzero(change):
                self._add(instr, count, change)

    def _gm_atomic(self, instr: ir.Atomic, lane_warp: Array, address: Array) -> None:
        is_add = instr.op.name in ("add", "sub") and instr.array.element.itemsize == _WORD
        merging = is_add and instr.dest is None
        warp, sector, rounds = coalescing.atomic_rounds(lane_warp, address, merging)
        if self._queues is None:
            self._queues = np.zeros((self._sectors, 2), np.int64)
        np.add.at(self._queues[:, 0 if merging else 1], sector, rounds)
        most = np.zeros(self._batch.warps, np.int64)
        np.maximum.at(most, warp, rounds)
        self._add(instr, Count.ADD_ROUNDS if merging else Count.FETCH_ROUNDS, most)
        self._add(instr, Count.GM_ATOMICS, most > 0)
        self._add(instr, Count.ATOMIC_SECTORS, self._per_warp(warp))
        if merging:
            self._add(instr, Count.REPLAYS, np.maximum(most - 1, 0))
        if instr.dest:
            cold = self._per_warp(warp[self._l2.absent(sector)]) > 0
            self._add(instr, Count.GM_WAITS, cold)
            self._add(instr, Count.L2_WAITS, (most > 0) & ~cold)
        self._add(instr, Count.L2_READS, self._per_warp(warp))
        self._add(instr, Count.GM_READS, self._per_warp(warp[self._l2.fill(sector)]))
