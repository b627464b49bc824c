"""A prediction beside what a chip's profiler measured."""

from collections.abc import Mapping

from histostory.report.document import ABSENT, Document, Line, Table, format_range, micros, percent
from histostory.timing.profile import PROFILE_KEYS, Profile

_NAMES = {
    "task_duration_us": "Task Duration, µs",
    "aiv_total_cycles": "aiv_total_cycles, all blocks",
    "l2_hit_rate": "L2 read hit rate",
}


def _format_figure(key: str, value: float | None) -> str:
    if value is None or key.endswith("_us"):
        return micros(value)
    if key == "l2_hit_rate":
        return percent(value, 2)
    return f"{value:,.0f}" if key.endswith("cycles") else f"{value:.3f}"


def msprof_table(profile: Profile, measured: Mapping[str, float]) -> Table:
    rows = []
    for key in PROFILE_KEYS:
        predicted = getattr(profile, key)
        actual = measured.get(key)
        if key.startswith(("task_duration_us", "aiv", "l2")):
            error = percent(predicted / actual - 1, 1, signed=True) if actual else ABSENT
            name = _NAMES.get(key, key.replace("_us", ", µs"))
            rows.append([name, _format_figure(key, predicted), _format_figure(key, actual), error])
    return Table(["<msprof", "Predicted", "Measured", "Error"], rows)


def against_msprof(profile: Profile, name: str, measured: Mapping[str, float]) -> Document:
    work = profile.analysis.work
    chip = profile.analysis.chip
    document: Document = [
        Line(f"{work.name}, measured as {name}", "bold"),
        msprof_table(profile, measured),
        Line(f"The predicted range is {format_range(profile)} µs."),
    ]
    if work.name not in name:
        document.append(Line(f"Note: msprof's kernel is not called {work.name}. Is it this one?"))
    blocks = measured.get("blocks")
    if blocks and blocks != work.geometry.blocks:
        note = f"the chip ran {blocks:g} blocks and we {work.geometry.blocks}; see --grid"
        document.append(Line(f"Note: {note}."))
    clock = measured.get("clock_mhz")
    if clock and clock != chip.clock_mhz:
        note = f"the chip ran at {clock:g} MHz and we at {chip.clock_mhz:g}; see --chip"
        document.append(Line(f"Note: {note}."))
    return document
