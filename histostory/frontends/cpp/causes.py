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
    # For an error in one instance of a template, its token. Other instances may be sound.
    template_token: int | None = None

    @property
    def fault(self) -> KernelError:
        return KernelError("compile", self.summary, self.where, self.notes, self.remedy)


def unknown_name(message: str) -> str | None:
    """Returns the name that one of Clang's errors says is undeclared, if it says so."""
    match = _UNKNOWN.match(message)
    return match[1] if match else None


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
    part = unsupported_api_of(name)
    if part and (is_vendors or not scope):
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
    return Cause(message + hint, where, tuple(source.missing_header_notes), remedy)


def unsupported_api_of(name: str) -> str | None:
    """Returns the part of a vendor's API that a name belongs to, if the prelude lacks that part."""
    return next((part for part, words in _lacking_parts() if words.fullmatch(name)), None)


@cache
def _lacking_parts() -> list[tuple[str, re.Pattern[str]]]:
    parts = tomli.loads(Path(__file__).with_name("lacking.toml").read_text("utf-8"))["part"]
    return [(each["name"], re.compile("|".join(each["words"].split()))) for each in parts]
