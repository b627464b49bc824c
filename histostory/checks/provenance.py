"""Watchers that find no fault themselves, but tell where a result came from."""

from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from histostory.core.core import Core
from histostory.core.ub import UbView
from histostory.core.vector.frame import Register
from histostory.errors import Position
from histostory.ir import nodes
from histostory.ir.opcodes import AtomicOp
from histostory.ir.probes import Probe
from histostory.ir.types import Array, Record, Scalar, Type
from histostory.simt.affine import at, plain
from histostory.simt.events import AccessEvent, Observer, Strand
from histostory.simt.lanes import Group
from histostory.simt.memory import Buffer, Memory

_SUMMING = AtomicOp.ADD, AtomicOp.SUB


class Watcher(Observer):
    """It may see several launches, on either machine."""

    sees_second_runs = False

    def launch(self, read: set[Buffer], written: set[Buffer]) -> None:
        """Threaded code starts. These are the buffers that it has instructions for."""

    def copy(self, buffer: Buffer, span: range, kind: str, block: int, where: Position) -> None:
        """An MTE+Scalar kernel's "read", "write" or "atomic add" of some bytes in GM."""

    # The rest is only for the debugger.

    def begin(self, memory: Memory) -> None: ...

    def end(self) -> None:
        """Before a failed launch is undone."""

    def settle(self) -> None:
        """The pipes have made all the writes that they have told of."""

    def is_watching(self, view: UbView) -> bool:
        return False

    def write_in_ub(
        self, core: Core, view: UbView, footprint: Any, name: str, where: Position, is_done: bool
    ) -> None:
        """By a pipe. Only a vector function tells of its writes when they are done."""

    def probe_on_core(
        self,
        instr: Probe,
        core: Core,
        values: Sequence[Any],
        register: Callable[[Any], Register] | None,
    ) -> None:
        """In Scalar's code, or with `register` in a vector function."""

    def python_line(self, frame: FrameType, core: Core) -> None:
        """An `aicore` kernel is about to run a line."""


class LastLaunch(Watcher):
    def __init__(self) -> None:
        self.number = 0  # counted from 1
        self._read: list[Array] = []
        self._written: list[Array] = []

    def launch(self, read: set[Buffer], written: set[Buffer]) -> None:
        self.number += 1
        self._read, self._written = [e.data for e in read], [e.data for e in written]

    def only_reads(self, array: Array) -> bool:
        is_read = any(np.may_share_memory(each, array) for each in self._read)
        return is_read and not any(np.may_share_memory(each, array) for each in self._written)


class Author(NamedTuple):
    where: Position
    name: str  # of the thread
    place: tuple[int, int, int]  # its launch, its block and its number there


def _author(instr: nodes.Instr, group: Group, lane: int, launch: int) -> Author:
    block = int(group.residents.block[group.slot[lane]])
    return Author(instr.where, group.name(lane), (launch, block, int(group.thread[lane])))


