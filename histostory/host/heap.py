"""A program's memory in GM.

An allocation's pointer is its buffer number times `SPACING`, as in a launch's `Memory`. So a kernel
takes it as it is, and the host crashes if it dereferences it.
"""

import re
from collections import deque
from typing import NamedTuple

import numpy as np

from histostory.errors import KernelError, Position
from histostory.ir.types import GARBAGE, UINT8, Array, ArrayOf, Type, round_up
from histostory.simt.memory import SPACING, Buffer, Memory

# With so many buffers before the first, no pointer of ours is a valid address on the host.
_FIRST_NUMBER = 8
_QUARANTINED = 256  # so many freed pointers are not reused, to catch a use after free
_GRANULE = 32  # the 950's runtime rounds a size up to a multiple of this


class HeapBlock:
    """One allocation from aclrtMalloc, with a flag for each byte that has been written."""

    def __init__(self, number: int, size: int, where: Position) -> None:
        self.base = number * SPACING
        self.size = size
        self.where = where
        self.data: Array = np.full(round_up(size, _GRANULE), GARBAGE, np.uint8)
        self.written: Array = np.zeros(len(self.data), bool)
        self.freed: Position | None = None
        self.name = variable_at(where)


def variable_at(where: Position) -> str:
    """Returns a name for the memory that this line allocates: `x` for `aclrtMalloc(&x, ...)`."""
    match = re.search(r"Malloc.*?&\s*\(?([\w.\[\]]+)", where.text)
    return match[1] if match else f"the allocation at {where.place}"


class HeapRange(NamedTuple):
    allocation: HeapBlock
    start: int
    stop: int

    @property
    def data(self) -> Array:
        return self.allocation.data[self.start : self.stop]

    @property
    def written(self) -> Array:
        return self.allocation.written[self.start : self.stop]


class Heap:
    def __init__(self) -> None:
        self._allocations: dict[int, HeapBlock] = {}  # by their numbers among a launch's buffers
        self._freed: deque[int] = deque()
        self.buffers: dict[Buffer, HeapBlock] = {}  # of the launch that is running

    @property
    def live(self) -> list[HeapBlock]:
        return [each for each in self._allocations.values() if not each.freed]

    def allocate(self, size: int, where: Position) -> HeapBlock:
        is_recycled = len(self._freed) > _QUARANTINED
        number = self._freed.popleft() if is_recycled else _FIRST_NUMBER + len(self._allocations)
        self._allocations[number] = HeapBlock(number, size, where)
        return self._allocations[number]

    def free(self, allocation: HeapBlock, where: Position) -> None:
        allocation.freed = where
        allocation.data = np.zeros(0, np.uint8)
        allocation.written = np.zeros(0, bool)
        self._freed.append(allocation.base // SPACING)

    def find(self, pointer: int) -> HeapBlock | None:
        """Returns the pointer's allocation, even if it is out of bounds or has been freed."""
        return self._allocations.get((pointer + SPACING // 2) // SPACING)

    def require_live(self, allocation: HeapBlock, use: str, where: Position) -> None:
        if allocation.freed:
            summary = f"{use} `{allocation.name}`, which has been freed"
            notes = [f"freed at {allocation.freed}"]
            raise KernelError("bounds", summary, where, notes, "free it after its last use")

    def place(self, memory: Memory, views: dict[HeapBlock, tuple[str, Type | None]]) -> None:
        """Makes every allocation a buffer of a launch. `views` has names and types for some.

        A number that is unused or freed gets an empty buffer, so that the others keep theirs.
        """
        self.buffers = {}
        for number in range(1, _FIRST_NUMBER + len(self._allocations)):
            allocation = self._allocations.get(number)
            if allocation is None or allocation.freed:
                name = ""
                if allocation and allocation.freed:
                    name = f"{allocation.name} (freed at {allocation.freed.place})"
                memory.allocate_in_gm(name, memory.null_buffer.holds, memory.null_buffer.data)
                continue
            name, element = views.get(allocation, (allocation.name, None))
            if element is None or allocation.size % element.size:
                element = UINT8
            holds = ArrayOf(element, allocation.size // element.size)
            buffer = memory.allocate_in_gm(name, holds, allocation.data)
            if not allocation.written[: allocation.size].all():
                buffer.written = allocation.written
            memory.indirect.add(buffer)
            self.buffers[buffer] = allocation
