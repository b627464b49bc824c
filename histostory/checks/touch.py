"""An access as the race check sees it: cell by cell, and worked out only when it is needed."""

from functools import cached_property
from typing import Any

import numpy as np

from histostory.checks.shadow import Shadow
from histostory.ir.types import Array
from histostory.simt.events import Access


class Touch:
    """Its arrays have a position for each cell of each active lane."""

    # For a load through the data cache: when each lane's line came there, and what was known.
    cached: tuple[Array, Array] | None = None

    def __init__(self, event: Access, shadow: Shadow, who: Array) -> None:
        """`who` names each lane of the group."""
        self.event, self.shadow, self.pattern, self._who = event, shadow, event.place.pattern, who

    @property
    def parts(self) -> int:
        return self.event.instr.type.size // self.shadow.cell

    @cached_property
    def cells(self) -> Array:
        return self.shadow.cells(self.event.index, self.event.step, self.event.instr.type.size)

    @property
    def is_distinct(self) -> bool:
        """Whether it is plain that no cell comes twice."""
        return abs(self.event.place.scale) >= self.event.instr.type.size and self.pattern.rises

    @cached_property
    def lanes(self) -> Array:
        return self._each(self.event.mask.lanes)

    @cached_property
    def threads(self) -> Array:
        return self._each(self.event.mask.pick(self._who))

    def _each(self, values: Array) -> Array:
        return values if self.parts == 1 else values.repeat(self.parts)

    def _in_cells(self, values: Array) -> Array:
        size = self.shadow.cell
        return np.ascontiguousarray(values).view(f"{'u' if size in (1, 2, 4, 8) else 'V'}{size}")

    @cached_property
    def stored(self) -> Array:
        value = self.event.value
        return self._in_cells(value if value.ndim else np.full(self.event.mask.count, value))

    @cached_property
    def changes(self) -> Any:
        return self._in_cells(self.event.read()) != self.stored

    def element(self, position: int) -> str:
        cell = self.shadow.cell
        return self.event.buffer.part_at(int(self.cells[position]) * cell, cell)
