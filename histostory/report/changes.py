"""What `compare --baseline` says has moved."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from histostory.errors import Position, plural
from histostory.report.document import ABSENT, Cell, Code, Document, Line, Table, micros, percent
from histostory.report.rows import Row

_MOST_LISTED = 6
_LONGEST_SOURCE = 100


class Move(NamedTuple):
    """Of a kernel, over all its launches."""

    name: str
    launches: Sequence[int]  # those that moved, from 1
    before_us: float
    after_us: float
    reason: str  # empty if only its lines can tell


class Change(NamedTuple):
    """Of a line."""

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


class Changes(NamedTuple):
    """Of a row. The largest come first."""

    kernels: Sequence[Move] = ()
    lines: Sequence[Change] = ()
    edits: Sequence[Position] = ()


def has_gained(row: Row, tolerance_percent: float) -> bool:
    change = row.extras["change_percent"]
    return row.passed and change is not None and change < -tolerance_percent - 1e-7


def against_baseline(
    rows: Sequence[Row], changes: Mapping[str, Changes], tolerance_percent: float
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
        if (own := changes[row.name]).kernels:
            document += [Line(f"What moved in {row.name}", "bold"), *_explained(own)]
    return document


def _verdict(row: Row, tolerance_percent: float) -> str:
    if not row.passed:
        return "FAILED"
    if row.extras["baseline_us"] is None:
        return "new"
    if row.extras["regressed"]:
        return "regressed"
    return "faster" if has_gained(row, tolerance_percent) else "within tolerance"


def _explained(changes: Changes) -> Document:
    kernels = [
        [m.name, _numbers(m.launches), micros(m.before_us), micros(m.after_us), m.reason or ABSENT]
        for m in changes.kernels
    ]
    document: Document = [Table(["<Kernel", "<Launch", "Before µs", "After µs", "<Also"], kernels)]
    headers = ["<Kernel", "<Line", "Before\nµs", "After\nµs", "<Why"]
    lines: list[list[Cell]] = [
        [c.name, _quoted(c.where), micros(c.before_us), micros(c.after_us), c.reason]
        for c in changes.lines
    ]
    first = int(len(kernels) == 1)  # which needs no naming again
    if lines:
        document.append(Table(headers[first:], [line[first:] for line in lines]))
    if changes.edits:
        edits: list[list[Cell]] = [[_quoted(each)] for each in changes.edits[:_MOST_LISTED]]
        if more := len(changes.edits[_MOST_LISTED:]):
            edits.append([f"and {plural(more, 'other line')}"])
        document.append(Table(["<Edited since the baseline"], edits))
    return document


def _numbers(launches: Sequence[int]) -> str:
    return ", ".join(map(str, launches[:_MOST_LISTED])) + ", …" * (len(launches) > _MOST_LISTED)


def _quoted(where: Position) -> Code:
    text = " ".join(where.text.split())
    short = text if len(text) <= _LONGEST_SOURCE else text[: _LONGEST_SOURCE - 1] + "…"
    return Code(f"{where.place}: {short}")
