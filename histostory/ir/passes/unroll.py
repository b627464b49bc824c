"""Unrolls loops: whole if constant and short, else by a factor if constant or if asked to."""

from dataclasses import replace
from typing import NamedTuple, TypeGuard

from histostory.ir import nodes
from histostory.ir.dependence import Dependence
from histostory.ir.folding import evaluated
from histostory.ir.loops import LoopAnalysis
from histostory.ir.nodes import FULLY, Const, Label, Loop, Operand, Program, Unrolling, Value
from histostory.ir.opcodes import Op, Space
from histostory.ir.passes.rewriter import Operands, Rewriter
from histostory.ir.types import INT64, POINTER, UINT64, Scalar, ceil_div

# The instructions that a loop may grow to. A compiler goes much further to keep an array in
# registers, and further still when it is told to.
_BUDGET = 300
_BUDGET_FOR_REGISTERS = 4096
_BUDGET_WHEN_ASKED = 16384
_USUAL_FACTOR = 8  # for a constant loop that is too long to unroll whole
_OVERHEAD = 2  # of an iteration's test, branch and increment, what unrolling is sure to save


def unroll(program: Program) -> Program:
    """Whole loops, and of a nest only the innermost that qualify: that changes the others' size."""
    graph = Dependence(program.body)
    chosen: dict[Loop, int] = {}
    for loop in reversed(graph.instructions):
        if _may_unroll(loop) and not any(each in chosen for each in nodes.walk(loop.body)):
            if (trips := _trips(loop, _most_trips(loop, graph), graph)) is not None:
                chosen[loop] = trips
    return _Unroller(program, chosen, {}).run() if chosen else program


def unroll_by_factors(program: Program) -> Program:
    loops = (each for each in nodes.walk(program.body) if _may_unroll(each))
    factors = {loop: factor for loop in loops if (factor := _factor(loop)) > 1}
    return _Unroller(program, {}, factors).run() if factors else program


def _may_unroll(instr: nodes.Instr) -> TypeGuard[Loop]:
    """A vector function's address register may count the passes of the loops around it."""
    if not isinstance(instr, Loop):
        return False
    return all(getattr(each, "name", "") != "vector.loop_passes" for each in nodes.walk(instr.body))


