"""What generated block-level code asks of its core. A queue or a tensor is known by a number."""

import sys
from typing import Any

import numpy as np

from histostory.errors import KernelError
from histostory.ir import nodes
from histostory.ir.opcodes import Space
from histostory.ir.types import GARBAGE, UINT8, Scalar
from histostory.mte.core import BufferQueue, Core
from histostory.mte.pipes import PIPES
from histostory.mte.tensors import Global, Tensor, fail
from histostory.simt.memory import Argument, Buffer, Memory


class _Numbered(dict[int, Any]):
    def add(self, thing: object) -> int:
        self[len(self)] = thing
        return len(self) - 1

    def __missing__(self, number: int) -> Any:
        fail(
            "uninitialized",
            "a queue or a tensor is used before it was set up",
            "call InitBuffer and AllocTensor first",
        )


class ScalarMachine:
    def __init__(self, core: Core, memory: Memory) -> None:
        self._core, self._memory = core, memory
        self.look = core.patience.next_look
        self._queues, self.tensors = _Numbered(), _Numbered()
        self._only_tensors: dict[int, int] = {}  # of each TBuf
        self._written: dict[Buffer, bytearray] = {}
        for buffer in memory.buffers:
            if buffer.space is not Space.GM:
                buffer.data[:] = GARBAGE
                self._written[buffer] = bytearray([not core.checks]) * buffer.size
            if buffer.space is Space.UB:
                core.reserve(buffer.size, 1)

    def fail(self, check: nodes.Check, *values: Any) -> None:
        if check.kind != "uninitialized" or self._core.checks:
            raise KernelError(
                check.kind, check.text.render(values), check.where, remedy=check.remedy
            )

    def print(self, instr: nodes.Print, *values: Any) -> None:
        sys.stdout.write(instr.text.render([np.asarray(value)[()] for value in values]))

    def clock(self, instr: nodes.Intrinsic) -> int:
        self._core.pipes.count_access()
        return self._core.pipes.accesses

    def keep(self, instr: nodes.Intrinsic, *values: Any) -> None:
        pass

    nop = keep

    # Memory that is reached through pointers

    def _locate(self, verb: str, pointer: int, size: int, alignment: int) -> tuple[Buffer, int]:
        buffer = self._memory.find(pointer)
        offset = pointer - buffer.base
        if buffer is self._memory.nowhere:
            fail("bounds", f"{verb} through a null or wild pointer", "test the pointer first")
        if not 0 <= offset <= buffer.size - size:
            summary = f"{verb} of {size:,} B at byte {offset:,} of `{buffer.name}`"
            summary += f", which has {buffer.size:,} B"
            fail("bounds", summary, "test the index first")
        if offset % alignment:
            fail(
                "bounds",
                f"{verb} at byte {offset:,} of `{buffer.name}` is not aligned to {alignment} B",
            )
        return buffer, offset

    def aligned(self, instr: nodes.Aligned, pointer: int) -> None:
        self._locate(f"a {instr.element}", pointer, 0, instr.element.alignment)

    def declare(self, instr: nodes.Declare, pointer: int) -> None:
        if (buffer := self._memory.find(pointer)).space is Space.LOCAL and self._core.checks:
            self._written[buffer][:] = bytes(buffer.size)

    def _access(self, instr: nodes.Access, verb: str, pointer: int) -> tuple[Buffer, int]:
        buffer, offset = self._locate(verb, pointer, instr.type.size, instr.type.alignment)
        if not instr.ghost:
            self._core.pipes.count_access()
        if buffer.space is Space.GM:
            self._core.touch_gm(buffer, offset, instr.type.size, verb)
        return buffer, offset

    def load(self, instr: nodes.Load, pointer: int) -> Any:
        (buffer, offset), size = self._access(instr, "read", pointer), instr.type.size
        if (
            buffer in self._written
            and not (instr.copying or instr.unchecked)
            and 0 in self._written[buffer][offset : offset + size]
        ):
            fail(
                "uninitialized",
                f"read of {buffer.part_at(offset, size)}, which this block has not written",
                "assign it first",
            )
        return buffer.data[offset : offset + size].view(instr.type.storage)[0].copy()

    def store(self, instr: nodes.Store, pointer: int, value: Any) -> None:
        (buffer, offset), size = self._access(instr, "write", pointer), instr.type.size
        buffer.before_write(instr.where)
        buffer.data[offset : offset + size].view(instr.type.storage)[0] = value
        if buffer in self._written:
            self._written[buffer][offset : offset + size] = b"\1" * size

    # Queues, copies and flags

    def init_buffer(self, instr: nodes.Intrinsic, buffers: int, size: int) -> int:
        return self._queues.add(BufferQueue(self._core, UINT8, size, buffers))

    def alloc(self, instr: nodes.Intrinsic, queue: int, sample: Any) -> int:
        kind = instr.args[1].type
        if not isinstance(kind, Scalar):
            fail("compile", f"a tensor of {kind} is not supported")
        return self.tensors.add(self._queues[queue].alloc_as(kind))

    def get(self, instr: nodes.Intrinsic, queue: int, sample: Any) -> int:
        if queue not in self._only_tensors:
            self._only_tensors[queue] = self.alloc(instr, queue, sample)
        return self._typed(instr, self._only_tensors[queue])

    def _typed(self, instr: nodes.Intrinsic, tensor: int) -> int:
        if (held := self.tensors[tensor].kind) is not (wanted := instr.args[1].type):
            fail("compile", f"taking a buffer of {held} as one of {wanted} is not supported")
        return tensor

    def enqueue(self, instr: nodes.Intrinsic, queue: int, tensor: int) -> None:
        self._queues[queue].enqueue(self.tensors[tensor])

    def dequeue(self, instr: nodes.Intrinsic, queue: int, sample: Any) -> int:
        return self._typed(instr, self.tensors.add(self._queues[queue].dequeue()))

    def free(self, instr: nodes.Intrinsic, queue: int, tensor: int) -> None:
        self._queues[queue].free(self.tensors[tensor])

    def duplicate(
        self, instr: nodes.Intrinsic, tensor: int, start: int, count: int, value: Any
    ) -> None:
        self._core.duplicate(self.tensors[tensor], value, start, count)

    def copy(
        self, instr: nodes.Intrinsic, inward: bool, number: int, start: int, pointer: int, size: int
    ) -> None:
        tensor: Tensor = self.tensors[number]
        kind = tensor.kind
        if size % kind.size:
            fail(
                "compile",
                f"a copy of {size} B, which is no whole number of {kind}, is not supported",
            )
        buffer, offset = self._locate("a copy", pointer, size, kind.size)
        if buffer.space is not Space.GM:
            fail("bounds", f"a GlobalTensor points to `{buffer.name}`, which is not in GM")
        place = Global(Argument(buffer.name, buffer, kind, ()), offset // kind.size)
        if inward:
            self._core.copy(tensor, place, size // kind.size, start)
        else:
            self._core.copy(place, tensor, size // kind.size, start)

    def round_down(self, instr: nodes.Intrinsic, size: int) -> int:
        self._core.warn(
            "DataCopy moves whole multiples of 32 B and drops the rest; use DataCopyPad"
        )
        return size - size % self._core.ub_alignment

    def set_atomic(self, instr: nodes.Intrinsic, adds: bool) -> None:
        self._core.atomic = bool(adds)

    def set_flag(self, instr: nodes.Intrinsic, source: int, waiter: int, number: int) -> None:
        self._core.set_flag(_flag(source, waiter), number)

    def wait_flag(self, instr: nodes.Intrinsic, source: int, waiter: int, number: int) -> None:
        self._core.wait_flag(_flag(source, waiter), number)

    def pipe_barrier(self, instr: nodes.Intrinsic, pipe: int) -> None:
        self._core.pipe_barrier(PIPES[pipe : pipe + 1] or PIPES)


def _flag(*pipes: int) -> str:
    return "_".join(PIPES[pipe] if pipe < len(PIPES) else "ALL" for pipe in pipes)
