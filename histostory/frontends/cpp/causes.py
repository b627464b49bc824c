"""Puts Clang's errors into words that name the cause."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import tomli

from histostory.errors import KernelError, Position, suggestion
from histostory.frontends.cpp.source import PreprocessedFile

_UNKNOWN = re.compile(
    r"(?:use of undeclared identifier|unknown type name|no (?:\w+ )?(?:member|template|type) named|"
    r"call to function) '(\w+)'(?: in (?:namespace )?'([^']*)')?"
)
_VENDORS = "AscendC", "cooperative_groups"
_REWORDED = {
    "variable length array": "an array whose length is no constant is not supported",
    "cannot use '(throw|try)'": "exceptions are not supported",
    ".*(inline assembly|in asm)": "`asm` is not supported",
    "thread-local storage": "`thread_local` is not supported",
    "use of (typeid|dynamic_cast)": "run-time type information is not supported",
}


@dataclass(frozen=True, eq=False)
class Cause:
    """Why some code cannot run."""

    summary: str
    where: Position
    notes: tuple[str, ...] = ()
    remedy: str = ""
    # Where the error is in the text, if it is one only for some arguments of a template.
    in_instance: int | None = None

    @property
    def fault(self) -> KernelError:
        return KernelError("compile", self.summary, self.where, self.notes, self.remedy)


def unknown_name(message: str) -> str | None:
    found = _UNKNOWN.match(message)
    return found[1] if found else None


def cause_of(source: PreprocessedFile, message: str, where: Position) -> Cause:
    for pattern, summary in _REWORDED.items():
        if re.match(pattern, message):
            return Cause(summary, where)
    if not (unknown := _UNKNOWN.match(message)):
        return Cause(message, where)
    name = unknown[1]
    scope = unknown[2] or ""
    is_vendors = scope.startswith(_VENDORS)
    known_words = source.known_words - {name}
    if (part := lacking_part(name)) and (is_vendors or not scope):
        # Any name with the vendor's prefix counts as its own, so that may still be a typo.
        hint = suggestion(name, known_words, 0.9) if name.startswith("asc_") else ""
        return Cause(f"`{name}` is not supported: it belongs to {part}{hint}", where)
    if is_vendors or scope.startswith("std"):
        summary = f"`{scope}::{name}` is not supported: it is not among the names that we provide"
        return Cause(summary, where, remedy="see docs/cpp.md for those, or check its spelling")
    if name == "std" or name == "AscendC":
        return Cause(message, where)
    hint = "" if scope else suggestion(name, known_words, 0.8)
    remedy = "" if scope else "declare it, define it with -D, or find its header with -I"
    return Cause(message + hint, where, tuple(source.missing_headers), remedy)


def lacking_part(name: str) -> str | None:
    return next((part for part, words in _lacking_parts() if words.fullmatch(name)), None)


@cache
def _lacking_parts() -> list[tuple[str, re.Pattern[str]]]:
    parts = tomli.loads(Path(__file__).with_name("lacking.toml").read_text("utf-8"))["part"]
    return [(each["name"], re.compile("|".join(each["words"].split()))) for each in parts]
