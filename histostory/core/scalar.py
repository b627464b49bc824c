"""The Scalar unit's loads and stores: of its stack, of UB, and through its cache of GM.

Generated code keeps a window for each access: a range of UB in which that access has been found
safe. Inside it only the flags of being defined are tested. Windows close whenever another pipe is
given work.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from histostory.core.core import CLOSED, Core, Window, element_at
from histostory.core.gm_log import EntryHeader, EntryKind, EntrySite, Start
from histostory.core.hazards import PipeAccess
from histostory.core.pipes import PIPE_NAMES, SCALAR, VECTOR, Fetch, only, waiting_for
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
SCRATCH_WINDOW = 0  # for the accesses that keep none
_ACCESSES_BEFORE_A_WINDOW = 3  # finding one costs as much as a few accesses


class AccessSite(NamedTuple):
    """An access in Scalar's code, with what is known of it beforehand."""

    instr: nodes.Access
    window: int
    polls: bool  # its loop waits for what it reads
    is_tested: bool  # what it reads decides a branch


class ThreadCallCost(NamedTuple):
    """The cost of a call of threads."""

    site: int


_MAY_BE_LOST = (
    "this store may never reach GM: the build's options drop Scalar's cache at the kernel's end; "
    "call DataCacheCleanAndInvalid"
)


@dataclass(slots=True)
class _CacheLine:
    """A line that is in Scalar's cache."""

    fetched: Start
    fetched_at: Position
    dirty: int = 0  # a bit for each byte
    stored: tuple[Start, EntrySite] | None = None  # the first store to it
    # The bytes whose reads are in the log since the core's last epoch, and the newest entry.
    epoch: int = -1
    read: int = 0
    entry: int = 0


def is_native(kind: Type) -> bool:
    """Whether Scalar's code holds its values as Python's ints or bools, and not as NumPy's."""
    return isinstance(kind, Scalar) and not kind.is_float


