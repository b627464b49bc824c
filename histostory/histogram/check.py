"""Runs a histogram kernel on a data set and judges the outcome."""

from bisect import bisect_left
from typing import Any

import numpy as np

from histostory.chips.chip import load_chip
from histostory.errors import CapacityError, KernelError
from histostory.histogram.dataset import DataSet
from histostory.histogram.mismatch import mismatch
from histostory.histogram.target import Target, tutorial
from histostory.ir.types import Array
from histostory.report.rows import Row
from histostory.runtime import userfile
from histostory.runtime.device import Device


def check(target: Target, data: DataSet, device: Device) -> tuple[Row, Array | None]:
    """The row, and the counts if the kernel ran to its end."""
    arguments = _arguments(data, data.x.copy(), data.binning.bins)
    launch = *target.shape, device
    profile = counts = None
    with userfile.importable(target.path):
        try:
            profile, counts = target.launchable[launch](*arguments), arguments[3]
            error = mismatch(data, counts, target.kernel.source.where)
        except KernelError as fault:
            error = fault
            if isinstance(fault, CapacityError):
                _say_how_many_bins_fit(fault, target, data, device)
    row = Row(
        target.name,
        profile,
        error,
        target.grid,
        target.block,
        target.launch_bounds,
        _measured(target, data, device),
        data.id,
        device.chip.id,
        {} if target.origins is None else {"launch_from": target.origins},
    )
    return row, counts


def _arguments(data: DataSet, x: Array, bins: int) -> tuple[Any, ...]:
    lo, hi = (np.array([end], np.float32) for end in (data.binning.lo, data.binning.hi))
    return x, lo, hi, np.zeros(bins, np.int32), len(x), bins


def _say_how_many_bins_fit(
    fault: KernelError, target: Target, data: DataSet, device: Device
) -> None:
    def too_many(bins: int) -> bool:
        arguments = _arguments(data, data.x[:0].copy(), bins)
        return not target.launchable.has_room(target.block, device, *arguments)

    bins = data.binning.bins
    if 0 < (most := bisect_left(range(1, bins + 1), True, key=too_many)) < bins:
        fault.summary += f": {bins} bins are too many, at most {most} fit"
        fault.remedy = "use fewer bins, or keep less in UB for each, as a smaller block may"


def _measured(target: Target, data: DataSet, device: Device) -> float | None:
    """The published time, if kernel, launch, data and chip are all the published ones."""
    published = tutorial()
    if target.retuned or data.sums != published.extras["sha256"]:
        return None
    if device.chip != load_chip(cores=published.cores):
        return None
    setup = {"case": target.case, "grid": target.grid}
    return next((launch.time_us for launch in published.launches if launch.setup == setup), None)
