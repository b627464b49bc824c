"""Orders the work on a program's streams, and finds memory that is touched too early.

Work takes effect when it is issued. It stays *pending* until the host has waited for it, and until
then nothing that is not ordered after it may touch its memory, if either of the two writes.

The order is kept in vector clocks, with an entry for each stream:

    launch 1 on stream A, writes x      A's clock is {A: 1}
    record an event on A                the event's is {A: 1}
    stream B waits for the event        B's is {A: 1, B: 0}
    launch 2 on A, writes y             A's is {A: 2}
    a launch on B that reads x          is fine, since B's clock covers A's task 1
    a launch on B that reads y          is a race, since it does not cover task 2
"""

from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from histostory.checks.provenance import Watcher
from histostory.errors import KernelError, Position
from histostory.host.heap import Heap, HeapBlock, HeapRange
from histostory.ir import nodes
from histostory.ir.types import Array
from histostory.simt.events import AccessEvent, Listener
from histostory.simt.memory import Buffer

StreamClock = dict[int, int]  # by a stream's handle, how many of its tasks happen before


class RegionUse(NamedTuple):
    """A task's reads, or its writes, in one allocation."""

    region: HeapRange
    is_write: bool
    flags: Array | None = None  # for each byte of the allocation; None means all of the region

    def conflicts_with(self, other: "RegionUse") -> bool:
        a = self.region
        b = other.region
        start = max(a.start, b.start)
        stop = min(a.stop, b.stop)
        if (
            a.allocation is not b.allocation
            or start >= stop
            or not (self.is_write or other.is_write)
        ):
            return False
        masks = [each.flags[start:stop] for each in (self, other) if each.flags is not None]
        return not masks or bool(np.logical_and.reduce(masks).any())


class StreamTask(NamedTuple):
    name: str  # as in "the launch of `add`"
    where: Position
    uses: list[RegionUse]
    finish: Callable[[], None] | None = None  # is called once the host has waited for the task


class Stream:
    def __init__(self, handle: int, where: Position) -> None:
        self.handle = handle
        self.where = where
        self.clock: StreamClock = {handle: 0}  # what happens before its next task
        self.pending: dict[int, StreamTask] = {}  # by their numbers on this stream, from 1
        self.time_us = 0.0  # the predicted time at which its last launch ends


class Streams:
    def __init__(self, default: Stream) -> None:
        self.all = {default.handle: default}

    def require_ordered(self, task: StreamTask, stream: Stream | None) -> None:
        """Raises a race if the task conflicts with a pending one that does not happen before it.

        Without a stream, the host itself does the task.
        """
        for other in self.all.values():
            ordered = stream.clock.get(other.handle, 0) if stream else 0
            for number, earlier in reversed(other.pending.items()):
                if number <= ordered:
                    break
                for use, earlier_use in product(task.uses, earlier.uses):
                    if use.conflicts_with(earlier_use):
                        raise _race(task, use, earlier, earlier_use, stream is not None)

    def add(self, task: StreamTask, stream: Stream) -> None:
        self.require_ordered(task, stream)
        stream.clock[stream.handle] += 1
        stream.pending[stream.clock[stream.handle]] = task

    def wait(self, clock: StreamClock) -> None:
        """The host waits for the tasks that the clock covers, so they are pending no longer."""
        for handle, done in clock.items():
            pending = self.all[handle].pending if handle in self.all else {}
            for number in [each for each in pending if each <= done]:
                task = pending.pop(number)
                if task.finish:
                    task.finish()

    @property
    def pending(self) -> Iterator[StreamTask]:
        return (task for stream in self.all.values() for task in stream.pending.values())


def _race(
    task: StreamTask, use: RegionUse, earlier: StreamTask, earlier_use: RegionUse, is_queued: bool
) -> KernelError:
    verb = "writes" if use.is_write else "reads"
    if task.name == "aclrtFree":
        verb = "touches"
    summary = f"{task.name} {verb} `{use.region.allocation.name}` while {earlier.name} may still "
    summary += "be writing it" if earlier_use.is_write else "be reading it"
    remedy = "call aclrtSynchronizeStream first"
    if is_queued:
        remedy = "put both on one stream, or order the streams with an event"
    return KernelError("race", summary, task.where, [str(earlier.where)], remedy)


class HeapFootprint(Watcher):
    """The bytes of the heap that a launch reads and writes."""

    def __init__(self, heap: Heap, is_exact: bool) -> None:
        """Unless `is_exact`, it keeps only the range from the lowest byte to the highest."""
        self._heap = heap
        self._is_exact = is_exact
        self._uses: dict[tuple[HeapBlock, bool], RegionUse] = {}

    @property
    def uses(self) -> list[RegionUse]:
        return list(self._uses.values())

    def _extend(self, buffer: Buffer, is_write: bool, start: int, stop: int) -> Array | None:
        """Widens the use's range to these bytes, and returns its flags for the caller to set."""
        allocation = self._heap.buffers[buffer]
        if use := self._uses.get((allocation, is_write)):
            start = min(start, use.region.start)
            stop = max(stop, use.region.stop)
            flags = use.flags
        else:
            flags = np.zeros(len(allocation.data), bool) if self._is_exact else None
        region = HeapRange(allocation, start, stop)
        self._uses[allocation, is_write] = RegionUse(region, is_write, flags)
        return flags

    def on_access(self, instr: nodes.Access, buffer: Buffer) -> Listener | None:
        return self.access if buffer in self._heap.buffers else None

    def access(self, event: AccessEvent) -> None:
        allocation = self._heap.buffers.get(event.buffer)
        if allocation is None:
            return
        offset = event.offset
        size = event.instr.type.size
        is_write = not isinstance(event.instr, nodes.Load)
        known = self._uses.get((allocation, is_write))
        if known and not self._is_exact:
            if known.region.start <= offset.low and offset.high + size <= known.region.stop:
                return
        starts = offset.array
        flags = self._extend(event.buffer, is_write, int(starts.min()), int(starts.max()) + size)
        if flags is not None:
            flags[starts[:, None] + np.arange(size)] = True

    def copy(self, buffer: Buffer, span: range, kind: str, block: int, where: Position) -> None:
        if buffer in self._heap.buffers:
            flags = self._extend(buffer, kind != "read", span.start, span.stop)
            if flags is not None:
                flags[span.start : span.stop] = True
