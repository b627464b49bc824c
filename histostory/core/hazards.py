"""The hazard check of one core's UB: two pipes on the same bytes, one writing, in no order.

Each pipe keeps its last read and its last write of every footprint, in order. An access is safe
from those that its own pipe's clock has reached, and is compared with the rest, which are mostly
few. Where they are many, shadow memory tells at once whether any of them is near: it holds, for
each 32 B block, the number of the last operation that used it.

Scalar's own accesses need no record: they are over before any work that it issues later.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from histostory.core.pipes import MTE2, MTE3, VECTOR, Clock, Operation
from histostory.core.spans import BLOCK, Footprint, Span, blocks_of, first_common_byte
from histostory.errors import Position
from histostory.ir.types import Array

_FEW = 6  # uses that are quicker to compare one by one than to look up


class PipeAccess(NamedTuple):
    """An operation's read or write of some bytes."""

    operation: Operation
    number: int
    is_write: bool
    footprint: Footprint
    access: Position | None = None  # for a vector function, the line inside it


class _PipeShadow:
    """One pipe's reads, or its writes."""

    def __init__(self, pipe: int, blocks: int) -> None:
        self.pipe = pipe
        self.latest = 0
        self._numbers: Array = np.zeros(blocks, np.int32)
        self._mapped = 0  # the operations before this one are all in `_numbers`
        self.uses: dict[Footprint, PipeAccess] = {}  # the last of each footprint, oldest first

    def numbers(self) -> Array:
        """For each 32 B block, the last operation that used it."""
        for use in reversed(list(self.since(self._mapped - 1))):
            self._numbers[_blocks(use.footprint)] = use.number
        self._mapped = self.latest
        return self._numbers

    def since(self, number: int) -> Iterator[PipeAccess]:
        for use in reversed(self.uses.values()):
            if use.number <= number:
                return
            yield use


def _blocks(footprint: Footprint) -> slice | Array:
    if type(footprint) is Span and not footprint.loops:
        start, length, _ = footprint
        return slice(start // BLOCK, (start + length + BLOCK - 1) // BLOCK)
    return blocks_of(footprint)


class Hazards:
    def __init__(self, size: int) -> None:
        blocks = size // BLOCK
        self._writes = {pipe: _PipeShadow(pipe, blocks) for pipe in (VECTOR, MTE2)}
        self._reads = {pipe: _PipeShadow(pipe, blocks) for pipe in (VECTOR, MTE3)}
        writes = list(self._writes.values())
        # The rivals of a read, and of a write. Reads come first: they follow the write whose data
        # they use, so the remedy of waiting for them mends both hazards.
        self._rivals = writes, [*self._reads.values(), *writes]

    def rivals(
        self, pipe: int, known: Clock, footprint: Footprint, is_write: bool
    ) -> list[tuple[PipeAccess, int]]:
        """The uses that an access must wait for and has not, each with a byte that they share."""
        found = []
        for shadow in self._rivals[is_write]:
            done = known[shadow.pipe]
            if shadow.latest <= done or shadow.pipe == pipe == VECTOR:
                continue
            if shadow.latest - done > _FEW and shadow.numbers()[_blocks(footprint)].max() <= done:
                continue
            start = footprint.start
            stop = footprint.stop
            for use in reversed(shadow.uses.values()):
                _, number, _, other, _ = use
                if number <= done:
                    break
                if other.start < stop and start < other.stop:
                    if (byte := first_common_byte(other, footprint)) is not None:
                        found.append((use, byte))
        return found

    def record(self, use: PipeAccess) -> None:
        operation, number, is_write, footprint, _ = use
        shadow = (self._writes if is_write else self._reads)[operation.pipe]
        shadow.latest = number
        shadow.uses.pop(footprint, None)
        shadow.uses[footprint] = use

    def safe_range(self, known: Clock, address: int, within: range, is_write: bool) -> range:
        """The addresses around one that Scalar can access with no hazard."""
        low = within.start
        high = within.stop
        first = low // BLOCK
        own = address // BLOCK
        for shadow in self._rivals[is_write]:
            if shadow.latest > known[shadow.pipe]:
                numbers = shadow.numbers()[first : (within.stop + BLOCK - 1) // BLOCK]
                busy = first + np.flatnonzero(numbers > known[shadow.pipe])
                low = max(low, (int(busy[busy <= own].max(initial=-1)) + 1) * BLOCK)
                high = min(high, int(busy[busy >= own].min(initial=high)) * BLOCK)
        return range(low, high)

    def last_writes(self, within: Span) -> list[PipeAccess]:
        """Each pipe's last write to any of these bytes."""
        found: list[PipeAccess] = []
        for shadow in self._writes.values():
            uses = (use for use in shadow.since(0) if _meet(use.footprint, within))
            found += filter(None, [next(uses, None)])
        return found


def _meet(a: Footprint, b: Footprint) -> bool:
    return first_common_byte(a, b) is not None
