"""Gives up on an endless loop of Scalar's, in generated code or in an `aicore` kernel."""

import ast
import linecache
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import CodeType, FrameType, FunctionType
from typing import Any

from histostory.errors import Position, iteration_limit_fault

Report = Callable[[Position, int], object]
# Such a pass is cheap, so by default there may be more of them than in threaded code.
_DEFAULT_PASSES = 10_000_000
_PASSES_BETWEEN_REPORTS = 1 << 17


class IterationLimit:
    """Counts a loop's passes together with those of the loops inside it."""

    def __init__(self, most_passes: int | None, report: Report) -> None:
        self._most = most_passes or _DEFAULT_PASSES
        self._report = report

    def next_look(self, passes: int, where: Position) -> int:
        """Call it again when the passes have reached the number that it returns."""
        if passes > self._most:
            raise iteration_limit_fault(self._most, where, [])
        return min(self.report(passes, where), self._most + 1)

    def report(self, passes: int, where: Position) -> int:
        """The same for a loop that is sure to end."""
        if passes > 1:
            self._report(where, passes)
        return passes + min(_PASSES_BETWEEN_REPORTS, self._most)


def _while_loops(code: CodeType) -> list[range]:
    """The lines of each, outermost first. Without its source a function is taken to have none."""
    own = {line for _, _, line in code.co_lines()}
    if not any("while" in linecache.getline(code.co_filename, line or 0) for line in own):
        return []
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    except SyntaxError:
        return []
    loops = (each for each in ast.walk(tree) if isinstance(each, ast.While) and each.lineno in own)
    return [range(each.lineno, (each.end_lineno or each.lineno) + 1) for each in loops]


def _reachable(function: FunctionType, found: dict[CodeType, list[range]]) -> None:
    """Its code, and that of the functions which it names in its module or its closure."""
    codes = [function.__code__]
    named = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is empty
            named.append(cell.cell_contents)
    for code in codes:
        found[code] = _while_loops(code)
        codes += (each for each in code.co_consts if isinstance(each, CodeType))
        named += map(function.__globals__.get, code.co_names)
    for each in named:
        if isinstance(each, FunctionType) and each.__code__ not in found:
            if not (each.__module__ or "").startswith(("histostory.", "numpy")):
                _reachable(each, found)


def loops_in(function: Callable[..., Any]) -> dict[CodeType, list[range]]:
    found: dict[CodeType, list[range]] = {}
    if isinstance(function, FunctionType):
        _reachable(function, found)
    return {code: loops for code, loops in found.items() if loops}


class _Tracer:
    """For one frame. A jump back within the outermost `while` is a pass."""

    def __init__(self, file: str, loops: list[range], iteration_limit: IterationLimit) -> None:
        self._file = file
        self._iteration_limit = iteration_limit
        self._outermost = {line: loop for loop in reversed(loops) for line in loop}
        self._loop: range | None = None
        self._last = self._passes = self._next = 0

    def __call__(self, frame: FrameType, event: str, arg: object) -> "_Tracer":
        offset = frame.f_lasti
        loop = self._outermost.get(frame.f_lineno)
        if loop is not self._loop:
            self._loop = loop
            self._passes = 0
            self._next = 1
        elif loop and offset <= self._last:
            self._passes += 1
            if self._passes >= self._next:
                where = Position.at(self._file, loop.start)
                self._next = self._iteration_limit.next_look(self._passes, where)
        self._last = offset
        return self


@contextmanager
def watching(loops: dict[CodeType, list[range]], iteration_limit: IterationLimit) -> Iterator[None]:
    """Tracing is slow, so a kernel without a `while` is spared it."""

    def on_call(frame: FrameType, event: str, arg: object) -> Any:
        code = frame.f_code
        return _Tracer(code.co_filename, loops[code], iteration_limit) if code in loops else None

    before = sys.gettrace()
    if loops:
        sys.settrace(on_call)
    try:
        yield
    finally:
        if loops:
            sys.settrace(before)


@contextmanager
def traced(file: str, on_line: Callable[[FrameType], None]) -> Iterator[None]:
    """Tells of each line of a file that Python runs, and leaves a tracer that is there at work."""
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
