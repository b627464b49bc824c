"""Records every write to one element of an array, for `debug --watch`."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from histostory.checks.inspecting import (
    Selection,
    are_lanes_selected,
    are_pipes_selected,
    plain_value,
)
from histostory.checks.provenance import Watcher
from histostory.core.core import Core
from histostory.core.spans import Span, first_common_byte
from histostory.core.ub import UbView
from histostory.errors import Position
from histostory.ir import nodes
from histostory.ir.opcodes import Space
from histostory.ir.types import GARBAGE, Array, Scalar, dimensions
from histostory.simt.events import AccessEvent, Listener
from histostory.simt.memory import Buffer, Memory

LAST_ROWS = 10  # so many of the last rows are kept, even beyond the limit


class WatchedElement(NamedTuple):
    array: str
    indices: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.array}[{', '.join(map(str, self.indices))}]"

    def flat(self, shape: Sequence[int]) -> int | None:
        """Returns its index in the flattened array, or None if it is outside."""
        if len(self.indices) == 1:  # a single index counts through the whole array, as in C++
            shape = [math.prod(shape)]
        is_outside = any(n >= size for n, size in zip(self.indices, shape))
        if is_outside or len(shape) != len(self.indices):
            return None
        return int(np.ravel_multi_index(self.indices, tuple(shape)))


class _Cell(NamedTuple):
    """Where an element is in a buffer, or in each block's copy of it."""

    element: WatchedElement
    buffer: Buffer
    offset: int
    dtype: np.dtype[Any]

    def bytes(self, slot: int) -> Array:
        start = slot * self.buffer.pitch + self.offset
        return self.buffer.data[start : start + self.dtype.itemsize].copy()

    def value(self, data: Array) -> Any:
        is_undefined = len(data) > 1 and (data == GARBAGE).all()
        return None if is_undefined else plain_value(data.view(self.dtype)[0])


