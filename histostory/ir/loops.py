"""Loop analysis for the checks: what a loop's exits depend on, and whether they can be reached.

In `for (uint8_t i = 0; i < n; i += 2)` the only exit depends on the parameter `i` and on no memory.
The loop has a `Stride`, which gives the number of iterations left. It also has an `ExitTest`, which
shows that it never ends in a lane whose `n` is above 255.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from histostory.ir import nodes
from histostory.ir.dependence import Dependence
from histostory.ir.evaluate import function_of
from histostory.ir.nodes import Compute, Instr, Loop, Operand, Value
from histostory.ir.opcodes import COMPARISONS, Op
from histostory.ir.types import BOOL, INT32, INT64, Array, Scalar

_MOST_ITERATIONS = 1 << 28
_STEP_OPS = Op.ADD, Op.SUB, Op.MUL, Op.SHL, Op.ADVANCE, Op.CONVERT
_ORDERINGS = Op.LT, Op.LE, Op.GT, Op.GE, Op.WITHIN


class Stride(NamedTuple):
    """A loop that starts by testing `counter op stop`, and adds or subtracts a fixed step."""

    counter: Value
    op: Op
    stop: Operand
    step: Operand
    sign: int


class ExitTest(NamedTuple):
    """A loop goes on while comparing an integer with a fixed limit gives `stays`."""

    test: Compute
    limit: Operand
    kind: Scalar  # the integer's type before it was widened for the comparison
    stays: bool

    @property
    def reason(self) -> str:
        low, high = self.kind.limits
        return f"it compares a {self.kind}, which is always from {low:,} to {high:,}"

    def always_stays(self, limit: Array) -> Array:
        """Returns, for each lane's limit, whether every value of the integer stays in the loop."""
        op = self.test.op
        compared = self.limit.type
        compare = function_of(op, (compared, compared), BOOL, None)
        low, high = (np.array(end, compared.storage) for end in self.kind.limits)
        limit = limit.astype(compared.storage)
        if op in (Op.EQ, Op.NE):
            is_never_equal = (limit < low) | (limit > high)
            stays_if_unequal = self.stays == (op is Op.NE)
            return np.asarray(is_never_equal & stays_if_unequal)
        if self.test.args[0] == self.limit:
            at_low, at_high = compare(limit, low), compare(limit, high)
        else:
            at_low, at_high = compare(low, limit), compare(high, limit)
        return np.asarray((at_low == self.stays) & (at_high == self.stays))


