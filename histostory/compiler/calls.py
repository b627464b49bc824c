"""Lowers calls: casts, records, intrinsics, atomics, UB arrays, print and device functions."""

import ast
import inspect
import math
from abc import abstractmethod
from collections.abc import Callable
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from histostory.compiler import ir
from histostory.compiler.expressions import Expressions
from histostory.compiler.intrinsics import ATOMICS, INTRINSICS, packing
from histostory.compiler.ir import Operand, Reg
from histostory.compiler.source import Builtin, Function
from histostory.compiler.types import ArrayType, Element, Record, arithmetic, element_type
from histostory.compiler.values import NOTHING, Static, Value, constant, describe

_T = TypeVar("_T")
_PYTHON: dict[object, str] = {
    **{function: function.__name__ for function in (abs, min, max, len, print, range)},
    **{getattr(math, name[5:]): name for name in INTRINSICS if name.startswith("math.")},
}
_REDUCTIONS = ("min", "max")
_SPELT_FLOATS = ("inf", "-inf", "nan")
_FULL_MASK = constant(np.uint32(0xFFFFFFFF))


class Calls(Expressions):
    # The call that is a statement of its own, and the name that an assignment gives to a call.
    discarded: ast.expr | None = None
    naming: dict[ast.expr, str]

    @abstractmethod
    def inline(self, function: Function, arguments: dict[str, Value]) -> Value: ...

    def _call(self, node: ast.Call) -> Value:
        if isinstance(node.func, ast.Attribute):
            owner = self.lower(node.func.value)
            if node.func.attr == "view" and isinstance(owner, Reg):
                return self._view(owner, *self._positional(node, "view", 1))
            callee = self.member(owner, node.func)
        else:
            callee = self.lower(node.func)
        title = ast.unparse(node.func)
        if not isinstance(callee, Static):
            self.fail(f"`{title}` is {describe(callee)} and cannot be called")
        thing = callee.thing
        if isinstance(thing, Function):
            return self._device_function(thing, node)
        if isinstance(thing, Builtin):
            return self._builtin(thing, node)
        if isinstance(kind := element_type(thing), Record):
            return self._record(kind, node)
        if kind is not None:
            (value,) = self._positional(node, title, 1)
            if isinstance(value, Static) and isinstance(text := value.thing, str):
                value = self.from_host(float(text), text) if text in _SPELT_FLOATS else value
            return self.builder.cast(value, kind)
        if inspect.isroutine(thing) or thing is range:
            if thing in _PYTHON:
                return self._python(_PYTHON[thing], node)
            if inspect.isfunction(thing):
                self.fail(f"`{title}` is a plain Python function", "mark it with @asc.function")
        if thing is np.float64:
            self.fail("the device has no float64", "use asc.float32")
        maths = ", ".join(name[5:] for name in _PYTHON.values() if name.startswith("math."))
        self.fail(
            f"`{title}` cannot be called in a kernel", f"use **, abs, min, max, or math's {maths}"
        )

    def _positional(self, node: ast.Call, title: str, count: int) -> list[Value]:
        if node.keywords or len(node.args) != count:
            self.fail(f"`{title}` takes {count} argument{'s' * (count != 1)}, without keywords")
        return [self.lower(arg) for arg in node.args]

    def _bind(
        self, signature: inspect.Signature, node: ast.Call, lower: Callable[[ast.expr], _T]
    ) -> dict[str, _T]:
        """The call's arguments by parameter name, lowered in the order written."""
        if any(keyword.arg is None for keyword in node.keywords):
            self.fail("`**` in a call is not supported in a kernel")
        args = [lower(arg) for arg in node.args]
        named = {str(keyword.arg): lower(keyword.value) for keyword in node.keywords}
        try:
            return dict(signature.bind(*args, **named).arguments)
        except TypeError as error:
            title = ast.unparse(node.func)
            usage = ", ".join(signature.parameters).replace("element", "a[i]")
            self.fail(f"wrong arguments for `{title}`: {error}", f"call it as {title}({usage})")

    def _arguments(self, signature: inspect.Signature, node: ast.Call) -> dict[str, Value]:
        given = self._bind(signature, node, self.lower)
        return {
            name: given[name] if name in given else self.from_host(parameter.default, name)
            for name, parameter in signature.parameters.items()
        }

    def _device_function(self, function: Function, node: ast.Call) -> Value:
        return self.inline(function, self._arguments(function.signature, node))

    def _record(self, record: Record, node: ast.Call) -> Operand:
        names = [name for name, _, _ in record.fields]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        given = self._arguments(
            inspect.Signature([inspect.Parameter(n, kind) for n in names]), node
        )
        values = [self.builder.implicit(given[n], t, f"field `{n}`") for n, t, _ in record.fields]
        return self.builder.compute(packing(record), values, record)

    def _python(self, name: str, node: ast.Call) -> Value:
        if name == "range":
            self.fail("`range` is supported only as the subject of a for loop")
        if name == "print":
            return self._print(node)
        if name in _REDUCTIONS:
            values = self._positional(node, name, max(2, len(node.args)))
            kind = arithmetic(*(self.builder.kind(value, f"`{name}`") for value in values))
            operands = [self.builder.cast(value, kind) for value in values]
            return reduce(lambda a, b: self.builder.apply(name, a, b), operands)
        values = self._positional(node, name, 2 if name == "math.fmod" else 1)
        if name != "len":
            return self.builder.apply(name, *values)
        if isinstance(subject := values[0], tuple):
            return self.from_host(len(subject), name)
        if not isinstance(subject, Reg) or not isinstance(subject.type, ArrayType):
            self.fail(f"`len` needs an array, not {describe(subject)}")
        return self.extent(subject, 0)

    def _builtin(self, builtin: Builtin, node: ast.Call) -> Value:
        name, builder = builtin.name, self.builder
        if name in ATOMICS:
            return self._atomic(builtin, node)
        values = list(self._arguments(builtin.__signature__, node).values())
        if name.startswith("asc.shfl") and len(node.args) == 3 and values[0] == _FULL_MASK:
            self.fail(f"unlike CUDA's, `{name}` has no mask", "delete the first argument")
        if name in INTRINSICS:
            return builder.apply(name, *values)
        if name == "asc.laneid":
            return builder.special("laneid")
        if name == "asc.ubuf":
            shape = values[0] if isinstance(values[0], tuple) and values[0] else (values[0],)
            sizes = [builder.integer(size, "a UB array's size") for size in shape]
            element = self.device_type(values[1], "asc.ubuf")
            return builder.allocate(node, self.naming.get(node, "ubuf"), sizes, element)
        if name == "asc.syncthreads":
            builder.emit(ir.Barrier(builder.where, None, ()))
        else:
            builder.emit(ir.Fence(builder.where, None, (), name == "asc.threadfence"))
        return NOTHING

    def device_type(self, value: Value, user: str) -> Element:
        kind = element_type(value.thing) if isinstance(value, Static) else None
        if kind is None:
            self.fail(f"{user} needs a device type such as asc.float32, not {describe(value)}")
        return kind

    def _view(self, array: Reg, target: Value) -> Reg:
        if not isinstance(array.type, ArrayType) or array.type.ndim != 1:
            self.fail(f"`view` needs a 1-D array, not {describe(array)}")
        kind = ArrayType(self.device_type(target, "`view`"), 1, array.type.space)
        return self.builder.derive("view", kind, array)

    def _atomic(self, builtin: Builtin, node: ast.Call) -> Value:
        op, builder, used = ATOMICS[builtin.name], self.builder, node is not self.discarded
        given = self._bind(builtin.__signature__, node, lambda arg: arg)
        target, *operands = (given[name] for name in builtin.__signature__.parameters)
        place = self.element(target, builtin.name)
        array = ir.array_type(place[0])
        kind = array.element
        if isinstance(kind, Record) or kind not in op.types:
            allowed = ", ".join(map(str, op.types))
            self.fail(f"{builtin.name} works on {allowed}; not on {kind}")
        if kind.itemsize == 8 and array.space == "UB":
            self.fail(f"UB has no 64-bit atomics, so none on {kind}", "use 32 bits, or GM")
        holder = f"`{ast.unparse(target)}`"
        values = [builder.implicit(self.lower(operand), kind, holder) for operand in operands]
        dest = Reg(kind) if used else None
        builder.emit(ir.Atomic(builder.where, dest, (*place, *values), op))
        return dest or NOTHING

    def _print(self, node: ast.Call) -> Value:
        options = {"sep": " ", "end": "\n"}
        for keyword in node.keywords:
            value = self.lower(keyword.value)
            if keyword.arg not in options or not isinstance(value, Static):
                self.fail("print takes only the keywords sep and end, as strings")
            options[str(keyword.arg)] = str(value.thing)
        text, operands = self.text(node.args, options["sep"])
        self.builder.emit(ir.Print(self.builder.where, None, operands, (*text, options["end"])))
        return NOTHING

    def text(self, nodes: list[ast.expr], sep: str = "") -> tuple[ir.Text, tuple[Operand, ...]]:
        """What print or assert says: strings, numbers and f-strings."""
        parts: list[str | tuple[str]] = []
        operands: list[Operand] = []
        for index, node in enumerate(nodes):
            parts.append(sep if index else "")
            for piece in node.values if isinstance(node, ast.JoinedStr) else [node]:
                spec = ""
                if isinstance(piece, ast.FormattedValue):
                    spec, piece = self._format_spec(piece), piece.value
                value = self.lower(piece)
                if isinstance(value, Static) and isinstance(value.thing, str):
                    parts.append(value.thing)
                    continue
                kind = self.builder.kind(value, "a message")
                try:
                    format(kind.type(0) if spec[-1:] != "c" else 0.0, spec)
                except ValueError:
                    self.fail(f"`{spec}` is no format for {describe(value)}")
                parts.append((spec,))
                operands.append(self.builder.cast(value, kind))
        return tuple(parts), tuple(operands)

    def _format_spec(self, node: ast.FormattedValue) -> str:
        pieces: list[Any] = (
            node.format_spec.values if isinstance(node.format_spec, ast.JoinedStr) else []
        )
        if not all(isinstance(piece, ast.Constant) for piece in pieces):
            self.fail("a format in an f-string must be constant")
        return "".join(piece.value for piece in pieces)
