"""The iteration limit for Scalar's loops, which turns an endless loop into a fault.

Generated code counts its iterations itself. An `aicore` kernel is plain Python, so `sys.settrace`
counts those of its `while` loops.
"""

import ast
import linecache
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import CodeType, FrameType, FunctionType
from typing import Any

from histostory.errors import Position, iteration_limit_fault

Report = Callable[[Position, int], object]
# Scalar's iterations are cheap, so the default limit is higher than in threaded code.
_DEFAULT_LIMIT = 10_000_000
_REPORT_INTERVAL = 1 << 17


class IterationLimit:
    """Limits a loop's iterations, which include those of the loops inside it."""

    def __init__(self, limit: int | None, report: Report) -> None:
        self._limit = limit or _DEFAULT_LIMIT
        self._report = report

    def check(self, iterations: int, where: Position) -> int:
        """Raises a fault above the limit. Returns the count at which to call it again."""
        if iterations > self._limit:
            raise iteration_limit_fault(self._limit, where, [])
        return min(self.report(iterations, where), self._limit + 1)

    def report(self, iterations: int, where: Position) -> int:
        """Only reports progress, for a loop that is sure to end. Returns when to call again."""
        if iterations > 1:
            self._report(where, iterations)
        return iterations + min(_REPORT_INTERVAL, self._limit)


def _while_loops(code: CodeType) -> list[range]:
    """Returns each loop's lines, outermost first. Code without source is taken to have none."""
    lines = {line for _, _, line in code.co_lines()}
    if not any("while" in linecache.getline(code.co_filename, line or 0) for line in lines):
        return []
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    except SyntaxError:
        return []
    in_file = (each for each in ast.walk(tree) if isinstance(each, ast.While))
    loops = (each for each in in_file if each.lineno in lines)
    return [range(each.lineno, (each.end_lineno or each.lineno) + 1) for each in loops]


def _collect_loops(function: FunctionType, loops_by_code: dict[CodeType, list[range]]) -> None:
    """Adds a function's loops, and those of the global and captured functions that it names."""
    codes = [function.__code__]
    named = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the cell is empty
            named.append(cell.cell_contents)
    for code in codes:  # the list grows by the code nested in each
        loops_by_code[code] = _while_loops(code)
        codes += (each for each in code.co_consts if isinstance(each, CodeType))
        named += map(function.__globals__.get, code.co_names)
    for each in named:
        if isinstance(each, FunctionType) and each.__code__ not in loops_by_code:
            if not (each.__module__ or "").startswith(("histostory.", "numpy")):
                _collect_loops(each, loops_by_code)


def loops_in(function: Callable[..., Any]) -> dict[CodeType, list[range]]:
    """Returns the `while` loops that a kernel may run, by the code that they are in."""
    loops_by_code: dict[CodeType, list[range]] = {}
    if isinstance(function, FunctionType):
        _collect_loops(function, loops_by_code)
    return {code: loops for code, loops in loops_by_code.items() if loops}


class _LoopTracer:
    """Counts one frame's iterations: the backward jumps within an outermost `while`."""

    def __init__(self, file: str, loops: list[range], iteration_limit: IterationLimit) -> None:
        self._file = file
        self._iteration_limit = iteration_limit
        self._outermost = {line: loop for loop in reversed(loops) for line in loop}
        self._loop: range | None = None
        self._last_offset = self._iterations = self._next_check = 0

    def __call__(self, frame: FrameType, event: str, arg: object) -> "_LoopTracer":
        offset = frame.f_lasti
        loop = self._outermost.get(frame.f_lineno)
        if loop is not self._loop:
            self._loop = loop
            self._iterations = 0
            self._next_check = 1
        elif loop and offset <= self._last_offset:
            self._iterations += 1
            if self._iterations >= self._next_check:
                where = Position.at(self._file, loop.start)
                self._next_check = self._iteration_limit.check(self._iterations, where)
        self._last_offset = offset
        return self


@contextmanager
def limit_while_loops(
    loops: dict[CodeType, list[range]], iteration_limit: IterationLimit
) -> Iterator[None]:
    """Applies the limit to these loops. Tracing is slow, so it stays off if there are none."""

    def on_call(frame: FrameType, event: str, arg: object) -> Any:
        code = frame.f_code
        if code not in loops:
            return None
        return _LoopTracer(code.co_filename, loops[code], iteration_limit)

    before = sys.gettrace()
    if loops:
        sys.settrace(on_call)
    try:
        yield
    finally:
        if loops:
            sys.settrace(before)


@contextmanager
def trace_file_lines(file: str, on_line: Callable[[FrameType], None]) -> Iterator[None]:
    """Calls `on_line` for each line of a file that Python runs, beside any existing tracer."""
    before = sys.gettrace()

    def on_call(frame: FrameType, event: Any, arg: object) -> Any:
        other = before(frame, event, arg) if before else None
        if frame.f_code.co_filename != file:
            return other

        def on_event(frame: FrameType, event: Any, arg: object) -> Any:
            if event == "line":
                on_line(frame)
            if other:
                other(frame, event, arg)
            return on_event

        return on_event

    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(before)
