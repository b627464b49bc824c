"""Memory as buffers of bytes. A pointer is a number that encodes a buffer and an offset."""

from collections.abc import Callable, Container, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np

from histostory.errors import KernelError, Position
from histostory.ir.nodes import Allocation
from histostory.ir.opcodes import Space
from histostory.ir.types import GARBAGE, UINT8, Array, ArrayOf, Type, array_of, path_to, round_up

# Buffers start this far apart, so a pointer out of bounds still belongs to its buffer. The number
# is not round, so that no likely index leads from one buffer into another. Its low 32 bits are
# clear, and are left for an address in UB.
SPACING = 0x2C93 << 32
_BLOCK_BYTES = 32  # the chip rounds an allocation up to this
_WORD_BYTES = 4


class Buffer:
    """One allocation. UB has a copy for each block, and the stack one for each thread."""

    def __init__(self, name: str, space: Space, holds: Type, data: Array, pitch: int = 0) -> None:
        self.name = name
        self.space = space
        self.holds = holds
        self.size = holds.size
        self.data = data
        self.pitch = pitch  # bytes from one copy to the next
        self.number = 0  # its place among the buffers
        self.base = 0  # the pointer to its start
        self.address = 0  # where it is in GM, for the caches, or in UB
        self.may_change = True
        self.is_constant = False
        # Whether each byte has been written. A buffer in UB has these flags if other pipes share
        # them, and one in GM if some of its bytes are known to be unwritten.
        self.written: Array | None = None
        # For a buffer that is made at run time, this is the one that static analysis knows it as.
        self.stand_in: Buffer | None = None
        self.backup: Array | None = None  # a copy of its data, if the caller has one anyway
        self._original: Array | None = None
        self._originally_written: Array | None = None
        self._views: dict[tuple[np.dtype[np.generic], int, int], Array] = {}

    def elements(self, dtype: np.dtype[np.generic], step: int, start: int = 0) -> Array:
        """Returns a view with an element every `step` bytes. They overlap if they are larger."""
        key = dtype, step, start
        if key not in self._views:
            self._views[key] = strided(self.data, dtype, step, start)
        return self._views[key]

    def part_at(self, offset: int, size: int) -> str:
        """Returns the user's name for these bytes of any copy, such as `tile[2, 5]`."""
        return self.name + path_to(self.holds, offset % self.pitch if self.pitch else offset, size)

    def before_write(self, where: Position, name: str = "") -> None:
        """At the first write to GM, checks that it is allowed and saves the data for `undo`."""
        if self.space is Space.GM and self._original is None:
            if self.is_constant:
                summary = f"the kernel writes `{self.name}`, which is constant"
                remedy = "write to a copy of it; or drop its `const` or `__constant__`"
                raise KernelError("bounds", summary, where, remedy=remedy)
            if not self.data.flags.writeable:
                summary = f"the kernel writes `{name or self.name}`, which is a read-only array"
                remedy = "pass a copy of it; another library's tensor must be shared, not copied"
                raise KernelError("launch", summary, where, remedy=remedy)
            self._original = self.data.copy() if self.backup is None else self.backup
            if self.written is not None:
                self._originally_written = np.packbits(self.written)

    def snapshot_at_launch(self) -> "Buffer":
        """Returns an independent copy with what this buffer held when the launch began."""
        twin = copy(self)
        twin._views = {}
        twin._original = None
        if self.may_change:
            twin.data = (self.data if self._original is None else self._original).copy()
        if self._originally_written is not None:
            twin.written = np.unpackbits(self._originally_written, count=len(self.data)).view(bool)
        elif self.written is not None:
            twin.written = self.written.copy()
        return twin

    def undo(self) -> None:
        if self._original is not None:
            self.data[:] = self._original
        if self._originally_written is not None and self.written is not None:
            self.written[:] = np.unpackbits(self._originally_written, count=len(self.written))


def unwritten_gm(verb: str, buffer: Buffer, where: Position, byte: int) -> KernelError:
    summary = f"{verb} of {buffer.part_at(byte, 1)}, which nothing has written"
    remedy = f"`{buffer.name}` starts undefined: write it first, or clear it, as with np.zeros"
    return KernelError("uninitialized", summary, where, remedy=remedy)


