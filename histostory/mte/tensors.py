"""What an MTE+Scalar kernel holds: GM arrays, and UB buffers that know which pipe is using them."""

import operator
from typing import Any, NoReturn

import numpy as np

from histostory.errors import KernelError, Position
from histostory.ir.numerics import conversion
from histostory.ir.types import FLOAT64, GARBAGE, Array, Scalar, from_dtype
from histostory.mte.pipes import SCALAR, VECTOR, Operation, Pipes, caller
from histostory.mte.uses import Use, Uses, waiting_for
from histostory.simt.memory import Argument


def fail(kind: str, summary: str, remedy: str = "", other: Position | None = None) -> NoReturn:
    raise KernelError(kind, summary, caller(), [str(other)] if other else [], remedy)


def whole(value: Any, what: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        fail("compile", f"{what} must be an integer, not {value!r}", "cast with int()")


class Global:
    """A GM array, which only `data_copy_pad` can reach. `x[k:]` is the same from element k on."""

    def __init__(self, argument: Argument, start: int = 0) -> None:
        self.argument, self.start = argument, start
        self.data = argument.buffer.elements(argument.element.storage, argument.element.size)[
            start:
        ]

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, part: slice) -> "Global":
        if not isinstance(part, slice) or part.stop is not None or part.step is not None:
            self.__setitem__(part, None)
        start = whole(part.start or 0, "an index")
        if not 0 <= start <= len(self):
            fail("bounds", f"{self.argument.name}[{start}:] is outside its {len(self)} elements")
        return Global(self.argument, self.start + start)

    def __setitem__(self, index: object, value: object) -> NoReturn:
        name = self.argument.name
        summary = f"`{name}` is in GM, which an MTE+Scalar kernel cannot index"
        fail("compile", summary, f"use aicore.data_copy_pad with {name} or {name}[k:]")


class Tensor:
    """A buffer in UB, from `Queue.alloc` until `Queue.free`."""

    def __init__(self, pipes: Pipes, kind: Scalar, length: int, checks: bool) -> None:
        self.kind, dtype = kind, kind.dtype
        self._pipes, self._length, self._type = pipes, length, dtype.type
        self.data: Array = np.full(length * dtype.itemsize, GARBAGE, np.uint8).view(dtype)
        self.written = bytearray([not checks]) * length
        self.freed: Position | None = None
        self.enqueued: Position | None = None
        self.uses = Uses()
        self._idle = True  # alive, and no other pipe may be at work on it

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: object, value: object = None) -> NoReturn:
        fail("compile", "a buffer cannot be indexed", "use its get_value(i) and set_value(i, v)")

    __setitem__ = __getitem__

    # `get_value` and `put` repeat their fast path: a helper would add a call to every access.
    def get_value(self, index: int) -> Any:
        """GetValue: one element, as a NumPy scalar."""
        try:
            plain = self._idle and index >= 0 and self.written[index]
        except (IndexError, TypeError):
            plain = False
        if not plain:
            self._check(index, None)
        pipes = self._pipes
        pipes.accesses += 1
        if pipes.accesses >= pipes.next_sample:
            pipes.sample()
        return self.data[index]

    def set_value(self, index: int, value: Any) -> None:
        """SetValue."""
        self.put(index, value if type(value) is self._type else self.converted(value))

    def put(self, index: int, value: Any) -> None:
        """For a value that the buffer's type holds."""
        try:
            plain = self._idle and index >= 0 and self.written[index]
        except (IndexError, TypeError):
            plain = False
        if not plain:
            self._check(index, value)
            self.written[index] = 1
        pipes = self._pipes
        pipes.accesses += 1
        if pipes.accesses >= pipes.next_sample:
            pipes.sample()
        self.data[index] = value

    def converted(self, value: Any) -> Any:
        if isinstance(value, int) and not self.kind.is_float:
            value = np.uint64(value % (1 << 64))  # wraps, as in C
        elif isinstance(value, int | float):
            value = np.float64(value)
        source = from_dtype(value.dtype) if isinstance(value, np.generic) else None
        source = FLOAT64 if isinstance(value, float) else source
        if not isinstance(source, Scalar):
            fail("compile", f"a buffer holds numbers, not {type(value).__name__}")
        return conversion(source, self.kind, None)(value)

    def _check(self, index: Any, value: Any) -> None:
        """The slow path of a get, or with a `value` of a set."""
        span = range(whole(index, "an index"), index + 1)
        self.claim(SCALAR, "read", span)
        if not 0 <= index < self._length:
            remedy = "test the index first"
            fail("bounds", f"index {index} of a buffer is outside 0 to {self._length - 1}", remedy)
        if value is None:
            self.require_written(index, index + 1)
        elif self.enqueued or value != self.data[index]:
            self.claim(SCALAR, "write", span)
        self._idle = not self.uses and not self.enqueued

    def require_written(self, start: int, stop: int) -> None:
        if (index := self.written.find(0, start, stop)) >= 0:
            summary = f"element {index} of a buffer is read, and this block has not written it"
            fail("uninitialized", summary, "UB starts undefined: fill it with aicore.duplicate")

    def claim(self, pipe: str, kind: str, span: range) -> None:
        """Fault unless `pipe` may use these elements now."""
        if self.freed:
            fail("pipeline", "a buffer is used after it was freed", "alloc again", self.freed)
        if use := self.uses.rival(self._pipes, pipe, kind, span):
            work = "duplicate" if use.pipe == VECTOR else "copy"
            summary = f"a buffer is used before its {work} on {use.pipe} was waited for"
            by_queue = "dequeue it" if self.enqueued else "enqueue and dequeue it"
            fail("pipeline", summary, f"{by_queue}, or {waiting_for(use.pipe, pipe)}", use.where)
        if self.enqueued and kind == "write":
            remedy = "write it before enqueue, or after dequeue"
            fail("pipeline", "a buffer is written while it is enqueued", remedy, self.enqueued)

    def hand_to(self, operation: Operation, kind: str, span: range) -> Use:
        self.claim(operation.pipe, kind, span)
        number, self._idle = self._pipes.issue(operation), False
        self.uses.append(Use(operation.pipe, number, operation.where, kind, span))
        return self.uses[-1]

    def enqueue(self) -> None:
        self.enqueued, self._idle = caller(), False

    def release(self) -> None:
        self.freed, self._idle = caller(), False
