"""How a kernel gets its buffers in UB: TPipe and its pools, queues, and tensors at an address.

A queue orders two pipes and no others. Each of its buffers has a mutex: the producer's pipe holds
it from AllocTensor to EnQue, and the consumer's from DeQue to FreeTensor. Scalar waits for neither.
"""

import re
from collections import defaultdict, deque
from dataclasses import dataclass, field
from functools import lru_cache

from histostory.core.core import UNSET, Core, Ownership
from histostory.core.spans import BLOCK
from histostory.core.sync import ALL, Mutex, Sync
from histostory.errors import CapacityError, Position
from histostory.ir.types import UINT8, ArrayOf, Type, round_up

MOST_BUFFERS = 64
TOO_MANY_BUFFERS = f"the chip allows {MOST_BUFFERS} buffers in a kernel; use fewer and larger ones"
_MOST_LIVE = 8  # tensors that may be allocated at once, for one position
_ADDRESS_BITS = 0xFFFFFFFF  # of a pointer: see ub.py
# It finds `q` in `InitBuffer(this->q[i], ...`, and `t` in `t = ...`, `t(...` or `t{...`.
_BUFFER_NAME = re.compile(r"InitBuffer\s*\(\s*[^,]*?(\w+)(?:\[[^,]*\])?\s*,|(\w+)\s*(?:=[^=]|[({])")


@dataclass
class _Pool:
    """The part of UB that a TPipe or a TBufPool hands out."""

    start: int
    end: int
    used: int = 0


@dataclass(eq=False)
class _QueueBuffer:
    """One buffer of a queue."""

    name: str
    address: int
    size: int
    ownership: Ownership
    mutex: Mutex = field(default_factory=Mutex)
    is_free: bool = True
    is_queued: bool = False
    pointers: dict[Type, int] = field(default_factory=dict)  # a cache, by the type of the elements

    @property
    def key(self) -> tuple[str, int]:
        return self.name, self.address


@dataclass(eq=False)
class _QueueState:
    producer: int
    consumer: int
    depth: int
    buffers: list[_QueueBuffer] = field(default_factory=list)
    by_pointer: dict[int, _QueueBuffer] = field(default_factory=dict)  # a cache
    cursor: int = 0  # where the search for a free buffer starts
    queued: deque[_QueueBuffer] = field(default_factory=deque)
    is_stale: bool = False  # its pool has been reset


@lru_cache(256)
def _buffer_name(line: str) -> str:
    """Returns the source's name for the buffer that a line makes."""
    match = _BUFFER_NAME.search(line[max(0, line.find("InitBuffer")) :])
    return (match[1] or match[2]) if match else "buffer"