class WriteWatch(Watcher):
    """Makes a row, with the old and the new value, for each write by the selected threads."""

    def __init__(
        self, elements: Sequence[WatchedElement], selections: Sequence[Selection], limit: int
    ) -> None:
        self._elements = elements
        self._selections = selections
        self._limit = limit
        self.rows: list[dict[str, Any]] = []
        self.last_rows: deque[dict[str, Any]] = deque(maxlen=LAST_ROWS)
        self.count = 0
        self.found: set[WatchedElement] = set()
        self.shapes: dict[str, tuple[int, ...]] = {}  # of all the arrays that it has seen
        self.arrays: Mapping[str, Array] = {}  # an operator's arguments, by its own names
        self._launch = -1
        self._cells: dict[Buffer, list[_Cell]] = {}
        # A pipe announces a write before it makes it. These rows still lack their new values.
        self._unfinished: list[tuple[dict[str, Any], _Cell, int]] = []
        self._last_bytes: dict[tuple[_Cell, int], Array] = {}  # by block, after its last write

    def begin(self, memory: Memory) -> None:
        self._memory = memory
        self._cells = {}
        self._last_bytes = {}
        self._launch += 1

    def end(self) -> None:
        self.settle()
        for buffer in self._memory.buffers:
            self._cells_in(buffer)
        self._cells = {}

    def _cells_in(self, buffer: Buffer) -> list[_Cell]:
        if buffer not in self._cells:
            is_stack = buffer.space is Space.LOCAL or getattr(buffer, "is_stack", False)
            cells = [] if is_stack else [self._cell(each, buffer) for each in self._elements]
            self._cells[buffer] = list(filter(None, cells))
            self.found.update(each.element for each in self._cells[buffer])
        return self._cells[buffer]

    def _cell(self, element: WatchedElement, buffer: Buffer) -> _Cell | None:
        self.shapes |= {name: array.shape for name, array in self.arrays.items()}
        array = self.arrays.get(element.array)
        if array is not None:
            flat = element.flat(array.shape or (1,))
            if flat is None or buffer.space is not Space.GM:
                return None
            offset = array.ctypes.data + flat * array.itemsize - buffer.data.ctypes.data
            is_inside = 0 <= offset < buffer.size
            return _Cell(element, buffer, offset, array.dtype) if is_inside else None
        shape, kind = dimensions(buffer.holds)
        names = [buffer.name, *self._memory.other_names.get(buffer, ())]
        self.shapes |= {name: shape or (1,) for name in names if name and name not in self.arrays}
        flat = element.flat(shape or (1,)) if element.array in names else None
        if flat is None:
            return None
        dtype = kind.storage if isinstance(kind, Scalar) else kind.dtype
        return _Cell(element, buffer, flat * kind.size, dtype)

    def _add_row(
        self,
        cell: _Cell,
        block: int,
        thread: int | None,
        where: Position,
        operation: str,
        old: Array,
    ) -> dict[str, Any]:
        row: dict[str, Any] = {"launch": self._launch, "block": block, "thread": thread}
        row |= {"file": where.file, "line": where.line, "element": str(cell.element)}
        row |= {"operation": operation, "old": cell.value(old), "new": None}
        self.count += 1
        self.last_rows.append(row)
        if len(self.rows) < self._limit:
            self.rows.append(row)
        return row

    # Threads

    def on_access(self, instr: nodes.Access, buffer: Buffer) -> Listener | None:
        return None if isinstance(instr, nodes.Load) or not self._cells_in(buffer) else self.access

    def access(self, event: AccessEvent) -> None:
        if isinstance(event.instr, nodes.Load):
            return
        size = event.instr.type.size
        offsets = event.offset
        for cell in self._cells_in(event.buffer):
            low = cell.offset - size
            high = cell.offset + cell.dtype.itemsize
            if offsets.high > low and offsets.low < high:
                hits = np.flatnonzero((offsets.array > low) & (offsets.array < high))
                if len(hits):
                    self._record_after(event, cell, hits)

    def _record_after(self, event: AccessEvent, cell: _Cell, hits: Array) -> None:
        """Adds a callback to the event, which records the writes of the lanes in `hits`."""
        self.settle()
        group = event.mask.group
        earlier = event.callback
        slots = group.slot[event.mask.lanes[hits]] if event.owners is None else event.owners[hits]
        if not cell.buffer.pitch:  # all blocks share GM
            slots = np.zeros_like(slots)
        before = {slot: cell.bytes(slot) for slot in set(slots.tolist())}

        def callback(event: AccessEvent) -> None:
            if earlier:
                earlier(event)
            turns = np.arange(len(hits))
            if event.order is not None:
                turns = np.argsort(np.argsort(event.order)[hits])
            for slot, old in before.items():
                self._record_lanes(event, cell, hits[turns][slots[turns] == slot], slot, old)

        event.callback = callback

    def _record_lanes(
        self, event: AccessEvent, cell: _Cell, hits: Array, slot: int, old: Array
    ) -> None:
        """The hits are in the order of their writes. An atomic leaves what the next one finds."""
        instr = event.instr
        group = event.mask.group
        lanes = event.mask.lanes[hits]
        if isinstance(instr, nodes.Atomic):
            operation = f"atomic {instr.op.name.lower()}"
            values = np.broadcast_to(event.old_values, event.mask.count)
            sources = np.append(hits[1:], -1)  # the last one's result is in memory
        else:
            operation = "store"
            values = np.broadcast_to(event.value, event.mask.count)
            sources = hits
        selected = are_lanes_selected(self._selections, event.strand, lanes)
        for lane, source, is_selected in zip(lanes, sources, selected):
            new = cell.bytes(slot)
            if source >= 0:
                start = int(event.offset.array[source]) - cell.offset
                new = _apply_write(old, np.frombuffer(values[source].tobytes(), np.uint8), start)
            if is_selected:
                block = int(group.residents.block[group.slot[lane]])
                thread = int(group.thread[lane])
                row = self._add_row(cell, block, thread, instr.where, operation, old)
                row["new"] = cell.value(new)
            old = new
        self._last_bytes[cell, int(group.residents.block[slot])] = old

    # The pipes

    def copy(self, buffer: Buffer, span: range, kind: str, block: int, where: Position) -> None:
        if kind == "read":
            return
        for cell in self._cells_in(buffer):
            if span.start < cell.offset + cell.dtype.itemsize and cell.offset < span.stop:
                self.settle()
                if are_pipes_selected(self._selections, block):
                    row = self._add_row(cell, block, None, where, kind, cell.bytes(0))
                    self._unfinished.append((row, cell, 0))

    def is_watching(self, view: UbView) -> bool:
        return bool(self._cells_in(view))

    def write_in_ub(
        self, core: Core, view: UbView, footprint: Any, name: str, where: Position, is_done: bool
    ) -> None:
        for cell in self._cells_in(view):
            span = Span(view.address + cell.offset, cell.dtype.itemsize)
            is_hit = first_common_byte(footprint, span) is not None
            if not is_hit or not are_pipes_selected(self._selections, core.block):
                continue
            self.settle()
            old = cell.bytes(core.slot)
            if is_done:
                old = self._last_bytes.get((cell, core.block), np.full_like(old, GARBAGE))
            row = self._add_row(cell, core.block, None, where, name, old)
            self._unfinished.append((row, cell, core.slot))
            if is_done:
                self.settle()

    def settle(self) -> None:
        for row, cell, slot in self._unfinished:
            new = cell.bytes(slot)
            self._last_bytes[cell, row["block"]] = new
            row["new"] = cell.value(new)
        self._unfinished.clear()


def _apply_write(element: Array, written: Array, start: int) -> Array:
    """Returns the element's bytes after a write that begins at its byte `start`, or before it."""
    new = element.copy()
    low = max(start, 0)
    high = min(start + len(written), len(element))
    new[low:high] = written[low - start : high - start]
    return new
