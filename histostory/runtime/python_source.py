"""A Python function as a kernel's source: its arguments give the types that it is compiled for."""

import inspect
import traceback
from collections.abc import Callable, Hashable, Mapping
from contextlib import ExitStack
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from histostory.checks.inspecting import EnoughRowsError
from histostory.chips.architecture import Architecture
from histostory.core.core import Core
from histostory.core.loops import IterationLimit, limit_while_loops, loops_in, trace_file_lines
from histostory.core.python import Global
from histostory.errors import KernelError, KernelWarning, Position
from histostory.frontends.python.functions import ArrayType, lower_kernel
from histostory.frontends.python.host import Reads, type_named, typed_number
from histostory.frontends.python.source import DeviceFunction
from histostory.frontends.python.values import CompileTimeValue
from histostory.ir.numerics import conversion
from histostory.ir.passes import optimize
from histostory.ir.probes import Stops
from histostory.ir.types import INT32, INT64, Scalar, Type
from histostory.runtime.arguments import is_array, place_in_gm, refuse
from histostory.runtime.compiled import Compiled
from histostory.runtime.probing import variables_in_python
from histostory.simt.memory import Argument, Memory
from histostory.wording import AS_WRITTEN

_MOST_VERSIONS = 16  # compiled versions of one kernel in its cache
# The kind of fault for an exception in an `aicore` kernel. The first match counts.
_FAULT_KINDS: tuple[tuple[Any, str], ...] = (
    (AssertionError, "assert"),
    (UnboundLocalError, "uninitialized"),
    (IndexError, "bounds"),
    ((ArithmeticError, ValueError), "arithmetic"),
    (BaseException, "compile"),
)


