"""Which registers still matter at each instruction."""

from histostory.compiler import ir
from histostory.compiler.ir import Body, Reg

Live = frozenset[Reg]


class Liveness:
    """A register is live where a thread may yet use it for something with an effect."""

    def __init__(self, body: Body) -> None:
        self.before: dict[ir.Instr, Live] = {}
        self.after: dict[ir.Instr, Live] = {}
        self.carried: dict[ir.Instr, Live] = {}  # at the start of each pass of a loop
        self._labels: dict[object, Live] = {}
        self._body(body, frozenset())

    def is_dead(self, instr: ir.Instr) -> bool:
        return ir.is_pure(instr) and instr.dest not in self.after[instr]

    def _body(self, body: Body, live: Live) -> Live:
        for instr in reversed(body):
            self.after[instr] = live
            live = self.before[instr] = self._instruction(instr, live)
        return live

    def _instruction(self, instr: ir.Instr, live: Live) -> Live:
        if isinstance(instr, ir.Exit):
            return self._labels[instr.label]
        if isinstance(instr, ir.If):
            live = self._body(instr.body, live) | self._body(instr.orelse, live)
        elif isinstance(instr, ir.Block):
            self._labels[instr.label] = live
            live = (
                self._loop(instr, live)
                if isinstance(instr, ir.Loop)
                else self._body(instr.body, live)
            )
        elif self.is_dead(instr):
            return live
        return (live - {instr.dest}) | ir.reads(instr)

    def _loop(self, loop: ir.Loop, after: Live) -> Live:
        live = self.carried.get(loop, frozenset())
        if isinstance(loop, ir.For):  # it can end at any pass, and keeps its counter and bounds
            live |= after | {arg for arg in (loop.dest, *loop.args[1:]) if isinstance(arg, Reg)}
        while not (start := self._body(loop.body, live)) <= live:
            live |= start
        self.carried[loop] = live
        return live

    def merges(self, body: Body, waiting: Live = frozenset()) -> set[ir.Instr]:
        """The assignments that must leave the value alone in lanes that are waiting elsewhere."""
        found = set()
        for instr in body:
            if instr.dest in waiting and instr.dest.variable:
                found.add(instr)
            if inner := ir.children(instr):
                rejoin = waiting | self.after[instr]
                if isinstance(instr, ir.If) and instr.orelse:
                    found |= self.merges(instr.body, rejoin | self.before[instr.orelse[0]])
                    inner = instr.orelse
                found |= self.merges(inner, rejoin)
        return found
