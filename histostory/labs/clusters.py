"""Clusters on the H100: a histogram with more bins than one block's shared memory holds."""

from dataclasses import replace

import numpy as np

from histostory import asc, hopper
from histostory.asc import Array
from histostory.errors import CapacityError
from histostory.labs.experiment import (
    Bench,
    Lesson,
    all_threads,
    expect,
    global_thread,
    total,
    work_of,
)
from histostory.report.document import Cell, Document, Line, Table, format_range, micros
from histostory.report.rows import Row
from histostory.report.tables import caveats
from histostory.timing.counts import Metric

CHIP = "h100"
_BINS = 1 << 16
_VALUES = 1 << 21
_GRID = 32
_BLOCK = 1024


@asc.kernel
def in_global_memory(x: Array, y: Array, share: int) -> None:
    for i in range(global_thread(), len(x), all_threads()):
        asc.atomic_add(y[x[i]], 1)


@asc.kernel
def in_a_cluster(x: Array, y: Array, share: int) -> None:
    """Each block keeps `share` of the bins. They go round the blocks, to spread the busy ones."""
    counts, blocks = asc.ubuf(share, asc.int32), hopper.cluster_size()
    for b in range(asc.threadIdx.x, share, asc.blockDim.x):
        counts[b] = 0
    hopper.cluster_sync()  # every block has started, and has zeroed its bins
    for i in range(global_thread(), len(x), all_threads()):
        theirs = hopper.cluster_map(counts, x[i] % blocks)
        asc.atomic_add(theirs[x[i] // blocks], 1)
    hopper.cluster_sync()  # no block ends while another may still count into it
    for b in range(asc.threadIdx.x, share, asc.blockDim.x):
        if counts[b]:
            asc.atomic_add(y[b * blocks + hopper.cluster_rank()], counts[b])


def lesson(bench: Bench) -> Lesson:
    x = (np.random.default_rng(0).zipf(1.2, _VALUES) % _BINS).astype(np.int32)
    evidence: Document = [
        Line(f"{_VALUES:,} values, skewed as words in a text are, into {_BINS:,} bins.")
    ]
    rows = []
    for name, kernel, blocks in (
        ("global atomics", in_global_memory, 1),
        ("one block", in_a_cluster, 1),
        ("a cluster of 2", in_a_cluster, 2),
        ("a cluster of 4", in_a_cluster, 4),
    ):
        y = np.zeros(_BINS, np.int32)
        try:
            profile = kernel.with_cluster(blocks)[_GRID, _BLOCK, bench()](x, y, _BINS // blocks)
        except CapacityError as refusal:
            evidence.append(Line(f"In {name}, {refusal.summary}."))
            continue
        expect(y, np.bincount(x, minlength=_BINS), "the histogram")
        rows.append(replace(Row.of(profile), name=name))
    lines: list[list[Cell]] = [
        [
            row.name,
            f"{total(row, Metric.ATOMIC_LANES) - total(row, Metric.UB_ATOMIC_LANES):,.0f}",
            f"{work_of(row).counts.queues.sum(axis=1).max():,.0f}",
            f"{total(row, Metric.REMOTE_SECTORS):,.0f}",
            micros(row.time_us),
            format_range(row.profile),
        ]
        for row in rows
    ]
    headers = [
        "<Variant",
        "Global\natomics",
        "Rounds at the\nbusiest sector",
        "Sectors to\nother SMs",
    ]
    return Lesson(
        rows,
        [*evidence, Table([*headers, "Predicted\nµs", "Range\nµs"], lines), *caveats(rows)],
        "The tutorial's pattern needs all bins in one block's shared memory. Beyond that, global "
        "atomics work, but the busy bins queue. The blocks of a cluster can reach each other's "
        "shared memory, so together they hold the bins, and global memory sees each once for a "
        "cluster. A cluster barrier must come before the first remote access and after the last.",
    )
