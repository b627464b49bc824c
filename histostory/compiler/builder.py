"""Emits typed instructions, folding constants and sharing repeated work as a C compiler would."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NoReturn

import numpy as np

from histostory.compiler import ir
from histostory.compiler.intrinsics import INTRINSICS, MOVE, Cost, Intrinsic, conversion
from histostory.compiler.ir import Const, Operand, Reg
from histostory.compiler.types import (
    BOOL,
    INT32,
    ArrayType,
    Element,
    Scalar,
    Type,
    is_float,
    same,
)
from histostory.compiler.values import Value, constant, describe
from histostory.errors import KernelError, Position

_MOST_INSTRUCTIONS = 200_000


class Builder:
    def __init__(self, where: Position) -> None:
        self.where = where
        self.code: list[ir.Instr] = []
        self.parameters: dict[str, Reg] = {}
        self.specials: dict[str, Reg] = {}
        self.allocations: dict[object, ir.Allocation] = {}
        self._definitions: dict[Reg, ir.Instr] = {}
        self._available: dict[object, Reg] = {}
        self._emitted = 0

    def fail(self, summary: str, remedy: str = "") -> NoReturn:
        raise KernelError("compile", summary, self.where, remedy=remedy)

    def emit(self, instr: ir.Instr) -> None:
        self._emitted += 1
        if self._emitted > _MOST_INSTRUCTIONS:
            self.fail("the kernel is too large once its functions are inlined")
        if instr.dest and not instr.dest.variable:
            self._definitions[instr.dest] = instr
        self.code.append(instr)

    @contextmanager
    def nested(self) -> Iterator[list[ir.Instr]]:
        """Collect instructions apart. What they compute is not available afterwards."""
        outer = self.code, self._available, self.where
        self.code, self._available = [], dict(self._available)
        try:
            yield self.code
        finally:
            self.code, self._available, self.where = outer

    def _shared(self, instr: ir.Instr, operation: object) -> Reg:
        assert instr.dest
        key = operation, instr.args
        if key in self._available:
            return self._available[key]
        self.emit(instr)
        if not any(reg.variable for reg in ir.reads(instr)):
            self._available[key] = instr.dest
        return instr.dest

    def special(self, name: str) -> Reg:
        return self.specials.setdefault(name, Reg(INT32))

    def move(self, dest: Reg, source: Operand) -> None:
        self.emit(ir.Compute(self.where, dest, (source,), MOVE))

    def frozen(self, value: Value) -> Value:
        """The value as it is now, whatever is assigned later."""
        if isinstance(value, tuple):
            return tuple(map(self.frozen, value))
        if isinstance(value, Reg) and value.variable:
            self.move(copy := Reg(value.type), value)
            return copy
        return value

    def compute(self, op: Intrinsic, args: Sequence[Operand], result: Type) -> Operand:
        guard, cost = op.guard, op.cost
        if args and isinstance(last := args[-1], Const):
            if guard and isinstance(kind := args[0].type, np.dtype):
                guard = guard if guard.bad(last.value, kind) else None
            if op.name in ("//", "%"):  # a shift, or a multiplication by the reciprocal
                cost = Cost(1 if int(last.value).bit_count() == 1 else 3)
        known = [arg.value for arg in args if isinstance(arg, Const)]
        if len(known) == len(args) and isinstance(result, np.dtype):
            if not guard and not op.across_lanes:
                return constant(op.function(*known))
        instr = ir.Compute(self.where, dest := Reg(result), tuple(args), op, cost, guard)
        if op.across_lanes:
            self.emit(instr)
            return dest
        return self._shared(instr, op)

    def apply(self, name: str, *values: Value) -> Operand:
        """An operation from the table, with its operands converted by its rule."""
        op = INTRINSICS[name]
        assert op.rule
        try:
            *kinds, result = op.rule(*(self.kind(value, f"`{name}`") for value in values))
        except TypeError as error:
            self.fail(f"`{name}` {error}")
        return self.compute(op, [self.cast(*pair) for pair in zip(values, kinds)], result)

    def kind(self, value: Value, user: str) -> Scalar:
        """The type of a value that must be a number."""
        if isinstance(value, Reg | Const) and isinstance(value.type, np.dtype):
            return value.type
        is_array = isinstance(value, Reg) and isinstance(value.type, ArrayType)
        self.fail(f"{user} needs a number, not {describe(value)}", "index it" * is_array)

    def cast(self, value: Value, target: Scalar) -> Operand:
        source = self.kind(value, "a condition" if target == BOOL else f"a {target}")
        assert isinstance(value, Reg | Const)
        if source == target:
            return value
        return self.compute(conversion(source, target), [value], target)

    def integer(self, value: Value, user: str) -> Operand:
        kind = self.kind(value, user)
        if is_float(kind):
            self.fail(f"{user} must be an integer, not a {kind}", "use // or cast with int()")
        return self.cast(value, INT32 if kind == BOOL else kind)

    def implicit(self, value: Value, target: Type, holder: str, remedy: str = "") -> Operand:
        """Convert for an assignment to `holder`, which must not silently drop a fraction."""
        if isinstance(value, Reg | Const):
            if same(value.type, target):
                return value
            if isinstance(value.type, np.dtype) and isinstance(target, np.dtype):
                if is_float(value.type) and not is_float(target):
                    cast = "int()" if target == INT32 else f"asc.{target}()".replace("asc.b", "b")
                    summary = f"a {value.type} cannot go into {holder}, which is {target}"
                    self.fail(summary, f"{remedy}cast with {cast}")
                return self.cast(value, target)
        self.fail(f"{describe(value)} cannot go into {holder}, which is {describe(Reg(target))}")

    def derive(
        self, how: Literal["index", "shift", "view", "extent"], result: Type, *args: Operand
    ) -> Reg:
        return self._shared(ir.Derive(self.where, Reg(result), args, how), (how, result))

    def allocate(self, site: object, name: str, shape: list[Operand], element: Element) -> Reg:
        """The UB array of one `asc.ubuf` call, the same one each time that call is compiled."""
        key = site, element, tuple(size if isinstance(size, Const) else None for size in shape)
        if key not in self.allocations:
            setup: dict[ir.Instr, None] = {}
            for size in shape:
                self._trace(size, setup)
            reg = Reg(ArrayType(element, len(shape), "UB"))
            array = ir.Allocation(self.where, name, reg, element, tuple(shape), tuple(setup))
            self.allocations[key] = array
        elif self._recipe(shape) != self._recipe(self.allocations[key].shape):
            self.fail(f"`{name}` is one array however often this line runs, so it has one shape")
        return self.allocations[key].reg

    def _recipe(self, operands: Sequence[Operand]) -> list[object]:
        """How values are computed, in a form that can be compared."""
        steps = [
            self._definitions.get(each) if isinstance(each, Reg) else None for each in operands
        ]
        return [
            (getattr(step, "op", None), self._recipe(step.args)) if step else operand
            for operand, step in zip(operands, steps)
        ]

    def _trace(self, operand: Operand, setup: dict[ir.Instr, None]) -> None:
        """Add the instructions behind an operand that must be known at launch."""
        known = [reg for name, reg in self.specials.items() if "Dim" in name]
        known += [*self.parameters.values(), *(array.reg for array in self.allocations.values())]
        if isinstance(operand, Const) or operand in known:
            return
        instr = self._definitions.get(operand)
        plain = isinstance(instr, ir.Compute) and not instr.op.across_lanes
        if instr is None or not (plain or ir.is_pure(instr)):
            self.fail("a UB array's shape may use only constants, scalar arguments and blockDim")
        if instr not in setup:
            for arg in instr.args:
                self._trace(arg, setup)
            setup[instr] = None
