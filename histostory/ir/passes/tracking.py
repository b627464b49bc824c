"""Follows undefined values through a program, as MemorySanitizer does.

Copying an undefined value, or computing with it, is no fault. Using it is: as an address, to decide
a branch, or by storing it to GM. So each value that may be undefined gets a *cause* beside it, a
number that is 0 in the lanes where it is defined and else names the read that it came from. In

    v = tile[t]             c = undefined.load(&tile[t])
    w = 2 * v               w has the cause c too
    if t < n:
        y[t] = w            undefined.store(&y[t], c)

only the lanes below n can fault. Causes slow a kernel down, so this form is compiled and run only
once the plain form has been seen to read something undefined: see simt/referee.py.
"""

from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

from histostory.ir import nodes
from histostory.ir.dependence import Dependence
from histostory.ir.nodes import TRUE, Body, Const, Instr, Label, Operand, Program, Text, Value
from histostory.ir.opcodes import SHUFFLES, Op, WarpOp
from histostory.ir.passes.rewriter import MAYBE_UNDEFINED, Operands, Rewriter
from histostory.ir.probes import Probe
from histostory.ir.types import BOOL, INT64, UINT8, ArrayOf, Type, has_union, leaves

# The machines provide these intrinsics for this pass.
LOAD = "undefined.load"  # (pointer): the cause of the bytes there
STORE = "undefined.store"  # (pointer, cause): they become undefined, or in GM it is a fault
UNLESS = "undefined.unless"  # (is_defined): a new cause where that is false. Its label says why
USE = "undefined.use"  # (cause): a fault unless it is 0. Its label says what the use is

_DEFINED = Const.of(INT64, 0)
_FROM_NO_LANE = "the shuffle takes a value from a lane that is inactive"


class _Part(NamedTuple):
    """Some bytes of a value that have one cause."""

    start: int
    size: int
    cause: Operand


def track_undefined(program: Program) -> Program:
    return _Tracker(program).run()


def _spans(kind: Type) -> list[tuple[int, int]]:
    """Returns the offset and the size of each part of a type that has a cause.

    Padding has none, and nor has a type with a union, some of whose members are never written.
    """
    return [] if has_union(kind) else [(offset, leaf.size) for offset, leaf in leaves(kind)]


def _suspects(body: Body) -> set[Operand]:
    """Returns the values that may be undefined."""
    graph = Dependence(body)
    derived = graph.derived_values()
    pending: list[Operand] = []
    for value, instr in graph.definition.items():
        is_marked = getattr(instr, "name", "") == MAYBE_UNDEFINED
        if is_marked or isinstance(instr, nodes.Load | nodes.Warp):
            pending.append(value)
    suspects = set(pending)
    while pending:
        new = set(derived[pending.pop()]) - suspects
        suspects |= new
        pending += new
    return suspects


def _describe_use(instr: Instr, arg_index: int) -> str:
    if isinstance(instr, nodes.If):
        return "decides a branch"
    if isinstance(instr, nodes.Bounds | nodes.Aligned | nodes.Invalidate):
        return "makes an address"
    if isinstance(instr, nodes.Access):
        return "is an atomic's operand" if arg_index else "makes an address"
    return "is printed" if isinstance(instr, nodes.Print) else "is an operand"


