"""`exec`: runs a user's whole program. The commands that take `--script` use it too."""

import os
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import click

from histostory.cli.session import Session, warn
from histostory.errors import InputError, KernelError
from histostory.report import tables
from histostory.report.document import Document, Line, Table, format_range, micros, shape
from histostory.report.rows import Row
from histostory.runtime import userfile
from histostory.runtime.hooks import supervised
from histostory.runtime.loading import is_cpp, macro_definitions, require_folders
from histostory.timing.profile import Profile


class ProgramRun(NamedTuple):
    profiles: list[Profile]
    rows: list[Row]  # one for each launch, and one for a fault
    faults: list[str]


def execute(session: Session, files: Sequence[Path], arguments: Sequence[str]) -> bool:
    run = run_program(session, files, arguments)
    return session.finish(_launch_table(run.profiles), run.rows, run.faults)


def _launch_table(profiles: Sequence[Profile]) -> Document:
    """Launches that follow each other with the same figures share a line."""
    lines: list[list[str]] = []
    repeats: Counter[int] = Counter()
    rows = list(map(Row.of, profiles))
    for row, profile in zip(rows, profiles):
        cells = [
            row.name,
            shape(row.grid),
            shape(row.block),
            micros(row.time_us),
            format_range(profile),
        ]
        if lines[-1:] != [cells]:
            lines.append(cells)
        repeats[len(lines) - 1] += 1
    if not lines:
        return []
    headers = "<Kernel", "Grid", "Block", "Predicted\nTask µs", "Range\nµs", "Launches"
    table = Table(headers, [[*cells, f"{repeats[n]:,}"] for n, cells in enumerate(lines)])
    distinct = list({row.name: row for row in rows}.values())
    return [Line(""), table, *tables.caveats(distinct)]


def run_program(session: Session, files: Sequence[Path], arguments: Sequence[str]) -> ProgramRun:
    """Runs a Python script or a C++ program, and collects the profile of each launch."""
    profiles: list[Profile] = []
    options = session.options
    first = files[0]
    if len(files) > 1 and not all(map(is_cpp, files)):
        raise click.UsageError(
            "give one Python file, or C++ files; a program's arguments follow --"
        )
    failure: Exception | str | None
    name = first.stem
    with supervised(on_launch=profiles.append, device_options=_device_options(session)):
        if is_cpp(first):
            from histostory.host.programs import HostProgram

            require_folders(options.include)
            paths = list(dict.fromkeys(files))
            program = HostProgram(paths, macro_definitions(dict(options.defines)), options.include)
            # There is no progress bar, since it would mix with what the host code prints.
            with session.divert_stdout():
                failure, kernel, warnings = program.run(arguments, session.device, options.timeout)
            name = kernel or name
            if profiles:
                profiles[-1].warnings.extend(warnings)
        else:
            if options.defines or options.include:
                raise click.UsageError("--script chooses its own kernels: -D and -I are for C++")
            with session.progress(first.name):
                failure = _run_script(first, arguments)
    if isinstance(failure, InputError) and not profiles:
        raise failure  # it did not get as far as a launch
    rows = list(map(Row.of, profiles))
    if isinstance(failure, KernelError):
        rows.append(Row(name, error=failure, chip_id=session.device.chip.id))
    if not rows and not failure:
        warn(f"Note: {first} completed no launch, so there is nothing to show.")
    return ProgramRun(profiles, rows, [str(failure)] if failure else [])


def _device_options(session: Session) -> dict[str, object]:
    """Returns the options that replace those of any Device that a script makes."""
    options = session.options
    given = {"chip": _absolute_chip(options.chip), "cores": options.cores}
    given["max_passes"] = options.max_passes
    imposed: dict[str, object] = {name: value for name, value in given.items() if value is not None}
    if options.no_checks:
        imposed["checks"] = False
    if options.strict:
        imposed["strict"] = True
    return imposed


def _absolute_chip(chip: Path | None) -> Path | None:
    """Makes the path of a chip file absolute, since a script may change the working folder."""
    return chip.absolute() if chip and chip.is_file() else chip


def _run_script(script: Path, arguments: Sequence[str]) -> Exception | None:
    """Runs a script as `__main__`, and returns the error that ended it early, if any."""
    code = userfile.compile_file(script)
    argv = sys.argv
    folder = Path.cwd()
    sys.argv = [str(script), *arguments]
    try:
        try:
            userfile.execute(script, code, "__main__")
        finally:
            sys.argv = argv
            os.chdir(folder)
    except KernelError as fault:
        return fault
    except BrokenPipeError:
        raise
    except (Exception, SystemExit) as error:
        if not isinstance(error, SystemExit) or error.code:
            return userfile.user_code_error(script, error)
    return None
