"""The tables of `run` and `compare`."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise

from histostory.report.document import (
    ABSENT,
    Bar,
    Document,
    Line,
    Table,
    micros,
    percent,
    shape,
    spread,
)
from histostory.report.measured import beside
from histostory.report.rows import Row
from histostory.timing.profile import Profile, are_too_close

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
    text = f"grid {shape(row.grid)} × block {shape(row.block)}, launch bound {row.launch_bounds}"
    cluster = row.profile.analysis.work.geometry.cluster if row.profile else 1
    return f"{text}, clusters of {cluster}" if cluster > 1 else text


def caveats(rows: Sequence[Row]) -> Document:
    """Each once, with the names of its rows where there are others."""
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for row in rows:
        for text in row.profile.caveats if row.profile else ():
            names[text][row.name] = None
    every = len({row.name for row in rows})
    return [
        Line(f"Caveat{'' if len(own) == every else ' for ' + ', '.join(own)}: {text}")
        for text, own in names.items()
    ]


def range_of(profile: Profile) -> Line:
    return Line(f"The chip's time should be within {spread(profile)} µs, four times in five.")


def too_close(a: Row, b: Row) -> bool:
    return bool(
        a.passed and b.passed and a.profile and b.profile and are_too_close(a.profile, b.profile)
    )


def launch_origins(rows: Sequence[Row]) -> Document:
    """For C++ kernels, since a file can give its launch in several ways."""
    lines: dict[str, Line] = {}
    for row in rows:
        if origins := row.extras.get("launch_from"):
            groups = groupby(sorted(origins, reverse=True), origins.get)
            text = ", ".join(f"{' and '.join(parts)} from {origin}" for origin, parts in groups)
            lines.setdefault(row.name, Line(f"Launch of {row.name}: {text}"))
    return list(lines.values())


def _is_for_msprof(row: Row) -> bool:
    return not row.profile or row.profile.analysis.chip.architecture.profiler == "msprof"


def _as_in_nsight(row: Row, profile: Profile) -> Document:
    figures = [
        ["Duration, µs", micros(profile.task_duration_us)],
        ["Bound by", profile.limited_by],
        ["Theoretical occupancy", percent(profile.occupancy, 1)],
        ["L2 hit rate", percent(profile.l2_hit_rate, 2)],
        ["Registers (estimate)", str(profile.registers)],
        ["Stack bytes (estimate)", str(profile.stack_bytes)],
    ]
    return [
        Table([f"<{profile.analysis.chip.architecture.label}", "Predicted"], figures),
        range_of(profile),
        *caveats([row]),
    ]


def figures_of(row: Row, profile: Profile) -> Document:
    """Those that the chip's own profiler would show."""
    if not _is_for_msprof(row):
        return _as_in_nsight(row, profile)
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
        ["Main bound", profile.bound_in_words],
    ]
    if profile.registers is not None:
        facts.append(["Registers (estimate)", str(profile.registers)])
        facts.append(["Stack bytes (estimate)", str(profile.stack_bytes)])
    figures = Table(["<msprof", "Predicted µs", "Ratio", ""], lines)
    if len(row.published) > 1:
        figures = beside(profile, row.published)
        facts = facts[2:]
    document: Document = [figures, Table(["<", ""], facts), range_of(profile), *caveats([row])]
    if row.measured_us:
        error = percent(row.miss, 1, signed=True)
        document += [
            Line(f"Measured on hardware: {row.measured_us:g} µs; error {error}."),
            Line(FITTED),
        ]
    return document


def parts_of(row: Row) -> Document:
    """A line for each kernel, if it has several launches."""
    kernels: dict[str, list[float]] = defaultdict(list)
    for part in row.parts:
        kernels[part.name].append(part.time_us or 0)
    lines = [
        [name, f"{len(own):,}", micros(sum(own)), percent(sum(own) / (row.time_us or 1))]
        for name, own in kernels.items()
    ]
    return [Table(["<Kernel", "Launches", "Predicted µs", "Share"], lines)] if lines else []


def comparison(rows: Sequence[Row], added: Mapping[str, str]) -> Document:
    """Without `added`, the rows are operators and not the tutorial's cases."""
    is_ascend = all(map(_is_for_msprof, rows))
    headers = [
        "<Case" if added else "<Operator",
        "Predicted\nTask µs" if is_ascend else "Predicted\nµs",
        "Range\nµs",
        "Speed\nup",
        "<Main\nbound",
        "L2\nhits",
    ]
    headers += ["Measured\nµs", "Error", "<Result"]
    lines = [
        [
            row.name,
            micros(row.time_us),
            spread(row.profile),
            _times(row.extras["speedup"]),
            row.profile.bound_in_words if row.profile else ABSENT,
            percent(row.profile.l2_hit_rate if row.profile else None, 1),
            micros(row.measured_us),
            percent(row.miss, 1, signed=True),
            verdict(row.passed),
        ]
        for row in rows
    ]
    # The lines above the table give the verdicts too, and the tutorial's has no room for them.
    hidden = ["<Result"] if added and is_ascend else ["Measured\nµs", "Error"]
    shown = [n for n, header in enumerate(headers) if header not in hidden]
    document: Document = [
        Table([headers[n] for n in shown], [[line[n] for n in shown] for line in lines])
    ]
    if gains := {row.name: gain for row in rows if (gain := row.extras["speedup"])}:
        most = max(gains.values())
        bars: list[list[str | Bar]] = [
            [name, *([added.get(name, "")] if added else []), _times(gain), Bar(gain / most, 40)]
            for name, gain in gains.items()
        ]
        document.append(Table(["<", *(["<"] if added else []), "", ""], bars))
    passed = (row for row in rows if row.passed)
    for a, b in pairwise(sorted(passed, key=lambda row: (row.data_id or "", row.time_us or 0))):
        if a.data_id == b.data_id and too_close(a, b):
            document.append(Line(f"{a.name} and {b.name} differ by too little to trust."))
    document += caveats(rows)
    measured = any(row.measured_us for row in rows)
    return [*document, Line(FITTED if measured else PREDICTED)]


def _times(factor: float | None) -> str:
    if factor is None:
        return ABSENT
    return f"{factor:.{0 if factor >= 100 else 2 if factor < 0.95 else 1}f}×"
