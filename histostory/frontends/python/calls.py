"""Lowers calls: casts, records, Python's own functions, device functions, and `asc`'s."""

import ast
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from histostory.errors import plural
from histostory.frontends.python import intrinsics
from histostory.frontends.python.arrays import LValue, array_view
from histostory.frontends.python.context import Context, NullAccess
from histostory.frontends.python.host import type_named
from histostory.frontends.python.messages import message
from histostory.frontends.python.scope import Scope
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

_T = TypeVar("_T")
_PYTHON_BUILTINS = abs, min, max, len, print, range, round
_FLOAT_NAMES = "inf", "-inf", "nan"
# Older Pythons lack these functions of `math`, but a kernel always has them.
NEWER_MATHS = "exp2", "cbrt", "fma"
# These functions of `math` are computed by rows of ROUTINES with other names.
_MATHS_ROWS = {
    "gamma": ["tgamma"],
    "frexp": ["mantissa", "exponent"],
    "modf": ["fraction", "trunc"],
}


@dataclass(frozen=True)
class MathsName:
    """Stands for one of NEWER_MATHS, which the running Python may lack."""

    name: str


class CallLowering:
    def __init__(
        self,
        context: Context,
        scope: Scope,
        lower: Callable[[ast.expr], Expr],
        place: Callable[[ast.expr, str], LValue],
    ) -> None:
        """`lower` lowers an argument to its value, and `place` to the element that it names."""
        self._context = context
        self._scope = scope
        self._lower = lower
        self._place = place
        self._rules = context.rules
        self._builder = context.builder
        self.discarded: ast.expr | None = None  # the expression that is a statement of its own
        self.names: dict[ast.expr, str] = {}  # the variable to which each call is assigned

    def lower(self, callee: Expr, node: ast.Call) -> Expr:
        fail = self._rules.fail
        title = ast.unparse(node.func)
        if not isinstance(callee, CompileTimeValue):
            fail(f"`{title}` is {describe(callee)} and cannot be called")
        thing = callee.thing
        if isinstance(thing, DeviceFunction):
            return self._context.call(thing, self._arguments(thing.signature, node))
        if isinstance(thing, Builtin):
            return self._intrinsic(thing, node)
        kind = type_named(thing)
        if isinstance(kind, Record):
            return self._record(kind, node)
        if kind is not None:
            (value,) = self._positional(node, title, 1)
            text = value.thing if isinstance(value, CompileTimeValue) else None
            if isinstance(text, str) and text in _FLOAT_NAMES:
                value = Const.of(FLOAT32, float(text))
            return self._rules.cast(value, kind)
        for each in _PYTHON_BUILTINS:
            if each is thing:
                return self._python_builtin(each.__name__, node)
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
        return [self._lower(arg) for arg in node.args]

    def bind(
        self, signature: inspect.Signature, node: ast.Call, lower: Callable[[ast.expr], _T]
    ) -> dict[str, _T]:
        """Returns the call's arguments by parameter name, lowered in the order written."""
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
        given = self.bind(signature, node, self._lower)
        return {
            name: given[name] if name in given else self._context.from_host(parameter.default, name)
            for name, parameter in signature.parameters.items()
        }

    def _intrinsic(self, builtin: Builtin, node: ast.Call) -> Expr:
        signature = builtin.__signature__
        call = intrinsics.PythonCall(
            context=self._context,
            function=builtin.__name__,
            node=node,
            name=self.names.get(node, builtin.__name__),
            is_used=node is not self.discarded,
            local=self._scope.local_for,
        )
        if "element" not in signature.parameters:
            return intrinsics.lower(call, *self._arguments(signature, node).values())
        # The first argument names an element, as in `atomic_add(a[i], 1)`, and is not loaded.
        given = self.bind(signature, node, lambda arg: arg)
        element, *others = (given[name] for name in signature.parameters)
        call = call._replace(name=ast.unparse(element))
        place = self._place(element, builtin.name)
        return intrinsics.lower(call, place, *map(self._lower, others))

    def _record(self, record: Record, node: ast.Call) -> Operand:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature([inspect.Parameter(f.name, kind) for f in record.fields])
        given = self._arguments(signature, node)
        parts = [
            (f.offset, self.convert_for_store(given[f.name], f.type, f"field `{f.name}`"))
            for f in record.fields
        ]
        return self._builder.pack(parts, record)

    def convert_for_store(self, value: Expr, target: Type, holder: str) -> Operand:
        """Converts a value for a store. An array field takes a tuple, or an array of its shape."""
        if isinstance(value, ArrayView) and isinstance(target, ArrayOf):
            wanted = array_view(value.pointer, target)
            if (value.element, value.shape) == (wanted.element, wanted.shape):
                arrays = self._context.arrays
                first = arrays.element(value, [Const.of(INT32, 0)] * len(value.shape))
                return self._builder.load(arrays.checked_pointer(first, "read"), target)
        return self._rules.implicit(value, target, holder)

    def _routine(self, row: str, values: list[Expr]) -> Operand:
        self._rules.common_type(values, f"`{row}`")  # refuses what arithmetic cannot take
        args = [self._rules.cast(value, FLOAT32) for value in values]
        return self._builder.compute(Op.MATH, *args, detail=row)

    def _python_builtin(self, name: str, node: ast.Call) -> Expr:
        if name == "range":
            self._rules.fail("`range` is supported only as the subject of a for loop")
        if name == "print":
            return self._print(node)
        count = max(2, len(node.args)) if name in ("min", "max") else 1
        values = self._positional(node, name, count)
        if name == "round":
            is_float = self._rules.scalar(values[0], "`round`").is_float
            return self._routine("rint", values) if is_float else values[0]
        if name != "len":
            return self._rules.apply(name, *values)
        subject = values[0]
        if isinstance(subject, tuple):
            return Const.of(INT32, len(subject))
        if is_none(subject):
            raise NullAccess(self._builder, ast.unparse(node.args[0]))
        if not isinstance(subject, ArrayView):
            self._rules.fail(f"`len` needs an array, not {describe(subject)}")
        return self._builder.convert(subject.shape[0], INT32)

    def view(self, array: Expr, node: ast.Call) -> ArrayView:
        """Lowers `array.view(type)`."""
        (target,) = self._positional(node, "view", 1)
        if not isinstance(array, ArrayView) or len(array.shape) != 1:
            self._rules.fail(f"`view` needs a 1-D array, not {describe(array)}")
        return self._context.arrays.reinterpret(array, self._rules.device_type(target, "`view`"))

    def _print(self, node: ast.Call) -> Expr:
        options = {"sep": " ", "end": "\n"}
        for keyword in node.keywords:
            value = self._lower(keyword.value)
            if keyword.arg not in options or not isinstance(value, CompileTimeValue):
                self._rules.fail("print takes only the keywords sep and end, as strings")
            options[str(keyword.arg)] = str(value.thing)
        text, values = message(self._rules, self._lower, node.args, **options)
        self._builder.emit(nodes.Print(self._builder.where, (), values, text))
        return NOTHING


def _maths_rows(thing: object) -> list[str]:
    """Returns the rows that compute a function of Python's `math`: one for each of its results."""
    if isinstance(thing, MathsName):
        return [thing.name]
    name = getattr(thing, "__name__", "")
    if not inspect.isbuiltin(thing) or getattr(math, name, None) is not thing:
        return []
    return _MATHS_ROWS.get(name, [name] if name in ROUTINES else [])
