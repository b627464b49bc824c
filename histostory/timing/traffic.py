"""Counts what accesses to GM and to the stack ask of the caches, and what they wait for.

An event is one access by many warps. It makes a request for each active warp, and a request touches
one or more sectors. A request's level is the farthest that any of its sectors goes. A warp waits
once for a whole load group, at the highest level among its loads: if `a[i]` hits in the data cache
and `b[i]` goes to GM, then `a[i] + b[i]` counts one GM wait.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from histostory.chips.chip import Chip
from histostory.ir import nodes
from histostory.ir.opcodes import Hint, Space
from histostory.ir.types import INT64, WARP, Array, ceil_div
from histostory.simt.affine import Affine, Pattern, exact_affine
from histostory.simt.events import AccessEvent, Listener
from histostory.simt.lanes import Group, Mask
from histostory.simt.memory import Buffer
from histostory.timing.caches import L2, DataCaches
from histostory.timing.coalescing import ActiveWarps, Addresses, Runs, Shapes
from histostory.timing.counts import Metric
from histostory.timing.ledger import Ledger

_WORD = 4
_BUSIEST = 16  # the sectors whose atomic queues are reported, for each kind of round
_CACHE_LEVEL, _L2_LEVEL, _GM_LEVEL = 1, 2, 3  # 0 is a warp that made no request
_WAITS = {_CACHE_LEVEL: Metric.CACHE_WAITS, _L2_LEVEL: Metric.L2_WAITS, _GM_LEVEL: Metric.GM_WAITS}


class _RequestKind(IntEnum):
    """The order matters: loads, stores and atomics are picked out by comparisons."""

    LOAD = 0
    UNCACHED_LOAD = 1
    UNCACHED_STORE = 2
    STORE = 3
    MERGED_ATOMIC = 4  # GM serves its lanes together where their addresses differ
    ATOMIC = 5
    USED_ATOMIC = 6  # its result is used, so the warp waits for it
    FENCE = 7


class _Events(NamedTuple):
    """A batch of events as columns: each field has a number for every event."""

    kind: Array
    shape: Array
    sector: Array  # from which the shape's sectors count
    moment: Array
    site: Array
    width: Array  # bytes that one instruction moves for a lane
    times: Array  # instructions that touch these sectors
    wait: Array  # for a load, its `_LoadGroup.start`; else -1
    in_gm: Array  # bytes for each lane; 0 on the stack
    refetches: Array  # whether it asks L2 even for what the data cache holds


@dataclass(slots=True)
class _LoadGroup:
    """One run of loads that a warp waits for together, as long as the slowest of them takes."""

    group: Group
    moment: int
    site: int
    start: int = 0  # the index of its first warp in the batch's array of levels
    charged: Array | None = None  # each warp's level, if an earlier batch has counted it


class Traffic:
    """Buffers the accesses to GM and to the stack, and runs each batch through the caches."""

    def __init__(
        self,
        ledger: Ledger,
        groups: dict[nodes.Instr, int],
        chip: Chip,
        cores: int,
        gm_bytes: int,
        ub_bytes: int,
    ) -> None:
        """`cores` is the number in use, and `ub_bytes` is per core."""
        self._ledger = ledger
        self._groups = groups
        self._architecture = chip.architecture
        self._sector = chip.architecture.sector_bytes
        self._sectors = gm_bytes // self._sector + 1
        self._caches = DataCaches(cores, chip.data_cache_bytes(ub_bytes) // self._sector)
        self._l2 = L2(self._sectors, chip.l2_bytes // self._sector)
        self._queues: Array | None = None
        self._open: dict[int, _LoadGroup] = {}
        self._stack_bases = lru_cache(4)(_stack_bases)
        self._restart()

    def _restart(self) -> None:
        self.shapes = Shapes(self._sector)
        self._events: list[int] = []  # the fields of `_Events`, event after event
        self._waits: list[_LoadGroup] = []
        self._level_count = 0
        for wait in self._open.values():
            wait.moment = 0
            self._add_wait(wait)

    @property
    def footprint(self) -> int:
        return self._l2.footprint

    def busiest_queues(self) -> Array:
        """Returns [sector, (add rounds, fetch rounds)] for the sectors with the most of either."""
        queues = np.zeros((1, 2)) if self._queues is None else self._queues
        busiest = np.argsort(queues, axis=0, kind="stable")[-_BUSIEST:]
        return queues[np.unique(busiest)]

    # Buffering events

    def listener(
        self, instr: nodes.Access, buffer: Buffer, after_each: Callable[[], None]
    ) -> Listener:
        ledger = self._ledger
        sector = self._sector
        size = instr.type.size
        kind = int(self._kind(instr))
        width = self._architecture.access_width(instr.type)
        group = self._groups[instr] if isinstance(instr, nodes.Load) else None
        is_stack = buffer.space is Space.LOCAL
        width = min(width, _WORD) if is_stack else width
        starts = range(0, size, width)
        refetches = isinstance(instr, nodes.Load) and instr.volatile and not is_stack

        def record(event: AccessEvent) -> None:
            mask = event.mask
            lanes = event.offset
            shapes = self.shapes
            site = ledger.site(mask.first_slot, instr.where)
            wait = -1
            if group is not None:
                shared = self._open.get(group)
                if shared is None or shared.group is not mask.group:
                    shared = self._open[group] = _LoadGroup(mask.group, ledger.moment, site)
                    self._add_wait(shared)
                wait = shared.start
            # An element inside one sector touches the same sectors with each of its instructions.
            is_whole = size == width or (not is_stack and event.step == size and not sector % size)
            times = len(starts) if is_whole else 1
            moved = size if is_whole else width
            for start in (0,) if is_whole else starts:
                if is_stack:
                    lanes = self._stack_addresses(event, start)
                    start = 0
                shape, first = shapes.find(lanes, buffer.address + start, mask)
                # Each warp makes a request, of as many sectors as the addresses spread over.
                warps = len(mask.group.warps)
                spread = (lanes.high - lanes.low) // sector
                shapes.weight += 16 + 4 * warps
                if spread:
                    shapes.weight += 2 * min(mask.count, spread * warps)
                self._events += kind, shape, first, ledger.moment, site, width, times, wait
                self._events += 0 if is_stack else moved, refetches
            after_each()

        return record

    def _stack_addresses(self, event: AccessEvent, start: int) -> Affine:
        """A warp's stacks are interleaved word by word, so lanes with one index share a sector."""
        first = self._stack_bases(event.mask, event.buffer.pitch)
        offset = event.offset
        word, byte = divmod((offset.array if offset.scale else offset.shift) + start, _WORD)
        if offset.scale:
            return exact_affine(first.array + word * (WARP * _WORD) + byte, INT64)
        return Affine(first.pattern, first.scale, first.shift + word * WARP * _WORD + byte, INT64)

    def _kind(self, instr: nodes.Access) -> _RequestKind:
        if isinstance(instr, nodes.Load):
            return _RequestKind.UNCACHED_LOAD if instr.hint is Hint.BYPASS else _RequestKind.LOAD
        if isinstance(instr, nodes.Atomic):
            if self._architecture.merges_atomic_lanes(instr):
                return _RequestKind.MERGED_ATOMIC
            return _RequestKind.USED_ATOMIC if instr.results else _RequestKind.ATOMIC
        return _RequestKind.UNCACHED_STORE if instr.hint is Hint.BYPASS else _RequestKind.STORE

    def _add_wait(self, wait: _LoadGroup) -> None:
        wait.start = self._level_count
        self._level_count += len(wait.group.warps)
        self._waits.append(wait)

    def fence(self, mask: Mask, site: int) -> None:
        nowhere = Affine(Pattern(np.zeros(mask.count, np.int64), 0, 0), 0, 0, INT64)
        shape, _ = self.shapes.find(nowhere, 0, mask)
        self.shapes.weight += 16 + 4 * len(mask.group.warps)
        self._events += _RequestKind.FENCE, shape, 0, self._ledger.moment, site, 0, 0, -1, 0, 0

    def end_groups(self) -> None:
        self._open.clear()

    def invalidate(self, event: AccessEvent, entire: bool) -> None:
        """Evicts from the data caches. All earlier events must have been counted."""
        sectors = (event.buffer.address + event.offset.array) // self._sector
        cores = event.mask.pick(event.mask.group.slot) % self._caches.cores
        self._caches.drop(cores, None if entire else sectors)

    # Counting a batch

    def count(self) -> None:
        if self._events:
            batch = _RequestBatch(self._ledger, self.shapes, self._events, self._sector)
            batch.count_bytes()
            batch.count_requests(self._architecture.cache_word_bytes)
            levels = batch.count_caches(self._caches, self._l2)
            if (batch.events.kind >= _RequestKind.MERGED_ATOMIC).any():
                if self._queues is None:
                    self._queues = np.zeros((self._sectors, 2), np.int64)
                batch.count_atomics(levels, self._queues)
            self._count_waits(batch, levels)
        self._restart()

    def _count_waits(self, batch: "_RequestBatch", reached: Array) -> None:
        """Counts each load group's wait. If a group spans batches, its earlier count is revised."""
        if not self._waits:
            return
        charged = np.zeros(self._level_count, np.int8)
        for wait in self._waits:
            if wait.charged is not None:
                charged[wait.start : wait.start + len(wait.charged)] = wait.charged
        levels = charged.copy()
        starts = batch.events.wait[batch.event]
        loads = np.flatnonzero(starts >= 0)
        warp_in_group = batch.rows.in_group[batch.row[loads]]
        np.maximum.at(levels, starts[loads] + warp_in_group, reached[loads])
        for wait in self._open.values():
            wait.charged = levels[wait.start : wait.start + len(wait.group.warps)]
        warps = [wait.group.warps for wait in self._waits]
        origins = np.array([(wait.moment, wait.site) for wait in self._waits])
        moments, sites = origins.repeat(list(map(len, warps)), axis=0).T
        cells = self._ledger.cells(moments, np.concatenate(warps))
        for level, metric in _WAITS.items():
            change = (levels == level).view(np.int8) - (charged == level).view(np.int8)
            if change.any():
                self._ledger.add(metric, cells, sites, change)