class ScalarUnit:
    def __init__(self, core: Core, sync: Sync) -> None:
        self._core = core
        self._sync = sync
        self._lines: dict[tuple[Buffer, int], _CacheLine] = {}
        self._fetched: set[tuple[Buffer, int]] = set()  # every line that it has read
        self._misses = 0
        self._epoch = -1
        self._polled: set[tuple[int, int]] = set()  # the threads' signals that it has waited for

    def finish(self) -> None:
        launch = self._core.launch
        if not launch.rules.cleans_cache:
            for line in self._lines.values():
                if line.stored:
                    launch.warn("race", _MAY_BE_LOST, line.stored[1].where)
        self.flush_all()

    def _locate(self, verb: str, pointer: int, size: int, alignment: int) -> tuple[Buffer, int]:
        core = self._core
        buffer = core.launch.memory.find(pointer)
        offset = pointer - buffer.base
        if buffer is core.launch.memory.null_buffer:
            core.require_set(pointer)
            core.fail("bounds", f"{verb} through a null or wild pointer", "test the pointer first")
        if not 0 <= offset <= buffer.size - size:
            core.fail_outside(verb, buffer, offset, size)
        if offset % alignment:
            summary = (
                f"{verb} at byte {offset:,} of `{buffer.name}` is not aligned to {alignment} B"
            )
            core.fail("bounds", summary, f"start at a multiple of {alignment} B")
        return buffer, offset

    def aligned(self, element: Type, pointer: int) -> None:
        if pointer % element.alignment:
            self._locate(f"a {element}", pointer, 0, element.alignment)

    def declare(self, pointer: int) -> None:
        view = self._core.launch.memory.find(pointer)
        assert isinstance(view, UbView)
        self._own(view, view.written)[:] = False

    def _own(self, view: UbView, array: Array | None) -> Array:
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
            self._enter(site, buffer, offset, False)
            data = self._own(buffer, buffer.data)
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
            self._enter(site, buffer, offset, True)
            self._own(buffer, buffer.data)[part].view(kind.storage)[0] = value
            self._own(buffer, buffer.written)[part] = True
            return
        buffer.before_write(core.where)
        core.report(buffer, Span(offset, kind.size), EntryKind.WRITE)
        buffer.data[part].view(kind.storage)[0] = value
        self._wrote_gm(instr, buffer, Span(offset, kind.size))

    # Undefined values

    def _flags(self, buffer: Buffer, offset: int, size: int) -> Array | None:
        """Whether each of these bytes is defined, unless all of the buffer is."""
        flags = self._own(buffer, buffer.written) if isinstance(buffer, UbView) else buffer.written
        return None if flags is None else flags[offset : offset + size]

    def _undefined(self, buffer: Buffer, where: Position, byte: int) -> KernelError:
        if not isinstance(buffer, UbView):
            return unwritten_gm("read", buffer, where, byte)
        if not buffer.is_stack:
            return self._core.undefined("read", buffer, buffer.address + byte, where)
        summary = f"`{buffer.part_at(byte, 1)}` is read before it is assigned"
        return KernelError("uninitialized", summary, where, remedy="assign it on every path")

    def _require_defined(self, load: nodes.Access, buffer: Buffer, offset: int) -> None:
        assert isinstance(load, nodes.Load)
        referee = self._core.launch.referee
        written = self._flags(buffer, offset, load.type.size)
        if written is None or written.all() or load.unchecked or has_union(load.type):
            return
        for start, leaf in leaves(load.type):
            if referee.checks_undefined and not written[start : start + leaf.size].all():
                referee.on_undefined_read(self._undefined(buffer, load.where, offset + start))

    def definedness(self, instr: nodes.Intrinsic, first: Any, cause: int = 0) -> int:
        """Does an intrinsic of ir/passes/tracking.py."""
        referee = self._core.launch.referee
        where = instr.where
        if instr.name == tracking.UNLESS:
            return 0 if first else int(referee.cause(instr, unassigned_origin(instr.label, where)))
        if instr.name == tracking.USE:
            if first:
                raise referee.fault_of_use(first, instr.label, where, [])
            return 0
        buffer = self._core.launch.memory.find(first)
        flags = self._flags(buffer, first - buffer.base, instr.types[0].size)
        if cause and not isinstance(buffer, UbView):
            raise referee.fault_of_use(cause, "is stored to GM", where, [])
        if cause and flags is not None:
            flags[:] = False
            self._core.close_windows()
        if instr.name == tracking.STORE or flags is None or flags.all():
            return 0
        origin = partial(self._undefined, buffer, where)
        byte = first - buffer.base + int(flags.argmin())
        return int(referee.cause((instr, buffer, self._core.block), origin, byte))

    # UB and the stack

    def _enter(self, site: AccessSite, view: UbView, offset: int, is_write: bool) -> None:
        """Checks that no other pipe may be at work there, and opens a window if that pays."""
        core = self._core
        kind = site.instr.type
        if view.is_stack:
            core.windows[site.window] = self._window(view, range(view.size), kind)
            return
        address = view.address + offset
        if core.hazards:
            core.require_held(view, is_write)
            span = Span(address, kind.size)
            known = core.pipes.known[SCALAR]
            for rival, byte in core.hazards.rivals(SCALAR, known, span, is_write):
                self._meet(site, view, rival, byte)
        if is_watched := core.launch.debugger and core.launch.debugger.is_watching(view):
            if is_write:
                span = Span(address, kind.size)
                core.launch.debugger.write_in_ub(core, view, span, "store", core.where, False)
        if site.instr.volatile and core.is_calling:
            core.has_signalled |= is_write
            core.launch.changes += is_write
            if core.launch.relay and (is_write or site.polls):
                core.launch.relay(core.slot, view, core.slot * view.pitch + offset, is_write)
            return
        if self._epoch != core.epoch:
            self._epoch = core.epoch
            self._misses = 0
        self._misses += 1
        if self._misses > _ACCESSES_BEFORE_A_WINDOW and not is_watched:
            safe = range(view.address, view.address + view.size)
            if core.hazards:
                safe = core.hazards.safe_range(core.pipes.known[SCALAR], address, safe, is_write)
            part = range(safe.start - view.address, safe.stop - view.address)
            core.windows[site.window] = self._window(view, part, kind)
            core.open_windows.append(site.window)

    def _meet(self, site: AccessSite, view: UbView, rival: PipeAccess, byte: int) -> None:
        """Scalar touches what another pipe may still be working on."""
        core = self._core
        instr = site.instr
        other = rival.operation
        is_write = isinstance(instr, nodes.Store)
        if core.pipes.known[SCALAR][other.pipe] >= rival.number:
            return
        if type(other.cost) is ThreadCallCost and instr.volatile:
            if site.polls:  # what the threads did before their last fence is over
                core.pipes.acquire(SCALAR, only(VECTOR, rival.number - 1))
                self._polled.add((rival.number, byte))
            if (rival.number, byte) in self._polled or (is_write and core.is_calling):
                return
        if not (instr.by_tensor and core.launch.rules.automatic_flags):
            core.fail_hazard(view, SCALAR, is_write, rival, byte)
        core.warn(automatic_flag(element_at(view, byte), other.pipe, other.where))
        core.pipes.acquire(SCALAR, core.pipes.release(other.pipe))

    def _window(self, view: UbView, part: range, kind: Type) -> Window:
        size = kind.size
        if size not in (1, 2, 4, 8) or len(part) < size:
            return CLOSED
        whole = slice(part.start, part.start + len(part) // size * size)
        data: Any = self._own(view, view.data)[whole].view(kind.storage)
        flags = self._own(view, view.written)[whole].view(f"u{size}").data
        low = view.base + whole.start
        high = view.base + whole.stop
        defined = low  # a variable on the stack is undefined again whenever it is declared
        if not view.is_stack:
            span = Span(view.address + whole.start, high - low)
            gap = self._core.first_undefined(span)
            defined = high if gap is None else low + (gap - span.start) // size * size
        return low, high, defined, data.data if is_native(kind) else data, flags

    # GM

    def _now(self) -> Start:
        """It counts as one more of Scalar's accesses to GM."""
        pipes = self._core.pipes
        pipes.issued[SCALAR] += 1
        return Start(pipes.issued[SCALAR], pipes.known[SCALAR])

    def _note(
        self,
        buffer: Buffer,
        span: Span,
        kind: EntryKind,
        site: EntrySite,
        start: Start,
        value: int = 0,
    ) -> int:
        core = self._core
        number = self._now().scalar
        return core.launch.log.add(
            EntryHeader(buffer, kind, site, core.block, SCALAR, number, start, value), span
        )

    def _cached(self, buffer: Buffer, span: Span) -> list[tuple[_CacheLine, Span, int]]:
        """For each line that it touches: the line, its part of the span, and a mask of that."""
        found = []
        for number in range(span.start // LINE, (span.stop - 1) // LINE + 1):
            if (line := self._lines.get((buffer, number))) is None:
                line = self._lines[buffer, number] = _CacheLine(self._now(), self._core.where)
            low = max(span.start, number * LINE)
            high = min(span.stop, (number + 1) * LINE)
            found.append((line, Span(low, high - low), ((1 << high - low) - 1) << low % LINE))
        return found

    def _read_gm(self, site: AccessSite, buffer: Buffer, span: Span) -> None:
        core = self._core
        instr = site.instr
        if not instr.ghost:
            core.report(buffer, span, EntryKind.READ)
            if not site.polls:
                self._wait_for(buffer, span, instr.hint is Hint.BYPASS)
        if not buffer.may_change or not core.launch.rules.checks:
            return
        if instr.hint is Hint.BYPASS:
            if site.polls or site.is_tested:
                self._sync.subscribe(buffer, span, SCALAR)
            else:
                self._note(buffer, span, EntryKind.READ, EntrySite(core.where), self._now())
            return
        if site.polls and (buffer, span.start // LINE) not in self._lines:
            self._sync.subscribe(buffer, span, SCALAR)
            self._cached(buffer, span)
            return
        for line, part, mask in self._cached(buffer, span):
            if line.epoch != core.epoch:
                line.epoch = core.epoch
                line.read = 0
            if not mask & ~(line.read | line.dirty):
                continue
            if not line.read or not core.launch.log.lengthen(line.entry, part.start, part.length):
                is_fresh = line.fetched.scalar == core.pipes.issued[SCALAR]
                origin = None if is_fresh else line.fetched_at
                known = EntrySite(core.where, True, instr.by_tensor, origin)
                line.entry = self._note(buffer, part, EntryKind.READ, known, line.fetched)
            line.read |= mask

    def _wait_for(self, buffer: Buffer, span: Span, bypasses: bool) -> None:
        """Scalar stalls for a line that is not in its cache, which is taken never to be full."""
        core = self._core
        key = (buffer, span.start // LINE)
        if bypasses or key not in self._fetched:
            cost = Fetch(key in self._fetched)
            core.pipes.record(core.launch.operation(SCALAR, "a read of GM", core.where, cost))
            self._fetched.add(key)

    def _wrote_gm(self, instr: nodes.Access, buffer: Buffer, span: Span) -> None:
        core = self._core
        if instr.hint is Hint.BYPASS:
            value = hash(span.of(buffer.data).tobytes()) | 1
            self._note(buffer, span, EntryKind.WRITE, EntrySite(core.where), self._now(), value)
            self._sync.publish(buffer, span, core.pipes.known[SCALAR])
            return
        for line, _, mask in self._cached(buffer, span):
            line.dirty |= mask
            line.stored = line.stored or (self._now(), EntrySite(core.where, True, instr.by_tensor))

    def flush(self, pointer: int) -> None:
        """DataCacheCleanAndInvalid, of one line."""
        buffer = self._core.launch.memory.find(pointer)
        self._core.require_set(pointer)
        if line := self._lines.pop(key := (buffer, (pointer - buffer.base) // LINE), None):
            self._write_back(*key, line)

    def flush_all(self) -> None:
        for key, line in self._lines.items():
            self._write_back(*key, line)
        self._lines.clear()

    def _write_back(self, buffer: Buffer, number: int, line: _CacheLine) -> None:
        if line.stored is None:
            return
        start, site = line.stored
        whole = Span(number * LINE, min(LINE, buffer.size - number * LINE))
        dirty = np.unpackbits(np.array([line.dirty], "<u8").view(np.uint8), bitorder="little")
        dirty = dirty[: whole.length].view(bool)
        value = hash((line.dirty, whole.of(buffer.data)[dirty].tobytes())) | 1
        (stored,) = footprints(dirty[None], whole.start)
        assert stored
        parts = [Span(low, high - low) for low, high in np.transpose(stored.runs()).tolist()]
        for part in parts:
            self._note(buffer, part, EntryKind.CACHED_WRITE, site, start, value)
        self._note(buffer, whole, EntryKind.WRITE_BACK, site, line.fetched, value)
        for part in parts:
            self._sync.publish(buffer, part, self._core.pipes.known[SCALAR])

    def atomic(self, site: AccessSite, pointer: int, *values: Any) -> Any:
        """It goes past the cache."""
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
        core.report(buffer, span, EntryKind.ATOMIC)
        cell = span.of(buffer.data).view(kind.storage)
        old = cell[0].copy()
        cell[0] = _updated(instr.op, kind, old, *(kind.storage.type(each) for each in values))
        if site.is_tested:
            self._sync.subscribe(buffer, span, SCALAR)
        has_changed = cell[0].tobytes() != old.tobytes()
        if has_changed or not site.polls:
            self._note(buffer, span, EntryKind.ATOMIC, EntrySite(core.where), self._now())
        if has_changed:
            self._sync.publish(buffer, span, core.pipes.known[SCALAR])
        return old.item() if is_native(kind) else old


def _updated(op: AtomicOp, kind: Type, old: Any, value: Any, *replacement: Any) -> Any:
    if op is AtomicOp.CAS:
        return replacement[0] if old.tobytes() == value.tobytes() else old
    if op is AtomicOp.INC:
        return 0 if old >= value else old + 1
    if op is AtomicOp.DEC:
        return value if old == 0 or old > value else old - 1
    if op is AtomicOp.EXCH:
        return value
    return function_of(Op[op.name], (kind, kind), kind, None)(old, value)


def automatic_flag(element: str, pipe: int, other: Position) -> str:
    """The warning for an access that only the compiler orders."""
    name = element.partition("[")[0]
    message = (
        f"Scalar's use of `{name}` waits for {PIPE_NAMES[pipe]} at {other.place} only by a flag "
    )
    return f"{message}that the compiler adds; to be sure of it, {waiting_for(pipe, SCALAR)}"
