"""Reads the output of an earlier `compare --format json`, and finds regressions against it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from histostory.errors import InputError
from histostory.files import read_text
from histostory.harness.breakdown import NUMBER_LIMIT, Breakdown
from histostory.harness.changes import changes
from histostory.report.changes import RowChanges, has_gained
from histostory.report.rows import Row

_ROUNDING_PERCENT = 1e-7  # so that a change of exactly the tolerance is no regression


@dataclass(frozen=True)
class Baseline:
    """An earlier run. Its times and breakdowns are keyed by the names of its rows."""

    times: dict[str, float | None]  # None where the kernel had a fault
    chips: set[str]
    breakdowns: dict[str, Breakdown]  # empty for a file that has none

    def changes(self, row: Row, now: Breakdown | None) -> RowChanges:
        before = self.breakdowns.get(row.name)
        return changes(before, now, self.chips == {row.chip_id}) if before and now else RowChanges()

    def annotate(self, row: Row, moved: RowChanges, tolerance_percent: float) -> Row:
        """Returns the row with the extra keys that say how it differs from the baseline."""
        before = self.times.get(row.name)
        after = row.time_us
        change = 100 * (after / before - 1) if before and after else None
        regressed = change is not None and change > tolerance_percent + _ROUNDING_PERCENT
        row = row.with_extras(baseline_us=before, change_percent=change, regressed=regressed)
        return row.with_extras(changes=[each.as_dict() for each in moved.lines])

    def regressions(self, rows: Sequence[Row], tolerance_percent: float) -> Iterator[str]:
        """Describes each row that is slower or missing. The rows must come from `annotate`."""
        now = {row.name: row for row in rows}
        for name, before in self.times.items():
            if name not in now:
                yield f"{name} is in the baseline and missing from this run"
            elif now[name].extras["regressed"]:
                change = now[name].extras["change_percent"]
                after = now[name].time_us
                yield (
                    f"{name} is predicted {change:.1f}% slower than the baseline "
                    f"({before:.2f} to {after:.2f} µs; the tolerance is {tolerance_percent:g}%)"
                )

    def gains(self, rows: Sequence[Row], tolerance_percent: float) -> Iterator[str]:
        for row in rows:
            if has_gained(row, tolerance_percent):
                yield (
                    f"{row.name} is predicted {-row.extras['change_percent']:.1f}% faster than the "
                    f"baseline ({self.times[row.name]:.2f} to {row.time_us:.2f} µs)"
                )


def load_baseline(path: Path, data_ids: Mapping[str, str]) -> Baseline:
    """`data_ids` maps the name of each row that is about to run to the hash of its data."""
    rows = _read_rows(path)
    _adopt_current_names(rows, list(data_ids))
    shares_data = any(row["data_id"] in data_ids.values() for row in rows)
    data_changed = any(data_ids.get(row["name"], row["data_id"]) != row["data_id"] for row in rows)
    if data_changed or not shares_data:
        remedy = "pass the same --data; for an operator, keep its first size and its `arguments`"
        raise InputError(f"the baseline {path} was made with other data; {remedy}")
    times = {row["name"]: row.get("task_duration_us") for row in rows}
    if len(times) < len(rows):
        raise _not_a_baseline(path, "a name appears twice")
    try:
        described = (row for row in rows if row.get("breakdown") is not None)
        breakdowns = {row["name"]: Breakdown.from_dict(row["breakdown"]) for row in described}
    except ValueError:
        raise _not_a_baseline(path, "a row's `breakdown` is damaged") from None
    return Baseline(times, {row["chip_id"] for row in rows}, breakdowns)


def _not_a_baseline(path: Path, reason: str) -> InputError:
    return InputError(f"{path} is not a baseline from `compare --format json`: {reason}")


def _read_rows(path: Path) -> list[dict[str, Any]]:
    text = read_text(path)
    try:
        rows = json.loads(text)
    except (ValueError, RecursionError) as error:  # too many digits raise a plain ValueError
        raise _not_a_baseline(path, f"it is not JSON ({error})") from None
    if not isinstance(rows, list) or not rows or not all(isinstance(row, dict) for row in rows):
        raise _not_a_baseline(path, "it is not an array of rows")
    for number, row in enumerate(rows, 1):
        for key in "name", "data_id", "chip_id":
            if not isinstance(row.get(key), str):
                raise _not_a_baseline(path, f"row {number} has no `{key}`")
        time = row.get("task_duration_us")
        has_time = type(time) in (int, float) and 0 < time < NUMBER_LIMIT
        has_failed = time is None and row.get("passed") is False
        if not has_time and not has_failed:
            raise _not_a_baseline(path, f"row {number} has no positive `task_duration_us`")
    return rows


def _adopt_current_names(rows: Sequence[dict[str, Any]], names: Sequence[str]) -> None:
    """Renames the baseline's rows to the names that the same operators have in this run.

    An operator is called `FILE::name` only while another one has the same name, so it may have the
    prefix in one run and not in the other.
    """
    for row in rows:
        name = _without_file(row["name"])
        current = [each for each in names if _without_file(each) == name]
        earlier = [each for each in rows if _without_file(each["name"]) == name]
        if row["name"] not in names and "::" not in row["name"] and len(current) > 1:
            raise InputError(f"the baseline's `{row['name']}` may be any of {', '.join(current)}")
        if len(current) == len(earlier) == 1:
            row["name"] = current[0]


def _without_file(name: str) -> str:
    return name.rpartition("::")[2]
