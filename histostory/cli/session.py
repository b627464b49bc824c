"""What the commands that run kernels share: the device, the data, progress and output."""

import os
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import click
from rich.console import Console

from histostory.cli.options import Options
from histostory.cli.targets import debug_words, load_targets, split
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
from histostory.runtime.loading import definitions, is_cpp
from histostory.runtime.overrides import Overrides
from histostory.runtime.userfile import importable


def warn(text: str) -> None:
    click.echo(printable(text), err=True)


def publish(
    format: str, document: Document, records: Mapping[str, Any] | list[dict[str, Any]]
) -> None:
    if format == "table":
        formats.show(document)
    elif format == "markdown":
        sys.stdout.write(formats.as_markdown(document))
    elif format == "json":
        sys.stdout.write(formats.as_json(records))
    else:
        sys.stdout.write(formats.as_csv(records if isinstance(records, list) else [records]))


class Session:
    def __init__(self, options: Options) -> None:
        self.options = options
        self._named: dict[str, str] = {}  # how a command names each case of a folder
        self._overrides: Overrides | None = None  # those of -D, while its names are unconfirmed
        self._subject = ""  # the files that they are for
        self.device = Device(
            chip=options.chip,
            cores=options.cores,
            checks=not options.no_checks,
            strict=options.strict,
            max_passes=options.max_passes,
        )
        limits = self.device.chip.architecture
        for name, size, most in (
            ("--grid", options.grid, limits.most_blocks),
            ("--block", options.block, limits.most_threads),
            ("--launch-bounds", options.launch_bounds, limits.most_threads),
        ):
            if size and size > most:
                raise click.BadParameter(f"{size} is not from 1 to {most}", param_hint=f"'{name}'")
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
        """The one target of a command, which must be able to take the launch options."""
        if (case is None) == (file is None):
            raise click.UsageError("give either --case N or a file")
        target, *others = self.targets(
            [] if case is None else [case], [file] if file else [], varied
        )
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
        """`varied` is a point of a sweep, and has the values of -D among its own."""
        paths = [split(file)[0] for file in files]
        has_cpp = any(is_cpp(each) or each.is_dir() for each in paths)
        if not has_cpp and replace(self._cpp, defines={}) != CppOptions():
            raise click.UsageError("--kernel, -I and --dynamic-ub are for a C++ file")
        if self.options.defines and not files:
            raise click.UsageError("-D is for a C++ file or a Python file, and not for a case")
        given = Overrides(definitions(self._cpp.defines)) if self.options.defines else None
        with self.aside():
            loaded = list(map(load_case, dict.fromkeys(cases)))
            for file in dict.fromkeys(files):
                is_python = not (is_cpp(path := split(file)[0]) or path.is_dir())
                overrides = varied or (given if is_python else None)
                loaded += (replace(t, overrides=overrides) for t in self._loaded(file, overrides))
        if given and not has_cpp:  # a compiler takes any -D
            self._overrides = Overrides(given.values, (varied or given).seen)
            self._subject = ", ".join(dict.fromkeys(each.name for each in paths))
            if not varied and all(target.has_grid for target in loaded):
                self.require_defines()
        if self.options.data and any(target.problems for target in loaded):
            raise click.UsageError("--data is for histograms: an operator makes its own data")
        options = self.options
        names = [target.name for target in loaded]
        targets = {}
        for own in loaded:
            target = own.tuned(options.grid, options.block, options.launch_bounds)
            if own.path and own.case is None and names.count(own.name) > 1:
                name = f"::{own.name}" if own.problems else ""
                target = replace(target, name=own.path.as_posix() + name)
            if not own.problems:
                target = replace(target, problems=self._histograms, timed=-1)
            if not options.launch_bounds and target.launch_bounds != own.launch_bounds:
                bounds = f"from {own.launch_bounds} to {target.launch_bounds}"
                warn(f"Note: --block raises the launch bound of {target.name} {bounds}.")
            targets[target.name] = target
        return list(targets.values())

    def require_defines(self) -> None:
        """Refuse a -D that has set nothing. A function may load its kernels only when it runs."""
        if self._overrides:
            self._overrides.seen.require(self._overrides.values, self._subject)

    def _loaded(self, file: Path, overrides: Overrides | None) -> list[Target]:
        if not split(file)[0].is_dir():
            return load_targets(file, self._cpp, overrides)
        from histostory.cli.folders import first_case  # other targets should not pay for it

        return [first_case(self, *split(file))]

    def note_name(self, target: Target, folder: Path) -> None:
        self._named[target.name] = f"{folder}::{target.name}"

    @cached_property
    def _histograms(self) -> list[Problem]:
        return problems(self.data)

    @property
    def _cpp(self) -> CppOptions:
        given = self.options
        return CppOptions(given.kernel, dict(given.defines), given.include, given.dynamic_ub)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """What a user's code prints must not get into JSON, CSV or Markdown."""
        with ExitStack() as stack:
            if self.options.format != "table":
                stack.enter_context(redirect_stdout(sys.stderr))
                with suppress(OSError):  # what its child processes and C libraries print, too
                    stack.callback(os.close, saved := os.dup(1))
                    stack.callback(os.dup2, saved, 1)
                    os.dup2(2, 1)
            yield

    @contextmanager
    def working(self, label: str) -> Iterator[None]:
        """Shows progress, on a terminal only."""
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

                def looping(where: Position, passes: int) -> None:
                    bar.update(
                        task, description=f"{printable(label)}: {loop_status(where, passes)}"
                    )

                def progress(done: float) -> None:
                    bar.update(task, completed=done)

                stack.enter_context(supervised(progress=progress, looping=looping))
            stack.enter_context(self.aside())
            yield

    def check(
        self, target: Target, problem: Problem | None = None, step: str = ""
    ) -> tuple[Row, Outcome | None]:
        with self.working(f"{step} {target.name}".strip()):
            row, outcome = check(target, problem or target.problem, self.device)
        if row.error and row.error.element:
            named = self._named.get(target.name, target.name)
            words = debug_words(target, problem or target.problem, named, self.options)
            if words and not supervisor().debugger:
                command = shlex.join(["histostory", "debug", *words, "--watch", row.error.element])
                row.error.notes.append(f"To see each write: {command}")
        return row, outcome

    def data_id(self, target: Target) -> str:
        with self.aside(), importable(target.path):
            return target.problem.id

    def check_all(self, targets: Sequence[Target]) -> list[Row]:
        return [self.check(t, step=f"{n}/{len(targets)}")[0] for n, t in enumerate(targets, 1)]

    def finish(
        self, document: Document, rows: Row | Sequence[Row], faults: Sequence[str] | None = None
    ) -> bool:
        """Print the results, then each fault once. Returns whether all passed."""
        records = rows.as_dict() if isinstance(rows, Row) else [row.as_dict() for row in rows]
        rows = [rows] if isinstance(rows, Row) else rows
        ended = [row.profile for row in rows if row.profile or row.error]
        if ended and all(ended):  # a fault may have come before a kernel was loaded
            self.require_defines()
        publish(self.options.format, [*document, *tables.launch_origins(rows)], records)
        sys.stdout.flush()
        if faults is None:
            faults = [row.fault for row in rows if row.error]
        for fault in dict.fromkeys(faults):
            warn(f"\n{fault}")
        return not faults
