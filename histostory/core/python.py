"""The objects that an `aicore` kernel works with. Python itself runs it, on the same `Core` as C++.

Its rules are simpler than Ascend C's: a queue has no position and stalls Scalar, a buffer is
undefined whenever it is allocated, and no compiler adds flags.
"""

import operator
import re
import sys
from collections import deque
from collections.abc import Callable, Generator
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np

from histostory.core.copies import Copies
from histostory.core.core import Core, UbRegion
from histostory.core.pipes import (
    MTE2,
    MTE3,
    PIPE_NAMES,
    SCALAR,
    VECTOR,
    ZERO_CLOCK,
    Clock,
    ordering_remedy,
    single_pipe_clock,
)
from histostory.core.queues import MOST_BUFFERS, TOO_MANY_BUFFERS
from histostory.core.spans import BLOCK, Span
from histostory.core.sync import Sync
from histostory.core.ub import UbView
from histostory.core.vector.schedule import fill_work
from histostory.errors import CapacityError, KernelError, Position
from histostory.ir.numerics import conversion
from histostory.ir.types import FLOAT64, GARBAGE, Array, ArrayOf, Scalar, from_dtype, round_up
from histostory.simt.memory import Argument

_DEVICE_MODULES = "histostory.core.", "histostory.aicore"
# Finding the caller's line costs more than a get, so after the first few it is sampled.
_EXACT_ACCESSES = 4096
_SAMPLE_EVERY = 251
_running: ContextVar["PythonBlock"] = ContextVar("block")


def caller_line() -> Position:
    """Returns the line of the kernel that called into the device."""
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(_DEVICE_MODULES):
        frame = frame.f_back
    return Position.at(frame.f_code.co_filename, frame.f_lineno)


def fail(kind: str, summary: str, remedy: str = "", other: Position | None = None) -> NoReturn:
    raise KernelError(kind, summary, caller_line(), [str(other)] if other else [], remedy)


