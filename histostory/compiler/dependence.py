"""What depends on what: arrays on arguments, loop exits on registers, loads on loads."""

from collections.abc import Callable
from itertools import count
from typing import NamedTuple

from histostory.compiler import ir
from histostory.compiler.ir import Body, Reg
from histostory.compiler.types import ArrayType, Space


def written_arrays(body: Body) -> set[Reg]:
    """Every array register through which, or from which, a store or an atomic may be reached."""
    code = list(ir.walk(body))
    found = {r for i in code if isinstance(i, ir.Store | ir.Atomic) for r in _arrays(i)}
    while more := {r for i in code if i.dest in found for r in _arrays(i)} - found:
        found |= more
    return found


def _arrays(instr: ir.Instr) -> set[Reg]:
    return {reg for reg in ir.reads(instr) if isinstance(reg.type, ArrayType)}


def _controlled(
    body: Body, deciders: set[Reg], found: dict[ir.Instr, set[Reg]]
) -> dict[object, set[Reg]]:
    """Notes for each instruction the registers that it reads or that decide whether it runs.

    Returns those that decide the exits which leave the body, by label.
    """
    exits: dict[object, set[Reg]] = {}
    for instr in body:
        inputs = found[instr] = deciders.union(ir.reads(instr), *exits.values())
        leaving = _controlled(ir.children(instr), inputs, found)
        if isinstance(instr, ir.Exit):
            leaving[instr.label] = inputs
        elif isinstance(instr, ir.Block):
            if isinstance(instr, ir.Loop):  # an exit decides whether later passes run
                for inner in ir.walk(instr.body):
                    found[inner] = found[inner].union(*leaving.values())
                leaving = {label: inputs.union(*leaving.values()) for label in leaving}
            leaving.pop(instr.label, None)
        for label, regs in leaving.items():
            exits[label] = exits.get(label, set()) | regs
    return exits


class Ending(NamedTuple):
    """What can end a while loop."""

    registers: set[Reg]
    reads: set[ir.Instr]  # of memory


def ending(loop: ir.While, feeds: Callable[[ir.Instr, set[ir.Instr]], bool]) -> Ending:
    """`feeds` tells whether a store or an atomic can change what some reads find."""
    inputs: dict[ir.Instr, set[Reg]] = {}
    causes = set[Reg]().union(*_controlled(loop.body, set(), inputs).values())
    while True:
        reads: set[ir.Instr] = {i for i in inputs if isinstance(i, ir.Access) and i.dest in causes}
        writes = {i for i in inputs if isinstance(i, ir.Store | ir.Atomic) and feeds(i, reads)}
        more = {r for i in inputs if i.dest in causes or i in writes for r in inputs[i]} - causes
        if not more:
            return Ending(causes, reads)
        causes |= more


class LoadGroups:
    """Numbers the loads so that those which a warp waits for together share a number.

    A warp stalls when it first uses a loaded value, and a compiler moves independent loads above
    that use, but not across a branch or a store that might change what they read.
    """

    def __init__(self, body: Body) -> None:
        self.of: dict[ir.Instr, int] = {}
        self._numbers = count()
        for space in "GM", "UB":
            self._restart()
            self._visit(body, space)

    def _restart(self) -> None:
        self._depth: dict[ir.Operand, int] = {}  # loads in the longest chain behind a register
        self._open: dict[int, int] = {}
        self._stalled = False

    def _boundary(self) -> None:
        if self._stalled:
            self._restart()

    def _visit(self, body: Body, space: Space) -> None:
        for instr in body:
            depth = max((self._depth.get(arg, 0) for arg in instr.args), default=0)
            self._stalled |= depth > 0 and not ir.is_move(instr)
            if isinstance(instr, ir.Access) and instr.array.space == space:
                if isinstance(instr, ir.Load):
                    depth += 1
                    self.of[instr] = self._open.setdefault(depth, next(self._numbers))
                else:
                    self._boundary()
            elif isinstance(instr, ir.Loop | ir.Barrier | ir.Fence):
                self._restart()
                self._visit(ir.children(instr), space)
                self._restart()
            elif isinstance(instr, ir.If | ir.Block):
                self._boundary()
                self._visit(ir.children(instr), space)
                self._boundary()
            if instr.dest and self._open:
                self._depth[instr.dest] = depth
