"""Atomics: in GM or UB, on one sector or many, with the result used or not."""

from functools import partial

import numpy as np

from histostory import asc
from histostory.labs import atomic_copies
from histostory.labs.experiment import (
    Bench,
    Experiment,
    Lesson,
    Setup,
    expect,
    global_thread,
    table,
    total,
    work_of,
)
from histostory.report import plots
from histostory.report.document import Line
from histostory.report.rows import Row
from histostory.timing.counts import Metric
from histostory.timing.profile import Profile

_BINS = 256
_BYTES = 262144


@asc.function
def add_one(counters: asc.Array, index: int, used: bool) -> None:
    if used:
        _old = asc.atomic_add(counters[index], 1)
    else:
        asc.atomic_add(counters[index], 1)


@asc.kernel(launch_bounds=2048)
def add_in_gm(counters: asc.Array, active: int, elements: int, stride: int, used: bool) -> None:
    g = global_thread()
    if g < active:
        add_one(counters, g % elements * stride, used)


@asc.kernel(launch_bounds=2048)
def add_in_ub(used: bool) -> None:
    add_one(asc.ubuf(1, asc.int32), 0, used)


@asc.kernel(launch_bounds=2048)
def add_in_stages(counters: asc.Array) -> None:
    local = asc.ubuf(1, asc.int32)
    if asc.threadIdx.x == 0:
        local[0] = 0
    asc.syncthreads()
    asc.atomic_add(local[0], 1)
    asc.syncthreads()
    if asc.threadIdx.x == 0:
        asc.atomic_add(counters[0], local[0])


@asc.kernel(launch_bounds=2048)
def histogram_in_gm(x: asc.Array, y: asc.Array, n: int) -> None:
    for i in range(global_thread(), n, asc.gridDim.x * asc.blockDim.x):
        asc.atomic_add(y[x[i]], 1)


@asc.kernel(launch_bounds=2048)
def histogram_in_ub(x: asc.Array, y: asc.Array, n: int) -> None:
    t, local = asc.threadIdx.x, asc.ubuf(_BINS, asc.uint32)
    if t < _BINS:
        local[t] = 0
    asc.syncthreads()
    for i in range(global_thread(), n, asc.gridDim.x * asc.blockDim.x):
        asc.atomic_add(local[x[i]], 1)
    asc.syncthreads()
    if t < _BINS:
        asc.atomic_add(y[t], local[t])


def _add(setup: Setup, bench: Bench) -> Profile:
    grid = setup["grid"]
    block = setup["block"]
    if setup["kernel"] == "ub":
        # The vendor's kernel neither initialises its counter nor reads it: there is no result.
        return add_in_ub[grid, block, bench(checks=False)](setup["used"])
    active = setup.get("active", grid * block)
    elements = setup.get("elements", 1)
    stride = setup.get("stride", 1)
    counters = np.zeros(elements * stride, setup.get("type", "int32"))
    if setup["kernel"] == "staged":
        profile = add_in_stages[grid, block, bench()](counters)
    else:
        profile = add_in_gm[grid, block, bench()](counters, active, elements, stride, setup["used"])
    wanted = np.bincount(np.arange(active) % elements * stride, minlength=len(counters))
    expect(counters, wanted, "a counter")
    return profile


def _histogram(setup: Setup, bench: Bench) -> Profile:
    x = np.random.default_rng(0).integers(0, _BINS, _BYTES, np.uint8)
    y = np.zeros(_BINS, np.uint32)
    kernel = histogram_in_gm if setup["space"] == "GM" else histogram_in_ub
    profile = kernel[64, 2048, bench()](x, y, len(x))
    expect(y, np.bincount(x, minlength=_BINS), "the histogram")
    return profile


EXPERIMENTS = (
    Experiment.named("atomic_add_perf", _add),
    Experiment.named("atomic_histogram", _histogram),
)


def _busiest_sector_rounds(row: Row) -> str:
    return f"{work_of(row).counts.queues.sum(axis=1).max():.0f}"


def lesson(bench: Bench) -> Lesson:
    adds, histograms = (experiment.lesson_rows(bench) for experiment in EXPERIMENTS)
    counters = {
        "UB\nlanes": lambda row: f"{total(row, Metric.UB_ATOMIC_LANES):.0f}",
        "Sector\nrounds": _busiest_sector_rounds,
    }
    copies, copy_evidence = atomic_copies.demonstrate(bench)
    return Lesson(
        adds + histograms + copies,
        [
            Line(
                "Each thread adds 1, at 48 × 256 unless noted; `used` keeps the old value. "
                "Sector rounds are the queue at the busiest 128 B sector of GM."
            ),
            table(adds, counters),
            Line("64 × 2048 threads count 262144 random bytes, regenerated here, into 256 bins."),
            table(histograms, counters),
            *copy_evidence,
        ],
        "GM atomics queue per 128 B sector, so neighbouring counters contend as if they were one, "
        "and a used result or 64 bits makes every lane a slow round of its own. A UB atomic costs "
        "a lane a cycle or two. So add up in UB, and send GM one increment per block.",
        partial(plots.timelines, [row.profile for row in copies[:2] if row.profile]),
    )
