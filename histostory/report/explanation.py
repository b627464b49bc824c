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
from histostory.report.tables import caveats, launch_of, range_of
from histostory.timing.profile import Analysis, LineCounters, Profile, Roofline, in_sequence

_MOST_LINES = 8
_SOURCE_WIDTH = 36


def explain(profile: Profile) -> None:
    """Show why a launch takes its predicted time, in a terminal or a notebook."""
    formats.show(explanation(Row.of(profile)))


def details(profile: Profile) -> dict[str, Any]:
    """What `profile` adds to a row's keys."""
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
    """Launches of one kernel with the same figures are shown once."""
    document: Document = []
    for (_, alike), times in Counter((p.analysis.work.where, p) for p in profiles).items():
        document += explanation(Row.of(alike))
        if times > 1:
            document.append(Line(f"{times:,} launches were like this."))
        document.append(Line(""))
    if len(profiles) < 2:
        return document[:-1]
    whole = in_sequence(profiles)
    total = f"{len(profiles):,} launches: {micros(whole.task_duration_us)} µs predicted in all"
    return [*document, Line(total, "bold"), range_of(whole)]


def explanation(row: Row) -> Document:
    assert row.profile
    if row.profile.parts:
        return explanations(row.profile.parts)
    facts = row.profile.analysis
    measured = f" (measured {row.measured_us:g})" if row.measured_us else ""
    document: Document = [
        Line(
            f"{row.name}: {micros(row.time_us)} µs predicted{measured}, {_verdict(row.profile)}",
            "bold",
        ),
        Line(_launch(row, facts)),
        range_of(row.profile),
        *caveats([row]),
        _units_and_states(row.profile),
    ]
    if facts.states:
        document.append(Line(_schedulers(facts)))
    if roofline := row.profile.roofline:
        document.append(Line(_roofline(roofline)))
    if facts.lines:
        document.append(_source(facts))
    document += traffic(row.profile)
    if unrolled := facts.work.unrolled:
        ways = (
            f"{where.place} {'whole,' if is_whole else 'by'} {copies}{' times' if is_whole else ''}"
            for where, (copies, is_whole) in sorted(unrolled.items())
        )
        document.append(Line(f"Loops unrolled: {'; '.join(ways)}."))
    advice = [
        Line(f"- {sentence(facts.chip.architecture.wording(topic))} ({where.place}): {text}")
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


def _launch(row: Row, facts: Analysis) -> str:
    used = min(facts.work.geometry.blocks, facts.chip.cores)
    architecture = facts.chip.architecture
    text = (
        f"{sentence(launch_of(row))}; {used} of {facts.chip.cores} {architecture.wording('cores')}"
    )
    if architecture.shares_cores and row.profile:
        text += f"; occupancy {percent(row.profile.occupancy)}"
    if registers := facts.work.registers:
        text += f"; about {registers.used} registers"
    return text


def _ranked(shares: Mapping[str, float]) -> list[list[Cell]]:
    ranked = sorted(shares.items(), key=lambda item: -item[1])
    return [[name, percent(share, 1), Bar(share, 10)] for name, share in ranked if share >= 0.0005]


def _units_and_states(profile: Profile) -> Table:
    units = _ranked(profile.busy)
    states = _ranked(profile.warp_states)
    headers = ["<Speed of light", "Busy", ""]
    if not states:
        return Table(headers, units)
    pairs = zip_longest(units, states, fillvalue=["", "", ""])
    return Table([*headers, "<Warp state", "Cycles", ""], [[*a, *b] for a, b in pairs])


def _schedulers(facts: Analysis) -> str:
    share = facts.resident_blocks / facts.chip.schedulers
    active = sum(facts.states.values()) * share
    eligible = (facts.states["Selected"] + facts.states["Not Selected"]) * share
    return (
        f"Warps per scheduler: {active:.2f} active = {eligible:.2f} eligible + "
        f"{active - eligible:.2f} stalled"
    )


def _roofline(roofline: Roofline) -> str:
    intensity, gflops, roof, peak = roofline
    return (
        f"Roofline: {intensity:.3g} FLOP/B and {gflops:,.1f} GFLOP/s, {gflops / roof:.1%} of the "
        f"{'memory' if roof < peak else 'compute'} roof of {roof:,.0f}"
    )


def _source(facts: Analysis) -> Table:
    """The costliest lines, in the order of the source."""
    costliest = sorted(facts.lines, key=lambda where: -facts.lines[where])[:_MOST_LINES]
    home = facts.work.where.file
    headers = ["Line", "<Source", "Time"]
    rows: list[list[Cell]] = []
    for where in sorted(where for where in costliest if facts.lines[where] >= 0.0005):
        share = facts.lines[where]
        rows.append([place(where, home), _excerpt(where), percent(share, 1)])
        if facts.states:
            rows[-1] += _counters(facts.counters.get(where))
        else:
            rows[-1].append(Bar(share))
    counters = ["Active\nlanes", "Sectors\n/request", "Bank\nconfl.", "Atomic\nlanes"]
    return Table(headers + (counters if facts.states else [""]), rows)


def _excerpt(where: Position) -> str:
    text = Text(where.text.strip())
    text.truncate(_SOURCE_WIDTH, overflow="ellipsis")
    return text.plain


def _counters(line: LineCounters | None) -> list[Cell]:
    if line is None:
        return [""] * 4
    formats = ".0%", ".1f", ".0f", ".0f"
    return ["" if value is None else format(value, spec) for value, spec in zip(line, formats)]
