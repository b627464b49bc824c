"""`profile`: explains the launch of a target, or every launch of a script."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from histostory import files
from histostory.cli.session import Session, warn
from histostory.errors import InputError, KernelError
from histostory.report import plots
from histostory.report.document import Document
from histostory.report.explanation import details, explanation, explanations
from histostory.report.rows import Row
from histostory.report.tables import status
from histostory.report.trace import write_trace
from histostory.runtime import userfile
from histostory.runtime.hooks import supervised
from histostory.timing.profile import Profile


def profile(
    session: Session, case: int | None, file: Path | None, trace: Path | None = None
) -> bool:
    if trace:
        files.check_writable(trace)
    row, _ = session.check(target := session.target(case, file))
    document: Document = [status(row.name, False)] if row.error else []
    document += [*explanation(row), session.heading(target)] if row.profile else []
    passed = session.finish(document, _detailed(session, row))
    if session.options.plot and row.profile:
        plots.timelines(row.profile.launches, session.options.plot)
    if trace and row.profile:
        write_trace([row.profile], trace)
    return passed


def _detailed(session: Session, row: Row) -> Row:
    nests = session.options.format == "json"
    return row.adding(**details(row.profile)) if row.profile and nests else row


def profile_script(
    session: Session, script: Path, arguments: Sequence[str], trace: Path | None = None
) -> bool:
    if trace:
        files.check_writable(trace)
    profiles: list[Profile] = []
    options = session.options
    given = {"chip": _from_anywhere(options.chip), "cores": options.cores}
    given["max_passes"] = options.max_passes
    imposed: dict[str, object] = {name: value for name, value in given.items() if value is not None}
    if options.no_checks:
        imposed["checks"] = False
    if options.strict:
        imposed["strict"] = True
    with session.working(script.name), supervised(launched=profiles.append, device_options=imposed):
        failure = _run_script(script, arguments)
    if isinstance(failure, InputError) and not profiles:
        raise failure  # it did not get as far as a launch
    rows = [_detailed(session, Row.of(each)) for each in profiles]
    document = explanations(profiles)
    if isinstance(failure, KernelError):
        rows.append(Row(script.stem, error=failure, chip_id=session.device.chip.id))
    if not rows and not failure:
        warn(f"Note: {script} completed no launch, so there is nothing to show.")
    passed = session.finish(document, rows, [str(failure)] if failure else [])
    if session.options.plot and profiles:
        plots.timelines(profiles, session.options.plot)
    if trace and profiles:
        write_trace(profiles, trace)
    return passed


def _from_anywhere(chip: Path | None) -> Path | None:
    """A script may change its folder."""
    return chip.absolute() if chip and chip.is_file() else chip


def _run_script(script: Path, arguments: Sequence[str]) -> Exception | None:
    """Returns what ended it early, if anything."""
    code, argv, folder = userfile.compile_file(script), sys.argv, Path.cwd()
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
            return userfile.failure(script, error)
    return None
