"""A core while it runs one block, and what all the cores of a launch share."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, TypeVar

from histostory.chips.chip import Chip
from histostory.core.gm_log import EntryKind, GmLog, Start
from histostory.core.hazards import Hazards, PipeAccess
from histostory.core.pipes import PIPE_NAMES, SCALAR, Operation, OtherCores, Pipes, waiting_for
from histostory.core.spans import BLOCK, Loop, Span, first_common_byte
from histostory.core.ub import CoreMemory, UbView
from histostory.errors import KernelError, KernelWarning, Position
from histostory.ir.opcodes import Space
from histostory.ir.types import GARBAGE, Array, dimensions
from histostory.simt.memory import Buffer, Memory, unwritten_gm
from histostory.simt.referee import Referee

GmWatcher = Callable[[Buffer, range, str, int, Position], None]
# The first pointer, the end, and the end of the part that is known to be defined. Then the elements
# there, and their flags of being defined.
Window = tuple[int, int, int, Any, Any]
CLOSED: Window = 0, 0, 0, None, None
UNSET = -1 << 62  # the pointer of a tensor that was never given a buffer
FIRST_OVERRUN = 128  # see vector/undefined.py
_MOST_PLANS = 4096
_Plan = TypeVar("_Plan")
_SPARE_KIB = 8  # of UB beyond what a TPipe hands out. Tensors at an address may use it
_VERBS = {EntryKind.READ: "read", EntryKind.WRITE: "write", EntryKind.ATOMIC: "atomic add"}


class CoreOptions(NamedTuple):
    checks: bool
    automatic_flags: bool  # whether the compiler orders Scalar's use of tensors with the pipes
    cleans_cache: bool = True  # whether the compiler writes Scalar's cache back at the kernel's end
    is_python: bool = False


class CoreBarrier:
    """Of cores, as at a SyncAll."""

    def __init__(self, clock: Array) -> None:
        self.arrived: set[int] = set()
        self.clock = clock  # all that they knew when they came
        self.number = 0  # of that clock, once it is final


class LaunchState:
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
        # Tells the threads' race check that a slot's Scalar tests a flag in UB, or writes one.
        self.relay: Callable[[int, Buffer, int, bool], None] | None = None
        self.ub = CoreMemory(memory, self.slots, (chip.aicore_ub_kib + _SPARE_KIB) * 1024)
        self.stack = CoreMemory(memory, self.slots, 0, is_stack=True)  # for C++, sized later
        # It stands for every tensor's buffer, where the code does not tell which one is meant.
        self.tensors = Buffer("UB", Space.UB, memory.null_buffer.holds, memory.null_buffer.data)
        self.static_bytes = 0  # of UB, for the kernel's own arrays
        self.tensors_end = self.ub.size  # where a tensor at an address is cut off
        self.log = GmLog()
        self.others = OtherCores(blocks)
        self.meetings: dict[Hashable, CoreBarrier] = {}
        # For each word of GM that may be a flag, what its readers learn. None if nobody reads one.
        self.signals: dict[tuple[Buffer, int], int] | None = None
        self.started = 0  # blocks
        self.changes = 0  # counts the writes that may end another's waiting
        self.read_bytes = self.written_bytes = 0
        self.overruns: dict[
            tuple[Position, UbView], tuple[int, int]
        ] = {}  # a number, and an address
        self.spoilt: dict[tuple[Position, str], int] = {}  # reductions of undefined lanes, numbered
        self.warnings = warnings
        self.referee = Referee(warnings, rules.checks)
        self._warned: set[KernelWarning] = set()
        # What has been settled about a call with certain arguments, for all the cores.
        self.plans: dict[Hashable, Any] = {}
        self._operations: dict[Operation, Operation] = {}

    def warn(self, kind: str, message: str, where: Position) -> None:
        if (warning := KernelWarning(kind, message, where)) not in self._warned:
            self._warned.add(warning)
            self.warnings.append(warning)

    def remember(self, key: Hashable, plan: _Plan) -> _Plan:
        if len(self.plans) >= _MOST_PLANS:
            self.plans.clear()
        self.plans[key] = plan
        return plan

    def operation(self, pipe: int, name: str, where: Position, cost: Hashable) -> Operation:
        """Equal ones are one object, so that a long trace takes little room."""
        operation = Operation(pipe, name, where, cost)
        return self._operations.setdefault(operation, operation)


class Operand(NamedTuple):
    """Some bytes of a buffer in UB. The footprint counts from the start of UB."""

    view: UbView
    span: Any  # a `Span`, unless a vector instruction touches them


@dataclass(slots=True)
class Tenure:
    """What a queue has to say about one of its buffers."""

    producer: int
    consumer: int
    freed: Position | None = None
    enqueued: Position | None = None


class Core:
    def __init__(self, launch: LaunchState, block: int, slot: int, where: Position) -> None:
        self.launch = launch
        self.block = block
        self.slot = slot
        self.where = where  # the line that Scalar is at
        self.pipes = Pipes(launch.others)
        ub = launch.ub
        self.data = ub.row(ub.data, slot)
        self.written = ub.row(ub.written, slot)
        self._first_flag = slot * ub.size
        self.hazards = Hazards(ub.size) if launch.rules.checks else None
        self.ub_bytes = launch.static_bytes  # the most that it has had in use
        self.tenures: dict[Hashable, Tenure] = {}  # by a view's key
        self.is_calling = False  # whether threads that it has started are still waiting
        self.has_signalled = False  # to those threads
        self.epoch = 0  # counts what it has issued or released
        # The ranges of UB that Scalar has found safe. See scalar.py.
        self.windows: list[Window] = []
        self.open_windows: list[int] = []

    def fail(self, kind: str, summary: str, remedy: str = "", *others: object) -> NoReturn:
        raise KernelError(kind, summary, self.where, [str(each) for each in others if each], remedy)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """For a fault that arises while its Scalar unit is not running."""
        try:
            yield
        except KernelError as error:
            error.notes.insert(0, f"  in block {self.block}")
            raise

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
        view = self.launch.memory.find(pointer)
        if type(view) is UbView and not view.is_stack:
            return view
        if 0 <= pointer < self.launch.ub.size:
            return self.launch.ub.whole
        self.require_set(pointer)
        place = f"points to `{view.name}`" if view.name else "is a wild pointer"
        self.fail("bounds", f"{verb} needs an operand in UB, and this one {place}")

    def require_set(self, pointer: int) -> None:
        if abs(pointer - UNSET) < 1 << 40:
            remedy = "give it one first, with AllocTensor, Get or SetGlobalBuffer"
            self.fail("uninitialized", "a tensor is used that has no buffer", remedy)

    def in_ub(
        self,
        verb: str,
        pointer: int,
        length: int,
        loops: tuple[Loop, ...] = (),
        alignment: int = BLOCK,
    ) -> Operand:
        """`verb` says what is done there, as in "a copy"."""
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
        return Operand(view, span)

    def in_gm(
        self, verb: str, pointer: int, length: int, loops: tuple[Loop, ...] = ()
    ) -> tuple[Buffer, Span]:
        buffer = self.launch.memory.find(pointer)
        span = Span(pointer - buffer.base, length, loops)
        if loops:
            span = span.merged()
        if buffer.space is not Space.GM and buffer.base:
            self.fail("bounds", f"{verb} needs an operand in GM, and `{buffer.name}` is not there")
        if not buffer.base:
            self.require_set(pointer)
            self.fail("bounds", f"{verb} through a null or wild pointer", "test the pointer first")
        # The runtime rounds an allocation up, and a copy may rely on that.
        if span.start < 0 or span.stop > len(buffer.data):
            self.fail_outside(verb, buffer, span.start, span.stop - span.start)
        return buffer, span

    def fail_outside(self, verb: str, buffer: Buffer, offset: int, size: int) -> NoReturn:
        element = dimensions(buffer.holds)[1]
        summary = f"{verb} of {size:,} B at byte {offset:,} of `{buffer.name}`, "
        summary += f"which has {buffer.size:,} B"
        if element.size > 1 and not offset % element.size and not size % element.size:
            last = (offset + size) // element.size - 1
            length = buffer.size // element.size
            summary += f": index {offset // element.size if offset < 0 else last} is outside "
            summary += f"0 to {length - 1}"
        self.fail("bounds", summary, "check the offset and the length")

    # Defined and undefined bytes

    def first_undefined(self, span: Span) -> int | None:
        if not span.loops:
            start = self._first_flag + span.start
            found = self.launch.ub.flags.find(0, start, start + span.length)
            return None if found < 0 else found - self._first_flag
        written = span.of(self.written)
        if written.all():
            return None
        row, byte = divmod(int(written.argmin()), span.length)
        return int(span.runs()[0][row]) + byte

    def overrun(self, view: UbView, address: int) -> int:
        """A vector instruction reads beyond a buffer. Returns the cause that those lanes carry."""
        overruns = self.launch.overruns
        key = (self.where, view)
        number = overruns[key][0] if key in overruns else self._next_cause
        if number > 255:
            return GARBAGE
        overruns[key] = number, address
        return number

    def spoilt(self, reduction: str) -> int:
        """A reduction takes in an undefined lane. Returns the cause that its result carries."""
        number = self.launch.spoilt.setdefault((self.where, reduction), self._next_cause)
        return GARBAGE if number > 255 else number

    @property
    def _next_cause(self) -> int:
        return FIRST_OVERRUN + len(self.launch.overruns) + len(self.launch.spoilt)

    def require_no_overrun(self, cause: int, consequence: str) -> None:
        for (where, name), number in self.launch.spoilt.items():
            if number == cause:
                summary = f"a lane with no defined value reaches the reduction {name}, "
                summary += f"whose result {consequence}"
                remedy = "mask the lanes beyond the data off, or give them a value first"
                notes = [str(self.where)] * (where != self.where)
                raise KernelError("uninitialized", summary, where, notes, remedy)
        for (where, view), (number, address) in self.launch.overruns.items():
            if number == cause:
                summary = f"a vector instruction reads {element_at(view, address)} at byte "
                summary += f"{address - view.address:,} of a buffer of {view.size:,} B, "
                summary += f"and that lane {consequence}"
                notes = [str(self.where)] * (where != self.where)
                raise KernelError(
                    "bounds",
                    summary,
                    where,
                    notes,
                    "check the count, or mask the lanes beyond the data off",
                )

    def fail_undefined(self, verb: str, view: UbView, address: int) -> NoReturn:
        raise self.undefined(verb, view, address, self.where)

    def undefined(self, verb: str, view: UbView, address: int, where: Position) -> KernelError:
        """The buffer's last writes show a copy that fell short, or a result made of garbage."""
        self.require_no_overrun(int(self.data[address]), f"reaches {verb}")
        notes = []
        remedy = "UB starts undefined, not zeroed: write it first"
        whole = Span(view.address, view.size)
        for use in self.hazards.last_writes(whole) if self.hazards else ():
            low = use.footprint.start - view.address
            high = use.footprint.stop - view.address
            notes += [use.operation.where, f"  this {use.operation.name} wrote its bytes "]
            notes[-1] = f"{notes[-1]}{max(low, 0):,} up to {high:,}"
            if first_common_byte(use.footprint, Span(address, 1)) is None:
                remedy = "check the length of what was meant to write it, or use only that much"
            else:
                notes[-1] = f"{notes[-1]}, and this one with no defined value"
                remedy = "check the operands there, or leave these elements out"
        summary = f"{verb} of {element_at(view, address)}, which has no defined value"
        return KernelError("uninitialized", summary, where, list(map(str, notes)), remedy)

    # Work for the pipes

    def issue(
        self,
        pipe: int,
        name: str,
        cost: Hashable,
        reads: Iterable[Operand] = (),
        writes: Iterable[Operand] = (),
    ) -> int:
        """Returns its number on its pipe."""
        return self.start(self.launch.operation(pipe, name, self.where, cost), reads, writes)

    def start(
        self, operation: Operation, reads: Iterable[Operand] = (), writes: Iterable[Operand] = ()
    ) -> int:
        number = self.pipes.issue(operation)
        self.epoch += 1
        if self.open_windows:
            self.close_windows()
        for view, span in reads:
            self.use(view, PipeAccess(operation, number, False, span))
        for view, span in writes:
            self.use(view, PipeAccess(operation, number, True, span))
        return number

    def use(self, view: UbView, use: PipeAccess) -> None:
        """Checks and records an access by the newest operation of a pipe."""
        (pipe, name, where, cost), _, is_write, footprint, access = use
        # The debugger hears of the writes of threads from the threads themselves.
        if is_write and self.launch.debugger and not hasattr(cost, "site"):
            is_done = access is not None
            self.launch.debugger.write_in_ub(self, view, footprint, name, access or where, is_done)
        if self.hazards is None:
            return
        self.require_held(view, is_write)
        for rival, byte in self.hazards.rivals(pipe, self.pipes.known[pipe], footprint, is_write):
            self.fail_hazard(view, pipe, is_write, rival, byte, access)
        self.hazards.record(use)

    def require_held(self, view: UbView, is_write: bool) -> None:
        if (tenure := self.tenures.get(view.key)) is None:
            return
        if tenure.freed:
            remedy = "free it after its last use, or alloc again"
            self.fail("pipeline", f"`{view.name}` is used after it was freed", remedy, tenure.freed)
        if tenure.enqueued and is_write:
            summary = f"`{view.name}` is written while it is enqueued"
            self.fail(
                "pipeline", summary, "write it before enqueue, or after dequeue", tenure.enqueued
            )

    def fail_hazard(
        self,
        view: UbView,
        pipe: int,
        is_write: bool,
        rival: PipeAccess,
        byte: int,
        access: Position | None = None,
    ) -> NoReturn:
        other = rival.operation
        summary = f"a {_verb(is_write)} of {element_at(view, byte)} on {PIPE_NAMES[pipe]} does not "
        summary += f"wait for the {_verb(rival.is_write)} of it by {other.name} on "
        summary += PIPE_NAMES[other.pipe]
        remedy = (
            f"between the two, {waiting_for(other.pipe, pipe, not self.launch.rules.is_python)}"
        )
        if tenure := self.tenures.get(view.key):
            ends = tenure.producer, tenure.consumer
            if {pipe, other.pipe} == set(ends) and other.pipe == tenure.producer:
                remedy += "; or enqueue it after the one, and dequeue it before the other"
            elif pipe not in ends or other.pipe not in ends:
                remedy += f"; its queue orders only {' with '.join(PIPE_NAMES[n] for n in ends)}"
        notes = [access and f"  at {access}", other.where, rival.access and f"  at {rival.access}"]
        self.fail("pipeline", summary, remedy, *notes)

    # GM

    def start_of_last(self, pipe: int) -> Start:
        return Start(self.pipes.issued[SCALAR], self.pipes.before_last(pipe))

    def copied(
        self,
        buffer: Buffer,
        span: Span,
        kind: EntryKind,
        pipe: int,
        start: Start | None = None,
        value: int = 0,
    ) -> None:
        """Notes what the newest copy on a pipe does to GM. `value` is as the log has it."""
        issued = self.pipes.issued
        before = start or (issued[SCALAR], self.pipes.known[pipe])
        self.launch.log.add(
            (buffer, kind, self.where, self.block, pipe, issued[pipe], before, value), span
        )
        self.report(buffer, span, kind)

    def report(self, buffer: Buffer, span: Span, kind: EntryKind) -> None:
        launch = self.launch
        size = span.length * span.rows if span.loops else span.length
        if kind is EntryKind.READ:
            launch.read_bytes += size
        else:
            launch.written_bytes += size
            if buffer.written is not None:
                self._note_written(buffer, span, kind)
        for watcher in launch.watchers:
            for start in span.runs()[0].tolist():
                part = range(start, start + span.length)
                watcher(buffer, part, _VERBS[kind], self.block, self.where)

    def _note_written(self, buffer: Buffer, span: Span, kind: EntryKind) -> None:
        assert buffer.written is not None
        flags = span.of(buffer.written)
        if kind is EntryKind.ATOMIC and not flags.all():
            row, byte = divmod(int(flags.argmin()), span.length)
            raise unwritten_gm("atomic", buffer, self.where, int(span.runs()[0][row]) + byte)
        flags[...] = True


def element_at(view: UbView, address: int) -> str:
    return view.part_at(address - view.address, 1)


def _verb(is_write: bool) -> str:
    return "write" if is_write else "read"
