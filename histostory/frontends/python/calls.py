"""Lowers calls: casts, records, Python's own functions, device functions, and `asc`'s."""

import ast
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from histostory.errors import plural
from histostory.frontends.python import intrinsics
from histostory.frontends.python.arrays import whole
from histostory.frontends.python.context import Context, NullAccess
from histostory.frontends.python.host import type_named
from histostory.frontends.python.messages import message
from histostory.frontends.python.source import Builtin, DeviceFunction
from histostory.frontends.python.values import (
    NOTHING,
    ArrayView,
    CompileTimeValue,
    Expr,
    describe,
    is_none,
)
from histostory.ir import nodes
from histostory.ir.maths import ROUTINES
from histostory.ir.nodes import Const, Operand
from histostory.ir.opcodes import Op
from histostory.ir.types import FLOAT32, INT32, ArrayOf, Record, Type

if TYPE_CHECKING:
    from histostory.frontends.python.expressions import Expressions

_T = TypeVar("_T")
_PYTHON = abs, min, max, len, print, range, round
_SPELT_FLOATS = "inf", "-inf", "nan"
# A kernel has them whichever Python compiles it.
NEWER_MATHS = "exp2", "cbrt", "fma"
# Where Python's function is not the row of the same name.
_MATHS_ROWS = {
    "gamma": ["tgamma"],
    "frexp": ["mantissa", "exponent"],
    "modf": ["fraction", "trunc"],
}


@dataclass(frozen=True)
class MathsName:
    name: str


