"""The observer that counts a SIMT launch. It takes notes, and counts them in bulk."""

from dataclasses import replace

import numpy as np

from histostory.chips.chip import Chip
from histostory.ir import nodes
from histostory.ir.dependence import Dependence
from histostory.ir.opcodes import Space
from histostory.ir.types import WARP, Array
from histostory.simt.events import AccessEvent, Listener, Observer, Segment, Strand
from histostory.simt.lanes import Mask, Residents
from histostory.simt.memory import Buffer
from histostory.timing.banks import Banks
from histostory.timing.coalescing import ActiveWarps
from histostory.timing.code import Charge, CodeCosts
from histostory.timing.counts import Counts, Metric
from histostory.timing.ledger import Ledger
from histostory.timing.traffic import Traffic

# Notes are counted when they weigh this much. It bounds the memory, and changes no count.
BATCH = 1 << 20
_ADDS: dict[type, Metric] = {
    nodes.Compute: Metric.SLOW_PATHS,
    nodes.Threads: Metric.STARTS,
    nodes.Barrier: Metric.REMOTE_WAITS,
}


class Recorder(Observer):
    def __init__(
        self,
        code: CodeCosts,
        residents: Residents,
        chip: Chip,
        gm_bytes: int,
        ub_bytes: int,
        cap: int,
    ) -> None:
        """`ub_bytes` are a block's. `cap` is the most registers of a thread that no call starts."""
        self._threads: dict[nodes.Threads, int] = {}  # the most that each call has started
        self._code = code
        self._residents = residents
        self._ub_bytes = ub_bytes
        self._architecture = chip.architecture
        self._cap = cap
        self._ledger = Ledger(residents, chip.architecture.waits_for_stores)
        cores = min(residents.slots, chip.cores)
        self._traffic = Traffic(
            self._ledger, code.gm_groups, chip, cores, gm_bytes, ub_bytes * residents.per_core
        )
        self._charges: dict[Segment | nodes.Instr, Charge] = {}
        self._restart()

    def _restart(self) -> None:
        # How often each thing ran: (segment or instruction, mask, moment) -> [times, sites].
        self._runs: dict[tuple[Segment | nodes.Instr, Mask, int], list[int]] = {}
        self._banks: dict[int, Banks] = {}  # by their width
        self._weight = 0

    def result(self) -> Counts:
        self._count()
        ledger = self._ledger
        traffic = self._traffic
        return Counts(
            self._residents.geometry,
            ledger.stretches(),
            ledger.sites(),
            self._ub_bytes,
            traffic.footprint,
            traffic.busiest_queues(),
            self._residents.per_core,
        )

    def by_call(self, graph: Dependence) -> dict[nodes.Threads, Counts]:
        """The result for each call of threads that has run."""
        whole = self.result()
        found = {}
        for call, threads in self._threads.items():
            openings = self._ledger.openings.items()
            own = {n for n, at in openings if call in (at, graph.enclosing(at, nodes.Threads))}
            found[call] = replace(
                whole,
                geometry=replace(whole.geometry, block=(threads, 1, 1)),
                stretches=tuple(each for each in whole.stretches if each.opening in own),
                sites={site: row for site, row in whole.sites.items() if site[0] in own},
            )
            if not found[call].total[Metric.GM_ATOMICS]:
                found[call] = replace(found[call], queues=np.zeros((1, 2)))
        return found

    # Taking notes

    def execute(self, segment: Segment | nodes.Instr, mask: Mask) -> None:
        if entry := self._runs.get(key := (segment, mask, self._ledger.moment)):
            entry[0] += 1
            return
        lines = self._charge(segment).lines
        slot = mask.first_slot
        self._runs[key] = [1, *(self._ledger.site(slot, where) for where in lines)]
        self._weight += 64 + len(mask.bits) // 4
        self._count_if_heavy()

    def access(self, event: AccessEvent) -> None:
        if listener := self.on_access(event.instr, event.buffer):
            listener(event)
            if len(event.remote):
                self._remote_access(event)

    def on_access(self, instr: nodes.Access, buffer: Buffer) -> Listener | None:
        if instr.ghost:
            return None
        if buffer.space is not Space.UB:
            return self._traffic.listener(instr, buffer, self._count_if_heavy)
        if isinstance(instr, nodes.Atomic):
            return lambda event: self.execute(instr, event.mask)
        return self._ub_access

    def _ub_access(self, event: AccessEvent) -> None:
        instr = event.instr
        mask = event.mask
        self._count_if_heavy()
        if instr in self._code.ub_waits:
            self.execute(instr, mask)
        word = max(self._architecture.bank_bytes, self._architecture.access_width(instr.type))
        if word not in self._banks:
            self._banks[word] = Banks(self._ledger, self._architecture, word)
        self._weight += self._banks[word].note(
            event, self._ledger.site(mask.first_slot, instr.where)
        )

    def _remote_access(self, event: AccessEvent) -> None:
        """It crosses to the other core, sector by sector."""
        ledger = self._ledger
        group = event.mask.group
        instr = event.instr
        warps = group.warps[event.mask.lanes[event.remote] // WARP]
        sectors = event.place.array[event.remote] // self._architecture.sector_bytes
        warps, sizes = np.unique(np.unique(warps << 32 | sectors) >> 32, return_counts=True)
        cells = ledger.cells(np.full(len(warps), ledger.moment), warps)
        sites = np.full(len(warps), ledger.site(event.mask.first_slot, instr.where))
        ledger.add(Metric.REMOTE_SECTORS, cells, sites, sizes)
        if instr in self._code.ub_waits or (isinstance(instr, nodes.Atomic) and instr.results):
            ledger.add(Metric.REMOTE_WAITS, cells, sites)

    def repeat(self, loop: nodes.Loop, strand: Strand, iterations: int, work: int) -> None:
        self._traffic.end_groups()

    def fence(self, instr: nodes.Fence, strand: Strand) -> None:
        mask = strand.mask
        if instr.across_blocks:
            self._traffic.fence(mask, self._ledger.site(mask.first_slot, instr.where))
        elif not (instr.args and self._architecture.has_independent_lanes):
            self.execute(instr, mask)

    def invalidate(self, instr: nodes.Invalidate, event: AccessEvent) -> None:
        self._count()
        self._traffic.invalidate(event, instr.entire)

    def barrier(self, instr: nodes.Instr, mask: Mask) -> None:
        if nodes.is_cluster_barrier(instr):
            self.execute(instr, mask)
        is_the_end = isinstance(instr, nodes.Threads)
        self._close(np.flatnonzero(mask.threads_per_slot), None if is_the_end else instr)

    def finish(self, slots: Array) -> None:
        self._close(slots, None)

    def _close(self, slots: Array, barrier: nodes.Instr | None) -> None:
        self._ledger.close(slots, barrier)
        self._traffic.end_groups()
        self._weight += 256 + 16 * len(slots) * self._residents.geometry.warps
        self._count_if_heavy()

    def watches(self, instr: nodes.Instr) -> bool:
        return instr in self._code.slow_above

    def computed(self, instr: nodes.Compute | nodes.Warp, strand: Strand) -> None:
        angles = np.abs(strand.value(instr.args[0]).astype(np.float32))
        if slow := strand.mask.where(angles > self._code.slow_above[instr]):
            self.execute(instr, slow)

    def threads(self, instr: nodes.Threads, mask: Mask) -> None:
        self._threads[instr] = max(self._threads.get(instr, 0), int(mask.threads_per_slot.max()))
        self._ledger.open(np.flatnonzero(mask.threads_per_slot), instr)
        self.execute(instr, mask)

    def _charge(self, thing: Segment | nodes.Instr) -> Charge:
        """For a lone instruction, what it adds to being issued."""
        if thing not in self._charges:
            if isinstance(thing, Segment):
                charge = self._code.charge(thing.instructions, self._cap)
            elif isinstance(thing, nodes.Atomic):
                charge = Charge.at([thing.where])
                charge.per_warp[0, Metric.UB_WAITS] = len(thing.results)
                charge.per_lane[0, [Metric.UB_ATOMIC_LANES, Metric.ATOMIC_LANES]] = 1
            else:
                charge = Charge.at([thing.where])
                charge.per_warp[0, _ADDS.get(type(thing), Metric.UB_WAITS)] = 1
            self._charges[thing] = charge
        return self._charges[thing]

    # Counting them

    def _count_if_heavy(self) -> None:
        if self._weight + self._traffic.shapes.weight > BATCH:
            self._count()

    def _count(self) -> None:
        if self._runs:
            self._count_runs()
        for banks in self._banks.values():
            banks.count()
        self._traffic.count()
        self._ledger.settle()
        self._restart()

    def _count_runs(self) -> None:
        ledger = self._ledger
        masks = {mask: None for _, mask, _ in self._runs}
        rows = ActiveWarps(list(masks))
        numbers = {mask: number for number, mask in enumerate(masks)}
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
