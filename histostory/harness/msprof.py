"""Reads the output folder of `msprof op`, and turns its figures into a profile's."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from histostory.errors import InputError
from histostory.files import os_errors, read_text

_BASICS = "OpBasicInfo"
_DURATION = "Task Duration(us)"
_MISSING = "", "NA", "N/A"
_PIPES = "vec", "scalar", "mte2", "mte3"
# Our keys, with its columns. Its files have a row for each block.
_MEANS = {
    "task_duration_us": _DURATION,
    "aiv_time_us": "aiv_time(us)",
    **{f"aiv_{pipe}_time_us": f"aiv_{pipe}_time(us)" for pipe in _PIPES},
    **{f"aiv_{pipe}_ratio": f"aiv_{pipe}_ratio" for pipe in _PIPES},
    "blocks": "Block Dim",
    "clock_mhz": "Current Freq",
}
_CYCLES = "aiv_total_cycles"
_HITS = "aiv_read_hit_rate(%)"
_BLOCK = "block_id"
_READS = [
    f"aiv_read_{side}_{outcome}"
    for side in ("close", "far")
    for outcome in ("hit", "miss", "victim")
]
_COLUMNS = {*_MEANS.values(), _CYCLES, _HITS, *_READS}


class Measured(NamedTuple):
    """One launch."""

    name: str
    figures: dict[str, float]


def read_msprof(folder: Path) -> list[Measured]:
    with os_errors(folder, "read"):
        if not folder.is_dir():
            raise InputError(
                f"{folder} is no folder; --measured takes an OPPROF folder of msprof op"
            )
        found = sorted(folder.rglob(f"{_BASICS}*.csv"), key=_in_number_order)
    if not found:
        raise InputError(f"there is no {_BASICS}.csv in {folder}: is it the output of msprof op?")
    runs = sorted({part for path in found for part in path.parts if part.startswith("OPPROF_")})
    if len(runs) > 1:
        raise InputError(f"{folder} holds several runs, so name one: {', '.join(runs)}")
    return list(map(_launch, found))


def _in_number_order(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))


def _launch(basics: Path) -> Measured:
    columns: dict[str, list[float]] = {}
    # Several files have the blocks' times, and the first that has a column counts.
    for path in basics, *sorted(set(basics.parent.glob("*.csv")) - {basics}):
        rows = _rows(path)
        for column in _COLUMNS - set(columns):
            if numbers := _numbers(path, rows, column):
                columns[column] = numbers
        if path is basics and len(columns.get(_DURATION, ())) > 1:
            raise InputError(f"{path} has several rows, and msprof writes one for a launch")
        if path is basics and not any(columns.get(_DURATION, ())):
            raise InputError(f"{path} has no number under `{_DURATION}`")
    figures = {key: fmean(columns[column]) for key, column in _MEANS.items() if column in columns}
    if _CYCLES in columns:
        figures[_CYCLES] = round(sum(columns[_CYCLES]))
    reads = {column: sum(columns.get(column, ())) for column in _READS}
    if total := sum(reads.values()):  # a block that reads nothing has a rate of 0, and no weight
        figures["l2_hit_rate"] = sum(n for key, n in reads.items() if key.endswith("hit")) / total
    elif _HITS in columns:
        figures["l2_hit_rate"] = fmean(columns[_HITS]) / 100
    return Measured(_rows(basics)[0].get("Op Name", ""), figures)


def _rows(path: Path) -> list[dict[str, str]]:
    """Those below the first line that names a column of ours. Any other file has none."""
    text = read_text(path, "gb18030")
    for delimiter in ",;\t":
        try:
            reader = csv.reader(io.StringIO(text), delimiter=delimiter)
            lines = [[cell.strip() for cell in row] for row in reader]
        except csv.Error as error:
            raise InputError(f"{path} is no CSV file: {error}") from None
        for number, header in enumerate(lines):
            if _COLUMNS.intersection(header):
                rows = (_by_column(path, header, e, delimiter) for e in lines[number + 1 :])
                # A spreadsheet's user may have added a total, which has no block's number.
                return [
                    row
                    for row in rows
                    if row.get(_BLOCK, "0")[:1].isdecimal() and any(row.values())
                ]
    if named := [each for each in sorted(_COLUMNS) if each.lower() in text.lower()]:
        raise InputError(
            f"{path} has no column that is exactly `{named[0]}`; save it as msprof did"
        )
    return []


def _by_column(path: Path, header: list[str], cells: list[str], delimiter: str) -> dict[str, str]:
    if any(cells[len(header) :]):
        raise InputError(f"{path} has a row with more cells than its header: {cells[0]!r}…")
    if delimiter == ";":  # as spreadsheets save it where the decimal mark is a comma
        cells = [re.sub(r"^(\d+),(\d+(E[-+]?\d+)?)$", r"\1.\2", each) for each in cells]
    return dict(zip(header, cells))


def _numbers(path: Path, rows: list[dict[str, str]], column: str) -> list[float]:
    numbers = []
    for number, row in enumerate(rows, 1):
        if (text := row.get(column, "")).upper() not in _MISSING:
            try:
                numbers.append(float(text))
            except ValueError:
                numbers.append(math.nan)
            if not 0 <= numbers[-1] < 1e30:
                raise InputError(
                    f"{path}: row {number} has {text!r} under `{column}`, not a number"
                )
    return numbers


def matched(names: Sequence[str], measured: Sequence[Measured]) -> list[Measured]:
    """For the launches of these kernels, in order. msprof's names are mangled."""
    if len(names) == len(measured) == 1:
        return list(measured)
    seen = Counter[str]()
    found = []
    for name in names:
        whole = re.compile(rf"^{re.escape(name)}($|[(<]|_\d|_mix)|{len(name)}{re.escape(name)}")
        own = [each for each in measured if whole.search(each.name)]
        own = own or [each for each in measured if name in each.name]
        if len(own) <= seen[name]:
            there = ", ".join(
                f"{n} × {key}" for key, n in Counter(m.name for m in measured).items()
            )
            raise InputError(
                f"msprof did not measure launch {seen[name] + 1} of `{name}`, only {there}"
            )
        found.append(own[seen[name]])
        seen[name] += 1
    return found
