"""The two things that can go wrong: a kernel is at fault, or an input cannot be used."""

import difflib
import linecache
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

# Control characters, lone surrogates, and the characters that change the direction of text.
_CONTROL = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]"
)
_MOST_VARIABLES = 24  # a message shows only so many, those that were declared last


class Position(NamedTuple):
    """A line of a user's source."""

    file: str
    line: int
    text: str

    @classmethod
    def at(cls, file: str, line: int) -> "Position":
        return cls(file, line, linecache.getline(file, line).rstrip())

    @property
    def place(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"

    def __str__(self) -> str:
        return f"{self.place}: {self.text.strip()}"


class InputError(ValueError):
    """A file or option that cannot be used. The message names the cause."""


class KernelError(Exception):
    """A fault of a kernel or its launch, with its `kind`, `file` and `line`."""

    def __init__(
        self,
        kind: str,
        summary: str,
        where: Position | None = None,
        notes: Sequence[str] = (),
        remedy: str = "",
    ) -> None:
        super().__init__(kind, summary, where, notes, remedy)
        self.kind = kind
        self.summary = summary
        self.where = where
        self.notes = list(notes)
        self.remedy = remedy
        self.variables: dict[str, Any] = {}  # of the thread at fault, by the source's names
        self.is_found_afterwards = False  # whether it was found in a log, after the launch had run
        self.element: str | None = None  # the first wrong element, if a result is wrong

    @property
    def file(self) -> str | None:
        return self.where.file if self.where else None

    @property
    def line(self) -> int | None:
        return self.where.line if self.where else None

    def __str__(self) -> str:
        lines = [f"{self.kind}: {self.summary}"]
        if self.where:
            lines.append(str(self.where))
        lines += self.notes
        numbers = [f"{name} = {value}" for name, value in _numbers_in(self.variables)]
        if len(numbers) > _MOST_VARIABLES:
            numbers = ["…", *numbers[-_MOST_VARIABLES:]]
        if numbers:
            lines.append(f"Variables: {', '.join(numbers)}")
        if self.remedy:
            lines.append(f"Remedy: {self.remedy}")
        return "\n  ".join(lines)


def _numbers_in(variables: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yields the numbers among the members of `this` and the variables. An undefined one is `?`."""
    this = variables.get("this")
    members = this if isinstance(this, dict) else {}
    for name, value in (*members.items(), *variables.items()):
        if value is None or isinstance(value, int | float):
            yield name, "?" if value is None else value


class KernelWarning(NamedTuple):
    """Something that runs here, but that the chip does not promise or offer."""

    kind: str
    message: str
    where: Position

    @property
    def file(self) -> str:
        return self.where.file

    @property
    def line(self) -> int:
        return self.where.line

    def __str__(self) -> str:
        return f"Warning ({self.kind}): {self.message}\n  {self.where}"


class CapacityError(KernelError):
    """A kernel asks for more UB, or a longer copy, than a core has."""

    @classmethod
    def of_ub(cls, needed: int, limit: int, where: Position) -> "CapacityError":
        summary = f"the kernel needs {needed:,} B of UB and may use {limit:,} ({limit // 1024} KiB)"
        return cls("launch", summary, where, (), "use smaller or fewer UB arrays")


def iteration_limit_fault(passes: int, where: Position, notes: Sequence[str]) -> KernelError:
    summary = f"this loop is still running after {passes:,} passes"
    remedy = "check its condition; if it does end, raise Device(max_passes=...) or --max-passes"
    return KernelError("hang", summary, where, notes, remedy)


def endless_loop_fault(reason: str, where: Position, notes: Sequence[str]) -> KernelError:
    remedy = "count in a wider or a signed type, or test before the step"
    return KernelError("hang", f"this loop's test can never fail: {reason}", where, notes, remedy)


def counter_overflows(
    bits: int, value: float, where: Position, notes: Sequence[str]
) -> KernelError:
    summary = f"a loop's counter overflows {bits} bits, at {value:,.0f}"
    remedy = "count in a 64-bit integer, or leave the loop before the last step"
    return KernelError("arithmetic", summary, where, notes, remedy)


def missing_extra(feature: str, package: str, extra: str) -> InputError:
    return InputError(
        f"{feature} needs {package}: `pip install {package}`, "
        f'or `pip install ".[{extra}]"` in histostory\'s folder'
    )


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def suggestion(name: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """Returns "; did you mean ...?" with the nearest of `choices`, or "" if none is near."""
    nearest = difflib.get_close_matches(name, list(choices), 1, cutoff)
    return f"; did you mean `{nearest[0]}`?" if nearest else ""


def printable(text: str) -> str:
    """Escapes control characters, so that a user's text cannot drive the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
