"""A core while it runs one block, and what all the cores of a launch share."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, TypeVar

from histostory.chips.chip import Chip
from histostory.core.gm_log import EntryKind, GmLog, Start
from histostory.core.hazards import Hazards, PipeAccess
from histostory.core.pipes import PIPE_NAMES, SCALAR, Operation, OtherCores, Pipes, ordering_remedy
from histostory.core.spans import BLOCK, Loop, Span, first_common_byte
from histostory.core.ub import CoreMemory, UbView
from histostory.errors import KernelError, KernelWarning, Position
from histostory.ir.opcodes import Space
from histostory.ir.types import GARBAGE, Array, dimensions
from histostory.simt.memory import Buffer, Memory, unwritten_gm
from histostory.simt.referee import Referee

GmWatcher = Callable[[Buffer, range, str, int, Position], None]
# A range that Scalar may access without checks (see scalar.py): its first pointer, its end, the end
# of the prefix that is known to be defined, its elements, and their bytes' defined flags.
Window = tuple[int, int, int, Any, Any]
CLOSED: Window = 0, 0, 0, None, None
UNSET = -1 << 62  # the pointer of a tensor that was never given a buffer
_UNSET_MARGIN = 1 << 40  # a pointer this close to it is UNSET plus an offset
# The causes of undefined lanes are numbered from here, and fit in a byte: see vector/undefined.py.
FIRST_OVERRUN = 128
_LAST_CAUSE = 255
_MOST_PLANS = 4096
_Plan = TypeVar("_Plan")
_SPARE_KIB = 8  # UB beyond what a TPipe hands out, which tensors at an address may use
_VERBS = {EntryKind.READ: "read", EntryKind.WRITE: "write", EntryKind.ATOMIC: "atomic add"}


class CoreOptions(NamedTuple):
    checks: bool
    automatic_flags: bool  # whether the compiler orders Scalar's use of tensors with the pipes
    cleans_cache: bool = True  # whether the compiler writes Scalar's cache back at the kernel's end
    is_python: bool = False  # whether it is an `aicore` kernel


class CoreBarrier:
    """One use of a cross-core barrier, such as a SyncAll."""

    def __init__(self, clock: Array) -> None:
        self.arrived: set[int] = set()  # blocks
        self.clock = clock  # the join of the clocks that they released
        self.clock_number = 0  # its number in `OtherCores`, once all have arrived


class LaunchState:
    """What all the cores of a launch share."""

    def __init__(
        self,
        blocks: int,
        chip: Chip,
        memory: Memory,
        rules: CoreOptions,
        warnings: list[KernelWarning],
        watchers: Sequence[GmWatcher] = (),
    ) -> None:
        self.blocks = blocks
        self.slots = min(blocks, chip.cores)
        self.chip = chip
        self.memory = memory
        self.rules = rules
        self.watchers = watchers
        self.debugger: Any = None  # a `Watcher` of checks/provenance.py
        # Notifies the threads' race check that a slot's Scalar polls a flag in UB, or writes one.
        self.relay: Callable[[int, Buffer, int, bool], None] | None = None
        self.ub = CoreMemory(memory, self.slots, (chip.aicore_ub_kib + _SPARE_KIB) * 1024)
        self.stack = CoreMemory(memory, self.slots, 0, is_stack=True)  # for C++, sized later
        # Static analysis cannot tell the tensors' buffers apart, so this one stands for them all.
        self.tensors = Buffer("UB", Space.UB, memory.null_buffer.holds, memory.null_buffer.data)
        self.static_bytes = 0  # the UB that the kernel's static arrays take
        self.tensors_end = self.ub.size  # where a tensor at an address is cut off
        self.log = GmLog()
        self.others = OtherCores(blocks)
        self.core_barriers: dict[Hashable, CoreBarrier] = {}
        # For each word of GM that may be a flag, the number of the clock that its readers acquire.
        # It is None if the kernel reads no flag in GM.
        self.signals: dict[tuple[Buffer, int], int] | None = None
        self.blocks_started = 0
        self.changes = 0  # counts the writes that may end a spin-wait
        self.read_bytes = self.written_bytes = 0
        # The cause and the address of each vector read that goes beyond its buffer.
        self.overruns: dict[tuple[Position, UbView], tuple[int, int]] = {}
        # The cause that each reduction of undefined lanes gives its result.
        self.undefined_reductions: dict[tuple[Position, str], int] = {}
        self.warnings = warnings
        self.referee = Referee(warnings, rules.checks)
        self._warned: set[KernelWarning] = set()
        # A cache for all cores, of the checked operands of a call with certain arguments.
        self.plans: dict[Hashable, Any] = {}
        self._operations: dict[Operation, Operation] = {}

    def warn(self, kind: str, message: str, where: Position) -> None:
        warning = KernelWarning(kind, message, where)
        if warning not in self._warned:
            self._warned.add(warning)
            self.warnings.append(warning)

    def cache_plan(self, key: Hashable, plan: _Plan) -> _Plan:
        if len(self.plans) >= _MOST_PLANS:
            self.plans.clear()
        self.plans[key] = plan
        return plan

    def operation(self, pipe: int, name: str, where: Position, cost: Hashable) -> Operation:
        """Returns an interned operation, so that a long trace takes little memory."""
        operation = Operation(pipe, name, where, cost)
        return self._operations.setdefault(operation, operation)


class UbRegion(NamedTuple):
    """Some bytes of a buffer in UB. The span's addresses count from the start of UB."""

    view: UbView
    span: Any  # a `Span`, or for a vector instruction any `Footprint`


