"""What the executor tells its observers. Each event is for all active lanes at once."""

from dataclasses import dataclass
from typing import Any

from histostory.compiler import ir
from histostory.compiler.types import Array
from histostory.device.lanes import Batch, Mask
from histostory.device.pointers import Pointer


@dataclass(frozen=True, eq=False)
class Access:
    """A load, store or atomic that is in bounds and about to happen."""

    instr: ir.Access
    mask: Mask
    pointer: Pointer
    index: Array  # per active lane, in the pointer's steps from the start of the buffer
    value: Any = None  # what a store writes
    order: Array | None = None  # the active lanes as their atomics are served, where that matters

    @property
    def memory(self) -> Array:
        return self.pointer.declared.buffer.elements(self.pointer.element, self.pointer.step)


class Observer:
    def begin(self, batch: Batch) -> None:
        """A batch of blocks starts."""

    def instruction(self, instr: ir.Instr, mask: Mask) -> None:
        """Before any instruction, and before each pass of a loop."""

    def access(self, event: Access) -> None:
        """See `Access`."""

    def barrier(self, instr: ir.Barrier, arrived: Array) -> None:
        """`arrived` tells for each block of the batch whether it passes the barrier."""

    def fence(self, instr: ir.Fence, mask: Mask) -> None:
        """The lanes' earlier writes become visible."""

    def end(self) -> None:
        """The batch has finished."""
