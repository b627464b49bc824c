"""A data set as a problem for the harness."""

from bisect import bisect_left
from collections.abc import Mapping
from typing import Any

import numpy as np

from histostory.chips.chip import load_chip
from histostory.errors import CapacityError, KernelError
from histostory.harness.target import Outcome, Problem, Trial
from histostory.histogram.dataset import DataSet
from histostory.histogram.generate import corner_cases
from histostory.histogram.mismatch import mismatch
from histostory.histogram.target import PARAMETERS, tutorial
from histostory.ir.types import Array


class HistogramProblem(Problem):
    """The problem of counting one data set into its bins."""

    noun = "data set"

    def __init__(self, data: DataSet) -> None:
        self._data = data
        self.name = data.name

    def __str__(self) -> str:
        return str(self._data)

    @property
    def id(self) -> str:
        return self._data.id

    def _arguments(self, x: Array, bins: int) -> tuple[Any, ...]:
        binning = self._data.binning
        lo, hi = (np.array([end], np.float32) for end in (binning.lo, binning.hi))
        return x.copy(), lo, hi, np.zeros(bins, np.int32), len(x), bins

    def attempt(self, trial: Trial) -> Outcome:
        data = self._data
        arguments = dict(zip(PARAMETERS, self._arguments(data.x, data.binning.bins)))
        try:
            profile = trial.run(list(arguments.values()), {})
        except CapacityError as error:
            self._add_bin_limit(error, trial)
            raise
        if fault := mismatch(data, arguments["y"], trial.target.where):
            fault.element = f"y[{(arguments['y'] != data.golden).argmax()}]"
        return Outcome(profile, fault, arguments)

    def _add_bin_limit(self, fault: KernelError, trial: Trial) -> None:
        """Adds to a fault of capacity how many bins would fit, if fewer would."""

        def too_many(bins: int) -> bool:
            arguments = self._arguments(self._data.x[:0], bins)
            return not trial.kernel.has_room(trial.target.block, trial.device, *arguments)

        bins = self._data.binning.bins
        limit = bisect_left(range(1, bins + 1), True, key=too_many)
        if 0 < limit < bins:
            fault.summary += f": {bins} bins are too many, at most {limit} fit"
            fault.remedy = "use fewer bins, or keep less in UB for each, as a smaller block may"

    def published(self, trial: Trial) -> Mapping[str, float]:
        """Returns figures only if the kernel, launch, data and chip are all the published ones."""
        published = tutorial()
        setup = {"case": trial.target.case, "grid": trial.grid}
        is_same = not trial.target.retuned and self._data.sums == published.extras["sha256"]
        if is_same and trial.device.chip == load_chip(cores=published.cores):
            for each in published.launches:
                if each.setup == setup:
                    return {"task_duration_us": each.time_us, **each.other_figures}
        return {}


def problems(data: DataSet) -> list[Problem]:
    """The corner cases come first, because small data shows a fault sooner and more clearly."""
    return [HistogramProblem(each) for each in (*corner_cases(data.binning), data)]
