"""The MTE+Scalar half of the atomics lesson: copies to GM in atomic-add mode."""

from dataclasses import replace

import numpy as np

from histostory import aicore
from histostory.aicore import Global, Tensor
from histostory.labs.experiment import Bench, expect
from histostory.report.document import Document, Line, Table, micros
from histostory.report.rows import Row

_CORES = 8
_SHARE = 512  # values for each core
_BINS = 16
_CELLS = 48  # characters in a timeline


def _synchronize(flag: str) -> None:
    aicore.set_flag(flag)
    aicore.wait_flag(flag)


def _fetched(source: Global, length: int) -> Tensor:
    buffer = aicore.Queue(np.int32, length).alloc()
    aicore.data_copy_pad(buffer, source, length)
    _synchronize("MTE2_S")
    return buffer


def _count_into(counts: Tensor, x: Global) -> None:
    bins = _fetched(x[aicore.block_idx() * _SHARE :], _SHARE)
    for i in range(_SHARE):
        b = bins.get_value(i)
        counts.set_value(b, counts.get_value(b) + 1)


@aicore.kernel
def copy_per_value(x: Global, y: Global) -> None:
    bins = _fetched(x[aicore.block_idx() * _SHARE :], _SHARE)
    one = aicore.Queue(np.int32, 1).alloc()
    one.set_value(0, 1)
    aicore.set_atomic_add()
    for i in range(_SHARE):
        aicore.data_copy_pad(y[bins.get_value(i) :], one, 1)


@aicore.kernel
def copy_per_core(x: Global, y: Global) -> None:
    counts = aicore.Queue(np.int32, _BINS).alloc()
    aicore.duplicate(counts, 0)
    _synchronize("V_S")
    _count_into(counts, x)
    aicore.set_atomic_add()
    aicore.data_copy_pad(y, counts, _BINS)


@aicore.kernel
def copy_the_total(x: Global, y: Global) -> None:
    counts = _fetched(y, _BINS)  # the mistake: GM will add its old value a second time
    _count_into(counts, x)
    aicore.set_atomic_add()
    aicore.data_copy_pad(y, counts, _BINS)


def demonstrate(bench: Bench) -> tuple[list[Row], Document]:
    x = np.random.default_rng(0).integers(0, _BINS, _CORES * _SHARE, np.int32)
    rows = []
    lines = []
    for name, kernel in (
        ("a copy per value", copy_per_value),
        ("a copy per core", copy_per_core),
        ("the total, not the increment", copy_the_total),
    ):
        is_sound = kernel is not copy_the_total
        y = np.zeros(_BINS, np.int32)
        # The mistake is also a race, which would stop it before it shows its counts.
        profile = kernel[_CORES, bench(checks=is_sound)](x, y)
        correct = np.array_equal(y, np.bincount(x, minlength=_BINS))
        expect(correct, is_sound, f"the verdict on `{name}`")
        rows.append(replace(Row.of(profile), name=name).with_extras(counts_correct=correct))
        times = micros(profile.aiv_mte3_time_us), micros(profile.task_duration_us)
        lines.append([name, *times, str(y.sum()), "right" if correct else "wrong"])
    headers = ["<Atomic copy", "Predicted\nMTE3 µs", "Predicted\nTask µs", "Counted", "<Counts"]
    title = f"MTE+Scalar: {_CORES} cores count {len(x)} values. No times are published for these."
    reading = "A long MTE3 beside a Scalar unit that is done is what contention looks like."
    return rows, [Line(title), Table(headers, lines), _timelines(rows[:2]), Line(reading)]


def _timelines(rows: list[Row]) -> Table:
    """Draws when Scalar and MTE3 are busy in block 0 of each launch, all on one time axis."""
    timelines = {row.name: row.profile.analysis.timeline for row in rows if row.profile}
    edges = np.linspace(0, max(each.end.max() for each in timelines.values()), _CELLS + 1)
    lines = []
    for name, timeline in timelines.items():
        assert not isinstance(timeline.rows, int)
        for pipe in "Scalar", "MTE3":
            on_pipe = timeline.row == timeline.rows.index(pipe)
            starts = timeline.start[on_pipe, None]
            ends = timeline.end[on_pipe, None]
            is_busy = ((starts < edges[1:]) & (ends > edges[:-1])).any(axis=0)  # for each cell
            bar = "".join(np.where(is_busy, "█", "·"))
            lines.append([name if pipe == "Scalar" else "", pipe, bar])
    return Table(["<Timeline", "<Pipe", f"<Block 0, from 0 to {micros(edges[-1])} µs"], lines)
