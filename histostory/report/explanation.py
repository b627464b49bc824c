"""Why a launch takes as long as it does: the verdict, the evidence, then what to try."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

from rich.text import Text

from histostory.errors import Position
from histostory.report import formats
from histostory.report.copies import traffic
from histostory.report.document import (
    Bar,
    Cell,
    Document,
    Line,
    Table,
    micros,
    percent,
    place,
    sentence,
)
from histostory.report.rows import Row
from histostory.report.tables import caveats, describe_launch, range_line
from histostory.timing.profile import Analysis, LineCounters, Profile, Roofline, sum_launches

_MOST_LINES = 8
_SOURCE_WIDTH = 36
_LEAST_SHARE = 0.0005  # a smaller one would print as 0.0%


def explain(profile: Profile) -> None:
    """Show why a launch takes its predicted time, in a terminal or a notebook."""
    formats.show(explanation(Row.of(profile)))


def details(profile: Profile) -> dict[str, Any]:
    """Returns the JSON keys that the `profile` command adds to a row."""
    return {
        "limited_by": profile.limited_by,
        "busy": profile.busy,
        "warp_states": profile.warp_states,
        "lines": [line._asdict() for line in profile.lines],
        "roofline": profile.roofline and profile.roofline._asdict(),
        "unrolled": [
            {"file": where.file, "line": where.line, "copies": copies, "whole": is_whole}
            for where, (copies, is_whole) in sorted(profile.unrolled.items())
        ],
        "advice": [
            {key: getattr(tip, key) for key in ("topic", "file", "line", "message")}
            for tip in profile.advice
        ],
    }


def explanations(profiles: Sequence[Profile]) -> Document:
    """Explains each launch. Launches of one kernel with the same figures are shown once."""
    document: Document = []
    repeats = Counter((each.analysis.work.where, each) for each in profiles)
    for (_, profile), times in repeats.items():
        document += explanation(Row.of(profile))
        if times > 1:
            document.append(Line(f"{times:,} launches were like this."))
        document.append(Line(""))
    if len(profiles) < 2:
        return document[:-1]
    whole = sum_launches(profiles)
    total = f"{len(profiles):,} launches: {micros(whole.task_duration_us)} µs predicted in all"
    return [*document, Line(total, "bold"), range_line(whole)]


def explanation(row: Row) -> Document:
    assert row.profile
    if row.profile.parts:
        return explanations(row.profile.parts)
    analysis = row.profile.analysis
    measured = f" (measured {row.measured_us:g})" if row.measured_us else ""
    document: Document = [
        Line(
            f"{row.name}: {micros(row.time_us)} µs predicted{measured}, {_verdict(row.profile)}",
            "bold",
        ),
        Line(_launch_summary(row, analysis)),
        range_line(row.profile),
        *caveats([row]),
        _units_and_states(row.profile),
    ]
    if analysis.states:
        document.append(Line(_describe_schedulers(analysis)))
    if roofline := row.profile.roofline:
        document.append(Line(_describe_roofline(roofline)))
    if analysis.lines:
        document.append(_source_table(analysis))
    document += traffic(row.profile)
    if unrolled := analysis.work.unrolled:
        ways = (
            f"{where.place} whole, {copies} times" if is_whole else f"{where.place} by {copies}"
            for where, (copies, is_whole) in sorted(unrolled.items())
        )
        document.append(Line(f"Loops unrolled: {'; '.join(ways)}."))
    advice = [
        Line(f"- {sentence(analysis.chip.architecture.wording(topic))} ({where.place}): {text}")
        for topic, where, text in row.profile.advice
    ]
    return [
        *document,
        Line("Advice" if advice else "No advice: nothing stands out.", "bold"),
        *advice,
    ]


def _verdict(profile: Profile) -> str:
    words = profile.bound_in_words
    if words == profile.bound:
        return f"bound by the {profile.limited_by} pipe"
    return f"bound by {words.replace('both', 'both compute and memory')}"


def _launch_summary(row: Row, analysis: Analysis) -> str:
    used = min(analysis.work.geometry.blocks, analysis.chip.cores)
    architecture = analysis.chip.architecture
    cores = architecture.wording("cores")
    text = f"{sentence(describe_launch(row))}; {used} of {analysis.chip.cores} {cores}"
    if architecture.shares_cores and row.profile:
        text += f"; occupancy {percent(row.profile.occupancy)}"
    if registers := analysis.work.registers:
        text += f"; about {registers.used} registers"
    return text


def _ranked_rows(shares: Mapping[str, float]) -> list[list[Cell]]:
    ranked = sorted(shares.items(), key=lambda item: -item[1])
    return [
        [name, percent(share, 1), Bar(share, 10)] for name, share in ranked if share >= _LEAST_SHARE
    ]


def _units_and_states(profile: Profile) -> Table:
    units = _ranked_rows(profile.busy)
    states = _ranked_rows(profile.warp_states)
    headers = ["<Speed of light", "Busy", ""]
    if not states:
        return Table(headers, units)
    pairs = zip_longest(units, states, fillvalue=["", "", ""])
    return Table([*headers, "<Warp state", "Cycles", ""], [[*a, *b] for a, b in pairs])


def _describe_schedulers(analysis: Analysis) -> str:
    share = analysis.resident_blocks / analysis.chip.schedulers
    active = sum(analysis.states.values()) * share
    eligible = (analysis.states["Selected"] + analysis.states["Not Selected"]) * share
    return (
        f"Warps per scheduler: {active:.2f} active = {eligible:.2f} eligible + "
        f"{active - eligible:.2f} stalled"
    )


def _describe_roofline(roofline: Roofline) -> str:
    intensity, gflops, roof, peak = roofline
    return (
        f"Roofline: {intensity:.3g} FLOP/B and {gflops:,.1f} GFLOP/s, {gflops / roof:.1%} of the "
        f"{'memory' if roof < peak else 'compute'} roof of {roof:,.0f}"
    )


def _source_table(analysis: Analysis) -> Table:
    """Lists the costliest lines, in source order."""
    costliest = sorted(analysis.lines, key=lambda where: -analysis.lines[where])[:_MOST_LINES]
    home = analysis.work.where.file
    headers = ["Line", "<Source", "Time"]
    rows: list[list[Cell]] = []
    for where in sorted(where for where in costliest if analysis.lines[where] >= _LEAST_SHARE):
        share = analysis.lines[where]
        rows.append([place(where, home), _excerpt(where), percent(share, 1)])
        if analysis.states:
            rows[-1] += _counter_cells(analysis.counters.get(where))
        else:
            rows[-1].append(Bar(share))
    counters = ["Active\nlanes", "Sectors\n/request", "Bank\nconfl.", "Atomic\nlanes"]
    return Table(headers + (counters if analysis.states else [""]), rows)


def _excerpt(where: Position) -> str:
    text = Text(where.text.strip())
    text.truncate(_SOURCE_WIDTH, overflow="ellipsis")
    return text.plain


def _counter_cells(line: LineCounters | None) -> list[Cell]:
    if line is None:
        return [""] * 4
    specs = ".0%", ".1f", ".0f", ".0f"
    return ["" if value is None else format(value, spec) for value, spec in zip(line, specs)]
