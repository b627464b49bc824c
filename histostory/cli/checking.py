"""`run`, `verify` and `compare`: the commands that check kernels."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from histostory.cli.session import Session, group_by_fault, warn
from histostory.cli.targets import is_operator, refuse_folder, split_target
from histostory.errors import InputError, plural
from histostory.files import check_writable, write_all
from histostory.harness.baseline import Baseline, load_baseline
from histostory.harness.breakdown import Breakdown
from histostory.harness.msprof import Measured, match_launches, read_msprof
from histostory.harness.sized import SizedProblem
from histostory.harness.transfer import check_actual
from histostory.histogram.dataset import FILES, read_raw
from histostory.histogram.mismatch import mismatch
from histostory.histogram.rule import MOST_BINS
from histostory.histogram.target import CASE_FILES
from histostory.report import plots, tables
from histostory.report.changes import against_baseline
from histostory.report.document import Document, Line
from histostory.report.measured import against_msprof
from histostory.report.rows import Row
from histostory.runtime.loading import is_cpp
from histostory.runtime.userfile import importable
from histostory.timing.profile import Profile

_ADDED = "baseline", "SIMT", "float4", "launch"  # what each case of the tutorial adds


def _tutorial_cases(session: Session) -> range:
    """Returns the cases that the chip can run. Case 0 needs a Scalar unit."""
    return range(0 if session.device.chip.architecture.has_scalar_unit else 1, len(CASE_FILES))


def run(
    session: Session, case: int | None, file: Path | None, output: Path | None, folder: Path | None
) -> bool:
    if output:
        check_output(session, "--output", output, file)
    if folder and session.device.chip.architecture.profiler != "msprof":
        raise click.UsageError("--measured reads msprof's files, which are from an Ascend chip")
    measured = read_msprof(folder) if folder else []
    target = session.target(case, file)
    if output and is_operator(target):
        raise click.UsageError("--output is for a histogram's counts; see gen-data --operator")
    row, outcome = session.check(target)
    if output and outcome:
        write_all({output: outcome.arguments["y"].astype("<i4").tobytes()})
    document: Document = [tables.status(row.name, row.passed, target.case), session.heading(target)]
    if profile := row.profile:
        document.append(Line(f"Launch: {tables.describe_launch(row)}"))
        document += tables.parts_of(row)
        if measured:
            row = _with_measured(row, profile.launches, measured, document)
        else:
            document += tables.figures_of(row, profile)
            if len(row.published) > 1:  # more than the time, which is `measured_us`
                row = row.with_extras(published=row.published)
    return session.finish(document, row)


def _with_measured(
    row: Row, launches: Sequence[Profile], measured: Sequence[Measured], document: Document
) -> Row:
    """Adds msprof's figures to the document, and returns the row with them."""
    chosen = match_launches([each.analysis.work.name for each in launches], measured)
    for profile, (name, figures) in zip(launches, chosen):
        document += against_msprof(profile, name, figures)
    document += tables.caveats([row])
    document.append(
        Line("msprof's figures are per block: shown are their mean, and the cycles' sum.")
    )
    row = replace(row, measured_us=sum(each.figures["task_duration_us"] for each in chosen))
    return row.with_extras(measured=[{"name": name, **figures} for name, figures in chosen])


def check_output(session: Session, option: str, output: Path, file: Path | None) -> None:
    """Refuses an output file that cannot be written, or would overwrite source or an input."""
    check_writable(output)
    data = session.options.data
    inputs = [file, session.options.chip, *(data / name for name in FILES if data)]
    if output.exists():
        is_input = any(path and path.exists() and output.samefile(path) for path in inputs)
        if is_input or output.suffix == ".py" or is_cpp(output):
            raise InputError(f"{option} would overwrite {output}, which is source or an input")


def verify(session: Session, cases: Sequence[int], files: Sequence[Path]) -> bool:
    are_folders = [split_target(each)[0].is_dir() for each in files]
    if any(are_folders):
        if cases or not all(are_folders):
            raise click.UsageError("verify takes operators' folders or files, not both at once")
        from histostory.cli import folders

        return folders.verify(session, list(map(split_target, dict.fromkeys(files))))
    targets = session.targets(cases if cases or files else _tutorial_cases(session), files)
    others = (each.name for t in targets for each in t.problems if each is not t.problem)
    document: Document = [session.heading(*targets)]
    if also := "; ".join(dict.fromkeys(others)):
        document.append(Line(f"Also: {also}"))
    rows = []
    faults = []
    for target in targets:
        results = [
            session.check(target, each)[0].with_extras(data=each.name) for each in target.problems
        ]
        failed = [row for row in results if row.error]
        total = plural(len(results), target.problem.noun)
        detail = f"on {len(failed)} of {total}" if failed else f"on {total}"
        document.append(tables.status(target.name, not failed, target.case, detail))
        faults += _each_fault_once(failed)
        rows += results
    return session.finish(document, rows, faults)