def _stack_bases(mask: Mask, pitch: int) -> Affine:
    """Returns the address of each active lane's first stack word."""
    warp, lane = np.divmod(mask.pick(mask.group.lane), WARP)
    return exact_affine(warp * (WARP * pitch) + lane * _WORD, INT64)


class _RequestBatch:
    """Events, their requests (one for each warp), and those requests' sectors."""

    def __init__(self, ledger: Ledger, shapes: Shapes, events: list[int], sector: int) -> None:
        self._ledger = ledger
        self._sector_bytes = sector
        self.events = _Events(*np.array(events).reshape(-1, len(_Events._fields)).T)
        self.rows = ActiveWarps(shapes.masks)
        self._addresses = Addresses(self.rows, shapes.addresses)
        sector_row, sectors, self._sector_starts = self._addresses.distinct(sector)
        self._sector_runs = Runs.from_lengths(np.bincount(sector_row))

        self.event, self.row = self.rows.runs.expand(self.events.shape)
        self._kind = self.events.kind[self.event]
        self._site = self.events.site[self.event]
        self._warp = self.rows.warp[self.row]
        self._cell = ledger.cells(self.events.moment[self.event], self._warp)
        self._slot = self._warp // shapes.masks[0].group.geometry.warps

        self._request, self._piece = self._sector_runs.expand(self.row)
        self._sector = sectors[self._piece] + self.events.sector[self.event][self._request]

    def _add(self, metric: Metric, requests: Array, amounts: Array | None = None) -> None:
        if len(requests):
            self._ledger.add(metric, self._cell[requests], self._site[requests], amounts)

    def count_bytes(self) -> None:
        """An atomic counts as a write, and also as a read if its result is used."""
        events = self.events
        lanes = np.bincount(self.event, self.rows.lanes[self.row])
        is_write = events.kind > _RequestKind.UNCACHED_LOAD
        is_read = ~is_write | (events.kind == _RequestKind.USED_ATOMIC)
        for metric, applies in (Metric.GM_READ_BYTES, is_read), (Metric.GM_WRITE_BYTES, is_write):
            self._ledger.add_to_sites(metric, events.site, lanes * events.in_gm * applies)

    def count_requests(self, word: int) -> None:
        chosen = np.flatnonzero(self._kind <= _RequestKind.STORE)
        row = self.row[chosen]
        event = self.event[chosen]
        width = self.events.width[event]
        times = self.events.times[event]
        touched = self._sector_runs.lengths[row] * times
        is_store = self._kind[chosen] >= _RequestKind.UNCACHED_STORE
        # A store passes twice: into the cache, and out again on its way through to L2.
        self._add(Metric.CACHE_TRANSFERS, chosen, touched * ceil_div(width, word) * (1 + is_store))
        self._add(Metric.SECTORS, chosen, touched)
        self._add(Metric.GM_REQUESTS, chosen, times)
        fewest = ceil_div(self.rows.lanes[row] * width * times, self._sector_bytes) * times
        self._add(Metric.FEWEST_SECTORS, chosen, np.minimum(fewest, touched))
        self._add(Metric.L2_WRITES, chosen[is_store], touched[is_store])
        narrow = is_store & (width < _WORD)
        if narrow.any():
            gaps = np.zeros(len(chosen), bool)
            for size in np.unique(width[narrow]).tolist():
                gaps |= narrow & (width == size) & self._addresses.has_partial_word(size)[row]
            self._add(Metric.PARTIAL_WRITES, chosen[gaps], touched[gaps])

    def count_caches(self, caches: DataCaches, l2: L2) -> Array:
        """Counts the misses and the sectors that move, and returns each request's level."""
        request = self._request
        sector = self._sector
        kind = self._kind[request]
        event = self.event[request]
        cached = np.flatnonzero((kind == _RequestKind.LOAD) | (kind == _RequestKind.STORE))
        core = self._slot[request[cached]] % caches.cores
        in_cache = caches.read(core, sector[cached], event[cached])
        is_load = kind[cached] == _RequestKind.LOAD
        # Every access goes on to L2, except for a cached load that hits.
        fetches = kind != _RequestKind.FENCE
        reaches_l2 = kind != _RequestKind.FENCE
        fetches[cached[is_load]] = in_cache.fetches[is_load]
        reaches_l2[cached[is_load]] = in_cache.misses[is_load]

        # A volatile load takes its turn on the way to L2. With all of L2's latency as well, the
        # published kernels that have such loads come out too slow.
        refetches = self.events.refetches[self.event] > 0
        fetches |= refetches[request]

        to_l2 = np.flatnonzero(reaches_l2)
        in_l2 = l2.touch(sector[to_l2], event[to_l2])
        is_store = (kind == _RequestKind.STORE) | (kind == _RequestKind.UNCACHED_STORE)
        filled = to_l2[in_l2.fetches]
        self._add(Metric.L2_READS, request[fetches & ~is_store])
        self._add(Metric.GM_READS, request[filled[~is_store[filled]]])
        writes = np.flatnonzero(kind[to_l2] >= _RequestKind.UNCACHED_STORE)
        dirtied = writes[l2.write(sector[to_l2[writes]]) | in_l2.fetches[writes]]
        is_fresh = in_l2.fetches[dirtied] & is_store[to_l2[dirtied]]
        self._add(Metric.GM_WRITES, request[to_l2[dirtied[is_fresh]]])
        self._add(Metric.GM_REWRITES, request[to_l2[dirtied[~is_fresh]]])

        levels = np.full(len(self.event), _CACHE_LEVEL, np.int8)
        levels[request[to_l2]] = _L2_LEVEL
        levels[request[to_l2[in_l2.misses]]] = _GM_LEVEL
        misses = (self._kind <= _RequestKind.UNCACHED_LOAD) & (levels > _CACHE_LEVEL)
        self._add(Metric.MISSES, np.flatnonzero(misses | refetches))
        self._track_stores(misses)
        return levels

    def _track_stores(self, misses: Array) -> None:
        """A store lands while its warp waits for a later load that misses, or at a fence."""
        kind = self._kind
        stores = (kind == _RequestKind.STORE) | (kind == _RequestKind.UNCACHED_STORE)
        fences = kind == _RequestKind.FENCE
        chosen = np.flatnonzero(stores | misses | fences)
        self._ledger.track_stores(self._cell[chosen], np.where(stores, self._site, -1)[chosen])
        self._add(Metric.L2_WAITS, np.flatnonzero(fences))

    def count_atomics(self, levels: Array, queues: Array) -> None:
        kind = self._kind
        lanes, on_one_address = self._addresses.atomic_queues(self._sector_starts)
        # A round serves one lane, or if the lanes merge one on each address.
        merged = kind == _RequestKind.MERGED_ATOMIC
        others = (kind == _RequestKind.ATOMIC) | (kind == _RequestKind.USED_ATOMIC)
        columns = (Metric.ADD_ROUNDS, merged, on_one_address), (Metric.FETCH_ROUNDS, others, lanes)
        for column, (metric, chosen, rounds) in enumerate(columns):
            pieces = chosen[self._request]
            requests = np.flatnonzero(chosen)
            np.add.at(queues[:, column], self._sector[pieces], rounds[self._piece[pieces]])
            most = np.maximum.reduceat(rounds, self._sector_runs.starts)[self.row[requests]]
            self._add(metric, requests, most)
            if metric is Metric.ADD_ROUNDS:
                self._add(Metric.REPLAYS, requests, most - 1)
        atomics = np.flatnonzero(merged | others)
        self._add(Metric.GM_ATOMICS, atomics)
        self._add(Metric.ATOMIC_LANES, atomics, self.rows.lanes[self.row[atomics]])
        self._add(Metric.ATOMIC_SECTORS, atomics, self._sector_runs.lengths[self.row[atomics]])
        is_used = kind == _RequestKind.USED_ATOMIC
        for level in _L2_LEVEL, _GM_LEVEL:
            self._add(_WAITS[level], np.flatnonzero(is_used & (levels == level)))
