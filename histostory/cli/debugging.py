"""`debug`: runs a target or a program once, and answers questions about what its threads did."""

import math
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click

from histostory.checks.inspecting import Inspector, Selection
from histostory.checks.watching import LAST_ROWS, WatchedElement, WriteWatch
from histostory.cli.programs import run_program
from histostory.cli.session import Session, publish, warn
from histostory.errors import InputError, Position, plural, suggestion
from histostory.harness.target import Problem, Target
from histostory.ir.probes import Stops
from histostory.report.document import Cell, Document, Line, Table
from histostory.runtime.hooks import supervised
from histostory.timing.profile import Profile

_INDICES = r"\[\s*\d+(?:\s*,\s*\d+)*\s*\]"
_INDEX_DIGITS = 18  # a longer index is cut, so that it fits an int64
_SHOWN_ITEMS = 8  # of a list, in a table


class Questions(NamedTuple):
    """The options of `debug` that say what to show, as they were typed."""

    watch: Sequence[str]
    at: Sequence[str]
    where: Sequence[str]
    limit: int


def _parse_element(text: str) -> WatchedElement:
    match = re.fullmatch(rf"\s*([^\[\]\s]+)((?:{_INDICES})+)\s*", text)
    if not match:
        raise click.BadParameter(f"{text!r} is no element such as 'y[3,0]'", param_hint="--watch")
    array, indices = match.groups()
    numbers = re.findall(r"\d+", indices)
    return WatchedElement(array, tuple(int(each[:_INDEX_DIGITS]) for each in numbers))


def _parse_selection(text: str) -> Selection:
    if not re.fullmatch(r"\s*\d{1,9}\s*(,\s*\d{1,9}\s*)?", text):
        raise click.BadParameter(f"{text!r} is not BLOCK or BLOCK,THREAD", param_hint="--where")
    return Selection(*map(int, text.split(",")))


