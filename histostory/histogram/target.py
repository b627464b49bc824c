"""Loads a histogram kernel and its launch from a Python file. The four cases are such files."""

import linecache
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from histostory.errors import InputError, KernelError, suggestion
from histostory.harness.target import Target
from histostory.histogram.published import Publication, read_publication
from histostory.report.rows import Shape
from histostory.runtime import userfile
from histostory.runtime.device import is_whole_number
from histostory.runtime.kernels import Launchable

CASES_FOLDER = Path(str(files("histostory.cases") / "published.toml")).parent
CASE_FILES = sorted(CASES_FOLDER.glob("[0-9]_*.py"))
PARAMETERS = ("x", "lo", "hi", "y", "n", "bins")


def tutorial() -> Publication:
    return read_publication(CASES_FOLDER / "published.toml")


def load_case(case: int) -> Target:
    path = CASE_FILES[case]
    return replace(target_from_names(path, userfile.run_for_globals(path)), case=case)


def target_from_names(path: Path, names: dict[str, Any]) -> Target:
    """Makes a target of `histogram`, GRID and BLOCK among the globals of a Python file."""
    kernel = _find_kernel(path, names)
    grid = _launch_constant(path, names, "GRID", kernel)
    bound = kernel.launch_bounds
    block = _launch_constant(path, names, "BLOCK", kernel) if bound else None
    return Target(path.stem, kernel, kernel.source.where, grid, block, bound, path)


def _find_kernel(path: Path, names: dict[str, Any]) -> Launchable:
    expected = f"histogram({', '.join(PARAMETERS)})"
    if "histogram" not in names:
        others = [value for value in names.values() if isinstance(value, Launchable)]
        advice = "rename this one, make it an Operator, or run the file with `profile --script`"
        hint = f"; {advice}\n  {others[0].source.where}" if others else ""
        raise InputError(f"{path}:1: the file defines no kernel `{expected}` and no Operator{hint}")
    kernel = names["histogram"]
    if not isinstance(kernel, Launchable):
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
    if is_whole_number(value):
        return int(value)
    if isinstance(value, tuple) and all(map(is_whole_number, value)):
        return tuple(map(int, value))
    lines = linecache.getlines(str(path.absolute()))
    line = next((n for n, text in enumerate(lines, 1) if text.startswith(name)), 1)
    raise InputError(f"{path}:{line}: `{name}` must be an int or a tuple of ints, not {value!r}")
