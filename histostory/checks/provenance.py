"""Watchers, which find no fault themselves but record where a result came from."""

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
from histostory.ir.types import WARP, Array, Record, Scalar, Type
from histostory.simt.affine import dense, lane_value
from histostory.simt.events import AccessEvent, Observer, Strand
from histostory.simt.lanes import Group
from histostory.simt.memory import Buffer, Memory

_SUMMING = AtomicOp.ADD, AtomicOp.SUB


class Watcher(Observer):
    """An observer that outlives a launch, and is notified by the block-level machine too."""

    sees_second_runs = False

    def launch(self, read: set[Buffer], written: set[Buffer]) -> None:
        """A launch starts. Its code has instructions that read and write these buffers."""

    def copy(self, buffer: Buffer, span: range, kind: str, block: int, where: Position) -> None:
        """A copy or Scalar accesses bytes in GM. `kind` is "read", "write" or "atomic add"."""

    # The rest is only for the debugger.

    def begin(self, memory: Memory) -> None: ...

    def end(self) -> None:
        """The launch is over. If it has failed, its writes are not yet undone."""

    def settle(self) -> None:
        """The pipes have made all the writes that they have announced."""

    def is_watching(self, view: UbView) -> bool:
        return False

    def write_in_ub(
        self, core: Core, view: UbView, footprint: Any, name: str, where: Position, is_done: bool
    ) -> None:
        """A pipe is about to write to UB. Only a vector function notifies when it `is_done`."""

    def probe_on_core(
        self,
        instr: Probe,
        core: Core,
        values: Sequence[Any],
        register: Callable[[Any], Register] | None,
    ) -> None:
        """A probe runs in Scalar's code or, if `register` is given, in a vector function."""

    def python_line(self, frame: FrameType, core: Core) -> None:
        """An `aicore` kernel is about to run a line."""


class LastLaunch(Watcher):
    """Counts the launches, and keeps the arrays that the last one may read and write."""

    def __init__(self) -> None:
        self.number = 0  # counted from 1
        self._read: list[Array] = []
        self._written: list[Array] = []

    def launch(self, read: set[Buffer], written: set[Buffer]) -> None:
        self.number += 1
        self._read = [each.data for each in read]
        self._written = [each.data for each in written]

    def only_reads(self, array: Array) -> bool:
        is_read = any(np.may_share_memory(each, array) for each in self._read)
        return is_read and not any(np.may_share_memory(each, array) for each in self._written)


class Author(NamedTuple):
    """The line and the thread that made a value."""

    where: Position
    name: str  # the thread, as a message names it
    place: tuple[int, int, int]  # its launch, its block and its number there


def _author(instr: nodes.Instr, group: Group, lane: int, launch: int) -> Author:
    block = int(group.residents.block[group.slot[lane]])
    return Author(instr.where, group.name(lane), (launch, block, int(group.thread[lane])))


