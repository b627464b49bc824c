"""Footprints: which bytes an operation reads or writes."""

import math
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from histostory.ir.types import Array

BLOCK = 32  # bytes: the unit of UB's alignment, and of most lengths and gaps

Loop: TypeAlias = tuple[int, int]  # a count, and a stride in bytes


class Span(NamedTuple):
    """`length` bytes from `start`, repeated by each loop. The innermost loop comes first."""

    start: int
    length: int
    loops: tuple[Loop, ...] = ()

    @property
    def stop(self) -> int:
        if not self.loops:
            return self.start + self.length
        return self.start + self.length + sum((count - 1) * stride for count, stride in self.loops)

    @property
    def rows(self) -> int:
        return math.prod(count for count, _ in self.loops)

    def merged(self) -> "Span":
        """Returns a span of the same bytes in the same order, with as few loops as possible."""
        length = self.length
        loops = list[Loop]()
        for count, stride in self.loops:
            if count == 1:
                continue
            if not loops and stride == length:
                length *= count
            elif loops and stride == loops[-1][0] * loops[-1][1]:  # it continues the loop inside it
                inner_count, inner_stride = loops[-1]
                loops[-1] = inner_count * count, inner_stride
            else:
                loops.append((count, stride))
        return Span(self.start, length, tuple(loops))

    def of(self, data: Array) -> Array:
        """Returns a view of its part of a byte array: an axis for each loop, then the bytes."""
        if not self.loops:
            return data[self.start : self.start + self.length]
        counts, strides = zip(*reversed(self.loops))
        return np.ndarray((*counts, self.length), data.dtype, data, self.start, (*strides, 1))

    def runs(self) -> tuple[Array, Array]:
        """Returns where each row starts, and where it stops."""
        starts = np.array([self.start])
        for count, stride in self.loops:
            starts = (np.arange(count)[:, None] * stride + starts).ravel()
        return starts, starts + self.length

    def overlaps_itself(self) -> bool:
        # Rows are compared only if some loop steps by less than the smaller loops' extent.
        extent = self.length
        for count, stride in sorted(self.loops, key=lambda loop: loop[1]):
            if count > 1 and stride < extent:
                return bool((np.diff(np.sort(self.runs()[0])) < self.length).any())
            extent += (count - 1) * stride
        return False


class ByteSet(NamedTuple):
    """Any set of bytes, such as those that threads have touched."""

    edges: bytes  # an int64 array of each run's start and stop, as bytes so that it is hashable

    @property
    def start(self) -> int:
        return int(self.runs()[0][0])

    @property
    def stop(self) -> int:
        return int(self.runs()[1][-1])

    def runs(self) -> tuple[Array, Array]:
        edges = np.frombuffer(self.edges, np.int64)
        return edges[::2], edges[1::2]


Footprint: TypeAlias = Span | ByteSet


def footprints(marks: Array, start: int) -> list[Footprint | None]:
    """Turns each row of [row, byte] flags into a footprint, or None. Byte 0 is at `start`."""
    padded = np.zeros((len(marks), marks.shape[1] + 2), bool)
    padded[:, 1:-1] = marks
    is_edge = padded[:, 1:] != padded[:, :-1]
    rows, edges = np.divmod(np.flatnonzero(is_edge), marks.shape[1] + 1)
    row_starts = np.searchsorted(rows, np.arange(1, len(marks)))
    result: list[Footprint | None] = []
    for row_edges in np.split(edges + start, row_starts):
        if len(row_edges) == 2:
            result.append(Span(int(row_edges[0]), int(row_edges[1] - row_edges[0])))
        else:
            result.append(ByteSet(row_edges.tobytes()) if len(row_edges) else None)
    return result


def coverage_mask(starts: Array, stops: Array, low: int, high: int) -> Array:
    """Returns, for each number from `low` up to `high`, whether some run contains it."""
    size = high - low
    entering = np.bincount(np.clip(starts - low, 0, size), minlength=size + 1)
    leaving = np.bincount(np.clip(stops - low, 0, size), minlength=size + 1)
    return np.asarray(np.cumsum(entering - leaving)[:size] > 0)


def first_common_byte(a: Footprint, b: Footprint) -> int | None:
    low = max(a.start, b.start)
    high = min(a.stop, b.stop)
    if low >= high:
        return None
    if all(isinstance(each, Span) and not each.loops for each in (a, b)):
        return low
    both = coverage_mask(*a.runs(), low, high) & coverage_mask(*b.runs(), low, high)
    return low + int(both.argmax()) if both.any() else None


@lru_cache(256)
def blocks_of(footprint: Footprint) -> Array:
    """Returns the numbers of the 32 B blocks that the footprint touches."""
    starts, stops = footprint.runs()
    low = footprint.start // BLOCK
    high = (footprint.stop + BLOCK - 1) // BLOCK
    return low + np.flatnonzero(
        coverage_mask(starts // BLOCK, (stops + BLOCK - 1) // BLOCK, low, high)
    )