def as_integer(value: Any, what: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        fail("compile", f"{what} must be an integer, not {value!r}", "cast with int()")


def current_block() -> "PythonBlock":
    """Returns the running block, with its current line set to the caller's."""
    block = _running.get(None)
    if block is None:
        fail("compile", "this works only inside an @aicore.kernel")
    block.core.where = caller_line()
    return block


class _DivisionLog:
    """NumPy only logs an integer's division by zero. As its log, this turns that into a fault."""

    def write(self, message: str) -> None:
        if re.search("floor_divide|remainder|divmod|fmod", message):
            fail("arithmetic", "integer division by zero", "test the divisor first")


class PythonBlock:
    """One block's run of an `aicore` kernel. Each get, set and issue is 1 of Scalar's work."""

    def __init__(self, core: Core) -> None:
        self.core = core
        self.sync = Sync(core)
        self.copies = Copies(core, self.sync)
        self.buffers = 0
        self._sampled = 0  # how much of the work has been attributed to lines

    def run(self, body: Callable[[], None]) -> Generator[Any, None, None]:
        """Runs the body. It never yields, but the scheduler needs a generator."""
        token = _running.set(self)
        try:
            with np.errstate(divide="log", call=_DivisionLog()):
                body()
        finally:
            _running.reset(token)
        self.sync.finish()
        yield from ()

    def sample(self) -> None:
        """Attributes the work since the last sample to the current line."""
        pipes = self.core.pipes
        pipes.trace.lines[caller_line()] += pipes.work - self._sampled
        self._sampled = pipes.work
        pipes.next_sample = pipes.work + (1 if pipes.work < _EXACT_ACCESSES else _SAMPLE_EVERY)

    def _count_issue(self) -> None:
        self.core.pipes.work += 1
        self.core.pipes.trace.lines[self.core.where] += 1
        self._sampled += 1

    def copy(self, target: "Tensor | Global", source: "Tensor | Global", count: int) -> None:
        inward = isinstance(target, Tensor)
        tensor, place = (target, source) if inward else (source, target)
        if not isinstance(tensor, Tensor) or not isinstance(place, Global):
            fail("compile", "data_copy_pad copies between a GM array and a buffer from a queue")
        count = as_integer(count, "the count")
        name = place.argument.name
        buffer = place.argument.buffer
        if tensor.data.dtype != place.data.dtype:
            fail("compile", f"`{name}` is {place.data.dtype} and the buffer {tensor.data.dtype}")
        size = count * tensor.kind.size
        self.copies.require_length(size)
        if not 0 <= count <= len(place):
            what = f"{name}[{place.start}:], which has {len(place)}"
            fail("bounds", f"a copy of {count} elements does not fit {what}")
        if count > len(tensor):
            fail("bounds", f"{count} elements do not fit the buffer, which has {len(tensor)}")
        if not count:
            return
        self._count_issue()
        in_gm = Span(place.start * tensor.kind.size, size)
        view = tensor.view
        tensor.hand_to(MTE2 if inward else MTE3, size)
        if inward:
            self.copies.load("data_copy_pad", buffer, in_gm, view.base, Span(0, size), None)
            return
        tensor.require_written(0, count)
        buffer.before_write(self.core.where, name)
        in_ub = UbRegion(view, Span(view.address, size))
        self.copies.store("data_copy_pad", buffer, in_gm, in_ub, tensor.kind)

    def duplicate(self, tensor: "Tensor", value: Any) -> None:
        if not isinstance(tensor, Tensor):
            fail("compile", "duplicate fills a buffer from a queue")
        if len(tensor):
            self._count_issue()
            span = Span(tensor.view.address, tensor.view.size)
            tensor.hand_to(VECTOR, span.length)
            target = UbRegion(tensor.view, span)
            self.core.issue(VECTOR, "duplicate", fill_work(span.length), writes=[target])
            tensor.data[:] = tensor.converted(value)
            span.of(self.core.written)[:] = True

    def pipes_of(self, flag: str) -> tuple[int, int, int]:
        """Parses a flag such as "MTE2_S" into its source, its waiter and its event id."""
        ends = str(flag).split("_")
        if len(set(ends)) != 2 or len(ends) != 2 or not set(ends) <= set(PIPE_NAMES):
            remedy = f"join two of {', '.join(PIPE_NAMES)}, as in MTE2_S"
            fail("pipeline", f"{flag!r} is no flag", remedy)
        return PIPE_NAMES.index(ends[0]), PIPE_NAMES.index(ends[1]), 0


class Global:
    """A GM array, which only `data_copy_pad` can reach. `x[k:]` is the same from element k on."""

    def __init__(self, argument: Argument, start: int = 0) -> None:
        self.argument = argument
        self.start = start
        element = argument.element
        self.data = argument.buffer.elements(element.storage, element.size)[start:]

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, part: slice) -> "Global":
        if not isinstance(part, slice) or part.stop is not None or part.step is not None:
            self.__setitem__(part, None)  # for its fault
        start = as_integer(part.start or 0, "an index")
        if not 0 <= start <= len(self):
            fail("bounds", f"{self.argument.name}[{start}:] is outside its {len(self)} elements")
        return Global(self.argument, self.start + start)

    def __setitem__(self, index: object, value: object) -> NoReturn:
        name = self.argument.name
        summary = f"`{name}` is in GM, which an MTE+Scalar kernel cannot index"
        fail("compile", summary, f"use aicore.data_copy_pad with {name} or {name}[k:]")


