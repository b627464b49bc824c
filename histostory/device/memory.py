"""GM and UB as buffers of bytes, and the arrays that were declared over them."""

import math
from dataclasses import dataclass

import numpy as np

from histostory.compiler.types import GARBAGE, Array, Element, Space, round_up, storage
from histostory.errors import KernelError, Position
from histostory.limits import SECTOR, UB_ALIGNMENT

_GM_ALIGNMENT = 512


class Buffer:
    """One GM array, or one UB array for every block of a batch, `pitch` bytes apart."""

    def __init__(self, space: Space, data: Array, address: int = 0, pitch: int = 0) -> None:
        self.space = space
        self.data = data
        self.address = address
        self.pitch = pitch
        self.may_change = space == "UB"  # what nobody writes cannot race
        self._original: Array | None = None
        self._views: dict[tuple[np.dtype[np.generic], int], Array] = {}

    @classmethod
    def in_ub(cls, size: int, blocks: int) -> "Buffer":
        pitch = round_up(size, UB_ALIGNMENT)
        # UB is not zeroed, so a kernel that runs unchecked must not find zeros there.
        return cls("UB", np.full(pitch * blocks, GARBAGE, np.uint8), pitch=pitch)

    def elements(self, kind: Element, step: int) -> Array:
        """The elements that start every `step` bytes. They overlap if that is below their size."""
        key = storage(kind), step
        if key not in self._views:
            count = max(0, (len(self.data) - kind.itemsize) // step + 1)
            self._views[key] = np.ndarray((count,), key[0], self.data, 0, (step,))
        return self._views[key]

    def before_write(self, name: str, where: Position) -> None:
        if self.space == "GM" and self._original is None:
            if not self.data.flags.writeable:
                summary = f"the kernel writes `{name}`, which is a read-only array"
                raise KernelError("launch", summary, where, remedy="pass a copy of it")
            self._original = self.data.copy()

    def undo(self) -> None:
        if self._original is not None:
            self.data[:] = self._original


@dataclass(frozen=True, eq=False)
class Declared:
    """An array as the user named and shaped it."""

    name: str
    buffer: Buffer
    element: Element
    shape: tuple[int, ...]

    def coordinates(self, byte: int) -> list[int]:
        """The indices of the element at a byte of the buffer. The first may be out of range."""
        index = (byte % self.buffer.pitch if self.buffer.pitch else byte) // self.element.itemsize
        found = []
        for axis in range(len(self.shape)):
            coordinate, index = divmod(index, math.prod(self.shape[axis + 1 :]) or 1)
            found.append(coordinate)
        return found

    def element_at(self, byte: int) -> str:
        return f"{self.name}{self.coordinates(byte)}"


class GlobalMemory:
    """The arrays of one launch. Those that hold the same bytes share a buffer."""

    def __init__(self, where: Position) -> None:
        self._where = where
        self._spans: dict[tuple[int, int], Declared] = {}
        self.size = 0

    @property
    def sectors(self) -> int:
        return self.size // SECTOR

    def declare(self, name: str, array: Array, element: Element) -> Declared:
        start = array.__array_interface__["data"][0]
        span = start, start + array.nbytes
        for (low, high), other in self._spans.items():
            if (low, high) == span:
                return Declared(name, other.buffer, element, array.shape or (1,))
            if max(low, span[0]) < min(high, span[1]):
                summary = f"the arrays `{other.name}` and `{name}` partly overlap"
                remedy = "pass the whole array and move through it with a[k:], or pass a copy"
                raise KernelError("launch", summary, self._where, remedy=remedy)
        buffer = Buffer("GM", np.asarray(array).reshape(-1).view(np.uint8), self.size)
        self.size += round_up(array.nbytes, _GM_ALIGNMENT)
        self._spans[span] = Declared(name, buffer, element, array.shape or (1,))
        return self._spans[span]

    def undo(self) -> None:
        for declared in self._spans.values():
            declared.buffer.undo()
