"""An experiment: published launches, and the code that repeats each on the simulated device."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from histostory import asc
from histostory.chips.chip import load_chip
from histostory.errors import KernelError
from histostory.histogram.published import Publication, read_publication
from histostory.labs.accuracy import Sample
from histostory.report.document import Cell, Document, Table, format_range, micros, percent
from histostory.report.rows import Row
from histostory.runtime.device import Device
from histostory.runtime.loading import load
from histostory.timing.counts import Metric
from histostory.timing.profile import Profile
from histostory.timing.works import SimtWork

Setup = Mapping[str, Any]  # the keys of one `[[launch]]` in published/NAME.toml
# A bench makes a Device from keywords such as `cores`. The user's own options take precedence.
Bench = Callable[..., Device]


PUBLISHED = Path(__file__).with_name("published")


@dataclass(frozen=True)
class Experiment:
    name: str
    publication: Publication
    launch: Callable[[Setup, Bench], Profile]  # raises if the kernel's result is wrong
    is_slow: bool = False
    is_cpp: bool = False  # whether it needs the `cpp` extra

    @classmethod
    def named(
        cls,
        name: str,
        launch: Callable[[Setup, Bench], Profile],
        is_slow: bool = False,
        is_cpp: bool = False,
    ) -> "Experiment":
        """Returns the experiment whose measurements are in published/NAME.toml."""
        return cls(name, read_publication(PUBLISHED / f"{name}.toml"), launch, is_slow, is_cpp)

    def bench(self, bench: Bench, setup: Setup | None = None) -> Bench:
        """Returns the bench with the number of cores on which the launch was measured."""
        return partial(bench, cores=(setup or {}).get("cores", self.publication.cores))

    def run(self, bench: Bench = Device, for_lesson: bool = False) -> list[Row]:
        rows = []
        for published in self.publication.launches:
            if published.setup.get("in_lesson", True) or not for_lesson:
                profile = self.launch(published.setup, self.bench(bench, published.setup))
                row = replace(Row.of(profile), name=published.name, measured_us=published.time_us)
                rows.append(row.with_extras(experiment=self.name))
        return rows

    def samples(self, rows: Sequence[Row]) -> Iterator[Sample]:
        """Pairs each published launch with its work in the rows that `run` returned."""
        for published, row in zip(self.publication.launches, rows):
            assert row.profile
            analysis = row.profile.analysis
            yield Sample(self.name, published, analysis.work, analysis.chip.cores)

    def lesson_rows(self, bench: Bench) -> list[Row]:
        """Runs the lesson's launches. On a chip that was not measured they show no measurement."""
        rows = self.run(bench, for_lesson=True)
        device = self.bench(bench)()
        if device.chip == load_chip(cores=self.publication.cores):
            return rows
        return [replace(row, measured_us=None) for row in rows]


@cache
def cpp_kernel(file: str, name: str, **defines: object) -> Mapping[Any, Callable[..., Profile]]:
    """Loads a kernel from kernels/FILE.asc. Its template arguments are part of `name`."""
    kernel: Any = load(Path(__file__).with_name("kernels") / f"{file}.asc", name, defines=defines)
    return cast(Mapping[Any, Callable[..., Profile]], kernel)  # `kernel[...]` gives a launch


def template(name: str, *arguments: int) -> str:
    """Spells a template's instance in C++: ("f", 4, True) gives `f<4, true>`."""
    return f"{name}<{', '.join(str(each).lower() for each in arguments)}>"


def extrapolated(run: Callable[[int], Profile], small: int, size: int) -> Profile:
    """Predicts a `size` that is too large to run, from the counts at `small` and twice that."""
    first, second = (run(n).analysis for n in (small, 2 * small))
    assert isinstance(first.work, SimtWork) and isinstance(second.work, SimtWork)
    counts = first.work.counts.extrapolate(second.work.counts, size / small - 1)
    return replace(second.work, counts=counts).predict(second.chip)


@asc.function
def global_thread() -> int:
    return asc.blockIdx.x * asc.blockDim.x + asc.threadIdx.x


@asc.function
def all_threads() -> int:
    return asc.gridDim.x * asc.blockDim.x


@dataclass(frozen=True)
class Lesson:
    """What `histostory lab NAME` shows: the evidence, and then the moral."""

    rows: list[Row]
    evidence: Document
    moral: str
    draw: Callable[[Path], None] | None = None  # draws its plot; the default shows the rows' times


def expect(actual: Any, wanted: Any, what: str, tolerance: float = 0) -> None:
    if tolerance:
        is_right = np.allclose(actual, wanted, rtol=tolerance, atol=0)
    else:
        is_right = np.array_equal(actual, wanted)
    if not is_right:
        raise KernelError("result", f"{what} is wrong")


def work_of(row: Row) -> SimtWork:
    assert row.profile
    work = row.profile.analysis.work
    assert isinstance(work, SimtWork)
    return work


def total(row: Row, count: Metric) -> float:
    return float(work_of(row).counts.total[count])


def pipe_shares(*pipes: str) -> dict[str, Callable[[Row], str]]:
    """Returns counters for `table`: the share of a block's time for which each pipe is busy."""

    def share(pipe: str, row: Row) -> str:
        return percent(getattr(row.profile, f"aiv_{pipe.lower()}_ratio"))

    return {f"{pipe}\nbusy": partial(share, pipe) for pipe in pipes}


def table(rows: Sequence[Row], counters: Mapping[str, Callable[[Row], str]]) -> Table:
    """Shows predicted beside measured times, with the counters that tell the variants apart."""
    lines: list[list[Cell]] = [
        [
            row.name,
            *(counter(row) for counter in counters.values()),
            micros(row.measured_us),
            percent(row.relative_error, signed=True),
            micros(row.time_us),
            format_range(row.profile),
        ]
        for row in rows
    ]
    return Table(
        ["<Variant", *counters, "Measured\nµs", "Error", "Predicted\nµs", "Range\nµs"], lines
    )
