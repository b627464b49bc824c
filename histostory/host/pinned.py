"""The host's memory from aclrtMallocHost.

Its pages are protected while a copy may be using them.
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
        """Of its last page."""
        return self.start + round_up(self.size, _PAGE)


@dataclass(eq=False)
class Loan:
    """Some of a block's bytes, which an asynchronous copy reads or writes."""

    block: PinnedBlock
    part: range
    is_written: bool
    where: Position

    @property
    def pages(self) -> range:
        """Those that lie wholly in the part. The host may still use the rest of the others."""
        is_last = self.part.stop == self.block.start + self.block.size
        stop = self.block.end if is_last else self.part.stop // _PAGE * _PAGE
        return range(round_up(self.part.start, _PAGE), stop)


class Pinned:
    def __init__(self, process: HostProcess) -> None:
        self._process = process
        self.blocks: list[PinnedBlock] = []
        self.loans: list[Loan] = []

    def find(self, address: int) -> PinnedBlock | None:
        """The unusable page after a block counts as its own."""
        return next((e for e in reversed(self.blocks) if e.start <= address < e.end + _PAGE), None)

    def free(self, block: PinnedBlock, where: Position) -> None:
        block.freed = where
        self._process.discard(block.start, block.end - block.start)

    def take_back(self, loan: Loan) -> None:
        self.protect(False)
        self.loans.remove(loan)
        self.protect(True)

    def protect(self, is_on: bool) -> None:
        for loan in sorted(self.loans, key=lambda each: each.is_written):
            protection = _UNUSABLE if loan.is_written else _READ_ONLY
            if loan.pages:
                self._process.protect(
                    loan.pages.start, len(loan.pages), protection if is_on else _USABLE
                )

    def require_unlent(self, part: range, is_write: bool, who: str, where: Position | None) -> None:
        for loan in self.loans:
            overlaps = max(part.start, loan.part.start) < min(part.stop, loan.part.stop)
            if overlaps and (is_write or loan.is_written):
                summary = f"{who} touches `{loan.block.name}` while a copy may still be "
                summary += "writing it" if loan.is_written else "reading it"
                notes = [str(loan.where)] if where else []
                remedy = "call aclrtSynchronizeStream first"
                raise KernelError("race", summary, where or loan.where, notes, remedy)

    def explain_crash(self, address: int) -> None:
        """Raises the fault of host code that has touched this address, if it is one of ours."""
        if (block := self.find(address)) is None:
            return
        if block.freed:
            summary = f"the host code touches `{block.name}`, which has been freed"
            raise KernelError("bounds", summary, block.freed, remedy="free it after its last use")
        self.require_unlent(range(address, address + 1), True, "the host code", None)
        summary = f"the host code touches byte {address - block.start:,} of `{block.name}`, "
        raise KernelError("bounds", f"{summary}which has {block.size:,} B", block.where)
