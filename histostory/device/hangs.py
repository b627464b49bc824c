"""Finds a while loop that will never end, by watching one of its passes."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from histostory.compiler import ir
from histostory.compiler.dependence import Ending, ending
from histostory.compiler.types import ArrayType
from histostory.device.lanes import Mask
from histostory.device.memory import Buffer


class Watch:
    """A pass that changes nothing which could end the loop will repeat for ever."""

    def __init__(self, loop: ir.While, before: Mapping[ir.Reg, Any]) -> None:
        self._loop, self._before = loop, before
        self.touched: dict[ir.Instr, set[Buffer]] = defaultdict(set)
        self.changed: set[Buffer] = set()

    def _buffers(self, accesses: set[ir.Instr]) -> set[Buffer]:
        return {buffer for access in accesses for buffer in self.touched[access]}

    def _feeds(self, write: ir.Instr, reads: set[ir.Instr]) -> bool:
        """One that did not run, or whose pointer varies, may reach any array."""
        array = write.args[0]
        varies = any(instr.dest is array for instr in ir.walk(self._loop.body))
        if varies or not all(self.touched[access] for access in (write, *reads)):
            return bool(reads)
        return bool(self.touched[write] & self._buffers(reads))

    @cached_property
    def _ending(self) -> Ending:
        return ending(self._loop, self._feeds)

    @property
    def spins(self) -> bool:
        """Whether memory can end the loop."""
        return bool(self._ending.reads)

    def is_stuck(self, values: Mapping[ir.Operand, Any], mask: Mask) -> bool:
        if self.changed & self._buffers(self._ending.reads):
            return False
        for reg in self._ending.registers & self._before.keys():
            old, new = self._before[reg], values[reg]
            if old is not new and (
                isinstance(reg.type, ArrayType)
                or mask.each(old).tobytes() != mask.each(new).tobytes()
            ):
                return False
        return True
