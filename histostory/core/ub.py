"""Memory of which every core has its own: UB, and the Scalar unit's stack.

It is one array of [core, byte]. A tensor's buffer is a view of it, with a place of its own among
the launch's buffers, so that a pointer still tells which buffer it belongs to when it strays. The
low 32 bits of a pointer are its address.
"""

import numpy as np

from histostory.core.spans import BLOCK
from histostory.ir.opcodes import Space
from histostory.ir.types import GARBAGE, UINT8, Array, ArrayOf, Type, round_up
from histostory.simt.memory import Buffer, Memory

# Beyond so many, a new view is all of UB. It keeps the top four bits of every pointer clear, where
# the chip has its cache hints.
_MOST_VIEWS = 20_000


class UbView(Buffer):
    written: Array

    def __init__(self, home: "CoreMemory", name: str, address: int, holds: Type) -> None:
        part = slice(address, address + home.slots * home.size)
        super().__init__(name, Space.UB, holds, home.data[part], home.size)
        self.address = address
        self.written = home.written[part]
        self.is_stack = home.is_stack
        self.end = address + round_up(holds.size, BLOCK)
        self.key = name, address  # which its views under other types share


class CoreMemory:
    """A core is known by its slot: the place that it offers to one block after another."""

    def __init__(self, memory: Memory, slots: int, size: int, is_stack: bool = False) -> None:
        self._memory = memory
        self.slots = slots
        self.size = round_up(size, BLOCK)
        self.is_stack = is_stack
        # One row is spare, so that every view can have a whole row for each slot.
        self.data: Array = np.zeros((slots + 1) * self.size, np.uint8)
        self.flags = bytearray(len(self.data))  # whether each byte is defined
        self.written: Array = np.frombuffer(self.flags, bool)
        self._reach = 0  # no view goes beyond it
        self._views: dict[tuple[str, int, Type], UbView] = {}
        self._whole: UbView | None = None

    def row(self, array: Array, slot: int) -> Array:
        return array[slot * self.size : (slot + 1) * self.size]

    def _extend(self, end: int) -> None:
        """It is not zeroed on the chip, so a kernel that runs unchecked must not find zeros."""
        if end > self._reach:
            self.data.reshape(-1, self.size)[: self.slots, self._reach : end] = GARBAGE
            self._reach = end

    def reset(self, slot: int) -> None:
        """A block must not find what the one before it left."""
        self.row(self.data, slot)[: self._reach] = GARBAGE
        self.row(self.written, slot)[: self._reach] = False

    def view(self, name: str, address: int, holds: Type, root: Buffer | None = None) -> UbView:
        if (name, address, holds) not in self._views:
            if len(self._views) >= _MOST_VIEWS:
                return self.whole
            view = self._views[name, address, holds] = UbView(self, name, address, holds)
            view.stand_in = root
            self._memory.add(view, address)
            self._extend(round_up(address + holds.size, BLOCK))
        return self._views[name, address, holds]

    @property
    def whole(self) -> UbView:
        """For a pointer that is only an address. Its own pointer is 0."""
        if self._whole is None:
            self._whole = UbView(self, "UB", 0, ArrayOf(UINT8, self.size))
            self._extend(self.size)
        return self._whole
