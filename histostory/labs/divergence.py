"""Divergence: a sparse matrix times a vector, with a thread or a warp for each row."""

import numpy as np

from histostory import asc
from histostory.asc import Array
from histostory.labs.experiment import Bench, Experiment, Lesson, Setup, expect, table, total
from histostory.report.document import Line, percent
from histostory.report.rows import Row
from histostory.timing.counts import Metric
from histostory.timing.profile import Profile

_ROWS = 8192
_COLUMNS = 1024
_LONGEST = 64
_GRID = 8
_BLOCK = 1024


@asc.kernel
def thread_per_row(
    starts: Array, columns: Array, values: Array, x: Array, y: Array, n: int
) -> None:
    row = asc.blockIdx.x * asc.blockDim.x + asc.threadIdx.x
    if row < n:
        total = 0.0
        for j in range(starts[row], starts[row + 1]):
            total += values[j] * x[columns[j]]
        y[row] = total


@asc.kernel
def warp_per_row(starts: Array, columns: Array, values: Array, x: Array, y: Array, n: int) -> None:
    warp = (asc.blockIdx.x * asc.blockDim.x + asc.threadIdx.x) // asc.warpSize
    for row in range(warp, n, asc.gridDim.x * asc.blockDim.x // asc.warpSize):
        total = 0.0
        for j in range(starts[row] + asc.laneid(), starts[row + 1], asc.warpSize):
            total += values[j] * x[columns[j]]
        total = asc.reduce_add(total)
        if asc.laneid() == 0:
            y[row] = total


def _launch(setup: Setup, bench: Bench) -> Profile:
    random = np.random.default_rng(0)
    lengths = random.integers(1, _LONGEST + 1, _ROWS)
    starts = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
    chosen = [np.sort(random.choice(_COLUMNS, length, replace=False)) for length in lengths]
    columns = np.concatenate(chosen).astype(np.int32)
    values = random.random(len(columns), np.float32)
    x = random.random(_COLUMNS, np.float32)
    y = np.zeros(_ROWS, np.float32)
    kernel = thread_per_row if setup["per"] == "thread" else warp_per_row
    profile = kernel[_GRID, _BLOCK, bench()](starts, columns, values, x, y, _ROWS)
    expect(y, np.add.reduceat(values * x[columns], starts[:-1]), "the product", tolerance=1e-4)
    return profile


EXPERIMENTS = (Experiment.named("warp_divergence", _launch),)


def _active(row: Row) -> float:
    return total(row, Metric.LANES) / (asc.warpSize * total(row, Metric.INSTRUCTIONS))


def lesson(bench: Bench) -> Lesson:
    rows = [row.with_extras(active_lanes=_active(row)) for row in EXPERIMENTS[0].lesson_rows(bench)]
    counters = {
        "Active\nlanes": lambda row: percent(_active(row)),
        "Fetches\nper block": lambda row: f"{total(row, Metric.L2_READS) / _GRID:.0f}",
    }
    reads = " and ".join(
        str(each.setup["gm_reads"]) for each in EXPERIMENTS[0].publication.launches
    )
    return Lesson(
        rows,
        [
            Line(f"{_ROWS} rows of 1 to {_LONGEST} random entries, regenerated here."),
            table(rows, counters),
            Line(f"Fetches are sectors that miss the data cache. The vendor reports {reads}."),
        ],
        "A warp stays in a loop until its longest row is done, so with a thread per row about half "
        "of its lanes idle. Worse, each lane walks sectors of its own, which overflow the data "
        "cache and are fetched again and again. A warp per row mends both.",
    )
