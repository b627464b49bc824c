"""The observer that counts a SIMT launch. It takes notes, and counts them in bulk."""

from collections import Counter
from collections.abc import Hashable

import numpy as np

from histostory.chips.chip import Chip
from histostory.errors import Position
from histostory.ir import nodes
from histostory.ir.opcodes import Space
from histostory.ir.types import Array
from histostory.simt.events import Access, Listener, Observer, Segment, Strand
from histostory.simt.lanes import Mask, Residents
from histostory.simt.memory import Buffer
from histostory.timing.coalescing import Addresses, Rows
from histostory.timing.code import Code
from histostory.timing.counts import Counts, Metric
from histostory.timing.ledger import Ledger
from histostory.timing.shapes import Shapes
from histostory.timing.traffic import Traffic

# Notes are counted when they weigh this much. It bounds the memory, and changes no count.
BATCH = 1 << 20


class _Charge:
    """What running some instructions once adds, line by line: [line, metric]."""

    def __init__(self, per_warp: dict[Position, Array], per_lane: dict[Position, Array]) -> None:
        self.lines = list(per_warp)
        self.per_warp = np.array(list(per_warp.values())).reshape(-1, len(Metric))
        self.per_lane = np.array(list(per_lane.values())).reshape(-1, len(Metric))


def _row(amounts: dict[Metric, int]) -> Array:
    row = np.zeros(len(Metric))
    row[list(amounts)] = list(amounts.values())
    return row