class Stores(Watcher):
    """Records which elements of a host array are stored to, and who last stored `element`."""

    def __init__(self, array: Array, element: int = -1) -> None:
        self.written = np.zeros(array.size, bool)
        self.is_read = False
        self.is_writable = False
        self.author: Author | None = None
        self.builds_on_it = False  # whether that element was read or added to before any store
        self.is_summed = False  # whether its last change was an atomic add
        # The atomics since its last store: their threads, their count, and the sum of |operand|.
        self.updaters: set[tuple[int, int, int]] = set()
        self.updates = 0
        self.magnitude = 0.0
        self._array = array
        self._element = element
        self._launches = 0
        self._offsets: dict[Buffer, int | None] = {}

    def _offset_of(self, buffer: Buffer) -> int | None:
        """Returns the buffer's byte offset in the array, of which it may be a part, or None."""
        if buffer not in self._offsets:
            start = buffer.data.ctypes.data - self._array.ctypes.data
            self._offsets[buffer] = start if np.may_share_memory(buffer.data, self._array) else None
        return self._offsets[buffer]

    def launch(self, read: set[Buffer], written: set[Buffer]) -> None:
        self._launches += 1
        self._offsets.clear()
        self.is_read |= any(self._offset_of(buffer) is not None for buffer in read)
        self.is_writable |= any(self._offset_of(buffer) is not None for buffer in written)

    def access(self, event: AccessEvent) -> None:
        instr = event.instr
        is_load = isinstance(event.instr, nodes.Load)
        if is_load and self._element < 0:
            return
        start = self._offset_of(event.buffer)
        if start is None:
            return
        size = self._array.itemsize
        offsets = event.offset.array + start
        for byte in range(0, instr.type.size, size):
            elements = (offsets + byte) // size
            if not is_load:
                self.written[elements[(elements >= 0) & (elements < self._array.size)]] = True
            if self._element < 0:
                continue
            hits = np.flatnonzero(elements == self._element)
            if len(hits):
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
        for block, thread in zip(blocks.tolist(), threads.tolist()):
            self.updaters.add((self._launches, block, thread))
        self.updates += len(hits)
        if isinstance(instr.type, Scalar):
            terms = event.mask.pick_array(dense(event.strand.value(instr.args[-1])))[hits]
            self.magnitude += float(np.abs(terms.astype(np.float64)).sum())

    def copy(self, buffer: Buffer, span: range, kind: str, block: int, where: Position) -> None:
        start = self._offset_of(buffer)
        if start is None:
            return
        self.is_read |= kind != "write"
        size = self._array.itemsize
        first, last = (max(0, start + byte) // size for byte in (span[0], span[-1]))
        is_hit = first <= self._element <= last
        if is_hit:
            self.builds_on_it |= not self.author and kind != "write"
        if kind != "read":
            self.is_writable = True
            self.written[first : last + 1] = True
            if is_hit:
                self.author = Author(where, f"block {block}", (self._launches, block, 0))
                self.is_summed = kind != "write"
                self.updaters = self.updaters | {self.author.place} if self.is_summed else set()
                self.updates = self.updates + 1 if self.is_summed else 0


class FirstNonFinite(NamedTuple):
    """An operation that made a NaN or an infinity from operands that were none."""

    author: Author
    how: str  # the operation with its operands, such as "div(0.0, 0.0)"
    nearness: int  # 2 in the suspect thread, 1 elsewhere in its block, and else 0


class NonFinite(Watcher):
    """Finds the first NaN and infinity in a suspect thread, or else its block, or else anywhere."""

    def __init__(self, suspect: tuple[int, int, int]) -> None:
        self.first_non_finite: dict[str, FirstNonFinite] = {}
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
            made = _test_lanes(test, strand.value(result), result.type)
            if made.any():
                for arg in instr.args:
                    given = _test_lanes(test, strand.value(arg), arg.type)
                    if isinstance(instr, nodes.Warp):  # any lane may have brought it
                        given = (mask.bits & given).reshape(-1, WARP).any(axis=1).repeat(WARP)
                    made = made & ~given
                self._record(instr, strand, np.flatnonzero(mask.bits & made), what)

    def _record(
        self, instr: nodes.Compute | nodes.Warp, strand: Strand, lanes: Array, what: str
    ) -> None:
        group = strand.group
        launch, block, thread = self._suspect
        in_block = (group.residents.block[group.slot[lanes]] == block) & (self._launches == launch)
        nearness = in_block.astype(int) + (in_block & (group.thread[lanes] == thread))
        if len(lanes) and (
            what not in self.first_non_finite
            or nearness.max() > self.first_non_finite[what].nearness
        ):
            lane = lanes[nearness.argmax()]
            detail = getattr(instr, "detail", None)
            operands = ", ".join(str(lane_value(strand.value(arg), lane)) for arg in instr.args)
            name = detail if isinstance(detail, str) else instr.op.name.lower()
            author = _author(instr, group, lane, self._launches)
            self.first_non_finite[what] = FirstNonFinite(
                author, f"{name}({operands})", nearness.max()
            )


def _test_lanes(test: np.ufunc, value: Any, kind: Type) -> Any:
    """Applies a test of floats to each lane. A record counts only if it is a packed pair."""
    if isinstance(kind, Record) and kind.packed:
        halves = np.ascontiguousarray(value).view(kind.fields[0].type.storage)
        return test(halves).reshape(-1, 2).any(axis=1)
    return test(dense(value)) if isinstance(kind, Scalar) and kind.is_float else np.False_
