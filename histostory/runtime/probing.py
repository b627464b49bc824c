"""The variables of the thread at fault, from a second run with a probe at its line."""

import re
import traceback
from collections.abc import Callable
from typing import Any

from histostory.checks.inspecting import Inspector, Selection, python_variables
from histostory.errors import KernelError
from histostory.ir.probes import Stops

# The kernels with probes are cached by file and line, so a repeated fault compiles nothing.
ProbedPrograms = dict[tuple[str, int], dict[Any, Any]]

_INDEX = r"(\d+|\([\d, ]+\))"
_BLOCK_AND_THREAD = re.compile(rf"\b(?:in|by) block {_INDEX}(?:, thread {_INDEX})?")
# A second run of a hang would take as long again, and the other kinds belong to no one thread.
_WITHOUT_VARIABLES = "compile", "launch", "hang", "result"


def variables_at(
    fault: KernelError, run: Callable[[Inspector], KernelError | None], cache: ProbedPrograms
) -> dict[str, Any]:
    """Returns the variables of the thread that the fault's notes name, or {} if they are unknown.

    `run` repeats the launch under an inspector, and returns its fault.
    """
    where = fault.where
    named = _BLOCK_AND_THREAD.search("\n".join(fault.notes))
    if fault.kind in _WITHOUT_VARIABLES or where is None or named is None:
        return {}
    stops = Stops(lambda each: each[:2] == where[:2], at_every_entry=True)  # file and line
    block, thread = map(_parse_index, named.groups())
    inspector = Inspector(stops, [Selection(block, thread)], None)
    inspector.programs = cache.setdefault((where.file, where.line), {})
    again = run(inspector)
    is_the_same = again is not None and (again.kind, again.where) == (fault.kind, where)
    # If the fault is found only after the launch, the last row is not from the moment of it.
    if not is_the_same or fault.is_found_afterwards or not inspector.rows:
        return {}
    variables: dict[str, Any] = inspector.rows[-1]["variables"]
    return variables


def _parse_index(text: str | None) -> int | tuple[int, ...] | None:
    numbers = tuple(map(int, re.findall(r"\d+", text or "")))
    return numbers[0] if len(numbers) == 1 else numbers or None


def variables_in_python(fault: KernelError, raised: BaseException) -> dict[str, Any]:
    """Returns an `aicore` kernel's variables. The traceback holds its frame, so nothing reruns."""
    frames = traceback.walk_tb(raised.__traceback__)
    in_file = [frame for frame, _ in frames if frame.f_code.co_filename == fault.file]
    return python_variables(in_file[-1].f_locals) if in_file else {}
