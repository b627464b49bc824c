"""`check` runs a `Target` (a kernel and its launch) on a `Problem` (data and a verdict)."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from histostory.checks.provenance import Watcher
from histostory.checks.watching import WriteWatch
from histostory.errors import InputError, KernelError, Position
from histostory.harness.arguments import arrays_in
from histostory.report.rows import Row, Shape
from histostory.runtime import userfile
from histostory.runtime.device import Device
from histostory.runtime.hooks import supervised, supervisor
from histostory.runtime.kernels import BlockKernel, Kernel, Launchable
from histostory.runtime.loading import UnloadedKernel
from histostory.runtime.overrides import Overrides
from histostory.timing.profile import Profile, sum_launches


class Outcome(NamedTuple):
    """The result of a kernel that ran to its end. `error` is set if its output is wrong."""

    profile: Profile | None  # None if a function had nothing to launch
    error: KernelError | None
    arguments: Mapping[str, Any]


class Problem(ABC):
    """Input data, and the check of a kernel's output for it. Its `str` goes into a heading."""

    name: str
    noun: str  # what `verify` calls such a problem, as in "on 3 sizes"

    @property
    @abstractmethod
    def id(self) -> str:
        """A hash of the data."""

    @abstractmethod
    def attempt(self, trial: "Trial") -> Outcome:
        """Runs the kernel and checks its output. A fault that stops the kernel is raised."""

    def grid_by(self, rule: Callable[..., Any], block: Shape | None) -> Shape:
        """Evaluates a grid that is given as a function of the size and the block."""
        raise NotImplementedError

    def published(self, trial: "Trial") -> Mapping[str, float]:
        """Returns what was measured for this very launch on a chip, under a profile's keys."""
        return {}

    def add_row_details(self, row: Row) -> Row:
        """Returns the row of the last attempt, with any details that only the problem knows."""
        return row


@dataclass(frozen=True)
class Target:
    """A kernel, its launch, and the problems to run it on."""

    name: str
    kernel: Launchable | Callable[..., object]  # or a function that makes launches of its own
    where: Position
    grid: Shape | Callable[..., Any] | None = None  # None until a file or an option gives one
    block: Shape | None = None
    launch_bounds: int | None = None  # None if its launch has no block
    path: Path | None = None  # its file, whose folder is importable while it runs
    problems: Sequence[Problem] = ()  # `verify` runs them all
    timed: int = 0  # the index of the problem that the other commands run
    case: int | None = None  # its number, if it is a case of the tutorial
    retuned: bool = False  # whether the block or the bound differs from the file's
    origins: Mapping[str, str] | None = None  # where a C++ kernel's grid and block come from
    overrides: Overrides | None = None  # for the C++ that it loads while it runs
    folder: Path | None = None  # for a case of an operator's folder: that folder, as typed

    @property
    def problem(self) -> Problem:
        return self.problems[self.timed]

    @property
    def has_grid(self) -> bool:
        """Whether it is a single kernel, and not a function that makes its own launches."""
        return isinstance(self.kernel, Launchable)

    def apply_overrides(self) -> AbstractContextManager[None]:
        return supervised(overrides=self.overrides or supervisor().overrides)

    def require(self, grid: object, block: object) -> None:
        """Refuses a grid or a block that is given for a target which takes none."""
        if isinstance(self.kernel, UnloadedKernel):
            return
        if (grid or block) and not self.has_grid:
            raise InputError(f"{self.name} makes its own launches: it has no grid or block to set")
        if block and self.launch_bounds is None:
            reason = "it has no block size or launch bound"
            if isinstance(self.kernel, BlockKernel) and self.kernel.starts_threads:
                remedy = "make the size in asc_vf_call a macro, for -D or `sweep --vary`"
                raise InputError(f"{self.name} starts its own threads: {reason}; {remedy}")
            raise InputError(f"{self.name} is MTE+Scalar: {reason}")

    def with_launch_shape(
        self, grid: Shape | None, block: int | None, launch_bounds: int | None
    ) -> "Target":
        """Returns a copy with another launch. A block above the launch bound raises the bound."""
        target = replace(self, grid=grid or self.grid) if self.has_grid else self
        if self.origins is not None:
            given = {"grid": grid, "block": self.launch_bounds and block}
            chosen = {part: f"--{part}" for part, size in given.items() if size}
            target = replace(target, origins={**self.origins, **chosen})
        if self.launch_bounds is None:
            return target
        new_block = block or self.block
        new_bound = launch_bounds or max(self.launch_bounds, block or 0)
        retuned = (new_block, new_bound) != (self.block, self.launch_bounds)
        return replace(target, block=new_block, launch_bounds=new_bound, retuned=retuned)

    def grid_for(self, problem: Problem) -> Shape | None:
        for part, needed in ("grid", self.has_grid), ("block", self.launch_bounds):
            if needed and getattr(self, part) is None:
                place = f"as a constant {part.upper()}" if self.origins is not None else "to it"
                summary = f"{self.name} has no {part}: pass --{part}, or give one {place}"
                raise InputError(f"{summary}\n  {self.where}")
        return problem.grid_by(self.grid, self.block) if callable(self.grid) else self.grid


class Trial(NamedTuple):
    """A target that is ready to launch, with its grid for one problem and a device."""

    target: Target
    grid: Shape | None
    device: Device

    @property
    def kernel(self) -> Any:
        kernel = self.target.kernel
        bound = self.target.launch_bounds
        return kernel.with_launch_bounds(bound) if isinstance(kernel, Kernel) and bound else kernel

    def run(
        self, args: Sequence[Any], named: Mapping[str, Any], watchers: Sequence[Watcher] = ()
    ) -> Profile | None:
        target = self.target
        profiles = list[Profile]()
        outer_callback = supervisor().on_launch
        debugger = supervisor().debugger
        if isinstance(debugger, WriteWatch):
            debugger.arrays = arrays_in(named, target.where)
        watching = supervised(device=self.device, watchers=watchers, on_launch=profiles.append)
        with target.apply_overrides(), watching:
            if target.has_grid:
                shape = (self.grid, target.block) if target.launch_bounds else self.grid
                self.kernel[shape](*args, **named)
            else:
                userfile.call(self.kernel, *args, **named)
        for profile in profiles:
            outer_callback(profile)
        return sum_launches(profiles) if profiles else None


def check(target: Target, problem: Problem, device: Device) -> tuple[Row, Outcome | None]:
    """Runs the target on the problem. A fault of the kernel becomes the row's error."""
    outcome = None
    extras = {} if target.origins is None else {"launch_from": target.origins}
    # A problem may load the kernel itself, as a folder's case does.
    with userfile.importable(target.path), target.apply_overrides():
        trial = Trial(target, target.grid_for(problem), device)
        try:
            outcome = problem.attempt(trial)
            error = outcome.error
        except KernelError as fault:
            error = fault.with_traceback(None)  # its frames would keep the run's arrays alive
        published = problem.published(trial)
        data_id = problem.id
    profile = outcome.profile if outcome else None
    if outcome and not profile and target.problems and problem is target.problem:
        raise InputError(f"{target.name} launched no kernel, so it has no time\n  {target.where}")
    row = Row(
        target.name,
        profile,
        error,
        grid=trial.grid,
        block=target.block,
        launch_bounds=target.launch_bounds,
        measured_us=published.get("task_duration_us"),
        data_id=data_id,
        chip_id=device.chip.id,
        extras=extras,
        published=published,
    )
    return problem.add_row_details(row), outcome