class Buffers:
    """One core's pools and queues. The kernel holds each by its number, and pool 0 is TPipe's."""

    def __init__(self, core: Core, sync: Sync) -> None:
        self._core = core
        self._sync = sync
        launch = core.launch
        self._pools = [_Pool(launch.static_bytes, launch.chip.aicore_ub_kib * 1024)]
        self._queues: list[_QueueState] = []
        self._queues_by_pool: dict[int, list[_QueueState]] = {}
        self._live: dict[tuple[int, int], int] = defaultdict(int)  # by producer and consumer
        self._pipe_made_at: Position | None = None  # None while there is no TPipe

    # TPipe and TBufPool

    def make_pipe(self) -> None:
        if self._pipe_made_at:
            summary = "a kernel may have one TPipe at a time, since each hands out the same UB"
            self._core.fail("pipeline", summary, "pass the first by pointer", self._pipe_made_at)
        self._pipe_made_at = self._core.where

    def destroy_pipe(self, drains: bool) -> None:
        self.reset(0, drains)
        self._pipe_made_at = None

    def reset(self, pool: int, drains: bool) -> None:
        """Empties a pool, which invalidates its queues. `drains` first waits for all the pipes."""
        if drains:
            self._sync.pipe_barrier(ALL)
        if not pool:
            self._sync.return_ids()
        self._pool(pool).used = 0
        for queue in self._queues_by_pool.pop(pool, ()):
            queue.is_stale = True
            for buffer in queue.buffers:
                if not buffer.is_free:
                    self._live[queue.producer, queue.consumer] -= 1
                self._core.ownerships.pop(buffer.key, None)

    def _pool(self, number: int) -> _Pool:
        if not 0 <= number < len(self._pools):
            self._core.fail("uninitialized", "a TBufPool is used before its InitBufPool")
        return self._pools[number]

    def reserve(self, number: int, size: int) -> int:
        """Takes `size` bytes from a pool, and returns their address."""
        core = self._core
        pool = self._pool(number)
        address = pool.start + pool.used
        pool.used += round_up(size, BLOCK)
        end = pool.start + pool.used
        if end > pool.end:
            if number:
                capacity = pool.end - pool.start
                summary = f"its pool has {capacity:,} B, and is asked for {pool.used:,}"
                core.fail("bounds", summary, "make the pool larger")
            raise CapacityError.of_ub(end, pool.end, core.where)
        core.ub_bytes = max(core.ub_bytes, min(end, core.launch.tensors_end))
        return address

    def make_pool(self, parent: int, size: int, shared: int) -> int:
        """InitBufPool takes the pool's bytes from its parent, unless it overlays `shared`."""
        start = self._pool(shared).start if shared else self.reserve(parent, size)
        self._pools.append(_Pool(start, start + round_up(size, BLOCK)))
        return len(self._pools) - 1

    def pool_start(self, number: int) -> int:
        return self._pool(number).start

    def next_address(self) -> int:
        return self._pools[0].start + self._pools[0].used

    # Tensors

    def _pointer(self, name: str, address: int, size: int, element: Type) -> int:
        launch = self._core.launch
        if size % element.size:
            element = UINT8
        view = launch.ub.view(name, address, ArrayOf(element, size // element.size), launch.tensors)
        return view.base + address - view.address  # the view may be all of UB

    def tensor_at(self, address: int, size: int, element: Type) -> int:
        """Makes a tensor at an address. Its size may be too large, as long as its accesses fit."""
        core = self._core
        address &= _ADDRESS_BITS  # it may be a pointer that was cast to a number
        if address % BLOCK:
            core.fail("bounds", f"a tensor's address is {address:,}, no multiple of {BLOCK} B")
        size = self._claim(address, size)
        return self._pointer(_buffer_name(core.where.text), address, round_up(size, BLOCK), element)

    def _claim(self, address: int, size: int) -> int:
        """Counts these bytes as in use, and returns how many of them the kernel may use."""
        core = self._core
        limit = core.launch.tensors_end
        if address + size > limit:
            summary = f"a tensor of {size:,} B at the address {address:,} ends beyond "
            summary += f"the {limit:,} B of UB that the kernel may use"
            if address >= limit:
                raise CapacityError("bounds", summary, core.where)
            core.launch.warn("bounds", summary, core.where)
            size = limit - address
        core.ub_bytes = max(core.ub_bytes, address + size)
        return size

    def rest_of_ub(self, element: Type) -> int:
        """PopStackBuffer, which returns a tensor of all that the TPipe has not handed out."""
        address = self.next_address()
        return self._pointer("stack", address, self._pools[0].end - address, element)

    # Queues. A TBuf is one with a single buffer, which orders nothing.

    def make_queue(self, pool: int, producer: int, consumer: int, depth: int) -> int:
        queue = _QueueState(producer, consumer, depth)
        self._queues.append(queue)
        self._queues_by_pool.setdefault(pool, []).append(queue)
        return len(self._queues) - 1

    def add_buffers(self, number: int, pool: int, count: int, size: int) -> None:
        if count < 1:
            self._core.fail("bounds", "a queue needs at least one buffer")
        for _ in range(count):
            self.place_buffer(number, self.reserve(pool, size), size)

    def place_buffer(self, number: int, address: int, size: int) -> None:
        core = self._core
        queue = self._queues[number]
        ownership = Ownership(queue.producer, queue.consumer)
        size = round_up(size, BLOCK)
        if address + size > self._pools[0].end:
            raise CapacityError.of_ub(address + size, self._pools[0].end, core.where)
        size = self._claim(address, size)
        queue.buffers.append(_QueueBuffer(_buffer_name(core.where.text), address, size, ownership))
        if sum(len(each.buffers) for each in self._queues_by_pool.get(0, ())) > MOST_BUFFERS:
            core.warn(TOO_MANY_BUFFERS)

    def _queue(self, number: int) -> _QueueState:
        if not 0 <= number < len(self._queues) or self._queues[number].is_stale:
            summary = "a queue or a TBuf is used that has no buffers"
            remedy = "call InitBuffer first, and again after a Reset"
            self._core.fail("uninitialized", summary, remedy)
        return self._queues[number]

    def _tensor_pointer(self, buffer: _QueueBuffer, element: Type) -> int:
        pointers = buffer.pointers
        if element not in pointers:
            pointers[element] = self._pointer(buffer.name, buffer.address, buffer.size, element)
        return pointers[element]

    def get(self, number: int, element: Type) -> int:
        return self._tensor_pointer(self._queue(number).buffers[0], element)

    def alloc(self, number: int, element: Type) -> int:
        core = self._core
        queue = self._queue(number)
        for _ in queue.buffers:
            buffer = queue.buffers[queue.cursor]
            queue.cursor = (queue.cursor + 1) % len(queue.buffers)
            if buffer.is_free:
                break
        else:
            summary = "AllocTensor finds no buffer free, so the chip would spin for ever"
            remedy = "dequeue and free a buffer first, or give the queue more"
            core.fail("pipeline", summary, remedy)
        buffer.is_free = False
        buffer.mutex.acquire(core, queue.producer)
        buffer.ownership.freed_at = None
        core.ownerships[buffer.name, buffer.address] = buffer.ownership
        ends = queue.producer, queue.consumer
        self._live[ends] += 1
        if self._live[ends] > _MOST_LIVE:
            core.warn(f"more than {_MOST_LIVE} tensors of one position are allocated at once")
        return self._tensor_pointer(buffer, element)

    def _find_buffer(
        self, queue: _QueueState, pointer: int, action: str, is_queued: bool
    ) -> _QueueBuffer:
        """Returns the queue's buffer at a pointer. It must be allocated, and match `is_queued`."""
        buffer = queue.by_pointer.get(pointer)
        if buffer and not buffer.is_free and buffer.is_queued == is_queued:
            return buffer
        core = self._core
        key = core.view_at(pointer, action).key
        for buffer in queue.buffers:
            if buffer.key == key and not buffer.is_free and buffer.is_queued == is_queued:
                queue.by_pointer[pointer] = buffer
                return buffer
        state = "belongs to another queue"
        since = None
        ownership = core.ownerships.get(key)
        if ownership and any(buffer.key == key for buffer in queue.buffers):
            since = ownership.freed_at or ownership.enqueued_at
            if ownership.freed_at:
                state = "was freed"
            else:
                state = "is enqueued" if since else "is not enqueued"
        remedy = "the order is AllocTensor, EnQue, DeQue, FreeTensor, all on one queue"
        core.fail("pipeline", f"{action} of a buffer that {state}", remedy, since)

    def enqueue(self, number: int, pointer: int, producer: int) -> None:
        core = self._core
        queue = self._queue(number)
        buffer = self._find_buffer(queue, pointer, "EnQue", False)
        if 0 < queue.depth <= len(queue.queued):
            summary = f"EnQue on a full queue of depth {queue.depth} loses the tensor that is there"
            remedy = "dequeue first, or raise the queue's depth"
            core.fail("pipeline", summary, remedy, queue.queued[0].ownership.enqueued_at)
        buffer.is_queued = True
        buffer.mutex.release(core, producer)
        queue.queued.append(buffer)
        buffer.ownership.enqueued_at = core.where
        core.close_windows()

    def dequeue(self, number: int, pointer: int, consumer: int, element: Type) -> int:
        """DeQue. `pointer` is UNSET, unless the kernel names the tensor, as it does at depth 0."""
        core = self._core
        queue = self._queue(number)
        if pointer != UNSET:
            buffer = self._find_buffer(queue, pointer, "DeQue", True)
            queue.queued.remove(buffer)
        elif queue.queued:
            buffer = queue.queued.popleft()
        else:
            core.fail("pipeline", "DeQue on an empty queue", "enqueue a buffer first")
        buffer.is_queued = False
        buffer.mutex.acquire(core, consumer)
        buffer.ownership.enqueued_at = None
        return self._tensor_pointer(buffer, element)

    def free(self, number: int, pointer: int) -> None:
        core = self._core
        queue = self._queue(number)
        buffer = self._find_buffer(queue, pointer, "FreeTensor", False)
        buffer.is_free = True
        buffer.mutex.release(core, queue.consumer)
        self._live[queue.producer, queue.consumer] -= 1
        buffer.ownership.freed_at = core.where
        core.close_windows()

    def count(self, number: int, free: bool) -> int:
        """Counts the queue's free buffers, or else the tensors that are enqueued."""
        queue = self._queue(number)
        return sum(buffer.is_free for buffer in queue.buffers) if free else len(queue.queued)