class LoopAnalysis:
    """What can end one loop. `parameters` and `reads` are those that its exits depend on."""

    def __init__(self, loop: Loop, whole: Dependence) -> None:
        self.loop = loop
        self._whole = whole
        self._graph = Dependence([loop])
        code = self._graph.instructions
        inner = {each.label for each in code[1:] if isinstance(each, nodes.Region)}
        exits = [each for each in code if isinstance(each, nodes.Exit) and each.label not in inner]
        writes = [each for each in code if isinstance(each, nodes.Store | nodes.Atomic)]

        def reaching_writes(instr: Instr) -> Iterable[Instr]:
            read = self._read_targets(instr)
            return [each for each in writes if read and read & whole.targets(each.args[0])]

        self._exits = exits
        self._exit_slice = self._graph.backward_slice(exits, reaching_writes)
        self.parameters = [each for each in loop.parameters if each in self._exit_slice]
        self.reads = [
            each for each in code if each in self._exit_slice and self._read_targets(each)
        ]
        self.reads_the_clock = any(isinstance(each, nodes.Intrinsic) for each in self._exit_slice)

    def _read_targets(self, instr: Instr) -> frozenset[Operand]:
        is_read = isinstance(instr, nodes.Access) and instr.results
        return self._whole.targets(instr.args[0]) if is_read else frozenset()

    @property
    def polls(self) -> list[Instr]:
        """The `reads` whose address is the same in every iteration."""
        return [read for read in self.reads if self.is_loop_invariant(read.args[0])]

    def is_loop_invariant(self, value: Operand) -> bool:
        """Whether the value is loop-invariant."""
        source = self._graph.definition.get(value)
        return not source or (
            isinstance(source, Compute) and all(map(self.is_loop_invariant, source.args))
        )

    def _strip_casts(self, value: Operand) -> Operand:
        source = self._graph.definition.get(value)
        is_cast = isinstance(source, Compute) and source.op is Op.CONVERT
        return self._strip_casts(source.args[0]) if source and is_cast else value

    def counter_steps(self) -> Iterator[Compute]:
        """Yields the steps that may overflow a signed counter which is compared with a limit."""
        last = self.loop.body[-1]
        if not isinstance(last, nodes.Repeat):
            return
        if self.loop.counted:  # its own counter ends it, whatever else it may compare
            tests = [each for each in self.loop.body[:1] if isinstance(each, Compute)]
        else:
            computed = (each for each in self._exit_slice if isinstance(each, Compute))
            tests = [each for each in computed if each.op in _ORDERINGS]
        compared = {self._strip_casts(arg) for test in tests for arg in test.args}
        for parameter, following in zip(self.loop.parameters, last.args):
            # A narrower counter is promoted for its step and converted back, and that wraps.
            if parameter.type not in (INT32, INT64):
                continue
            chain = self._update_chain(parameter, following)
            if compared.isdisjoint(chain):
                continue
            for value in chain:
                step = self._graph.definition[value]
                if isinstance(step, Compute) and step.op in _STEP_OPS:
                    if not nodes.is_unit_step(step):
                        yield step

    def _update_chain(self, parameter: Value, following: Operand) -> set[Operand]:
        """Returns the integers on the paths from a parameter to its value in the next iteration."""
        # Go backwards from the next value, and then keep what the parameter reaches going forwards.
        sources: dict[Operand, Iterable[Operand]] = {}
        pending = [following]
        while pending:
            value = pending.pop()
            if value in sources or value is parameter:
                continue
            instr = self._graph.definition.get(value)
            is_step = isinstance(instr, Compute) and instr.op in (*_STEP_OPS, Op.SELECT)
            if instr and is_step and _is_integer(value):
                sources[value] = instr.args
            else:
                sources[value] = self._graph.phi_operands.get(value, ())
            pending += sources[value]
        chain: set[Operand] = {parameter}
        while True:
            reached = {value for value, args in sources.items() if not chain.isdisjoint(args)}
            if reached <= chain:
                return chain
            chain |= reached

    @cached_property
    def stride(self) -> Stride | None:
        """The loop's counter with its stop and step, if the loop has that form."""
        code = (each for each in self.loop.body if not isinstance(each, Compute))
        branch = next(code)
        last = self.loop.body[-1]
        if not isinstance(branch, nodes.If) or branch.orelse[-1] not in self.loop.label.exits:
            return None
        test = self._graph.definition.get(branch.args[0])
        if not isinstance(test, Compute) or test.op not in _ORDERINGS:
            return None
        counter = self._strip_casts(test.args[0])
        if not isinstance(counter, Value) or counter not in self.loop.parameters:
            return None
        following = last.args[self.loop.parameters.index(counter)]
        step = self._graph.definition.get(self._strip_casts(following))
        if not isinstance(step, Compute) or step.op not in (Op.ADD, Op.SUB):
            return None
        if self._strip_casts(step.args[0]) is not counter or not _is_integer(counter):
            return None
        if any(each in self._graph.definition for each in (test.args[1], step.args[1])):
            return None
        sign = -1 if step.op is Op.SUB else 1
        return Stride(counter, test.op, test.args[1], step.args[1], sign)

    @cached_property
    def exit_tests(self) -> list[ExitTest]:
        """The test of each exit. The list is empty unless every exit has such a test."""
        tests = [self._exit_test(each) for each in self._exits]
        return [each for each in tests if each] if all(tests) else []

    def _exit_test(self, leaving: Instr) -> ExitTest | None:
        branch = self._graph.parent[leaving]
        if not isinstance(branch, nodes.If):
            return None
        test = self._graph.definition.get(branch.args[0])
        if not isinstance(test, Compute) or test.op not in COMPARISONS:
            return None
        value, limit = test.args
        if value not in self._graph.definition and limit in self._graph.definition:
            value, limit = limit, value
        if limit in self._graph.definition or not _is_integer(value):
            return None
        while value in self._graph.definition and _only_widens(self._graph.definition[value]):
            value = self._graph.definition[value].args[0]
        assert isinstance(value.type, Scalar)
        return ExitTest(test, limit, value.type, leaving in branch.orelse)

    def never_ends(self, limits: list[Array]) -> Array:
        """Returns the lanes in which no exit can be taken, given the limit of each exit test."""
        staying = (test.always_stays(limit) for test, limit in zip(self.exit_tests, limits))
        return np.asarray(reduce(np.logical_and, staying))

    def iterations_left(self, *values: Array) -> int | None:
        """Bounds the iterations left, given the stride's counter, stop and step in each lane.

        Returns None unless every lane is sure to reach its stop without wrapping.
        """
        stride = self.stride
        assert stride
        counter, stop, step = (each.astype(np.float64) for each in values)
        step *= stride.sign
        direction = 1 if stride.op in (Op.LT, Op.LE) else -1
        left = (stop - counter) / step
        last = stop + step
        low, high = getattr(stride.counter.type, "limits", (0, 0))
        approaches = step * direction > 0
        is_sure = approaches & (left < _MOST_ITERATIONS) & (low <= last) & (last <= high)
        return int(left.max()) + 2 if is_sure.all() else None


def _only_widens(instr: Instr) -> bool:
    if not isinstance(instr, Compute) or instr.op is not Op.CONVERT:
        return False
    narrow = instr.args[0].type
    wide = instr.results[0].type
    assert isinstance(wide, Scalar)
    return isinstance(narrow, Scalar) and narrow.is_integer and all(map(wide.holds, narrow.limits))


def _is_integer(value: Operand) -> bool:
    return isinstance(value.type, Scalar) and value.type.is_integer
