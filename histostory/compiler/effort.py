"""What a warp executes for each IR instruction, and how much of that waits for earlier results."""

from typing import NamedTuple

from histostory.compiler import ir
from histostory.compiler.intrinsics import FREE, Cost
from histostory.compiler.types import accesses


class Effort(NamedTuple):
    cost: Cost
    chained: int  # steps that it adds to the longest chain of dependent instructions


def _cost(instr: ir.Instr) -> Cost:
    if isinstance(instr, ir.Compute):
        return instr.cost
    if isinstance(instr, ir.Access):
        address = sum(isinstance(index, ir.Reg) for index in instr.indices)
        return Cost(address + accesses(instr.array.element))
    if isinstance(instr, ir.Derive):
        return FREE if instr.how in ("view", "extent") else Cost(len(instr.args) - 1)
    if isinstance(instr, ir.For):
        return Cost(3)  # add, compare, branch
    return Cost() if isinstance(instr, ir.If | ir.While | ir.Barrier | ir.Fence) else FREE


def efforts(body: ir.Body) -> dict[ir.Instr, Effort]:
    """Between two branches, independent instructions issue while another's result is awaited."""
    found: dict[ir.Instr, Effort] = {}
    ready: dict[ir.Operand, int] = {}
    longest = 0
    for instr in body:
        cost = _cost(instr)
        done = max((ready.get(arg, 0) for arg in instr.args), default=0) + cost.plain
        if cost != FREE:
            chained = cost.plain if isinstance(instr, ir.Loop) else max(0, done - longest)
            found[instr] = Effort(cost, chained)
        longest = max(longest, done)
        if isinstance(instr, ir.If | ir.Block | ir.Barrier):
            found |= efforts(ir.children(instr))
            ready, longest = {}, 0
        elif instr.dest:
            ready[instr.dest] = done
    return found
