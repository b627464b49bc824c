"""Calls of threads. Each is one operation of the Vector pipe, run on the lock-step machine.

The race check orders threads only against other threads. To check them against the other pipes,
`Footprints` collects the bytes that they touch. Those in UB then go to the hazard check, and those
in GM to the log, as the accesses of that one operation.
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
_ARRAY_OVERHEAD = 16  # a batch of runs counts as so many more


class _UbMarks:
    """The bytes of one buffer in UB that threads have read, or written."""

    def __init__(self, view: UbView) -> None:
        self.flags: Array = np.zeros(len(view.data), bool)
        self.low = view.size  # the marked bytes of every slot lie from `low` up to `high`
        self.high = 0
        self.first_line: Position | None = None  # None while nothing is marked


class _GmMarks:
    """The runs of bytes that threads have touched in one buffer in GM.

    Each slot has its own range of offsets, `_slot_pitch` apart, so that one array holds all slots.
    """

    def __init__(self) -> None:
        self._starts: list[Array] = []
        self._stops: list[Array] = []
        self._count = 0

    def add(self, starts: Array, size: int) -> None:
        """Adds accesses of `size` bytes each. Consecutive ones that adjoin become one run."""
        breaks = np.flatnonzero(np.diff(starts) != size)
        self._starts.append(starts[np.append(0, breaks + 1)])
        self._stops.append(starts[np.append(breaks, -1)] + size)
        self._count += len(breaks) + _ARRAY_OVERHEAD
        if self._count > _MOST_PENDING:
            starts, stops = self.merged()
            self._starts = [starts]
            self._stops = [stops]
            self._count = 0

    def merged(self) -> tuple[Array, Array]:
        """Returns the starts and the stops of the runs' union, in order."""
        starts = np.sort(np.concatenate(self._starts))
        stops = np.sort(np.concatenate(self._stops))
        gaps = np.flatnonzero(starts[1:] > stops[:-1])
        return starts[np.append(0, gaps + 1)], stops[np.append(gaps, -1)]


def _slot_pitch(buffer: Buffer) -> int:
    return buffer.size + 1  # the gap keeps the runs of two slots from merging


class Footprints(Observer):
    """Collects the bytes that threads touch, and counts their instructions."""

    def __init__(self, watches_ub: bool, in_gm: Container[Buffer]) -> None:
        """`in_gm` are the buffers that copies or Scalar touch too."""
        self._watches_ub = watches_ub
        self._in_gm = in_gm
        self.marks: dict[tuple[UbView, bool], _UbMarks] = {}  # by buffer and `is_write`
        self.runs: dict[tuple[Buffer, EntryKind, Position], _GmMarks] = defaultdict(_GmMarks)
        self.work = 0
        self.on_fence: Callable[[Mask], None] | None = None

    def execute(self, segment: Segment, mask: Mask) -> None:
        self.work += len(segment.instructions)

    def fence(self, instr: nodes.Fence, strand: Strand) -> None:
        if self.on_fence:
            self.on_fence(strand.mask)

    def on_access(self, instr: nodes.Access, buffer: Buffer) -> Listener | None:
        if isinstance(buffer, UbView):
            return self._mark_ub if self._watches_ub and not buffer.is_stack else None
        return self._mark_gm if buffer in self._in_gm else None

    def access(self, event: AccessEvent) -> None:
        if listener := self.on_access(event.instr, event.buffer):
            listener(event)

    def _mark_ub(self, event: AccessEvent) -> None:
        view = event.buffer
        size = event.instr.type.size
        assert isinstance(view, UbView)
        key = view, not isinstance(event.instr, nodes.Load)
        marks = self.marks.get(key)
        if marks is None:
            marks = self.marks[key] = _UbMarks(view)
        # All of an access's flags are stored as one element.
        every_byte = np.ones(size, bool).view(ArrayOf(UINT8, size).storage)
        flags, index = event.window_into(strided(marks.flags, every_byte.dtype, event.step))
        flags[index] = every_byte[0]
        marks.low = min(marks.low, event.offset.low)
        marks.high = max(marks.high, event.offset.high + size)
        marks.first_line = marks.first_line or event.instr.where

    def _mark_gm(self, event: AccessEvent) -> None:
        instr = event.instr
        mask = event.mask
        starts = event.offset.array + mask.pick(mask.group.slot) * _slot_pitch(event.buffer)
        kind = _KINDS.get(type(instr), EntryKind.THREAD_ATOMIC)
        self.runs[event.buffer, kind, instr.where].add(starts, instr.type.size)


class Parts(NamedTuple):
    """The lock-step machine and its hooks, which are set up at the first call of threads."""

    calls: ThreadCallRunner
    footprints: Footprints
    # Gives the race check a vector clock for some slots, with a time for every block.
    set_horizons: Callable[[Mapping[int, Array], bool], None]
    now: Callable[[], int]  # reads the race check's logical clock


