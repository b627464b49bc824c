"""Turns what a command names into targets: a case, a histogram's file, or operators."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from traceback import walk_tb
from typing import Any

from histostory.cli.options import Options
from histostory.errors import InputError, KernelError, suggestion
from histostory.harness.operators import Operator
from histostory.harness.sized import Sized
from histostory.harness.target import Problem, Target
from histostory.histogram.cpp_target import CppOptions, load_cpp
from histostory.histogram.problem import Counting
from histostory.histogram.target import from_names
from histostory.runtime import userfile
from histostory.runtime.hooks import supervised
from histostory.runtime.loading import Unloaded, is_cpp, load
from histostory.runtime.overrides import Overrides


def is_operator(target: Target) -> bool:
    return not any(isinstance(problem, Counting) for problem in target.problems)


def refuse_folder(given: Path | None, subject: str, remedy: str) -> None:
    if given and split(given)[0].is_dir():
        raise InputError(f"{subject} is not for an operator's folder: {remedy}")


def split(given: Path) -> tuple[Path, str | None]:
    """`FILE.py::name` picks an operator."""
    file, colons, name = given.name.rpartition("::")
    return (given.with_name(file), name) if colons and file else (given, None)


def load_targets(given: Path, cpp: CppOptions, overrides: Overrides | None = None) -> list[Target]:
    """An operator comes with its problems, and a histogram kernel without."""
    path, wanted = split(given)
    with supervised(overrides=overrides):
        if is_cpp(path):
            return [load_cpp(path, replace(cpp, kernel=wanted or cpp.kernel))]
        names = _names_in(path, overrides)
    operators = {name: value for name, value in names.items() if isinstance(value, Operator)}
    if wanted is None and not operators:
        return [from_names(path, names)]
    if wanted is not None and wanted not in operators:
        hint = suggestion(wanted, operators) or f"; it has {', '.join(operators) or 'none'}"
        raise InputError(f"{path} has no operator `{wanted}`{hint}")
    chosen = [name for name in operators if wanted in (None, name)]
    kernels = [operators[name].kernel for name in chosen]
    if len(failed := [each for each in kernels if isinstance(each, Unloaded)]) == len(kernels):
        raise failed[0].error
    return [replace(operators[name].target(name), path=path) for name in chosen]


def debug_words(target: Target, problem: Problem, named: str, options: Options) -> list[str]:
    """What makes `debug` repeat a run, if anything does. `named` is for a case of a folder."""
    if target.case is not None:
        words = ["--case", str(target.case)]
    elif isinstance(problem, Sized):
        words = [f"{target.path}::{target.name.rpartition('::')[2]}"]
    else:
        words = [named if is_operator(target) else str(target.path)]
    if problem is not target.problem:
        if not isinstance(problem, Sized):
            return []  # one of the awkward data sets, which only `verify` has
        words += ["--size", str(problem.size)]
    for name in "data", "grid", "block", "launch_bounds", "cores", "chip", "kernel", "dynamic_ub":
        if (value := getattr(options, name)) is not None:
            words += [f"--{name.replace('_', '-')}", str(value)]
    words += (f"-D{name}={value}" for name, value in options.defines)
    return words + [f"-I{each}" for each in options.include]


def _names_in(path: Path, overrides: Overrides | None) -> dict[str, Any]:
    """If a `load` stops the file, it is run again so that only that kernel's operators fail."""
    try:
        return userfile.names_in(path, overrides)
    except (KernelError, InputError) as error:
        if not _is_from_load(error):
            raise
        with suppress(KernelError, InputError), supervised(defers_faults=True):
            names = userfile.names_in(path, overrides)
            if any(isinstance(value, Operator) for value in names.values()):
                return names
        raise


def _is_from_load(error: BaseException) -> bool:
    """Bad input is raised anew with the user's line, so its own frames are in its context."""
    causes = filter(None, (error, error.__context__))
    frames = (frame for each in causes for frame, _ in walk_tb(each.__traceback__))
    return any(frame.f_code is load.__code__ for frame in frames)
