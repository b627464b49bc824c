"""The core that runs one block of an MTE+Scalar kernel: its queues, copies and flags."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from histostory.chips.chip import Chip
from histostory.errors import CapacityError, KernelWarning, Position
from histostory.ir.types import Array, Scalar, round_up
from histostory.mte.loops import Patience
from histostory.mte.pipes import (
    MTE2,
    MTE3,
    PIPES,
    SCALAR,
    VECTOR,
    Clock,
    Operation,
    Pipes,
    caller,
)
from histostory.mte.tensors import Global, Tensor, fail, whole
from histostory.mte.uses import Uses, waiting_for
from histostory.simt.memory import Buffer

_LONGEST_COPY, _MOST_BUFFERS = 2_097_151, 64
_ADDABLE = "int8", "int16", "int32", "float16", "bfloat16", "float32"
GmWatcher = Callable[[Buffer, range, str, int, Position], None]


class SharedGm:
    """Finds blocks that touch the same GM, one of them writing, and not both atomically."""

    def __init__(self) -> None:
        self._spans: dict[tuple[Buffer, str], dict[tuple[int, int], tuple[int, Position]]] = {}
        self._touched: dict[tuple[Buffer, str], Array] = {}  # per byte, by earlier blocks
        self._fresh: list[tuple[tuple[Buffer, str], tuple[int, int]]] = []

    def next_block(self) -> None:
        for key, span in self._fresh:
            if key not in self._touched:
                self._touched[key] = np.zeros(len(key[0].data), bool)
            self._touched[key][slice(*span)] = True
        self._fresh.clear()

    def touch(self, block: int, buffer: Buffer, start: int, size: int, kind: str) -> None:
        span = start, stop = start, start + size
        for other in "write", "read", "atomic add":
            touched = self._touched.get((buffer, other))
            if (other != kind or kind == "write") and touched is not None:
                if touched[start:stop].any():
                    byte = start + int(touched[start:stop].argmax())
                    spans = self._spans[buffer, other].items()
                    rival, there = next(who for (low, high), who in spans if low <= byte < high)
                    element = buffer.part_at(byte, 1)
                    summary = f"block {block}'s {kind} of {element} meets block {rival}'s {other}"
                    remedy = "copy increments after aicore.set_atomic_add(), or split the array"
                    fail("race", summary, remedy, there)
        if span not in (known := self._spans.setdefault((buffer, kind), {})):
            known[span] = block, caller()
            self._fresh.append(((buffer, kind), span))


class Launch(NamedTuple):
    """What its blocks share."""

    blocks: int
    chip: Chip
    shared: SharedGm | None  # None without the checks
    watchers: Sequence[GmWatcher]
    warnings: list[KernelWarning]
    patience: Patience


class Core:
    def __init__(self, block: int, launch: Launch) -> None:
        self.block = block
        self.blocks, chip, shared, self._watchers, self._warnings, self.patience = launch
        self.buffers = 0
        self._in_gm: dict[Buffer, Uses] = defaultdict(Uses)
        self.pipes = Pipes()
        self.atomic = False
        self.checks = shared is not None
        self._shared = shared
        self.ub_alignment, self._sector = (
            chip.architecture.ub_alignment,
            chip.architecture.sector_bytes,
        )
        self._ub_limit, self.ub_bytes = chip.aicore_ub_kib * 1024, 0

    def reserve(self, size: int, buffers: int) -> None:
        self.ub_bytes += round_up(size, self.ub_alignment) * buffers
        if self.ub_bytes > self._ub_limit:
            raise CapacityError.of_ub(self.ub_bytes, self._ub_limit, caller())

    def warn(self, message: str, where: Position | None = None) -> None:
        if (warning := KernelWarning("pipeline", message, where or caller())) not in self._warnings:
            self._warnings.append(warning)

    def finish(self) -> None:
        for (flag, _), unanswered in self.pipes.flags.items():
            for _, where in list(unanswered)[:1]:
                self.warn(
                    f"the flag {flag} is set and never waited for, so a later kernel finds it",
                    where,
                )
        self.pipes.record()

    def touch_gm(
        self, buffer: Buffer, start: int, size: int, kind: str, pipe: str = SCALAR
    ) -> None:
        if use := self._in_gm[buffer].rival(self.pipes, pipe, kind, range(start, start + size)):
            element = buffer.part_at(max(start, use.span.start), 1)
            summary = f"a {kind} of {element} does not wait for this block's {use.kind} of it"
            summary += f" on {use.pipe}"
            fail("pipeline", summary, f"between the two, {waiting_for(use.pipe, pipe)}", use.where)
        for watcher in self._watchers:
            watcher(buffer, range(start, start + size), kind, self.block, caller())
        if self._shared and buffer.may_change:
            self._shared.touch(self.block, buffer, start, size, kind)

    def _require_room(self, tensor: Tensor, start: int, count: int) -> None:
        if not 0 <= start <= start + count <= len(tensor):
            what = f"the buffer from element {start} on" if start else "the buffer"
            fail("bounds", f"{count} elements do not fit {what}, which has {len(tensor)}")
        if (start * tensor.kind.size) % (alignment := self.ub_alignment):
            fail(
                "bounds",
                f"element {start} of a buffer is not aligned to {alignment} B, as a pipe needs",
            )

    def copy(
        self, target: Tensor | Global, source: Tensor | Global, count: int, start: int = 0
    ) -> None:
        """`start` is the first element of the buffer."""
        inward = isinstance(target, Tensor)
        tensor, place = (target, source) if inward else (source, target)
        if not isinstance(tensor, Tensor) or not isinstance(place, Global):
            fail("compile", "data_copy_pad copies between a GM array and a buffer from a queue")
        count, name = whole(count, "the count"), place.argument.name
        if tensor.data.dtype != place.data.dtype:
            fail("compile", f"`{name}` is {place.data.dtype} and the buffer {tensor.data.dtype}")
        if (size := count * place.data.itemsize) > _LONGEST_COPY:
            summary = f"a copy of {size:,} B is above the limit of {_LONGEST_COPY} B"
            raise CapacityError("pipeline", summary, caller(), remedy="copy in tiles")
        if not 0 <= count <= len(place):
            what = f"{name}[{place.start}:], which has {len(place)}"
            fail("bounds", f"a copy of {count} elements does not fit {what}")
        self._require_room(tensor, start, count)
        if not count:
            return
        where, atomic = caller(), self.atomic and not inward
        address = place.argument.buffer.address + place.start * place.data.itemsize
        sector = self._sector
        sectors = range(address // sector, (address + size - 1) // sector + 1)
        operation = Operation(MTE2 if inward else MTE3, where, size, sectors, atomic)
        use = tensor.hand_to(operation, "write" if inward else "read", range(start, start + count))
        kind, first = (
            "read" if inward else "atomic add" if atomic else "write",
            place.start * place.data.itemsize,
        )
        self.touch_gm(place.argument.buffer, first, size, kind, use.pipe)
        self._in_gm[place.argument.buffer].append(
            use._replace(kind=kind, span=range(first, first + size))
        )
        if atomic and tensor.data.dtype.name not in _ADDABLE:
            self.warn(f"the chip's atomic copies add {', '.join(_ADDABLE)}, and not {tensor.kind}")
        part = slice(start, start + count)
        if inward:
            tensor.data[part] = place.data[:count]
            tensor.written[part] = b"\1" * count
            # The copy fills up to the next 32 B with values that mean nothing.
            filled = round_up(size, self.ub_alignment) // place.data.itemsize
            padding = slice(part.stop, start + filled)
            tensor.written[padding] = bytes([not self.checks]) * len(tensor.written[padding])
            return
        tensor.require_written(start, part.stop)
        place.argument.buffer.before_write(where, name)
        place.data[:count] = place.data[:count] + tensor.data[part] if atomic else tensor.data[part]

    def duplicate(
        self, tensor: Tensor, value: Any, start: int = 0, count: int | None = None
    ) -> None:
        if not isinstance(tensor, Tensor):
            fail("compile", "duplicate fills a buffer from a queue")
        count = len(tensor) if count is None else count
        self._require_room(tensor, start, count)
        tensor.hand_to(
            Operation(VECTOR, caller(), count * tensor.kind.size),
            "write",
            range(start, start + count),
        )
        tensor.data[start : start + count] = tensor.converted(value)
        tensor.written[start : start + count] = b"\1" * count

    def set_flag(self, flag: str, number: int = 0) -> None:
        if self.pipes.flags[flag, number]:
            self.warn(f"the flag {flag} is set again before its wait, and the chip does not count")
        self.pipes.flags[flag, number].append((self.pipes.clock(_ends(flag)[0]), caller()))

    def wait_flag(self, flag: str, number: int = 0) -> None:
        waiter = _ends(flag)[1]
        if not self.pipes.flags[flag, number]:
            summary = f"the flag {flag} is waited for and not set, so the chip would hang"
            fail("pipeline", summary, f'call aicore.set_flag("{flag}") first')
        self.pipes.wait(waiter, self.pipes.flags[flag, number].popleft()[0])

    def pipe_barrier(self, pipes: Sequence[str]) -> None:
        """What these pipes do next waits for all that they were given so far."""
        issued = {pipe: self.pipes.clock(pipe)[pipe] for pipe in pipes}
        for pipe in pipes:
            self.pipes.wait(pipe, issued)


def _ends(flag: str) -> list[str]:
    ends = str(flag).split("_")
    if len(set(ends)) != 2 or len(ends) != 2 or not set(ends) <= set(PIPES):
        fail("pipeline", f"{flag!r} is no flag", f"join two of {', '.join(PIPES)}, as in MTE2_S")
    return ends


class BufferQueue:
    def __init__(self, core: Core, kind: Scalar, length: int, buffers: int) -> None:
        length, buffers = whole(length, "a queue's length"), whole(buffers, "`buffers`")
        if length < 0 or buffers < 1:
            fail("launch", f"a queue cannot have {buffers} buffers of {length} elements")
        core.reserve(max(length, 1) * kind.size, buffers)
        core.buffers += buffers
        if core.buffers > _MOST_BUFFERS:
            core.warn(
                f"the chip allows {_MOST_BUFFERS} buffers in a kernel; use fewer and larger ones"
            )
        self._core, self._kind, self._length = core, kind, length
        self._free: deque[Clock] = deque({} for _ in range(buffers))
        self._queued: deque[tuple[Tensor, Clock]] = deque()
        self._held: set[Tensor] = set()

    def alloc(self) -> Tensor:
        """AllocTensor. It waits for the pipes that were using the buffer when it was freed."""
        return self._alloc(self._kind, self._length)

    def alloc_as(self, kind: Scalar) -> Tensor:
        """For a queue of bytes. Its buffers are as long as the UB that they take."""
        return self._alloc(kind, round_up(self._length, self._core.ub_alignment) // kind.size)

    def _alloc(self, kind: Scalar, length: int) -> Tensor:
        if not self._free:
            summary = "alloc finds no buffer free, so the chip would spin for ever"
            fail("pipeline", summary, "dequeue and free a buffer first, or give the queue more")
        self._core.pipes.wait(SCALAR, self._free.popleft())
        tensor = Tensor(self._core.pipes, kind, length, self._core.checks)
        self._held.add(tensor)
        return tensor

    def _take_back(self, tensor: Tensor, action: str) -> Clock:
        if tensor not in self._held:
            freed = getattr(tensor, "freed", None)
            state = "was freed" if freed else "is still enqueued, or belongs to another queue"
            remedy = "the order is alloc, enqueue, dequeue, free"
            fail("pipeline", f"{action} of a buffer that {state}", remedy, freed)
        self._held.remove(tensor)
        return {use.pipe: use.number for use in tensor.uses}

    def enqueue(self, tensor: Tensor) -> None:
        """EnQue."""
        self._queued.append((tensor, self._take_back(tensor, "enqueue")))
        tensor.enqueue()

    def dequeue(self) -> Tensor:
        """DeQue. It waits for what was done to the buffer before it was enqueued."""
        if not self._queued:
            fail("pipeline", "dequeue on an empty queue", "enqueue a buffer first")
        tensor, ready = self._queued.popleft()
        self._core.pipes.wait(SCALAR, ready)
        tensor.enqueued = None
        self._held.add(tensor)
        return tensor

    def free(self, tensor: Tensor) -> None:
        """FreeTensor."""
        self._free.append(self._take_back(tensor, "free"))
        tensor.release()
