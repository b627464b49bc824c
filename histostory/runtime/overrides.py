"""Values from -D, which replace a Python file's constants and are macros of the C++ that it loads.

The file is rewritten to call a hook after each top-level assignment. With `-D TILE=64`:

    TILE = 32                            TILE = 32
                                         __histostory_constant__("TILE")    # sets TILE to 64
    HALF = TILE // 2                     HALF = TILE // 2                   # which gives 32
                                         __histostory_constant__("HALF")
"""

import ast
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Number
from typing import Any

import numpy as np

from histostory.errors import InputError, Position, suggestion
from histostory.ir.types import Scalar

HOOK = "__histostory_constant__"  # what a rewritten file calls after each assignment
_CONSTANTS = Number, str, tuple, list, type, type(None), np.dtype, np.generic, Scalar
_BUILT_IN_MACROS = {"NDEBUG"}
_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
# A macro that `#ifdef`, `#ifndef`, `#if` or `defined` tests.
_TESTED = re.compile(r"(?:#[ \t]*(?:el)?ifn?def[ \t]+|\bdefined\b[ \t(]*|#[ \t]*if[ \t!]+)(\w+)")
_TYPE = r"\b(?:u?int\d*(?:_t)?|size_t|unsigned|long|short|bool|float|auto|typename|class|using)"
_MOST_LISTED = 12


@dataclass
class SettableNames:
    """The names in the files that were loaded so far, against which a -D is checked for typos."""

    constants: set[str] = field(default_factory=set)  # Python's top-level constants
    words: set[str] = field(default_factory=set)  # every identifier in the C++
    macros: set[str] = field(default_factory=set)  # the macros that the C++ tests, or is given

    def unknown(self, names: Iterable[str]) -> list[str]:
        known = self.constants | self.words | _BUILT_IN_MACROS
        return [name for name in names if name.partition("(")[0] not in known]

    def require(self, names: Iterable[str], subject: str) -> None:
        for name in self.unknown(names):
            choices = sorted(self.constants | self.macros)
            listed = ", ".join(choices[:_MOST_LISTED])
            if len(choices) > _MOST_LISTED:
                listed += ", …"
            existing = f"there are: {listed}" if choices else "there is none to set"
            hint = suggestion(name, choices) or suggestion(name.upper(), choices)
            summary = f"`{name}` is no top-level constant of {subject}, and is in none of its C++"
            raise InputError(f"{summary} ({existing}){hint}")


@dataclass(frozen=True, eq=False)
class Overrides:
    values: Mapping[str, str]
    seen: SettableNames = field(default_factory=SettableNames)

    def after_assignment(self, name: str, names: dict[str, Any]) -> None:
        """This is the hook: a file has just assigned `name` in its globals, `names`."""
        original = names[name]
        if not isinstance(original, _CONSTANTS):
            return
        self.seen.constants.add(name)
        if name in self.values:
            names[name] = _replacement(name, original, self.values[name], names)

    def record_cpp_names(self, texts: Mapping[str, str], defines: Iterable[str]) -> None:
        """Adds to `seen` the names in these C++ files, and the macros that `load` gives them."""
        code = "\n".join(map(_code_of, texts.values()))
        words = set(re.findall(r"[A-Za-z_]\w*", code))
        tested = {each for each in _TESTED.findall(code) if not each.startswith("_")}
        self.seen.words |= words
        self.seen.macros |= {*tested, *defines} & (words - {"defined"})

    def macros_for(self, texts: Mapping[str, str]) -> dict[str, str]:
        """Returns the values to define as macros for these C++ files.

        A name that the C++ declares itself is refused, since it would ignore the macro or break.
        """
        codes = {file: _code_of(text) for file, text in texts.items()}
        tested = {name for code in codes.values() for name in _TESTED.findall(code)}
        macros = dict(self.values)
        for name in sorted(macros.keys() - tested):
            word = re.escape(name)
            constant = rf"#[ \t]*define[ \t]+{word}\b|\bconst(?:expr)?\b[\w \t:]*\b{word}\s*=(?!=)"
            variable = rf"{_TYPE}\s+{word}\s*[=,;>)]"
            where = _first_match(constant, codes, texts)
            if not where:
                where = _first_match(variable, codes, texts)
                # The Python file passes such a constant on itself, say as a template's argument.
                if where and name in self.seen.constants:
                    del macros[name]
                    continue
            if where:
                remedy = f"write `#ifndef {name}`, `#define {name} ...` and `#endif`"
                summary = f"the C++ declares `{name}` itself, so a -D cannot set it"
                raise InputError(f"{summary}\n  {where}\n  Remedy: in its place, {remedy}")
        return macros


def _code_of(text: str) -> str:
    """Returns the text without its comments and strings. Line numbers stay the same."""
    return _COMMENT_OR_STRING.sub(lambda match: " " + "\n" * match[0].count("\n"), text)


def _first_match(
    pattern: str, codes: Mapping[str, str], texts: Mapping[str, str]
) -> Position | None:
    for file, code in codes.items():
        if match := re.search(pattern, code):
            index = code.count("\n", 0, match.end())
            return Position(file, index + 1, texts[file].split("\n")[index])
    return None


def _replacement(name: str, original: Any, text: str, names: dict[str, Any]) -> Any:
    """Returns the value that the `text` of a -D gives a constant, in the original's type if it can.

    For a string that is the text itself. Otherwise the text is an expression in the file's names.
    """
    if isinstance(original, str):
        return text
    try:
        value = eval(text, {"true": True, "false": False, **names})
    except Exception as error:
        raise InputError(f"`{name}` is {original!r}, and {text!r} is no value: {error}") from None
    if isinstance(original, bool) and value in (0, 1):
        return bool(value)
    is_widened = isinstance(original, float) and type(value) is int
    is_typed = isinstance(original, np.number) and isinstance(value, int | type(original.item()))
    return type(original)(value) if is_widened or is_typed else value


class HookInserter(ast.NodeTransformer):
    """Follows each assignment at a file's top level with a call of the hook."""

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Module | ast.If | ast.Try | ast.ExceptHandler | ast.With):
            return self.generic_visit(node)
        if isinstance(node, ast.Assign):
            targets = node.targets
        elif isinstance(node, ast.AnnAssign) and node.value:
            targets = [node.target]
        else:
            return node
        parts = (part for target in targets for part in ast.walk(target))
        names = [e.id for e in parts if isinstance(e, ast.Name) and isinstance(e.ctx, ast.Store)]
        calls = [ast.parse(f"{HOOK}({name!r})").body[0] for name in names]
        for call in calls:
            for part in ast.walk(call):
                ast.copy_location(part, node)
        return [node, *calls]
