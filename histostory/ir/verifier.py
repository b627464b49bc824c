"""Checks that IR is well formed. A failure is a bug of a front end or a pass, not of a kernel."""

from collections.abc import Iterable, Sequence

from histostory.ir import nodes
from histostory.ir.maths import ROUTINES
from histostory.ir.nodes import Allocation, Body, Const, Instr, Label, Operand, Special, Value
from histostory.ir.opcodes import BIT_COUNTS, COMPARISONS, SHUFFLES, AtomicOp, Op, WarpOp
from histostory.ir.types import (
    BOOL,
    FLOAT8,
    INT32,
    INT64,
    INTEGERS,
    POINTER,
    UINT32,
    Record,
    Scalar,
    Type,
)

_UNARY = Op.NEG, Op.ABS, Op.NOT, Op.BREV
_ON_INTEGERS = Op.REM, Op.AND, Op.OR, Op.XOR, Op.NOT, Op.MULHI, Op.BREV


class MalformedError(AssertionError):
    pass


def verify(program: nodes.Program) -> None:
    verifier = _Verifier()
    verifier.visible.update(program.parameters)
    verifier.body(program.body)


def _types(operands: Iterable[Operand]) -> list[Type]:
    return [operand.type for operand in operands]


def _require(holds: object, instr: Instr, complaint: str) -> None:
    if not holds:
        name = getattr(instr, "op", type(instr).__name__)
        raise MalformedError(f"{name} at {instr.where.place} {complaint}")


class _Verifier:
    def __init__(self) -> None:
        self.visible: set[Value] = set()
        self._defined: set[Value] = set()
        self._labels: dict[Label, list[Type]] = {}
        self._functions: set[nodes.Function] = set()

    def body(self, body: Body, loop: nodes.Loop | None = None) -> None:
        defined_here: list[Value] = []
        for instr in body:
            for arg in instr.args:
                is_global = isinstance(arg, Const | Special | Allocation)
                is_visible = is_global or arg in self.visible
                _require(is_visible, instr, "uses a value that is not visible")
            if isinstance(instr, nodes.Exit | nodes.Repeat):
                _require(instr is body[-1], instr, "is not the last of its body")
            self._instruction(instr, loop)
            self._define(instr, instr.results)
            defined_here += instr.results
        self.visible.difference_update(defined_here)

    def _define(self, instr: Instr, values: Sequence[Value]) -> None:
        _require(self._defined.isdisjoint(values), instr, "assigns a value a second time")
        self._defined.update(values)
        self.visible.update(values)

    def _instruction(self, instr: Instr, loop: nodes.Loop | None) -> None:
        given = _types(instr.args)
        results = _types(instr.results)
        match instr:
            case nodes.Exit():
                _require(instr.label in self._labels, instr, "leaves no region around it")
                _require(instr in instr.label.exits, instr, "is unknown to its label")
                fits = given == self._labels[instr.label]
            case nodes.Repeat():
                fits = loop is not None and given == _types(loop.parameters)
            case nodes.Region():
                fits = self._region(instr, given)
            case nodes.Call():
                fits = given == _types(instr.function.parameters)
                self._function(instr.function, results)
            case nodes.Compute():
                fits = len(results) == 1 and _is_well_typed(instr, given, results[0])
            case nodes.Warp() if instr.op in SHUFFLES:
                fits = given == [*results, INT32, INT32]
            case nodes.Warp():
                fits = given == ([BOOL] if instr.op is WarpOp.BALLOT else results)
            case nodes.Access():
                expected: list[Type] = [POINTER]
                if not isinstance(instr, nodes.Load):
                    expected.append(instr.type)
                if isinstance(instr, nodes.Atomic) and instr.op is AtomicOp.CAS:
                    expected.append(instr.type)
                fits = given == expected and results in ([], [instr.type])
            case nodes.Check():
                fits = given[0] is BOOL
            case nodes.Bounds() | nodes.Aligned() | nodes.Declare() | nodes.Invalidate():
                fits = given[0] is POINTER and all(kind in INTEGERS for kind in given[1:])
            case _:
                fits = True
        _require(fits, instr, f"cannot take {given} and give {results}")

    def _region(self, region: nodes.Region, given: list[Type]) -> bool:
        """Verifies the region's bodies, and returns whether it can take operands of these types."""
        loop = region if isinstance(region, nodes.Loop) else None
        parameters = loop.parameters if loop else ()
        self._labels[region.label] = _types(region.results)
        self._define(region, parameters)
        for body in region.bodies:
            last = body[-1] if body else None
            never_left = isinstance(last, nodes.Region) and not last.label.exits
            ends = isinstance(last, nodes.Exit | nodes.Repeat | nodes.Call)
            _require(ends or never_left, region, "has a body that runs off its end")
            self.body(body, loop)
        self.visible.difference_update(parameters)
        del self._labels[region.label]
        if isinstance(region, nodes.Threads):
            return given == [UINT32] * 3 and not region.results
        return given == ([BOOL] if isinstance(region, nodes.If) else _types(parameters))

    def _function(self, function: nodes.Function, results: list[Type]) -> None:
        if function not in self._functions:
            self._functions.add(function)
            outer = self.visible, self._labels
            self.visible = set(function.parameters)
            self._labels = {function.label: results}
            self.body(function.body)
            self.visible, self._labels = outer


def _is_well_typed(instr: nodes.Compute, given: list[Type], result: Type) -> bool:
    op = instr.op
    first = given[0]
    detail = instr.detail
    if op is Op.SELECT:
        return given == [BOOL, result, result]
    if op is Op.EXTRACT:
        return isinstance(detail, int) and 0 <= detail <= first.size - result.size
    if op is Op.PACK and isinstance(detail, tuple):
        ends = [0, *(offset + kind.size for offset, kind in zip(detail, given, strict=True))]
        return all(end <= start for end, start in zip(ends, [*detail, result.size]))
    if op is Op.OFFSET:
        return given[::2] == [POINTER, INT64] and given[1] in INTEGERS and result is POINTER
    if op is Op.CONVERT:
        return isinstance(first, Scalar) and isinstance(result, Scalar) and len(given) == 1
    if first in FLOAT8 or not (isinstance(first, Scalar) or getattr(first, "packed", False)):
        return False
    is_float = isinstance(first, Record) or (isinstance(first, Scalar) and first.is_float)
    if op is Op.MATH:
        routine = ROUTINES[str(detail)]
        return is_float and given == [first] * routine.arity and result == (routine.result or first)
    if op in COMPARISONS:
        return given == [first, first] and result is BOOL and isinstance(first, Scalar)
    if op in BIT_COUNTS:
        return first in INTEGERS and len(given) == 1 and result is INT32
    if op in (Op.SHL, Op.SHR):
        return len(given) == 2 and set(given) <= set(INTEGERS) and result is first
    if op in (Op.WITHIN, Op.ADVANCE):
        fits = given[:2] == [first, first] and set(given) <= set(INTEGERS)
        return fits and result is (BOOL if op is Op.WITHIN else first)
    arity = 1 if op in _UNARY else 2
    return given == [result] * arity and not (is_float and op in _ON_INTEGERS)
