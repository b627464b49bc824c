"""`verify` on an operator's folder, and the case that the other commands take from one."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from histostory.errors import InputError, KernelError, plural, suggestion
from histostory.folders.cases import Case
from histostory.folders.layout import Layout
from histostory.folders.problem import Folder, FolderCase
from histostory.harness.target import Target
from histostory.report import tables
from histostory.report.document import Document, Line
from histostory.report.rows import Row
from histostory.runtime.loading import definitions, require_folders
from histostory.runtime.userfile import importable

if TYPE_CHECKING:
    from histostory.cli.session import Session

_NOT_RUN = dict.fromkeys(("tiling_key", "skipped", "missed"))


def _opened(session: "Session", path: Path, wanted: str | None) -> tuple[Folder, list[Case]]:
    options = session.options
    if options.kernel or options.dynamic_ub is not None or options.data:
        raise InputError("a folder's tiling and cases settle --kernel, --dynamic-ub and --data")
    if options.grid or options.block or options.launch_bounds:
        raise InputError("a folder's tiling settles its launch: it has no grid or block to set")
    if not session.device.chip.architecture.has_scalar_unit:
        raise InputError("an operator's folder is for an Ascend chip: leave out --chip")
    require_folders(options.include)
    layout = Layout(path, options.include)
    defines = definitions(dict(options.defines))
    folder = Folder(layout, session.device.chip, defines, options.timeout)
    cases = [each for each in folder.cases if wanted in (None, each.name)]
    if not cases:
        names = [each.name for each in folder.cases]
        hint = suggestion(str(wanted), names) or f"; it has {', '.join(names[:5])}"
        raise InputError(f"{layout.name} has no enabled case `{wanted}`{hint}")
    with session.working(f"Building the host code of {layout.name}"):
        folder.kernels  # noqa: B018
    return folder, cases


def _reason_to_skip(session: "Session", target: Target, step: str = "") -> str | None:
    assert isinstance(target.problem, FolderCase)
    with session.working(f"{step} {target.name}: its golden".strip()), importable(target.path):
        return target.problem.reason_to_skip(session.options.max_elements)


def first_case(session: "Session", path: Path, wanted: str | None) -> Target:
    """The one that is named, or else the first that is not skipped."""
    folder, cases = _opened(session, path, wanted)
    reasons = []
    for target in map(folder.target, cases):
        session.note_name(target, path)
        if not (reason := _reason_to_skip(session, target)):
            return target
        reasons.append(reason)
    raise _all_skipped(wanted or f"every case of {folder.layout.name}", reasons)


def _all_skipped(subject: str, reasons: Sequence[str]) -> InputError:
    return InputError(f"{subject} is skipped: {reasons[0]}")


def verify(session: "Session", named: Sequence[tuple[Path, str | None]]) -> bool:
    rows: list[Row] = []
    document: Document = []
    unusable: list[InputError] = []  # a golden that raises, or a row that cannot be read
    for path, wanted in named:
        try:
            folder, cases = _opened(session, path, wanted)
        except InputError as error:
            unusable.append(error)
            continue
        own = []
        for number, target in enumerate(map(folder.target, cases), 1):
            session.note_name(target, path)
            try:
                own.append(_checked(session, target, f"{number}/{len(cases)}"))
            except InputError as error:
                unusable.append(error)
                fault = KernelError("case", str(error), None)
                own.append(Row(target.name, error=fault).adding(**_NOT_RUN))
        skipped = [row.extras["skipped"] for row in own if row.extras["skipped"]]
        if len(skipped) == len(own):
            unusable.append(_all_skipped(wanted or f"every case of {folder.layout.name}", skipped))
        document += [*map(_status, own), _summary(folder.layout.name, own, session)]
        rows += (row.adding(operator=folder.layout.name) for row in own)
    passed = bool(rows) and session.finish(document, rows, _each_fault_once(rows))
    if unusable:
        raise InputError("\n".join(dict.fromkeys(map(str, unusable))))
    return passed


def _checked(session: "Session", target: Target, step: str) -> Row:
    if reason := _reason_to_skip(session, target, step):
        return Row(target.name).adding(passed=None, **_NOT_RUN).adding(skipped=reason)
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


def _summary(name: str, rows: Sequence[Row], session: "Session") -> Line:
    skipped = sum(bool(row.extras["skipped"]) for row in rows)
    failed = sum(not row.passed for row in rows)
    counts = f"{len(rows) - skipped - failed} passed, {failed} failed, {skipped} skipped"
    return Line(f"{name} on {session.device.cores} cores: {counts}", "bold")


def _each_fault_once(rows: Sequence[Row]) -> list[str]:
    groups: dict[object, list[Row]] = {}
    for row in rows:
        if row.error and row.error.kind != "case":
            groups.setdefault((row.error.kind, row.error.where), []).append(row)
    return [
        first.fault + (f"\n  Also in {plural(len(others), 'other case')}" if others else "")
        for first, *others in groups.values()
    ]
