"""Estimates a thread's registers from liveness. The vendor's compiler may find another number."""

from typing import NamedTuple

from histostory.compiler import ir
from histostory.compiler.liveness import Liveness
from histostory.compiler.types import BOOL, ArrayType, Type, ceil_div, round_up, same

# Taken by every kernel: the stack pointer, and scratch for addresses and control flow.
OVERHEAD = 4


class Registers(NamedTuple):
    needed: int
    cap: int

    @property
    def used(self) -> int:
        return min(self.needed, self.cap)

    @property
    def spilled(self) -> int:
        return self.needed - self.used

    @property
    def stack_bytes(self) -> int:
        return round_up(4 * self.spilled, 8)


def register_cap(launch_bounds: int) -> int:
    """The core's 32768 registers, shared by the bound rounded up to a power of two."""
    return min(127, 32768 >> (launch_bounds - 1).bit_length())


def _words(kind: Type) -> int:
    if isinstance(kind, ArrayType):
        return 2 if kind.space == "GM" else 1
    return 0 if same(kind, BOOL) else ceil_div(kind.itemsize, 4)  # bools are predicates


def registers_needed(program: ir.Program, liveness: Liveness) -> int:
    # Indices come from special registers and UB arrays are at constant addresses.
    free = {*program.specials.values(), *(array.reg for array in program.allocations)}

    # A value at a constant distance from another is an offset in the instruction that uses it.
    base: dict[ir.Reg, ir.Reg] = {}
    for instr in ir.walk(program.body):
        if isinstance(instr, ir.Compute) and instr.op.name == "+" and instr.dest:
            regs = [arg for arg in instr.args if isinstance(arg, ir.Reg)]
            if len(regs) == 1 and not regs[0].variable:
                base[instr.dest] = base.get(regs[0], regs[0])
    points = {*liveness.before.values(), *liveness.after.values()}
    held = [{base.get(reg, reg) for reg in live} - free for live in points]
    words = {reg: _words(reg.type) for reg in set[ir.Reg]().union(*held)}
    return OVERHEAD + max((sum(map(words.__getitem__, live)) for live in held), default=0)
