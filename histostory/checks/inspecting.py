"""Reads the source's variables at the probes of a launch, for `debug --at` and for a fault."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from histostory.checks.provenance import Watcher
from histostory.core.core import Core
from histostory.core.python import Global, Tensor
from histostory.core.ub import UbView
from histostory.core.vector.frame import Register
from histostory.errors import Position
from histostory.ir.opcodes import Space
from histostory.ir.probes import Fields, Form, InMemory, Items, Lanes, Number, Probe, Stops
from histostory.ir.types import GARBAGE, Array, Scalar, Type, array_of, dimensions
from histostory.simt.affine import lane_value
from histostory.simt.events import Strand
from histostory.simt.memory import Memory

_MOST_ELEMENTS = 1 << 14  # a longer array is cut short


class Selection(NamedTuple):
    """A block and a thread, either of which may be any. Each is a number, or its coordinates."""

    block: int | tuple[int, ...] | None = None
    thread: int | tuple[int, ...] | None = None


def are_lanes_selected(selections: Sequence[Selection], strand: Strand, lanes: Array) -> Array:
    group = strand.group
    chosen = np.zeros(len(lanes), bool)
    for block, thread in selections:
        matches = np.ones(len(lanes), bool)
        if block is not None:
            matches &= group.residents.block[group.slot[lanes]] == _flat(block, group.geometry.grid)
        if thread is not None:
            matches &= group.thread[lanes] == _flat(thread, group.geometry.block)
        chosen |= matches
    return chosen


def are_pipes_selected(selections: Sequence[Selection], block: int) -> bool:
    return any(each.thread is None and each.block in (None, block) for each in selections)


def _flat(index: int | tuple[int, ...], dims: Sequence[int]) -> int:
    if isinstance(index, int):
        return index
    return sum(each * math.prod(dims[:axis]) for axis, each in enumerate(index))


class EnoughRowsError(Exception):
    """Ends a run once the limit of rows is reached."""


def plain_value(value: Any) -> Any:
    """Converts to Python's own numbers, lists and dicts. A float keeps its shortest digits."""
    if isinstance(value, np.void) and value.dtype.names:
        return {name: plain_value(value[name]) for name in value.dtype.names}
    if isinstance(value, np.ndarray):
        return value.tolist() if value.dtype.kind in "biu" else list(map(plain_value, value))
    if isinstance(value, np.generic):
        return float(str(value)) if "float" in value.dtype.name else value.item()
    return value


class Inspector(Watcher):
    """Makes a row of variables at each probe. With no `limit` it keeps the last, for a fault."""

    def __init__(self, stops: Stops, selections: Sequence[Selection], limit: int | None) -> None:
        self.stops = stops
        self._selections = selections
        self._limit = limit
        self.rows: list[dict[str, Any]] = []
        self.is_cut_short = False
        self.sees_second_runs = limit is None
        self.programs: dict[object, Any] = {}  # what has been compiled with these stops
        self._launch = -1

    def begin(self, memory: Memory) -> None:
        self._launch += 1

    def _add_row(self, block: int, thread: int | None, where: Position, variables: Any) -> None:
        if self._limit is None:
            self.rows.clear()
        elif len(self.rows) == self._limit:
            self.is_cut_short = True
            raise EnoughRowsError
        who = {"launch": self._launch, "block": block, "thread": thread}
        self.rows.append(who | {"file": where.file, "line": where.line, "variables": variables})

    def probe(self, instr: Probe, strand: Strand, memory: Memory) -> None:
        group = strand.group
        lanes = strand.mask.lanes
        values = [strand.value(each) for each in instr.args]
        arrays: dict[object, Any] = {}  # a block's threads all see the same
        for lane in lanes[are_lanes_selected(self._selections, strand, lanes)].tolist():
            slot = int(group.slot[lane])
            reader = _ProbeReader((lane_value(each, lane) for each in values), memory, slot, arrays)
            block = int(group.residents.block[slot])
            thread = int(group.thread[lane])
            self._add_row(block, thread, instr.where, reader.read(instr.variables))

    def probe_on_core(
        self,
        instr: Probe,
        core: Core,
        values: Sequence[Any],
        register: Callable[[Any], Register] | None,
    ) -> None:
        if are_pipes_selected(self._selections, core.block):
            reader = _ProbeReader(iter(values), core.launch.memory, core.slot, {}, register)
            self._add_row(core.block, None, instr.where, reader.read(instr.variables))

    def python_line(self, frame: FrameType, core: Core) -> None:
        where = Position.at(frame.f_code.co_filename, frame.f_lineno)
        if self.stops.wants(where) and are_pipes_selected(self._selections, core.block):
            self._add_row(core.block, None, where, python_variables(frame.f_locals))


