"""Lowers expressions. Each supported node has a method named `_` and its class, in lower case."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NoReturn

import numpy as np

from histostory.compiler import ir
from histostory.compiler.builder import Builder
from histostory.compiler.intrinsics import SELECT, field_of
from histostory.compiler.ir import Const, Operand, Reg
from histostory.compiler.scope import Scope
from histostory.compiler.source import Dim3, Function
from histostory.compiler.syntax import OPERATORS, unsupported
from histostory.compiler.types import (
    BOOL,
    INT32,
    INT64,
    UINT32,
    UINT64,
    ArrayType,
    Record,
    common,
    element_type,
    is_float,
    number,
    same,
)
from histostory.compiler.values import Static, Value, constant, describe
from histostory.errors import suggestion

_LARGEST_EXPONENT = 1024


class Expressions(ABC):
    scope: Scope

    def __init__(self, builder: Builder, function: Function) -> None:
        self.builder = builder
        self.function = function
        self.surroundings = function.surroundings()

    @abstractmethod
    def _call(self, node: ast.Call) -> Value: ...

    def fail(self, summary: str, remedy: str = "") -> NoReturn:
        self.builder.fail(summary, remedy)

    def lower(self, node: ast.expr | ast.stmt) -> Value:
        outer, self.builder.where = self.builder.where, self.function.position(node.lineno)
        method = getattr(self, f"_{type(node).__name__.lower()}", None)
        if method is None:
            self.fail(*unsupported(node))
        value: Value = method(node)
        self.builder.where = outer
        return value

    def condition(self, node: ast.expr) -> Operand:
        return self.builder.cast(self.lower(node), BOOL)

    def is_template(self, test: ast.expr) -> bool:
        """Whether only types and outside constants decide it, so that the other arm is dropped."""
        names = {node.id for node in ast.walk(test) if isinstance(node, ast.Name)}
        return _asks_for_none(test) or all(
            isinstance(self.scope.homes.get(name), Static) for name in names if name in self.scope
        )

    def from_host(self, thing: object, name: str) -> Value:
        """A Python object as a compile-time constant."""
        if isinstance(thing, tuple):
            return tuple(self.from_host(item, name) for item in thing)
        if isinstance(thing, np.ndarray | list):
            summary = f"`{name}` is a host {type(thing).__name__}, which the device cannot reach"
            self.fail(summary, "pass it to the kernel as a NumPy array")
        if not isinstance(thing, int | float | np.generic):
            return Static(thing)
        if (value := number(thing, (INT32, UINT32, INT64, UINT64))) is None:
            self.fail(f"`{name[:40]}` fits none of the device's types")
        return constant(value)

    def _constant(self, node: ast.Constant) -> Value:
        return self.from_host(node.value, ast.unparse(node))

    def _name(self, node: ast.Name) -> Value:
        if node.id in self.scope:
            return self.scope.read(node.id)
        if node.id not in self.surroundings:
            known = [*self.scope.flags, *self.surroundings]
            if node.id in ("threadIdx", "blockIdx", "blockDim", "gridDim", "syncthreads"):
                known = [f"asc.{node.id}"]
            self.fail(f"unknown name `{node.id}`{suggestion(node.id, known)}")
        return self.from_host(self.surroundings[node.id], node.id)

    def _tuple(self, node: ast.Tuple) -> Value:
        return tuple(self.lower(item) for item in node.elts)

    def _attribute(self, node: ast.Attribute) -> Value:
        return self.member(self.lower(node.value), node)

    def member(self, owner: Value, node: ast.Attribute) -> Value:
        name, names = node.attr, list[str]()
        if isinstance(owner, Static) and isinstance(owner.thing, Dim3):
            if name in (names := ["x", "y", "z"]):
                return self.builder.special(f"{owner.thing.name}.{name}")
        elif isinstance(owner, Static):
            if name == "itemsize" and (kind := element_type(owner.thing)) is not None:
                return constant(np.int32(kind.itemsize))
            if hasattr(owner.thing, name):
                return self.from_host(getattr(owner.thing, name), ast.unparse(node))
            names = dir(owner.thing)
        elif isinstance(owner, Reg) and isinstance(owner.type, Record):
            if name in (names := [field for field, _, _ in owner.type.fields]):
                return self.fields(owner)[names.index(name)]
            if name == "itemsize":
                return constant(np.int32(owner.type.itemsize))
        elif isinstance(owner, Reg) and isinstance(owner.type, ArrayType):
            if name == "shape":
                return tuple(self.extent(owner, axis) for axis in range(owner.type.ndim))
            hint = "an array has len(a), a.shape[k] and a.view(type)"
            self.fail(f"`{ast.unparse(node)}` is not supported in a kernel", hint)
        if name == "syncwarp":
            self.fail("there is no `syncwarp`", "delete it: a warp runs in lock-step")
        self.fail(f"`{ast.unparse(node.value)}` has no `{name}`{suggestion(name, names)}")

    def fields(self, value: Reg) -> tuple[Operand, ...]:
        record = value.type
        assert isinstance(record, Record)
        compute = self.builder.compute
        return tuple(compute(field_of(record, name), [value], t) for name, t, _ in record.fields)

    def extent(self, array: Reg, axis: int) -> Operand:
        for allocation in self.builder.allocations.values():
            if allocation.reg is array and isinstance(size := allocation.shape[axis], Const):
                return self.builder.cast(size, INT32)
        return self.builder.derive("extent", INT32, array, constant(np.int32(axis)))

    def _subscript(self, node: ast.Subscript) -> Value:
        owner, indices = self.locate(node)
        if not indices:
            return owner
        assert isinstance(owner, Reg) and isinstance(owner.type, ArrayType)
        if len(indices) == owner.type.ndim:
            return self.load((owner, *indices))
        return self._part(owner, indices)

    def load(self, place: tuple[Operand, ...]) -> Reg:
        array = ir.array_type(place[0])
        self.builder.emit(ir.Load(self.builder.where, dest := Reg(array.element), place))
        return dest

    def _part(self, array: Reg, indices: list[Operand]) -> Reg:
        assert isinstance(array.type, ArrayType)
        kind = replace(array.type, ndim=array.type.ndim - len(indices))
        return self.builder.derive("index", kind, array, *indices) if indices else array

    def locate(self, node: ast.expr) -> tuple[Value, list[Operand]]:
        """A value and the indices yet to be applied to it: `a[i][j]` gives `a` and both."""
        if not isinstance(node, ast.Subscript):
            return self.lower(node), []
        owner, indices = self.locate(node.value)
        if isinstance(owner, tuple):
            return self._item(owner, node.slice), []
        if not isinstance(owner, Reg) or not isinstance(owner.type, ArrayType):
            self.fail(f"`{ast.unparse(node.value)}` is {describe(owner)} and cannot be indexed")
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if len(indices) + len(parts) > owner.type.ndim:
            self.fail(f"`{ast.unparse(node)}` has too many indices for {describe(owner)}")
        for part in parts:
            if not isinstance(part, ast.Slice):
                indices.append(self.builder.integer(self.lower(part), "an index"))
            elif part.upper or part.step or part is not parts[-1]:
                self.fail("a slice may only have a start, in the last place", "write a[k:]")
            else:
                owner, indices = self._part(owner, indices), []
                if part.lower:
                    start = self.builder.integer(self.lower(part.lower), "an index")
                    owner = self.builder.derive("shift", owner.type, owner, start)
        return owner, indices

    def _item(self, items: tuple[Value, ...], node: ast.expr) -> Value:
        index = self.builder.integer(self.lower(node), "an index")
        if not isinstance(index, Const) or not -len(items) <= index.value < len(items):
            summary = f"{describe(items)} takes a constant index below {len(items)}"
            self.fail(summary, "go through it with `for value in ...`, or use asc.ubuf")
        return items[int(index.value)]

    def element(self, node: ast.expr, user: str) -> tuple[Operand, ...]:
        """The array and indices of a place that is written."""
        array, indices = self.locate(node)
        if isinstance(array, Reg) and isinstance(array.type, ArrayType):
            if len(indices) == array.type.ndim:
                return array, *indices
            if indices:
                self.fail(f"{user} needs {array.type.ndim} indices for {describe(array)}")
        self.fail(f"{user} needs one element of an array, such as a[i], not `{ast.unparse(node)}`")

    def _unaryop(self, node: ast.UnaryOp) -> Value:
        inner = node.operand
        if isinstance(node.op, ast.USub) and isinstance(inner, ast.Constant):
            if isinstance(inner.value, int):  # so that -2147483648 is an int32
                return self.from_host(-inner.value, ast.unparse(node))
        return self.builder.apply(OPERATORS[type(node.op)], self.lower(inner))

    def _binop(self, node: ast.BinOp) -> Value:
        return self.binary(node.op, self.lower(node.left), self.lower(node.right))

    def binary(self, op: ast.operator | ast.cmpop, left: Value, right: Value) -> Operand:
        if type(op) not in OPERATORS:
            self.fail(*unsupported(op))
        if isinstance(op, ast.Pow):
            base = self.builder.kind(left, "`**`")
            if not isinstance(right, Const) or not float(right.value).is_integer():
                self.fail("`**` takes a constant whole exponent", "use math.sqrt, exp and log")
            if abs(float(right.value)) > _LARGEST_EXPONENT:
                self.fail(f"`**` takes an exponent of at most {_LARGEST_EXPONENT}")
            if right.value < 0 and not is_float(base) and not is_float(right.type):
                self.fail("an integer has no negative power", "make the base a float")
        return self.builder.apply(OPERATORS[type(op)], left, right)

    def _compare(self, node: ast.Compare) -> Value:
        def chain(left: Value, index: int) -> Operand:
            right = self.lower(node.comparators[index])
            holds = self._comparison(node.ops[index], left, right)
            if index + 1 == len(node.ops):
                return holds
            return self._short_circuit("and", holds, lambda: chain(right, index + 1))

        return chain(self.lower(node.left), 0)

    def _comparison(self, op: ast.cmpop, left: Value, right: Value) -> Operand:
        if isinstance(op, ast.Is | ast.IsNot) and isinstance(right, Static) and right.thing is None:
            is_none = isinstance(left, Static) and left.thing is None
            return constant(np.bool_(is_none == isinstance(op, ast.Is)))
        if isinstance(left, Static) and isinstance(right, Static):
            a, b = element_type(left.thing), element_type(right.thing)
            if isinstance(op, ast.Eq | ast.Is | ast.NotEq | ast.IsNot):
                equal = left.thing == right.thing if a is None or b is None else same(a, b)
                return constant(np.bool_(equal == isinstance(op, ast.Eq | ast.Is)))
        return self.binary(op, left, right)

    def _boolop(self, node: ast.BoolOp) -> Value:
        name = "and" if isinstance(node.op, ast.And) else "or"
        result = self.condition(node.values[0])
        for operand in node.values[1:]:
            result = self._short_circuit(name, result, partial(self.condition, operand))
        return result

    def _short_circuit(self, name: str, first: Operand, second: Callable[[], Operand]) -> Operand:
        builder = self.builder
        with builder.nested() as code:
            rest = second()
        if all(map(ir.is_pure, code)):
            builder.code += code
            return builder.apply(name, first, rest)
        arms: list[tuple[list[ir.Instr], Value]] = [(code, rest), ([], first)]
        result = Reg(BOOL, variable=True)
        self._branch_into(result, first, arms if name == "and" else arms[::-1])
        return result

    def _ifexp(self, node: ast.IfExp) -> Value:
        test = self.condition(node.test)
        names = [inner.id for inner in ast.walk(node.test) if isinstance(inner, ast.Name)]
        if isinstance(test, Const) and self.is_template(node.test):
            if any(name in self.scope for name in names):  # a type or None decides, not a number
                return self.lower(node.body if test.value else node.orelse)
        arms = []
        for arm in node.body, node.orelse:
            with self.builder.nested() as code:
                arms.append((code, self.lower(arm)))
        (_, yes), (_, no) = arms
        if isinstance(test, Const) and isinstance(chosen := yes if test.value else no, Static):
            return chosen
        result = self.meeting(yes, no)
        if isinstance(result, Reg) and isinstance(result.type, np.dtype):
            if all(ir.is_pure(instr) for code, _ in arms for instr in code):
                self.builder.code += arms[0][0] + arms[1][0]
                choices = [self.builder.cast(value, result.type) for value in (yes, no)]
                return self.builder.compute(SELECT, [test, *choices], result.type)
        self._branch_into(result, test, arms)
        return result

    def _branch_into(
        self, result: Value, test: Operand, arms: list[tuple[list[ir.Instr], Value]]
    ) -> None:
        bodies = []
        for code, value in arms:
            with self.builder.nested() as moves:
                self.deliver(result, value)
            bodies.append((*code, *moves))
        self.builder.emit(ir.If(self.builder.where, None, (test,), *bodies))

    def meeting(self, a: Value, b: Value) -> Value:
        """Variables in which two alternative values can meet, in their common type."""
        if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
            return tuple(self.meeting(*pair) for pair in zip(a, b))
        if isinstance(a, Static) and isinstance(b, Static) and a.thing is b.thing:
            return a
        if isinstance(a, Reg | Const) and isinstance(b, Reg | Const):
            if same(a.type, b.type):
                return Reg(a.type, variable=True)
            if isinstance(a.type, np.dtype) and isinstance(b.type, np.dtype):
                return Reg(common(a.type, b.type), variable=True)
        self.fail(f"the result is {describe(a)} on one path and {describe(b)} on another")

    def deliver(self, result: Value, value: Value) -> None:
        """Move a value into the variables that `meeting` made for it."""
        if isinstance(result, tuple) and isinstance(value, tuple):
            for pair in zip(result, value):
                self.deliver(*pair)
        elif isinstance(result, Reg):
            self.builder.move(result, self.builder.implicit(value, result.type, "the result"))


def _asks_for_none(test: ast.expr) -> bool:
    return isinstance(test, ast.Compare) and ast.unparse(test).endswith(
        (" is None", " is not None")
    )