class Tensor:
    """A buffer in UB, from `Queue.alloc` until `Queue.free`."""

    def __init__(self, block: PythonBlock, view: UbView, kind: Scalar) -> None:
        core = block.core
        span = Span(view.address, view.size)
        self.view = view
        self.kind = kind
        self._type = kind.dtype.type
        self._block = block
        self._pipes = core.pipes
        span.of(core.data)[:] = GARBAGE
        span.of(core.written)[:] = not core.hazards  # without checks, all counts as defined
        self.data: Array = span.of(core.data).view(kind.dtype)
        # An element's bytes are defined together, so the flag of its first byte stands for all.
        self._flags = span.of(core.written).reshape(-1, kind.size)
        self._written = span.of(core.written).data[:: kind.size]
        self.freed: Position | None = None
        self.enqueued: Position | None = None
        self.busy_until: Clock = ZERO_CLOCK  # covers the pipes' operations on it
        self._idle = True  # it is neither freed nor enqueued, and no other pipe may be using it

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: object, value: object = None) -> NoReturn:
        fail("compile", "a buffer cannot be indexed", "use its get_value(i) and set_value(i, v)")

    __setitem__ = __getitem__

    # `get_value` and `set_value` repeat their fast path: a helper would add a call to every access.
    def get_value(self, index: int) -> Any:
        """GetValue: one element, as a NumPy scalar."""
        try:
            is_safe = self._idle and index >= 0 and self._written[index]
        except (IndexError, TypeError, NotImplementedError):
            is_safe = False
        if not is_safe:
            self._check_access(index, None)
        pipes = self._pipes
        pipes.work += 1
        if pipes.work >= pipes.next_sample:
            self._block.sample()
        return self.data[index]

    def set_value(self, index: int, value: Any) -> None:
        """SetValue."""
        if type(value) is not self._type:
            value = self.converted(value)
        try:
            is_safe = self._idle and index >= 0 and self._written[index]
        except (IndexError, TypeError, NotImplementedError):
            is_safe = False
        if not is_safe:
            self._check_access(index, value)
            self._flags[index] = True
        pipes = self._pipes
        pipes.work += 1
        if pipes.work >= pipes.next_sample:
            self._block.sample()
        self.data[index] = value

    def converted(self, value: Any) -> Any:
        """Converts a number to the type of the elements."""
        if isinstance(value, int) and not self.kind.is_float:
            value = np.uint64(value % (1 << 64))  # wraps, as in C
        elif isinstance(value, int | float):
            value = np.float64(value)
        source = from_dtype(value.dtype) if isinstance(value, np.generic) else None
        if isinstance(value, float):
            source = FLOAT64
        if not isinstance(source, Scalar):
            fail("compile", f"a buffer holds numbers, not {type(value).__name__}")
        return conversion(source, self.kind, None)(value)

    def _check_access(self, index: Any, value: Any) -> None:
        """The slow path of a get or, if there is a `value`, of a set."""
        size = self.kind.size
        is_inside = 0 <= as_integer(index, "an index") < len(self)
        span = Span(self.view.address + int(index) * size, size) if is_inside else None
        self._require_usable(SCALAR, False, span)
        if not is_inside:
            remedy = "test the index first"
            fail("bounds", f"index {index} of a buffer is outside 0 to {len(self) - 1}", remedy)
        if value is None:
            self.require_written(index, index + 1)
        elif self.enqueued or value != self.data[index]:  # an equal value harms no reading pipe
            self._require_usable(SCALAR, True, span)
        clock = self._pipes.clocks[SCALAR]
        has_waited = self._pipes.join(clock, self.busy_until) == clock
        self._idle = has_waited and not self.enqueued

    def require_written(self, start: int, stop: int) -> None:
        core = self._block.core
        size = self.kind.size
        span = Span(self.view.address + int(start) * size, int(stop - start) * size)
        address = core.first_undefined(span) if core.hazards else None
        if address is not None:
            index = (address - self.view.address) // size
            summary = f"element {index} of a buffer is read, and this block has not written it"
            fail("uninitialized", summary, "UB starts undefined: fill it with aicore.duplicate")

    def _require_usable(self, pipe: int, is_write: bool, span: Span | None) -> None:
        """Raises a fault unless `pipe` may use these bytes now."""
        hazards = self._block.core.hazards
        clock = self._pipes.clocks[pipe]
        if self.freed:
            fail("pipeline", "a buffer is used after it was freed", "alloc again", self.freed)
        conflicts = hazards.conflicts(pipe, clock, span, is_write) if hazards and span else []
        for earlier, _ in conflicts:
            other = earlier.operation
            work = "duplicate" if other.pipe == VECTOR else "copy"
            other_pipe = PIPE_NAMES[other.pipe]
            summary = f"a buffer is used before its {work} on {other_pipe} was waited for"
            by_queue = "dequeue it" if self.enqueued else "enqueue and dequeue it"
            remedy = f"{by_queue}, or {ordering_remedy(other.pipe, pipe, has_barrier=False)}"
            fail("pipeline", summary, remedy, other.where)
        if self.enqueued and is_write:
            remedy = "write it before enqueue, or after dequeue"
            fail("pipeline", "a buffer is written while it is enqueued", remedy, self.enqueued)

    def hand_to(self, pipe: int, size: int) -> None:
        """Checks and notes that the pipe's next operation uses the first `size` bytes."""
        is_write = pipe != MTE3
        self._require_usable(pipe, is_write, Span(self.view.address, size))
        next_one = single_pipe_clock(pipe, self._pipes.issued[pipe] + 1)
        self.busy_until = self._pipes.join(self.busy_until, next_one)
        self._idle = False

    def enqueue(self) -> None:
        self.enqueued = caller_line()
        self._idle = False

    def release(self) -> None:
        self.freed = caller_line()
        self._idle = False


