"""A user's function: its source, kept as it was when defined, and the names around it."""

import ast
import builtins
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, reduce
from types import FunctionType
from typing import Any, NoReturn, TypeVar, cast

from histostory.errors import KernelError, Position
from histostory.frontends.python.host import ABSENT

_F = TypeVar("_F", bound=Callable[..., Any])
_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class DeviceFunction:
    """Python source that runs on the device."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not isinstance(function, FunctionType):
            summary = f"the decorator takes a function, not {function!r}"
            raise KernelError("compile", summary, remedy="name its options: launch_bounds=512")
        self.python: FunctionType = function
        self.name = self.__name__ = function.__name__
        self.__doc__ = function.__doc__
        self.file = function.__code__.co_filename
        try:
            self.lines, self.first_line = inspect.getsourcelines(function.__code__)
        except (OSError, SyntaxError):
            self.lines = []
            self.first_line = function.__code__.co_firstlineno

    def __call__(self, *args: object, **named: object) -> Any:
        summary = f"{self.name} is a device function: only a kernel can call it"
        raise KernelError("compile", summary, self.where)

    def position(self, line: int) -> Position:
        index = line - self.first_line
        text = self.lines[index].rstrip() if 0 <= index < len(self.lines) else ""
        return Position(self.file, line, text)

    @cached_property
    def where(self) -> Position:
        """The line of the `def`."""
        starts = (n for n, text in enumerate(self.lines) if text.lstrip().startswith("def "))
        return self.position(self.first_line + next(starts, 0))

    @cached_property
    def tree(self) -> ast.FunctionDef:
        if self.name == "<lambda>" or self.python.__code__.co_flags & _ASYNC:
            summary = "a kernel or device function must be a plain `def`, not a lambda or async"
            raise KernelError("compile", summary, self.where)
        text = "".join(self.lines)
        indented = text[:1] in (" ", "\t")
        node = None
        with suppress(SyntaxError, IndexError):
            # Dedenting would break on comments and strings that start further left.
            node = ast.parse(f"if 1:\n{text}" if indented else text).body[0]
            if isinstance(node, ast.If):
                node = node.body[0]
        # For code from exec(), Python 3.13 offers the lines of its own -c argument instead.
        if not isinstance(node, ast.FunctionDef) or node.name != self.python.__code__.co_name:
            summary = f"the source of {self.name} cannot be read"
            remedy = "save it in a file, or define it in a notebook cell"
            raise KernelError("compile", summary, self.where, remedy=remedy)
        first_parsed_line = 2 if indented else 1
        return ast.increment_lineno(node, self.first_line - first_parsed_line)

    @cached_property
    def signature(self) -> inspect.Signature:
        signature = inspect.signature(self.python, follow_wrapped=False)
        if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in signature.parameters.values()):
            raise KernelError("compile", "*args and **kwargs are not supported", self.where)
        return signature

    def annotation_of(self, name: str) -> object:
        """Returns the annotation of a parameter or of "return".

        A string is resolved, or gives None.
        """
        signature = self.signature
        parameter = signature.parameters.get(name)
        given = parameter.annotation if parameter else signature.return_annotation
        if not isinstance(given, str):
            return given
        first, *rest = given.split(".")
        return reduce(lambda a, b: getattr(a, b, None), rest, self.lookup(first))

    def lookup(self, name: str) -> object:
        """Returns the current value of an enclosing, global or built-in name, or ABSENT."""
        function = self.python
        free = function.__code__.co_freevars
        if name not in free:
            return function.__globals__.get(name, getattr(builtins, name, ABSENT))
        try:
            return (function.__closure__ or ())[free.index(name)].cell_contents
        except ValueError:  # not assigned yet
            return ABSENT

    def outer_names(self) -> list[str]:
        return [*vars(builtins), *self.python.__globals__, *self.python.__code__.co_freevars]


class Builtin:
    """A name of the language. Its Python body is only a signature for editors and the compiler."""

    def __init__(self, stub: Callable[..., Any]) -> None:
        self.name = f"{stub.__module__.rpartition('.')[2]}.{stub.__name__}"
        self.__name__ = stub.__name__
        self.__doc__ = stub.__doc__
        self.__signature__ = inspect.signature(stub)

    def __call__(self, *args: object, **named: object) -> Any:
        raise KernelError("compile", f"{self.name} works only inside an @asc.kernel")


def builtin(stub: _F) -> _F:
    """Makes a `Builtin` of a stub. Editors and type checkers still see the stub."""
    return cast(_F, Builtin(stub))


class Dim3:
    """The type of `threadIdx`, `blockIdx`, `blockDim` and `gridDim`."""

    x: int
    y: int
    z: int

    def __init__(self, name: str) -> None:
        self.name = name

    def __getattr__(self, axis: str) -> NoReturn:
        if axis in ("x", "y", "z"):
            raise KernelError("compile", f"asc.{self.name} works only inside an @asc.kernel")
        raise AttributeError(axis)


def assigned_names(*nodes: ast.AST) -> set[str]:
    return {
        inner.id
        for node in nodes
        for inner in ast.walk(node)
        if isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Store)
    }
