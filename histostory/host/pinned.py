"""The host's memory from aclrtMallocHost.

Its pages are protected while an asynchronous copy may be using them. So host code that touches them
too early crashes, and `explain_crash` turns the address into a fault.
"""

import mmap
from dataclasses import dataclass

from histostory.errors import KernelError, Position
from histostory.host.heap import variable_at
from histostory.host.process import HostProcess
from histostory.ir.types import round_up

_PAGE = mmap.PAGESIZE
_USABLE, _READ_ONLY, _UNUSABLE = 3, 1, 0  # as mprotect has them


@dataclass
class PinnedBlock:
    start: int
    size: int
    where: Position
    freed: Position | None = None

    @property
    def name(self) -> str:
        return variable_at(self.where)

    @property
    def end(self) -> int:
        """The address at which its last page ends."""
        return self.start + round_up(self.size, _PAGE)


@dataclass(eq=False)
class PendingCopy:
    """An asynchronous copy from or to a `part` of a block, which the host has not waited for."""

    block: PinnedBlock
    part: range
    is_written: bool
    where: Position

    @property
    def pages(self) -> range:
        """The addresses of the pages wholly inside the part. The host may use the other pages."""
        is_last = self.part.stop == self.block.start + self.block.size
        stop = self.block.end if is_last else self.part.stop // _PAGE * _PAGE
        return range(round_up(self.part.start, _PAGE), stop)


class PinnedMemory:
    def __init__(self, process: HostProcess) -> None:
        self._process = process
        self.blocks: list[PinnedBlock] = []
        self.pending_copies: list[PendingCopy] = []

    def find(self, address: int) -> PinnedBlock | None:
        """Returns the block at this address. The guard page after a block counts as part of it."""
        return next((e for e in reversed(self.blocks) if e.start <= address < e.end + _PAGE), None)

    def free(self, block: PinnedBlock, where: Position) -> None:
        block.freed = where
        self._process.discard(block.start, block.end - block.start)

    def finish_copy(self, pending: PendingCopy) -> None:
        self.protect(False)
        self.pending_copies.remove(pending)
        self.protect(True)

    def protect(self, is_on: bool) -> None:
        """Sets or lifts the protection of all pending copies. On a shared page a write's wins."""
        for pending in sorted(self.pending_copies, key=lambda each: each.is_written):
            protection = _UNUSABLE if pending.is_written else _READ_ONLY
            if pages := pending.pages:
                self._process.protect(pages.start, len(pages), protection if is_on else _USABLE)

    def require_no_pending_copy(
        self, part: range, is_write: bool, caller: str, where: Position | None
    ) -> None:
        for pending in self.pending_copies:
            overlaps = max(part.start, pending.part.start) < min(part.stop, pending.part.stop)
            if overlaps and (is_write or pending.is_written):
                summary = f"{caller} touches `{pending.block.name}` while a copy may still be "
                summary += "writing it" if pending.is_written else "reading it"
                notes = [str(pending.where)] if where else []
                remedy = "call aclrtSynchronizeStream first"
                raise KernelError("race", summary, where or pending.where, notes, remedy)

    def explain_crash(self, address: int) -> None:
        """Raises the fault of host code that has crashed at this address, if it is pinned."""
        block = self.find(address)
        if block is None:
            return
        if block.freed:
            summary = f"the host code touches `{block.name}`, which has been freed"
            raise KernelError("bounds", summary, block.freed, remedy="free it after its last use")
        self.require_no_pending_copy(range(address, address + 1), True, "the host code", None)
        summary = f"the host code touches byte {address - block.start:,} of `{block.name}`, "
        raise KernelError("bounds", f"{summary}which has {block.size:,} B", block.where)
