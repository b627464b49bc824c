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
_NUMBER_LIMIT = 1e30
_PIPES = "vec", "scalar", "mte2", "mte3"
# For each key of a profile, the column of msprof whose mean it is. A row is one block.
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
    """What msprof measured for one launch, under the keys of a profile."""

    name: str
    figures: dict[str, float]


def read_msprof(folder: Path) -> list[Measured]:
    with os_errors(folder, "read"):
        if not folder.is_dir():
            raise InputError(
                f"{folder} is no folder; --measured takes an OPPROF folder of msprof op"
            )
        paths = sorted(folder.rglob(f"{_BASICS}*.csv"), key=_natural_order)
    if not paths:
        raise InputError(f"there is no {_BASICS}.csv in {folder}: is it the output of msprof op?")
    parts = {part for path in paths for part in path.parts}
    runs = sorted(part for part in parts if part.startswith("OPPROF_"))
    if len(runs) > 1:
        raise InputError(f"{folder} holds several runs, so name one: {', '.join(runs)}")
    return list(map(_read_launch, paths))


def _natural_order(path: Path) -> str:
    """Returns a sort key under which 2 comes before 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))


def _read_launch(basics: Path) -> Measured:
    columns: dict[str, list[float]] = {}
    # Several files may have the same column, and the first of them wins.
    for path in basics, *sorted(set(basics.parent.glob("*.csv")) - {basics}):
        rows = _read_rows(path)
        for column in _COLUMNS - set(columns):
            if numbers := _column_numbers(path, rows, column):
                columns[column] = numbers
        if path is basics and len(columns.get(_DURATION, ())) > 1:
            raise InputError(f"{path} has several rows, and msprof writes one for a launch")
        if path is basics and not any(columns.get(_DURATION, ())):
            raise InputError(f"{path} has no number under `{_DURATION}`")
    figures = {key: fmean(columns[column]) for key, column in _MEANS.items() if column in columns}
    if _CYCLES in columns:
        figures[_CYCLES] = round(sum(columns[_CYCLES]))
    reads = {column: sum(columns.get(column, ())) for column in _READS}
    # Counts are better than the mean of the rates, in which a block that reads nothing has a 0.
    if total := sum(reads.values()):
        hits = sum(count for column, count in reads.items() if column.endswith("hit"))
        figures["l2_hit_rate"] = hits / total
    elif _HITS in columns:
        figures["l2_hit_rate"] = fmean(columns[_HITS]) / 100
    return Measured(_read_rows(basics)[0].get("Op Name", ""), figures)


def _read_rows(path: Path) -> list[dict[str, str]]:
    """Returns the rows below the first line that names a known column, or none without one."""
    text = read_text(path, "gb18030")
    for delimiter in ",;\t":
        try:
            reader = csv.reader(io.StringIO(text), delimiter=delimiter)
            lines = [[cell.strip() for cell in row] for row in reader]
        except csv.Error as error:
            raise InputError(f"{path} is no CSV file: {error}") from None
        for number, header in enumerate(lines):
            if _COLUMNS.intersection(header):
                rows = (_by_column(path, header, cells, delimiter) for cells in lines[number + 1 :])
                return list(filter(_is_data, rows))
    if named := [each for each in sorted(_COLUMNS) if each.lower() in text.lower()]:
        raise InputError(
            f"{path} has no column that is exactly `{named[0]}`; save it as msprof did"
        )
    return []


def _is_data(row: dict[str, str]) -> bool:
    """A total that someone added in a spreadsheet has no block number, and is no data."""
    return row.get(_BLOCK, "0")[:1].isdecimal() and any(row.values())


def _by_column(path: Path, header: list[str], cells: list[str], delimiter: str) -> dict[str, str]:
    if any(cells[len(header) :]):
        raise InputError(f"{path} has a row with more cells than its header: {cells[0]!r}…")
    if delimiter == ";":  # as spreadsheets save it where the decimal mark is a comma
        cells = [re.sub(r"^(\d+),(\d+(E[-+]?\d+)?)$", r"\1.\2", each) for each in cells]
    return dict(zip(header, cells))


def _column_numbers(path: Path, rows: list[dict[str, str]], column: str) -> list[float]:
    numbers = []
    for number, row in enumerate(rows, 1):
        text = row.get(column, "")
        if text.upper() in _MISSING:
            continue
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not 0 <= value < _NUMBER_LIMIT:
            raise InputError(f"{path}: row {number} has {text!r} under `{column}`, not a number")
        numbers.append(value)
    return numbers


def match_launches(names: Sequence[str], measured: Sequence[Measured]) -> list[Measured]:
    """Returns the measurement of each launch. `names` are the launches' kernels, in order.

    msprof decorates or mangles a name, as in `add_0_mix` or `_Z3addPf`. A match of the whole name
    is preferred to any name that merely contains it.
    """
    if len(names) == len(measured) == 1:
        return list(measured)
    seen = Counter[str]()
    matches = []
    for name in names:
        whole = re.compile(rf"^{re.escape(name)}($|[(<]|_\d|_mix)|{len(name)}{re.escape(name)}")
        candidates = [each for each in measured if whole.search(each.name)]
        candidates = candidates or [each for each in measured if name in each.name]
        if len(candidates) <= seen[name]:
            counts = Counter(each.name for each in measured)
            listed = ", ".join(f"{count} × {kernel}" for kernel, count in counts.items())
            raise InputError(
                f"msprof did not measure launch {seen[name] + 1} of `{name}`, only {listed}"
            )
        matches.append(candidates[seen[name]])
        seen[name] += 1
    return matches
