"""A program's memory in GM.

Its pointers are the simulator's own, so the host cannot follow them.
"""

import re
from collections import deque
from typing import NamedTuple

import numpy as np

from histostory.errors import KernelError, Position
from histostory.ir.types import GARBAGE, UINT8, Array, ArrayOf, Type, round_up
from histostory.simt.memory import SPACING, Buffer, Memory

# With so many buffers before the first, no pointer of ours is a valid address on the host.
_FIRST = 8
_REMEMBERED = 256  # freed allocations, whose pointers are not handed out again
_GRANULE = 32  # to which the 950's runtime rounds a size up


class HeapBlock:
    def __init__(self, number: int, size: int, where: Position) -> None:
        self.base = number * SPACING
        self.size = size
        self.where = where
        self.data: Array = np.full(round_up(size, _GRANULE), GARBAGE, np.uint8)
        self.written: Array = np.zeros(len(self.data), bool)
        self.freed: Position | None = None
        self.name = variable_at(where)


def variable_at(where: Position) -> str:
    """What the host calls the memory that it allocates at this line."""
    found = re.search(r"Malloc.*?&\s*\(?([\w.\[\]]+)", where.text)
    return found[1] if found else f"the allocation at {where.place}"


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
        is_recycled = len(self._freed) > _REMEMBERED
        number = self._freed.popleft() if is_recycled else _FIRST + len(self._allocations)
        self._allocations[number] = HeapBlock(number, size, where)
        return self._allocations[number]

    def free(self, allocation: HeapBlock, where: Position) -> None:
        allocation.freed = where
        allocation.data, allocation.written = allocation.data[:0].copy(), np.zeros(0, bool)
        self._freed.append(allocation.base // SPACING)

    def find(self, pointer: int) -> HeapBlock | None:
        return self._allocations.get((pointer + SPACING // 2) // SPACING)

    def require_live(self, allocation: HeapBlock, use: str, where: Position) -> None:
        if allocation.freed:
            summary = f"{use} `{allocation.name}`, which has been freed"
            notes = [f"freed at {allocation.freed}"]
            raise KernelError("bounds", summary, where, notes, "free it after its last use")

    def place(self, memory: Memory, views: dict[HeapBlock, tuple[str, Type | None]]) -> None:
        """Makes every allocation a buffer of a launch. `views` has names and types for some."""
        self.buffers = {}
        for number in range(1, _FIRST + len(self._allocations)):
            allocation = self._allocations.get(number)
            if allocation is None or allocation.freed:
                name = (
                    f"{allocation.name} (freed at {allocation.freed.place})"
                    if allocation and allocation.freed
                    else ""
                )
                memory.in_gm(name, memory.nowhere.holds, memory.nowhere.data)
                continue
            name, element = views.get(allocation, (allocation.name, None))
            if element is None or allocation.size % element.size:
                element = UINT8
            buffer = memory.in_gm(
                name, ArrayOf(element, allocation.size // element.size), allocation.data
            )
            if not allocation.written[: allocation.size].all():
                buffer.written = allocation.written
            memory.indirect.add(buffer)
            self.buffers[buffer] = allocation
