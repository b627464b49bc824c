"""The table of a sweep, and why its best launch is the best."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from histostory.report.document import (
    ABSENT,
    Bar,
    Cell,
    Document,
    Line,
    Table,
    format_range,
    micros,
    percent,
    sentence,
    shape,
)
from histostory.report.rows import Row
from histostory.report.tables import FITTED, PREDICTED, caveats, describe_launch, too_close
from histostory.timing.dispatch import rounds_of
from histostory.timing.registers import Registers

_HEAVY_SPILL_BYTES = 32
_LAUNCH_HEADERS = "Grid", "Block", "Launch", "Reg."  # prefixes


def best_of(rows: Sequence[Row]) -> Row | None:
    """Returns the fastest row that passed. A tie goes to the first."""
    return min((row for row in rows if row.passed), key=lambda row: row.time_us or 0, default=None)


def _registers(row: Row) -> Registers | None:
    """Returns the registers of the launch that spills most, or else of the one that uses most."""
    launches = row.profile.launches if row.profile else ()
    known = filter(None, (each.analysis.work.registers for each in launches))
    return max(known, key=lambda each: (each.spill_bytes, each.used), default=None)


def register_verdict(row: Row) -> str | None:
    registers = _registers(row)
    if not registers:
        return None
    if not registers.spilled:
        return "no spill"
    return "heavy spill" if registers.spill_bytes >= _HEAVY_SPILL_BYTES else "at the cap"


def defines_of(row: Row, varied: Iterable[str]) -> str:
    return " ".join(f"{name}={row.extras['defines'][name]}" for name in varied)


def describe_point(row: Row, varied: Iterable[str]) -> str:
    """Describes a point of the sweep: its defines, and as much of its launch as is known."""
    defines = defines_of(row, varied)
    if not defines:
        return describe_launch(row)
    if row.grid is None:
        return defines
    launch = describe_launch(row) if row.profile else f"grid {shape(row.grid)}"
    return f"{defines}, {launch}"


def _cells(row: Row) -> dict[str, str]:
    profile = row.profile
    bound = row.launch_bounds
    registers = _registers(row)
    return {
        "Grid": shape(row.grid),
        "Block": shape(row.block),
        "Launch\nbound": shape(bound),
        "Reg.\ncap": shape(registers.cap if registers else None),
        "Regs\n(est.)": shape(profile.registers if profile else None),
        "Stack\nB": shape(profile.stack_bytes if profile else None),
        "<Verdict": register_verdict(row) or ABSENT,
        "Measured\nµs": micros(row.measured_us),
        "Error": percent(row.relative_error, 1, signed=True),
        "Predicted\nµs": micros(row.time_us),
        "Range\nµs": format_range(profile),
    }


def _headers(cells: Sequence[dict[str, str]], registers: bool, varied: Sequence[str]) -> list[str]:
    """Chooses the columns. Defines need room, so they displace a launch column that is constant."""
    hidden = ("Measured", "Error") if registers else ("Reg", "Stack", "<Verdict")
    headers = []
    for header in cells[0]:
        values = {each[header] for each in cells} - {ABSENT}
        is_displaced = varied and len(values) == 1 and header.startswith(_LAUNCH_HEADERS)
        if values and not header.startswith(hidden) and not is_displaced:
            headers.append(header)
    return headers


def sweep_table(rows: Sequence[Row], registers: bool, varied: Sequence[str] = ()) -> Document:
    """With `registers`, the columns about them take the place of the measurements and bars."""
    best = best_of(rows)
    cells = [_cells(row) for row in rows]
    headers = _headers(cells, registers, varied)
    times = [(row.time_us or 0) if row.passed else 0 for row in rows]
    longest = max(times)
    lines: list[list[Cell]] = []
    for row, row_cells, time in zip(rows, cells, times):
        bars = [] if registers else [Bar(time / (longest or 1), 10)]
        values = (row.extras["defines"][name] for name in varied)
        lines.append([*values, *(row_cells[header] for header in headers), *bars, _mark(row, best)])
    bar_header = [] if registers else [""]
    document: Document = [Table([*varied, *headers, *bar_header, "<"], lines)]
    if best:
        document.append(
            Line(
                f"Best: {describe_point(best, varied)}, {micros(best.time_us)} µs predicted.",
                "bold",
            )
        )
        if any(line[-1] == "close" for line in lines):
            document.append(Line("Those marked close differ from it by too little to trust."))
        losses = dict.fromkeys(_why_slower(row, best) for row in rows)
        document += [Line(text) for text in losses if text]
        document += _no_effect_notes(rows, varied)
    reasons: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        if row.error:
            reasons[row.error.summary].append(row)
    for reason, (first, *others) in reasons.items():
        more = f" (and {len(others)} more)" if others else ""
        point = describe_point(first, varied) if varied else sentence(describe_launch(first))
        document.append(Line(f"{point}{more}: {reason}."))
    return [*document, *caveats(rows), Line(FITTED if "Error" in headers else PREDICTED)]


def _mark(row: Row, best: Row | None) -> str:
    if row is best:
        return "best"
    if best and too_close(row, best):
        return "close"
    refusals = {"launch": "cannot launch", "compile": "cannot compile"}
    return refusals.get(row.error.kind, "FAILED") if row.error else ""


def _no_effect_notes(rows: Sequence[Row], varied: Sequence[str]) -> Document:
    """Names each define that changes nothing, as when the file uses it but this kernel does not."""
    document: Document = []
    for name in varied:
        outcomes = defaultdict(list)
        for row in rows:
            others = defines_of(row, (each for each in varied if each != name))
            outcomes[others, row.grid, row.block, row.launch_bounds].append(row)
        if all(
            len(group) > 1 and len({(r.time_us, r.passed) for r in group}) == 1
            for group in outcomes.values()
        ):
            document.append(Line(f"The value of {name} makes no difference to the time."))
    return document


def _why_slower(row: Row, best: Row) -> str | None:
    """Explains why a row loses, if it differs from the best only by a larger grid."""
    is_same = row.block == best.block and row.launch_bounds == best.launch_bounds
    is_same = is_same and row.extras.get("defines") == best.extras.get("defines")
    if not (is_same and row.passed and row.profile and best.profile):
        return None
    analysis = row.profile.analysis
    best_blocks = best.profile.analysis.work.geometry.blocks
    blocks = analysis.work.geometry.blocks
    cores = analysis.chip.cores
    if blocks <= best_blocks or micros(row.time_us) == micros(best.time_us):
        return None
    if blocks <= cores or analysis.per_core > 1:
        return (
            f"Grid {blocks} loses: its extra blocks cost more to start and finish than they save."
        )
    rounds, last = rounds_of(blocks, cores)
    idle = f", the last with only {last} cores busy" if last < cores else ""
    return (
        f"Grid {blocks} loses: {cores} cores run one block each at a time, so it takes {rounds} "
        f"rounds{idle}, and every round pays a block's fixed work again."
    )
