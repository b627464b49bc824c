"""What the commands that run kernels share: the device, the data, progress and output."""

import os
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from rich.console import Console

from histostory.cli.options import Options
from histostory.cli.targets import debug_arguments, load_targets, require_case_or_file, split_target
from histostory.errors import InputError, Position, printable
from histostory.harness.target import Outcome, Problem, Target, check
from histostory.histogram import dataset
from histostory.histogram.cpp_target import CppOptions
from histostory.histogram.dataset import DataSet
from histostory.histogram.generate import tutorial_data
from histostory.histogram.problem import problems
from histostory.histogram.target import load_case
from histostory.report import formats, plots, tables
from histostory.report.document import Document, Line
from histostory.report.rows import Row
from histostory.runtime.device import Device
from histostory.runtime.hooks import loop_status, supervised, supervisor
from histostory.runtime.loading import is_cpp, macro_definitions
from histostory.runtime.overrides import Overrides
from histostory.runtime.userfile import importable

if TYPE_CHECKING:
    from histostory.cli.folder_targets import FolderTargets


def warn(text: str) -> None:
    click.echo(printable(text), err=True)


def publish(
    format: str, document: Document, records: Mapping[str, Any] | list[dict[str, Any]]
) -> None:
    """Prints the document as a table or Markdown, or the records as JSON or CSV."""
    if format == "table":
        formats.show(document)
    elif format == "markdown":
        sys.stdout.write(formats.as_markdown(document))
    elif format == "json":
        sys.stdout.write(formats.as_json(records))
    else:
        sys.stdout.write(formats.as_csv(records if isinstance(records, list) else [records]))


def group_by_fault(rows: Sequence[Row]) -> list[list[Row]]:
    """Groups failed rows whose faults have the same kind and line."""
    groups: dict[object, list[Row]] = {}
    for row in rows:
        assert row.error
        groups.setdefault((row.error.kind, row.error.where), []).append(row)
    return list(groups.values())


def _is_python(path: Path) -> bool:
    return not (is_cpp(path) or path.is_dir())


