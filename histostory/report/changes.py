"""The report of `compare --baseline`: which kernels and lines got faster or slower."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from histostory.errors import Position, plural
from histostory.report.document import ABSENT, Cell, Code, Document, Line, Table, micros, percent
from histostory.report.rows import Row

_MOST_LISTED = 6
_LONGEST_SOURCE = 100
_ROUNDING = 1e-7  # percent; a change of exactly the tolerance is within it


class KernelChange(NamedTuple):
    """The change in one kernel's time, over all its launches."""

    name: str
    launches: Sequence[int]  # those whose time changed, numbered from 1
    before_us: float
    after_us: float
    reason: str  # empty if only the changes of its lines explain it


class LineChange(NamedTuple):
    """The change in one source line's time."""

    name: str  # its kernel's
    where: Position
    before_us: float
    after_us: float
    reason: str

    @property
    def size_us(self) -> float:
        return abs(self.after_us - self.before_us)

    def as_dict(self) -> dict[str, Any]:
        place = {"name": self.name, "file": self.where.file, "line": self.where.line}
        times = {"before_us": self.before_us, "after_us": self.after_us}
        return {**place, **times, "reason": self.reason}


class RowChanges(NamedTuple):
    """All that changed in one row since the baseline. The largest changes come first."""

    kernels: Sequence[KernelChange] = ()
    lines: Sequence[LineChange] = ()
    edits: Sequence[Position] = ()


def has_gained(row: Row, tolerance_percent: float) -> bool:
    change = row.extras["change_percent"]
    return row.passed and change is not None and change < -tolerance_percent - _ROUNDING


def against_baseline(
    rows: Sequence[Row], changes: Mapping[str, RowChanges], tolerance_percent: float
) -> Document:
    lines = []
    for row in rows:
        before = row.extras["baseline_us"]
        change = row.extras["change_percent"]
        shown = percent(None if change is None else change / 100, 1, signed=True)
        verdict = _verdict(row, tolerance_percent)
        lines.append([row.name, micros(before), micros(row.time_us), shown, verdict])
    document: Document = [Table(["<Name", "Baseline µs", "Now µs", "Change", "<Verdict"], lines)]
    for row in rows:
        if changes[row.name].kernels:
            document.append(Line(f"What moved in {row.name}", "bold"))
            document += _change_tables(changes[row.name])
    return document


def _verdict(row: Row, tolerance_percent: float) -> str:
    if not row.passed:
        return "FAILED"
    if row.extras["baseline_us"] is None:
        return "new"
    if row.extras["regressed"]:
        return "regressed"
    return "faster" if has_gained(row, tolerance_percent) else "within tolerance"


def _change_tables(changes: RowChanges) -> Document:
    kernels = [
        [
            m.name,
            _list_launches(m.launches),
            micros(m.before_us),
            micros(m.after_us),
            m.reason or ABSENT,
        ]
        for m in changes.kernels
    ]
    document: Document = [Table(["<Kernel", "<Launch", "Before µs", "After µs", "<Also"], kernels)]
    headers = ["<Kernel", "<Line", "Before\nµs", "After\nµs", "<Why"]
    lines: list[list[Cell]] = [
        [c.name, _quote(c.where), micros(c.before_us), micros(c.after_us), c.reason]
        for c in changes.lines
    ]
    first = 1 if len(kernels) == 1 else 0  # a lone kernel needs no column for its name
    if lines:
        document.append(Table(headers[first:], [line[first:] for line in lines]))
    if changes.edits:
        edits: list[list[Cell]] = [[_quote(each)] for each in changes.edits[:_MOST_LISTED]]
        if more := len(changes.edits[_MOST_LISTED:]):
            edits.append([f"and {plural(more, 'other line')}"])
        document.append(Table(["<Edited since the baseline"], edits))
    return document


def _list_launches(launches: Sequence[int]) -> str:
    listed = ", ".join(map(str, launches[:_MOST_LISTED]))
    return f"{listed}, …" if len(launches) > _MOST_LISTED else listed


def _quote(where: Position) -> Code:
    text = " ".join(where.text.split())
    short = text if len(text) <= _LONGEST_SOURCE else text[: _LONGEST_SOURCE - 1] + "…"
    return Code(f"{where.place}: {short}")