class ThreadCalls:
    """Runs the cores' calls of threads, and checks what those touch against the other pipes."""

    def __init__(
        self,
        launch: LaunchState,
        program: BlockProgram,
        residents: Residents,
        dynamic_ub: int,
        assemble: Callable[[int], Parts],
    ) -> None:
        """`assemble` takes the bytes of UB that are in use."""
        self._launch = launch
        self._program = program
        self._residents = residents
        self._dynamic_ub = dynamic_ub
        self._assemble = assemble
        self._parts: Parts | None = None
        self._cores: dict[int, Core] = {}
        # The slots whose blocks have begun or ended since the observers were last notified.
        self._begun: list[int] = []
        self._ended: list[int] = []
        self._running: dict[int, Operation] = {}  # by slot
        # For each block's finished calls: the operation's number, and the race check's time.
        self._finished: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self._merged_views: dict[frozenset[UbView], UbView] = {}

    def begin(self, core: Core) -> None:
        self._cores[core.slot] = core
        self._begun.append(core.slot)

    def end(self, core: Core) -> None:
        del self._cores[core.slot]
        if core.slot in self._begun:
            self._begun.remove(core.slot)
        else:
            self._ended.append(core.slot)

    def notify_block_changes(self) -> None:
        """Notifies the observers of the blocks that have ended and begun."""
        if self._parts:
            blocks = [self._cores[slot].block for slot in self._begun]
            self._parts.calls.replace_blocks(self._ended, self._begun, blocks)
            self._ended = []
            self._begun = []

    @property
    def has_waited(self) -> bool:
        return bool(self._parts and self._parts.calls.has_waited)

    def start(self, calls: list[tuple[Core, ThreadRequest]]) -> None:
        """Starts the threads of cores that are all at one call, and runs them until they wait."""
        site = calls[0][1].site
        region = self._program.calls[site]
        cores = [core for core, _ in calls]
        for core in cores:
            self._require_room(core)
        if self._parts is None:
            self._parts = self._assemble(max(core.ub_bytes for core in cores))
            if self._program.polls_ub:
                self._parts.footprints.on_fence = self._split_at_fence
        self.notify_block_changes()
        operation = self._launch.operation(VECTOR, region.name, region.where, ThreadCallCost(site))
        for core in cores:
            self._issue(core, operation)
            core.has_threads = True
        if any(map(_remote_clock, cores)):
            self._acquire_remote_calls(cores)
        inherited = self._program.inherited[region]
        by_core = [self._merge_aliases(inherited, call.values) for _, call in calls]
        by_operand = dict(zip(inherited, zip(*by_core)))
        slots = [core.slot for core in cores]
        sizes = [call.sizes for _, call in calls]
        self._parts.calls.start(region, slots, sizes, by_operand)
        self._run()

    def resume(self) -> bool:
        if not self._running:
            return False
        for slot, operation in list(self._running.items()):
            # Threads that Scalar has signalled go on as a new operation, with the current clock.
            if self._cores[slot].has_signalled:
                self._issue(self._cores[slot], operation)
        return self._run()

    def report_deadlock(self, unstarted: int) -> None:
        if self._parts and self._running:
            self._parts.calls.report_deadlock(unstarted)

    def _require_room(self, core: Core) -> None:
        """Threads need some of UB as their data cache."""
        limit = self._launch.chip.simt_ub_kib * 1024
        if core.ub_bytes > limit:
            raise CapacityError.of_ub(core.ub_bytes, limit, core.where)
        needed = core.ub_bytes - self._launch.static_bytes
        if 0 < self._dynamic_ub < needed:
            message = f"the kernel's tensors take {needed:,} B of UB and its launch asks for "
            message += f"{self._dynamic_ub:,}, so the rest may be the threads' data cache"
            self._launch.warn("launch", message, core.where)

    def _issue(self, core: Core, operation: Operation) -> None:
        core.pipes.issue(operation)
        core.pipes.trace.thread_work.append(0)
        core.epoch += 1
        core.has_signalled = False
        self._running[core.slot] = operation

    def _merge_aliases(self, inherited: list[nodes.Operand], values: tuple[Any, ...]) -> list[Any]:
        """Returns the values, with pointers into overlapping buffers rebased to one wider buffer.

        The race check knows a byte by its buffer, so it would miss a race between two of them.
        """
        find = self._launch.memory.find
        buffers = [find(v) if e.type is POINTER else None for e, v in zip(inherited, values)]
        views = {each for each in buffers if isinstance(each, UbView) and not each.is_stack}
        rebased = list(values)
        for group in _overlapping_groups(views):
            merged = self._merged_view(group)
            for index, view in enumerate(buffers):
                if view and view in group:
                    rebased[index] += (merged.base - merged.address) - (view.base - view.address)
        return rebased

    def _merged_view(self, group: frozenset[UbView]) -> UbView:
        if group not in self._merged_views:
            launch = self._launch
            low = min(each.address for each in group)
            high = max(each.address + each.size for each in group)
            name = " or ".join(sorted({each.name for each in group}))
            holds = ArrayOf(UINT8, high - low)
            self._merged_views[group] = launch.ub.view(name, low, holds, launch.tensors)
        return self._merged_views[group]

    def _acquire_remote_calls(self, cores: list[Core]) -> None:
        """Gives the race check the earlier calls of all blocks that happen before these cores'."""
        assert self._parts
        by_clock = {number: self._horizon(number) for number in set(map(_remote_clock, cores))}
        horizons = {core.slot: by_clock[_remote_clock(core)] for core in cores}
        # After a barrier of all cores, no earlier access can race with a later one.
        clocks_in_use = set(map(_remote_clock, self._cores.values()))
        times = horizons[cores[0].slot]
        is_total = (
            len(clocks_in_use) == 1
            and len(self._running) == len(cores)
            and self._launch.blocks_started == self._launch.blocks
            and all(times[block] == calls[-1][1] for block, calls in self._finished.items())
        )
        self._parts.set_horizons(horizons, is_total)

    def _horizon(self, clock_number: int) -> Array:
        """Returns, for each block, the race check's time of the last call that a clock covers."""
        clock = self._launch.others.clocks[clock_number]
        times = np.zeros(self._launch.blocks, np.int64)
        for block, calls in self._finished.items():
            covered = (time for number, time in reversed(calls) if number <= clock[block, VECTOR])
            times[block] = next(covered, 0)
        return times

    def _run(self) -> bool:
        """Runs the threads until they end or wait. Returns whether any made progress."""
        assert self._parts
        has_moved = self._parts.calls.run()
        self._check_footprints()
        busy = self._parts.calls.busy()
        now = self._parts.now()
        for slot in [slot for slot in self._running if not busy[slot]]:
            del self._running[slot]
            core = self._cores[slot]
            core.has_threads = False
            self._finished[core.block].append((core.pipes.issued[VECTOR], now))
        return has_moved

    def _split_at_fence(self, mask: Mask) -> None:
        """Starts a new operation, so that Scalar can acquire just what came before the fence."""
        self._check_footprints()
        for slot in np.flatnonzero(mask.threads_per_slot).tolist():
            self._issue(self._cores[slot], self._running[slot])

    def _check_footprints(self) -> None:
        """Checks and records what the threads have touched since the last time."""
        assert self._parts
        observer = self._parts.footprints
        slots = sorted(self._running)
        for slot in slots:
            self._cores[slot].pipes.trace.thread_work[-1] += observer.work
            self._cores[slot].close_windows()
        observer.work = 0
        for (view, is_write), marks in observer.marks.items():
            if marks.first_line is None:
                continue
            low = max(marks.low, 0)
            high = min(marks.high, view.size)
            touched = marks.flags.reshape(-1, view.pitch)[:, low:high]
            for slot, footprint in zip(slots, footprints(touched[slots], view.address + low)):
                if footprint:
                    self._check_in_ub(slot, view, is_write, footprint, marks.first_line)
            touched[slots] = False
            marks.low = view.size
            marks.high = 0
            marks.first_line = None
        for (buffer, kind, where), runs in observer.runs.items():
            self._log_in_gm(buffer, kind, where, *runs.merged())
        observer.runs.clear()

    def _check_in_ub(
        self, slot: int, view: UbView, is_write: bool, footprint: Any, where: Position
    ) -> None:
        core = self._cores[slot]
        operation = self._running[slot]
        access = PipeAccess(operation, core.pipes.issued[VECTOR], is_write, footprint, where)
        scalar_line = core.where
        core.where = operation.where  # a fault points at the call
        with core.noting_block():
            core.check_pipe_access(view, access)
        core.where = scalar_line

    def _log_in_gm(
        self, buffer: Buffer, kind: EntryKind, where: Position, starts: Array, stops: Array
    ) -> None:
        pitch = _slot_pitch(buffer)
        slots, starts = np.divmod(starts, pitch)
        stops = stops - slots * pitch
        edges = np.searchsorted(slots, np.arange(self._launch.slots + 1)).tolist()
        for slot, operation in self._running.items():
            part = slice(edges[slot], edges[slot + 1])
            if part.start < part.stop:
                core = self._cores[slot]
                site = EntrySite(operation.where, origin=where)
                number = core.pipes.issued[VECTOR]
                start = core.start_of_newest(VECTOR)
                entry = EntryHeader(buffer, kind, site, core.block, VECTOR, number, start)
                self._launch.log.add_runs(entry, starts[part], stops[part])


def _remote_clock(core: Core) -> int:
    """Returns the number of the cross-core clock that the core's Vector pipe has acquired."""
    return core.pipes.clocks[VECTOR][REMOTE]


def _overlapping_groups(views: set[UbView]) -> list[frozenset[UbView]]:
    groups: list[list[UbView]] = []
    end = 0
    for view in sorted(views, key=lambda each: each.address):
        if not groups or view.address >= end:
            groups.append([])
        groups[-1].append(view)
        end = max(end, view.address + view.size)
    return [frozenset(group) for group in groups if len(group) > 1]