class _Tracker(Rewriter):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._suspects = _suspects(program.body)
        self._parts: dict[Operand, list[_Part]] = {}  # by the old program's values
        self._results: dict[Label, tuple[Value, ...]] = {}
        self._loops: list[nodes.Loop] = []
        self._vector_depth = 0  # inside a vector function, this pass's intrinsics are not allowed

    def _intrinsic(self, name: str, *args: Operand, size: int = 1, label: str = "") -> Operands:
        results = (Value(INT64),) if name in (LOAD, UNLESS) else ()
        where = self.builder.where
        kinds = (ArrayOf(UINT8, size),)
        return self.builder.emit(nodes.Intrinsic(where, results, args, name, kinds, label))

    def _merge_causes(self, causes: Sequence[Operand]) -> Operand:
        """Returns a cause that is 0 only where all of these are, and else is one of them."""
        merged: Operand = _DEFINED
        for each in dict.fromkeys(causes):
            if each != _DEFINED:
                merged = each if merged == _DEFINED else self.builder.compute(Op.MAX, merged, each)
        return merged

    def _cause(self, old: Operand, start: int = 0, size: int = 1 << 30) -> Operand:
        """Returns the cause of some bytes of an old value, by default of all of them."""
        parts = self._parts.get(old, ())
        overlapping = (e for e in parts if e.start < start + size and start < e.start + e.size)
        return self._merge_causes([part.cause for part in overlapping])

    def _is_defined(self, cause: Operand) -> Operand:
        return self.builder.compute(Op.EQ, cause, _DEFINED)

    def _require_defined(self, cause: Operand, use: str) -> None:
        if cause != _DEFINED and self._vector_depth:
            text = Text("a vector function is given an undefined value")
            self.builder.check(self._is_defined(cause), "uninitialized", text)
        elif cause != _DEFINED:
            self._intrinsic(USE, cause, label=use)

    def _causes_for(self, phis: tuple[Value, ...], instr: Instr) -> Operands:
        """Returns the causes that an exit or a loop passes to these phis, after its operands."""
        causes: list[Operand] = []
        for phi, arg in zip(phis, instr.args):
            if phi in self._suspects:
                causes += [self._cause(arg, *span) for span in _spans(phi.type)]
        return tuple(causes)

    def _bind_causes(self, phis: tuple[Value, ...], values: Operands) -> Operands:
        """Takes the phis' causes from the end of the values, and returns the rest."""
        if len(values) > len(phis):
            causes = iter(values[len(phis) :])
            for phi in phis:
                if phi in self._suspects:
                    self._parts[phi] = [_Part(*span, next(causes)) for span in _spans(phi.type)]
        return values[: len(phis)]

    def block(self, old: Label, body: Body) -> Operands:
        return self.builder.block(self.relabel(old), self.nested(body))

    def loop(self, instr: nodes.Loop, initial: Operands) -> Operands:
        label = self.relabel(instr.label)
        causes = self._causes_for(instr.parameters, instr)
        parameters = [*self.fresh(instr.parameters), *(Value(INT64) for _ in causes)]
        self._bind_causes(instr.parameters, tuple(parameters))
        self._loops.append(instr)
        body = self.nested(instr.body)
        self._loops.pop()
        args = initial + causes
        return self.builder.loop(label, body, parameters, args, instr.unroll, instr.counted)

    def instruction(self, instr: Instr, args: Operands) -> Operands:
        name = instr.name if isinstance(instr, nodes.Intrinsic) else ""
        if name == "vector.begin":
            self._vector_depth += 1
        elif name == "vector.end":
            self._vector_depth -= 1
        elif name == MAYBE_UNDEFINED:
            return self._read_variable(instr, args)
        if isinstance(instr, nodes.Exit):
            args += self._causes_for(self._results[instr.label], instr)
        elif isinstance(instr, nodes.Repeat):
            args += self._causes_for(self._loops[-1].parameters, instr)
        elif isinstance(instr, nodes.Compute | nodes.Warp):
            if instr.results[0] in self._suspects:
                self._parts[instr.results[0]] = self._result_parts(instr, args)
        elif isinstance(instr, nodes.Check):
            cause = self._cause(instr.args[0])
            if instr.kind != "assert":  # a garbage divisor is no fault unless it happens to be 0
                cause = self.builder.compute(Op.SELECT, args[0], _DEFINED, cause)
            self._require_defined(cause, "is an operand")
        elif name != "keep" and not isinstance(instr, nodes.Loop | nodes.Declare | Probe):
            is_copy = isinstance(instr, nodes.Store) and not self._vector_depth
            used = instr.args[:1] if is_copy else instr.args
            for arg_index, old in enumerate(used):
                self._require_defined(self._cause(old), _describe_use(instr, arg_index))
        if isinstance(instr, nodes.Region):
            self._results[instr.label] = instr.results
            return self._bind_causes(instr.results, super().instruction(instr, args))
        if isinstance(instr, nodes.Load | nodes.Store) and not self._vector_depth:
            return self._access(instr, args)
        return super().instruction(instr, args)

    def _read_variable(self, instr: Instr, args: Operands) -> Operands:
        """Rewrites MAYBE_UNDEFINED, the read of a variable that may not have been assigned."""
        assert isinstance(instr, nodes.Intrinsic)
        if self._vector_depth:
            self.builder.check(args[1], "uninitialized", Text(instr.label))
            causes = []
        else:
            causes = [*self._intrinsic(UNLESS, args[1], label=instr.label)]
        cause = self._merge_causes([*causes, self._cause(instr.args[0])])
        self._parts[instr.results[0]] = [_Part(0, args[0].type.size, cause)]
        return args[:1]

    def _access(self, instr: nodes.Load | nodes.Store, args: Operands) -> Operands:
        if isinstance(instr, nodes.Store):
            super().instruction(instr, args)
            for start, size, cause in self._parts.get(instr.args[1], ()):
                if cause != _DEFINED:
                    self._intrinsic(STORE, self.builder.offset(args[0], start), cause, size=size)
            return ()
        unchecked = copy(instr)
        unchecked.unchecked = True
        results = super().instruction(unchecked, args)
        parts = []
        if not instr.unchecked:
            for start, size in _spans(instr.type):
                (cause,) = self._intrinsic(LOAD, self.builder.offset(args[0], start), size=size)
                parts.append(_Part(start, size, cause))
        self._parts[instr.results[0]] = parts
        return results

    def _result_parts(self, instr: nodes.Compute | nodes.Warp, args: Operands) -> list[_Part]:
        builder = self.builder
        old = instr.args
        kind = instr.results[0].type
        if isinstance(instr, nodes.Warp):
            return [_Part(0, kind.size, self._warp_cause(instr, args))]
        if instr.op is Op.PACK:
            assert isinstance(instr.detail, tuple)
            return [
                part._replace(start=offset + part.start)
                for offset, arg in zip(instr.detail, old)
                for part in self._parts.get(arg, ())
            ]
        if instr.op is Op.EXTRACT:
            assert isinstance(instr.detail, int)
            parts = []
            for part in self._parts.get(old[0], ()):
                start = max(part.start - instr.detail, 0)
                stop = min(part.start + part.size - instr.detail, kind.size)
                if start < stop:
                    parts.append(_Part(start, stop - start, part.cause))
            return parts
        if instr.op is Op.SELECT:
            parts = []
            for span in _spans(kind):
                yes, no = (self._cause(each, *span) for each in old[1:])
                chosen = builder.compute(Op.SELECT, args[0], yes, no)
                parts.append(_Part(*span, self._merge_causes([self._cause(old[0]), chosen])))
            return parts
        causes = [self._cause(each) for each in old]
        cause = self._merge_causes(causes)
        if instr.op in (Op.AND, Op.OR) and kind is BOOL:  # one defined side may settle it
            for side_cause, value in zip(causes, args):
                decides = value if instr.op is Op.OR else builder.compute(Op.NOT, value)
                settles = builder.compute(Op.AND, self._is_defined(side_cause), decides)
                cause = builder.compute(Op.SELECT, settles, _DEFINED, cause)
        return [_Part(0, kind.size, cause)]

    def _warp_cause(self, instr: nodes.Warp, args: Operands) -> Operand:
        builder = self.builder
        causes = [self._cause(each) for each in instr.args]

        def across(op: WarpOp, *given: Operand, of_flags: bool = False) -> Operand:
            result = Value(given[0].type)
            return builder.emit(nodes.Warp(builder.where, (result,), given, op, of_flags))[0]

        if instr.op not in SHUFFLES:
            return _DEFINED if causes[0] == _DEFINED else across(WarpOp.REDUCE_MAX, causes[0])
        is_active = across(instr.op, TRUE, *args[1:], of_flags=True)
        (absent,) = self._intrinsic(UNLESS, is_active, label=_FROM_NO_LANE)
        shuffled = across(instr.op, causes[0], *args[1:])
        moved = builder.compute(Op.SELECT, is_active, shuffled, absent)
        return self._merge_causes([moved, *causes[1:]])
