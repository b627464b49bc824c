"""Unrolls loops: fully if the trip count is small and constant, else by a factor.

A loop is unrolled by a factor if it is innermost with a constant trip count, or if the source asks.
By a factor of 4, `for (i = 0; i < n; i++) body(i)` becomes a main loop and a remainder loop:

    for (i = 0; i < n - 3; i += 4) { body(i); body(i + 1); body(i + 2); body(i + 3); }
    for (; i < n; i++) body(i);

If `n` is constant, the remainder is peeled off in front instead. If the loop has no simple counter,
every copy keeps its test.
"""

from dataclasses import replace
from typing import NamedTuple, TypeGuard

from histostory.ir import nodes
from histostory.ir.dependence import Dependence
from histostory.ir.folding import evaluate_constant
from histostory.ir.loops import LoopAnalysis
from histostory.ir.nodes import UNROLL_FULLY, Const, Label, Loop, Operand, Program, Unrolling, Value
from histostory.ir.opcodes import Op, Space
from histostory.ir.passes.rewriter import Operands, Rewriter
from histostory.ir.types import INT64, POINTER, UINT64, Scalar, ceil_div

# A loop may grow to this many instructions. A compiler goes much further to keep an array in
# registers, and further still when the source asks.
_BUDGET = 300
_BUDGET_FOR_REGISTERS = 4096
_BUDGET_WHEN_ASKED = 16384
_USUAL_FACTOR = 8  # for a constant loop that is too long to unroll whole
_OVERHEAD = 2  # unrolling is sure to save this many of an iteration's test, branch and increment
_MOST_COMPILED_PER_COUNTED = 8  # ghosts cost the chip nothing, but their copies must be compiled
_AFTER_THE_TEST = 2  # a counted loop's body starts with a comparison and a branch


def unroll(program: Program) -> Program:
    """Unrolls loops fully.

    In a nest it takes only the innermost, which changes the others' size.
    """
    graph = Dependence(program.body)
    chosen: dict[Loop, int] = {}
    for loop in reversed(graph.instructions):
        if _may_unroll(loop) and not any(each in chosen for each in nodes.walk(loop.body)):
            trips = _simulated_trips(loop, _most_trips(loop, graph), graph)
            if trips is not None:
                chosen[loop] = trips
    return _Unroller(program, chosen, {}).run() if chosen else program


def unroll_by_factors(program: Program) -> Program:
    factors = {each: _factor(each) for each in nodes.walk(program.body) if _may_unroll(each)}
    factors = {loop: factor for loop, factor in factors.items() if factor > 1}
    return _Unroller(program, {}, factors).run() if factors else program


def _may_unroll(instr: nodes.Instr) -> TypeGuard[Loop]:
    """Whether this is a loop whose iterations no address register of a vector function counts."""
    if not isinstance(instr, Loop):
        return False
    return all(getattr(each, "name", "") != "vector.loop_passes" for each in nodes.walk(instr.body))


def _is_innermost(loop: Loop) -> bool:
    return not any(isinstance(instr, Loop) for instr in nodes.walk(loop.body))


