"""The tables of `run` and `compare`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby

from histostory.report.document import ABSENT, Bar, Document, Line, Table, micros, percent, shape
from histostory.report.rows import Row
from histostory.timing.profile import Profile

FITTED = "Times are predicted by a model fitted to published figures, these among them."
PREDICTED = "Times are predicted by a model fitted to published figures, not measured."


def verdict(passed: bool) -> str:
    return "PASSED" if passed else "FAILED"


def status(name: str, passed: bool, step: int | None = None, detail: str = "") -> Line:
    words = f"[{name}]", "" if step is None else f"step {step}", verdict(passed), detail
    return Line(" ".join(filter(None, words)), "green" if passed else "bold red", verbatim=True)


def launch_of(row: Row) -> str:
    if row.grid is None and row.profile:
        kernels = Counter(each.analysis.work.name for each in row.profile.launches)
        return ", ".join(name if n == 1 else f"{n} × {name}" for name, n in kernels.items())
    if row.block is None:
        has_threads = row.profile and row.profile.registers is not None
        return f"grid {shape(row.grid)}, {'with its own threads' if has_threads else 'MTE+Scalar'}"
    return f"grid {shape(row.grid)} × block {shape(row.block)}, launch bound {row.launch_bounds}"


def launch_origins(rows: Sequence[Row]) -> Document:
    """For C++ kernels, since a file can give its launch in several ways."""
    lines: dict[str, Line] = {}
    for row in rows:
        if origins := row.extras.get("launch_from"):
            groups = groupby(sorted(origins, reverse=True), origins.get)
            text = ", ".join(f"{' and '.join(parts)} from {origin}" for origin, parts in groups)
            lines.setdefault(row.name, Line(f"Launch of {row.name}: {text}"))
    return list(lines.values())


def msprof(row: Row, profile: Profile) -> Document:
    lines: list[list[str | Bar]] = [
        ["Task Duration", micros(profile.task_duration_us), "", ""],
        ["aiv_time", micros(profile.aiv_time_us), "", ""],
    ]
    for pipe in "vec", "scalar", "mte2", "mte3":
        time, ratio = (getattr(profile, f"aiv_{pipe}_{what}") for what in ("time_us", "ratio"))
        lines.append([f"aiv_{pipe}_time", micros(time), f"{ratio:.3f}", Bar(round(ratio, 3))])
    facts = [
        ["aiv_total_cycles (predicted)", f"{profile.aiv_total_cycles:,}"],
        ["L2 hit rate (predicted)", percent(profile.l2_hit_rate, 2)],
        ["Main bound", profile.bound],
    ]
    if profile.registers is not None:
        facts.append(["Registers (estimate)", str(profile.registers)])
        facts.append(["Stack bytes (estimate)", str(profile.stack_bytes)])
    document: Document = [
        Table(["<msprof", "Predicted µs", "Ratio", ""], lines),
        Table(["<", ""], facts),
    ]
    if row.measured_us:
        error = percent(row.miss, 1, signed=True)
        document += [
            Line(f"Measured on hardware: {row.measured_us:g} µs; error {error}."),
            Line(FITTED),
        ]
    return document


def comparison(rows: Sequence[Row], added: Mapping[str, str]) -> Document:
    """Without `added`, the rows are operators and not the tutorial's cases."""
    headers = [
        "<Case" if added else "<Operator",
        "<Added",
        "Predicted\nTask µs",
        "Speed-\nup",
        "<Main\nbound",
        "L2\nhits",
    ]
    headers += ["Measured\nµs", "Error", "<Result"]
    lines = [
        [
            row.name,
            added.get(row.name, ABSENT),
            micros(row.time_us),
            _times(row.extras["speedup"]),
            row.profile.bound if row.profile else ABSENT,
            percent(row.profile.l2_hit_rate if row.profile else None, 1),
            micros(row.measured_us),
            percent(row.miss, 1, signed=True),
            verdict(row.passed),
        ]
        for row in rows
    ]
    shown = [
        n for n, h in enumerate(headers) if added or h not in ("<Added", "Measured\nµs", "Error")
    ]
    document: Document = [
        Table([headers[n] for n in shown], [[line[n] for n in shown] for line in lines])
    ]
    if gains := {row.name: gain for row in rows if (gain := row.extras["speedup"])}:
        most = max(gains.values())
        bars: list[list[str | Bar]] = [[n, _times(g), Bar(g / most, 44)] for n, g in gains.items()]
        document.append(Table(["<", "", ""], bars))
    measured = any(row.measured_us for row in rows)
    return [*document, Line(FITTED if measured else PREDICTED)]


def _times(factor: float | None) -> str:
    if factor is None:
        return ABSENT
    return f"{factor:.{0 if factor >= 100 else 2 if factor < 0.95 else 1}f}×"