def _each_fault_once(rows: Sequence[Row]) -> list[str]:
    faults = []
    for first, *others in group_by_fault(rows):
        also = f" and {len(others)} more" if others else ""
        faults.append(f"{first.fault}\n  Data: {first.extras['data']}{also}")
    return faults


def verify_operator_output(session: Session, file: Path, folder: Path) -> bool:
    """Checks the files that a real chip wrote for an operator."""
    refuse_folder(file, "--actual", "its cases are checked in the simulator only")
    target = session.target(None, file)
    problem = target.problem
    if not isinstance(problem, SizedProblem):
        raise click.UsageError("for a histogram, --actual checks an output file and runs no kernel")
    with session.divert_stdout(), importable(target.path):
        row = Row(target.name, error=check_actual(problem, folder), data_id=problem.id)
    status = tables.status(row.name, row.passed, detail=f"by the files in {folder}")
    return session.finish([status, Line(f"Data: {problem}")], [row])


def verify_output(session: Session, actual: Path) -> bool:
    """Checks the counts that a real chip wrote for a histogram."""
    data = session.data
    counts = read_raw(actual, "<i4", MOST_BINS)
    if len(counts) != len(data.golden):
        sizes = f"{plural(len(counts), 'count')} and the data set has {len(data.golden):,} bins"
        guess = "cut short" if len(counts) < len(data.golden) else "not raw int32"
        raise InputError(f"{actual} holds {sizes}: is it {guess}, or from another --data?")
    row = Row(actual.name, error=mismatch(data, counts, None, listed=20), data_id=data.id)
    return session.finish([tables.status(row.name, row.passed), Line(f"Data: {data}")], [row])


def _conclusions(
    baseline: Baseline, rows: Sequence[Row], regressions: Sequence[str], tolerance: float
) -> Document:
    document: Document = [Line(each, "bold") for each in regressions]
    if not regressions:
        document.append(Line(f"No kernel is more than {tolerance:g}% slower than the baseline."))
    elif not baseline.breakdowns:
        document.append(
            Line("This baseline has no times of lines. A new one will tell which moved.")
        )
    if gains := list(baseline.gains(rows, tolerance)):
        document += (Line(f"Gain: {each}.") for each in gains)
        document.append(Line("Record the baseline again, or losing that gain will go unnoticed."))
    return document


def _speedup(row: Row, first: Row) -> float | None:
    return first.time_us / row.time_us if first.time_us and row.time_us and row.passed else None


def compare(
    session: Session, files: Sequence[Path], baseline_file: Path | None, tolerance: float
) -> bool:
    targets = session.targets(_tutorial_cases(session), files)
    if operators := list(filter(is_operator, targets)):
        if len(operators) < len(targets) - len(_tutorial_cases(session)):
            raise click.UsageError("compare takes operators or histogram kernels, not both at once")
        targets = operators
    baseline = None
    if baseline_file:
        baseline = load_baseline(baseline_file, {t.name: session.data_id(t) for t in targets})
        if baseline.chips != {session.device.chip.id}:
            warn("Warning: the baseline was made with other chip constants, so times may differ.")
    rows = session.check_all(targets)
    rows = [row.with_extras(speedup=_speedup(row, rows[0])) for row in rows]
    document: Document = [tables.status(r.name, r.passed, t.case) for r, t in zip(rows, targets)]
    added = {} if operators else {t.name: _ADDED[t.case] for t in targets if t.case is not None}
    document += [session.heading(*targets), *tables.comparison(rows, added)]
    faults = [row.fault for row in rows if row.error]
    is_json = session.options.format == "json"
    explained = rows if baseline or is_json else []
    breakdowns = {row.name: Breakdown.from_profile(row.profile) for row in explained if row.profile}
    if baseline:
        moved = {row.name: baseline.changes(row, breakdowns.get(row.name)) for row in rows}
        rows = [baseline.annotate(row, moved[row.name], tolerance) for row in rows]
        regressions = [f"Regression: {text}" for text in baseline.regressions(rows, tolerance)]
        document += against_baseline(rows, moved, tolerance)
        document += _conclusions(baseline, rows, regressions, tolerance)
        faults += regressions
    if is_json:
        records = {name: each.as_dict() for name, each in breakdowns.items()}
        rows = [row.with_extras(breakdown=records.get(row.name)) for row in rows]
    passed = session.finish(document, rows, faults)
    if session.options.plot:
        subject = "Operators" if operators else "The histogram"
        title = f"{subject} on a simulated {session.device.chip.architecture.name}"
        plots.comparison(rows, title, session.options.plot)
    return passed