class Session:
    """One run of a command. It loads targets, checks them on its device, and prints the rows."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self._defines: Overrides | None = None  # the -D values that `require_defines` checks
        self._defines_files = ""  # the files that they are for
        self.device = Device(
            chip=options.chip,
            cores=options.cores,
            checks=not options.no_checks,
            strict=options.strict,
            max_passes=options.max_passes,
        )
        limits = self.device.chip.architecture
        for name, size, limit in (
            ("--grid", options.grid, limits.most_blocks),
            ("--block", options.block, limits.most_threads),
            ("--launch-bounds", options.launch_bounds, limits.most_threads),
        ):
            if size and size > limit:
                raise click.BadParameter(f"{size} is not from 1 to {limit}", param_hint=f"'{name}'")
        if options.plot:
            plots.check_can_draw(options.plot)

    @cached_property
    def data(self) -> DataSet:
        data = dataset.load(self.options.data) if self.options.data else tutorial_data()
        if data.binning.is_widened:
            warn(f"Note: min = max = {data.binning.lo!s}, so the range is widened by 1 each way.")
        return data

    def heading(self, *targets: Target) -> Line:
        data = "; ".join(dict.fromkeys(str(target.problem) for target in targets))
        architecture = self.device.chip.architecture
        cores = self.device.cores
        chip = ", ".join(filter(None, [architecture.label, architecture.wording(f"{cores} cores")]))
        return Line(f"Data: {data}; {chip}")

    def target(
        self, case: int | None, file: Path | None, varied: Overrides | None = None
    ) -> Target:
        """Loads the only target of a command, which must be able to take the launch options."""
        require_case_or_file(case, file)
        cases = [] if case is None else [case]
        target, *others = self.targets(cases, [file] if file else [], varied)
        if others:
            names = ", ".join(each.name for each in (target, *others))
            raise InputError(
                f"{file} has the operators {names}: name one, as in {file}::{target.name}"
            )
        target.require(self.options.grid, self.options.block or self.options.launch_bounds)
        return target

    def targets(
        self, cases: Sequence[int], files: Sequence[Path], varied: Overrides | None = None
    ) -> list[Target]:
        """Loads cases of the tutorial and files, and applies the options to their targets.

        `varied` is a point of a sweep, and includes the values of -D.
        """
        paths = [split_target(file)[0] for file in files]
        has_cpp = not all(map(_is_python, paths))
        if not has_cpp and replace(self._cpp, defines={}) != CppOptions():
            raise click.UsageError("--kernel, -I and --dynamic-ub are for a C++ file")
        if self.options.defines and not files:
            raise click.UsageError("-D is for a C++ file or a Python file, and not for a case")
        defines = Overrides(macro_definitions(self._cpp.defines)) if self.options.defines else None
        with self.divert_stdout():
            loaded = list(map(load_case, dict.fromkeys(cases)))
            for file in dict.fromkeys(files):
                path, _ = split_target(file)
                overrides = varied or (defines if _is_python(path) else None)
                loaded += (replace(t, overrides=overrides) for t in self._load(file, overrides))
        if defines and not has_cpp:  # a compiler takes any -D, so only Python's are checked
            self._defines = Overrides(defines.values, (varied or defines).seen)
            self._defines_files = ", ".join(dict.fromkeys(each.name for each in paths))
            if not varied and all(target.has_grid for target in loaded):
                self.require_defines()
        if self.options.data and any(target.problems for target in loaded):
            raise click.UsageError("--data is for histograms: an operator makes its own data")
        names = [target.name for target in loaded]
        targets = [self._apply_options(each, names.count(each.name) > 1) for each in loaded]
        return list({target.name: target for target in targets}.values())

    def _apply_options(self, loaded: Target, is_ambiguous: bool) -> Target:
        """Sets the launch and a histogram's data. An ambiguous name is qualified by its path."""
        options = self.options
        target = loaded.with_launch_shape(options.grid, options.block, options.launch_bounds)
        if is_ambiguous and loaded.path and loaded.case is None:
            operator = f"::{loaded.name}" if loaded.problems else ""
            target = replace(target, name=(loaded.folder or loaded.path).as_posix() + operator)
        if not loaded.problems:
            target = replace(target, problems=self._histograms, timed=-1)
        if not options.launch_bounds and target.launch_bounds != loaded.launch_bounds:
            bounds = f"from {loaded.launch_bounds} to {target.launch_bounds}"
            warn(f"Note: --block raises the launch bound of {target.name} {bounds}.")
        return target

    def require_defines(self) -> None:
        """Refuses a -D that has set nothing.

        A target that is a function may load its kernels as it runs, so it is checked afterwards.
        """
        if self._defines:
            self._defines.seen.require(self._defines.values, self._defines_files)

    def _load(self, file: Path, overrides: Overrides | None) -> list[Target]:
        path, wanted = split_target(file)
        if path.is_dir():
            return [self._first_case(path, wanted)]
        return load_targets(file, self._cpp, overrides)

    def open_folder(self, path: Path, wanted: str | None) -> "FolderTargets":
        # Other targets should not pay for importing it.
        from histostory.cli.folder_targets import FolderTargets

        return FolderTargets(path, wanted, self.options, self.device.chip, self.progress)

    def _first_case(self, path: Path, wanted: str | None) -> Target:
        """Returns the folder's case that is named, or else its first that is not skipped."""
        folder = self.open_folder(path, wanted)
        reasons = []
        for target in folder:
            reason = folder.reason_to_skip(target)
            if not reason:
                return target
            reasons.append(reason)
        raise folder.all_skipped_error(reasons)

    @cached_property
    def _histograms(self) -> list[Problem]:
        return problems(self.data)

    @property
    def _cpp(self) -> CppOptions:
        given = self.options
        return CppOptions(given.kernel, dict(given.defines), given.include, given.dynamic_ub)

    @contextmanager
    def divert_stdout(self) -> Iterator[None]:
        """Sends what a user's code prints to stderr, if stdout is for JSON, CSV or Markdown."""
        with ExitStack() as stack:
            if self.options.format != "table":
                stack.enter_context(redirect_stdout(sys.stderr))
                with suppress(OSError):  # child processes and C libraries write to descriptor 1
                    saved = os.dup(1)
                    stack.callback(os.close, saved)
                    stack.callback(os.dup2, saved, 1)
                    os.dup2(2, 1)
            yield

    @contextmanager
    def progress(self, label: str) -> Iterator[None]:
        """Shows a progress bar if stderr is a terminal, and diverts what a user's code prints."""
        with ExitStack() as stack:
            if sys.stderr.isatty():
                from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

                columns = (
                    TextColumn("{task.description}", markup=False),
                    BarColumn(),
                    TimeElapsedColumn(),
                )
                bar = Progress(
                    *columns,
                    console=Console(stderr=True),
                    transient=True,
                    redirect_stdout=sys.stdout.isatty(),
                )
                task = stack.enter_context(bar).add_task(printable(label), total=1)

                def on_loop(where: Position, passes: int) -> None:
                    status = loop_status(where, passes)
                    bar.update(task, description=f"{printable(label)}: {status}")

                def on_progress(done: float) -> None:
                    bar.update(task, completed=done)

                stack.enter_context(supervised(progress=on_progress, on_long_loop=on_loop))
            stack.enter_context(self.divert_stdout())
            yield

    def check(
        self, target: Target, problem: Problem | None = None, step: str = ""
    ) -> tuple[Row, Outcome | None]:
        """Runs a target. A fault about a wrong element gets the `debug` command that watches it."""
        with self.progress(f"{step} {target.name}".strip()):
            row, outcome = check(target, problem or target.problem, self.device)
        if row.error and row.error.element:
            words = debug_arguments(target, problem or target.problem, self.options)
            if words and not supervisor().debugger:
                command = shlex.join(["histostory", "debug", *words, "--watch", row.error.element])
                row.error.notes.append(f"To see each write: {command}")
        return row, outcome

    def data_id(self, target: Target) -> str:
        with self.divert_stdout(), importable(target.path):
            return target.problem.id

    def check_all(self, targets: Sequence[Target]) -> list[Row]:
        return [self.check(t, step=f"{n}/{len(targets)}")[0] for n, t in enumerate(targets, 1)]

    def finish(
        self, document: Document, rows: Row | Sequence[Row], faults: Sequence[str] | None = None
    ) -> bool:
        """Prints the results, then each fault once. Returns whether all passed."""
        records = rows.as_dict() if isinstance(rows, Row) else [row.as_dict() for row in rows]
        rows = [rows] if isinstance(rows, Row) else rows
        attempted = [row for row in rows if row.profile or row.error]
        # A run that stopped at a fault may not have loaded the kernel that a -D is for.
        if attempted and all(row.profile for row in attempted):
            self.require_defines()
        publish(self.options.format, [*document, *tables.launch_origins(rows)], records)
        sys.stdout.flush()
        if faults is None:
            faults = [row.fault for row in rows if row.error]
        for fault in dict.fromkeys(faults):
            warn(f"\n{fault}")
        return not faults
