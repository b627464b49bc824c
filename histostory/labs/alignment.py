"""Type alignment: the same bytes, copied with wider or narrower instructions."""

import numpy as np

from histostory import asc
from histostory.labs.experiment import (
    Bench,
    Experiment,
    Lesson,
    Setup,
    expect,
    extrapolated,
    table,
    total,
)
from histostory.report.document import ABSENT, Line, Table
from histostory.report.rows import Row
from histostory.timing.counts import Metric
from histostory.timing.profile import Profile

_PUBLISHED_BYTES = 512 << 20
_BYTES = 1 << 19


@asc.kernel(launch_bounds=2048)
def copy(target: asc.Array, source: asc.Array, n: int) -> None:
    first = asc.blockIdx.x * asc.blockDim.x + asc.threadIdx.x
    for i in range(first, n, asc.gridDim.x * asc.blockDim.x):
        target[i] = source[i]


def _launch(setup: Setup, bench: Bench) -> Profile:
    fields = {f"f{index}": np.dtype(name) for index, name in enumerate(setup["fields"])}
    record = asc.struct(fields)
    if setup["aligned"]:
        record = asc.struct(fields, align=record.itemsize)

    def run(size: int) -> Profile:
        source = np.random.default_rng(0).integers(0, 256, size, np.uint8)
        target = np.zeros_like(source)
        n = size // record.itemsize
        profile = copy[1, 2048, bench()](target.view(record), source.view(record), n)
        expect(target, source, "the copy")
        return profile

    return extrapolated(run, _BYTES, _PUBLISHED_BYTES)


EXPERIMENTS = (Experiment.named("aligned_types", _launch),)


def lesson(bench: Bench) -> Lesson:
    rows = EXPERIMENTS[0].lesson_rows(bench)

    def per_kib(row: Row, count: Metric) -> str:
        return f"{total(row, count) / (_PUBLISHED_BYTES >> 10):.0f}"

    counters = {
        "Accesses\nper KiB": lambda row: per_kib(row, Metric.GM_REQUESTS),
        "Sectors\nper KiB": lambda row: per_kib(row, Metric.SECTORS),
    }
    ratios = [
        [
            unaligned.name,
            _ratio(unaligned.time_us, aligned.time_us),
            _ratio(unaligned.measured_us, aligned.measured_us),
        ]
        for unaligned, aligned in zip(rows[::2], rows[1::2])
    ]
    return Lesson(
        rows,
        [
            Line("One block of 2048 threads copies 512 MiB of records, extrapolated from 1 MiB."),
            table(rows, counters),
            Table(["<Unaligned / aligned", "Predicted", "Measured"], ratios),
        ],
        "A record moves in pieces as wide as its alignment, and every piece goes through all the "
        "sectors that the warp touches. Aligning it to its size cuts the pieces, whatever its "
        "fields. Past 8 B there is no wider instruction, so larger records cost more per byte.",
    )


def _ratio(a: float | None, b: float | None) -> str:
    return f"{a / b:.2f}×" if a and b else ABSENT
