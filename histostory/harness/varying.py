"""Tries each combination of some macros and constants, under each launch that is listed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product

from histostory.errors import InputError, KernelError
from histostory.harness.sized import Sized
from histostory.harness.sweep import Launch, launches, ranked, require_few
from histostory.harness.target import Target
from histostory.report.rows import Row
from histostory.runtime.loading import as_fault
from histostory.runtime.overrides import Names, Overrides


class Variation:
    """`load` makes the target afresh for each point. Only the last one is kept, for its data."""

    def __init__(
        self,
        name: str,
        load: Callable[[Overrides], Target],
        check: Callable[[Target, str], Row],
    ) -> None:
        self._name = name
        self._load = load
        self._check = check
        self._seen = Names()
        self._refusals: list[InputError] = []
        self._rows = 0  # that have come of a run, or of a kernel's own fault
        self.last: Target | None = None

    def sweep(
        self,
        vary: Mapping[str, Sequence[str]],
        axes: Sequence[Sequence[int]],
        fixed: Mapping[str, str],
    ) -> list[Row]:
        """`axes` are as for a sweep of launches, and `fixed` holds at every point."""
        total = require_few([*axes, *vary.values()])
        rows: list[Row] = []
        for values in product(*vary.values()):
            defines = {**fixed, **dict(zip(vary, values))}
            for row in self._point(defines, vary, axes, len(rows), total):
                rows.append(row.adding(defines=defines))
        if not self._rows:
            raise self._refusals[0]
        if any(row.profile for row in rows):
            self._seen.require(vary, self._name)
        return ranked([replace(row, name=self._name) for row in rows])

    def _point(
        self,
        defines: Mapping[str, str],
        vary: Mapping[str, Sequence[str]],
        axes: Sequence[Sequence[int]],
        done: int,
        total: int,
    ) -> Iterator[Row]:
        try:
            target = self._load(Overrides(defines, self._seen))
        except (KernelError, InputError) as error:
            yield from (self._failed(error, "compile", each) for each in launches(axes))
            return
        target.require(grid=any(axes[0]), block=any(axes[1:]))
        self._keep(target)
        # Another value of a constant may lead to another file.
        is_settled = self._seen.constants.isdisjoint(vary)
        if is_settled and target.has_grid:
            self._seen.require(vary, self._name)
        for number, launch in enumerate(launches(axes), done + 1):
            try:
                row = self._check(target.tuned(*launch), f"{number}/{total}")
                self._rows += 1
            except InputError as error:
                row = self._failed(error, "launch", launch)
            if is_settled and row.profile:  # by now a function has loaded its kernels
                self._seen.require(vary, self._name)
            yield row

    def _keep(self, target: Target) -> None:
        if isinstance(problem := target.problem, Sized):
            earlier = self.last.problem if self.last else None
            problem.take_over(earlier if isinstance(earlier, Sized) else None)
        self.last, self._name = target, target.name

    def _failed(self, error: KernelError | InputError, kind: str, launch: Launch) -> Row:
        if isinstance(error, InputError):
            self._refusals.append(InputError(str(error)))
        else:
            self._rows += 1
        return Row(self._name, None, as_fault(error, kind), *launch)
