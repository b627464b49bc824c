"""Turns what a command names into targets: a case, a histogram's file, or operators."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from traceback import walk_tb
from typing import Any

import click

from histostory.cli.options import Options
from histostory.errors import InputError, KernelError, suggestion
from histostory.harness.operators import Operator
from histostory.harness.sized import SizedProblem
from histostory.harness.target import Problem, Target
from histostory.histogram.cpp_target import CppOptions, load_cpp
from histostory.histogram.problem import HistogramProblem
from histostory.histogram.target import target_from_names
from histostory.runtime import userfile
from histostory.runtime.hooks import supervised
from histostory.runtime.loading import UnloadedKernel, is_cpp, load
from histostory.runtime.overrides import Overrides


def is_operator(target: Target) -> bool:
    return not any(isinstance(problem, HistogramProblem) for problem in target.problems)


def require_case_or_file(case: int | None, file: Path | None) -> None:
    if (case is None) == (file is None):
        raise click.UsageError("give either --case N or a file")


def refuse_folder(given: Path | None, subject: str, remedy: str) -> None:
    if given and split_target(given)[0].is_dir():
        raise InputError(f"{subject} is not for an operator's folder: {remedy}")


def split_target(given: Path) -> tuple[Path, str | None]:
    """Splits `PATH::name` into its parts. The name picks an operator, a kernel or a case."""
    file, colons, name = given.name.rpartition("::")
    return (given.with_name(file), name) if colons and file else (given, None)


def load_targets(given: Path, cpp: CppOptions, overrides: Overrides | None = None) -> list[Target]:
    """Loads a file's targets.

    An operator comes with its problems, and a histogram kernel without.
    """
    path, wanted = split_target(given)
    with supervised(overrides=overrides):
        if is_cpp(path):
            return [load_cpp(path, replace(cpp, kernel=wanted or cpp.kernel))]
        names = _names_in(path, overrides)
    operators = {name: value for name, value in names.items() if isinstance(value, Operator)}
    if wanted is None and not operators:
        return [target_from_names(path, names)]
    if wanted is not None and wanted not in operators:
        hint = suggestion(wanted, operators) or f"; it has {', '.join(operators) or 'none'}"
        raise InputError(f"{path} has no operator `{wanted}`{hint}")
    chosen = [name for name in operators if wanted in (None, name)]
    kernels = [operators[name].kernel for name in chosen]
    failed = [each for each in kernels if isinstance(each, UnloadedKernel)]
    if len(failed) == len(kernels):
        raise failed[0].error
    return [replace(operators[name].target(name), path=path) for name in chosen]


def debug_arguments(target: Target, problem: Problem, options: Options) -> list[str]:
    """Returns the arguments with which `debug` repeats a run, or none if it cannot."""
    if target.case is not None:
        words = ["--case", str(target.case)]
    elif isinstance(problem, SizedProblem):
        words = [f"{target.path}::{target.name.rpartition('::')[2]}"]
    elif target.folder:
        words = [f"{target.folder}::{problem.name}"]
    else:
        words = [str(target.path)]
    if problem is not target.problem:
        if not isinstance(problem, SizedProblem):
            return []  # a corner case of the histogram, which only `verify` runs
        words += ["--size", str(problem.size)]
    for name in "data", "grid", "block", "launch_bounds", "cores", "chip", "kernel", "dynamic_ub":
        value = getattr(options, name)
        if value is not None:
            words += [f"--{name.replace('_', '-')}", str(value)]
    words += (f"-D{name}={value}" for name, value in options.defines)
    return words + [f"-I{each}" for each in options.include]


def _names_in(path: Path, overrides: Overrides | None) -> dict[str, Any]:
    """Runs a Python file and returns its globals.

    If a `load` of C++ stops the file, it is run again with that fault deferred, so that only the
    operators of that kernel fail.
    """
    try:
        return userfile.run_for_globals(path, overrides)
    except (KernelError, InputError) as error:
        if not _is_from_load(error):
            raise
        with suppress(KernelError, InputError), supervised(defers_faults=True):
            names = userfile.run_for_globals(path, overrides)
            if any(isinstance(value, Operator) for value in names.values()):
                return names
        raise


def _is_from_load(error: BaseException) -> bool:
    """Also searches the error's context, since bad input is raised anew with the user's line."""
    causes = filter(None, (error, error.__context__))
    frames = (frame for each in causes for frame, _ in walk_tb(each.__traceback__))
    return any(frame.f_code is load.__code__ for frame in frames)
