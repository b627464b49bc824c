"""The stand-in runtime: a method for each call in include/acl.h, which returns its error code.

What would corrupt memory or give a wrong result on the chip is a fault. What the real runtime only
refuses, such as freeing a null pointer, gets its error code and a warning. The rules are from the
API reference in hicann/runtime.
"""

import struct
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import NoReturn

import numpy as np

from histostory.errors import KernelError, KernelWarning, Position, plural
from histostory.host.heap import Heap, HeapBlock, HeapRange
from histostory.host.pinned import Loan, Pinned, PinnedBlock
from histostory.host.platform import Platform
from histostory.host.process import HostProcess
from histostory.host.streams import Clock, RegionUse, Stream, Streams, StreamTask
from histostory.runtime.device import Device

_INVALID = 100000
_REPEATED_START = 100002
_NO_DEVICE = 107001
_NO_MEMORY = 207001
_UNSUPPORTED = 207000
_SHOWN_LEAKS = 5


class Runtime(Platform):
    def __init__(
        self,
        process: HostProcess,
        device: Device,
        where: Position,
        warn: Callable[[KernelWarning], None],
    ) -> None:
        super().__init__(device.chip)
        self.process = process
        self.device = device
        self._warn = warn
        self.where = where  # of the call that is being served
        self.heap = Heap()
        self.pinned = Pinned(process)
        self.streams = Streams(Stream(0, where))
        self._handles = count(0x1000, 0x10)
        self._is_initialized = False
        self._device_users = 0
        self._last_error = 0
        self._contexts: set[int] = set()
        self._events: dict[int, tuple[Clock, float]] = {}

    def fail(self, kind: str, summary: str, remedy: str = "") -> NoReturn:
        raise KernelError(kind, summary, self.where, remedy=remedy)

    def _refused(self, code: int, reason: str) -> int:
        self._warn(
            KernelWarning("launch", f"this call returns the error {code}: {reason}", self.where)
        )
        self._last_error = code
        return code

    def _give(self, address: int, number: int) -> int:
        self.process.write(address, struct.pack("q", number))
        return 0

    def last_error(self, clears: int) -> int:
        code = self._last_error
        self._last_error *= not clears
        return code

    # The device and its contexts

    def initialize(self, settings: int) -> int:
        if self._is_initialized:
            return self._refused(_REPEATED_START, "aclInit has been called already")
        self._is_initialized = True
        self._device_users += bool(settings)  # its file may name a default device
        return 0

    def finalize(self) -> int:
        self._is_initialized = False
        return 0

    def set_device(self, device: int) -> int:
        if device:
            return self._refused(_NO_DEVICE, f"there is only device 0, and no device {device}")
        self._device_users += 1
        return 0

    def reset_device(self, device: int, by_force: int) -> int:
        if device:
            return self._refused(_NO_DEVICE, f"there is only device 0, and no device {device}")
        self._device_users = 0 if by_force else max(self._device_users - 1, 0)
        if not self._device_users:
            self._wait_for_all()
        return 0

    def device_info(self, device: int, attribute: int, value: int) -> int:
        if device or (found := self.attributes.get(attribute)) is None:
            return self._refused(_INVALID, f"we know no attribute {attribute} of device {device}")
        return self._give(value, found)

    def create_context(self, context: int, device: int) -> int:
        if device:
            return self._refused(_NO_DEVICE, f"there is only device 0, and no device {device}")
        self._contexts.add(handle := next(self._handles))
        return self._give(context, handle)

    def use_context(self, context: int) -> int:
        if context not in self._contexts:
            self.fail("launch", "this context was never made, or has been destroyed")
        return 0

    def destroy_context(self, context: int) -> int:
        if not context:
            return self._refused(_INVALID, "the context is null")
        self.use_context(context)
        self._contexts.remove(context)
        return 0

    def require_device(self) -> None:
        if not self._device_users and not self._contexts:
            remedy = "call aclrtSetDevice before it, and aclrtResetDevice only after it"
            self.fail("launch", "this call needs a device, and none is set", remedy)

    # Streams and events

    def stream(self, handle: int) -> Stream:
        self.require_device()
        if handle not in self.streams.all:
            self.fail("launch", "this stream was never made, or has been destroyed")
        return self.streams.all[handle]

    def create_stream(self, stream: int) -> int:
        self.require_device()
        handle = next(self._handles)
        self.streams.all[handle] = Stream(handle, self.where)
        return self._give(stream, handle)

    def destroy_stream(self, handle: int) -> int:
        if not handle:
            return self._refused(_INVALID, "the default stream cannot be destroyed")
        if not self._device_users and not self._contexts:
            self.streams.all.pop(handle, None)
            return self._refused(_INVALID, "resetting the device has destroyed the stream already")
        self.wait_for_stream(handle)
        del self.streams.all[handle]
        return 0

    def wait_for_stream(self, handle: int) -> int:
        self.streams.wait(self.stream(handle).clock)
        return 0

    def wait_for_device(self) -> int:
        self.require_device()
        self._wait_for_all()
        return 0

    def _wait_for_all(self) -> None:
        for stream in self.streams.all.values():
            self.streams.wait(stream.clock)

    def _event(self, handle: int) -> tuple[Clock, float]:
        if handle not in self._events:
            self.fail("launch", "this event was never made, or has been destroyed")
        return self._events[handle]

    def create_event(self, event: int) -> int:
        self.require_device()
        handle = next(self._handles)
        self._events[handle] = {}, 0.0
        return self._give(event, handle)

    def destroy_event(self, event: int) -> int:
        self._event(event)
        del self._events[event]
        return 0

    def record_event(self, event: int, handle: int) -> int:
        self._event(event)
        stream = self.stream(handle)
        self._events[event] = dict(stream.clock), stream.time_us
        return 0

    def hold_stream(self, handle: int, event: int) -> int:
        stream = self.stream(handle)
        (clock, time_us) = self._event(event)
        stream.clock |= {key: max(over, stream.clock.get(key, 0)) for key, over in clock.items()}
        stream.time_us = max(stream.time_us, time_us)
        return 0

    def wait_for_event(self, event: int) -> int:
        self.streams.wait(self._event(event)[0])
        return 0

    def elapsed_time(self, milliseconds: int, start: int, end: int) -> int:
        message = "this time is the launches' predicted one, without any copies"
        self._warn(KernelWarning("note", message, self.where))
        time_us = self._event(end)[1] - self._event(start)[1]
        self.process.write(milliseconds, struct.pack("f", time_us / 1000))
        return 0

    # Memory

    def allocate(self, pointer: int, size: int) -> int:
        self.require_device()
        if not size:
            return self._refused(_INVALID, "the size must not be 0")
        with suppress(MemoryError, ValueError):
            return self._give(pointer, self.heap.allocate(size, self.where).base)
        return self._refused(_NO_MEMORY, f"this machine has no room for {size % (1 << 64):,} B")

    def free(self, pointer: int) -> int:
        if not pointer:
            return self._refused(_INVALID, "the pointer is null")
        allocation = self.heap.find(pointer)
        if allocation is None or allocation.base != pointer:
            remedy = (
                "memory from aclrtMallocHost needs aclrtFreeHost"
                if self.pinned.find(pointer)
                else ""
            )
            self.fail(
                "bounds", "aclrtFree is given a pointer that aclrtMalloc did not return", remedy
            )
        self.heap.require_live(allocation, "aclrtFree is given", self.where)
        use = RegionUse(HeapRange(allocation, 0, allocation.size), True)
        self._do(StreamTask("aclrtFree", self.where, [use]), None)
        self.heap.free(allocation, self.where)
        return 0

    def pin(self, start: int, size: int) -> int:
        if not size:
            return self._refused(_INVALID, "the size must not be 0")
        self.pinned.blocks.append(PinnedBlock(start, size, self.where))
        return 0

    def free_pinned(self, pointer: int) -> int:
        if not pointer:
            return self._refused(_INVALID, "the pointer is null")
        block = self.pinned.find(pointer)
        if block is None or block.start != pointer:
            self.fail(
                "bounds", "aclrtFreeHost is given a pointer that aclrtMallocHost did not return"
            )
        part = self._on_host(pointer, block.size, "aclrtFreeHost")
        self.pinned.require_unlent(part, True, "aclrtFreeHost", self.where)
        self.pinned.free(block, self.where)
        return 0

    def _require_inside(self, who: str, name: str, start: int, size: int, room: int) -> None:
        if start < 0 or start + size > room:
            summary = f"{who} of {size:,} B at byte {start:,} of `{name}`, which has {room:,} B"
            self.fail("bounds", summary, "check the size, which is in bytes")

    def _on_device(self, pointer: int, size: int, who: str) -> HeapRange | None:
        if (allocation := self.heap.find(pointer)) is None:
            return None
        self.heap.require_live(allocation, f"{who} is given", self.where)
        start = pointer - allocation.base
        self._require_inside(who, allocation.name, start, size, allocation.size)
        return HeapRange(allocation, start, start + size)

    def _on_host(self, pointer: int, size: int, who: str) -> range:
        if block := self.pinned.find(pointer):
            if block.freed:
                summary = f"{who} is given `{block.name}`, which has been freed"
                raise KernelError("bounds", summary, self.where, [f"freed at {block.freed}"])
            self._require_inside(who, block.name, pointer - block.start, size, block.size)
        return range(pointer, pointer + size)

    def _require_room(self, who: str, size: int, room: int) -> None:
        self.require_device()
        if size < 0 or 0 <= room < size:
            summary = f"{who} of {size % (1 << 64):,} B, though its second argument allows {room:,}"
            self.fail("bounds", summary, "check both sizes, which are in bytes")

    def _do(self, task: StreamTask, stream: Stream | None) -> None:
        if not self.device.checks:
            task = task._replace(uses=[])
        if stream:
            self.streams.add(task, stream)
        else:
            self.streams.require_ordered(task, None)

    def fill(
        self, to: int, room: int, value: int, size: int, is_async: int = 0, handle: int = 0
    ) -> int:
        who = "aclrtMemsetAsync" if is_async else "aclrtMemset"
        self._require_room(who, size, room)
        stream = self.stream(handle) if is_async else None
        if region := self._on_device(to, size, who):
            self._do(StreamTask(who, self.where, [RegionUse(region, True)]), stream)
            region.data[:] = value & 0xFF
            region.written[:] = True
        elif size:
            self.pinned.require_unlent(self._on_host(to, size, who), True, who, self.where)
            self.process.write(to, bytes([value & 0xFF]) * size)
        return 0

    def copy(
        self, to: int, room: int, source: int, size: int, is_async: int = 0, handle: int = 0
    ) -> int:
        """The pointers tell its direction, as in the real runtime."""
        who = "aclrtMemcpyAsync" if is_async else "aclrtMemcpy"
        self._require_room(who, size, room)
        stream = self.stream(handle) if is_async else None
        if not size:
            return 0
        if not to or not source:
            self.fail("bounds", f"{who} is given a null pointer")
        target = self._on_device(to, size, who)
        origin = self._on_device(source, size, who)
        if stream and not (target or origin):
            return self._refused(_UNSUPPORTED, "a copy within the host cannot be asynchronous")
        on_host = [(p, p == to) for p, region in ((to, target), (source, origin)) if not region]
        for pointer, is_write in on_host:
            part = self._on_host(pointer, size, who)
            if not stream:
                self.pinned.require_unlent(part, is_write, who, self.where)
        uses = [RegionUse(region, region is target) for region in (origin, target) if region]
        loan = self._loan(*on_host[0], size) if stream and on_host else None
        finish = partial(self.pinned.take_back, loan) if loan else None
        self._do(StreamTask(who, self.where, uses, finish), stream)
        self.pinned.protect(False)
        self._move(who, target or to, origin or source, size)
        self.pinned.loans += [loan] if loan else []
        self.pinned.protect(True)
        if stream and on_host and not self.pinned.find(on_host[0][0]):
            self.streams.wait(stream.clock)  # with ordinary memory the call waits for its copy
        return 0

    def _loan(self, pointer: int, is_write: bool, size: int) -> Loan | None:
        block = self.pinned.find(pointer) if self.device.checks else None
        return Loan(block, range(pointer, pointer + size), is_write, self.where) if block else None

    def _move(self, who: str, target: HeapRange | int, origin: HeapRange | int, size: int) -> None:
        if isinstance(target, HeapRange) and isinstance(origin, HeapRange):
            target.data[:], target.written[:] = origin.data, origin.written
        elif isinstance(target, HeapRange):
            assert isinstance(origin, int)
            self.process.read_into(origin, target.data.data)
            target.written[:] = True
        elif isinstance(origin, HeapRange):
            self._require_written(who, origin)
            self.process.write(target, origin.data.data)
        else:
            self.process.write(target, self.process.read(origin, size))

    def _require_written(self, who: str, region: HeapRange) -> None:
        """The host may mean to look only at the part that is written, so a gap is a warning."""
        name = region.allocation.name
        missing = len(region.written) - np.count_nonzero(region.written)
        if not missing or not self.device.checks:
            return
        if missing == len(region.written):
            self.fail("uninitialized", f"{who} reads `{name}`, which nothing has written")
        first = region.start + int(region.written.argmin())
        message = (
            f"{who} reads {missing:,} B of `{name}` that nothing has written, from byte {first:,}"
        )
        self._warn(KernelWarning("uninitialized", message, self.where))

    # The end

    def leaks(self) -> list[KernelWarning]:
        found = []
        for task in list(self.streams.pending)[-1:]:
            message = f"the program ends without waiting for {task.name}"
            found.append(KernelWarning("race", message, task.where))
        places: dict[Position, list[int]] = {}
        live: list[HeapBlock | PinnedBlock] = [*self.heap.live]
        live += (each for each in self.pinned.blocks if not each.freed)
        for each in live:
            places.setdefault(each.where, []).append(each.size)
        for where, sizes in list(places.items())[:_SHOWN_LEAKS]:
            leaked = f"{sum(sizes):,} B in {plural(len(sizes), 'allocation')}"
            message = f"a leak: {leaked} from here are never freed"
            found.append(KernelWarning("launch", message, where))
        return found
