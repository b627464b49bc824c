"""Sweeps macros and constants. Each combination of their values is a point of the sweep."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product

from histostory.errors import InputError, KernelError
from histostory.harness.sized import SizedProblem
from histostory.harness.sweep import Launch, count_combinations, launches, mark_best
from histostory.harness.target import Target
from histostory.report.rows import Row
from histostory.runtime.loading import as_fault
from histostory.runtime.overrides import Overrides, SettableNames


class Variation:
    """One sweep of `--vary`, in which `load` makes the target afresh for each point.

    Only the last target is kept, so that the next can reuse its data.
    """

    def __init__(
        self,
        name: str,
        load: Callable[[Overrides], Target],
        check: Callable[[Target, str], Row],
    ) -> None:
        self._name = name
        self._load = load
        self._check = check
        self._seen = SettableNames()
        self._input_errors: list[InputError] = []
        self._has_result = False  # whether some point ran, or failed by a fault of the kernel
        self.last: Target | None = None

    def sweep(
        self,
        vary: Mapping[str, Sequence[str]],
        axes: Sequence[Sequence[int]],
        fixed: Mapping[str, str],
    ) -> list[Row]:
        """Returns a row for each point under each launch.

        `axes` are the grids, the blocks and the launch bounds. `fixed` is defined at every point.
        """
        total = count_combinations([*axes, *vary.values()])
        rows: list[Row] = []
        for values in product(*vary.values()):
            defines = {**fixed, **dict(zip(vary, values))}
            for row in self._try_point(defines, vary, axes, len(rows), total):
                rows.append(row.with_extras(defines=defines))
        if not self._has_result:
            raise self._input_errors[0]
        if any(row.profile for row in rows):
            self._seen.require(vary, self._name)
        return mark_best([replace(row, name=self._name) for row in rows])

    def _try_point(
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
            yield from (self._failure_row(error, "compile", each) for each in launches(axes))
            return
        target.require(grid=any(axes[0]), block=any(axes[1:]))
        self._switch_to(target)
        # A varied name that no file has is refused as early as possible. But if a Python constant
        # is varied, a later value may load another file, which has the name.
        files_are_fixed = self._seen.constants.isdisjoint(vary)
        if files_are_fixed and target.has_grid:
            self._seen.require(vary, self._name)
        for number, launch in enumerate(launches(axes), done + 1):
            try:
                row = self._check(target.with_launch_shape(*launch), f"{number}/{total}")
                self._has_result = True
            except InputError as error:
                row = self._failure_row(error, "launch", launch)
            if files_are_fixed and row.profile:  # a function has loaded its kernels once it has run
                self._seen.require(vary, self._name)
            yield row

    def _switch_to(self, target: Target) -> None:
        problem = target.problem
        if isinstance(problem, SizedProblem):
            earlier = self.last.problem if self.last else None
            problem.reuse_results(earlier if isinstance(earlier, SizedProblem) else None)
        self.last = target
        self._name = target.name

    def _failure_row(self, error: KernelError | InputError, kind: str, launch: Launch) -> Row:
        if isinstance(error, InputError):
            self._input_errors.append(InputError(str(error)))
        else:
            self._has_result = True
        return Row(self._name, None, as_fault(error, kind), *launch)
