"""Lowers expressions. Each supported node has a method named `_` and its class, in lower case."""

import ast
import math
from collections.abc import Callable, Hashable
from functools import partial, reduce
from typing import NoReturn

from histostory.errors import suggestion
from histostory.frontends.python.arrays import LValue, array_view
from histostory.frontends.python.calls import NEWER_MATHS, CallLowering, MathsName
from histostory.frontends.python.context import Context, NullAccess
from histostory.frontends.python.host import ABSENT, type_named
from histostory.frontends.python.scope import Scope
from histostory.frontends.python.source import DeviceFunction, Dim3
from histostory.frontends.python.syntax import OPERATORS, unsupported
from histostory.frontends.python.values import (
    ArrayView,
    CompileTimeValue,
    Expr,
    describe,
    is_none,
    map_operands,
    operands,
)
from histostory.ir.nodes import FALSE, TRUE, Allocation, Body, Const, Label, Operand, Value
from histostory.ir.opcodes import Space
from histostory.ir.types import BOOL, INT32, ArrayOf, Record

_FROM_CUDA = "threadIdx", "blockIdx", "blockDim", "gridDim", "syncthreads"


class Expressions:
    """Lowers the expressions of one function, for one call of it."""

    def __init__(self, context: Context, function: DeviceFunction, scope: Scope) -> None:
        self.context = context
        self.function = function
        self.scope = scope
        self.builder = context.builder
        self.rules = context.rules
        self.arrays = context.arrays
        self.calls = CallLowering(context, scope, self.lower, self.place)

    def fail(self, summary: str, remedy: str = "") -> NoReturn:
        self.rules.fail(summary, remedy)

    def locate(self, node: ast.expr) -> Expr | LValue:
        """Lowers an expression as `lower` does, but leaves memory unloaded, as an LValue."""
        outer = self.builder.where
        self.builder.where = self.function.position(node.lineno)
        method = getattr(self, f"_{type(node).__name__.lower()}", None)
        if method is None:
            self.fail(*unsupported(node))
        located: Expr | LValue = method(node)
        self.builder.where = outer
        return located

    def lower(self, node: ast.expr) -> Expr:
        return self.load(self.locate(node), node)

    def load(self, located: Expr | LValue, node: ast.expr) -> Expr:
        if not isinstance(located, LValue):
            return located
        outer = self.builder.where
        self.builder.where = self.function.position(node.lineno)
        name = ast.unparse(node) if isinstance(located.type, ArrayOf) else ""
        value = self.arrays.read(located, name)
        self.builder.where = outer
        return value

    def place(self, node: ast.expr, user: str) -> LValue:
        """Returns the element or the field that an assignment or an intrinsic accesses."""
        located = self.locate(node)
        if isinstance(located, LValue):
            return located
        if isinstance(located, ArrayView) and isinstance(node, ast.Subscript):
            array, indices = self._split_subscript(node)
            if isinstance(array, ArrayView) and indices:
                self.fail(f"{user} needs {len(array.shape)} indices for {describe(array)}")
        self.fail(f"{user} needs one element of an array, such as a[i], not `{ast.unparse(node)}`")

    def condition(self, node: ast.expr) -> Operand:
        return self.rules.cast(self.lower(node), BOOL)

    def is_compile_time_test(self, test: ast.expr) -> bool:
        """Whether only types, None and host constants decide the test, so one arm is dropped."""
        if _is_none_test(test):
            return True
        homes = (self.scope.homes.get(name) for name in self._variables_in(test))
        return all(isinstance(home, CompileTimeValue) for home in homes)

    def _variables_in(self, node: ast.expr) -> set[str]:
        names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
        return names & self.scope.names

    # Names and their parts

    def _constant(self, node: ast.Constant) -> Expr:
        return self.context.from_host(node.value, ast.unparse(node))

    def _name(self, node: ast.Name) -> Expr | LValue:
        if node.id in self.scope:
            return self.scope.read(node.id)
        thing = self.context.outer_name(self.function, node.id)
        if thing is ABSENT:
            known = [*sorted(self.scope.names), *self.function.outer_names()]
            hint = suggestion(node.id, [f"asc.{node.id}"] if node.id in _FROM_CUDA else known)
            self.fail(f"unknown name `{node.id}`{hint}")
        return self.context.from_host(thing, node.id)

    def _tuple(self, node: ast.Tuple) -> Expr:
        return tuple(self.lower(item) for item in node.elts)

    def _attribute(self, node: ast.Attribute) -> Expr | LValue:
        return self._member(self.locate(node.value), node)

    def _member(self, owner: Expr | LValue, node: ast.Attribute) -> Expr | LValue:
        name = node.attr
        names = list[str]()
        if isinstance(owner, LValue) and not isinstance(owner.type, Record):
            owner = self.load(owner, node.value)
        if isinstance(owner, LValue | Value | Const) and isinstance(owner.type, Record):
            record = owner.type
            if field := record.field(name):
                if isinstance(owner, LValue) or isinstance(field.type, ArrayOf):
                    return self.arrays.field(self._spill(owner, node), field)
                return self.builder.extract(owner, field.offset, field.type)
            if name == "itemsize":
                return Const.of(INT32, record.size)
            names = [field.name for field in record.fields]
        elif isinstance(owner, ArrayView):
            if name == "shape":
                return tuple(self.builder.convert(size, INT32) for size in owner.shape)
            hint = "an array has len(a), a.shape[k] and a.view(type)"
            self.fail(f"`{ast.unparse(node)}` is not supported in a kernel", hint)
        elif isinstance(owner, CompileTimeValue):
            if is_none(owner) and name in ("shape", "view"):
                raise NullAccess(self.builder, ast.unparse(node.value))
            value = self._host_attribute(owner.thing, node)
            if value is not None:
                return value
            names = ["x", "y", "z"] if isinstance(owner.thing, Dim3) else _exports(owner.thing)
        if name == "syncwarp":
            remedy = "an Ascend warp runs in lock-step; for the H100 there is hopper.syncwarp()"
            self.fail("`asc` has no `syncwarp`", remedy)
        if name == "cast":
            remedy = "call the type, as in asc.float16(v); asc.bitcast keeps the bits"
            self.fail("there is no `cast`", remedy)
        self.fail(f"`{ast.unparse(node.value)}` has no `{name}`{suggestion(name, names)}")

    def _host_attribute(self, owner: object, node: ast.Attribute) -> Expr | None:
        name = node.attr
        if isinstance(owner, Dim3):
            return self.context.special(f"{owner.name}.{name}") if name in ("x", "y", "z") else None
        kind = type_named(owner) if name == "itemsize" else None
        if kind is not None:
            return Const.of(INT32, kind.size)
        if owner is math and name in NEWER_MATHS:
            return CompileTimeValue(MathsName(name))
        if getattr(owner, "__package__", None) == "histostory" and name not in _exports(owner):
            return None  # what `asc` itself imports is no part of the language
        thing = self.context.attribute(owner, name)
        return None if thing is ABSENT else self.context.from_host(thing, ast.unparse(node))

    def _spill(self, record: LValue | Operand, site: ast.AST) -> LValue:
        """Puts a record into memory unless it is there, so that its arrays can be indexed."""
        if isinstance(record, LValue):
            return record
        copy = self.scope.local_for(site, "a record", record.type)
        self.builder.store(copy, record)
        return LValue(copy, record.type)

    def unpack(self, value: Expr, site: ast.AST) -> tuple[Expr, ...] | None:
        """Returns the items of a tuple or the fields of a record, and None for anything else."""
        if not isinstance(value, Value | Const) or not isinstance(value.type, Record):
            return value if isinstance(value, tuple) else None
        fields = value.type.fields
        if not any(isinstance(field.type, ArrayOf) for field in fields):
            return tuple(self.builder.extract(value, f.offset, f.type) for f in fields)
        place = self._spill(value, site)
        return tuple(self.arrays.read(self.arrays.field(place, f), f.name) for f in fields)

    def _subscript(self, node: ast.Subscript) -> Expr | LValue:
        owner, indices = self._split_subscript(node)
        if not indices:
            return owner
        assert isinstance(owner, ArrayView)
        if len(indices) == len(owner.shape):
            return self.arrays.element(owner, indices)
        return self.arrays.subarray(owner, indices)

    def _split_subscript(self, node: ast.expr) -> tuple[Expr, list[Operand]]:
        """Returns a value and the indices yet to be applied to it: `a[i][j]` gives `a`, [i, j]."""
        if not isinstance(node, ast.Subscript):
            return self.lower(node), []
        owner, indices = self._split_subscript(node.value)
        if isinstance(owner, tuple):
            return self._item(owner, node), []
        if is_none(owner):
            if isinstance(node.slice, ast.Slice):
                return owner, []
            raise NullAccess(self.builder, ast.unparse(node.value))
        if not isinstance(owner, ArrayView):
            self.fail(f"`{ast.unparse(node.value)}` is {describe(owner)} and cannot be indexed")
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if len(indices) + len(parts) > len(owner.shape):
            self.fail(f"`{ast.unparse(node)}` has too many indices for {describe(owner)}")
        for part in parts:
            if not isinstance(part, ast.Slice):
                indices.append(self.rules.integer(self.lower(part), "an index"))
            elif part.upper or part.step or part is not parts[-1]:
                self.fail("a slice may only have a start, in the last place", "write a[k:]")
            else:
                owner = self.arrays.subarray(owner, indices)
                indices = []
                if part.lower:
                    start = self.rules.integer(self.lower(part.lower), "an index")
                    owner = self.arrays.slice_from(owner, start)
        return owner, indices

    def _item(self, items: tuple[Expr, ...], node: ast.Subscript) -> Expr:
        index = self.rules.integer(self.lower(node.slice), "an index")
        name = ast.unparse(node.value)
        if not items or (isinstance(index, Const) and not -len(items) <= index.value < len(items)):
            self.fail(f"{describe(items)} takes an index below {len(items)}")
        if isinstance(index, Const):
            return items[int(index.value)]
        # A run-time index needs memory, so each operand of the items' form gets an array. Unrolling
        # may yet turn those into registers.
        form = reduce(self.rules.unify, items)
        rows = [self.rules.convert_to_form(form, item) for item in items]
        chosen = []
        for number, column in enumerate(zip(*rows)):
            element = self.arrays.element(self._table(column, (node, number), name), [index])
            pointer = self.arrays.checked_pointer(element, "read")
            chosen.append(self.builder.load(pointer, element.type))
        return _with_operands(form, chosen)

    def _table(self, column: tuple[Operand, ...], site: Hashable, name: str) -> ArrayView:
        """Makes an array of these operands: in GM if they are all constant, and else a local."""
        builder = self.builder
        kind = ArrayOf(column[0].type, len(column))
        constants = [each.data for each in column if isinstance(each, Const)]
        if len(constants) == len(column):
            data = b"".join(constants)
            table = Allocation(name, Space.GM, kind, builder.where, data, is_constant=True)
            return array_view(self.context.shared.setdefault((kind, data), table), kind, name)
        local = self.scope.local_for(site, name, kind)
        for number, operand in enumerate(column):
            builder.store(builder.offset(local, number * kind.element.size), operand)
        return array_view(local, kind, name)

    def _call(self, node: ast.Call) -> Expr:
        if not isinstance(node.func, ast.Attribute):
            return self.calls.lower(self.lower(node.func), node)
        owner = self.lower(node.func.value)
        if node.func.attr == "view" and not isinstance(owner, CompileTimeValue):
            return self.calls.view(owner, node)
        callee = self.load(self._member(owner, node.func), node.func)
        return self.calls.lower(callee, node)

    # Operators

    def _unaryop(self, node: ast.UnaryOp) -> Expr:
        inner = node.operand
        if isinstance(node.op, ast.USub) and isinstance(inner, ast.Constant):
            if isinstance(inner.value, int):  # so that -2147483648 is an int32
                return self.context.from_host(-inner.value, ast.unparse(node))
        return self.rules.apply(OPERATORS[type(node.op)], self.lower(inner))

    def _binop(self, node: ast.BinOp) -> Expr:
        return self.binary(node.op, self.lower(node.left), self.lower(node.right))

    def binary(self, op: ast.operator | ast.cmpop, left: Expr, right: Expr) -> Operand:
        if type(op) not in OPERATORS:
            self.fail(*unsupported(op))
        return self.rules.apply(OPERATORS[type(op)], left, right)

    def _compare(self, node: ast.Compare) -> Expr:
        def chain(left: Expr, index: int) -> Expr:
            right = self.lower(node.comparators[index])
            holds = self._comparison(node.ops[index], left, right)
            if index + 1 == len(node.ops):
                return holds
            return self._choice(holds, lambda: chain(right, index + 1), lambda: FALSE)

        return chain(self.lower(node.left), 0)

    def _comparison(self, op: ast.cmpop, left: Expr, right: Expr) -> Operand:
        if isinstance(op, ast.Is | ast.IsNot) and is_none(right):
            return Const.of(BOOL, is_none(left) == isinstance(op, ast.Is))
        if isinstance(left, CompileTimeValue) and isinstance(right, CompileTimeValue):
            a = type_named(left.thing)
            b = type_named(right.thing)
            if isinstance(op, ast.Eq | ast.Is | ast.NotEq | ast.IsNot):
                equal = left.thing == right.thing if a is None or b is None else a == b
                return Const.of(BOOL, equal == isinstance(op, ast.Eq | ast.Is))
        return self.binary(op, left, right)

    def _boolop(self, node: ast.BoolOp) -> Expr:
        result = self.condition(node.values[0])
        for operand in node.values[1:]:
            rest = partial(self.condition, operand)
            arms = (rest, lambda: FALSE) if isinstance(node.op, ast.And) else (lambda: TRUE, rest)
            result = self.rules.cast(self._choice(result, *arms), BOOL)
        return result

    def _ifexp(self, node: ast.IfExp) -> Expr:
        test = self.condition(node.test)
        if isinstance(test, Const) and self.is_compile_time_test(node.test):
            if self._variables_in(node.test):  # a type or None decides, not a number
                return self.lower(node.body if test.value else node.orelse)
        return self._choice(test, partial(self.lower, node.body), partial(self.lower, node.orelse))

    def _choice(self, test: Operand, *arms: Callable[[], Expr]) -> Expr:
        """Chooses one of two values, in their common type. A thread computes only its own arm."""
        builder = self.builder
        label = Label()
        (first, yes), (second, no) = map(self._arm, arms)
        values = [value for value in (yes, no) if not isinstance(value, NullAccess)]
        if isinstance(test, Const) or not values:
            code, chosen = (second, no) if test == FALSE else (first, yes)
            if isinstance(chosen, NullAccess):
                raise chosen
            builder.code += code
            if isinstance(chosen, CompileTimeValue):
                return chosen
            form = self.rules.unify(values[0], values[-1])
            return _with_operands(form, self.rules.convert_to_form(form, chosen))
        form = self.rules.unify(values[0], values[-1])
        for code, value in (first, yes), (second, no):
            with builder.nested() as end:
                if isinstance(value, NullAccess):
                    builder.emit(value.fault)
                    builder.exit(label, [Const.garbage(each.type) for each in operands(form)])
                else:
                    builder.exit(label, self.rules.convert_to_form(form, value))
            code += end
        return _with_operands(form, list(builder.branch(label, test, first, second)))

    def _arm(self, lower: Callable[[], Expr]) -> tuple[Body, Expr | NullAccess]:
        with self.builder.nested() as code:
            try:
                return code, lower()
            except NullAccess as access:
                return code, access


def _exports(owner: object) -> list[str]:
    return list(getattr(owner, "__all__", dir(owner)))


def _with_operands(form: Expr, given: list[Operand]) -> Expr:
    """Returns the form with these operands. In unreachable code there are none, and it stays."""
    remaining = iter(given)
    return map_operands(form, lambda wanted: next(remaining, wanted))


def _is_none_test(test: ast.expr) -> bool:
    if not isinstance(test, ast.Compare):
        return False
    return ast.unparse(test).endswith((" is None", " is not None"))
