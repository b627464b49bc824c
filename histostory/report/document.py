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
        eighths = max(round(8 * self.width * min(self.share, 1)), self.share > 0)
        return "█" * (eighths // 8) + " ▏▎▍▌▋▊▉"[eighths % 8].strip()


class Code(str):
    """A cell that quotes source."""


Cell: TypeAlias = str | Bar


@dataclass(frozen=True)
class Table:
    """A header that starts with `<` heads words, which may wrap; any other heads numbers."""

    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]


Document: TypeAlias = list[Line | Table]


def micros(time: float | None) -> str:
    return ABSENT if time is None else f"{time:.{1 if time >= 10 else 2}f}"


def spread(profile: Profile | None) -> str:
    """Its range, in no more digits than that deserves."""
    if profile is None:
        return ABSENT
    ends = profile.task_duration_low_us, profile.task_duration_high_us
    return "-".join(f"{end:.1f}" if end < 9.95 else f"{float(f'{end:.3g}'):.0f}" for end in ends)


def percent(share: float | None, digits: int = 0, signed: bool = False) -> str:
    if share is None:
        return ABSENT
    share = round(share, digits + 2) + 0.0  # no "-0.0%"
    return f"{share:{'+' if signed else ''}.{digits}%}"


def shape(sizes: Shape | None) -> str:
    return ABSENT if sizes is None else str(sizes).replace(" ", "")


def place(where: Position, home: str) -> str:
    """A line's number, with its file unless that is `home`."""
    return str(where.line) if where.file == home else where.place


def sentence(text: str) -> str:
    """With a capital first letter. `str.capitalize` would lower the others."""
    return text[:1].upper() + text[1:]
