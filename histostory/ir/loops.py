"""What can end a loop, and which of its parameters count."""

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

_LONGEST_COUNT = 1 << 28
STEPS = Op.ADD, Op.SUB, Op.MUL, Op.SHL, Op.ADVANCE, Op.CONVERT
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
    kind: Scalar  # of the integer, before it was widened for the comparison
    stays: bool

    @property
    def reason(self) -> str:
        low, high = self.kind.limits
        return f"it compares a {self.kind}, which is always from {low:,} to {high:,}"

    def always_stays(self, limit: Array) -> Array:
        op = self.test.op
        compared = self.limit.type
        compare = function_of(op, (compared, compared), BOOL, None)
        low, high = (np.array(end, compared.storage) for end in self.kind.limits)
        limit = limit.astype(compared.storage)
        if op in (Op.EQ, Op.NE):
            return np.asarray(((limit < low) | (limit > high)) & (self.stays == (op is Op.NE)))
        order = -1 if self.test.args[0] == self.limit else 1
        at_low, at_high = (compare(*[end, limit][::order]) == self.stays for end in (low, high))
        return np.asarray(at_low & at_high)


class LoopAnalysis:
    def __init__(self, loop: Loop, whole: Dependence) -> None:
        self.loop = loop
        self._whole = whole
        self._graph = Dependence([loop])
        code = self._graph.instructions
        inner = {each.label for each in code[1:] if isinstance(each, nodes.Region)}
        exits = [each for each in code if isinstance(each, nodes.Exit) and each.label not in inner]
        writes = [each for each in code if isinstance(each, nodes.Store | nodes.Atomic)]

        def feeders(instr: Instr) -> Iterable[Instr]:
            read = self._read_by(instr)
            return [each for each in writes if read and read & whole.targets(each.args[0])]

        self._exits = exits
        self._behind = self._graph.behind(exits, feeders)
        self.parameters = [each for each in loop.parameters if each in self._behind]
        self.reads = [each for each in code if each in self._behind and self._read_by(each)]
        self.reads_the_clock = any(isinstance(each, nodes.Intrinsic) for each in self._behind)

    def _read_by(self, instr: Instr) -> frozenset[Operand]:
        is_read = isinstance(instr, nodes.Access) and instr.results
        return self._whole.targets(instr.args[0]) if is_read else frozenset()

    @property
    def polls(self) -> list[Instr]:
        """The reads of one address again and again."""
        return [read for read in self.reads if self.is_fixed(read.args[0])]

    def is_fixed(self, value: Operand) -> bool:
        """Whether it is the same in every iteration."""
        source = self._graph.definition.get(value)
        return not source or (isinstance(source, Compute) and all(map(self.is_fixed, source.args)))

    def _uncast(self, value: Operand) -> Operand:
        source = self._graph.definition.get(value)
        is_cast = isinstance(source, Compute) and source.op is Op.CONVERT
        return self._uncast(source.args[0]) if source and is_cast else value

    def counter_steps(self) -> Iterator[Compute]:
        """What advances the signed integers that it compares with a limit."""
        last = self.loop.body[-1]
        tests = (i for i in self._behind if isinstance(i, Compute) and i.op in _ORDERINGS)
        if self.loop.counted:  # its own counter ends it, whatever else it may compare
            tests = (i for i in self.loop.body[:1] if isinstance(i, Compute))
        compared = {self._uncast(arg) for test in tests for arg in test.args}
        for parameter, following in zip(self.loop.parameters, last.args):
            kind = parameter.type
            # A narrower counter is promoted for its step and converted back, and that wraps.
            if kind in (INT32, INT64) and isinstance(last, nodes.Repeat):
                chain = self._chain(parameter, following)
                if not compared.isdisjoint(chain):
                    sources = (self._graph.definition[value] for value in chain)
                    steps = (s for s in sources if isinstance(s, Compute) and s.op in STEPS)
                    yield from (step for step in steps if not nodes.is_unit_step(step))

    def _chain(self, parameter: Value, following: Operand) -> set[Operand]:
        """The integers on the way from a parameter to its next value."""
        sources: dict[Operand, Iterable[Operand]] = {}
        pending = [following]
        while pending:
            if (value := pending.pop()) not in sources and value is not parameter:
                instr = self._graph.definition.get(value)
                is_whole = _is_integer(value)
                sources[value] = self._graph.choices.get(value, ()) if instr else ()
                if is_whole and isinstance(instr, Compute) and instr.op in (*STEPS, Op.SELECT):
                    sources[value] = instr.args
                pending += sources[value]
        chain: set[Operand] = {parameter}
        while new := {v for v, args in sources.items() if not chain.isdisjoint(args)} - chain:
            chain |= new
        return chain

    @cached_property
    def stride(self) -> Stride | None:
        code = (each for each in self.loop.body if not isinstance(each, Compute))
        branch = next(code)
        last = self.loop.body[-1]
        if not isinstance(branch, nodes.If) or branch.orelse[-1] not in self.loop.label.exits:
            return None
        test = self._graph.definition.get(branch.args[0])
        if not isinstance(test, Compute) or test.op not in _ORDERINGS:
            return None
        counter = self._uncast(test.args[0])
        if not isinstance(counter, Value) or counter not in self.loop.parameters:
            return None
        step = self._graph.definition.get(
            self._uncast(last.args[self.loop.parameters.index(counter)])
        )
        if not isinstance(step, Compute) or step.op not in (Op.ADD, Op.SUB):
            return None
        if self._uncast(step.args[0]) is not counter or not _is_integer(counter):
            return None
        if any(each in self._graph.definition for each in (test.args[1], step.args[1])):
            return None
        return Stride(counter, test.op, test.args[1], step.args[1], -1 if step.op is Op.SUB else 1)

    @cached_property
    def exit_tests(self) -> list[ExitTest]:
        """One for each way out of the loop, or none unless all are of that form."""
        tests = [self._exit_test(each) for each in self._exits]
        return [each for each in tests if each] if all(tests) else []

    def _exit_test(self, leaving: Instr) -> ExitTest | None:
        branch = self._graph.parent[leaving]
        if not isinstance(branch, nodes.If):
            return None
        test = self._graph.definition.get(branch.args[0])
        if not isinstance(test, Compute) or test.op not in COMPARISONS:
            return None
        value, limit = sorted(test.args, key=lambda each: each not in self._graph.definition)
        if limit in self._graph.definition or not _is_integer(value):
            return None
        while (step := self._graph.definition.get(value)) and _only_widens(step):
            value = step.args[0]
        assert isinstance(value.type, Scalar)
        return ExitTest(test, limit, value.type, leaving in branch.orelse)

    def never_ends(self, limits: list[Array]) -> Array:
        """In which lanes no test can let the loop end, given each one's limit."""
        staying = (test.always_stays(limit) for test, limit in zip(self.exit_tests, limits))
        return np.asarray(reduce(np.logical_and, staying))

    def passes_left(self, *values: Array) -> int | None:
        """From the counter, the stop and the step of its stride, if it is sure to get there."""
        stride = self.stride
        assert stride
        counter, stop, step = (each.astype(np.float64) for each in values)
        step *= stride.sign
        direction = 1 if stride.op in (Op.LT, Op.LE) else -1
        left = (stop - counter) / step
        last = stop + step
        low, high = getattr(stride.counter.type, "limits", (0, 0))
        is_sure = (step * direction > 0) & (left < _LONGEST_COUNT) & (low <= last) & (last <= high)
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
