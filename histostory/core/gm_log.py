"""A record of what copies, Scalar and threads did to GM, for the race check and for the timing.

An entry is an interval in time. It has the clock at which the access may start, and its own number
on its pipe, which tells when it is over. That suits Scalar's cache too: a store to GM starts with
the instruction and is over when its line is written back, and a load starts when its line is
fetched.
"""

from array import array
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from histostory.core.pipes import Clock
from histostory.core.spans import Span
from histostory.errors import Position
from histostory.ir.types import Array
from histostory.simt.memory import Buffer


class EntryKind(IntEnum):
    READ = 0  # by a copy or by Scalar
    WRITE = auto()  # by a copy, or by Scalar past its cache
    ATOMIC = auto()
    THREAD_READ = auto()
    THREAD_WRITE = auto()
    THREAD_ATOMIC = auto()
    CACHED_WRITE = auto()  # the bytes that Scalar has stored into a line of its cache
    WRITE_BACK = auto()  # all of that line


class EntrySite(NamedTuple):
    """What a message needs to know of an access."""

    where: Position
    is_cached: bool = False  # it goes through Scalar's cache
    by_tensor: bool = False  # it is a tensor's GetValue or SetValue
    # The line that brought it into a cache, or for threads the line inside their function.
    origin: Position | None = None


class Start(NamedTuple):
    """What is over before an access can start."""

    scalar: int  # Scalar's accesses to GM
    clock: Clock


class Entries(NamedTuple):
    """Each field has a number for every entry, in the order in which they ended."""

    start: Array
    length: Array
    rows: Array
    stride: Array
    buffer: Array  # its place among the launch's buffers
    kind: Array
    value: Array  # a hash of what is written, if writing the same is harmless; else 0
    site: Array
    block: Array
    pipe: Array
    number: Array
    scalar: Array
    remote: Array
    vector: Array
    mte2: Array
    mte3: Array

    def only(self, chosen: Array) -> "Entries":
        return Entries(*(each[chosen] for each in self))

    def runs(self) -> tuple[Array, Array]:
        """For every row: which entry it is of, and where it starts."""
        entry = np.arange(len(self.rows)).repeat(self.rows)
        row = np.arange(len(entry)) - (np.cumsum(self.rows) - self.rows)[entry]
        return entry, self.start[entry] + row * self.stride[entry]


_WIDTH = len(Entries._fields)


class EntryHeader(NamedTuple):
    """All of an entry but its bytes."""

    buffer: Buffer
    kind: EntryKind
    site: EntrySite
    block: int
    pipe: int
    number: int
    start: Start
    value: int = 0


# A copy gives them as a plain tuple, and its line for the site, which is quicker.
_Fields = tuple[Buffer, EntryKind, EntrySite | Position, int, int, int, tuple[int, Clock], int]


class GmLog:
    def __init__(self) -> None:
        self._numbers = array("q")
        self._sites: dict[EntrySite | Position, int] = {}

    @property
    def sites(self) -> list[EntrySite]:
        return [each if isinstance(each, EntrySite) else EntrySite(each) for each in self._sites]

    def _fields(self, access: _Fields) -> tuple[int, ...]:
        buffer, kind, site, block, pipe, number, (scalar, clock), value = access
        place = self._sites.setdefault(site, len(self._sites))
        return buffer.number, kind, value, place, block, pipe, number, scalar, *clock

    def add(self, access: _Fields, span: Span) -> int:
        """Returns a handle by which `lengthen` knows it."""
        fields = self._fields(access)
        handle = len(self._numbers)
        if not span.loops:
            self._numbers.extend((span.start, span.length, 1, 0, *fields))
            return handle
        for start in Span(span.start, 0, span.loops[1:]).runs()[0].tolist():
            self._numbers.extend((start, span.length, *span.loops[0], *fields))
        return handle

    def lengthen(self, handle: int, start: int, length: int) -> bool:
        """Adds some bytes to an entry, if they follow its own."""
        follows = self._numbers[handle] + self._numbers[handle + 1] == start
        self._numbers[handle + 1] += length * follows
        return follows

    def add_runs(self, access: EntryHeader, starts: Array, stops: Array) -> None:
        rows = np.empty((len(starts), _WIDTH), np.int64)
        rows[:, 0], rows[:, 1], rows[:, 2:] = starts, stops - starts, (1, 0, *self._fields(access))
        self._numbers.frombytes(rows.tobytes())

    def entries(self) -> Entries:
        """Nothing can be added after this."""
        return Entries(*np.frombuffer(self._numbers, np.int64).reshape(-1, _WIDTH).T)