@dataclass(slots=True)
class Ownership:
    """The pipes that a queue's buffer passes between, and whether the kernel has given it up."""

    producer: int
    consumer: int
    freed_at: Position | None = None
    enqueued_at: Position | None = None


class Core:
    """One block's state on its core, with the checks that all its accesses share."""

    def __init__(self, launch: LaunchState, block: int, slot: int, where: Position) -> None:
        self.launch = launch
        self.block = block
        self.slot = slot
        self.where = where  # the line that Scalar is at
        self.pipes = Pipes(launch.others)
        ub = launch.ub
        self.data = ub.row(ub.data, slot)
        self.written = ub.row(ub.written, slot)
        self._row_start = slot * ub.size  # of this core's UB, in the arrays of all cores
        self.hazards = Hazards(ub.size) if launch.rules.checks else None
        self.ub_bytes = launch.static_bytes  # the peak
        self.ownerships: dict[Hashable, Ownership] = {}  # by a view's key
        self.has_threads = False  # whether threads that it has started have yet to end
        self.has_signalled = False  # whether Scalar has written a flag for those threads
        self.epoch = 0  # advances with each operation that it issues, and each cross-core release
        # The ranges that Scalar may access without checks, and which of them are open in UB.
        self.windows: list[Window] = []
        self.open_windows: list[int] = []

    def fail(self, kind: str, summary: str, remedy: str = "", *others: object) -> NoReturn:
        raise KernelError(kind, summary, self.where, [str(each) for each in others if each], remedy)

    @contextmanager
    def noting_block(self) -> Iterator[None]:
        """Adds the block to the notes of a fault that arises outside its Scalar code."""
        try:
            yield
        except KernelError as error:
            self.note_block(error)
            raise

    def note_block(self, error: KernelError) -> None:
        """Names this block in a fault's first note.

        A fault from the referee's second run already names its own block, which may be another.
        """
        if not (error.notes and re.fullmatch(r"  in block \d+", error.notes[0])):
            error.notes.insert(0, f"  in block {self.block}")

    def warn(self, message: str, where: Position | None = None) -> None:
        self.launch.warn("pipeline", message, where or self.where)

    def require_within(self, name: str, value: int, most: int, least: int = 0) -> None:
        if not least <= value <= most:
            self.fail("bounds", f"{name} is {value:,}, and must be from {least:,} to {most:,}")

    def close_windows(self) -> None:
        while self.open_windows:
            self.windows[self.open_windows.pop()] = CLOSED

    # From pointers to bytes

    def view_at(self, pointer: int, verb: str) -> UbView:
        """Returns the buffer in UB that a pointer belongs to, or raises a fault."""
        view = self.launch.memory.find(pointer)
        if type(view) is UbView and not view.is_stack:
            return view
        if 0 <= pointer < self.launch.ub.size:
            return self.launch.ub.whole
        self.require_set(pointer)
        place = f"points to `{view.name}`" if view.name else "is a wild pointer"
        self.fail("bounds", f"{verb} needs an operand in UB, and this one {place}")

    def require_set(self, pointer: int) -> None:
        if abs(pointer - UNSET) < _UNSET_MARGIN:
            remedy = "give it one first, with AllocTensor, Get or SetGlobalBuffer"
            self.fail("uninitialized", "a tensor is used that has no buffer", remedy)

    def locate_in_ub(
        self,
        verb: str,
        pointer: int,
        length: int,
        loops: tuple[Loop, ...] = (),
        alignment: int = BLOCK,
    ) -> UbRegion:
        """Resolves a pointer into UB, and checks the access. `verb` names it, as in "a copy"."""
        view = self.view_at(pointer, verb)
        offset = pointer - view.base
        span = Span(view.address + offset, length, loops)
        if loops:
            span = span.merged()
        if offset < 0 or span.stop > view.end:
            self.fail_outside(verb, view, offset, span.stop - span.start)
        if span.start % alignment:
            summary = f"{verb} at {element_at(view, span.start)} is not aligned to {alignment} B"
            self.fail("bounds", summary, f"start it at a multiple of {alignment} B")
        return UbRegion(view, span)

    def locate_in_gm(
        self, verb: str, pointer: int, length: int, loops: tuple[Loop, ...] = ()
    ) -> tuple[Buffer, Span]:
        """Resolves a pointer into GM, and checks the bounds of the access."""
        buffer = self.launch.memory.find(pointer)
        span = Span(pointer - buffer.base, length, loops)
        if loops:
            span = span.merged()
        if buffer.space is not Space.GM and buffer.base:
            self.fail("bounds", f"{verb} needs an operand in GM, and `{buffer.name}` is not there")
        if not buffer.base:
            self.require_set(pointer)
            self.fail("bounds", f"{verb} through a null or wild pointer", "test the pointer first")
        # The runtime rounds an allocation up, and a copy may rely on that. So `data` is the limit.
        if span.start < 0 or span.stop > len(buffer.data):
            self.fail_outside(verb, buffer, span.start, span.stop - span.start)
        return buffer, span

    def fail_outside(self, verb: str, buffer: Buffer, offset: int, size: int) -> NoReturn:
        element = dimensions(buffer.holds)[1]
        summary = f"{verb} of {size:,} B at byte {offset:,} of `{buffer.name}`, "
        summary += f"which has {buffer.size:,} B"
        if element.size > 1 and not offset % element.size and not size % element.size:
            first = offset // element.size
            last = (offset + size) // element.size - 1
            length = buffer.size // element.size
            summary += f": index {first if offset < 0 else last} is outside 0 to {length - 1}"
        self.fail("bounds", summary, "check the offset and the length")

    # Defined and undefined bytes

    def first_undefined(self, span: Span) -> int | None:
        """Returns the address of the span's first undefined byte, if it has one."""
        if not span.loops:
            start = self._row_start + span.start
            index = self.launch.ub.flags.find(0, start, start + span.length)
            return None if index < 0 else index - self._row_start
        written = span.of(self.written)
        if written.all():
            return None
        row, byte = divmod(int(written.argmin()), span.length)
        return int(span.runs()[0][row]) + byte

    def overrun_cause(self, view: UbView, address: int) -> int:
        """Records a vector read beyond a buffer, and returns the cause that its lanes carry."""
        overruns = self.launch.overruns
        key = (self.where, view)
        number = overruns[key][0] if key in overruns else self._next_cause
        if number > _LAST_CAUSE:
            return GARBAGE
        overruns[key] = number, address
        return number

    def undefined_reduction_cause(self, reduction: str) -> int:
        """Records a reduction of an undefined lane, and returns the cause of its result."""
        key = self.where, reduction
        number = self.launch.undefined_reductions.setdefault(key, self._next_cause)
        return GARBAGE if number > _LAST_CAUSE else number

    @property
    def _next_cause(self) -> int:
        return FIRST_OVERRUN + len(self.launch.overruns) + len(self.launch.undefined_reductions)

    def fail_if_cause_is_known(self, cause: int, consequence: str) -> None:
        """Raises a fault at the overrun or the reduction that a cause stands for, if any does."""
        for (where, name), number in self.launch.undefined_reductions.items():
            if number == cause:
                summary = f"a lane with no defined value reaches the reduction {name}, "
                summary += f"whose result {consequence}"
                remedy = "mask the lanes beyond the data off, or give them a value first"
                self._fail_at_origin("uninitialized", summary, where, remedy)
        for (where, view), (number, address) in self.launch.overruns.items():
            if number == cause:
                summary = f"a vector instruction reads {element_at(view, address)} at byte "
                summary += f"{address - view.address:,} of a buffer of {view.size:,} B, "
                summary += f"and that lane {consequence}"
                remedy = "check the count, or mask the lanes beyond the data off"
                self._fail_at_origin("bounds", summary, where, remedy)

    def _fail_at_origin(self, kind: str, summary: str, origin: Position, remedy: str) -> NoReturn:
        notes = [str(self.where)] if origin != self.where else []
        raise KernelError(kind, summary, origin, notes, remedy)

    def fail_undefined(self, verb: str, view: UbView, address: int) -> NoReturn:
        raise self.undefined_error(verb, view, address, self.where)

    def undefined_error(
        self, verb: str, view: UbView, address: int, where: Position
    ) -> KernelError:
        """Returns the fault for a use of an undefined byte, with the buffer's last writes as notes.

        Those show whether a write fell short of the byte, or wrote it from undefined operands.
        """
        self.fail_if_cause_is_known(int(self.data[address]), f"reaches {verb}")
        notes = []
        remedy = "UB starts undefined, not zeroed: write it first"
        writes = self.hazards.last_writes(Span(view.address, view.size)) if self.hazards else []
        for write in writes:
            low = max(write.footprint.start - view.address, 0)
            high = write.footprint.stop - view.address
            note = f"  this {write.operation.name} wrote its bytes {low:,} up to {high:,}"
            if first_common_byte(write.footprint, Span(address, 1)) is None:
                remedy = "check the length of what was meant to write it, or use only that much"
            else:
                note += ", and this one with no defined value"
                remedy = "check the operands there, or leave these elements out"
            notes += [str(write.operation.where), note]
        summary = f"{verb} of {element_at(view, address)}, which has no defined value"
        return KernelError("uninitialized", summary, where, notes, remedy)

    # Work for the pipes

    def issue(
        self,
        pipe: int,
        name: str,
        cost: Hashable,
        reads: Iterable[UbRegion] = (),
        writes: Iterable[UbRegion] = (),
    ) -> int:
        """Makes an operation at the current line, and issues it as `start` does."""
        return self.start(self.launch.operation(pipe, name, self.where, cost), reads, writes)

    def start(
        self, operation: Operation, reads: Iterable[UbRegion] = (), writes: Iterable[UbRegion] = ()
    ) -> int:
        """Issues an operation and checks its operands. Returns its number on its pipe."""
        number = self.pipes.issue(operation)
        self.epoch += 1
        if self.open_windows:
            self.close_windows()
        for view, span in reads:
            self.check_pipe_access(view, PipeAccess(operation, number, False, span))
        for view, span in writes:
            self.check_pipe_access(view, PipeAccess(operation, number, True, span))
        return number

    def check_pipe_access(self, view: UbView, access: PipeAccess) -> None:
        """Checks and records an access by the newest operation of a pipe."""
        operation, _, is_write, footprint, inner_line = access
        pipe, name, where, cost = operation
        # A cost with a `site` is a call of threads, whose writes the debugger observes directly.
        if is_write and self.launch.debugger and not hasattr(cost, "site"):
            is_done = inner_line is not None
            line = inner_line or where
            self.launch.debugger.write_in_ub(self, view, footprint, name, line, is_done)
        if self.hazards is None:
            return
        self.require_held(view, is_write)
        clock = self.pipes.clocks[pipe]
        for earlier, byte in self.hazards.conflicts(pipe, clock, footprint, is_write):
            self.fail_hazard(view, pipe, is_write, earlier, byte, inner_line)
        self.hazards.record(access)

    def require_held(self, view: UbView, is_write: bool) -> None:
        """A queue's buffer must not be used once it is freed, or written while it is enqueued."""
        ownership = self.ownerships.get(view.key)
        if ownership is None:
            return
        if ownership.freed_at:
            summary = f"`{view.name}` is used after it was freed"
            remedy = "free it after its last use, or alloc again"
            self.fail("pipeline", summary, remedy, ownership.freed_at)
        if ownership.enqueued_at and is_write:
            summary = f"`{view.name}` is written while it is enqueued"
            remedy = "write it before enqueue, or after dequeue"
            self.fail("pipeline", summary, remedy, ownership.enqueued_at)

    def fail_hazard(
        self,
        view: UbView,
        pipe: int,
        is_write: bool,
        earlier: PipeAccess,
        byte: int,
        inner_line: Position | None = None,
    ) -> NoReturn:
        other = earlier.operation
        summary = f"a {_verb(is_write)} of {element_at(view, byte)} on {PIPE_NAMES[pipe]} does not "
        summary += f"wait for the {_verb(earlier.is_write)} of it by {other.name} on "
        summary += PIPE_NAMES[other.pipe]
        has_barrier = not self.launch.rules.is_python
        remedy = f"between the two, {ordering_remedy(other.pipe, pipe, has_barrier)}"
        if ownership := self.ownerships.get(view.key):
            ends = ownership.producer, ownership.consumer
            if {pipe, other.pipe} == set(ends) and other.pipe == ownership.producer:
                remedy += "; or enqueue it after the one, and dequeue it before the other"
            elif pipe not in ends or other.pipe not in ends:
                remedy += f"; its queue orders only {' with '.join(PIPE_NAMES[n] for n in ends)}"
        note = f"  at {inner_line}" if inner_line else None
        other_note = f"  at {earlier.inner_line}" if earlier.inner_line else None
        self.fail("pipeline", summary, remedy, note, other.where, other_note)

    # GM

    def start_of_newest(self, pipe: int) -> Start:
        return Start(self.pipes.issued[SCALAR], self.pipes.clock_before_newest(pipe))

    def log_copy(
        self,
        buffer: Buffer,
        span: Span,
        kind: EntryKind,
        pipe: int,
        start: Start | None = None,
        value: int = 0,
    ) -> None:
        """Logs what the pipe's newest copy does to GM. For `value`, see `Entries`."""
        issued = self.pipes.issued
        before = start or (issued[SCALAR], self.pipes.clocks[pipe])
        header = buffer, kind, self.where, self.block, pipe, issued[pipe], before, value
        self.launch.log.add(header, span)
        self.count_gm_access(buffer, span, kind)

    def count_gm_access(self, buffer: Buffer, span: Span, kind: EntryKind) -> None:
        """Counts the bytes, marks those that it writes as defined, and notifies the watchers."""
        launch = self.launch
        size = span.length * span.rows if span.loops else span.length
        if kind is EntryKind.READ:
            launch.read_bytes += size
        else:
            launch.written_bytes += size
            if buffer.written is not None:
                self._mark_written(buffer, span, kind)
        for watcher in launch.watchers:
            for start in span.runs()[0].tolist():
                part = range(start, start + span.length)
                watcher(buffer, part, _VERBS[kind], self.block, self.where)

    def _mark_written(self, buffer: Buffer, span: Span, kind: EntryKind) -> None:
        assert buffer.written is not None
        flags = span.of(buffer.written)
        if kind is EntryKind.ATOMIC and not flags.all():
            row, byte = divmod(int(flags.argmin()), span.length)
            raise unwritten_gm("atomic", buffer, self.where, int(span.runs()[0][row]) + byte)
        flags[...] = True


def element_at(view: UbView, address: int) -> str:
    """Names the element at an address for a message, as in "tile[3]"."""
    return view.part_at(address - view.address, 1)


def _verb(is_write: bool) -> str:
    return "write" if is_write else "read"
