"""Calls of threads. Each is one operation of the Vector pipe, run on the lock-step machine.

The race check judges threads against threads. To judge them against the other pipes, the bytes that
they touch are gathered and then checked as the footprint of that operation.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple

import numpy as np

from histostory.core.core import Core, LaunchState
from histostory.core.gm_log import EntryHeader, EntryKind, EntrySite
from histostory.core.hazards import PipeAccess
from histostory.core.machine import ThreadRequest
from histostory.core.pipes import REMOTE, VECTOR, Operation
from histostory.core.program import BlockProgram
from histostory.core.scalar import ThreadCallCost
from histostory.core.spans import footprints
from histostory.core.ub import UbView
from histostory.errors import CapacityError, Position
from histostory.ir import nodes
from histostory.ir.types import POINTER, UINT8, Array, ArrayOf
from histostory.simt.calls import ThreadCallRunner
from histostory.simt.events import AccessEvent, Listener, Observer, Segment, Strand
from histostory.simt.lanes import Mask, Residents
from histostory.simt.memory import Buffer, strided

_KINDS = {nodes.Load: EntryKind.THREAD_READ, nodes.Store: EntryKind.THREAD_WRITE}
_MOST_PENDING = 1 << 22  # runs of bytes in GM, before they are merged


class _Marks:
    """The bytes of one buffer in UB that threads have read, or written."""

    def __init__(self, view: UbView) -> None:
        self.flags: Array = np.zeros(len(view.data), bool)
        self.low = view.size
        self.high = 0
        self.first: Position | None = None


class _GmMarks:
    """The same for GM, where the slots are laid one after another."""

    def __init__(self) -> None:
        self._starts: list[Array] = []
        self._stops: list[Array] = []
        self._count = 0

    def add(self, starts: Array, size: int) -> None:
        breaks = np.flatnonzero(np.diff(starts) != size)
        self._starts.append(starts[np.append(0, breaks + 1)])
        self._stops.append(starts[np.append(breaks, -1)] + size)
        self._count += len(breaks) + 16
        if self._count > _MOST_PENDING:
            starts, stops = self.merged()
            self._starts = [starts]
            self._stops = [stops]
            self._count = 0

    def merged(self) -> tuple[Array, Array]:
        starts = np.sort(np.concatenate(self._starts))
        stops = np.sort(np.concatenate(self._stops))
        gaps = np.flatnonzero(starts[1:] > stops[:-1])
        return starts[np.append(0, gaps + 1)], stops[np.append(gaps, -1)]


class Footprints(Observer):
    def __init__(self, watches_ub: bool, in_gm: Container[Buffer]) -> None:
        """`in_gm` are the buffers that copies or Scalar touch too."""
        self._watches_ub = watches_ub
        self._in_gm = in_gm
        self.marks: dict[tuple[UbView, bool], _Marks] = {}
        self.runs: dict[tuple[Buffer, EntryKind, Position], _GmMarks] = defaultdict(_GmMarks)
        self.work = 0
        self.at_a_fence: Callable[[Mask], None] | None = None

    def execute(self, segment: Segment, mask: Mask) -> None:
        self.work += len(segment.instructions)

    def fence(self, instr: nodes.Fence, strand: Strand) -> None:
        if self.at_a_fence:
            self.at_a_fence(strand.mask)

    def on_access(self, instr: nodes.Access, buffer: Buffer) -> Listener | None:
        if isinstance(buffer, UbView):
            return self._in_ub if self._watches_ub and not buffer.is_stack else None
        return self._in_global_memory if buffer in self._in_gm else None

    def access(self, event: AccessEvent) -> None:
        if listener := self.on_access(event.instr, event.buffer):
            listener(event)

    def _in_ub(self, event: AccessEvent) -> None:
        view = event.buffer
        size = event.instr.type.size
        assert isinstance(view, UbView)
        key = view, not isinstance(event.instr, nodes.Load)
        if (marks := self.marks.get(key)) is None:
            marks = self.marks[key] = _Marks(view)
        every_byte = np.ones(size, bool).view(ArrayOf(UINT8, size).storage)
        flags, index = event.window_into(strided(marks.flags, every_byte.dtype, event.step))
        flags[index] = every_byte[0]
        marks.low, marks.high = (
            min(marks.low, event.offset.low),
            max(marks.high, event.offset.high + size),
        )
        marks.first = marks.first or event.instr.where

    def _in_global_memory(self, event: AccessEvent) -> None:
        instr = event.instr
        mask = event.mask
        starts = event.offset.array + mask.pick(mask.group.slot) * (event.buffer.size + 1)
        kind = _KINDS.get(type(instr), EntryKind.THREAD_ATOMIC)
        self.runs[event.buffer, kind, instr.where].add(starts, instr.type.size)


class Parts(NamedTuple):
    """What the launch puts together when threads are first started."""

    calls: ThreadCallRunner
    footprints: Footprints
    # Tells the race check which earlier calls are over: for each slot, a time for every block.
    set_horizons: Callable[[Mapping[int, Array], bool], None]
    now: Callable[[], int]


class ThreadCalls:
    def __init__(
        self,
        launch: LaunchState,
        program: BlockProgram,
        residents: Residents,
        dynamic_ub: int,
        assemble: Callable[[int], Parts],
    ) -> None:
        """`assemble` is told how much of UB is in use."""
        self._launch = launch
        self._program = program
        self._residents = residents
        self._dynamic_ub = dynamic_ub
        self._assemble = assemble
        self._parts: Parts | None = None
        self._cores: dict[int, Core] = {}
        self._begun: list[int] = []  # the slots whose blocks the observers have yet to hear of
        self._ended: list[int] = []
        self._open: dict[int, Operation] = {}  # by slot
        self._finished: dict[int, list[tuple[int, int]]] = defaultdict(list)  # number and time
        self._wider: dict[frozenset[UbView], UbView] = {}

    def begin(self, core: Core) -> None:
        self._cores[core.slot] = core
        self._begun.append(core.slot)

    def end(self, core: Core) -> None:
        del self._cores[core.slot]
        if core.slot in self._begun:
            self._begun.remove(core.slot)
        else:
            self._ended.append(core.slot)

    def catch_up(self) -> None:
        """Tells the observers which blocks have ended and begun."""
        if self._parts:
            blocks = [self._cores[slot].block for slot in self._begun]
            self._parts.calls.replace_blocks(self._ended, self._begun, blocks)
            self._ended = []
            self._begun = []

    @property
    def has_waited(self) -> bool:
        return bool(self._parts and self._parts.calls.has_waited)

    def start(self, calls: list[tuple[Core, ThreadRequest]]) -> None:
        site = calls[0][1].site
        region = self._program.calls[site]
        for core, _ in calls:
            self._require_room(core)
        if self._parts is None:
            self._parts = self._assemble(max(core.ub_bytes for core, _ in calls))
            if self._program.polls_ub:
                self._parts.footprints.at_a_fence = self._split
        self.catch_up()
        for core, _ in calls:
            self._issue(
                core,
                self._launch.operation(VECTOR, region.name, region.where, ThreadCallCost(site)),
            )
            core.is_calling = True
        if any(core.pipes.known[VECTOR][REMOTE] for core, _ in calls):
            self._learn_of_other_cores([core for core, _ in calls])
        inherited = self._program.inherited[region]
        columns = zip(*(self._unaliased(inherited, call.values) for _, call in calls))
        slots = [core.slot for core, _ in calls]
        sizes = [call.sizes for _, call in calls]
        self._parts.calls.start(region, slots, sizes, dict(zip(inherited, columns)))
        self._run()

    def resume(self) -> bool:
        if not self._open:
            return False
        for slot, operation in list(self._open.items()):
            if self._cores[slot].has_signalled:  # so they go on after what Scalar has done since
                self._issue(self._cores[slot], operation)
        return self._run()

    def report_deadlock(self, unstarted: int) -> None:
        if self._parts and self._open:
            self._parts.calls.report_deadlock(unstarted)

    def _require_room(self, core: Core) -> None:
        """Threads need some of UB as their data cache."""
        if core.ub_bytes > (limit := self._launch.chip.simt_ub_kib * 1024):
            raise CapacityError.of_ub(core.ub_bytes, limit, core.where)
        if 0 < self._dynamic_ub < (needed := core.ub_bytes - self._launch.static_bytes):
            message = f"the kernel's tensors take {needed:,} B of UB and its launch asks for "
            message += f"{self._dynamic_ub:,}, so the rest may be the threads' data cache"
            self._launch.warn("launch", message, core.where)

    def _issue(self, core: Core, operation: Operation) -> None:
        core.pipes.issue(operation)
        core.pipes.trace.thread_work.append(0)
        core.epoch = core.epoch + 1
        core.has_signalled = False
        self._open[core.slot] = operation

    def _unaliased(self, inherited: list[nodes.Operand], values: tuple[Any, ...]) -> list[Any]:
        """The race check knows a byte by its buffer, so buffers that overlap must become one."""
        find = self._launch.memory.find
        given = [find(value) if e.type is POINTER else None for e, value in zip(inherited, values)]
        views = {each for each in given if isinstance(each, UbView) and not each.is_stack}
        moved = list(values)
        for group in _overlapping(views):
            if group not in self._wider:
                low = min(each.address for each in group)
                size = max(each.address + each.size for each in group) - low
                name = " or ".join(sorted({each.name for each in group}))
                self._wider[group] = self._launch.ub.view(
                    name, low, ArrayOf(UINT8, size), self._launch.tensors
                )
            wider = self._wider[group]
            for index, view in enumerate(given):
                if view in group and view:
                    moved[index] += wider.base - wider.address - (view.base - view.address)
        return moved

    def _learn_of_other_cores(self, cores: list[Core]) -> None:
        assert self._parts
        by_clock: dict[int, Array] = {}
        for core in cores:
            if (number := core.pipes.known[VECTOR][REMOTE]) not in by_clock:
                by_clock[number] = self._horizon(number)
        horizons = {core.slot: by_clock[core.pipes.known[VECTOR][REMOTE]] for core in cores}
        # After a barrier of all cores, nothing that came before it matters any more.
        numbers = {core.pipes.known[VECTOR][REMOTE] for core in self._cores.values()}
        is_total = len(numbers) == 1 and len(self._open) == len(cores)
        is_total &= self._launch.started == self._launch.blocks
        times = horizons[cores[0].slot]
        is_total &= all(times[block] == calls[-1][1] for block, calls in self._finished.items())
        self._parts.set_horizons(horizons, is_total)

    def _horizon(self, clock: int) -> Array:
        known = self._launch.others.clocks[clock]
        times = np.zeros(self._launch.blocks, np.int64)
        for block, calls in self._finished.items():
            over = (time for number, time in reversed(calls) if number <= known[block, VECTOR])
            times[block] = next(over, 0)
        return times

    def _run(self) -> bool:
        assert self._parts
        has_moved = self._parts.calls.run()
        self._settle()
        busy = self._parts.calls.busy()
        now = self._parts.now()
        for slot in [slot for slot in self._open if not busy[slot]]:
            del self._open[slot]
            core = self._cores[slot]
            core.is_calling = False
            self._finished[core.block].append((core.pipes.issued[VECTOR], now))
        return has_moved

    def _split(self, mask: Mask) -> None:
        """Scalar may learn of what came before a fence, so that is an operation of its own."""
        self._settle()
        for slot in np.flatnonzero(mask.threads_per_slot).tolist():
            self._issue(self._cores[slot], self._open[slot])

    def _settle(self) -> None:
        """Checks and records what the threads have touched since the last time."""
        assert self._parts
        seen = self._parts.footprints
        slots = sorted(self._open)
        for slot in slots:
            self._cores[slot].pipes.trace.thread_work[-1] += seen.work
            self._cores[slot].close_windows()
        seen.work = 0
        for (view, is_write), marks in seen.marks.items():
            if marks.first is None:
                continue
            low = max(marks.low, 0)
            touched = marks.flags.reshape(-1, view.pitch)[:, low : min(marks.high, view.size)]
            for slot, footprint in zip(slots, footprints(touched[slots], view.address + low)):
                if footprint:
                    self._use(slot, view, is_write, footprint, marks.first)
            touched[slots] = False
            marks.low = view.size
            marks.high = 0
            marks.first = None
        for (buffer, kind, where), runs in seen.runs.items():
            self._log(buffer, kind, where, *runs.merged())
        seen.runs.clear()

    def _use(
        self, slot: int, view: UbView, is_write: bool, footprint: Any, where: Position
    ) -> None:
        core = self._cores[slot]
        operation = self._open[slot]
        scalar_is_at = core.where
        core.where = operation.where
        with core.blamed():
            core.use(
                view, PipeAccess(operation, core.pipes.issued[VECTOR], is_write, footprint, where)
            )
        core.where = scalar_is_at

    def _log(
        self, buffer: Buffer, kind: EntryKind, where: Position, starts: Array, stops: Array
    ) -> None:
        slots, starts = np.divmod(starts, buffer.size + 1)
        stops = stops - slots * (buffer.size + 1)
        edges = np.searchsorted(slots, np.arange(self._launch.slots + 1)).tolist()
        for slot, operation in self._open.items():
            if (own := slice(edges[slot], edges[slot + 1])).start < own.stop:
                core = self._cores[slot]
                site = EntrySite(operation.where, origin=where)
                number = core.pipes.issued[VECTOR]
                start = core.start_of_last(VECTOR)
                entry = EntryHeader(buffer, kind, site, core.block, VECTOR, number, start)
                self._launch.log.add_runs(entry, starts[own], stops[own])


def _overlapping(views: set[UbView]) -> list[frozenset[UbView]]:
    groups: list[list[UbView]] = []
    end = 0
    for view in sorted(views, key=lambda each: each.address):
        if not groups or view.address >= end:
            groups.append([])
        groups[-1].append(view)
        end = max(end, view.address + view.size)
    return [frozenset(group) for group in groups if len(group) > 1]