def _factor(loop: Loop) -> int:
    if loop.unroll:
        return min(loop.unroll, _BUDGET_WHEN_ASKED // _size(loop))
    if not _is_innermost(loop) or _constant_trips(loop) is None:
        return 1
    return min(_USUAL_FACTOR, _BUDGET // _size(loop))


def _constant_trips(loop: Loop) -> int | None:
    """Returns the trip count of a loop that counts between two constants without wrapping."""
    counter = _counted_form(loop)
    if counter is None:
        return None
    operands = loop.args[counter.position], counter.test.args[1], counter.step
    numbers = [int(each.value) for each in operands if isinstance(each, Const)]
    if len(numbers) < len(operands):
        return None
    start, stop, step = numbers
    op = counter.test.op
    counts_up = op in (Op.LT, Op.LE)
    if not step or (op is not Op.WITHIN and (step > 0) != counts_up):
        return None
    if op is Op.LE:
        stop += 1
    elif op is Op.GE:
        stop -= 1
    trips = max(0, ceil_div(stop - start, step))
    kind = operands[0].type
    return trips if isinstance(kind, Scalar) and kind.holds(start + trips * step) else None


def _size(loop: Loop) -> int:
    """Returns what one copy of the body takes of the budget."""
    code = list(nodes.walk(loop.body))
    real = [each for each in code if not each.ghost and not _is_free(each)]
    return max(len(real) - _OVERHEAD, len(code) // _MOST_COMPILED_PER_COUNTED, 1)


def _is_free(instr: nodes.Instr) -> bool:
    if isinstance(instr, nodes.Compute):
        return instr.op is Op.OFFSET
    return isinstance(instr, nodes.Exit | nodes.Repeat | nodes.Block)


def _most_trips(loop: Loop, graph: Dependence) -> int:
    """Returns the greatest trip count at which the loop is unrolled fully."""
    if loop.unroll == UNROLL_FULLY:
        return _BUDGET_WHEN_ASKED // _size(loop)
    if loop.unroll is not None:
        return 0 if loop.unroll == 1 else min(loop.unroll, _BUDGET_WHEN_ASKED // _size(loop))
    if _indexes_a_local(loop, graph):
        return _BUDGET_FOR_REGISTERS // _size(loop)
    return _BUDGET // _size(loop) if _is_innermost(loop) else 1


def _indexes_a_local(loop: Loop, graph: Dependence) -> bool:
    """Whether an index into the thread's own memory follows the loop's counter."""
    known = _local_addresses(loop, graph)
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


def _local_addresses(loop: Loop, graph: Dependence) -> dict[Operand, Const]:
    """Makes up addresses for constant pointers into locals, so a loop over one has a trip count."""
    if not any(arg.type is POINTER for arg in loop.args):
        return {}
    numbers: dict[Operand, int] = {}
    addresses = {}
    used = (arg for instr in loop.body for arg in instr.args)
    for pointer in (*loop.args, *used):
        start, distance = nodes.split_pointer(graph.definition, pointer)
        if isinstance(start, nodes.Allocation) and start.space is Space.LOCAL:
            number = numbers.setdefault(start, len(numbers) + 1)
            addresses[pointer] = Const.of(POINTER, (number << 32) + distance)
    return addresses


def _simulated_trips(loop: Loop, most: int, graph: Dependence) -> int | None:
    """Runs the loop on its constants. Returns the trip count if they end it in `most` trips."""
    addresses = _local_addresses(loop, graph)
    args = tuple(addresses.get(arg, arg) for arg in loop.args)
    wrapped: set[nodes.Instr] = set()
    for trips in range(most + 1):
        constants = {p: a for p, a in zip(loop.parameters, args) if isinstance(a, Const)}
        outcome = _simulate_iteration(loop, addresses | constants, wrapped)
        if isinstance(outcome, tuple):
            args = outcome
            continue
        if not outcome:
            return None
        if wrapped and not wrapped.isdisjoint(LoopAnalysis(loop, graph).counter_steps()):
            return None  # the counter overflows, and only a loop that remains reports that fault
        return trips
    return None


def _simulate_iteration(
    loop: Loop, known: dict[Operand, Const], wrapped: set[nodes.Instr]
) -> Operands | bool:
    """Runs one iteration on the `known` constants, and adds the sums that wrap to `wrapped`.

    Returns the next iteration's arguments, or True if this one must leave the loop, or False if
    the constants decide none of its branches.
    """
    has_constant_test = False
    for instr in loop.body:
        args = tuple(known.get(arg, arg) for arg in instr.args)
        if isinstance(instr, nodes.Repeat):
            return args if has_constant_test else False
        if not args or not all(isinstance(arg, Const) for arg in args):
            continue
        if isinstance(instr, nodes.Compute):
            value = evaluate_constant(instr.op, args, instr.results[0].type, instr.detail)
            known[instr.results[0]] = value
            if _has_wrapped(instr.op, args, value):
                wrapped.add(instr)
        elif isinstance(instr, nodes.If):
            arm = instr.body if args[0] == nodes.TRUE else instr.orelse
            has_constant_test = True
            if _ends_the_loop(arm, instr):
                return True
            exits = [each for each in nodes.walk(arm) if each in instr.label.exits]
            if exits == arm[-1:]:
                outcome = zip(instr.results, (known.get(arg, arg) for arg in arm[-1].args))
                known.update((result, arg) for result, arg in outcome if isinstance(arg, Const))
    return True


def _has_wrapped(op: Op, args: Operands, result: Const) -> bool:
    """Whether an integer step moved its first operand by another distance than its last."""
    if op not in (Op.ADD, Op.SUB, Op.ADVANCE) or not getattr(args[0].type, "is_integer", False):
        return False
    numbers = [int(each.value) for each in args if isinstance(each, Const)]
    return abs(int(result.value) - numbers[0]) != abs(numbers[-1])


def _ends_the_loop(arm: nodes.Body, branch: nodes.If) -> bool:
    """Whether an arm of a branch at the top of a loop's body is sure to end the loop."""
    inside = set(nodes.walk(arm))
    return isinstance(arm[-1], nodes.Exit) and inside.isdisjoint(branch.label.exits)


class _CountedLoop(NamedTuple):
    """A loop that starts by testing a parameter against a fixed stop, and adds a fixed step."""

    position: int  # the counter's index among the loop's parameters
    test: nodes.Compute
    step: Operand


def _counted_form(loop: Loop) -> _CountedLoop | None:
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
    is_empty = len(branch.body) == 1 and not branch.results
    is_simple = is_empty and _ends_the_loop(branch.orelse, branch)
    is_invariant = not any(arg in inner for arg in test.args[1:] + step.args[1:])
    is_fixed = step.args[0] is counter and is_invariant
    # Lanes leave the unrolled loop at other times, which a barrier or a shuffle would notice.
    converges = any(isinstance(i, nodes.Warp | nodes.Barrier) for i in nodes.walk(loop.body))
    if not is_simple or not is_fixed or converges or getattr(counter.type, "is_float", True):
        return None
    return _CountedLoop(position, test, step.args[-1])


class _Unroller(Rewriter):
    """Unrolls the loops in `trips` fully, and those in `factors` by their factor."""

    def __init__(self, program: Program, trips: dict[Loop, int], factors: dict[Loop, int]) -> None:
        notes = {loop.where: Unrolling(n, True) for loop, n in trips.items() if n > 1}
        notes |= {loop.where: Unrolling(n, False) for loop, n in factors.items()}
        super().__init__(replace(program, unrolled={**program.unrolled, **notes}))
        self._trips = trips
        self._factors = factors

    def _emit_iteration(self, loop: Loop, args: Operands, start: int = 0) -> Operands:
        """Emits the body from the instruction `start` on.

        Returns the next iteration's arguments.
        """
        self.bind(loop.parameters, args)
        if not isinstance(loop.body[-1], nodes.Repeat):
            self.body(loop.body[start:])
            return ()
        self.body(loop.body[start:-1])
        return self.operands(loop.body[-1].args)

    def loop(self, instr: Loop, initial: Operands) -> Operands:
        builder = self.builder
        factor = self._factors.get(instr, 1)
        if instr not in self._trips and factor <= 1:
            return super().loop(instr, initial)
        label = self.relabel(instr.label)
        with builder.nested() as code:
            if instr in self._trips:
                for _ in range(self._trips[instr] + 1):  # the last one only exits
                    initial = self._emit_iteration(instr, initial)
            elif (trips := _constant_trips(instr)) is not None:
                for _ in range(trips % factor):
                    initial = self._emit_iteration(instr, initial)
                self._emit_loop(instr, initial, factor, tests_once=True)
            elif counter := _counted_form(instr):
                remainder = self._emit_main_loop(instr, initial, counter, factor)
                self._emit_loop(instr, remainder, copies=1)
            else:
                self._emit_loop(instr, initial, factor)
        return builder.block(label, code)

    def _emit_loop(
        self, loop: Loop, initial: Operands, copies: int, tests_once: bool = False
    ) -> None:
        """Emits a loop with copies of the body. With `tests_once` only the first keeps its test."""
        label = Label()
        parameters = [Value(each.type) for each in loop.parameters]
        with self.builder.nested() as code:
            args: Operands = tuple(parameters)
            for copy in range(copies):
                if tests_once and copy > 0:
                    self.values[loop.body[0].results[0]] = nodes.TRUE
                    args = self._emit_iteration(loop, args, start=_AFTER_THE_TEST)
                else:
                    args = self._emit_iteration(loop, args)
            self.builder.repeat(args)
        self.builder.where = loop.where
        self.builder.loop(label, code, parameters, initial, unroll=1, counted=loop.counted)

    def _emit_main_loop(
        self, loop: Loop, initial: Operands, counter: _CountedLoop, copies: int
    ) -> Operands:
        """Emits a loop that runs while `copies` iterations are left. Returns its last arguments."""
        builder = self.builder
        label = Label()
        parameters = [Value(each.type) for each in loop.parameters]
        op = counter.test.op
        stop, step = self.operands((counter.test.args[1], counter.step))
        step_arg = (step,) if op is Op.WITHIN else ()
        # The test looks ahead in 64 bits, where a 32-bit counter cannot wrap.
        wide_step = builder.convert(step, INT64)
        zero = Const.of(INT64, 0)
        ahead = builder.compute(Op.MUL, wide_step, Const.of(INT64, copies - 1))
        limit = builder.compute(Op.SUB, builder.convert(stop, INT64), ahead)
        approaches = nodes.TRUE if step_arg else builder.compute(op, zero, wide_step)
        with builder.nested() as code:
            index = parameters[counter.position]
            room = builder.compute(op, builder.convert(index, INT64), limit, *step_arg)
            if index.type is UINT64:  # as an int64 it may seem to be on the other side
                room = builder.compute(Op.AND, room, builder.compute(op, index, stop, *step_arg))
            builder.exit_unless(builder.compute(Op.AND, room, approaches), label)
            args: Operands = tuple(parameters)
            label.exits[-1].args = args
            self.values[counter.test.results[0]] = nodes.TRUE
            for _ in range(copies):
                args = self._emit_iteration(loop, args, start=_AFTER_THE_TEST)
            builder.repeat(args)
        builder.where = loop.where
        return builder.loop(label, code, parameters, initial, unroll=1, counted=loop.counted)
