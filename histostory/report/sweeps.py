"""The table of a sweep, and why its best launch is the best."""

from collections import defaultdict
from collections.abc import Sequence

from histostory.report.document import (
    ABSENT,
    Bar,
    Cell,
    Document,
    Line,
    Table,
    micros,
    percent,
    sentence,
    shape,
    spread,
)
from histostory.report.rows import Row
from histostory.report.tables import FITTED, PREDICTED, caveats, launch_of, too_close
from histostory.timing.dispatch import rounds_of

_HEAVY_SPILL_BYTES = 32


def best_of(rows: Sequence[Row]) -> Row | None:
    """The fastest that passed; of equals, the first."""
    return min((row for row in rows if row.passed), key=lambda row: row.time_us or 0, default=None)


def register_verdict(row: Row) -> str | None:
    if not row.profile or not (registers := row.profile.analysis.work.registers):
        return None
    if not registers.spilled:
        return "no spill"
    return "heavy spill" if registers.spill_bytes >= _HEAVY_SPILL_BYTES else "at the cap"


def _cells(row: Row) -> dict[str, str]:
    profile, bound = row.profile, row.launch_bounds
    registers = profile.analysis.work.registers if profile else None
    return {
        "Grid": shape(row.grid),
        "Block": shape(row.block),
        "Launch\nbound": shape(bound),
        "Reg.\ncap": shape(registers.cap if registers else None),
        "Used\n(est.)": shape(profile.registers if profile else None),
        "Stack\nB": shape(profile.stack_bytes if profile else None),
        "<Verdict": register_verdict(row) or ABSENT,
        "Measured\nµs": micros(row.measured_us),
        "Error": percent(row.miss, 1, signed=True),
        "Predicted\nµs": micros(row.time_us),
        "Range\nµs": spread(profile),
    }


def sweep_table(rows: Sequence[Row], registers: bool) -> Document:
    """With `registers`, the columns about them take the place of the measurements and bars."""
    best, cells = best_of(rows), [_cells(row) for row in rows]
    hidden = ("Measured", "Error") if registers else ("Reg.", "Used", "Stack", "<Verdict")
    headers = [
        h for h in cells[0] if not h.startswith(hidden) and any(c[h] != ABSENT for c in cells)
    ]
    times = [(row.time_us or 0) if row.passed else 0 for row in rows]
    longest = max(times)
    lines: list[list[Cell]] = []
    for row, own, time in zip(rows, cells, times):
        bars = [] if registers else [Bar(time / (longest or 1), 10)]
        mark = (
            "best" if row is best else "close" if best and too_close(row, best) else _failure(row)
        )
        lines.append([*(own[header] for header in headers), *bars, mark])
    document: Document = [Table([*headers, *([] if registers else [""]), "<"], lines)]
    if best:
        document.append(
            Line(f"Best: {launch_of(best)}, {micros(best.time_us)} µs predicted.", "bold")
        )
        if any(line[-1] == "close" for line in lines):
            document.append(Line("Those marked close differ from it by too little to trust."))
        document += map(Line, dict.fromkeys(filter(None, (_why_slower(row, best) for row in rows))))
    reasons: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        if row.error:
            reasons[row.error.summary].append(row)
    for reason, (first, *others) in reasons.items():
        more = f" (and {len(others)} more)" if others else ""
        document.append(Line(f"{sentence(launch_of(first))}{more}: {reason}."))
    return [*document, *caveats(rows), Line(FITTED if "Error" in headers else PREDICTED)]


def _failure(row: Row) -> str:
    return "" if not row.error else "cannot launch" if row.error.kind == "launch" else "FAILED"


def _why_slower(row: Row, best: Row) -> str | None:
    """Only for a larger grid, where losing is a surprise."""
    alike = row.block == best.block and row.launch_bounds == best.launch_bounds
    if not (alike and row.passed and row.profile and best.profile):
        return None
    facts, fewer = row.profile.analysis, best.profile.analysis.work.geometry.blocks
    blocks, cores = facts.work.geometry.blocks, facts.chip.cores
    if blocks <= fewer or micros(row.time_us) == micros(best.time_us):
        return None
    if blocks <= cores or facts.per_core > 1:
        return (
            f"Grid {blocks} loses: its extra blocks cost more to start and finish than they save."
        )
    rounds, last = rounds_of(blocks, cores)
    idle = f", the last with only {last} cores busy" if last < cores else ""
    return (
        f"Grid {blocks} loses: {cores} cores run one block each at a time, so it takes {rounds} "
        f"rounds{idle}, and every round pays a block's fixed work again."
    )
