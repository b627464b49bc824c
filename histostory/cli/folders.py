"""`verify` on operators' folders."""

from collections.abc import Sequence
from pathlib import Path

from histostory.cli.folder_targets import FolderTargets
from histostory.cli.session import Session, group_by_fault
from histostory.errors import InputError, KernelError, plural
from histostory.harness.target import Target
from histostory.report import tables
from histostory.report.document import Document, Line
from histostory.report.rows import Row

# Every row has these keys, even if its case did not run.
_NOT_RUN = dict.fromkeys(("tiling_key", "skipped", "missed"))


def verify(session: Session, named: Sequence[tuple[Path, str | None]]) -> bool:
    """Runs the cases of each folder.

    Bad input is raised last, so that the other cases still run.
    """
    rows: list[Row] = []
    document: Document = []
    input_errors: list[InputError] = []  # such as a golden that raises, or an unreadable case
    for path, wanted in named:
        try:
            folder = session.open_folder(path, wanted)
        except InputError as error:
            input_errors.append(error)
            continue
        results = []
        for number, target in enumerate(folder, 1):
            try:
                step = f"{number}/{len(folder.cases)}"
                results.append(_check_case(session, folder, target, step))
            except InputError as error:
                input_errors.append(error)
                fault = KernelError("case", str(error), None)
                results.append(Row(target.name, error=fault).with_extras(**_NOT_RUN))
        skipped = [row.extras["skipped"] for row in results if row.extras["skipped"]]
        if len(skipped) == len(results):
            input_errors.append(folder.all_skipped_error(skipped))
        document += [*map(_status, results), _summary(folder.name, results, session)]
        rows += (row.with_extras(operator=folder.name) for row in results)
    passed = False
    if rows:
        passed = session.finish(document, rows, _each_fault_once(rows))
    if input_errors:
        raise InputError("\n".join(dict.fromkeys(map(str, input_errors))))
    return passed


def _check_case(session: Session, folder: FolderTargets, target: Target, step: str) -> Row:
    if reason := folder.reason_to_skip(target, step):
        return Row(target.name).with_extras(passed=None, **_NOT_RUN).with_extras(skipped=reason)
    return session.check(target, step=step)[0]


def _status(row: Row) -> Line:
    if reason := row.extras["skipped"]:
        return Line(f"[{row.name}] SKIPPED: {reason}", "yellow", verbatim=True)
    key = row.extras["tiling_key"]
    missed = row.extras.get("missed")
    detail = "" if key is None else f"with tiling key {key}"
    if missed:
        detail += f"; its tolerance lets {plural(missed, 'element')} miss"
    return tables.status(row.name, row.passed, detail=detail)


def _summary(name: str, rows: Sequence[Row], session: Session) -> Line:
    skipped = sum(bool(row.extras["skipped"]) for row in rows)
    failed = sum(not row.passed for row in rows)
    counts = f"{len(rows) - skipped - failed} passed, {failed} failed, {skipped} skipped"
    return Line(f"{name} on {session.device.cores} cores: {counts}", "bold")


def _each_fault_once(rows: Sequence[Row]) -> list[str]:
    """A fault of the kind "case" is left out, since it is raised as bad input."""
    failed = [row for row in rows if row.error and row.error.kind != "case"]
    faults = []
    for first, *others in group_by_fault(failed):
        also = f"\n  Also in {plural(len(others), 'other case')}" if others else ""
        faults.append(first.fault + also)
    return faults