def _factor(loop: Loop) -> int:
    if loop.unroll:
        return min(loop.unroll, _BUDGET_WHEN_ASKED // _size(loop))
    is_innermost = not any(isinstance(instr, Loop) for instr in nodes.walk(loop.body))
    if not is_innermost or _constant_trips(loop) is None:
        return 1
    return min(_USUAL_FACTOR, _BUDGET // _size(loop))


def _constant_trips(loop: Loop) -> int | None:
    """Of a loop that counts from one constant to another, and stays within its type."""
    if (counter := _counter(loop)) is None:
        return None
    ends = (loop.args[counter.position], counter.test.args[1], counter.step)
    op = counter.test.op
    if len(numbers := [int(each.value) for each in ends if isinstance(each, Const)]) < 3:
        return None
    (start, stop, step) = numbers
    kind = ends[0].type
    if not step or (op is not Op.WITHIN and (step > 0) != (op in (Op.LT, Op.LE))):
        return None
    trips = max(0, ceil_div(stop - start + (op is Op.LE) - (op is Op.GE), step))
    return trips if isinstance(kind, Scalar) and kind.holds(start + trips * step) else None


def _size(loop: Loop) -> int:
    free = nodes.Exit, nodes.Repeat, nodes.Block
    size = sum(
        not (instr.ghost or isinstance(instr, free) or getattr(instr, "op", None) is Op.OFFSET)
        for instr in nodes.walk(loop.body)
    )
    # Ghosts cost the chip nothing, but the copies must still be compiled.
    return max(size - _OVERHEAD, sum(1 for _ in nodes.walk(loop.body)) // 8, 1)


def _most_trips(loop: Loop, graph: Dependence) -> int:
    if loop.unroll == FULLY:
        return _BUDGET_WHEN_ASKED // _size(loop)
    if loop.unroll is not None:
        return 0 if loop.unroll == 1 else min(loop.unroll, _BUDGET_WHEN_ASKED // _size(loop))
    if _indexes_a_local(loop, graph):
        return _BUDGET_FOR_REGISTERS // _size(loop)
    is_innermost = not any(isinstance(instr, Loop) for instr in nodes.walk(loop.body))
    return _BUDGET // _size(loop) if is_innermost else 1


def _indexes_a_local(loop: Loop, graph: Dependence) -> bool:
    """Whether an index into the thread's own memory follows the loop's counter."""
    known = _places_in_locals(loop, graph)
    counting: set[Operand] = {
        parameter
        for parameter, first in zip(loop.parameters, loop.args)
        if type(first) is Const or first in known
    }
    for instr in nodes.walk(loop.body):
        if isinstance(instr, nodes.Compute | Loop) and not counting.isdisjoint(instr.args):
            counting.update(nodes.defined_by(instr))
            if getattr(instr, "op", None) is Op.OFFSET:
                if graph.spaces(instr.args[0]) == {Space.LOCAL}:
                    return True
    return False


def _places_in_locals(loop: Loop, graph: Dependence) -> dict[Operand, Const]:
    """Made-up addresses for the known places in locals, so that a walk by pointer is counted."""
    starts: dict[Operand, int] = {}
    places = {}
    compared = (arg for instr in loop.body for arg in instr.args)
    for pointer in (*loop.args, *compared) if POINTER in (a.type for a in loop.args) else ():
        start, distance = nodes.split_pointer(graph.definition, pointer)
        if isinstance(start, nodes.Allocation) and start.space is Space.LOCAL:
            address = starts.setdefault(start, len(starts) + 1) << 32
            places[pointer] = Const.of(POINTER, address + distance)
    return places


def _trips(loop: Loop, most: int, graph: Dependence) -> int | None:
    """After how many iterations constants alone end the loop, if that is at most `most`."""
    places = _places_in_locals(loop, graph)
    args = tuple(places.get(arg, arg) for arg in loop.args)
    wrapped: set[nodes.Instr] = set()
    for trips in range(most + 1):
        known = places | {p: a for p, a in zip(loop.parameters, args) if isinstance(a, Const)}
        outcome = _iterate(loop, known, wrapped)
        if (
            outcome is True
            and wrapped
            and not wrapped.isdisjoint(LoopAnalysis(loop, graph).counter_steps())
        ):
            return None  # that is a fault, which only a loop that stays one will show
        if isinstance(outcome, bool):
            return trips if outcome else None
        args = outcome
    return None


def _iterate(loop: Loop, known: dict[Operand, Const], wrapped: set[nodes.Instr]) -> Operands | bool:
    """The next iteration's arguments; True if this one must leave, False if nothing tells."""
    has_constant_test = False
    for instr in loop.body:
        args = tuple(known.get(arg, arg) for arg in instr.args)
        if isinstance(instr, nodes.Repeat):
            return has_constant_test and args
        if not args or not all(isinstance(arg, Const) for arg in args):
            continue
        if isinstance(instr, nodes.Compute):
            known[instr.results[0]] = evaluated(instr.op, args, instr.results[0].type, instr.detail)
            if instr.op in (Op.ADD, Op.SUB, Op.ADVANCE) and getattr(
                args[0].type, "is_integer", False
            ):
                numbers = [int(each.value) for each in args if isinstance(each, Const)]
                if abs(int(known[instr.results[0]].value) - numbers[0]) != abs(numbers[-1]):
                    wrapped.add(instr)
        elif isinstance(instr, nodes.If):
            arm = instr.body if args[0] == nodes.TRUE else instr.orelse
            has_constant_test = True
            if _leaves(arm, instr):
                return True
            if [each for each in nodes.walk(arm) if each in instr.label.exits] == arm[-1:]:
                outcome = zip(instr.results, (known.get(arg, arg) for arg in arm[-1].args))
                known.update((result, arg) for result, arg in outcome if isinstance(arg, Const))
    return True


def _leaves(arm: nodes.Body, branch: nodes.If) -> bool:
    """Whether an arm of a branch at the top of a loop's body is sure to end the loop."""
    inside = set(nodes.walk(arm))
    return isinstance(arm[-1], nodes.Exit) and inside.isdisjoint(branch.label.exits)


class _CountedLoop(NamedTuple):
    """A loop that starts by testing a parameter against a fixed stop, and adds a fixed step."""

    position: int  # among the parameters
    test: nodes.Compute
    step: Operand


def _counter(loop: Loop) -> _CountedLoop | None:
    if len(loop.body) < 3:
        return None
    test = loop.body[0]
    branch = loop.body[1]
    last = loop.body[-1]
    if not (isinstance(test, nodes.Compute) and isinstance(branch, nodes.If)):
        return None
    if test.op not in (Op.LT, Op.LE, Op.GT, Op.GE, Op.WITHIN) or branch.args != test.results:
        return None
    counter = test.args[0]
    inner = nodes.definitions([loop])
    if counter not in loop.parameters or not isinstance(last, nodes.Repeat):
        return None
    position = loop.parameters.index(counter)
    step = inner.get(last.args[position])
    if not isinstance(step, nodes.Compute) or step.op not in (Op.ADD, Op.ADVANCE):
        return None
    is_simple = len(branch.body) == 1 and not branch.results and _leaves(branch.orelse, branch)
    is_fixed = step.args[0] is counter and not any(
        a in inner for a in test.args[1:] + step.args[1:]
    )
    # Lanes leave the unrolled loop at other times, which a barrier or a shuffle would notice.
    converges = any(isinstance(i, nodes.Warp | nodes.Barrier) for i in nodes.walk(loop.body))
    if not is_simple or not is_fixed or converges or getattr(counter.type, "is_float", True):
        return None
    return _CountedLoop(position, test, step.args[-1])


class _Unroller(Rewriter):
    def __init__(self, program: Program, trips: dict[Loop, int], factors: dict[Loop, int]) -> None:
        notes = {loop.where: Unrolling(n, True) for loop, n in trips.items() if n > 1}
        notes |= {loop.where: Unrolling(n, False) for loop, n in factors.items()}
        super().__init__(replace(program, unrolled={**program.unrolled, **notes}))
        self._trips = trips
        self._factors = factors

    def _iteration(self, loop: Loop, args: Operands, start: int = 0) -> Operands:
        """Emit one iteration from an instruction on, and return the next one's arguments."""
        self.bind(loop.parameters, args)
        repeats = isinstance(loop.body[-1], nodes.Repeat)
        self.body(loop.body[start : -1 if repeats else None])
        return self.operands(loop.body[-1].args) if repeats else ()

    def loop(self, instr: Loop, initial: Operands) -> Operands:
        builder = self.builder
        factor = self._factors.get(instr, 1)
        if instr not in self._trips and factor <= 1:
            return super().loop(instr, initial)
        label = self.relabel(instr.label)
        with builder.nested() as code:
            if instr in self._trips:
                for _ in range(self._trips[instr] + 1):  # the last only leaves
                    initial = self._iteration(instr, initial)
            elif (trips := _constant_trips(instr)) is not None:
                for _ in range(trips % factor):
                    initial = self._iteration(instr, initial)
                self._repeated(instr, initial, factor, tests=1)
            elif counter := _counter(instr):
                self._repeated(instr, self._untested(instr, initial, counter, factor), 1)
            else:
                self._repeated(instr, initial, factor)
        return builder.block(label, code)

    def _repeated(self, loop: Loop, initial: Operands, copies: int, tests: int = 0) -> None:
        """A loop with several copies of the body, each with its test unless `tests` are enough."""
        label = Label()
        parameters = [Value(each.type) for each in loop.parameters]
        with self.builder.nested() as code:
            args: Operands = tuple(parameters)
            for copy in range(copies):
                if is_untested := 0 < tests <= copy:
                    self.values[loop.body[0].results[0]] = nodes.TRUE
                args = self._iteration(loop, args, start=2 if is_untested else 0)
            self.builder.repeat(args)
        self.builder.where = loop.where
        self.builder.loop(label, code, parameters, initial, 1, loop.counted)

    def _untested(
        self, loop: Loop, initial: Operands, counter: _CountedLoop, copies: int
    ) -> Operands:
        """A loop that runs while `copies` iterations are left. Returns where it stopped."""
        builder = self.builder
        label = Label()
        parameters = [Value(each.type) for each in loop.parameters]
        op = counter.test.op
        (stop, step) = self.operands((counter.test.args[1], counter.step))
        rest = (step,) if op is Op.WITHIN else ()
        # The test looks ahead in 64 bits, where a 32-bit counter cannot wrap.
        wide_step = builder.convert(step, INT64)
        zero = Const.of(INT64, 0)
        ahead = builder.compute(Op.MUL, wide_step, Const.of(INT64, copies - 1))
        limit = builder.compute(Op.SUB, builder.convert(stop, INT64), ahead)
        approaches = nodes.TRUE if rest else builder.compute(op, zero, wide_step)
        with builder.nested() as code:
            index = parameters[counter.position]
            room = builder.compute(op, builder.convert(index, INT64), limit, *rest)
            if index.type is UINT64:  # as an int64 it may seem to be on the other side
                room = builder.compute(Op.AND, room, builder.compute(op, index, stop, *rest))
            builder.exit_unless(builder.compute(Op.AND, room, approaches), label)
            args: Operands = tuple(parameters)
            label.exits[-1].args = args
            self.values[counter.test.results[0]] = nodes.TRUE
            for _ in range(copies):
                args = self._iteration(loop, args, start=2)
            builder.repeat(args)
        builder.where = loop.where
        return builder.loop(label, code, parameters, initial, 1, loop.counted)
