"""An experiment: published launches, and the code that repeats each on the simulated device."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from histostory.chips.chip import load_chip
from histostory.errors import KernelError
from histostory.histogram.published import Publication, read_publication
from histostory.report.document import Bar, Cell, Document, Table, micros, percent
from histostory.report.rows import Row
from histostory.runtime.device import Device
from histostory.timing.counts import Metric
from histostory.timing.profile import Profile
from histostory.timing.works import SimtWork

Setup = Mapping[str, Any]
# Makes a Device from keywords such as `cores`, with the user's own options taking precedence.
Bench = Callable[..., Device]


@dataclass(frozen=True)
class Experiment:
    name: str
    publication: Publication
    launch: Callable[[Setup, Bench], Profile]  # raises if the kernel's result is wrong

    @classmethod
    def named(cls, name: str, launch: Callable[[Setup, Bench], Profile]) -> "Experiment":
        return cls(name, read_publication(Path(__file__).with_name(f"{name}.toml")), launch)

    def bench(self, bench: Bench) -> Bench:
        return partial(bench, cores=self.publication.cores)

    def run(self, bench: Bench = Device) -> list[Row]:
        rows = []
        for published in self.publication.launches:
            row = Row.of(self.launch(published.setup, self.bench(bench)))
            row = replace(row, name=published.name, measured_us=published.time_us)
            rows.append(row.adding(experiment=self.name))
        return rows

    def lesson_rows(self, bench: Bench) -> list[Row]:
        """As `run`, but on another chip than the published one there is no measurement to show."""
        if self.bench(bench)().chip == load_chip(cores=self.publication.cores):
            return self.run(bench)
        return [replace(row, measured_us=None) for row in self.run(bench)]


@dataclass(frozen=True)
class Lesson:
    rows: list[Row]
    evidence: Document
    moral: str


def expect(actual: Any, wanted: Any, what: str, tolerance: float = 0) -> None:
    if not (
        np.allclose(actual, wanted, tolerance, 0) if tolerance else np.array_equal(actual, wanted)
    ):
        raise KernelError("result", f"{what} is wrong")


def work_of(row: Row) -> SimtWork:
    assert row.profile
    work = row.profile.analysis.work
    assert isinstance(work, SimtWork)
    return work


def total(row: Row, count: Metric) -> float:
    return float(work_of(row).counts.total[count])


def table(rows: Sequence[Row], counters: Mapping[str, Callable[[Row], str]]) -> Table:
    """Predicted beside measured, with the counters that tell the variants apart."""
    longest = max(row.time_us or 0 for row in rows)
    lines: list[list[Cell]] = [
        [
            row.name,
            *(counter(row) for counter in counters.values()),
            micros(row.measured_us),
            percent(row.miss, signed=True),
            micros(row.time_us),
            Bar((row.time_us or 0) / longest, 8),
        ]
        for row in rows
    ]
    return Table(["<Variant", *counters, "Measured\nµs", "Error", "Predicted\nµs", ""], lines)
