"""Finds where a thread has nothing left to do, so that no barrier need wait for it."""

from histostory.ir import nodes
from histostory.ir.nodes import Body, Instr, Label


class Returns:
    def __init__(self, body: Body) -> None:
        self._last: set[Label] = set()  # the regions that nothing follows
        if any(isinstance(instr, nodes.Barrier | nodes.WarpSync) for instr in nodes.walk(body)):
            self._visit(body)

    def _visit(self, body: Body) -> None:
        is_over = True
        for instr in reversed(body):
            if isinstance(instr, nodes.Region) and is_over:
                self._last.add(instr.label)
            for inner in instr.bodies:
                self._visit(inner)
            is_over = is_over and self._is_idle(instr)

    def _is_idle(self, instr: Instr) -> bool:
        is_return = isinstance(instr, nodes.Exit) and instr.label in self._last
        return is_return or isinstance(instr, nodes.Compute)

    def only_returns(self, code: Body) -> bool:
        return all(map(self._is_idle, code))
