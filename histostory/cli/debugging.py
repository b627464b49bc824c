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
_SHOWN_ITEMS = 8  # of a list, in a table


class Questions(NamedTuple):
    watch: Sequence[str]
    at: Sequence[str]
    where: Sequence[str]
    limit: int


def _element(text: str) -> WatchedElement:
    if not (found := re.fullmatch(rf"\s*([^\[\]\s]+)((?:{_INDICES})+)\s*", text)):
        raise click.BadParameter(f"{text!r} is no element such as 'y[3,0]'", param_hint="--watch")
    return WatchedElement(found[1], tuple(int(each[:18]) for each in re.findall(r"\d+", found[2])))


def _who(text: str) -> Selection:
    if not re.fullmatch(r"\s*\d{1,9}\s*(,\s*\d{1,9}\s*)?", text):
        raise click.BadParameter(f"{text!r} is not BLOCK or BLOCK,THREAD", param_hint="--where")
    return Selection(*map(int, text.split(",")))


class _Lines:
    """The lines that are asked for. A bare number is in any of the user's files."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._wanted: dict[tuple[str, int], bool] = {}  # and whether it has code
        self._with_code: dict[str, set[int]] = defaultdict(set)
        for text in texts:
            file, _, line = text.rpartition(":")
            if not line.strip().isdecimal() or len(line) > 9:
                raise click.BadParameter(f"{text!r} is not LINE or FILE:LINE", param_hint="--at")
            self._wanted[file, int(line)] = False

    def wants(self, where: Position) -> bool:
        self._with_code[where.file].add(where.line)
        found = [key for key in self._wanted if key[1] == where.line and _is_file(key[0], where)]
        self._wanted |= dict.fromkeys(found, True)
        return bool(found)

    def require_code(self) -> None:
        for (file, line), has_code in self._wanted.items():
            if not has_code:
                listed = (
                    f"{os.path.basename(f)}: {_ranges(own)}" for f, own in self._with_code.items()
                )
                asked = f"{file}:{line}" if file else f"line {line}"
                known = "\n  ".join(listed) or "none"
                raise InputError(
                    f"no kernel that ran has code at {asked}. These lines do:\n  {known}"
                )


def _is_file(given: str, where: Position) -> bool:
    is_its_end = where.file.endswith(os.sep + os.path.normpath(given))
    return not given or is_its_end or os.path.abspath(given) == where.file


def _ranges(lines: set[int]) -> str:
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
    elements = list(dict.fromkeys(map(_element, questions.watch)))
    lines = _Lines(questions.at)
    whom = list(map(_who, questions.where)) or [Selection()]
    watch = WriteWatch(elements, whom, questions.limit) if elements else None
    inspector = Inspector(Stops(lines.wants), whom, questions.limit) if questions.at else None
    target = None if script else session.target(case, file)
    with supervised(debugger=watch, inspector=inspector):
        if target:
            row, _ = session.check(target, _problem(target, size))
            faults = [row.fault] if row.error else []
            profiles = list(row.profile.launches) if row.profile else []
        else:
            assert script
            profiles, _, faults = run_program(session, [script[0]], script[1])
    if profiles or not faults:  # a fault may have come before what was asked about
        lines.require_code()
        _require_threads(whom, profiles)
        if watch:
            _require_elements(elements, watch)
    writes = watch.rows if watch else []
    stops = inspector.rows if inspector else []
    document = [*(_writes(watch) if watch else []), *(_stops(inspector) if inspector else [])]
    if watch and watch.last_rows and not inspector:
        document.append(_next_question(watch.last_rows[-1]))
    publish(session.options.format, document, [_finite(each) for each in (*writes, *stops)])
    is_cut = (watch and watch.count > len(writes)) or (inspector and inspector.is_cut_short)
    if is_cut and session.options.format in ("json", "csv"):
        warn(f"Note: there are more than {questions.limit:,} rows. Raise --limit, or add --where.")
    for fault in faults:
        warn(f"\n{fault}")
    return not faults


def _problem(target: Target, size: str | None) -> Problem:
    named = {each.name.removeprefix("size ").replace(" ", ""): each for each in target.problems}
    if size is not None and size.replace(" ", "") not in named:
        names = "; ".join(each.name for each in target.problems)
        raise InputError(f"{target.name} has no size {size}. It has: {names}")
    return target.problem if size is None else named[size.replace(" ", "")]


def _require_threads(whom: Sequence[Selection], profiles: Sequence[Profile]) -> None:
    shapes = [each.analysis.work.geometry for each in profiles]
    for block, thread in whom if shapes else ():
        for noun, number, count in (
            ("block", block, max(each.blocks for each in shapes)),
            ("thread", thread, max(each.threads for each in shapes)),
        ):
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


def _finite(value: Any) -> Any:
    """JSON has no infinity and no NaN, so those become words."""
    if isinstance(value, dict):
        return {name: _finite(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {_text(each)}" for name, each in value.items()) + "}"
    if isinstance(value, list):
        more = [f"… {len(value):,} in all"] * (len(value) > _SHOWN_ITEMS)
        return "[" + ", ".join([*map(_text, value[:_SHOWN_ITEMS]), *more]) + "]"
    return "?" if value is None else str(value)


def _who_and_where(row: dict[str, Any]) -> list[Cell]:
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
    """None stands for those between."""
    yield from first[:LAST_ROWS]
    shown = min(len(first), LAST_ROWS)
    ending = list(last)[-min(count - shown, LAST_ROWS) :] if count > shown else []
    if count > shown + len(ending):
        yield None
    yield from ending


def _writes(watch: WriteWatch) -> Document:
    headers = "Launch", "Block", "Thread", "<Line", "<Element", "<Operation", "Old", "New"
    lines = [
        [
            *_who_and_where(row),
            row["element"],
            row["operation"],
            _text(row["old"]),
            _text(row["new"]),
        ]
        if row
        else ["…"] * len(headers)
        for row in _first_and_last(watch.rows, watch.last_rows, watch.count)
    ]
    return [*[Table(headers, lines)] * bool(lines), Line(f"{plural(watch.count, 'write')}.")]


def _stops(inspector: Inspector) -> Document:
    rows = inspector.rows
    headers = ("Launch", "Block", "Thread", "<Line", "<Variables")
    shown = list(_first_and_last(rows, rows, len(rows)))
    first, *others = [_assignments(row) for row in shown if row] or [[]]
    same = [each for each in first if others and all(each in other for other in others)]
    lines = [
        [*_who_and_where(row), ", ".join(each for each in _assignments(row) if each not in same)]
        if row
        else ["…"] * len(headers)
        for row in shown
    ]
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


def _assignments(row: dict[str, Any]) -> list[str]:
    return [f"{name} = {_text(value)}" for name, value in row["variables"].items()]


def _next_question(write: dict[str, Any]) -> Line:
    who = ",".join(str(write[key]) for key in ("block", "thread") if write[key] is not None)
    place = f"{Path(write['file']).name}:{write['line']}"
    return Line(f"For the variables of the last one: --at {shlex.quote(place)} --where {who}")