def python_variables(names: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the printable variables in a frame of an `aicore` kernel, which Python runs."""
    variables: dict[str, Any] = {}
    for name, value in names.items():
        if not name.isidentifier():
            continue
        if isinstance(value, Global):
            variables[name] = f"&{value.argument.name}[{value.start}]"
        elif isinstance(value, Tensor):
            variables[name] = _elements(value.data.view(np.uint8), None, value.kind)
        elif isinstance(value, int | float | np.generic):
            variables[name] = plain_value(value)
    return variables


class _ProbeReader:
    """Takes a probe's operands in order, for one thread or one core."""

    def __init__(
        self,
        values: Iterator[Any],
        memory: Memory,
        slot: int,
        arrays: dict[object, Any],
        register: Callable[[Any], Register] | None = None,
    ) -> None:
        self._values = values
        self._memory = memory
        self._slot = slot
        self._arrays = arrays
        self._register = register

    def read(self, form: Form) -> Any:
        if isinstance(form, Fields):
            return {name: self.read(each) for name, each in form.forms.items()}
        if isinstance(form, Items):
            return [self.read(each) for each in form.forms]
        if isinstance(form, Number):
            return self._number(form)
        if isinstance(form, Lanes):
            return self._lanes(form)
        pointer = int(next(self._values))
        if isinstance(form, InMemory):
            extents = tuple(int(next(self._values)) for _ in range(form.extents))
            key = self._slot, pointer, extents, form
            if key not in self._arrays:
                self._arrays[key] = self._array(form, pointer, extents)
            return self._arrays[key]
        return self._pointer(pointer)

    def _number(self, form: Number) -> Any:
        given = next(self._values)
        if isinstance(given, Register):  # a struct that we do not know holds one
            return None
        value = np.array(given).astype(form.type.storage).reshape(-1)[:1]
        flag = value
        if form.has_flag:
            flag = np.array(next(self._values)).astype(f"u{form.type.size}").reshape(-1)[:1]
        may_be_undefined = form.has_flag or form.type.size >= 4
        if may_be_undefined and (flag.view(np.uint8) == GARBAGE).all():
            return None
        return plain_value(value[0])

    def _pointer(self, pointer: int) -> str | None:
        buffer = self._memory.find(pointer)
        if pointer == 0 or not buffer.name:
            return None if pointer else "nullptr"
        size = max(dimensions(buffer.holds)[1].size, 1)
        index, rest = divmod(pointer - buffer.base, size)
        element = f"&{buffer.name}[{index}]"
        return f"{element} + {rest} B" if rest else element

    def _array(self, form: InMemory, pointer: int, extents: tuple[int, ...]) -> Any:
        """Reads an array in UB. One in GM may be huge, and is shown as its pointer."""
        buffer = self._memory.find(pointer)
        if buffer.space is not Space.UB:
            return self._pointer(pointer)
        offset = pointer - buffer.base
        if form.counts_bytes:
            extents = (min(extents[0] or buffer.size, buffer.size - offset) // form.element.size,)
        whole = array_of(form.element, extents) if form.element.size else buffer.holds
        if not 0 <= offset <= buffer.size - whole.size:
            return self._pointer(pointer)
        start = self._slot * buffer.pitch + offset
        part = slice(start, start + whole.size)
        shape, element = dimensions(whole)
        is_defined = buffer.written[part] if isinstance(buffer, UbView) else None
        items = _elements(buffer.data[part], is_defined, element)
        for length in reversed(shape[1:]):
            items = [items[n : n + length] for n in range(0, len(items), length)]
        return items if shape else items[0]

    def _lanes(self, form: Lanes) -> list[Any] | None:
        handle = next(self._values)
        if self._register is None:
            return None
        register = self._register(handle)
        is_defined = None if register.causes is None else register.causes[0] == 0
        if is_defined is not None and not is_defined.any():
            return None
        if form.element is None:
            return [int(bit != 0) for bit in register.bytes()[0]]
        return _elements(register.bytes()[0], is_defined, form.element)


def _elements(data: Array, is_defined: Array | None, element: Type) -> list[Any]:
    """Where nothing tracks the bytes, an element that is all garbage counts as undefined."""
    size = element.size
    data = np.ascontiguousarray(data[: _MOST_ELEMENTS * size])
    is_garbage = (data == GARBAGE).reshape(-1, size).all(axis=1)
    if is_defined is not None:
        is_garbage &= ~is_defined[: len(data)].reshape(-1, size).all(axis=1)
    dtype = element.storage if isinstance(element, Scalar) else element.dtype
    values: list[Any] = plain_value(data.view(dtype))
    return [None if lacks else value for value, lacks in zip(values, is_garbage)]
