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
    format_range,
    micros,
    percent,
    shape,
)
from histostory.report.measured import msprof_table
from histostory.report.rows import Row
from histostory.timing.profile import Profile, are_too_close

FITTED = "Times are predicted by a model fitted to published figures, these among them."
PREDICTED = "Times are predicted by a model fitted to published figures, not measured."


def verdict(passed: bool) -> str:
    return "PASSED" if passed else "FAILED"


def status(name: str, passed: bool, step: int | None = None, detail: str = "") -> Line:
    words = f"[{name}]", "" if step is None else f"step {step}", verdict(passed), detail
    return Line(" ".join(filter(None, words)), "green" if passed else "bold red", verbatim=True)


def describe_launch(row: Row) -> str:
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
    """Lists each caveat once, with the names of its rows unless it applies to all."""
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for row in rows:
        for text in row.profile.caveats if row.profile else ():
            names[text][row.name] = None
    name_count = len({row.name for row in rows})
    document: Document = []
    for text, affected in names.items():
        scope = "" if len(affected) == name_count else " for " + ", ".join(affected)
        document.append(Line(f"Caveat{scope}: {text}"))
    return document


def range_line(profile: Profile) -> Line:
    return Line(f"The chip's time should be within {format_range(profile)} µs, four times in five.")


def too_close(a: Row, b: Row) -> bool:
    return bool(
        a.passed and b.passed and a.profile and b.profile and are_too_close(a.profile, b.profile)
    )


def launch_origins(rows: Sequence[Row]) -> Document:
    """Says where each C++ kernel's launch came from, since a file can give it in several ways."""
    lines: dict[str, Line] = {}
    for row in rows:
        if origins := row.extras.get("launch_from"):
            groups = groupby(sorted(origins, reverse=True), origins.get)
            text = ", ".join(f"{' and '.join(parts)} from {origin}" for origin, parts in groups)
            lines.setdefault(row.name, Line(f"Launch of {row.name}: {text}"))
    return list(lines.values())


def _is_for_msprof(row: Row) -> bool:
    return not row.profile or row.profile.analysis.chip.architecture.profiler == "msprof"


def _nsight_figures(row: Row, profile: Profile) -> Document:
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
        range_line(profile),
        *caveats([row]),
    ]


def figures_of(row: Row, profile: Profile) -> Document:
    """Returns the figures that the chip's own profiler would show."""
    if not _is_for_msprof(row):
        return _nsight_figures(row, profile)
    lines: list[list[str | Bar]] = [
        ["Task Duration", micros(profile.task_duration_us), "", ""],
        ["aiv_time", micros(profile.aiv_time_us), "", ""],
    ]
    for pipe in "vec", "scalar", "mte2", "mte3":
        time, ratio = (getattr(profile, f"aiv_{pipe}_{what}") for what in ("time_us", "ratio"))
        lines.append([f"aiv_{pipe}_time", micros(time), f"{ratio:.3f}", Bar(round(ratio, 3))])
    summary = [
        ["aiv_total_cycles (predicted)", f"{profile.aiv_total_cycles:,}"],
        ["L2 hit rate (predicted)", percent(profile.l2_hit_rate, 2)],
        ["Main bound", profile.bound_in_words],
    ]
    if profile.registers is not None:
        summary.append(["Registers (estimate)", str(profile.registers)])
        summary.append(["Stack bytes (estimate)", str(profile.stack_bytes)])
    figures = Table(["<msprof", "Predicted µs", "Ratio", ""], lines)
    if len(row.published) > 1:
        figures = msprof_table(profile, row.published)
        summary = summary[2:]
    document: Document = [figures, Table(["<", ""], summary), range_line(profile), *caveats([row])]
    if row.measured_us:
        error = percent(row.relative_error, 1, signed=True)
        document += [
            Line(f"Measured on hardware: {row.measured_us:g} µs; error {error}."),
            Line(FITTED),
        ]
    return document


def parts_of(row: Row) -> Document:
    """Returns a table of the time in each kernel, if the row has several launches."""
    kernels: dict[str, list[float]] = defaultdict(list)
    for part in row.parts:
        kernels[part.name].append(part.time_us or 0)
    lines = [
        [name, f"{len(times):,}", micros(sum(times)), percent(sum(times) / (row.time_us or 1))]
        for name, times in kernels.items()
    ]
    return [Table(["<Kernel", "Launches", "Predicted µs", "Share"], lines)] if lines else []


def comparison(rows: Sequence[Row], added: Mapping[str, str]) -> Document:
    """`added` says what each of the tutorial's cases adds. It is empty for other operators."""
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
            format_range(row.profile),
            _format_speedup(row.extras["speedup"]),
            row.profile.bound_in_words if row.profile else ABSENT,
            percent(row.profile.l2_hit_rate if row.profile else None, 1),
            micros(row.measured_us),
            percent(row.relative_error, 1, signed=True),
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
    gains = {row.name: row.extras["speedup"] for row in rows if row.extras["speedup"]}
    if gains:
        document.append(_speedup_bars(gains, added))
    passed = (row for row in rows if row.passed)
    ranked = sorted(passed, key=lambda row: (row.data_id or "", row.time_us or 0))
    for a, b in pairwise(ranked):
        if a.data_id == b.data_id and too_close(a, b):
            document.append(Line(f"{a.name} and {b.name} differ by too little to trust."))
    document += caveats(rows)
    measured = any(row.measured_us for row in rows)
    return [*document, Line(FITTED if measured else PREDICTED)]


def _speedup_bars(gains: Mapping[str, float], added: Mapping[str, str]) -> Table:
    most = max(gains.values())
    bars: list[list[str | Bar]] = []
    for name, gain in gains.items():
        labels = [name, added.get(name, "")] if added else [name]
        bars.append([*labels, _format_speedup(gain), Bar(gain / most, 40)])
    return Table(["<", "<", "", ""] if added else ["<", "", ""], bars)


def _format_speedup(factor: float | None) -> str:
    if factor is None:
        return ABSENT
    if factor >= 100:
        return f"{factor:.0f}×"
    return f"{factor:.2f}×" if factor < 0.95 else f"{factor:.1f}×"
