"""`run`, `verify` and `compare`: the commands that check histogram kernels."""

from collections.abc import Sequence
from pathlib import Path

from histostory.cli.session import Session, warn
from histostory.errors import InputError, plural
from histostory.files import check_writable, write_all
from histostory.histogram.baseline import load_baseline
from histostory.histogram.dataset import FILES, read_raw
from histostory.histogram.generate import awkward
from histostory.histogram.mismatch import mismatch
from histostory.histogram.rule import MOST_BINS
from histostory.histogram.target import CASE_FILES
from histostory.report import plots, tables
from histostory.report.document import Document, Line
from histostory.report.rows import Row
from histostory.runtime.loading import is_cpp

_CASES = range(len(CASE_FILES))
_ADDED = "baseline", "SIMT", "float4", "launch"


def run(session: Session, case: int | None, file: Path | None, output: Path | None) -> bool:
    if output:
        _check_output(session, output, file)
    target = session.target(case, file)
    row, counts = session.check(target)
    if output and counts is not None:
        write_all({output: counts.astype("<i4").tobytes()})
    document: Document = [tables.status(row.name, row.passed, target.case), session.heading]
    if row.profile:
        document += [Line(f"Launch: {tables.launch_of(row)}"), *tables.msprof(row, row.profile)]
    return session.finish(document, row)


def _check_output(session: Session, output: Path, file: Path | None) -> None:
    check_writable(output)
    data = session.options.data
    inputs = [file, session.options.chip, *(data / name for name in FILES if data)]
    if output.exists():
        is_input = any(path and path.exists() and output.samefile(path) for path in inputs)
        if is_input or output.suffix == ".py" or is_cpp(output):
            raise InputError(f"--output would overwrite {output}, which is source or an input")


def verify(session: Session, cases: Sequence[int], files: Sequence[Path]) -> bool:
    targets = session.targets(cases if cases or files else _CASES, files)
    # Small sets first: they show a fault sooner, and more clearly.
    sets = [*awkward(session.data.binning), session.data]
    document: Document = [session.heading, Line(f"Also: {'; '.join(d.name for d in sets[:-1])}")]
    rows, faults = [], []
    for target in targets:
        own = [session.check(target, data)[0].adding(data=data.name) for data in sets]
        failed = [row for row in own if row.error]
        among = plural(len(own), "data set")
        detail = f"on {len(failed)} of {among}" if failed else f"on {among}"
        document.append(tables.status(target.name, not failed, target.case, detail))
        faults += _each_fault_once(failed)
        rows += own
    return session.finish(document, rows, faults)


def _each_fault_once(rows: Sequence[Row]) -> list[str]:
    groups: dict[object, list[Row]] = {}
    for row in rows:
        assert row.error
        groups.setdefault((row.error.kind, row.error.where), []).append(row)
    faults = []
    for first, *others in groups.values():
        also = f" and {len(others)} more" if others else ""
        faults.append(f"{first.fault}\n  Data: {first.extras['data']}{also}")
    return faults


def verify_output(session: Session, actual: Path) -> bool:
    data, counts = session.data, read_raw(actual, "<i4", MOST_BINS)
    if len(counts) != len(data.golden):
        sizes = f"{plural(len(counts), 'count')} and the data set has {len(data.golden):,} bins"
        guess = "cut short" if len(counts) < len(data.golden) else "not raw int32"
        raise InputError(f"{actual} holds {sizes}: is it {guess}, or from another --data?")
    row = Row(actual.name, error=mismatch(data, counts, None, listed=20), data_id=data.id)
    return session.finish([tables.status(row.name, row.passed), Line(f"Data: {data}")], [row])


def compare(
    session: Session, files: Sequence[Path], baseline_file: Path | None, tolerance: float
) -> bool:
    baseline = load_baseline(baseline_file, session.data.id) if baseline_file else None
    if baseline and baseline.chips != {session.device.chip.id}:
        warn("Warning: the baseline was made with other chip constants, so times may differ.")
    targets = session.targets(_CASES, files)
    rows = session.check_all(targets)
    serial = rows[0].time_us
    rows = [
        r.adding(speedup=serial / r.time_us if serial and r.time_us and r.passed else None)
        for r in rows
    ]
    document: Document = [tables.status(r.name, r.passed, t.case) for r, t in zip(rows, targets)]
    document += [
        session.heading,
        *tables.comparison(rows, dict(zip((r.name for r in rows), _ADDED))),
    ]
    faults = [row.fault for row in rows if row.error]
    if baseline:
        regressions = [f"Regression: {text}" for text in baseline.regressions(rows, tolerance)]
        if not regressions:
            document.append(
                Line(f"No kernel is more than {tolerance:g}% slower than the baseline.")
            )
        faults += regressions
    passed = session.finish(document, rows, faults)
    if session.options.plot:
        plots.comparison(rows, "The histogram on a simulated Ascend 950", session.options.plot)
    return passed