def strided(data: Array, dtype: np.dtype[np.generic], step: int, start: int = 0) -> Array:
    count = max(0, (len(data) - start - dtype.itemsize) // step + 1)
    return np.ndarray((count,), dtype, data, start if count else 0, (step,))


class Padded(np.ndarray[Any, Any]):
    """An array in an allocation that is rounded up to 32 B, as on the chip. Copies may use that."""

    room: Array  # all of its bytes

    @classmethod
    def copy_of(cls, array: Array) -> "Padded":
        room = np.full(round_up(max(array.nbytes, 1), _BLOCK_BYTES), GARBAGE, np.uint8)
        padded = room[: array.nbytes].view(array.dtype).reshape(array.shape).view(cls)
        padded[...] = array
        padded.room = room
        return padded

    def __array_finalize__(self, other: Any) -> None:
        if self.base is not None and hasattr(other, "room"):
            self.room = other.room


@dataclass(frozen=True, eq=False)
class Argument:
    """An array as the user passed it. Two that hold the same bytes share a buffer."""

    name: str
    buffer: Buffer
    element: Type
    shape: tuple[int, ...]


class Memory:
    """The buffers of one launch."""

    def __init__(self, where: Position, gm_alignment: int) -> None:
        self._where = where
        self._alignment = gm_alignment
        self.null_buffer = Buffer("", Space.GM, ArrayOf(UINT8, 0), np.zeros(0, np.uint8))
        self.buffers = [self.null_buffer]  # the null pointer's
        self._spans: dict[tuple[int, int], Buffer] = {}  # by the host's addresses
        self.indirect: set[Buffer] = set()  # the buffers that the arguments only point to
        self.other_names: dict[Buffer, list[str]] = {}  # the aliases of an array passed twice
        self.gm_bytes = 0
        self.originals: Sequence[tuple[Array, Array]] = ()  # as in `Supervisor`
        self.globals: dict[object, Buffer] = {}  # the kernel's own variables in GM

    def snapshot_at_launch(self) -> "Memory":
        """Copies the arguments and the globals as the launch found them. Pointers stay valid."""
        twin = Memory(self._where, self._alignment)
        globals_ = set(self.globals.values())
        arguments = takewhile(lambda e: e.space is Space.GM and e not in globals_, self.buffers[1:])
        twins = {each: each.snapshot_at_launch() for each in arguments}
        twin.buffers += twins.values()
        twin.indirect = {twins[each] for each in self.indirect}
        twin.gm_bytes = self.gm_bytes
        for variable, buffer in self.globals.items():
            twin.globals[variable] = twin._add(buffer.snapshot_at_launch(), buffer.size)
        return twin

    def allocate_global(self, variable: Allocation, data: Array) -> Buffer:
        if variable not in self.globals:
            self.globals[variable] = self.allocate_in_gm(variable.name, variable.holds, data)
            self.globals[variable].is_constant = variable.is_constant
        return self.globals[variable]

    def set_written_flags(
        self, flags_of: Callable[[Array, bool], Array | None], read: Container[Buffer] | None
    ) -> None:
        """Sets the arguments' `written` flags. `read` has what the kernel may read, if known."""
        for buffer in self._spans.values():
            buffer.written = flags_of(buffer.data, read is None or buffer in read)

    def find(self, pointer: int) -> Buffer:
        number = (pointer + SPACING // 2) // SPACING
        return self.buffers[number] if 0 <= number < len(self.buffers) else self.null_buffer

    def spaces(self, pointers: Any) -> Array:
        """Returns the number of each pointer's `Space`, or 0 for a pointer to nothing."""
        spaces = np.array([0, *(buffer.space.value for buffer in self.buffers[1:]), 0])
        return np.asarray(spaces.take((pointers + SPACING // 2) // SPACING, mode="clip"))

    def belongs(self, pointers: Array, buffer: Buffer) -> Array:
        """Returns for each pointer whether `find` gives this buffer."""
        numbers = (pointers + SPACING // 2) // SPACING
        known = (numbers > 0) & (numbers < len(self.buffers))
        return np.asarray(np.where(known, numbers, 0) == buffer.number)

    def add(self, buffer: Buffer, address: int = 0) -> None:
        buffer.number = len(self.buffers)
        buffer.base = buffer.number * SPACING + address
        self.buffers.append(buffer)

    def _add(self, buffer: Buffer, gm_bytes: int) -> Buffer:
        self.add(buffer)
        buffer.address = self.gm_bytes
        self.gm_bytes += round_up(gm_bytes, self._alignment)
        return buffer

    def allocate_in_gm(self, name: str, holds: Type, data: Array) -> Buffer:
        return self._add(Buffer(name, Space.GM, holds, data), len(data))

    def allocate_copies(self, name: str, space: Space, holds: Type, copies: int) -> Buffer:
        """Allocates in UB or on the stack. It holds garbage, since the chip does not zero it."""
        alignment = _BLOCK_BYTES if space is Space.UB else max(_WORD_BYTES, holds.alignment)
        pitch = round_up(holds.size, alignment)
        buffer = Buffer(name, space, holds, np.full(pitch * copies, GARBAGE, np.uint8), pitch)
        return self._add(buffer, len(buffer.data) if space is Space.LOCAL else 0)

    def argument(self, name: str, array: Array, element: Type) -> Argument:
        start = array.__array_interface__["data"][0]
        shape = array.shape or (1,)
        span = start, start + array.nbytes
        for (low, high), other in self._spans.items():
            if (low, high) == span:
                self.other_names.setdefault(other, []).append(name)
                return Argument(name, other, element, shape)
            if max(low, span[0]) < min(high, span[1]):
                summary = f"the arrays `{other.name}` and `{name}` partly overlap"
                remedy = "pass the whole array and move through it in the kernel, or pass a copy"
                raise KernelError("launch", summary, self._where, remedy=remedy)
        data = np.asarray(array).reshape(-1).view(np.uint8)
        data = getattr(array, "room", data)
        self._spans[span] = self.allocate_in_gm(name, array_of(element, shape), data)
        for given, original in self.originals:
            if given is array and original.flags.c_contiguous:
                self._spans[span].backup = np.asarray(original).reshape(-1).view(np.uint8)
        return Argument(name, self._spans[span], element, shape)

    def undo(self) -> None:
        for buffer in self.buffers:
            buffer.undo()
