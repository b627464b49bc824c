"""The Scalar unit's loads and stores: of its stack, of UB, and through its cache of GM.

These methods are the slow path. For the fast one, generated code keeps a *window* for each access:
a range in which it needs no check of bounds or hazards, only of whether the bytes are defined.
Windows on UB close whenever another pipe is given work.

The cache holds no data, so every access to GM takes effect at once. It only tracks when each line
was fetched and written back, so that the race check can find what the chip might do instead.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from histostory.core.core import CLOSED, Core, Window, element_at
from histostory.core.gm_log import EntryHeader, EntryKind, EntrySite, Start
from histostory.core.hazards import PipeAccess
from histostory.core.pipes import (
    PIPE_NAMES,
    SCALAR,
    VECTOR,
    Fetch,
    ordering_remedy,
    single_pipe_clock,
)
from histostory.core.spans import Span, footprints
from histostory.core.sync import Sync
from histostory.core.ub import UbView
from histostory.errors import KernelError, Position
from histostory.ir import nodes
from histostory.ir.evaluate import function_of
from histostory.ir.opcodes import AtomicOp, Hint, Op, Space
from histostory.ir.passes import tracking
from histostory.ir.types import Array, Scalar, Type, has_union, leaves
from histostory.simt.memory import Buffer, unwritten_gm
from histostory.simt.referee import unassigned_origin

LINE = 64  # bytes of Scalar's cache
SCRATCH_WINDOW = 0  # shared by the accesses that have no window of their own
WINDOW_ELEMENT_SIZES = 1, 2, 4, 8  # an element's flags must fit one unsigned integer
_ACCESSES_BEFORE_A_WINDOW = 3  # opening one costs as much as a few accesses


class AccessSite(NamedTuple):
    """An access in Scalar's code, with what is known of it beforehand."""

    instr: nodes.Access
    window: int
    polls: bool  # its loop waits for what it reads
    is_tested: bool  # what it reads decides a branch


class ThreadCallCost(NamedTuple):
    """Marks an operation as a call of threads, whose cost is worked out after the run."""

    site: int  # an index into `BlockProgram.calls`


_LOST_STORE_WARNING = (
    "this store may never reach GM: the build's options drop Scalar's cache at the kernel's end; "
    "call DataCacheCleanAndInvalid"
)


@dataclass(slots=True)
class _CacheLine:
    """A line that is in Scalar's cache."""

    fetched: Start
    fetched_at: Position
    dirty: int = 0  # a bit for each byte
    first_store: tuple[Start, EntrySite] | None = None
    # A byte's read is logged once in each of the core's epochs.
    epoch: int = -1
    logged: int = 0  # a bit for each byte
    entry: int = 0  # the log's handle of the newest read


def is_native(kind: Type) -> bool:
    """Whether Scalar's code holds its values as Python's ints or bools, and not as NumPy's."""
    return isinstance(kind, Scalar) and not kind.is_float