class Recorder(Observer):
    def __init__(
        self, code: Code, residents: Residents, chip: Chip, gm_bytes: int, ub_bytes: int
    ) -> None:
        self._code, self._residents, self._ub_bytes = code, residents, ub_bytes
        self._architecture = chip.architecture
        self._ledger = Ledger(residents)
        self._traffic = Traffic(
            self._ledger, code.gm_groups, chip, (residents.slots, gm_bytes, ub_bytes)
        )
        self._charges: dict[Hashable, _Charge] = {}
        self._restart()

    def _restart(self) -> None:
        # How often each thing ran: (segment or instruction, mask, moment) -> [times, sites].
        self._runs: dict[tuple[Segment | nodes.Instr, Mask, int], list[int]] = {}
        self._ub_shapes = Shapes(self._architecture.bank_bytes)
        # For a shape, a moment and a site: how often it was moved by each number of banks.
        self._ub_accesses: dict[tuple[int, int, int], list[int]] = {}
        self._weight = 0

    def result(self) -> Counts:
        self._count()
        ledger, traffic = self._ledger, self._traffic
        return Counts(
            self._residents.geometry,
            ledger.stretches(),
            ledger.sites(),
            self._ub_bytes,
            traffic.footprint,
            traffic.busiest_queues(),
        )

    # Taking notes

    def execute(self, segment: Segment | nodes.Instr, mask: Mask) -> None:
        if entry := self._runs.get(key := (segment, mask, self._ledger.moment)):
            entry[0] += 1
            return
        lines, slot = self._charge(segment).lines, mask.first_slot
        self._runs[key] = [1, *(self._ledger.site(slot, where) for where in lines)]
        self._weight += 64 + len(mask.bits) // 4
        self._count_if_heavy()

    def access(self, event: Access) -> None:
        if listener := self.on_access(event.instr, event.buffer):
            listener(event)

    def on_access(self, instr: nodes.Access, buffer: Buffer) -> Listener | None:
        if instr.ghost:
            return None
        if buffer.space is not Space.UB:
            return self._traffic.listener(instr, buffer, self._count_if_heavy)
        if isinstance(instr, nodes.Atomic):
            return lambda event: self.execute(instr, event.mask)
        return self._ub_access

    def _ub_access(self, event: Access) -> None:
        instr, mask = event.instr, event.mask
        self._count_if_heavy()
        if instr in self._code.ub_waits:
            self.execute(instr, mask)
        site, accesses = self._ledger.site(mask.first_slot, instr.where), self._ub_accesses
        for start in range(0, instr.type.size, self._architecture.access_width(instr.type)):
            shape, words = self._ub_shapes.find(event.offset, start, mask)
            if (key := (shape, self._ledger.moment, site)) not in accesses:
                accesses[key] = [0] * (self._architecture.banks // 2)
                self._weight += 32 + 4 * len(mask.group.warps)
            accesses[key][words % len(accesses[key])] += 1

    def repeat(self, loop: nodes.Loop, strand: Strand, iterations: int, work: int) -> None:
        self._traffic.end_groups()

    def fence(self, instr: nodes.Fence, mask: Mask) -> None:
        if instr.across_blocks:
            self._traffic.fence(mask, self._ledger.site(mask.first_slot, instr.where))
        else:
            self.execute(instr, mask)

    def invalidate(self, instr: nodes.Invalidate, event: Access) -> None:
        self._count()
        self._traffic.invalidate(event, instr.entire)

    def barrier(self, instr: nodes.Instr, mask: Mask) -> None:
        self._close(np.flatnonzero(mask.threads_per_slot), instr)

    def finish(self, slots: Array) -> None:
        self._close(slots, None)

    def _close(self, slots: Array, barrier: nodes.Instr | None) -> None:
        self._ledger.close(slots, barrier)
        self._traffic.end_groups()
        self._weight += 256 + 16 * len(slots) * self._residents.geometry.warps
        self._count_if_heavy()

    def _charge(self, thing: Segment | nodes.Instr) -> _Charge:
        if thing not in self._charges:
            if isinstance(thing, Segment):
                self._charges[thing] = self._issuing(thing)
            else:  # what a load, an atomic or a fence in UB adds to being issued
                lanes = int(isinstance(thing, nodes.Atomic))
                per_warp = {Metric.UB_WAITS: int(not lanes or bool(thing.results))}
                per_lane = {Metric.UB_ATOMIC_LANES: lanes, Metric.ATOMIC_LANES: lanes}
                self._charges[thing] = _Charge(
                    {thing.where: _row(per_warp)}, {thing.where: _row(per_lane)}
                )
        return self._charges[thing]

    def _issuing(self, segment: Segment) -> _Charge:
        lines: dict[Position, Counter[Metric]] = {}
        for instr in segment.instructions:
            if effort := self._code.efforts.get(instr):
                line, cost = lines.setdefault(instr.where, Counter()), effort.cost
                line[Metric.PLAIN] += cost.plain
                line[Metric.CHAINED] += effort.chained
                line[Metric.LONG] += cost.long
                line[Metric.UB_WAITS] += cost.exchanges
                line[Metric.ITERATIONS] += isinstance(instr, nodes.Repeat)
                line[Metric.INSTRUCTIONS] += cost.plain + cost.long
        return _Charge(
            {where: _row(line) for where, line in lines.items()},
            {
                where: _row({Metric.LANES: line[Metric.INSTRUCTIONS]})
                for where, line in lines.items()
            },
        )

    # Counting them

    def _count_if_heavy(self) -> None:
        if self._weight + self._ub_shapes.weight + self._traffic.shapes.weight > BATCH:
            self._count()

    def _count(self) -> None:
        if self._runs:
            self._count_runs()
        if self._ub_accesses:
            self._count_banks()
        self._traffic.count()
        self._ledger.settle()
        self._restart()

    def _count_runs(self) -> None:
        ledger, masks = self._ledger, {mask: None for _, mask, _ in self._runs}
        rows, numbers = Rows(list(masks)), {mask: number for number, mask in enumerate(masks)}
        charges = [self._charges[thing] for thing, _, _ in self._runs]
        mask, moment, lanes, times = np.array(
            [
                (numbers[mask], moment, mask.count, entry[0])
                for (_, mask, moment), entry in self._runs.items()
            ]
        ).T
        # [line of a run, metric]
        per_warp = np.concatenate([charge.per_warp for charge in charges])
        per_lane = np.concatenate([charge.per_lane for charge in charges])
        line_run = np.arange(len(charges)).repeat([len(charge.lines) for charge in charges])
        sites = np.array([site for entry in self._runs.values() for site in entry[1:]], int)
        warps = rows.runs.lengths[mask]
        by_line = (
            per_warp * (warps * times)[line_run, None] + per_lane * (lanes * times)[line_run, None]
        )

        run, row = rows.runs.expand(mask)
        cells = ledger.cells(moment[run], rows.warp[row])
        for metric in map(Metric, np.flatnonzero(by_line.any(axis=0)).tolist()):
            ledger.add_to_sites(metric, sites, by_line[:, metric])
            by_lanes = per_lane[:, metric].any()
            each = np.bincount(
                line_run, (per_lane if by_lanes else per_warp)[:, metric], len(charges)
            )
            if metric < Metric.INSTRUCTIONS:
                amounts = (each * times)[run]
                ledger.add_to_cells(
                    metric, cells, amounts * rows.lanes[row] if by_lanes else amounts
                )

    def _count_banks(self) -> None:
        ledger, architecture, rows = self._ledger, self._architecture, Rows(self._ub_shapes.masks)
        addresses = Addresses(rows, self._ub_shapes.addresses)
        loads = addresses.bank_loads(architecture.banks, architecture.bank_bytes)
        shape, moment, site = np.array(list(self._ub_accesses)).T
        moved = np.array(list(self._ub_accesses.values()))
        access, row = rows.runs.expand(shape)
        # A round serves the banks' two halves in turn, so it matters where an access starts.
        rounds, twice = np.zeros(len(row)), np.concatenate([loads, loads])
        for banks in np.flatnonzero(moved.any(axis=0)):
            turned = twice[len(loads) - banks :][: len(loads)].reshape(2, len(loads) // 2, -1)
            rounds += turned.max(axis=1).sum(axis=0)[row] * moved[:, banks][access]
        cells, times = ledger.cells(moment[access], rows.warp[row]), moved.sum(axis=1)
        ledger.add(Metric.UB_HALF_ROUNDS, cells, site[access], rounds)
        conflicts = np.add.reduceat(loads.max(axis=0) - 1, rows.runs.starts, dtype=np.int64)
        ledger.add_to_sites(Metric.BANK_CONFLICTS, site, conflicts[shape] * times)
        ledger.add_to_sites(Metric.UB_REQUESTS, site, rows.runs.lengths[shape] * times)