class PythonSource:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = DeviceFunction(function)
        self.name = function.__name__
        self.doc = function.__doc__
        self.declared_number_types: dict[str, str] = {}
        self.wording = AS_WRITTEN
        self.reported: set[KernelWarning] = set()
        self._versions: dict[Hashable, tuple[Compiled, Reads]] = {}
        self._stops: Stops | None = None

    def with_probes(self, stops: Stops) -> "PythonSource":
        other = copy(self)
        other._versions = {}
        other._stops = stops
        return other

    @property
    def where(self) -> Position:
        return self.function.where

    @property
    def signature(self) -> inspect.Signature:
        return self.function.signature

    def _place_arrays(self, arguments: Mapping[str, Any], memory: Memory) -> dict[str, Any]:
        """Returns the arguments with each array placed in GM. Refuses what no kernel can take."""
        values = dict(arguments)
        for name, value in arguments.items():
            if is_array(value):
                values[name] = place_in_gm(self.where, name, value, memory)
            elif not isinstance(value, int | float | np.generic | DeviceFunction | None):
                if type_named(value) is None:
                    summary = (
                        f"`{name}` is a {type(value).__name__}, not an array, a number or a type"
                    )
                    is_sequence = isinstance(value, list | tuple)
                    refuse(self.where, summary, "pass a NumPy array" if is_sequence else "")
        return values

    def prepare(
        self, arguments: Mapping[str, Any], memory: Memory, architecture: Architecture
    ) -> tuple[Compiled, dict[str, Any]]:
        types: dict[str, Type | ArrayType | CompileTimeValue] = {}
        inputs: dict[str, Any] = {}
        for name, value in self._place_arrays(arguments, memory).items():
            if isinstance(value, Argument):
                if wanted := type_named(self.function.annotation_of(name)):
                    refuse(self.where, f"`{name}` is annotated as {wanted} and is given an array")
                types[name] = ArrayType(value.element, len(value.shape))
                inputs[name] = np.int64(value.buffer.base)
                for axis, size in enumerate(value.shape):
                    inputs[f"{name}.shape[{axis}]"] = np.int64(size)
            elif isinstance(value, int | float | np.generic):
                types[name], inputs[name] = self._convert_number(name, value)
            else:
                types[name] = CompileTimeValue(value)
        return self._compile(types, architecture), inputs

    def block_code(
        self, arguments: Mapping[str, Any], memory: Memory, iteration_limit: IterationLimit
    ) -> Callable[[Core], None]:
        """Returns the function that runs one block of an `aicore` kernel, as plain Python."""
        python = self.function.python
        if inspect.isgeneratorfunction(python) or inspect.iscoroutinefunction(python):
            raise KernelError("compile", "a kernel cannot use `yield` or `async`", self.where)
        bound = self.signature.bind_partial()
        for name, value in self._place_arrays(arguments, memory).items():
            if isinstance(value, np.float64):  # NumPy would widen every float32 that it meets
                value = np.float32(value)
            bound.arguments[name] = Global(value) if isinstance(value, Argument) else value

        loops = loops_in(python)

        def run(core: Core) -> None:
            try:
                with limit_while_loops(loops, iteration_limit), ExitStack() as stack:
                    debugger = core.launch.debugger
                    if self._stops and debugger:
                        on_line = partial(debugger.python_line, core=core)
                        stack.enter_context(trace_file_lines(self.function.file, on_line))
                    python(*bound.args, **bound.kwargs)
            except KernelError as error:
                error.where = error.where or self._line_of(error)
                error.variables = variables_in_python(error, error)
                raise
            except (BrokenPipeError, EnoughRowsError):
                raise
            except (Exception, SystemExit) as error:
                kind = next(kind for classes, kind in _FAULT_KINDS if isinstance(error, classes))
                summary = f"{type(error).__name__}: {error}"
                fault = KernelError(kind, summary, self._line_of(error))
                fault.variables = variables_in_python(fault, error)
                raise fault from error

        return run

    def _line_of(self, error: BaseException) -> Position:
        """Returns the innermost line of the kernel's file in the error's traceback."""
        frames = traceback.walk_tb(error.__traceback__)
        file = self.function.file
        lines = [line for frame, line in frames if frame.f_code.co_filename == file]
        return Position.at(file, lines[-1] if lines else self.where.line)

    def _convert_number(self, name: str, value: Any) -> tuple[Type, Any]:
        """Returns an argument's type and value on the device, as its annotation asks."""
        number = typed_number(value, (INT32, INT64))
        if number is None:
            remedy = "pass np.uint64(...) for a value above int64" if isinstance(value, int) else ""
            refuse(self.where, f"`{name}` fits none of the device's types", remedy)
        kind, typed_value = number
        annotation = self.function.annotation_of(name)
        wanted = type_named(annotation)
        if not isinstance(wanted, Scalar) or not isinstance(kind, Scalar):
            return number
        if annotation is int and kind.is_integer:
            return number
        if kind.is_float and not wanted.is_float:
            refuse(self.where, f"`{name}` is annotated as {wanted} and is given the float {value}")
        if wanted.is_integer and not wanted.holds(int(value)):
            refuse(self.where, f"`{name}` = {value} does not fit {wanted}", "annotate a wider type")
        return wanted, conversion(kind, wanted, None)(typed_value)

    def _compile(
        self, types: Mapping[str, Type | ArrayType | CompileTimeValue], architecture: Architecture
    ) -> Compiled:
        """A cached version is reused only while all that it read from the host is unchanged."""
        kinds = (
            (type_named(k.thing), k.thing) if isinstance(k, CompileTimeValue) else k
            for k in types.values()
        )
        key = architecture, *kinds
        if key in self._versions:
            compiled, reads = self._versions[key]
            if reads.are_unchanged():
                return compiled
        program, reads = lower_kernel(self.function, types, self._stops)
        if len(self._versions) >= _MOST_VERSIONS:
            self._versions.clear()
        compiled = Compiled(optimize(program), architecture)
        self._versions[key] = compiled, reads
        return compiled
