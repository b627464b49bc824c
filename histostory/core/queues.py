"""How a kernel gets its buffers in UB: TPipe and its pools, queues, and tensors at an address.

A queue orders two pipes and no others. Each of its buffers has a mutex: the producer's pipe holds
it from AllocTensor to EnQue, and the consumer's from DeQue to FreeTensor. Scalar waits for neither.
"""

import re
from collections import defaultdict, deque
from dataclasses import dataclass, field
from functools import lru_cache

from histostory.core.core import UNSET, Core, Tenure
from histostory.core.spans import BLOCK
from histostory.core.sync import ALL, Mutex, Sync
from histostory.errors import CapacityError, Position
from histostory.ir.types import UINT8, ArrayOf, Type, round_up

MOST_BUFFERS = 64
_MOST_LIVE = 8  # tensors that are allocated at once, for one position
_NAMED = re.compile(r"InitBuffer\s*\(\s*[^,]*?(\w+)(?:\[[^,]*\])?\s*,|(\w+)\s*(?:=[^=]|[({])")


@dataclass
class _Pool:
    start: int
    end: int
    used: int = 0


@dataclass(eq=False)
class _Slot:
    """One buffer of a queue."""

    name: str
    address: int
    size: int
    tenure: Tenure
    mutex: Mutex = field(default_factory=Mutex)
    is_free: bool = True
    is_queued: bool = False
    pointers: dict[Type, int] = field(default_factory=dict)

    @property
    def key(self) -> tuple[str, int]:
        return self.name, self.address


@dataclass(eq=False)
class _QueueState:
    producer: int
    consumer: int
    depth: int
    slots: list[_Slot] = field(default_factory=list)
    by_pointer: dict[int, _Slot] = field(default_factory=dict)
    cursor: int = 0  # where the search for a free buffer starts
    queued: deque[_Slot] = field(default_factory=deque)
    is_stale: bool = False  # its pool has been reset


@lru_cache(256)
def _name_in(line: str) -> str:
    """What the source calls the buffer that a line makes."""
    found = _NAMED.search(line[max(0, line.find("InitBuffer")) :])
    return (found[1] or found[2]) if found else "buffer"


