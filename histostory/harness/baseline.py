"""An earlier `compare --format json`, and what has got worse since."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from histostory.errors import InputError
from histostory.files import read_text
from histostory.harness.breakdown import Breakdown
from histostory.harness.changes import changes
from histostory.report.changes import Changes, has_gained
from histostory.report.rows import Row


@dataclass(frozen=True)
class Baseline:
    times: dict[str, float | None]  # None where the kernel had a fault
    chips: set[str]
    breakdowns: dict[str, Breakdown]  # which early versions did not write

    def changes(self, row: Row, now: Breakdown | None) -> Changes:
        before = self.breakdowns.get(row.name)
        return changes(before, now, self.chips == {row.chip_id}) if before and now else Changes()

    def compared(self, row: Row, moved: Changes, tolerance_percent: float) -> Row:
        """With the keys that say how it has changed."""
        before = self.times.get(row.name)
        after = row.time_us
        change = 100 * (after / before - 1) if before and after else None
        regressed = change is not None and change > tolerance_percent + 1e-7
        row = row.adding(baseline_us=before, change_percent=change, regressed=regressed)
        return row.adding(changes=[each.as_dict() for each in moved.lines])

    def regressions(self, rows: Sequence[Row], tolerance_percent: float) -> Iterator[str]:
        """Of rows that have been compared."""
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


def _own(name: str) -> str:
    return name.rpartition("::")[2]


def load_baseline(path: Path, data_ids: Mapping[str, str]) -> Baseline:
    """`data_ids` are those of the rows that are about to run, by name."""

    def foreign(reason: str) -> InputError:
        return InputError(f"{path} is not a baseline from `compare --format json`: {reason}")

    text = read_text(path)
    try:
        rows = json.loads(text)
    except (ValueError, RecursionError) as error:  # an endless number is a plain ValueError
        raise foreign(f"it is not JSON ({error})") from None
    if not isinstance(rows, list) or not rows or not all(isinstance(row, dict) for row in rows):
        raise foreign("it is not an array of rows")
    for number, row in enumerate(rows, 1):
        for key in "name", "data_id", "chip_id":
            if not isinstance(row.get(key), str):
                raise foreign(f"row {number} has no `{key}`")
        time = row.get("task_duration_us")
        is_time = type(time) in (int, float) and 0 < time < 1e300
        if not is_time and not (time is None and row.get("passed") is False):
            raise foreign(f"row {number} has no positive `task_duration_us`")
    # A row's name has its file before it only while another operator has the same name.
    for row in rows:
        alike = [name for name in data_ids if _own(name) == _own(row["name"])]
        namesakes = [each for each in rows if _own(each["name"]) == _own(row["name"])]
        if row["name"] not in data_ids and "::" not in row["name"] and len(alike) > 1:
            raise InputError(f"the baseline's `{row['name']}` may be any of {', '.join(alike)}")
        if len(alike) == len(namesakes) == 1:
            row["name"] = alike[0]
    is_related = any(row["data_id"] in data_ids.values() for row in rows)
    if not is_related or any(
        data_ids.get(row["name"], row["data_id"]) != row["data_id"] for row in rows
    ):
        remedy = "pass the same --data; for an operator, keep its first size and its `arguments`"
        raise InputError(f"the baseline {path} was made with other data; {remedy}")
    times = {row["name"]: row.get("task_duration_us") for row in rows}
    if len(times) < len(rows):
        raise foreign("a name appears twice")
    try:
        described = (row for row in rows if row.get("breakdown") is not None)
        breakdowns = {row["name"]: Breakdown.from_dict(row["breakdown"]) for row in described}
    except ValueError:
        raise foreign("a row's `breakdown` is damaged") from None
    return Baseline(times, {row["chip_id"] for row in rows}, breakdowns)