class ScalarUnit:
    """One core's Scalar accesses, and the state of its cache."""

    def __init__(self, core: Core, sync: Sync) -> None:
        self._core = core
        self._sync = sync
        self._lines: dict[tuple[Buffer, int], _CacheLine] = {}
        self._ever_read: set[tuple[Buffer, int]] = set()  # lines, for the timing
        self._slow_accesses = 0  # to UB, in the core's epoch `_epoch`
        self._epoch = -1
        # The threads' signals that it has polled, each as their operation's number and an address.
        self._polled: set[tuple[int, int]] = set()

    def finish(self) -> None:
        launch = self._core.launch
        if not launch.rules.cleans_cache:
            for line in self._lines.values():
                if line.first_store:
                    _, site = line.first_store
                    launch.warn("race", _LOST_STORE_WARNING, site.where)
        self.flush_all()

    def _locate(self, verb: str, pointer: int, size: int, alignment: int) -> tuple[Buffer, int]:
        """Returns the buffer and the offset of an access, after checking bounds and alignment."""
        core = self._core
        buffer = core.launch.memory.find(pointer)
        offset = pointer - buffer.base
        if buffer is core.launch.memory.null_buffer:
            core.require_set(pointer)
            core.fail("bounds", f"{verb} through a null or wild pointer", "test the pointer first")
        if not 0 <= offset <= buffer.size - size:
            core.fail_outside(verb, buffer, offset, size)
        if offset % alignment:
            summary = f"{verb} at byte {offset:,} of `{buffer.name}` is not aligned "
            summary += f"to {alignment} B"
            core.fail("bounds", summary, f"start at a multiple of {alignment} B")
        return buffer, offset

    def require_aligned(self, element: Type, pointer: int) -> None:
        if pointer % element.alignment:
            self._locate(f"a {element}", pointer, 0, element.alignment)

    def declare(self, pointer: int) -> None:
        """Makes a local variable undefined, each time that its declaration runs."""
        view = self._core.launch.memory.find(pointer)
        assert isinstance(view, UbView)
        self._core_bytes(view, view.written)[:] = False

    def _core_bytes(self, view: UbView, array: Array | None) -> Array:
        """Returns this core's part of a view's data or flags."""
        assert array is not None
        first = self._core.slot * view.pitch
        return array[first : first + view.size]

    def load(self, site: AccessSite, pointer: int) -> Any:
        core = self._core
        instr = site.instr
        kind = site.instr.type
        core.where = instr.where
        buffer, offset = self._locate("read", pointer, kind.size, kind.alignment)
        if isinstance(buffer, UbView):
            self._check_ub_access(site, buffer, offset, False)
            data = self._core_bytes(buffer, buffer.data)
        else:
            self._read_gm(site, buffer, Span(offset, kind.size))
            data = buffer.data
        self._require_defined(instr, buffer, offset)
        value = data[offset : offset + kind.size].view(kind.storage)[0]
        return value.item() if is_native(kind) else value.copy()

    def store(self, site: AccessSite, pointer: int, value: Any) -> None:
        core = self._core
        instr = site.instr
        kind = site.instr.type
        core.where = instr.where
        buffer, offset = self._locate("write", pointer, kind.size, kind.alignment)
        part = slice(offset, offset + kind.size)
        if isinstance(buffer, UbView):
            self._check_ub_access(site, buffer, offset, True)
            self._core_bytes(buffer, buffer.data)[part].view(kind.storage)[0] = value
            self._core_bytes(buffer, buffer.written)[part] = True
            return
        buffer.before_write(core.where)
        core.count_gm_access(buffer, Span(offset, kind.size), EntryKind.WRITE)
        buffer.data[part].view(kind.storage)[0] = value
        self._write_gm(instr, buffer, Span(offset, kind.size))

    # Undefined values

    def _defined_flags(self, buffer: Buffer, offset: int, size: int) -> Array | None:
        """Returns whether each of these bytes is defined, or None if all of the buffer is."""
        flags = buffer.written
        if isinstance(buffer, UbView):
            flags = self._core_bytes(buffer, flags)
        return None if flags is None else flags[offset : offset + size]

    def _undefined_error(self, buffer: Buffer, where: Position, byte: int) -> KernelError:
        if not isinstance(buffer, UbView):
            return unwritten_gm("read", buffer, where, byte)
        if not buffer.is_stack:
            return self._core.undefined_error("read", buffer, buffer.address + byte, where)
        summary = f"`{buffer.part_at(byte, 1)}` is read before it is assigned"
        return KernelError("uninitialized", summary, where, remedy="assign it on every path")

    def _require_defined(self, load: nodes.Access, buffer: Buffer, offset: int) -> None:
        assert isinstance(load, nodes.Load)
        referee = self._core.launch.referee
        written = self._defined_flags(buffer, offset, load.type.size)
        if written is None or written.all() or load.unchecked or has_union(load.type):
            return
        for start, leaf in leaves(load.type):
            if referee.checks_undefined and not written[start : start + leaf.size].all():
                referee.on_undefined_read(self._undefined_error(buffer, load.where, offset + start))

    def definedness(self, instr: nodes.Intrinsic, first: Any, cause: int = 0) -> int:
        """Runs an intrinsic of ir/passes/tracking.py. Returns a cause, or 0 for a defined value.

        `first` is the intrinsic's first argument: a condition, a cause or a pointer.
        """
        referee = self._core.launch.referee
        where = instr.where
        if instr.name == tracking.UNLESS:
            return 0 if first else int(referee.cause(instr, unassigned_origin(instr.label, where)))
        if instr.name == tracking.USE:
            if first:
                raise referee.fault_of_use(first, instr.label, where, [])
            return 0
        buffer = self._core.launch.memory.find(first)
        flags = self._defined_flags(buffer, first - buffer.base, instr.types[0].size)
        if cause and not isinstance(buffer, UbView):
            raise referee.fault_of_use(cause, "is stored to GM", where, [])
        if cause and flags is not None:
            flags[:] = False
            self._core.close_windows()
        if instr.name == tracking.STORE or flags is None or flags.all():
            return 0
        origin = partial(self._undefined_error, buffer, where)
        byte = first - buffer.base + int(flags.argmin())
        return int(referee.cause((instr, buffer, self._core.block), origin, byte))

    # UB and the stack

    def _check_ub_access(self, site: AccessSite, view: UbView, offset: int, is_write: bool) -> None:
        """Checks an access for hazards, and opens a window once that is worth its cost."""
        core = self._core
        kind = site.instr.type
        if view.is_stack:
            core.windows[site.window] = self._make_window(view, range(view.size), kind)
            return
        address = view.address + offset
        if core.hazards:
            core.require_held(view, is_write)
            span = Span(address, kind.size)
            clock = core.pipes.clocks[SCALAR]
            for earlier, byte in core.hazards.conflicts(SCALAR, clock, span, is_write):
                self._resolve_conflict(site, view, earlier, byte)
        debugger = core.launch.debugger
        is_watched = debugger and debugger.is_watching(view)
        if is_watched and is_write:
            debugger.write_in_ub(core, view, Span(address, kind.size), "store", core.where, False)
        if site.instr.volatile and core.has_threads:  # it may be a flag, so it gets no window
            if is_write:
                core.has_signalled = True
                core.launch.changes += 1
            if core.launch.relay and (is_write or site.polls):
                core.launch.relay(core.slot, view, core.slot * view.pitch + offset, is_write)
            return
        if self._epoch != core.epoch:
            self._epoch = core.epoch
            self._slow_accesses = 0
        self._slow_accesses += 1
        if self._slow_accesses > _ACCESSES_BEFORE_A_WINDOW and not is_watched:
            safe = range(view.address, view.address + view.size)
            if core.hazards:
                safe = core.hazards.safe_range(core.pipes.clocks[SCALAR], address, safe, is_write)
            part = range(safe.start - view.address, safe.stop - view.address)
            core.windows[site.window] = self._make_window(view, part, kind)
            core.open_windows.append(site.window)

    def _resolve_conflict(
        self, site: AccessSite, view: UbView, earlier: PipeAccess, byte: int
    ) -> None:
        """Raises a hazard, unless the access is to the threads' flag or the compiler orders it."""
        core = self._core
        instr = site.instr
        other = earlier.operation
        is_write = isinstance(instr, nodes.Store)
        if core.pipes.clocks[SCALAR][other.pipe] >= earlier.number:
            return  # resolving the previous conflict has ordered this one too
        if type(other.cost) is ThreadCallCost and instr.volatile:
            if site.polls:  # it acquires what the threads did before their last fence
                core.pipes.acquire(SCALAR, single_pipe_clock(VECTOR, earlier.number - 1))
                self._polled.add((earlier.number, byte))
            if (earlier.number, byte) in self._polled or (is_write and core.has_threads):
                return
        if not (instr.by_tensor and core.launch.rules.automatic_flags):
            core.fail_hazard(view, SCALAR, is_write, earlier, byte)
        core.warn(automatic_flag_warning(element_at(view, byte), other.pipe, other.where))
        core.pipes.acquire(SCALAR, core.pipes.release(other.pipe))

    def _make_window(self, view: UbView, part: range, kind: Type) -> Window:
        size = kind.size
        if size not in WINDOW_ELEMENT_SIZES or len(part) < size:
            return CLOSED
        whole = slice(part.start, part.start + len(part) // size * size)
        data: Any = self._core_bytes(view, view.data)[whole].view(kind.storage)
        flags = self._core_bytes(view, view.written)[whole].view(f"u{size}").data
        low = view.base + whole.start
        high = view.base + whole.stop
        defined = low  # a variable on the stack is undefined again whenever it is declared
        if not view.is_stack:
            span = Span(view.address + whole.start, high - low)
            gap = self._core.first_undefined(span)
            defined = high if gap is None else low + (gap - span.start) // size * size
        if is_native(kind):
            data = data.data  # a memoryview, whose elements are Python's ints
        return low, high, defined, data, flags

    # GM

    def _tick(self) -> Start:
        """Counts one more of Scalar's accesses to GM, and returns the time of its start."""
        pipes = self._core.pipes
        pipes.issued[SCALAR] += 1
        return Start(pipes.issued[SCALAR], pipes.clocks[SCALAR])

    def _log(
        self,
        buffer: Buffer,
        span: Span,
        kind: EntryKind,
        site: EntrySite,
        start: Start,
        value: int = 0,
    ) -> int:
        """Logs an access that began at `start` and ends now. Returns the entry's handle."""
        core = self._core
        number = self._tick().scalar
        header = EntryHeader(buffer, kind, site, core.block, SCALAR, number, start, value)
        return core.launch.log.add(header, span)

    def _fetch_lines(self, buffer: Buffer, span: Span) -> list[tuple[_CacheLine, Span, int]]:
        """Caches a span's lines. Returns each with its part of the span, and that part's mask."""
        lines = []
        for number in range(span.start // LINE, (span.stop - 1) // LINE + 1):
            line = self._lines.get((buffer, number))
            if line is None:
                line = self._lines[buffer, number] = _CacheLine(self._tick(), self._core.where)
            low = max(span.start, number * LINE)
            length = min(span.stop, (number + 1) * LINE) - low
            mask = ((1 << length) - 1) << (low % LINE)
            lines.append((line, Span(low, length), mask))
        return lines

    def _read_gm(self, site: AccessSite, buffer: Buffer, span: Span) -> None:
        """Counts a read, and either logs it or, if it reads a signal, acquires that."""
        core = self._core
        instr = site.instr
        if not instr.ghost:
            core.count_gm_access(buffer, span, EntryKind.READ)
            if not site.polls:
                self._record_stall(buffer, span, instr.hint is Hint.BYPASS)
        if not buffer.may_change or not core.launch.rules.checks:
            return
        if instr.hint is Hint.BYPASS:
            if site.polls or site.is_tested:
                self._sync.acquire_signal(buffer, span, SCALAR)
            else:
                self._log(buffer, span, EntryKind.READ, EntrySite(core.where), self._tick())
            return
        if site.polls and (buffer, span.start // LINE) not in self._lines:
            self._sync.acquire_signal(buffer, span, SCALAR)
            self._fetch_lines(buffer, span)
            return
        for line, part, mask in self._fetch_lines(buffer, span):
            if line.epoch != core.epoch:
                line.epoch = core.epoch
                line.logged = 0
            if not mask & ~(line.logged | line.dirty):
                continue
            log = core.launch.log
            is_merged = line.logged and log.lengthen(line.entry, part.start, part.length)
            if not is_merged:
                is_fresh = line.fetched.scalar == core.pipes.issued[SCALAR]
                origin = None if is_fresh else line.fetched_at
                source = EntrySite(core.where, True, instr.by_tensor, origin)
                line.entry = self._log(buffer, part, EntryKind.READ, source, line.fetched)
            line.logged |= mask

    def _record_stall(self, buffer: Buffer, span: Span, bypasses: bool) -> None:
        """Scalar stalls if it bypasses its cache or misses it. The cache is taken never to fill."""
        core = self._core
        key = (buffer, span.start // LINE)
        if bypasses or key not in self._ever_read:
            cost = Fetch(key in self._ever_read)
            core.pipes.record(core.launch.operation(SCALAR, "a read of GM", core.where, cost))
            self._ever_read.add(key)

    def _write_gm(self, instr: nodes.Access, buffer: Buffer, span: Span) -> None:
        """Logs a store that bypasses the cache. Any other is logged when it is written back."""
        core = self._core
        if instr.hint is Hint.BYPASS:
            value = hash(span.of(buffer.data).tobytes()) | 1
            self._log(buffer, span, EntryKind.WRITE, EntrySite(core.where), self._tick(), value)
            self._sync.release_signal(buffer, span, core.pipes.clocks[SCALAR])
            return
        for line, _, mask in self._fetch_lines(buffer, span):
            line.dirty |= mask
            if line.first_store is None:
                line.first_store = self._tick(), EntrySite(core.where, True, instr.by_tensor)

    def flush(self, pointer: int) -> None:
        """DataCacheCleanAndInvalid, of one line."""
        buffer = self._core.launch.memory.find(pointer)
        self._core.require_set(pointer)
        number = (pointer - buffer.base) // LINE
        if line := self._lines.pop((buffer, number), None):
            self._write_back(buffer, number, line)

    def flush_all(self) -> None:
        for key, line in self._lines.items():
            self._write_back(*key, line)
        self._lines.clear()

    def _write_back(self, buffer: Buffer, number: int, line: _CacheLine) -> None:
        """Logs the dirty bytes of a line, and the write of the whole line that carries them."""
        if line.first_store is None:
            return
        start, site = line.first_store
        whole = Span(number * LINE, min(LINE, buffer.size - number * LINE))
        dirty = np.unpackbits(np.array([line.dirty], "<u8").view(np.uint8), bitorder="little")
        dirty = dirty[: whole.length].view(bool)
        value = hash((line.dirty, whole.of(buffer.data)[dirty].tobytes())) | 1
        (stored,) = footprints(dirty[None], whole.start)
        assert stored
        parts = [Span(low, high - low) for low, high in np.transpose(stored.runs()).tolist()]
        for part in parts:
            self._log(buffer, part, EntryKind.CACHED_WRITE, site, start, value)
        self._log(buffer, whole, EntryKind.WRITE_BACK, site, line.fetched, value)
        for part in parts:
            self._sync.release_signal(buffer, part, self._core.pipes.clocks[SCALAR])

    def atomic(self, site: AccessSite, pointer: int, *values: Any) -> Any:
        """Runs an atomic, which bypasses the cache, and returns the old value."""
        core = self._core
        instr = site.instr
        kind = site.instr.type
        assert isinstance(instr, nodes.Atomic)
        core.where = instr.where
        buffer, offset = self._locate("an atomic", pointer, kind.size, kind.alignment)
        if buffer.space is not Space.GM:
            core.fail("compile", "Scalar's atomics work only on GM", "use a plain assignment")
        span = Span(offset, kind.size)
        buffer.before_write(core.where)
        core.count_gm_access(buffer, span, EntryKind.ATOMIC)
        cell = span.of(buffer.data).view(kind.storage)
        old = cell[0].copy()
        operands = map(kind.storage.type, values)
        cell[0] = _atomic_result(instr.op, kind, old, *operands)
        if site.is_tested:
            self._sync.acquire_signal(buffer, span, SCALAR)
        has_changed = cell[0].tobytes() != old.tobytes()
        if has_changed or not site.polls:
            self._log(buffer, span, EntryKind.ATOMIC, EntrySite(core.where), self._tick())
        if has_changed:
            self._sync.release_signal(buffer, span, core.pipes.clocks[SCALAR])
        return old.item() if is_native(kind) else old


def _atomic_result(op: AtomicOp, kind: Type, old: Any, value: Any, *replacement: Any) -> Any:
    if op is AtomicOp.CAS:
        return replacement[0] if old.tobytes() == value.tobytes() else old
    if op is AtomicOp.INC:
        return 0 if old >= value else old + 1
    if op is AtomicOp.DEC:
        return value if old == 0 or old > value else old - 1
    if op is AtomicOp.EXCH:
        return value
    return function_of(Op[op.name], (kind, kind), kind, None)(old, value)


def automatic_flag_warning(element: str, pipe: int, other: Position) -> str:
    """Words the warning for an access that only a flag of the compiler's orders."""
    name = element.partition("[")[0]
    return (
        f"Scalar's use of `{name}` waits for {PIPE_NAMES[pipe]} at {other.place} only by a flag "
        f"that the compiler adds; to be sure of it, {ordering_remedy(pipe, SCALAR)}"
    )
