"""Checks that nothing uses what a shuffle takes from an inactive lane.

Each value that may come from a shuffle gets a flag that says whether it is defined. The flag is
checked where the value is stored, addresses memory or decides a branch. In

    v = shfl_down(x, 1)         ok = shfl_down(true, 1), which is false if the source is inactive
    if lane < n - 1:
        y[lane] = v             check ok

only the lanes that store can fault. The flags are ghosts, so they cost nothing.
"""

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
    only_shuffled = _only_shuffled(program.body, shuffles)
    return _ShuffleChecker(program, _shuffle_sources(program.body, shuffles), only_shuffled).run()


def _checked_variable(instr: Instr) -> Operand | None:
    """Returns a variable's value, if the instruction checks that the variable was assigned."""
    if isinstance(instr, nodes.Check) and instr.kind == "uninitialized" and len(instr.args) > 1:
        return instr.args[1]
    return None


def _only_shuffled(body: Body, shuffles: list[Instr]) -> set[Operand]:
    """Returns the values that are only shuffled. They need be assigned only in the source lanes."""
    values = {each.args[0] for each in shuffles}
    shuffle_set = set(shuffles)
    for instr in nodes.walk(body):
        if instr in shuffle_set:
            values.difference_update(instr.args[1:])
        elif not _checked_variable(instr):
            values.difference_update(instr.args)
    return {each for each in values if isinstance(each, Value)}


def _shuffle_sources(body: Body, shuffles: list[Instr]) -> dict[Operand, Position]:
    """Maps each value that may come from a shuffle to the position of the nearest one."""
    derived = Dependence(body).derived_values()
    sources: dict[Operand, Position] = {each.results[0]: each.where for each in shuffles}
    queue = list(sources)
    for value in queue:  # the queue grows, so the search is breadth-first
        for each in derived[value]:
            if each not in sources:
                sources[each] = sources[value]
                queue.append(each)
    return sources


class _ShuffleChecker(Rewriter):
    def __init__(
        self, program: Program, sources: dict[Operand, Position], only_shuffled: set[Operand]
    ) -> None:
        super().__init__(program)
        self._sources = sources
        self._only_shuffled = only_shuffled
        self._flags: dict[Operand, Operand] = {}  # by the old program's values
        self._results: dict[Label, tuple[Value, ...]] = {}
        self._loops: list[nodes.Loop] = []

    def _flag(self, old: Operand) -> Operand:
        return self._flags.get(old, TRUE)

    def _flags_for(self, phis: tuple[Value, ...], instr: Instr) -> Operands:
        """Returns the flags that an exit or a loop passes to these phis, after its own operands."""
        return tuple(self._flag(arg) for phi, arg in zip(phis, instr.args) if phi in self._sources)

    def _bind_flags(self, phis: tuple[Value, ...], values: Operands) -> Operands:
        """Takes the phis' flags from the end of the values, and returns the rest."""
        flagged = (each for each in phis if each in self._sources)
        self._flags.update(zip(flagged, values[len(phis) :]))
        return values[: len(phis)]

    def instruction(self, instr: Instr, args: Operands) -> Operands:
        variable = _checked_variable(instr)
        if variable and variable in self._only_shuffled:
            self._flags[variable] = self.builder.compute(Op.AND, self._flag(variable), args[0])
            return ()
        if isinstance(instr, _USES) and not isinstance(instr, Probe) and not variable:
            for old in instr.args:
                if old in self._sources:
                    self._require_defined(old)
        if isinstance(instr, nodes.Exit):
            args += self._flags_for(self._results[instr.label], instr)
        elif isinstance(instr, nodes.Repeat):
            args += self._flags_for(self._loops[-1].parameters, instr)
        elif isinstance(instr, nodes.Region):
            self._results[instr.label] = instr.results
            return self._bind_flags(instr.results, super().instruction(instr, args))
        elif instr.results and instr.results[0] in self._sources:
            self._flags[instr.results[0]] = self._result_flag(instr, args)
        return super().instruction(instr, args)

    def _require_defined(self, old: Operand) -> None:
        source = f"the shuffle at {self._sources[old].place}".replace("{}", "")
        text = Text(f"this uses what {source} took from a lane that is inactive or has no value")
        self.builder.check(self._flag(old), "uninitialized", text, remedy=_REMEDY)

    def block(self, old: Label, body: Body) -> Operands:
        return self.builder.block(self.relabel(old), self.nested(body))

    def loop(self, instr: nodes.Loop, initial: Operands) -> Operands:
        label = self.relabel(instr.label)
        flags = self._flags_for(instr.parameters, instr)
        parameters = [*self.fresh(instr.parameters), *(Value(BOOL) for _ in flags)]
        self._bind_flags(instr.parameters, tuple(parameters))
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
        all_defined: Operand = TRUE
        settled: Operand = FALSE
        for flag, value in zip(flags, args):
            all_defined = builder.compute(Op.AND, all_defined, flag)
            if op in (Op.AND, Op.OR) and value.type is BOOL:  # one defined side may decide it
                decides = value if op is Op.OR else builder.compute(Op.NOT, value)
                settled = builder.compute(Op.OR, settled, builder.compute(Op.AND, flag, decides))
        return builder.compute(Op.OR, all_defined, settled)
