"""`profile`: explains the launches of a target or a script, and saves their timeline as a trace."""

import json
from collections.abc import Sequence
from pathlib import Path

from histostory import files
from histostory.cli.checking import check_output
from histostory.cli.programs import run_program
from histostory.cli.session import Session
from histostory.report import plots
from histostory.report.document import Document
from histostory.report.explanation import details, explanation, explanations
from histostory.report.rows import Row
from histostory.report.tables import status
from histostory.timing.profile import Profile

_PIPES = "scalar", "vector", "mte2", "mte3"


def profile(
    session: Session, case: int | None, file: Path | None, trace: Path | None = None
) -> bool:
    if trace:
        check_output(session, "--trace", trace, file)
    target = session.target(case, file)
    row, _ = session.check(target)
    document: Document = [status(row.name, False)] if row.error else []
    if row.profile:
        document += [*explanation(row), session.heading(target)]
    passed = session.finish(document, _add_details(session, row))
    if session.options.plot and row.profile:
        plots.timelines(row.profile.launches, session.options.plot)
    if trace and row.profile:
        write_trace([row.profile], trace)
    return passed


def _add_details(session: Session, row: Row) -> Row:
    """For JSON, adds the explanation's figures to a row and to each of its launches."""
    if not row.profile or session.options.format != "json":
        return row
    parts = [_add_details(session, each).as_dict() for each in row.parts]
    row = row.with_extras(**details(row.profile))
    return row.with_extras(parts=parts) if parts else row


def profile_script(
    session: Session, script: Path, arguments: Sequence[str], trace: Path | None = None
) -> bool:
    if trace:
        check_output(session, "--trace", trace, script)
    run = run_program(session, [script], arguments)
    rows = [_add_details(session, each) for each in run.rows]
    passed = session.finish(explanations(run.profiles), rows, run.faults)
    if session.options.plot and run.profiles:
        plots.timelines(run.profiles, session.options.plot)
    if trace and run.profiles:
        write_trace(run.profiles, trace)
    return passed


def write_trace(profiles: Sequence[Profile], path: Path) -> None:
    """Writes the timeline in Chrome's trace format, which Perfetto and chrome://tracing open.

    Each pipe of block 0 is a thread of the trace. The launches follow each other.
    """
    events = []
    began = 0.0
    for profile in profiles:
        for span in profile.timeline:
            events.append(
                {
                    "name": span.name,
                    "cat": span.pipe,
                    "ph": "X",
                    "ts": began + span.start_us,
                    "dur": span.end_us - span.start_us,
                    "pid": 0,
                    "tid": _PIPES.index(span.pipe),
                    "args": {"file": span.file, "line": span.line},
                }
            )
        began += profile.task_duration_us
    trace = {"traceEvents": events, "otherData": {"times": "predicted, for block 0"}}
    files.write_all({path: json.dumps(trace).encode()})