class BufferQueue:
    """An `aicore` queue. It holds each buffer with the clock that the next user acquires."""

    def __init__(self, block: PythonBlock, kind: Scalar, length: int, buffers: int) -> None:
        length = as_integer(length, "a queue's length")
        buffers = as_integer(buffers, "`buffers`")
        if length < 0 or buffers < 1:
            fail("launch", f"a queue cannot have {buffers} buffers of {length} elements")
        core = block.core
        pitch = round_up(max(length, 1) * kind.size, BLOCK)
        first = core.ub_bytes
        core.ub_bytes += pitch * buffers
        limit = core.launch.chip.aicore_ub_kib * 1024
        if core.ub_bytes > limit:
            raise CapacityError.of_ub(core.ub_bytes, limit, core.where)
        block.buffers += buffers
        if block.buffers > MOST_BUFFERS:
            core.warn(TOO_MANY_BUFFERS)
        self._block = block
        self._kind = kind
        addresses = range(first, core.ub_bytes, pitch)
        holds = ArrayOf(kind, length)
        views = (core.launch.ub.view("buffer", address, holds) for address in addresses)
        self._free = deque((view, ZERO_CLOCK) for view in views)
        self._queued: deque[tuple[Tensor, Clock]] = deque()
        self._held: set[Tensor] = set()

    def alloc(self) -> Tensor:
        """AllocTensor. It waits for the pipes that were using the buffer when it was freed."""
        if not self._free:
            summary = "alloc finds no buffer free, so the chip would spin for ever"
            fail("pipeline", summary, "dequeue and free a buffer first, or give the queue more")
        view, ready = self._free.popleft()
        self._block.core.pipes.acquire(SCALAR, ready)
        tensor = Tensor(self._block, view, self._kind)
        self._held.add(tensor)
        return tensor

    def _take_back(self, tensor: Tensor, action: str) -> None:
        if tensor not in self._held:
            freed = getattr(tensor, "freed", None)
            state = "was freed" if freed else "is still enqueued, or belongs to another queue"
            remedy = "the order is alloc, enqueue, dequeue, free"
            fail("pipeline", f"{action} of a buffer that {state}", remedy, freed)
        self._held.remove(tensor)

    def enqueue(self, tensor: Tensor) -> None:
        """EnQue."""
        self._take_back(tensor, "enqueue")
        self._queued.append((tensor, tensor.busy_until))
        tensor.enqueue()

    def dequeue(self) -> Tensor:
        """DeQue. It waits for what was done to the buffer before it was enqueued."""
        if not self._queued:
            fail("pipeline", "dequeue on an empty queue", "enqueue a buffer first")
        tensor, ready = self._queued.popleft()
        self._block.core.pipes.acquire(SCALAR, ready)
        tensor.enqueued = None
        self._held.add(tensor)
        return tensor

    def free(self, tensor: Tensor) -> None:
        """FreeTensor."""
        self._take_back(tensor, "free")
        self._free.append((tensor.view, tensor.busy_until))
        tensor.release()