class CallLowering:
    def __init__(self, context: Context, expressions: "Expressions") -> None:
        self._context = context
        self._expressions = expressions
        self._rules = context.rules
        self._builder = context.builder
        # The call that is a statement of its own, and the name that an assignment gives to a call.
        self.discarded: ast.expr | None = None
        self.names: dict[ast.expr, str] = {}

    def lower(self, node: ast.Call) -> Expr:
        expressions = self._expressions
        fail = self._rules.fail
        if isinstance(node.func, ast.Attribute):
            owner = expressions.lower(node.func.value)
            if node.func.attr == "view" and not isinstance(owner, CompileTimeValue):
                return self._view(owner, *self._positional(node, "view", 1))
            callee = expressions.loaded(expressions.member(owner, node.func), node.func)
        else:
            callee = expressions.lower(node.func)
        title = ast.unparse(node.func)
        if not isinstance(callee, CompileTimeValue):
            fail(f"`{title}` is {describe(callee)} and cannot be called")
        thing = callee.thing
        if isinstance(thing, DeviceFunction):
            return self._context.call(thing, self._arguments(thing.signature, node))
        if isinstance(thing, Builtin):
            return self._builtin(thing, node)
        if isinstance(kind := type_named(thing), Record):
            return self._record(kind, node)
        if kind is not None:
            (value,) = self._positional(node, title, 1)
            if isinstance(value, CompileTimeValue) and isinstance(text := value.thing, str):
                value = Const.of(FLOAT32, float(text)) if text in _SPELT_FLOATS else value
            return self._rules.cast(value, kind)
        if name := next((each.__name__ for each in _PYTHON if each is thing), ""):
            return self._python(name, node)
        if rows := _maths_rows(thing):
            values = self._positional(node, title, ROUTINES[rows[0]].arity)
            results = tuple(self._routine(row, values) for row in rows)
            return results if len(rows) > 1 else results[0]
        if inspect.isfunction(thing):
            fail(f"`{title}` is a plain Python function", "mark it with @asc.function")
        if thing is np.float64:
            fail("the device has no float64", "use asc.float32")
        fail(
            f"`{title}` cannot be called in a kernel",
            "use **, abs, min, max, round, or math's sqrt, exp, log and the like",
        )

    def _positional(self, node: ast.Call, title: str, count: int) -> list[Expr]:
        if node.keywords or len(node.args) != count:
            self._rules.fail(f"`{title}` takes {plural(count, 'argument')}, without keywords")
        return [self._expressions.lower(arg) for arg in node.args]

    def bind(
        self, signature: inspect.Signature, node: ast.Call, lower: Callable[[ast.expr], _T]
    ) -> dict[str, _T]:
        """The call's arguments by parameter name, lowered in the order written."""
        if any(keyword.arg is None for keyword in node.keywords):
            self._rules.fail("`**` in a call is not supported in a kernel")
        args = [lower(arg) for arg in node.args]
        named = {str(keyword.arg): lower(keyword.value) for keyword in node.keywords}
        try:
            return dict(signature.bind(*args, **named).arguments)
        except TypeError as error:
            title = ast.unparse(node.func)
            usage = ", ".join(signature.parameters).replace("element", "a[i]")
            self._rules.fail(
                f"wrong arguments for `{title}`: {error}", f"call it as {title}({usage})"
            )

    def _arguments(self, signature: inspect.Signature, node: ast.Call) -> dict[str, Expr]:
        given = self.bind(signature, node, self._expressions.lower)
        return {
            name: given[name] if name in given else self._context.from_host(parameter.default, name)
            for name, parameter in signature.parameters.items()
        }

    def _builtin(self, builtin: Builtin, node: ast.Call) -> Expr:
        expressions = self._expressions
        signature = builtin.__signature__
        call = intrinsics.PythonCall(
            self._context,
            builtin.__name__,
            node,
            self.names.get(node, builtin.__name__),
            node is not self.discarded,
            expressions.local,
        )
        if "element" not in signature.parameters:
            return intrinsics.lower(call, *self._arguments(signature, node).values())
        given = self.bind(signature, node, lambda arg: arg)
        element, *others = (given[name] for name in signature.parameters)
        call = call._replace(name=ast.unparse(element))
        return intrinsics.lower(
            call, expressions.place(element, builtin.name), *map(expressions.lower, others)
        )

    def _record(self, record: Record, node: ast.Call) -> Operand:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature([inspect.Parameter(f.name, kind) for f in record.fields])
        given = self._arguments(signature, node)
        parts = [
            (f.offset, self.converted(given[f.name], f.type, f"field `{f.name}`"))
            for f in record.fields
        ]
        return self._builder.pack(parts, record)

    def converted(self, value: Expr, target: Type, holder: str) -> Operand:
        """For a store or a field. An array field takes a tuple, or an array of its own shape."""
        if isinstance(value, ArrayView) and isinstance(target, ArrayOf):
            wanted = whole(value.pointer, target)
            if (value.element, value.shape) == (wanted.element, wanted.shape):
                first = self._context.arrays.element(value, [Const.of(INT32, 0)] * len(value.shape))
                return self._builder.load(self._context.arrays.checked(first, "read"), target)
        return self._rules.implicit(value, target, holder)

    def _routine(self, row: str, values: list[Expr]) -> Operand:
        self._rules.common(values, f"`{row}`")
        return self._builder.compute(
            Op.MATH, *(self._rules.cast(v, FLOAT32) for v in values), detail=row
        )

    def _python(self, name: str, node: ast.Call) -> Expr:
        if name == "range":
            self._rules.fail("`range` is supported only as the subject of a for loop")
        if name == "print":
            return self._print(node)
        values = self._positional(
            node, name, max(2, len(node.args)) if name in ("min", "max") else 1
        )
        if name == "round":
            is_float = self._rules.scalar(values[0], "`round`").is_float
            return self._routine("rint", values) if is_float else values[0]
        if name != "len":
            return self._rules.apply(name, *values)
        if isinstance(subject := values[0], tuple):
            return Const.of(INT32, len(subject))
        if is_none(subject):
            raise NullAccess(self._builder, ast.unparse(node.args[0]))
        if not isinstance(subject, ArrayView):
            self._rules.fail(f"`len` needs an array, not {describe(subject)}")
        return self._builder.convert(subject.shape[0], INT32)

    def _view(self, array: Expr, target: Expr) -> ArrayView:
        if not isinstance(array, ArrayView) or len(array.shape) != 1:
            self._rules.fail(f"`view` needs a 1-D array, not {describe(array)}")
        return self._context.arrays.reinterpreted(array, self._rules.device_type(target, "`view`"))

    def _print(self, node: ast.Call) -> Expr:
        options = {"sep": " ", "end": "\n"}
        for keyword in node.keywords:
            value = self._expressions.lower(keyword.value)
            if keyword.arg not in options or not isinstance(value, CompileTimeValue):
                self._rules.fail("print takes only the keywords sep and end, as strings")
            options[str(keyword.arg)] = str(value.thing)
        text, values = message(self._rules, self._expressions.lower, node.args, **options)
        self._builder.emit(nodes.Print(self._builder.where, (), values, text))
        return NOTHING


def _maths_rows(thing: object) -> list[str]:
    """The rows that compute a function of Python's `math`: one for each of its results."""
    if isinstance(thing, MathsName):
        return [thing.name]
    name = getattr(thing, "__name__", "")
    if not inspect.isbuiltin(thing) or getattr(math, name, None) is not thing:
        return []
    return _MATHS_ROWS.get(name, [name] if name in ROUTINES else [])
