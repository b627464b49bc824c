"""A kernel with its launch, the problems that it is given, and the row that comes of one."""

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
from histostory.runtime.loading import Unloaded
from histostory.runtime.overrides import Overrides
from histostory.timing.profile import Profile, in_sequence


class Outcome(NamedTuple):
    """Of a kernel that ran to its end."""

    profile: Profile | None  # None if a function had nothing to launch
    error: KernelError | None
    arguments: Mapping[str, Any]


class Problem(ABC):
    """Some data, and how to judge what a kernel makes of it. Its `str` is for a heading."""

    name: str
    noun: str  # what `verify` calls one

    @property
    @abstractmethod
    def id(self) -> str:
        """A hash of the data."""

    @abstractmethod
    def attempt(self, trial: "Trial") -> Outcome: ...

    def grid_by(self, rule: Callable[..., Any], block: Shape | None) -> Shape:
        raise NotImplementedError

    def published(self, trial: "Trial") -> Mapping[str, float]:
        """The figures of this very launch on a chip, by their profile keys."""
        return {}

    def described(self, row: Row) -> Row:
        """The row of its last attempt, with what only it knows."""
        return row


@dataclass(frozen=True)
class Target:
    name: str
    kernel: Launchable | Callable[..., object]  # or a function that makes launches of its own
    where: Position
    grid: Shape | Callable[..., Any] | None = None  # None if nothing has said so far
    block: Shape | None = None
    launch_bounds: int | None = None  # None if its launch has no block
    path: Path | None = None
    problems: Sequence[Problem] = ()  # that `verify` runs
    timed: int = 0  # the one of them that the other commands run
    case: int | None = None
    retuned: bool = False  # whether the block or the bound differs from the file's
    origins: Mapping[str, str] | None = None  # where a C++ kernel's grid and block come from
    overrides: Overrides | None = None  # for the C++ that it loads while it runs

    @property
    def problem(self) -> Problem:
        return self.problems[self.timed]

    @property
    def has_grid(self) -> bool:
        return isinstance(self.kernel, Launchable)

    def overriding(self) -> AbstractContextManager[None]:
        return supervised(overrides=self.overrides or supervisor().overrides)

    def require(self, grid: object, block: object) -> None:
        """Refuse to tune a part of the launch that it lacks."""
        if isinstance(self.kernel, Unloaded):
            return
        if (grid or block) and not self.has_grid:
            raise InputError(f"{self.name} makes its own launches: it has no grid or block to set")
        if block and self.launch_bounds is None:
            is_mixed = isinstance(self.kernel, BlockKernel) and self.kernel.starts_threads
            kind = "starts its own threads" if is_mixed else "is MTE+Scalar"
            hint = "; make the size in asc_vf_call a macro, for -D or `sweep --vary`" * is_mixed
            raise InputError(f"{self.name} {kind}: it has no block size or launch bound{hint}")

    def tuned(self, grid: Shape | None, block: int | None, launch_bounds: int | None) -> "Target":
        """Under another launch. A block above the kernel's own bound raises the bound."""
        target = replace(self, grid=grid or self.grid) if self.has_grid else self
        if self.origins is not None:
            given = {"grid": grid, "block": self.launch_bounds and block}
            chosen = {part: f"--{part}" for part, size in given.items() if size}
            target = replace(target, origins={**self.origins, **chosen})
        if self.launch_bounds is None:
            return target
        launch = block or self.block, launch_bounds or max(self.launch_bounds, block or 0)
        retuned = launch != (self.block, self.launch_bounds)
        return replace(target, block=launch[0], launch_bounds=launch[1], retuned=retuned)

    def grid_for(self, problem: Problem) -> Shape | None:
        for part, needed in ("grid", self.has_grid), ("block", self.launch_bounds):
            if needed and getattr(self, part) is None:
                place = f"as a constant {part.upper()}" if self.origins is not None else "to it"
                summary = f"{self.name} has no {part}: pass --{part}, or give one {place}"
                raise InputError(f"{summary}\n  {self.where}")
        return problem.grid_by(self.grid, self.block) if callable(self.grid) else self.grid


class Trial(NamedTuple):
    """A target whose launch is settled."""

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
        outer = supervisor().launched
        if isinstance(debugger := supervisor().debugger, WriteWatch):
            debugger.arrays = arrays_in(named, target.where)
        watching = supervised(device=self.device, watchers=watchers, launched=profiles.append)
        with target.overriding(), watching:
            if target.has_grid:
                shape = (self.grid, target.block) if target.launch_bounds else self.grid
                self.kernel[shape](*args, **named)
            else:
                userfile.call(self.kernel, *args, **named)
        for profile in profiles:
            outer(profile)
        return in_sequence(profiles) if profiles else None


def check(target: Target, problem: Problem, device: Device) -> tuple[Row, Outcome | None]:
    """A fault of the kernel becomes the row's error."""
    outcome = None
    extras = {} if target.origins is None else {"launch_from": target.origins}
    # A problem may load the kernel itself, as a folder's case does.
    with userfile.importable(target.path), target.overriding():
        trial = Trial(target, target.grid_for(problem), device)
        try:
            outcome = problem.attempt(trial)
            error = outcome.error
        except KernelError as fault:
            error = fault.with_traceback(None)  # whose frames hold the run's arrays
        published = problem.published(trial)
        facts = published.get("task_duration_us"), problem.id, device.chip.id
    launch = trial.grid, target.block, target.launch_bounds
    profile = outcome.profile if outcome else None
    if outcome and not profile and target.problems and problem is target.problem:
        raise InputError(f"{target.name} launched no kernel, so it has no time\n  {target.where}")
    row = Row(target.name, profile, error, *launch, *facts, extras, published)
    return problem.described(row), outcome
