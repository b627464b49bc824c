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
from histostory.host.pinned import PendingCopy, PinnedBlock, PinnedMemory
from histostory.host.platform import Platform
from histostory.host.process import HostProcess
from histostory.host.streams import RegionUse, Stream, StreamClock, Streams, StreamTask
from histostory.runtime.device import Device

# The vendor's error codes.
_INVALID = 100000
_REPEATED_START = 100002
_NO_DEVICE = 107001
_NO_MEMORY = 207001
_UNSUPPORTED = 207000

_SHOWN_LEAKS = 5


class Runtime(Platform):
    """include/acl.h calls these methods by name. Pointers and handles arrive as integers."""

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
        self.pinned = PinnedMemory(process)
        self.streams = Streams(Stream(0, where))
        self._handles = count(0x1000, 0x10)
        self._is_initialized = False
        self._device_users = 0
        self._last_error = 0
        self._contexts: set[int] = set()
        self._events: dict[int, tuple[StreamClock, float]] = {}  # each has a clock and a time in µs

    def fail(self, kind: str, summary: str, remedy: str = "") -> NoReturn:
        raise KernelError(kind, summary, self.where, remedy=remedy)

    def _error(self, code: int, reason: str) -> int:
        """Warns that the call fails, and returns its error code."""
        message = f"this call returns the error {code}: {reason}"
        self._warn(KernelWarning("launch", message, self.where))
        self._last_error = code
        return code

    def _write_result(self, address: int, number: int) -> int:
        """Writes a call's output parameter in the host's memory, and returns success."""
        self.process.write(address, struct.pack("q", number))
        return 0

    def last_error(self, clears: int) -> int:
        code = self._last_error
        if clears:
            self._last_error = 0
        return code

    # The device and its contexts

    def initialize(self, settings: int) -> int:
        if self._is_initialized:
            return self._error(_REPEATED_START, "aclInit has been called already")
        self._is_initialized = True
        if settings:  # the settings file may name a default device
            self._device_users += 1
        return 0

    def finalize(self) -> int:
        self._is_initialized = False
        return 0

    def set_device(self, device: int) -> int:
        if device:
            return self._error(_NO_DEVICE, f"there is only device 0, and no device {device}")
        self._device_users += 1
        return 0

    def reset_device(self, device: int, by_force: int) -> int:
        if device:
            return self._error(_NO_DEVICE, f"there is only device 0, and no device {device}")
        self._device_users = 0 if by_force else max(self._device_users - 1, 0)
        if not self._device_users:
            self._wait_for_all()
        return 0

    def device_info(self, device: int, attribute: int, value: int) -> int:
        answer = self.attributes.get(attribute)
        if device or answer is None:
            return self._error(_INVALID, f"we know no attribute {attribute} of device {device}")
        return self._write_result(value, answer)

    def create_context(self, context: int, device: int) -> int:
        if device:
            return self._error(_NO_DEVICE, f"there is only device 0, and no device {device}")
        handle = next(self._handles)
        self._contexts.add(handle)
        return self._write_result(context, handle)

    def use_context(self, context: int) -> int:
        if context not in self._contexts:
            self.fail("launch", "this context was never made, or has been destroyed")
        return 0

    def destroy_context(self, context: int) -> int:
        if not context:
            return self._error(_INVALID, "the context is null")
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
        return self._write_result(stream, handle)

    def destroy_stream(self, handle: int) -> int:
        if not handle:
            return self._error(_INVALID, "the default stream cannot be destroyed")
        if not self._device_users and not self._contexts:
            self.streams.all.pop(handle, None)
            return self._error(_INVALID, "resetting the device has destroyed the stream already")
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

    def _event(self, handle: int) -> tuple[StreamClock, float]:
        if handle not in self._events:
            self.fail("launch", "this event was never made, or has been destroyed")
        return self._events[handle]

    def create_event(self, event: int) -> int:
        self.require_device()
        handle = next(self._handles)
        self._events[handle] = {}, 0.0
        return self._write_result(event, handle)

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
        """Orders the stream's later tasks after the event, by joining the two vector clocks."""
        stream = self.stream(handle)
        clock, time_us = self._event(event)
        for other, done in clock.items():
            stream.clock[other] = max(done, stream.clock.get(other, 0))
        stream.time_us = max(stream.time_us, time_us)
        return 0

    def wait_for_event(self, event: int) -> int:
        clock, _ = self._event(event)
        self.streams.wait(clock)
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
            return self._error(_INVALID, "the size must not be 0")
        with suppress(MemoryError, ValueError):
            return self._write_result(pointer, self.heap.allocate(size, self.where).base)
        return self._error(_NO_MEMORY, f"this machine has no room for {_as_size_t(size):,} B")

    def free(self, pointer: int) -> int:
        if not pointer:
            return self._error(_INVALID, "the pointer is null")
        allocation = self.heap.find(pointer)
        if allocation is None or allocation.base != pointer:
            summary = "aclrtFree is given a pointer that aclrtMalloc did not return"
            remedy = "memory from aclrtMallocHost needs aclrtFreeHost"
            self.fail("bounds", summary, remedy if self.pinned.find(pointer) else "")
        self.heap.require_live(allocation, "aclrtFree is given", self.where)
        use = RegionUse(HeapRange(allocation, 0, allocation.size), True)
        self._issue(StreamTask("aclrtFree", self.where, [use]), None)
        self.heap.free(allocation, self.where)
        return 0

    def pin(self, start: int, size: int) -> int:
        if not size:
            return self._error(_INVALID, "the size must not be 0")
        self.pinned.blocks.append(PinnedBlock(start, size, self.where))
        return 0

    def free_pinned(self, pointer: int) -> int:
        if not pointer:
            return self._error(_INVALID, "the pointer is null")
        block = self.pinned.find(pointer)
        if block is None or block.start != pointer:
            summary = "aclrtFreeHost is given a pointer that aclrtMallocHost did not return"
            self.fail("bounds", summary)
        part = self._host_range(pointer, block.size, "aclrtFreeHost")
        self.pinned.require_no_pending_copy(part, True, "aclrtFreeHost", self.where)
        self.pinned.free(block, self.where)
        return 0

    def _require_inside(self, caller: str, name: str, start: int, size: int, room: int) -> None:
        if start < 0 or start + size > room:
            summary = f"{caller} of {size:,} B at byte {start:,} of `{name}`, which has {room:,} B"
            self.fail("bounds", summary, "check the size, which is in bytes")

    def _device_range(self, pointer: int, size: int, caller: str) -> HeapRange | None:
        """Returns these bytes of the heap after checking them, or None for a host's pointer."""
        allocation = self.heap.find(pointer)
        if allocation is None:
            return None
        self.heap.require_live(allocation, f"{caller} is given", self.where)
        start = pointer - allocation.base
        self._require_inside(caller, allocation.name, start, size, allocation.size)
        return HeapRange(allocation, start, start + size)

    def _host_range(self, pointer: int, size: int, caller: str) -> range:
        """Returns these addresses of the host's. Only those in pinned memory can be checked."""
        if block := self.pinned.find(pointer):
            if block.freed:
                summary = f"{caller} is given `{block.name}`, which has been freed"
                raise KernelError("bounds", summary, self.where, [f"freed at {block.freed}"])
            self._require_inside(caller, block.name, pointer - block.start, size, block.size)
        return range(pointer, pointer + size)

    def _require_room(self, caller: str, size: int, room: int) -> None:
        self.require_device()
        if size < 0 or 0 <= room < size:  # a negative number is a size_t of 2**63 or more
            summary = (
                f"{caller} of {_as_size_t(size):,} B, though its second argument allows {room:,}"
            )
            self.fail("bounds", summary, "check both sizes, which are in bytes")

    def _issue(self, task: StreamTask, stream: Stream | None) -> None:
        """Checks a task for races and queues it. Without a stream, the host does it at once."""
        if not self.device.checks:
            task = task._replace(uses=[])
        if stream:
            self.streams.add(task, stream)
        else:
            self.streams.require_ordered(task, None)

    def fill(
        self, to: int, room: int, value: int, size: int, is_async: int = 0, handle: int = 0
    ) -> int:
        caller = "aclrtMemsetAsync" if is_async else "aclrtMemset"
        self._require_room(caller, size, room)
        stream = self.stream(handle) if is_async else None
        if region := self._device_range(to, size, caller):
            self._issue(StreamTask(caller, self.where, [RegionUse(region, True)]), stream)
            region.data[:] = value & 0xFF
            region.written[:] = True
        elif size:
            part = self._host_range(to, size, caller)
            self.pinned.require_no_pending_copy(part, True, caller, self.where)
            self.process.write(to, bytes([value & 0xFF]) * size)
        return 0

    def copy(
        self, to: int, room: int, source: int, size: int, is_async: int = 0, handle: int = 0
    ) -> int:
        """The pointers decide the copy's direction, as in the real runtime."""
        caller = "aclrtMemcpyAsync" if is_async else "aclrtMemcpy"
        self._require_room(caller, size, room)
        stream = self.stream(handle) if is_async else None
        if not size:
            return 0
        if not to or not source:
            self.fail("bounds", f"{caller} is given a null pointer")
        target = self._device_range(to, size, caller)
        origin = self._device_range(source, size, caller)
        if stream and not (target or origin):
            return self._error(_UNSUPPORTED, "a copy within the host cannot be asynchronous")
        # An asynchronous copy has at most one end on the host.
        on_host = [pointer for pointer, region in ((to, target), (source, origin)) if not region]
        for pointer in on_host:
            part = self._host_range(pointer, size, caller)
            if not stream:
                self.pinned.require_no_pending_copy(part, pointer == to, caller, self.where)
        uses = [RegionUse(region, region is target) for region in (origin, target) if region]
        pending = None
        if stream and on_host:
            pending = self._pending_copy(on_host[0], size, is_write=on_host[0] == to)
        finish = partial(self.pinned.finish_copy, pending) if pending else None
        self._issue(StreamTask(caller, self.where, uses, finish), stream)
        self.pinned.protect(False)  # the bytes move at once, maybe on another copy's pages
        self._move(caller, target or to, origin or source, size)
        if pending:
            self.pinned.pending_copies.append(pending)
        self.pinned.protect(True)
        if stream and on_host and not self.pinned.find(on_host[0]):
            self.streams.wait(stream.clock)  # with ordinary memory the call waits for its copy
        return 0

    def _pending_copy(self, pointer: int, size: int, is_write: bool) -> PendingCopy | None:
        """Returns None unless the memory is pinned and the checks are on."""
        block = self.pinned.find(pointer)
        if block is None or not self.device.checks:
            return None
        return PendingCopy(block, range(pointer, pointer + size), is_write, self.where)

    def _move(
        self, caller: str, target: HeapRange | int, origin: HeapRange | int, size: int
    ) -> None:
        """Copies the bytes. An end that is an integer is an address of the host's."""
        if isinstance(target, HeapRange) and isinstance(origin, HeapRange):
            target.data[:] = origin.data
            target.written[:] = origin.written
        elif isinstance(target, HeapRange):
            assert isinstance(origin, int)
            self.process.read_into(origin, target.data.data)
            target.written[:] = True
        elif isinstance(origin, HeapRange):
            self._require_written(caller, origin)
            self.process.write(target, origin.data.data)
        else:
            self.process.write(target, self.process.read(origin, size))

    def _require_written(self, caller: str, region: HeapRange) -> None:
        """The host may use only the part that is written, so a gap is a warning and no fault."""
        name = region.allocation.name
        missing = len(region.written) - np.count_nonzero(region.written)
        if not missing or not self.device.checks:
            return
        if missing == len(region.written):
            self.fail("uninitialized", f"{caller} reads `{name}`, which nothing has written")
        first = region.start + int(region.written.argmin())
        message = f"{caller} reads {missing:,} B of `{name}` that nothing has written, "
        message += f"from byte {first:,}"
        self._warn(KernelWarning("uninitialized", message, self.where))

    # The program's exit

    def exit_warnings(self) -> list[KernelWarning]:
        """Returns warnings of a task that the program has not waited for, and of its leaks."""
        warnings = []
        for task in list(self.streams.pending)[-1:]:
            message = f"the program ends without waiting for {task.name}"
            warnings.append(KernelWarning("race", message, task.where))
        sizes_by_line: dict[Position, list[int]] = {}
        live: list[HeapBlock | PinnedBlock] = [*self.heap.live]
        live += (each for each in self.pinned.blocks if not each.freed)
        for each in live:
            sizes_by_line.setdefault(each.where, []).append(each.size)
        for where, sizes in list(sizes_by_line.items())[:_SHOWN_LEAKS]:
            leaked = f"{sum(sizes):,} B in {plural(len(sizes), 'allocation')}"
            message = f"a leak: {leaked} from here are never freed"
            warnings.append(KernelWarning("launch", message, where))
        return warnings


def _as_size_t(number: int) -> int:
    """The channel carries signed numbers, so a huge size arrives as a negative one."""
    return number % (1 << 64)
