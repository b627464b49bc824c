"""A histogram kernel and its launch, loaded from a file. The four cases are such files."""

import linecache
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from histostory.errors import InputError, KernelError, suggestion
from histostory.histogram.published import Publication, read_publication
from histostory.report.rows import Shape
from histostory.runtime import userfile
from histostory.runtime.device import is_whole
from histostory.runtime.kernels import Kernel, Launchable

CASES_FOLDER = Path(str(files("histostory.cases") / "published.toml")).parent
CASE_FILES = sorted(CASES_FOLDER.glob("[0-9]_*.py"))
PARAMETERS = ("x", "lo", "hi", "y", "n", "bins")


def tutorial() -> Publication:
    return read_publication(CASES_FOLDER / "published.toml")


@dataclass(frozen=True)
class Target:
    name: str
    path: Path
    kernel: Launchable
    grid: Shape | None  # None if a C++ file does not say, until it is tuned
    block: Shape | None
    launch_bounds: int | None  # None for block-level code, whose launch has no block
    case: int | None = None
    retuned: bool = False  # whether the block or the bound differs from the file's
    origins: Mapping[str, str] | None = None  # where a C++ kernel's grid and block come from

    def tuned(self, grid: int | None, block: int | None, launch_bounds: int | None) -> "Target":
        """Under another launch. A block above the kernel's own bound raises the bound."""
        target = replace(self, grid=grid or self.grid)
        if self.origins is not None:
            given = {"grid": grid, "block": self.launch_bounds and block}
            chosen = {part: f"--{part}" for part, size in given.items() if size}
            target = replace(target, origins={**self.origins, **chosen})
        if self.launch_bounds is None:
            return target
        launch = block or self.block, launch_bounds or max(self.launch_bounds, block or 0)
        retuned = launch != (self.block, self.launch_bounds)
        return replace(target, block=launch[0], launch_bounds=launch[1], retuned=retuned)

    @property
    def shape(self) -> tuple[Shape, ...]:
        """What goes between the brackets of a launch."""
        sizes = {"grid": self.grid, **({"block": self.block} if self.launch_bounds else {})}
        for part, size in sizes.items():
            if size is None:
                summary = f"{self.path} gives no constant {part} for this kernel"
                remedy = f"pass --{part}, or define a constant {part.upper()}"
                raise InputError(f"{summary}: {remedy}\n  {self.kernel.source.where}")
        return tuple(size for size in sizes.values() if size is not None)

    @property
    def launchable(self) -> Launchable:
        if isinstance(self.kernel, Kernel) and self.launch_bounds:
            return self.kernel.with_launch_bounds(self.launch_bounds)
        return self.kernel


def load_case(case: int) -> Target:
    return replace(load_file(CASE_FILES[case]), case=case)


def load_file(path: Path) -> Target:
    code = userfile.compile_file(path)
    try:
        names = vars(userfile.execute(path, code, "histostory_target"))
    except (Exception, SystemExit) as error:
        raise userfile.failure(path, error) from None
    kernel = _kernel(path, names)
    grid = _launch_constant(path, names, "GRID", kernel)
    if kernel.launch_bounds is None:
        return Target(path.stem, path, kernel, grid, None, None)
    block = _launch_constant(path, names, "BLOCK", kernel)
    return Target(path.stem, path, kernel, grid, block, kernel.launch_bounds)


def _kernel(path: Path, names: dict[str, Any]) -> Launchable:
    expected = f"histogram({', '.join(PARAMETERS)})"
    if "histogram" not in names:
        found = [v for v in names.values() if isinstance(v, Launchable)]
        advice = "rename this one, or run a program of any kernels with `profile --script`"
        hint = f"; {advice}\n  {found[0].source.where}" if found else ""
        raise InputError(f"{path}:1: the file defines no kernel `{expected}`{hint}")
    if not isinstance(kernel := names["histogram"], Launchable):
        line = getattr(getattr(kernel, "__code__", None), "co_firstlineno", 1)
        remedy = "mark it with @asc.kernel or @aicore.kernel"
        raise InputError(f"{path}:{line}: `histogram` is not a kernel; {remedy}")
    try:
        kernel.source.signature.bind(*PARAMETERS)
    except (TypeError, KernelError) as error:
        summary = f"the kernel's signature must be `{expected}`: {error}"
        raise InputError(f"{summary}\n  {kernel.source.where}") from None
    return kernel


def _launch_constant(path: Path, names: dict[str, Any], name: str, kernel: Launchable) -> Shape:
    if name not in names:
        hint = suggestion(name.lower(), [n for n in names if n.lower() == name.lower()])
        summary = f"{path} defines no constant `{name}` for its kernel's launch{hint}"
        raise InputError(f"{summary}\n  {kernel.source.where}")
    value = names[name]
    if is_whole(value):
        return int(value)
    if isinstance(value, tuple) and all(map(is_whole, value)):
        return tuple(map(int, value))
    lines = linecache.getlines(str(path.absolute()))
    line = next((n for n, text in enumerate(lines, 1) if text.startswith(name)), 1)
    raise InputError(f"{path}:{line}: `{name}` must be an int or a tuple of ints, not {value!r}")
