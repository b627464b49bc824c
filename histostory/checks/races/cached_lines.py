"""Which lines a block has loaded into its core's data cache, and what it had acquired by then.

Other cores' writes do not reach that cache, so a line may stay as it was when it was first loaded.
"""

import numpy as np

from histostory.ir.types import Array
from histostory.simt.events import AccessEvent
from histostory.simt.lanes import Residents
from histostory.simt.memory import Buffer


class CachedLines:
    def __init__(self, residents: Residents, line_bytes: int) -> None:
        self._slots, self._line = residents.slots, line_bytes
        self._emptied = np.zeros(residents.slots, np.int64)  # when each block's cache last was
        self._lines: dict[Buffer, Array] = {}  # [its time or its node, slot and line]

    def empty(self, slots: Array, time: int) -> None:
        self._emptied[slots] = time

    def _find(self, event: AccessEvent) -> tuple[Array, Array, Array]:
        count = len(event.buffer.data) // self._line + 1
        if event.buffer not in self._lines:
            self._lines[event.buffer] = np.zeros((2, self._slots * count), np.int32)
        slots = event.mask.pick(event.mask.group.slot)
        return self._lines[event.buffer], slots * count + event.offset.array // self._line, slots

    def drop(self, event: AccessEvent) -> None:
        lines, index, _ = self._find(event)
        lines[0, index] = 0

    def load(self, event: AccessEvent, time: int, acquired: Array) -> tuple[Array, Array]:
        """For each active lane: when its line was first loaded, and the node acquired by then."""
        lines, index, slots = self._find(event)
        new = lines[0, index] <= self._emptied[slots]
        lines[0, index[new]], lines[1, index[new]] = time, acquired[new]
        return lines[0, index], np.where(new, acquired, lines[1, index])
