"""Determinism: float atomics add in whatever order they arrive; a tree fixes the order."""

from dataclasses import replace

import numpy as np

from histostory import asc
from histostory.ir.types import Array
from histostory.labs.experiment import (
    Bench,
    Experiment,
    Lesson,
    Setup,
    expect,
    global_thread,
    table,
    work_of,
)
from histostory.report.document import Line, Table
from histostory.report.rows import Row
from histostory.timing.profile import Profile

_GRID = 4
_BLOCK = 2048
_SEEDS = 10


@asc.function
def own_value(x: asc.Array) -> float:
    value: float = x[asc.blockIdx.x * asc.blockDim.x + asc.threadIdx.x]
    return value


@asc.function
def finish(value: float, partials: asc.Array, ticket: asc.Array, result: asc.Array) -> None:
    """The block with the last ticket adds up all blocks' sums, in order."""
    partials[asc.blockIdx.x] = value
    asc.threadfence()
    if asc.atomic_add(ticket[0], 1) == asc.gridDim.x - 1:
        total = 0.0
        for block in range(asc.gridDim.x):
            total += partials[block]
        result[0] = total


@asc.kernel(launch_bounds=_BLOCK)
def atomic_sum(x: asc.Array, partials: asc.Array, ticket: asc.Array, result: asc.Array) -> None:
    asc.atomic_add(result[0], own_value(x))


@asc.kernel(launch_bounds=_BLOCK)
def tree_sum(x: asc.Array, partials: asc.Array, ticket: asc.Array, result: asc.Array) -> None:
    t, sums = asc.threadIdx.x, asc.ubuf(_BLOCK, asc.float32)
    sums[t] = own_value(x)
    asc.syncthreads()
    distance = asc.blockDim.x // 2
    while distance > 0:
        if t < distance:
            sums[t] += sums[t + distance]
        asc.syncthreads()
        distance //= 2
    if t == 0:
        finish(sums[0], partials, ticket, result)


@asc.function
def warp_sum(value: float) -> float:
    for distance in 16, 8, 4, 2, 1:
        value += asc.shfl_down(value, distance)
    return value


@asc.kernel(launch_bounds=_BLOCK)
def shuffle_sum(x: asc.Array, partials: asc.Array, ticket: asc.Array, result: asc.Array) -> None:
    # The vendor's sample uses one array for both levels, which is a race.
    first, second = asc.ubuf(64, asc.float32), asc.ubuf(2, asc.float32)
    t, value = asc.threadIdx.x, warp_sum(own_value(x))
    if asc.laneid() == 0:
        first[t // 32] = value
    asc.syncthreads()
    if t < 64:
        value = warp_sum(first[t])
        if asc.laneid() == 0:
            second[t // 32] = value
    asc.syncthreads()
    if t < 32:
        value = warp_sum(second[t] if t < 2 else 0.0)
        if t == 0:
            finish(value, partials, ticket, result)


_KERNELS = {"atomic": atomic_sum, "tree": tree_sum, "shuffle": shuffle_sum}


def _values() -> Array:
    """Returns a few huge values among many tiny ones, so that the order of addition shows."""
    i = np.arange(_GRID * _BLOCK)
    huge = 1e8 + 0.1 * (i // 64) + 0.37 * (i % 128 == 0)
    return np.where(i % 64 == 0, huge, 0.001 * (i % 7 + 1)).astype(np.float32)


def _sum(kernel: str, bench: Bench, seed: int = 0) -> tuple[Profile, np.float32]:
    x = _values()
    result = np.zeros(1, np.float32)
    scratch = np.zeros(_GRID, np.float32), np.zeros(1, np.int32)
    profile = _KERNELS[kernel][_GRID, _BLOCK, bench(seed=seed)](x, *scratch, result)
    expect(result, x.sum(dtype=np.float64), "the sum", tolerance=1e-5)
    return profile, result[0]


@asc.kernel
def integer_sum(x: asc.Array, result: asc.Array) -> None:
    t, sums, own = asc.threadIdx.x, asc.ubuf(1024, asc.int32), x[global_thread()]
    distance = asc.blockDim.x // 2
    while distance > 0:
        sums[t] = own
        asc.syncthreads()
        if t < distance:
            own += sums[t + distance]
        asc.syncthreads()
        distance //= 2
    if t == 0:
        asc.atomic_add(result[0], own)


def _sum_integers(setup: Setup, bench: Bench) -> Profile:
    x = np.arange(4096, dtype=np.int32)
    result = np.zeros(1, np.int32)
    profile = integer_sum[4, 1024, bench()](x, result)
    expect(result[0], x.sum(), "the sum")
    return profile


EXPERIMENTS = (
    Experiment.named("deterministic_reduce", lambda setup, bench: _sum(setup["kernel"], bench)[0]),
    Experiment.named("reduce_sum", _sum_integers),
)


def lesson(bench: Bench) -> Lesson:
    rows = EXPERIMENTS[0].lesson_rows(bench)
    bench = EXPERIMENTS[0].bench(bench)
    rows.append(replace(Row.of(_sum("atomic", bench)[0]), name="float atomics"))
    lines = []
    for index, kernel in enumerate(["tree", "shuffle", "atomic"]):
        sums = {_sum(kernel, bench, seed)[1].view(np.uint32) for seed in range(_SEEDS)}
        rows[index] = rows[index].with_extras(distinct_results=len(sums))
        bits = " ".join(f"{each:08x}" for each in sorted(sums))
        lines.append([rows[index].name, str(len(sums)), bits])

    def barriers(row: Row) -> str:
        stretches = work_of(row).counts.stretches
        count = sum(each.repeats[0] for each in stretches if each.barrier)
        return f"{count:.0f}"

    return Lesson(
        rows,
        [
            Line(f"{_GRID} × {_BLOCK} threads sum {_GRID * _BLOCK} floats."),
            table(rows, {"Barriers": barriers}),
            Table(["<Variant", f"Results in\n{_SEEDS} seeds", "<Their bits"], lines),
        ],
        "Float addition is not associative, and atomics meet in an order that changes from run to "
        "run, so their sum's last bits do too. A tree adds in one fixed order and always gives the "
        "same bits. Shuffles build that tree with far fewer barriers.",
    )
