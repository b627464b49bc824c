"""Occupancy on the H100: bandwidth grows with the warps in flight, until memory is the limit."""

from dataclasses import replace
from functools import partial

import numpy as np
import tomli

from histostory import asc
from histostory.chips.chip import load_chip
from histostory.chips.occupancy import SHARED_PER_SM, SHARED_RESERVED
from histostory.labs.experiment import PUBLISHED, Bench, Lesson, expect, global_thread
from histostory.report import plots
from histostory.report.document import ABSENT, Bar, Cell, Document, Line, Table, percent
from histostory.report.rows import Row
from histostory.runtime.device import Device
from histostory.timing.profile import Profile

CHIP = PUBLISHED / "gh200.toml"
_ELEMENTS = 1 << 28


@asc.kernel
def store(a: asc.Array, b: asc.Array) -> None:
    a[global_thread()] = 6


@asc.kernel
def load(a: asc.Array, b: asc.Array) -> None:
    if b[global_thread()] == 0:  # never, but the load must be made
        a[global_thread()] = 6


@asc.kernel
def scale(a: asc.Array, b: asc.Array) -> None:
    a[global_thread()] = 2 * b[global_thread()]


# Each kernel comes with the bytes that one thread moves.
_KERNELS = {"store": (store, 8), "load": (load, 8), "scale": (scale, 16)}


def _stream(name: str, threads: int, blocks: int, device: Device) -> Profile:
    """Predicts the whole stream, by extrapolating from two and from four waves of blocks."""
    # Unused shared memory keeps an SM from holding more than `blocks`.
    kernel = _KERNELS[name][0].with_dynamic_ub(SHARED_PER_SM // blocks - SHARED_RESERVED)
    at_once = device.cores * blocks
    profiles = []
    for grid in 2 * at_once, 4 * at_once:
        a = np.zeros(grid * threads, np.int64)
        b = np.full(grid * threads, 3)
        profiles.append(kernel[grid, threads, device](a, b))
        expect(a, np.full(len(a), 0 if name == "load" else 6), "the stream")
    short, long = profiles
    further_waves = _ELEMENTS / threads / at_once - 4
    two_waves = 1 - short.task_duration_us / long.task_duration_us  # as a share of `long`
    growth = further_waves / 2 * two_waves
    keys = "task_duration_us", "task_duration_low_us", "task_duration_high_us"
    return replace(long, **{key: getattr(long, key) * (1 + growth) for key in keys})


def streams(device: Device) -> list[Row]:
    published = tomli.loads((PUBLISHED / "gpu_stream.toml").read_text("utf-8"))
    rows = []
    peak = device.chip.gm_gb_per_s
    is_published = device.chip == load_chip(CHIP)
    for name, (_, moved) in _KERNELS.items():
        for (threads, blocks), rate in zip(published["shapes"], published[name]):
            profile = _stream(name, threads, blocks, device)
            kilobytes = moved * _ELEMENTS / 1000  # 1 kB/µs is 1 GB/s
            measured = rate if is_published else None
            row = replace(
                Row.of(profile),
                name=f"{name}, {threads} × {blocks}",
                grid=_ELEMENTS // threads,
                measured_us=kilobytes / measured if measured else None,
            )
            rows.append(
                row.with_extras(
                    experiment="gpu_stream",
                    source=published["source"],
                    gb_per_s=kilobytes / profile.task_duration_us,
                    low_gb_per_s=min(peak, kilobytes / profile.task_duration_high_us),
                    high_gb_per_s=min(peak, kilobytes / profile.task_duration_low_us),
                    measured_gb_per_s=measured,
                )
            )
    return rows


def bandwidths(rows: list[Row]) -> Table:
    lines: list[list[Cell]] = []
    for row in rows:
        assert row.profile
        profile = row.profile
        predicted = row.extras["gb_per_s"]
        measured = row.extras["measured_gb_per_s"]
        spread = f"{row.extras['low_gb_per_s']:.0f}-{row.extras['high_gb_per_s']:.0f}"
        comparison = [ABSENT, ABSENT]
        if measured:
            comparison = [str(measured), percent(predicted / measured - 1, signed=True)]
        lines.append(
            [
                row.name,
                percent(profile.occupancy),
                profile.limited_by,
                *comparison,
                f"{predicted:.0f}",
                spread,
                Bar(predicted / profile.analysis.chip.gm_gb_per_s, 6),
            ]
        )
    headers = [
        "<Stream, threads\n× blocks per SM",
        "Occu-\npancy",
        "<Bound\nby",
        "Measured\nGB/s",
        "Error",
    ]
    return Table([*headers, "Predicted\nGB/s", "Range\nGB/s", ""], lines)


def lesson(bench: Bench) -> Lesson:
    device = bench()
    rows = streams(device)
    text = "Each thread handles one 8 B element of 2²⁸ and ends, on memory of "
    evidence: Document = [Line(f"{text}{device.chip.gm_gb_per_s:g} GB/s."), bandwidths(rows)]
    return Lesson(
        rows,
        evidence,
        "A warp that has one load under way gets 256 B for each trip to memory, so at first the "
        "bandwidth is proportional to the warps that an SM holds. As memory fills, each trip takes "
        "longer and the curve bends. Nobody waits for a store, so stores reach the limit sooner. "
        "Occupancy is only one way to have more bytes under way: wider loads are another.",
        partial(plots.bandwidths, rows),
    )
