"""The memory that each core has to itself: UB, and the Scalar unit's stack.

Each is one array of [core, byte]. A tensor's buffer is a view of that array, and has its own number
among the launch's buffers. A pointer's high bits are that number, so even a pointer that is out of
bounds identifies its buffer. Its low 32 bits are its address.
"""

import numpy as np

from histostory.core.spans import BLOCK
from histostory.ir.opcodes import Space
from histostory.ir.types import GARBAGE, UINT8, Array, ArrayOf, Type, round_up
from histostory.simt.memory import Buffer, Memory

# Beyond so many views, the view of all of UB is used instead. The limit keeps the top four bits of
# every pointer clear, where the chip has its cache hints.
_MOST_VIEWS = 20_000


class UbView(Buffer):
    """A buffer at one address of every core's UB, or of every core's stack."""

    written: Array

    def __init__(self, home: "CoreMemory", name: str, address: int, holds: Type) -> None:
        part = slice(address, address + home.slots * home.size)
        super().__init__(name, Space.UB, holds, home.data[part], home.size)
        self.address = address
        self.written = home.written[part]
        self.is_stack = home.is_stack
        self.end = address + round_up(holds.size, BLOCK)
        self.key = name, address  # views of one buffer with different types share it


class CoreMemory:
    """UB or the stack, with a row for each slot. A slot is a core, which runs blocks in turn."""

    def __init__(self, memory: Memory, slots: int, size: int, is_stack: bool = False) -> None:
        self._memory = memory
        self.slots = slots
        self.size = round_up(size, BLOCK)
        self.is_stack = is_stack
        # One row is spare, so that every view can have a whole row for each slot.
        self.data: Array = np.zeros((slots + 1) * self.size, np.uint8)
        self.flags = bytearray(len(self.data))  # whether each byte is defined
        self.written: Array = np.frombuffer(self.flags, bool)
        self._extent = 0  # no view goes beyond this address
        self._views: dict[tuple[str, int, Type], UbView] = {}
        self._whole: UbView | None = None

    def row(self, array: Array, slot: int) -> Array:
        return array[slot * self.size : (slot + 1) * self.size]

    def _extend(self, end: int) -> None:
        """Fills the bytes that come into use with garbage, since the chip does not zero them."""
        if end > self._extent:
            self.data.reshape(-1, self.size)[: self.slots, self._extent : end] = GARBAGE
            self._extent = end

    def reset(self, slot: int) -> None:
        """Makes a slot's memory undefined, so that a block cannot rely on the previous block."""
        self.row(self.data, slot)[: self._extent] = GARBAGE
        self.row(self.written, slot)[: self._extent] = False

    def view(self, name: str, address: int, holds: Type, root: Buffer | None = None) -> UbView:
        """Finds or makes a view. `root` is the buffer that static analysis knows it as."""
        key = name, address, holds
        if key not in self._views:
            if len(self._views) >= _MOST_VIEWS:
                return self.whole
            view = self._views[key] = UbView(self, name, address, holds)
            view.stand_in = root
            self._memory.add(view, address)
            self._extend(round_up(address + holds.size, BLOCK))
        return self._views[key]

    @property
    def whole(self) -> UbView:
        """The view of all of UB, for a pointer that is a bare address. Its base is 0."""
        if self._whole is None:
            self._whole = UbView(self, "UB", 0, ArrayOf(UINT8, self.size))
            self._extend(self.size)
        return self._whole
