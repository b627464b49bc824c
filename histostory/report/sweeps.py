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
    micros,
    percent,
    sentence,
    shape,
    spread,
)
from histostory.report.rows import Row
from histostory.report.tables import FITTED, PREDICTED, caveats, launch_of, too_close
from histostory.timing.dispatch import rounds_of
from histostory.timing.registers import Registers

_HEAVY_SPILL_BYTES = 32
_OF_THE_LAUNCH = "Grid", "Block", "Launch", "Reg."  # the headers' beginnings


def best_of(rows: Sequence[Row]) -> Row | None:
    """The fastest that passed; of equals, the first."""
    return min((row for row in rows if row.passed), key=lambda row: row.time_us or 0, default=None)


def _registers(row: Row) -> Registers | None:
    """Of the launch that spills most, and else of the one that uses most."""
    launches = row.profile.launches if row.profile else ()
    known = filter(None, (each.analysis.work.registers for each in launches))
    return max(known, key=lambda each: (each.spill_bytes, each.used), default=None)


def register_verdict(row: Row) -> str | None:
    if not (registers := _registers(row)):
        return None
    if not registers.spilled:
        return "no spill"
    return "heavy spill" if registers.spill_bytes >= _HEAVY_SPILL_BYTES else "at the cap"


def defines_of(row: Row, varied: Iterable[str]) -> str:
    return " ".join(f"{name}={row.extras['defines'][name]}" for name in varied)


def point_of(row: Row, varied: Iterable[str]) -> str:
    """Its values and its launch, as far as it got one."""
    if not (defines := defines_of(row, varied)):
        return launch_of(row)
    if row.grid is None:
        return defines
    return f"{defines}, {launch_of(row) if row.profile else f'grid {shape(row.grid)}'}"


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
        "Error": percent(row.miss, 1, signed=True),
        "Predicted\nµs": micros(row.time_us),
        "Range\nµs": spread(profile),
    }


def sweep_table(rows: Sequence[Row], registers: bool, varied: Sequence[str] = ()) -> Document:
    """With `registers`, the columns about them take the place of the measurements and bars."""
    best = best_of(rows)
    cells = [_cells(row) for row in rows]
    hidden = ("Measured", "Error") if registers else ("Reg", "Stack", "<Verdict")
    headers = [
        h for h in cells[0] if not h.startswith(hidden) and any(c[h] != ABSENT for c in cells)
    ]
    if varied:  # which need the room
        same = [h for h in headers if len({c[h] for c in cells} - {ABSENT}) == 1]
        headers = [h for h in headers if h not in same or not h.startswith(_OF_THE_LAUNCH)]
    times = [(row.time_us or 0) if row.passed else 0 for row in rows]
    longest = max(times)
    lines: list[list[Cell]] = []
    for row, own, time in zip(rows, cells, times):
        bars = [] if registers else [Bar(time / (longest or 1), 10)]
        mark = (
            "best" if row is best else "close" if best and too_close(row, best) else _failure(row)
        )
        values = (row.extras["defines"][name] for name in varied)
        lines.append([*values, *(own[header] for header in headers), *bars, mark])
    document: Document = [Table([*varied, *headers, *([] if registers else [""]), "<"], lines)]
    if best:
        document.append(
            Line(f"Best: {point_of(best, varied)}, {micros(best.time_us)} µs predicted.", "bold")
        )
        if any(line[-1] == "close" for line in lines):
            document.append(Line("Those marked close differ from it by too little to trust."))
        document += map(Line, dict.fromkeys(filter(None, (_why_slower(row, best) for row in rows))))
        document += _without_effect(rows, varied)
    reasons: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        if row.error:
            reasons[row.error.summary].append(row)
    for reason, (first, *others) in reasons.items():
        more = f" (and {len(others)} more)" if others else ""
        point = point_of(first, varied) if varied else sentence(launch_of(first))
        document.append(Line(f"{point}{more}: {reason}."))
    return [*document, *caveats(rows), Line(FITTED if "Error" in headers else PREDICTED)]


def _failure(row: Row) -> str:
    refusals = {"launch": "cannot launch", "compile": "cannot compile"}
    return refusals.get(row.error.kind, "FAILED") if row.error else ""


def _without_effect(rows: Sequence[Row], varied: Sequence[str]) -> Document:
    """A name may be in a file, and not in the kernel that is swept."""
    document: Document = []
    for name in varied:
        outcomes = defaultdict(list)
        for row in rows:
            others = defines_of(row, (each for each in varied if each != name))
            outcomes[others, row.grid, row.block, row.launch_bounds].append(row)
        if all(
            len(own) > 1 and len({(r.time_us, r.passed) for r in own}) == 1
            for own in outcomes.values()
        ):
            document.append(Line(f"The value of {name} makes no difference to the time."))
    return document


def _why_slower(row: Row, best: Row) -> str | None:
    """Only for a larger grid, where losing is a surprise."""
    alike = row.block == best.block and row.launch_bounds == best.launch_bounds
    alike = alike and row.extras.get("defines") == best.extras.get("defines")
    if not (alike and row.passed and row.profile and best.profile):
        return None
    facts = row.profile.analysis
    fewer = best.profile.analysis.work.geometry.blocks
    blocks = facts.work.geometry.blocks
    cores = facts.chip.cores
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
