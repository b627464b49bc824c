"""A log of what copies, Scalar and threads did to GM, for the race check and for the timing.

An entry is an interval in time. Its vector clock says what happens before the access starts, and
its number on its pipe marks its end. That also describes Scalar's cache: a store to GM starts with
the instruction and ends when its line is written back, and a load starts when its line is fetched.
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
    WRITE = auto()  # by a copy, or by a store of Scalar's that bypasses its cache
    ATOMIC = auto()
    THREAD_READ = auto()
    THREAD_WRITE = auto()
    THREAD_ATOMIC = auto()
    CACHED_WRITE = auto()  # the bytes that Scalar has stored into a line of its cache
    WRITE_BACK = auto()  # all of that line


class EntrySite(NamedTuple):
    """The source of an access, as a message about a race needs it."""

    where: Position
    is_cached: bool = False  # it goes through Scalar's cache
    by_tensor: bool = False  # it is a tensor's GetValue or SetValue
    # The source line that brought it into a cache or, for threads, the line inside their function.
    origin: Position | None = None


class Start(NamedTuple):
    """The operations that happen before an access starts."""

    scalar: int  # how many accesses to GM Scalar has made
    clock: Clock


class Entries(NamedTuple):
    """The log as columns. Entries are in the order in which they ended."""

    start: Array
    length: Array
    rows: Array
    stride: Array
    buffer: Array  # the buffer's number
    kind: Array
    value: Array  # a hash of the data, if two writes of equal data do not race; else 0
    site: Array  # an index into `GmLog.sites`
    block: Array
    pipe: Array
    number: Array
    scalar: Array  # this and the four below are the entry's `Start`
    remote: Array
    vector: Array
    mte2: Array
    mte3: Array

    def only(self, chosen: Array) -> "Entries":
        return Entries(*(each[chosen] for each in self))

    def runs(self) -> tuple[Array, Array]:
        """Returns, for every row of every entry, the entry's index and the row's start."""
        entry = np.arange(len(self.rows)).repeat(self.rows)
        row = np.arange(len(entry)) - (np.cumsum(self.rows) - self.rows)[entry]
        return entry, self.start[entry] + row * self.stride[entry]


_WIDTH = len(Entries._fields)


class EntryHeader(NamedTuple):
    """All of an entry, except for which bytes it touches."""

    buffer: Buffer
    kind: EntryKind
    site: EntrySite
    block: int
    pipe: int
    number: int
    start: Start
    value: int = 0


# For speed, a copy passes its `EntryHeader` as a plain tuple, with only a line as the site.
_Header = tuple[Buffer, EntryKind, EntrySite | Position, int, int, int, tuple[int, Clock], int]


class GmLog:
    def __init__(self) -> None:
        self._numbers = array("q")  # `_WIDTH` for each entry, in the order of `Entries`
        self._sites: dict[EntrySite | Position, int] = {}

    @property
    def sites(self) -> list[EntrySite]:
        return [each if isinstance(each, EntrySite) else EntrySite(each) for each in self._sites]

    def _encode(self, header: _Header) -> tuple[int, ...]:
        """Returns the entry's columns from `buffer` on."""
        buffer, kind, site, block, pipe, number, (scalar, clock), value = header
        site_index = self._sites.setdefault(site, len(self._sites))
        return buffer.number, kind, value, site_index, block, pipe, number, scalar, *clock

    def add(self, header: _Header, span: Span) -> int:
        """Logs an access, and returns a handle for `lengthen`."""
        fields = self._encode(header)
        handle = len(self._numbers)
        if not span.loops:
            self._numbers.extend((span.start, span.length, 1, 0, *fields))
            return handle
        # An entry holds one loop, so each iteration of the outer loops gets an entry.
        starts, _ = Span(span.start, 0, span.loops[1:]).runs()
        for start in starts.tolist():
            self._numbers.extend((start, span.length, *span.loops[0], *fields))
        return handle

    def lengthen(self, handle: int, start: int, length: int) -> bool:
        """Extends an entry by some bytes if they start at its end. Returns whether they do."""
        if self._numbers[handle] + self._numbers[handle + 1] != start:
            return False
        self._numbers[handle + 1] += length
        return True

    def add_runs(self, header: EntryHeader, starts: Array, stops: Array) -> None:
        rows = np.empty((len(starts), _WIDTH), np.int64)
        rows[:, 0] = starts
        rows[:, 1] = stops - starts
        rows[:, 2:] = 1, 0, *self._encode(header)  # one row, with no stride
        self._numbers.frombytes(rows.tobytes())

    def entries(self) -> Entries:
        """Returns a view of the log, which cannot grow while the view exists."""
        return Entries(*np.frombuffer(self._numbers, np.int64).reshape(-1, _WIDTH).T)
