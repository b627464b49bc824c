"""Pictures, drawn with matplotlib if the `plot` extra is installed."""

import io
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from itertools import cycle, groupby
from pathlib import Path
from typing import Any

import numpy as np

from histostory.errors import InputError, missing_extra, printable
from histostory.files import check_writable, write_all
from histostory.report.document import format_range, micros, sentence, shape
from histostory.report.rows import Row
from histostory.report.sweeps import defines_of
from histostory.report.tables import describe_launch
from histostory.timing.profile import Profile

_BLUE, _PALE, _ORANGE, _GREEN = "#3b6fb6", "#9dbbe3", "#e08a1e", "#3d9960"
_MOST_TIMELINES = 6
_CJK_FONTS = "Microsoft YaHei", "Hiragino Sans GB", "Noto Sans CJK JP", "WenQuanYi Zen Hei"


def check_can_draw(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg"):
        raise InputError(f"--plot writes .png or .svg, not {path}")
    check_writable(path)
    try:
        import_module("matplotlib.figure")
    except ImportError:
        raise missing_extra("--plot", "matplotlib", "plot") from None


@contextmanager
def _figure(path: Path, height: float, panels: int = 1) -> Iterator[Any]:
    """Yields the axes of each panel, and then saves the figure to `path`."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.font_manager import fontManager

    style: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
    installed = {font.name for font in fontManager.ttflist}
    style["font.family"] = ["DejaVu Sans", *(name for name in _CJK_FONTS if name in installed)]
    with rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks
        figure = Figure((8, height), dpi=110, layout="constrained")
        yield figure.subplots(panels, squeeze=False)[:, 0]
        image = io.BytesIO()
        figure.savefig(image, format=path.suffix[1:].lower())
    write_all({path: image.getvalue()})


def _plain_log_labels(axis: Any) -> None:
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")


def _legend_below(axes: Any, marks: Mapping[str, Any]) -> None:
    """Puts the legend outside the axes, where its marks cannot be mistaken for data."""
    place = {"loc": "outside lower center", "ncols": 3, "frameon": False}
    axes.figure.legend(marks.values(), marks.keys(), **place)


def _bars(rows: Sequence[Row], labels: Sequence[str], title: str, path: Path, log: bool) -> None:
    best = min((row.time_us for row in rows if row.passed and row.time_us), default=None)
    marks = {}
    with _figure(path, min(1.8 + 0.42 * len(rows), 60)) as (axes,):
        for y, row in enumerate(rows):
            if not (row.passed and row.time_us and row.profile):
                axes.text(0.01, y, "failed", va="center", transform=axes.get_yaxis_transform())
                continue
            axes.barh(y, row.time_us, 0.6, color=_GREEN if row.time_us == best else _BLUE)
            ends = row.profile.task_duration_low_us, row.profile.task_duration_high_us
            (line,) = axes.plot(ends, (y, y), color="0.2", marker="|", linewidth=1)
            marks["range, four times in five"] = line
            end = max(ends[1], row.measured_us or 0), y
            axes.annotate(micros(row.time_us), end, (8, 0), textcoords="offset points", va="center")
        measured = [(row.measured_us, y) for y, row in enumerate(rows) if row.measured_us]
        if measured:
            marks["measured"] = axes.scatter(*zip(*measured), color=_ORANGE, marker="D", zorder=3)
        if marks:
            _legend_below(axes, marks)
        if log and best:
            axes.set_xscale("log")
            _plain_log_labels(axes.xaxis)
            axes.set_xlim(10 ** np.floor(np.log10(best / 2)), axes.get_xlim()[1] * 2.2)
        axes.margins(x=0.12)
        axes.set_yticks(range(len(rows)), [printable(label)[-40:] for label in labels])
        axes.set_ylim(len(rows) - 0.5, -0.5)
        label = f"Predicted Task Duration, µs{' (log scale)' if log else ''}"
        if rows and rows[0].profile:
            label = rows[0].profile.analysis.chip.architecture.wording(label)
        axes.set(title=title, xlabel=label)


def comparison(rows: Sequence[Row], title: str, path: Path) -> None:
    _bars(rows, [row.name for row in rows], title, path, log=True)


def sweep(rows: Sequence[Row], path: Path, varied: Sequence[str] = ()) -> None:
    labels = [
        shape(row.grid) + (f" × {shape(row.block)}, bound {row.launch_bounds}" if row.block else "")
        for row in rows
    ]
    if varied:
        launches = labels if len(set(labels)) > 1 else [""] * len(rows)
        labels = [f"{defines_of(r, varied)} {launch}".strip() for r, launch in zip(rows, launches)]
    subject = ", ".join(varied) or "launch"
    _bars(rows, labels, f"{printable(rows[0].name)} by {subject}", path, log=False)


def bandwidths(rows: Sequence[Row], path: Path) -> None:
    """Draws each stream's bandwidth against occupancy."""
    with _figure(path, 5) as (axes,):
        marks = {}
        for name, group in groupby(rows, lambda row: row.name.partition(",")[0]):
            points = [(row.profile, row.extras) for row in group if row.profile]
            xs = [100 * (profile.occupancy or 0) for profile, _ in points]
            (line,) = axes.plot(xs, [extras["gb_per_s"] for _, extras in points])
            marks[f"{name}, predicted"] = line
            colour = line.get_color()
            low = [extras["low_gb_per_s"] for _, extras in points]
            high = [extras["high_gb_per_s"] for _, extras in points]
            axes.fill_between(xs, low, high, color=colour, alpha=0.08, linewidth=0)
            measured = [extras["measured_gb_per_s"] for _, extras in points]
            if all(measured):
                marks[f"{name}, measured"] = axes.scatter(xs, measured, color=colour, marker="D")
        axes.set(xlabel="Occupancy, %", ylabel="GB/s, with the range shaded", xlim=0, ylim=0)
        axes.set_title("Bandwidth against occupancy")
        _legend_below(axes, marks)


def accuracy(rows: Sequence[Row], path: Path) -> None:
    """Draws predicted over measured time. Each prediction's fit left its experiment out."""
    experiments: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        if "left_out_us" in row.extras:
            experiments[row.extras["experiment"]].append(row)
    with _figure(path, 7.5) as (axes,):
        axes.axhline(1, color="0.5", linewidth=0.6)
        marks = {}
        for (name, group), marker in zip(experiments.items(), cycle("os^vDP*")):
            measured = np.array([row.measured_us for row in group])
            predicted, low, high = (
                np.array([row.extras[f"left_out_{key}"] for row in group]) / measured
                for key in ("us", "low_us", "high_us")
            )
            axes.vlines(measured, low, high, color="0.8", linewidth=0.8)
            marks[name] = axes.scatter(measured, predicted, s=24, marker=marker, zorder=3)
        axes.set(xscale="log", yscale="log", xlabel="Measured Task Duration, µs")
        axes.set(ylabel="Predicted / measured, with its range", yticks=[0.25, 0.5, 0.7, 1, 1.4, 2])
        launches = sum(map(len, experiments.values()))
        axes.set_title(
            f"{launches} published launches, each with its experiment left out of the fit"
        )
        _plain_log_labels(axes.xaxis)
        _plain_log_labels(axes.yaxis)
        _legend_below(axes, marks)


def _roofline(axes: Any, profiles: Mapping[int, Profile]) -> None:
    chip = next(iter(profiles.values())).analysis.chip
    ridge = chip.peak_gflops / chip.gm_gb_per_s
    intensities = [ridge]
    for number, profile in profiles.items():
        if point := profile.roofline:
            ends = profile.task_duration_low_us, profile.task_duration_high_us
            rates = [point.gflops * profile.task_duration_us / end for end in ends]
            name = f"{number + 1}, " if len(profiles) > 1 else ""
            label = name + printable(profile.analysis.work.name)
            (dot,) = axes.plot(*point[:2], "o", label=label)
            axes.plot([point.flops_per_byte] * 2, rates, color=dot.get_color(), marker="_")
            intensities.append(point.flops_per_byte)
    xs = np.array([min(intensities) / 4, ridge, max(intensities) * 4])
    axes.plot(xs, np.minimum(xs * chip.gm_gb_per_s, chip.peak_gflops), color="0.3")
    axes.set(xscale="log", yscale="log", title=f"Roofline of the {chip.architecture.name}")
    axes.set(xlabel=chip.architecture.wording("FLOP per byte of GM"), ylabel="Predicted GFLOP/s")
    _plain_log_labels(axes.xaxis)
    _plain_log_labels(axes.yaxis)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def timelines(profiles: Sequence[Profile], path: Path) -> None:
    """Draws the timelines of the longest few launches, and their roofline if they have one."""
    longest = sorted(range(len(profiles)), key=lambda n: -profiles[n].task_duration_us)
    shown = sorted(longest[:_MOST_TIMELINES])
    has_roofline = any(profiles[number].roofline for number in shown)
    count = len(shown) + 1 if has_roofline else len(shown)
    with _figure(path, 3.6 * count, count) as panels:
        if has_roofline:
            _roofline(panels[-1], {number: profiles[number] for number in shown})
        for axes, number in zip(panels, shown):
            prefix = f"Launch {number + 1}, " if len(profiles) > 1 else ""
            _timeline(axes, profiles[number], prefix)


def _timeline(axes: Any, profile: Profile, prefix: str) -> None:
    """Draws the blocks on their cores, or the pipes of a block-level kernel."""
    reword = profile.analysis.chip.architecture.wording
    title, names, row, start, end, layers = profile.analysis.timeline
    rows = names if isinstance(names, int) else len(names)
    for index in np.unique(row):
        spans = list(zip(start[row == index], (end - start)[row == index]))
        colours = [_BLUE, _PALE]  # in turn, to tell one span from the next
        outline = 0 if isinstance(names, int) else 0.5  # so that a short copy shows
        top = index % rows - 0.4 + 0.8 * (index // rows) / layers
        axes.broken_barh(spans, (top, 0.8 / layers), color=colours, linewidth=outline)
    if isinstance(names, int):
        axes.set_ylabel(sentence(reword("core")))
    else:
        axes.set_yticks(range(rows), names)
    launch = Row.of(profile)
    time = f"{micros(launch.time_us)} µs predicted, range {format_range(profile)}"
    heading = (
        f"{prefix}{printable(launch.name)}: {reword(title)}\n{describe_launch(launch)}; {time}"
    )
    axes.set(title=heading, xlabel="Predicted time, µs")
    axes.set(ylim=(rows - 0.5, -0.5), xlim=(0, None))
