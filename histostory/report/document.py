"""What a command has to say, as plain text and tables, before a format is chosen."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from histostory.errors import Position
from histostory.report.rows import Shape
from histostory.timing.profile import Profile

ABSENT = "-"


@dataclass(frozen=True)
class Line:
    """A paragraph, or with `verbatim` some lines that must not be reflowed."""

    text: str
    style: str = ""
    verbatim: bool = False


@dataclass(frozen=True)
class Bar:
    share: float
    width: int = 20

    def __str__(self) -> str:
        least = 1 if self.share > 0 else 0  # so that any share shows
        eighths = max(round(8 * self.width * min(self.share, 1)), least)
        return "█" * (eighths // 8) + " ▏▎▍▌▋▊▉"[eighths % 8].strip()


class Code(str):
    """A cell that quotes source."""


Cell: TypeAlias = str | Bar


@dataclass(frozen=True)
class Table:
    """A column of words has a header that starts with `<`, and may wrap. Others hold numbers."""

    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]


Document: TypeAlias = list[Line | Table]


def micros(time: float | None) -> str:
    if time is None:
        return ABSENT
    return f"{time:.1f}" if time >= 10 else f"{time:.2f}"


def format_range(profile: Profile | None) -> str:
    """Formats the range of a predicted time, in no more digits than it deserves."""
    if profile is None:
        return ABSENT
    ends = profile.task_duration_low_us, profile.task_duration_high_us
    return "-".join(map(_round_time, ends))


def _round_time(time: float) -> str:
    if time < 9.95:
        return f"{time:.1f}"
    three_digits = float(f"{time:.3g}")
    return f"{three_digits:.0f}"


def percent(share: float | None, digits: int = 0, signed: bool = False) -> str:
    if share is None:
        return ABSENT
    share = round(share, digits + 2) + 0.0  # no "-0.0%"
    sign = "+" if signed else ""
    return f"{share:{sign}.{digits}%}"


def shape(sizes: Shape | None) -> str:
    return ABSENT if sizes is None else str(sizes).replace(" ", "")


def place(where: Position, home: str) -> str:
    """Formats a line's number, with its file unless that is `home`."""
    return str(where.line) if where.file == home else where.place


def sentence(text: str) -> str:
    """Capitalizes the first letter only. `str.capitalize` would lower the others."""
    return text[:1].upper() + text[1:]
