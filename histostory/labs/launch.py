"""Launch shapes: what a block costs when it does nothing, and blocks against cores."""

import numpy as np

from histostory import asc
from histostory.labs.experiment import (
    Bench,
    Experiment,
    Lesson,
    Setup,
    expect,
    table,
    total,
    work_of,
)
from histostory.report.document import Line
from histostory.report.rows import Row
from histostory.timing.counts import Metric
from histostory.timing.profile import Profile

_SOURCE = 2_100_000


@asc.kernel(launch_bounds=2048)
def empty() -> None:
    pass


@asc.kernel(launch_bounds=2048)
def gather(source: asc.Array, index: asc.Array, out: asc.Array, size: int, n: int) -> None:
    first = asc.blockIdx.x * asc.blockDim.x + asc.threadIdx.x
    for i in range(first, n, asc.gridDim.x * asc.blockDim.x):
        j = index[i]
        if j >= size:
            j = 0
        out[i] = source[j]


def _launch(setup: Setup, bench: Bench) -> Profile:
    launch = setup["grid"], setup["block"], bench()
    if "size" not in setup:
        return empty[launch]()
    random = np.random.default_rng(0)
    source = random.random(_SOURCE, np.float32)
    index = random.integers(0, _SOURCE, setup["size"], np.uint32)
    out = np.zeros(len(index), np.float32)
    profile = gather[launch](source, index, out, _SOURCE, len(index))
    expect(out, source[index], "the gather")
    return profile


EXPERIMENTS = (Experiment.named("grid_dim_config", _launch),)


def lesson(bench: Bench) -> Lesson:
    rows, cores = EXPERIMENTS[0].lesson_rows(bench), EXPERIMENTS[0].bench(bench)().cores

    def busy(row: Row) -> int:
        return min(cores, work_of(row).counts.geometry.blocks)

    counters = {
        "Cores\nused": lambda row: str(busy(row)),
        "Sectors\nper core": lambda row: f"{total(row, Metric.L2_READS) / busy(row):.0f}",
    }
    return Lesson(
        rows,
        [
            Line(f"On {cores} cores. The gather's random indices are regenerated here."),
            table(rows, counters),
        ],
        "Blocks are handed out one at a time, so even an empty one costs its turn. A core runs one "
        "block at a time and can wait for only so many sectors, so the same threads finish sooner "
        "spread over more cores. Launch about one block per core, and loop inside it.",
    )
