"""Follows what a shuffle takes from a lane that is not there.

Each value that may come of one gets a flag, and a check where it is stored, addresses memory or
decides a branch. The flags are ghosts, so they cost nothing.
"""

from collections import defaultdict

from histostory.errors import Position
from histostory.ir import nodes
from histostory.ir.dependence import Dependence
from histostory.ir.nodes import FALSE, TRUE, Body, Instr, Label, Operand, Program, Text, Value
from histostory.ir.opcodes import SHUFFLES, Op, WarpOp
from histostory.ir.passes.rewriter import Operands, Rewriter
from histostory.ir.probes import Probe
from histostory.ir.types import BOOL

_USES = nodes.Access, nodes.If, nodes.Print, nodes.Bounds, nodes.Check, nodes.Threads
_REMEDY = "let every lane of the warp take part, or use the value only where its source exists"


def check_shuffles(program: Program) -> Program:
    shuffles = [i for i in nodes.walk(program.body) if getattr(i, "op", None) in SHUFFLES]
    if not shuffles:
        return program
    offered = _only_offered(program.body, shuffles)
    return _Flagger(program, _reached(program.body, shuffles), offered).run()


def _is_about(instr: Instr) -> Operand | None:
    """The variable's value, if this checks that it was assigned."""
    is_such = isinstance(instr, nodes.Check) and instr.kind == "uninitialized"
    return instr.args[1] if is_such and len(instr.args) > 1 else None


def _only_offered(body: Body, shuffles: list[Instr]) -> set[Operand]:
    """What is only ever shuffled need be assigned only in the lanes that it is taken from."""
    offered = {each.args[0] for each in shuffles}
    chosen = set(shuffles)
    for instr in nodes.walk(body):
        if not _is_about(instr):
            offered.difference_update(instr.args[instr in chosen :])
    return {each for each in offered if isinstance(each, Value)}


def _reached(body: Body, shuffles: list[Instr]) -> dict[Operand, Position]:
    """The values that may come of a shuffle, each with the line of the nearest."""
    graph = Dependence(body)
    followers = defaultdict[Operand, list[Operand]](list)
    for value, instr in graph.definition.items():
        is_pure = isinstance(instr, nodes.Compute | nodes.Warp)
        for source in instr.args if is_pure else graph.choices.get(value, ()):
            followers[source].append(value)
    found: dict[Operand, Position] = {each.results[0]: each.where for each in shuffles}
    for value in (pending := list(found)):
        for follower in followers[value]:
            if follower not in found:
                found[follower] = found[value]
                pending.append(follower)
    return found


class _Flagger(Rewriter):
    def __init__(
        self, program: Program, reached: dict[Operand, Position], offered: set[Operand]
    ) -> None:
        super().__init__(program)
        self._reached = reached
        self._offered = offered
        self._flags: dict[Operand, Operand] = {}  # of the old values
        self._results: dict[Label, tuple[Value, ...]] = {}
        self._loops: list[nodes.Loop] = []

    def _flag(self, old: Operand) -> Operand:
        return self._flags.get(old, TRUE)

    def _handed(self, receivers: tuple[Value, ...], instr: Instr) -> Operands:
        return tuple(self._flag(a) for r, a in zip(receivers, instr.args) if r in self._reached)

    def _take(self, receivers: tuple[Value, ...], values: Operands) -> Operands:
        """The flags stand after the values."""
        flagged = (each for each in receivers if each in self._reached)
        self._flags.update(zip(flagged, values[len(receivers) :]))
        return values[: len(receivers)]

    def instruction(self, instr: Instr, args: Operands) -> Operands:
        if (variable := _is_about(instr)) and variable in self._offered:
            self._flags[variable] = self.builder.compute(Op.AND, self._flag(variable), args[0])
            return ()
        for old in (
            instr.args
            if isinstance(instr, _USES) and not isinstance(instr, Probe) and not variable
            else ()
        ):
            if old in self._reached:
                source = f"the shuffle at {self._reached[old].place}".replace("{}", "")
                text = Text(
                    f"this uses what {source} took from a lane that is inactive or has no value"
                )
                self.builder.check(self._flag(old), "uninitialized", text, remedy=_REMEDY)
        if isinstance(instr, nodes.Exit):
            args += self._handed(self._results[instr.label], instr)
        elif isinstance(instr, nodes.Repeat):
            args += self._handed(self._loops[-1].parameters, instr)
        elif isinstance(instr, nodes.Region):
            self._results[instr.label] = instr.results
            return self._take(instr.results, super().instruction(instr, args))
        elif instr.results and instr.results[0] in self._reached:
            self._flags[instr.results[0]] = self._result_flag(instr, args)
        return super().instruction(instr, args)

    def block(self, old: Label, body: Body) -> Operands:
        return self.builder.block(self.relabel(old), self.nested(body))

    def loop(self, instr: nodes.Loop, initial: Operands) -> Operands:
        label = self.relabel(instr.label)
        flags = self._handed(instr.parameters, instr)
        parameters = [*self.fresh(instr.parameters), *(Value(BOOL) for _ in flags)]
        self._take(instr.parameters, tuple(parameters))
        self._loops.append(instr)
        body = self.nested(instr.body)
        self._loops.pop()
        args = initial + flags
        return self.builder.loop(label, body, parameters, args, instr.unroll, instr.counted)

    def _result_flag(self, instr: Instr, args: Operands) -> Operand:
        builder = self.builder
        flags = list(map(self._flag, instr.args))
        op = getattr(instr, "op", None)
        if op in SHUFFLES:
            moved = nodes.Warp(builder.where, (Value(BOOL),), (flags[0], *args[1:]), op, True)
            flags[0] = builder.emit(moved)[0]
        elif isinstance(instr, nodes.Warp):
            return builder.warp(WarpOp.ALL, flags[0])
        elif op is Op.SELECT:
            flags[1:] = [builder.compute(op, args[0], *flags[1:])]
        whole: Operand = TRUE
        settled: Operand = FALSE
        for flag, value in zip(flags, args):
            whole = builder.compute(Op.AND, whole, flag)
            if op in (Op.AND, Op.OR) and value.type is BOOL:  # one side may settle it
                decides = value if op is Op.OR else builder.compute(Op.NOT, value)
                settled = builder.compute(Op.OR, settled, builder.compute(Op.AND, flag, decides))
        return builder.compute(Op.OR, whole, settled)
