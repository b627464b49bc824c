"""The variables of the thread at fault, from a second run with a probe at its line."""

import re
import traceback
from collections.abc import Callable
from typing import Any

from histostory.checks.inspecting import Inspector, Selection, python_variables
from histostory.errors import KernelError
from histostory.ir.probes import Stops

# By file and line, so that a kernel which faults there again is not compiled again.
ProbedPrograms = dict[tuple[str, int], dict[Any, Any]]

_INDEX = r"(\d+|\([\d, ]+\))"
_WHO = re.compile(rf"\b(?:in|by) block {_INDEX}(?:, thread {_INDEX})?")
# A second run of a hang would take as long again, and the others are not one thread's.
_WITHOUT_VARIABLES = "compile", "launch", "hang", "result"


def variables_at(
    fault: KernelError, run: Callable[[Inspector], KernelError | None], kept: ProbedPrograms
) -> dict[str, Any]:
    """`run` repeats the launch, and returns its fault."""
    where = fault.where
    named = _WHO.search("\n".join(fault.notes))
    if fault.kind in _WITHOUT_VARIABLES or where is None or named is None:
        return {}
    stops = Stops(lambda each: each[:2] == where[:2], at_every_entry=True)
    inspector = Inspector(stops, [Selection(*map(_index, named.groups()))], None)
    inspector.programs = kept.setdefault((where.file, where.line), {})
    again = run(inspector)
    # A fault that is found when the launch is over, as a race of copies is, tells no moment.
    is_the_same = again is not None and (again.kind, again.where) == (fault.kind, where)
    if not is_the_same or fault.is_found_afterwards or not inspector.rows:
        return {}
    found: dict[str, Any] = inspector.rows[-1]["variables"]
    return found


def _index(text: str | None) -> int | tuple[int, ...] | None:
    numbers = tuple(map(int, re.findall(r"\d+", text or "")))
    return numbers[0] if len(numbers) == 1 else numbers or None


def variables_in_python(fault: KernelError, raised: BaseException) -> dict[str, Any]:
    """Of an `aicore` kernel, whose frame is still there."""
    frames = traceback.walk_tb(raised.__traceback__)
    own = [frame for frame, _ in frames if frame.f_code.co_filename == fault.file]
    return python_variables(own[-1].f_locals) if own else {}
