"""Launch shapes: what a block costs when it does nothing, and blocks against cores."""

from collections.abc import Callable
from functools import partial

import numpy as np

from histostory import asc
from histostory.labs.derived import scaled
from histostory.labs.experiment import (
    Bench,
    Experiment,
    Lesson,
    Setup,
    all_threads,
    expect,
    extrapolated,
    global_thread,
    table,
    total,
    work_of,
)
from histostory.report.document import Line
from histostory.report.rows import Row
from histostory.timing.counts import Metric
from histostory.timing.profile import Profile

_SOURCE = 2_100_000  # elements to gather from
_SAMPLE_GRID = 576  # larger grids of empty blocks are scaled from this one and twice it
_WARM = 288 * 2048  # after so many gathers L2 holds the whole source


@asc.kernel(launch_bounds=2048)
def empty() -> None:
    pass


@asc.function
def fetch(source: asc.Array, index: asc.Array, out: asc.Array, size: int, i: int) -> None:
    j = index[i]
    if j >= size:
        j = 0
    out[i] = source[j]


@asc.kernel(launch_bounds=2048)
def gather(source: asc.Array, index: asc.Array, out: asc.Array, size: int, n: int) -> None:
    for i in range(global_thread(), n, all_threads()):
        fetch(source, index, out, size, i)


@asc.kernel(launch_bounds=2048)
def gather_one(source: asc.Array, index: asc.Array, out: asc.Array, size: int, n: int) -> None:
    if global_thread() < n:
        fetch(source, index, out, size, global_thread())


@asc.kernel(launch_bounds=2048)
def gather_part(source: asc.Array, index: asc.Array, out: asc.Array, size: int, n: int) -> None:
    part = (n + asc.gridDim.x - 1) // asc.gridDim.x
    start = asc.blockIdx.x * part
    for i in range(start + asc.threadIdx.x, min(start + part, n), asc.blockDim.x):
        fetch(source, index, out, size, i)


def _run_gather(launch: Callable[..., Profile], size: int, n: int) -> Profile:
    random = np.random.default_rng(0)
    source = random.random(size, np.float32)
    index = random.integers(0, size, n, np.uint32)
    out = np.zeros(n, np.float32)
    profile = launch(source, index, out, size, n)
    expect(out, source[index], "the gather")
    return profile


def _launch(setup: Setup, bench: Bench) -> Profile:
    grid = setup["grid"]
    block = setup["block"]
    if "size" not in setup and grid > 2 * _SAMPLE_GRID:
        return scaled(lambda n, device: empty[n, block, device](), bench(), _SAMPLE_GRID, grid)
    if "size" not in setup:
        return empty[grid, block, bench()]()
    kernel = gather if setup.get("loop", True) else gather_one
    run = partial(_run_gather, kernel[grid, block, bench()], _SOURCE)
    if setup["size"] > _SOURCE:
        return extrapolated(run, _WARM, setup["size"])
    return run(setup["size"])


def _gather_in_parts(setup: Setup, bench: Bench) -> Profile:
    return _run_gather(gather_part[setup["grid"], 2048, bench()], 1_100_000, setup["size"])


def _gather_from_a_small_table(setup: Setup, bench: Bench) -> Profile:
    return _run_gather(gather_one[64, 1024, bench()], 8192, 65536)


EXPERIMENTS = (
    Experiment.named("grid_dim_config", _launch),
    Experiment.named("simt_grid_config_pure", _gather_in_parts),
    Experiment.named("simt_gather_with_ub", _gather_from_a_small_table),
)


def lesson(bench: Bench) -> Lesson:
    rows = EXPERIMENTS[0].lesson_rows(bench)
    cores = EXPERIMENTS[0].bench(bench)().cores

    def cores_used(row: Row) -> int:
        return min(cores, work_of(row).counts.geometry.blocks)

    counters = {
        "Cores\nused": lambda row: str(cores_used(row)),
        "Sectors\nper core": lambda row: f"{total(row, Metric.L2_READS) / cores_used(row):.0f}",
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
