"""Pictures, drawn with matplotlib if the `plot` extra is installed."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from histostory.errors import InputError, missing_extra, printable
from histostory.files import check_writable, write_all
from histostory.report.document import micros, shape
from histostory.report.rows import Row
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
        figure.savefig(image := io.BytesIO(), format=path.suffix[1:].lower())
    write_all({path: image.getvalue()})


def _plain_logarithm(axis: Any) -> None:
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")


def _bars(rows: Sequence[Row], labels: Sequence[str], title: str, path: Path, log: bool) -> None:
    best = min((row.time_us for row in rows if row.passed and row.time_us), default=None)
    with _figure(path, min(1.4 + 0.42 * len(rows), 60)) as (axes,):
        for place, row in enumerate(rows):
            if not (row.passed and row.time_us):
                axes.text(0.01, place, "failed", va="center", transform=axes.get_yaxis_transform())
                continue
            axes.barh(place, row.time_us, 0.6, color=_GREEN if row.time_us == best else _BLUE)
            end = max(row.time_us, row.measured_us or 0), place
            axes.annotate(micros(row.time_us), end, (8, 0), textcoords="offset points", va="center")
        if measured := [(r.measured_us, place) for place, r in enumerate(rows) if r.measured_us]:
            axes.scatter(*zip(*measured), color=_ORANGE, marker="D", zorder=3, label="measured")
            axes.legend(loc="lower right", frameon=False)
        if log and best:
            axes.set_xscale("log")
            _plain_logarithm(axes.xaxis)
            axes.set_xlim(10 ** np.floor(np.log10(best / 2)), axes.get_xlim()[1] * 1.8)
        axes.margins(x=0.12)
        axes.set_yticks(range(len(rows)), [printable(label)[-40:] for label in labels])
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.set(title=title, xlabel=f"Predicted Task Duration, µs{' (log scale)' if log else ''}")


def comparison(rows: Sequence[Row], title: str, path: Path) -> None:
    _bars(rows, [row.name for row in rows], title, path, True)


def sweep(rows: Sequence[Row], path: Path) -> None:
    labels = [
        shape(row.grid) + (f" × {shape(row.block)}, bound {row.launch_bounds}" if row.block else "")
        for row in rows
    ]
    _bars(rows, labels, f"{printable(rows[0].name)} by launch", path, False)


def accuracy(rows: Sequence[Row], path: Path) -> None:
    with _figure(path, 6.5) as (axes,):
        times = [row.measured_us for row in rows if row.measured_us]
        span = np.array([min(times) / 2, max(times) * 2])
        axes.fill_between(span, span * 0.8, span * 1.2, color="0.88", label="within 20 %")
        axes.plot(span, span, color="0.5", linewidth=0.6)
        for name, marker in zip(
            dict.fromkeys(r.extras["experiment"] for r in rows), cycle("os^vDP")
        ):
            points = [(r.measured_us, r.time_us) for r in rows if r.extras["experiment"] == name]
            axes.scatter(*zip(*points), s=24, marker=marker, label=name, zorder=3)
        axes.set(xscale="log", yscale="log", xlabel="Measured, µs", ylabel="Predicted, µs")
        axes.set_title(
            f"Task Duration of {len(rows)} published launches, to which the model is fitted"
        )
        _plain_logarithm(axes.xaxis)
        _plain_logarithm(axes.yaxis)
        axes.legend(frameon=False)


def timelines(profiles: Sequence[Profile], path: Path) -> None:
    """Of the longest few launches: blocks on cores, or the pipes of an MTE+Scalar kernel."""
    shown = sorted(profiles, key=lambda profile: -profile.task_duration_us)[:_MOST_TIMELINES]
    with _figure(path, 4 * len(shown), len(shown)) as panels:
        for axes, profile in zip(panels, shown):
            title, names, row, start, end = profile.analysis.timeline
            rows = names if isinstance(names, int) else len(names)
            for index in range(rows):
                spans = list(zip(start[row == index], (end - start)[row == index]))
                colours = [_BLUE, _PALE]  # in turn, to tell one span from the next
                outline = 0 if isinstance(names, int) else 0.5  # so that a short copy shows
                axes.broken_barh(spans, (index - 0.4, 0.8), color=colours, linewidth=outline)
            if isinstance(names, int):
                axes.set_ylabel("Core")
            else:
                axes.set_yticks(range(rows), names)
            axes.set(title=f"{profile.analysis.work.name}: {title}", xlabel="Predicted time, µs")
            axes.set(ylim=(rows - 0.5, -0.5), xlim=(0, None))