class Stores(Watcher):
    """Which elements of one of the host's arrays were stored to, and who last stored one."""

    def __init__(self, array: Array, element: int = -1) -> None:
        self.written = np.zeros(array.size, bool)
        self.is_read = self.is_writable = False
        self.author: Author | None = None
        self.builds_on_it = False  # whether that element was read or added to before any store
        self.is_summed = False  # whether its last change was an atomic add
        # Of the atomics since its last store: who made them, how many, and their operands' sizes.
        self.updaters: set[tuple[int, int, int]] = set()
        self.updates = 0
        self.magnitude = 0.0
        self._array = array
        self._element = element
        self._launches = 0
        self._starts: dict[Buffer, int | None] = {}

    def _start(self, buffer: Buffer) -> int | None:
        """Of the buffer in the array, in bytes. A launch may be given a part of the array."""
        if buffer not in self._starts:
            start = buffer.data.ctypes.data - self._array.ctypes.data
            self._starts[buffer] = start if np.may_share_memory(buffer.data, self._array) else None
        return self._starts[buffer]

    def launch(self, read: set[Buffer], written: set[Buffer]) -> None:
        self._launches += 1
        self._starts.clear()
        self.is_read |= any(self._start(buffer) is not None for buffer in read)
        self.is_writable |= any(self._start(buffer) is not None for buffer in written)

    def access(self, event: AccessEvent) -> None:
        instr = event.instr
        is_load = isinstance(event.instr, nodes.Load)
        if (is_load and self._element < 0) or (start := self._start(event.buffer)) is None:
            return
        size = self._array.itemsize
        offsets = event.offset.array + start
        for byte in range(0, instr.type.size, size):
            elements = (offsets + byte) // size
            if not is_load:
                self.written[elements[(elements >= 0) & (elements < self._array.size)]] = True
            if self._element >= 0 and (hits := np.flatnonzero(elements == self._element)).size:
                self.builds_on_it |= not self.author and not isinstance(instr, nodes.Store)
                if not is_load:
                    lane = event.mask.lanes[hits[-1]]
                    self.author = _author(instr, event.mask.group, lane, self._launches)
                    self.is_summed = isinstance(instr, nodes.Atomic) and instr.op in _SUMMING
                    self._note_updates(event, hits)

    def _note_updates(self, event: AccessEvent, hits: Array) -> None:
        instr = event.instr
        group = event.mask.group
        lanes = event.mask.lanes[hits]
        if isinstance(instr, nodes.Store):
            self.updaters = set()
            self.updates = 0
            self.magnitude = 0.0
            return
        blocks = group.residents.block[group.slot[lanes]]
        threads = group.thread[lanes]
        self.updaters.update(
            (self._launches, *each) for each in zip(blocks.tolist(), threads.tolist())
        )
        self.updates += len(hits)
        if isinstance(instr.type, Scalar):
            terms = event.mask.each(plain(event.strand.value(instr.args[-1])))[hits]
            self.magnitude += float(np.abs(terms.astype(np.float64)).sum())

    def copy(self, buffer: Buffer, span: range, kind: str, block: int, where: Position) -> None:
        if (start := self._start(buffer)) is None:
            return
        self.is_read |= kind != "write"
        size = self._array.itemsize
        first, last = (max(0, start + byte) // size for byte in (span[0], span[-1]))
        if is_hit := first <= self._element <= last:
            self.builds_on_it |= not self.author and kind != "write"
        if kind != "read":
            self.is_writable = self.written[first : last + 1] = True
            if is_hit:
                self.author = Author(where, f"block {block}", (self._launches, block, 0))
                self.is_summed = kind != "write"
                self.updaters = self.updaters | {self.author.place} if self.is_summed else set()
                self.updates = self.updates + 1 if self.is_summed else 0


class FirstNonFinite(NamedTuple):
    """Of a NaN or an infinity, from operands that were none."""

    author: Author
    how: str
    nearness: int


class NonFinite(Watcher):
    """The first of each kind in a suspect thread, or else in its block, or else anywhere."""

    def __init__(self, suspect: tuple[int, int, int]) -> None:
        self.births: dict[str, FirstNonFinite] = {}
        self._suspect = suspect
        self._launches = 0

    def launch(self, read: set[Buffer], written: set[Buffer]) -> None:
        self._launches += 1

    def watches(self, instr: nodes.Instr) -> bool:
        return isinstance(instr, nodes.Compute | nodes.Warp)

    def computed(self, instr: nodes.Compute | nodes.Warp, strand: Strand) -> None:
        (result,) = instr.results
        mask = strand.mask
        for what, test in ("NaN", np.isnan), ("infinity", np.isinf):
            if (made := _holds(test, strand.value(result), result.type)).any():
                for arg in instr.args:
                    given = _holds(test, strand.value(arg), arg.type)
                    if isinstance(instr, nodes.Warp):  # any lane may have brought it
                        given = (mask.bits & given).reshape(-1, 32).any(axis=1).repeat(32)
                    made = made & ~given
                self._record(instr, strand, np.flatnonzero(mask.bits & made), what)

    def _record(
        self, instr: nodes.Compute | nodes.Warp, strand: Strand, lanes: Array, what: str
    ) -> None:
        group = strand.group
        (launch, block, thread) = self._suspect
        in_block = (group.residents.block[group.slot[lanes]] == block) & (self._launches == launch)
        nearness = in_block.astype(int) + (in_block & (group.thread[lanes] == thread))
        if len(lanes) and (what not in self.births or nearness.max() > self.births[what].nearness):
            lane = lanes[nearness.argmax()]
            detail = getattr(instr, "detail", None)
            operands = ", ".join(str(at(strand.value(arg), lane)) for arg in instr.args)
            how = f"{detail if isinstance(detail, str) else instr.op.name.lower()}({operands})"
            self.births[what] = FirstNonFinite(
                _author(instr, group, lane, self._launches), how, nearness.max()
            )


def _holds(test: np.ufunc, value: Any, kind: Type) -> Any:
    """For each lane. A record may hold floats in any way, so it is taken to hold none."""
    if isinstance(kind, Record) and kind.packed:
        halves = np.ascontiguousarray(value).view(kind.fields[0].type.storage)
        return test(halves).reshape(-1, 2).any(axis=1)
    return test(plain(value)) if isinstance(kind, Scalar) and kind.is_float else np.False_
