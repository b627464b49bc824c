"""Finds a read of UB that the block has not written, or of stack that the thread has not."""

from functools import cache
from typing import Any

import numpy as np

from histostory.errors import KernelError
from histostory.ir import nodes
from histostory.ir.opcodes import Space
from histostory.ir.types import UINT8, Array, ArrayOf, Type, has_union, leaves
from histostory.simt.events import Access, Listener, Observer
from histostory.simt.lanes import Mask
from histostory.simt.memory import Buffer, strided


@cache
def _bytes_of(kind: Type) -> tuple[Any, Array]:
    """An element of flags that are all set, and which of its bytes are no padding."""
    filled = np.zeros(kind.size, bool)
    for offset, leaf in leaves(kind):
        filled[offset : offset + leaf.size] = True
    return np.ones(kind.size, bool).view(ArrayOf(UINT8, kind.size).storage)[0], filled


class UndefinedCheck(Observer):
    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._written: dict[Buffer, Array] = {}  # a flag for each byte
        self._complete: set[Buffer] = set()  # wholly written, so that no access need be looked at
        self._changed: set[Buffer] = set()  # since the last barrier
        self._running = np.zeros(slots, bool)

    def start(self, slots: Array) -> None:
        self._running[slots] = True
        self._complete.clear()
        for buffer, written in self._written.items():
            if buffer.written is None:
                written.reshape(self._slots, -1)[slots] = False

    def threads(self, instr: nodes.Threads, mask: Mask) -> None:
        """Other pipes may have been at work since the last call."""
        self._complete.clear()
        self._written = {b: each for b, each in self._written.items() if b.written is None}
        self._changed &= self._written.keys()

    def finish(self, slots: Array) -> None:
        self._running[slots] = False

    def declare(self, buffer: Buffer, mask: Mask) -> None:
        if buffer.space is Space.LOCAL and buffer in self._written:
            self._written[buffer].reshape(-1, buffer.pitch)[mask.pick(mask.group.lane)] = False

    def barrier(self, instr: nodes.Instr, mask: Mask) -> None:
        for buffer in () if isinstance(instr, nodes.Threads) else self._changed:
            self._note_if_complete(buffer)
        self._changed.clear()

    def _note_if_complete(self, buffer: Buffer) -> None:
        if self._written[buffer].reshape(self._slots, -1)[self._running, : buffer.size].all():
            self._complete.add(buffer)

    def on_access(self, instr: nodes.Access, buffer: Buffer) -> Listener | None:
        return None if buffer.space is Space.GM else self.access

    def access(self, event: Access) -> None:
        buffer, instr = event.buffer, event.instr
        if (
            buffer.space is Space.GM
            or buffer in self._complete
            or getattr(instr, "unchecked", False)
        ):
            return
        if buffer not in self._written and buffer.written is not None:
            self._written[buffer] = buffer.written
            self._note_if_complete(buffer)
        elif buffer not in self._written:
            self._written[buffer] = np.zeros(len(buffer.data), bool)
        whole, filled = _bytes_of(instr.type)
        flags, index = event.within(strided(self._written[buffer], whole.dtype, event.step))
        if isinstance(instr, nodes.Store):
            flags[index] = whole
            if buffer.space is Space.UB:
                self._changed.add(buffer)
        elif not ((found := flags[index]) == whole).all():
            missing = filled > found[:, None].view(bool)
            is_copy = (
                isinstance(instr, nodes.Load) and instr.copying and buffer.space is Space.LOCAL
            )
            if missing.any() and not is_copy and not has_union(instr.type):
                raise _fault(event, missing)


def _fault(event: Access, missing: Array) -> KernelError:
    """`missing` is [active lane, byte]."""
    lanes, buffer = np.asarray(missing.any(axis=1)), event.buffer
    lane = int(lanes.argmax())
    part = buffer.part_at(int(event.offset.array[lane]) + int(missing[lane].argmax()), 1)
    owner, remedy = "thread", "a thread's array starts undefined: assign the element first"
    if buffer.space is Space.UB:
        owner, remedy = (
            "block",
            "UB starts undefined, not zeroed: write it first, then asc.syncthreads()",
        )
    summary = f"{event.verb} of {part}, which this {owner} has not written"
    if lane in event.remote:
        summary = f"{event.verb} of another block's {part}, which nobody has written"
        remedy = "UB starts undefined, not zeroed: write it first, then hopper.cluster_sync()"
    notes = [str(event.mask.among(lanes))]
    return KernelError("uninitialized", summary, event.instr.where, notes, remedy)
