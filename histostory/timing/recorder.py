"""The observer that counts a SIMT launch. It buffers events, and counts them in batches."""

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
from histostory.timing.counts import PER_WARP, Counts, Metric
from histostory.timing.ledger import Ledger
from histostory.timing.traffic import Traffic

# A batch is counted when its weight, a rough measure of the memory that counting it takes, passes
# this. The limit changes no count.
BATCH = 1 << 20
# The event that `execute` counts for a lone instruction. A load or a fence counts a UB wait.
_EXTRA_EVENTS: dict[type, Metric] = {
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
        """`ub_bytes` is per block. `cap` limits the registers outside any call of threads."""
        self._threads: dict[nodes.Threads, int] = {}  # the most threads that each call has started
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
        # (segment or instruction, mask, moment) -> [how often it ran, the site of each line...].
        self._runs: dict[tuple[Segment | nodes.Instr, Mask, int], list[int]] = {}
        self._banks: dict[int, Banks] = {}  # by the width of a bank's word
        self._weight = 0

    def result(self) -> Counts:
        self._flush()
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
        """Splits the result among the calls of threads that have run."""
        whole = self.result()
        by_call = {}
        for call, threads in self._threads.items():
            openings = {
                number
                for number, instr in self._ledger.openings.items()
                if call in (instr, graph.enclosing(instr, nodes.Threads))
            }
            counts = replace(
                whole,
                geometry=replace(whole.geometry, block=(threads, 1, 1)),
                stretches=tuple(each for each in whole.stretches if each.opening in openings),
                sites={site: row for site, row in whole.sites.items() if site[0] in openings},
            )
            if not counts.total[Metric.GM_ATOMICS]:
                counts = replace(counts, queues=np.zeros((1, 2)))
            by_call[call] = counts
        return by_call

    # Buffering events

    def execute(self, segment: Segment | nodes.Instr, mask: Mask) -> None:
        key = segment, mask, self._ledger.moment
        if entry := self._runs.get(key):
            entry[0] += 1
            return
        lines = self._charge(segment).lines
        slot = mask.first_slot
        self._runs[key] = [1, *(self._ledger.site(slot, where) for where in lines)]
        self._weight += 64 + len(mask.bits) // 4
        self._flush_if_full()

    def access(self, event: AccessEvent) -> None:
        if listener := self.on_access(event.instr, event.buffer):
            listener(event)
            if len(event.remote):
                self._remote_access(event)

    def on_access(self, instr: nodes.Access, buffer: Buffer) -> Listener | None:
        if instr.ghost:
            return None
        if buffer.space is not Space.UB:
            return self._traffic.listener(instr, buffer, self._flush_if_full)
        if isinstance(instr, nodes.Atomic):
            return lambda event: self.execute(instr, event.mask)
        return self._ub_access

    def _ub_access(self, event: AccessEvent) -> None:
        instr = event.instr
        mask = event.mask
        self._flush_if_full()
        if instr in self._code.ub_waits:
            self.execute(instr, mask)
        word = max(self._architecture.bank_bytes, self._architecture.access_width(instr.type))
        if word not in self._banks:
            self._banks[word] = Banks(self._ledger, self._architecture, word)
        site = self._ledger.site(mask.first_slot, instr.where)
        self._weight += self._banks[word].record(event, site)

    def _remote_access(self, event: AccessEvent) -> None:
        """Counts the sectors that each warp moves to or from another block's UB."""
        ledger = self._ledger
        group = event.mask.group
        instr = event.instr
        warps = group.warps[event.mask.lanes[event.remote] // WARP]
        sectors = event.place.array[event.remote] // self._architecture.sector_bytes
        distinct_pairs = np.unique(warps << 32 | sectors)
        warps, sizes = np.unique(distinct_pairs >> 32, return_counts=True)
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
        self._flush()
        self._traffic.invalidate(event, instr.entire)

    def barrier(self, instr: nodes.Instr, mask: Mask) -> None:
        if nodes.is_cluster_barrier(instr):
            self.execute(instr, mask)
        ends_threads = isinstance(instr, nodes.Threads)
        self._close(np.flatnonzero(mask.threads_per_slot), None if ends_threads else instr)

    def finish(self, slots: Array) -> None:
        self._close(slots, None)

    def _close(self, slots: Array, barrier: nodes.Instr | None) -> None:
        self._ledger.close(slots, barrier)
        self._traffic.end_groups()
        self._weight += 256 + 16 * len(slots) * self._residents.geometry.warps
        self._flush_if_full()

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

    def _charge(self, code: Segment | nodes.Instr) -> Charge:
        """Returns a segment's charge, or what a lone instruction costs beyond being issued."""
        if code not in self._charges:
            if isinstance(code, Segment):
                charge = self._code.charge(code.instructions, self._cap)
            elif isinstance(code, nodes.Atomic):
                charge = Charge.zeros([code.where])
                charge.per_warp[0, Metric.UB_WAITS] = len(code.results)
                charge.per_lane[0, [Metric.UB_ATOMIC_LANES, Metric.ATOMIC_LANES]] = 1
            else:
                charge = Charge.zeros([code.where])
                charge.per_warp[0, _EXTRA_EVENTS.get(type(code), Metric.UB_WAITS)] = 1
            self._charges[code] = charge
        return self._charges[code]

    # Counting a batch

    def _flush_if_full(self) -> None:
        if self._weight + self._traffic.shapes.weight > BATCH:
            self._flush()

    def _flush(self) -> None:
        if self._runs:
            self._count_runs()
        for banks in self._banks.values():
            banks.count()
        self._traffic.count()
        self._ledger.file_closed()
        self._restart()

    def _count_runs(self) -> None:
        ledger = self._ledger
        masks = {mask: None for _, mask, _ in self._runs}
        rows = ActiveWarps(list(masks))
        numbers = {mask: number for number, mask in enumerate(masks)}
        charges = [self._charges[code] for code, _, _ in self._runs]
        runs = [
            (numbers[mask], moment, mask.count, entry[0])
            for (_, mask, moment), entry in self._runs.items()
        ]
        mask, moment, lanes, times = np.array(runs).T
        # [line of a run, metric]
        per_warp = np.concatenate([charge.per_warp for charge in charges])
        per_lane = np.concatenate([charge.per_lane for charge in charges])
        line_run = np.arange(len(charges)).repeat([len(charge.lines) for charge in charges])
        sites = np.array([site for entry in self._runs.values() for site in entry[1:]], int)
        warps = rows.runs.lengths[mask]
        by_line = per_warp * (warps * times)[line_run, None]
        by_line += per_lane * (lanes * times)[line_run, None]

        run, row = rows.runs.expand(mask)
        cells = ledger.cells(moment[run], rows.warp[row])
        for metric in map(Metric, np.flatnonzero(by_line.any(axis=0)).tolist()):
            ledger.add_to_sites(metric, sites, by_line[:, metric])
            if metric >= PER_WARP:
                continue
            is_per_lane = per_lane[:, metric].any()
            per_line = per_lane[:, metric] if is_per_lane else per_warp[:, metric]
            per_run = np.bincount(line_run, per_line, len(charges))
            amounts = (per_run * times)[run]
            if is_per_lane:
                amounts = amounts * rows.lanes[row]
            ledger.add_to_cells(metric, cells, amounts)