class _RequestedLines:
    """The lines of --at. A number without a file matches that line in any of the user's files."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._wanted: dict[tuple[str, int], bool] = {}  # whether each (file, line) has code
        self._with_code: dict[str, set[int]] = defaultdict(set)
        for text in texts:
            file, _, line = text.rpartition(":")
            if not line.strip().isdecimal() or len(line) > 9:
                raise click.BadParameter(f"{text!r} is not LINE or FILE:LINE", param_hint="--at")
            self._wanted[file, int(line)] = False

    def wants(self, where: Position) -> bool:
        """Returns whether to stop at a line, and records that the line has code."""
        self._with_code[where.file].add(where.line)
        is_wanted = False
        for file, line in self._wanted:
            if line == where.line and _is_file(file, where):
                self._wanted[file, line] = True
                is_wanted = True
        return is_wanted

    def require_code(self) -> None:
        for (file, line), has_code in self._wanted.items():
            if not has_code:
                listed = (
                    f"{os.path.basename(path)}: {_format_ranges(lines)}"
                    for path, lines in self._with_code.items()
                )
                asked = f"{file}:{line}" if file else f"line {line}"
                known = "\n  ".join(listed) or "none"
                raise InputError(
                    f"no kernel that ran has code at {asked}. These lines do:\n  {known}"
                )


def _is_file(given: str, where: Position) -> bool:
    is_suffix = where.file.endswith(os.sep + os.path.normpath(given))
    return not given or is_suffix or os.path.abspath(given) == where.file


def _format_ranges(lines: set[int]) -> str:
    firsts = sorted(each for each in lines if each - 1 not in lines)
    lasts = sorted(each for each in lines if each + 1 not in lines)
    return ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(firsts, lasts))


def debug(
    session: Session,
    questions: Questions,
    case: int | None,
    file: Path | None,
    size: str | None,
    script: tuple[Path, Sequence[str]] | None,
) -> bool:
    if not questions.watch and not questions.at:
        raise click.UsageError("ask something: --watch 'y[3]', or --at LINE")
    elements = list(dict.fromkeys(map(_parse_element, questions.watch)))
    lines = _RequestedLines(questions.at)
    selections = list(map(_parse_selection, questions.where)) or [Selection()]
    watch = WriteWatch(elements, selections, questions.limit) if elements else None
    inspector = Inspector(Stops(lines.wants), selections, questions.limit) if questions.at else None
    target = None if script else session.target(case, file)
    with supervised(debugger=watch, inspector=inspector):
        if target:
            row, _ = session.check(target, _choose_problem(target, size))
            faults = [row.fault] if row.error else []
            profiles = list(row.profile.launches) if row.profile else []
        else:
            assert script
            path, arguments = script
            profiles, _, faults = run_program(session, [path], arguments)
    if profiles or not faults:  # a fault may stop the run before the requested lines
        lines.require_code()
        _require_threads(selections, profiles)
        if watch:
            _require_elements(elements, watch)
    writes = watch.rows if watch else []
    stops = inspector.rows if inspector else []
    document: Document = []
    if watch:
        document += _writes_table(watch)
    if inspector:
        document += _stops_table(inspector)
    elif watch and watch.last_rows:
        document.append(_next_question(watch.last_rows[-1]))
    publish(session.options.format, document, [_json_safe(each) for each in (*writes, *stops)])
    is_cut = (watch and watch.count > len(writes)) or (inspector and inspector.is_cut_short)
    if is_cut and session.options.format in ("json", "csv"):
        warn(f"Note: there are more than {questions.limit:,} rows. Raise --limit, or add --where.")
    for fault in faults:
        warn(f"\n{fault}")
    return not faults


def _choose_problem(target: Target, size: str | None) -> Problem:
    if size is None:
        return target.problem
    by_size = {each.name.removeprefix("size ").replace(" ", ""): each for each in target.problems}
    key = size.replace(" ", "")
    if key not in by_size:
        names = "; ".join(each.name for each in target.problems)
        raise InputError(f"{target.name} has no size {size}. It has: {names}")
    return by_size[key]


def _require_threads(selections: Sequence[Selection], profiles: Sequence[Profile]) -> None:
    shapes = [each.analysis.work.geometry for each in profiles]
    if not shapes:
        return
    blocks = max(each.blocks for each in shapes)
    threads = max(each.threads for each in shapes)
    for block, thread in selections:
        for noun, number, count in ("block", block, blocks), ("thread", thread, threads):
            if isinstance(number, int) and number >= count:
                raise InputError(f"there is no {noun} {number}: they go from 0 to {count - 1}")


def _require_elements(elements: Sequence[WatchedElement], watch: WriteWatch) -> None:
    for each in elements:
        if each in watch.found:
            continue
        if shape := watch.shapes.get(each.array):
            raise InputError(f"there is no {each}: `{each.array}` has the shape {shape}")
        known = ", ".join(f"{name}{list(shape)}" for name, shape in watch.shapes.items())
        hint = suggestion(each.array, watch.shapes)
        raise InputError(
            f"there is no array `{each.array}`{hint}\n  The arrays are: {known or 'none'}"
        )


def _json_safe(value: Any) -> Any:
    """JSON has no infinity and no NaN, so those become words."""
    if isinstance(value, dict):
        return {name: _json_safe(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_json_safe, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        fields = (f"{name}: {_format_value(each)}" for name, each in value.items())
        return "{" + ", ".join(fields) + "}"
    if isinstance(value, list):
        items = list(map(_format_value, value[:_SHOWN_ITEMS]))
        if len(value) > _SHOWN_ITEMS:
            items.append(f"… {len(value):,} in all")
        return "[" + ", ".join(items) + "]"
    return "?" if value is None else str(value)


def _location_cells(row: dict[str, Any]) -> list[Cell]:
    thread = "-" if row["thread"] is None else str(row["thread"])
    return [
        str(row["launch"]),
        str(row["block"]),
        thread,
        f"{Path(row['file']).name}:{row['line']}",
    ]


def _first_and_last(
    first: Sequence[dict[str, Any]], last: Sequence[dict[str, Any]], count: int
) -> Iterator[dict[str, Any] | None]:
    """Yields the first and the last few of `count` rows, with a None in place of any between."""
    yield from first[:LAST_ROWS]
    shown = min(len(first), LAST_ROWS)
    ending = list(last)[-min(count - shown, LAST_ROWS) :] if count > shown else []
    if count > shown + len(ending):
        yield None
    yield from ending


def _writes_table(watch: WriteWatch) -> Document:
    headers = "Launch", "Block", "Thread", "<Line", "<Element", "<Operation", "Old", "New"
    lines: list[list[Cell]] = []
    for row in _first_and_last(watch.rows, watch.last_rows, watch.count):
        if row:
            values = _format_value(row["old"]), _format_value(row["new"])
            lines.append([*_location_cells(row), row["element"], row["operation"], *values])
        else:
            lines.append(["…"] * len(headers))
    document: Document = [Table(headers, lines)] if lines else []
    return [*document, Line(f"{plural(watch.count, 'write')}.")]


def _stops_table(inspector: Inspector) -> Document:
    """A variable that has the same value in every shown row is listed once, below the table."""
    rows = inspector.rows
    headers = ("Launch", "Block", "Thread", "<Line", "<Variables")
    shown = list(_first_and_last(rows, rows, len(rows)))
    same = _common_items([_assignments(row) for row in shown if row])
    lines: list[list[Cell]] = []
    for row in shown:
        if row:
            varying = [each for each in _assignments(row) if each not in same]
            lines.append([*_location_cells(row), ", ".join(varying)])
        else:
            lines.append(["…"] * len(headers))
    count = plural(len(rows), "time")
    ending = (
        f"The first {count}: add --where, or raise --limit."
        if inspector.is_cut_short
        else f"Reached {count}."
    )
    document: Document = [Table(headers, lines)] if lines else []
    if same:
        document.append(Line(f"In each of these rows: {', '.join(same)}"))
    if None in shown:
        ending += " --format csv has the rows between."
    return [*document, Line(ending)]


def _common_items(lists: Sequence[Sequence[str]]) -> list[str]:
    if len(lists) < 2:
        return []
    first, *others = lists
    return [each for each in first if all(each in other for other in others)]


def _assignments(row: dict[str, Any]) -> list[str]:
    return [f"{name} = {_format_value(value)}" for name, value in row["variables"].items()]


def _next_question(write: dict[str, Any]) -> Line:
    who = ",".join(str(write[key]) for key in ("block", "thread") if write[key] is not None)
    place = f"{Path(write['file']).name}:{write['line']}"
    return Line(f"For the variables of the last one: --at {shlex.quote(place)} --where {who}")