class Buffers:
    def __init__(self, core: Core, sync: Sync) -> None:
        self._core = core
        self._sync = sync
        launch = core.launch
        self._pools = [
            _Pool(launch.static_bytes, launch.chip.aicore_ub_kib * 1024)
        ]  # TPipe's first
        self._queues: list[_QueueState] = []
        self._in_pool: dict[int, list[_QueueState]] = {}
        self._live: dict[tuple[int, int], int] = defaultdict(int)
        self._pipe: Position | None = None  # where the living TPipe was made

    # TPipe and TBufPool

    def make_pipe(self) -> None:
        if self._pipe:
            summary = "a kernel may have one TPipe at a time, since each hands out the same UB"
            self._core.fail("pipeline", summary, "pass the first by pointer", self._pipe)
        self._pipe = self._core.where

    def destroy_pipe(self, drains: bool) -> None:
        self.reset(0, drains)
        self._pipe = None

    def reset(self, pool: int, drains: bool) -> None:
        if drains:
            self._sync.pipe_barrier(ALL)
        if not pool:
            self._sync.return_ids()
        self._pool(pool).used = 0
        for queue in self._in_pool.pop(pool, ()):
            queue.is_stale = True
            for slot in queue.slots:
                self._live[queue.producer, queue.consumer] -= not slot.is_free
                self._core.tenures.pop(slot.key, None)

    def _pool(self, number: int) -> _Pool:
        if not 0 <= number < len(self._pools):
            self._core.fail("uninitialized", "a TBufPool is used before its InitBufPool")
        return self._pools[number]

    def reserve(self, number: int, size: int) -> int:
        """Returns the address."""
        core = self._core
        pool = self._pool(number)
        address = pool.start + pool.used
        pool.used += round_up(size, BLOCK)
        if pool.start + pool.used > pool.end:
            if number:
                summary = (
                    f"its pool has {pool.end - pool.start:,} B, and is asked for {pool.used:,}"
                )
                core.fail("bounds", summary, "make the pool larger")
            raise CapacityError.of_ub(pool.start + pool.used, pool.end, core.where)
        core.ub_bytes = max(core.ub_bytes, min(pool.start + pool.used, core.launch.tensors_end))
        return address

    def make_pool(self, parent: int, size: int, shared: int) -> int:
        """It takes its bytes from its parent, unless it shares those of another pool."""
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
        return view.base + address - view.address

    def tensor_at(self, address: int, size: int, element: Type) -> int:
        """Its size is only a claim, which may be too large: the accesses are what must fit."""
        core = self._core
        address &= 0xFFFFFFFF  # as of a pointer that was turned into a number
        if address % BLOCK:
            core.fail("bounds", f"a tensor's address is {address:,}, no multiple of {BLOCK} B")
        size = self._claim(address, size)
        return self._pointer(_name_in(core.where.text), address, round_up(size, BLOCK), element)

    def _claim(self, address: int, size: int) -> int:
        """Returns how many of those bytes the kernel may use."""
        core = self._core
        limit = self._core.launch.tensors_end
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
        """PopStackBuffer: what the TPipe has not handed out."""
        address = self.next_address()
        return self._pointer("stack", address, self._pools[0].end - address, element)

    # Queues. A TBuf is one with a single buffer, which orders nothing.

    def make_queue(self, pool: int, producer: int, consumer: int, depth: int) -> int:
        self._queues.append(_QueueState(producer, consumer, depth))
        self._in_pool.setdefault(pool, []).append(self._queues[-1])
        return len(self._queues) - 1

    def add_buffers(self, number: int, pool: int, count: int, size: int) -> None:
        if count < 1:
            self._core.fail("bounds", "a queue needs at least one buffer")
        for _ in range(count):
            self.place_buffer(number, self.reserve(pool, size), size)

    def place_buffer(self, number: int, address: int, size: int) -> None:
        core = self._core
        queue = self._queues[number]
        tenure = Tenure(queue.producer, queue.consumer)
        size = round_up(size, BLOCK)
        if address + size > self._pools[0].end:
            raise CapacityError.of_ub(address + size, self._pools[0].end, core.where)
        size = self._claim(address, size)
        queue.slots.append(_Slot(_name_in(core.where.text), address, size, tenure))
        if sum(len(each.slots) for each in self._in_pool.get(0, ())) > MOST_BUFFERS:
            core.warn(
                f"the chip allows {MOST_BUFFERS} buffers in a kernel; use fewer and larger ones"
            )

    def _queue(self, number: int) -> _QueueState:
        if not 0 <= number < len(self._queues) or self._queues[number].is_stale:
            summary = "a queue or a TBuf is used that has no buffers"
            remedy = "call InitBuffer first, and again after a Reset"
            self._core.fail("uninitialized", summary, remedy)
        return self._queues[number]

    def _tensor(self, slot: _Slot, element: Type) -> int:
        if element not in slot.pointers:
            slot.pointers[element] = self._pointer(slot.name, slot.address, slot.size, element)
        return slot.pointers[element]

    def get(self, number: int, element: Type) -> int:
        return self._tensor(self._queue(number).slots[0], element)

    def alloc(self, number: int, element: Type) -> int:
        core = self._core
        queue = self._queue(number)
        for _ in queue.slots:
            slot = queue.slots[queue.cursor]
            queue.cursor = (queue.cursor + 1) % len(queue.slots)
            if slot.is_free:
                break
        else:
            summary = "AllocTensor finds no buffer free, so the chip would spin for ever"
            core.fail(
                "pipeline", summary, "dequeue and free a buffer first, or give the queue more"
            )
        slot.is_free = False
        slot.mutex.acquire(core, queue.producer)
        slot.tenure.freed = None
        core.tenures[slot.name, slot.address] = slot.tenure
        self._live[ends := (queue.producer, queue.consumer)] += 1
        if self._live[ends] > _MOST_LIVE:
            core.warn(f"more than {_MOST_LIVE} tensors of one position are allocated at once")
        return self._tensor(slot, element)

    def _slot_of(self, queue: _QueueState, pointer: int, action: str, is_queued: bool) -> _Slot:
        slot = queue.by_pointer.get(pointer)
        if slot and not slot.is_free and slot.is_queued == is_queued:
            return slot
        core = self._core
        key = core.view_at(pointer, action).key
        for slot in queue.slots:
            if slot.key == key and not slot.is_free and slot.is_queued == is_queued:
                queue.by_pointer[pointer] = slot
                return slot
        state = "belongs to another queue"
        since = None
        if any(slot.key == key for slot in queue.slots) and (tenure := core.tenures.get(key)):
            since = tenure.freed or tenure.enqueued
            state = "was freed" if tenure.freed else "is enqueued" if since else "is not enqueued"
        remedy = "the order is AllocTensor, EnQue, DeQue, FreeTensor, all on one queue"
        core.fail("pipeline", f"{action} of a buffer that {state}", remedy, since)

    def enqueue(self, number: int, pointer: int, producer: int) -> None:
        core = self._core
        queue = self._queue(number)
        slot = self._slot_of(queue, pointer, "EnQue", False)
        if 0 < queue.depth <= len(queue.queued):
            summary = f"EnQue on a full queue of depth {queue.depth} loses the tensor that is there"
            remedy = "dequeue first, or raise the queue's depth"
            core.fail("pipeline", summary, remedy, queue.queued[0].tenure.enqueued)
        slot.is_queued = True
        slot.mutex.release(core, producer)
        queue.queued.append(slot)
        slot.tenure.enqueued = core.where
        core.close_windows()

    def dequeue(self, number: int, pointer: int, consumer: int, element: Type) -> int:
        """A queue of depth 0 is told which tensor."""
        core = self._core
        queue = self._queue(number)
        if pointer != UNSET:
            queue.queued.remove(slot := self._slot_of(queue, pointer, "DeQue", True))
        elif queue.queued:
            slot = queue.queued.popleft()
        else:
            core.fail("pipeline", "DeQue on an empty queue", "enqueue a buffer first")
        slot.is_queued = False
        slot.mutex.acquire(core, consumer)
        slot.tenure.enqueued = None
        return self._tensor(slot, element)

    def free(self, number: int, pointer: int) -> None:
        core = self._core
        queue = self._queue(number)
        slot = self._slot_of(queue, pointer, "FreeTensor", False)
        slot.is_free = True
        slot.mutex.release(core, queue.consumer)
        self._live[queue.producer, queue.consumer] -= 1
        slot.tenure.freed = core.where
        core.close_windows()

    def count(self, number: int, free: bool) -> int:
        """Its free buffers, or else the tensors that are enqueued."""
        queue = self._queue(number)
        return sum(slot.is_free for slot in queue.slots) if free else len(queue.queued)
