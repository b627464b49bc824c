"""The hazard check: a happens-before check of the accesses that one core's pipes make to its UB.

Two accesses are a hazard if they share a byte, at least one writes, and neither happens before the
other. An earlier access happens before a new one if the new one's pipe has a vector clock that
covers the earlier operation's number (pipes.py). With clocks written (V, MTE2, MTE3):

    DataCopy(a, x)      MTE2 #1 writes a
    SetFlag<MTE2_V>                          the flag holds (0, 1, 0)
    DataCopy(b, y)      MTE2 #2 writes b
    WaitFlag<MTE2_V>                         V's clock becomes (0, 1, 0)
    Abs(c, a)           V #1 reads a         safe: V's clock has 1 for MTE2, which covers #1
    Abs(d, b)           V #2 reads b         a hazard: 1 does not cover #2

Two copies on one pipe need the same proof, since they may overlap. Vector operations run in order.

Each pipe keeps the last read and the last write of every footprint, oldest first. A new access is
compared only with those that its clock does not cover, here #2 alone. If they are many, shadow
memory rules them out in one step: it holds, for each 32 B block, the last operation that used it.

Scalar's accesses are checked but not recorded: they happen before all that it issues later.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from histostory.core.pipes import MTE2, MTE3, VECTOR, Clock, Operation
from histostory.core.spans import BLOCK, Footprint, Span, blocks_of, first_common_byte
from histostory.errors import Position
from histostory.ir.types import Array

_FEW = 6  # up to so many operations are quicker to compare one by one than through shadow memory


class PipeAccess(NamedTuple):
    """An operation's read or write of some bytes."""

    operation: Operation
    number: int  # the operation's number on its pipe
    is_write: bool
    footprint: Footprint
    inner_line: Position | None = None  # the access's line inside a vector or thread function


class _PipeShadow:
    """The record of one pipe's reads, or of its writes."""

    def __init__(self, pipe: int, blocks: int) -> None:
        self.pipe = pipe
        self.latest = 0  # the number of the newest operation here
        self.accesses: dict[Footprint, PipeAccess] = {}  # the last of each footprint, oldest first
        self._numbers: Array = np.zeros(blocks, np.int32)
        self._mapped = 0  # the operations before this one are all in `_numbers`

    def numbers(self) -> Array:
        """Returns, for each 32 B block, the last operation that used it. It is updated lazily."""
        for access in reversed(list(self.accesses_after(self._mapped - 1))):
            self._numbers[_block_index(access.footprint)] = access.number
        self._mapped = self.latest
        return self._numbers

    def accesses_after(self, number: int) -> Iterator[PipeAccess]:
        """Yields the accesses of the operations after `number`, newest first."""
        for access in reversed(self.accesses.values()):
            if access.number <= number:
                return
            yield access


def _block_index(footprint: Footprint) -> slice | Array:
    if type(footprint) is Span and not footprint.loops:
        start, length, _ = footprint
        return slice(start // BLOCK, (start + length + BLOCK - 1) // BLOCK)
    return blocks_of(footprint)


class Hazards:
    """The accesses of one core's pipes to a UB of `size` bytes."""

    def __init__(self, size: int) -> None:
        blocks = size // BLOCK
        self._writes = {pipe: _PipeShadow(pipe, blocks) for pipe in (VECTOR, MTE2)}
        self._reads = {pipe: _PipeShadow(pipe, blocks) for pipe in (VECTOR, MTE3)}
        writes = list(self._writes.values())
        # The shadows that an access may conflict with, by `is_write`. Reads come first: they follow
        # the write whose data they use, so the remedy of waiting for them mends both hazards.
        self._conflicting = {False: writes, True: [*self._reads.values(), *writes]}

    def conflicts(
        self, pipe: int, clock: Clock, footprint: Footprint, is_write: bool
    ) -> list[tuple[PipeAccess, int]]:
        """Returns the accesses that a new one has a hazard with, each with a shared byte."""
        conflicts = []
        for shadow in self._conflicting[is_write]:
            covered = clock[shadow.pipe]
            if shadow.latest <= covered or shadow.pipe == pipe == VECTOR:
                continue
            are_many = shadow.latest - covered > _FEW
            if are_many and shadow.numbers()[_block_index(footprint)].max() <= covered:
                continue
            start = footprint.start
            stop = footprint.stop
            for access in reversed(shadow.accesses.values()):
                _, number, _, other, _ = access
                if number <= covered:
                    break
                if other.start < stop and start < other.stop:
                    byte = first_common_byte(other, footprint)
                    if byte is not None:
                        conflicts.append((access, byte))
        return conflicts

    def record(self, access: PipeAccess) -> None:
        operation, number, is_write, footprint, _ = access
        shadow = (self._writes if is_write else self._reads)[operation.pipe]
        shadow.latest = number
        shadow.accesses.pop(footprint, None)  # so that it moves to the end
        shadow.accesses[footprint] = access

    def safe_range(self, clock: Clock, address: int, within: range, is_write: bool) -> range:
        """Returns the addresses around `address` that Scalar can access with no hazard."""
        low = within.start
        high = within.stop
        first = low // BLOCK
        block = address // BLOCK
        for shadow in self._conflicting[is_write]:
            if shadow.latest > clock[shadow.pipe]:
                numbers = shadow.numbers()[first : (within.stop + BLOCK - 1) // BLOCK]
                busy = first + np.flatnonzero(numbers > clock[shadow.pipe])
                busy_below = int(busy[busy <= block].max(initial=-1))
                busy_above = int(busy[busy >= block].min(initial=high))
                low = max(low, (busy_below + 1) * BLOCK)
                high = min(high, busy_above * BLOCK)
        return range(low, high)

    def last_writes(self, within: Span) -> list[PipeAccess]:
        """Returns each pipe's last write to any of these bytes."""
        writes = []
        for shadow in self._writes.values():
            for access in shadow.accesses_after(0):
                if first_common_byte(access.footprint, within) is not None:
                    writes.append(access)
                    break
        return writes
