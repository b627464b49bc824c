"""Orders the work on a program's streams, and finds memory that is touched too early.

Work takes effect when it is issued. It stays *pending* until the host has waited for it, and until
then nothing that is not ordered after it may touch its memory, if either of the two writes.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from histostory.checks.provenance import Watcher
from histostory.errors import KernelError, Position
from histostory.host.heap import Heap, HeapBlock, HeapRange
from histostory.ir import nodes
from histostory.ir.types import Array
from histostory.simt.events import AccessEvent, Listener
from histostory.simt.memory import Buffer

Clock = dict[int, int]  # for each stream, how many of its tasks are over


class RegionUse(NamedTuple):
    region: HeapRange
    is_write: bool
    flags: Array | None = None  # which bytes of the whole allocation, if not all of the region

    def meets(self, other: "RegionUse") -> bool:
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
        parts = [each.flags[start:stop] for each in (self, other) if each.flags is not None]
        return not parts or bool(np.logical_and.reduce(parts).any())


class StreamTask(NamedTuple):
    name: str  # as in "the launch of `add`"
    where: Position
    uses: list[RegionUse]
    finish: Callable[[], None] | None = None  # what happens once the host has waited for it


class Stream:
    def __init__(self, handle: int, where: Position) -> None:
        self.handle = handle
        self.where = where
        self.clock: Clock = {handle: 0}  # what is over before its next task
        self.pending: dict[int, StreamTask] = {}  # by their numbers
        self.time_us = 0.0  # of its launches so far


class Streams:
    def __init__(self, default: Stream) -> None:
        self.all = {default.handle: default}

    def require_ordered(self, task: StreamTask, stream: Stream | None) -> None:
        """Without a stream, the host itself does the task."""
        for other in self.all.values():
            over = stream.clock.get(other.handle, 0) if stream else 0
            for number, earlier in reversed(other.pending.items()):
                if number <= over:
                    break
                for use in task.uses:
                    if rival := next(filter(use.meets, earlier.uses), None):
                        raise _too_early(task, use, earlier, rival, stream is not None)

    def add(self, task: StreamTask, stream: Stream) -> None:
        self.require_ordered(task, stream)
        stream.clock[stream.handle] += 1
        stream.pending[stream.clock[stream.handle]] = task

    def wait(self, clock: Clock) -> None:
        for handle, over in clock.items():
            pending = self.all[handle].pending if handle in self.all else {}
            for number in [each for each in pending if each <= over]:
                if finish := pending.pop(number).finish:
                    finish()

    @property
    def pending(self) -> Iterator[StreamTask]:
        return (task for stream in self.all.values() for task in stream.pending.values())


def _too_early(
    task: StreamTask, use: RegionUse, earlier: StreamTask, rival: RegionUse, is_queued: bool
) -> KernelError:
    verb = "touches" if task.name == "aclrtFree" else "writes" if use.is_write else "reads"
    summary = f"{task.name} {verb} `{use.region.allocation.name}` while {earlier.name} may still "
    summary += "be writing it" if rival.is_write else "be reading it"
    remedy = "call aclrtSynchronizeStream first"
    if is_queued:
        remedy = "put both on one stream, or order the streams with an event"
    return KernelError("race", summary, task.where, [str(earlier.where)], remedy)


class HeapFootprint(Watcher):
    """The bytes of the heap that a launch reads and writes."""

    def __init__(self, heap: Heap, is_exact: bool) -> None:
        """Unless `is_exact`, it keeps only the first and the last byte of each allocation."""
        self._heap = heap
        self._is_exact = is_exact
        self._uses: dict[tuple[HeapBlock, bool], RegionUse] = {}

    @property
    def uses(self) -> list[RegionUse]:
        return list(self._uses.values())

    def _note(self, buffer: Buffer, is_write: bool, start: int, stop: int) -> Array | None:
        allocation = self._heap.buffers[buffer]
        if use := self._uses.get((allocation, is_write)):
            start = min(start, use.region.start)
            stop = max(stop, use.region.stop)
            flags = use.flags
        else:
            flags = np.zeros(len(allocation.data), bool) if self._is_exact else None
        self._uses[allocation, is_write] = RegionUse(
            HeapRange(allocation, start, stop), is_write, flags
        )
        return flags

    def on_access(self, instr: nodes.Access, buffer: Buffer) -> Listener | None:
        return self.access if buffer in self._heap.buffers else None

    def access(self, event: AccessEvent) -> None:
        if (allocation := self._heap.buffers.get(event.buffer)) is None:
            return
        offset = event.offset
        size = event.instr.type.size
        is_write = not isinstance(event.instr, nodes.Load)
        known = self._uses.get((allocation, is_write))
        if known and not self._is_exact:
            if known.region.start <= offset.low and offset.high + size <= known.region.stop:
                return
        places = offset.array
        flags = self._note(event.buffer, is_write, int(places.min()), int(places.max()) + size)
        if flags is not None:
            flags[places[:, None] + np.arange(size)] = True

    def copy(self, buffer: Buffer, span: range, kind: str, block: int, where: Position) -> None:
        if buffer in self._heap.buffers:
            flags = self._note(buffer, kind != "read", span.start, span.stop)
            if flags is not None:
                flags[span.start : span.stop] = True
