"""Values that replace a Python file's constants, and are macros of the C++ that it loads."""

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
_NO_CODE = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_TESTED = re.compile(r"(?:#[ \t]*(?:el)?ifn?def[ \t]+|\bdefined\b[ \t(]*|#[ \t]*if[ \t!]+)(\w+)")
_TYPE = r"\b(?:u?int\d*(?:_t)?|size_t|unsigned|long|short|bool|float|auto|typename|class|using)"
_MOST_LISTED = 12


@dataclass
class Names:
    """Those that the files have shown so far."""

    constants: set[str] = field(default_factory=set)
    words: set[str] = field(default_factory=set)  # all of the C++
    macros: set[str] = field(default_factory=set)  # that the C++ tests, or is given

    def unknown(self, names: Iterable[str]) -> list[str]:
        known = self.constants | self.words | _BUILT_IN_MACROS
        return [name for name in names if name.partition("(")[0] not in known]

    def require(self, names: Iterable[str], subject: str) -> None:
        for name in self.unknown(names):
            choices = sorted(self.constants | self.macros)
            listed = ", ".join(choices[:_MOST_LISTED]) + ", …" * (len(choices) > _MOST_LISTED)
            existing = f"there are: {listed}" if choices else "there is none to set"
            hint = suggestion(name, choices) or suggestion(name.upper(), choices)
            summary = f"`{name}` is no top-level constant of {subject}, and is in none of its C++"
            raise InputError(f"{summary} ({existing}){hint}")


@dataclass(frozen=True, eq=False)
class Overrides:
    values: Mapping[str, str]
    seen: Names = field(default_factory=Names)

    def constant(self, name: str, names: dict[str, Any]) -> None:
        """A file has just assigned `name` among its `names`."""
        if not isinstance(own := names[name], _CONSTANTS):
            return
        self.seen.constants.add(name)
        if name in self.values:
            names[name] = _in_place_of(name, own, self.values[name], names)

    def note(self, texts: Mapping[str, str], defines: Iterable[str]) -> None:
        """Of some C++ files by their paths, and the macros that their loader gives them."""
        code = "\n".join(map(_code_of, texts.values()))
        words = set(re.findall(r"[A-Za-z_]\w*", code))
        tested = {each for each in _TESTED.findall(code) if not each.startswith("_")}
        self.seen.words |= words
        self.seen.macros |= {*tested, *defines} & (words - {"defined"})

    def macros_for(self, texts: Mapping[str, str]) -> dict[str, str]:
        """Refuses a name that the C++ fixes, since it would ignore the macro or not compile."""
        codes = {file: _code_of(text) for file, text in texts.items()}
        tested = {name for code in codes.values() for name in _TESTED.findall(code)}
        macros = dict(self.values)
        for name in sorted(macros.keys() - tested):
            own = re.escape(name)
            fixed = rf"#[ \t]*define[ \t]+{own}\b|\bconst(?:expr)?\b[\w \t:]*\b{own}\s*=(?!=)"
            where = _first(fixed, codes, texts)
            if not where and (where := _first(rf"{_TYPE}\s+{own}\s*[=,;>)]", codes, texts)):
                if name in self.seen.constants:  # which Python passes on, as to a template
                    del macros[name]
                    continue
            if where:
                remedy = f"write `#ifndef {name}`, `#define {name} ...` and `#endif`"
                summary = f"the C++ declares `{name}` itself, so a -D cannot set it"
                raise InputError(f"{summary}\n  {where}\n  Remedy: in its place, {remedy}")
        return macros


def _code_of(text: str) -> str:
    """Without comments and strings, and with its lines where they were."""
    return _NO_CODE.sub(lambda found: " " + "\n" * found[0].count("\n"), text)


def _first(pattern: str, codes: Mapping[str, str], texts: Mapping[str, str]) -> Position | None:
    for file, code in codes.items():
        if found := re.search(pattern, code):
            index = code.count("\n", 0, found.end())
            return Position(file, index + 1, texts[file].split("\n")[index])
    return None


def _in_place_of(name: str, own: Any, text: str, names: dict[str, Any]) -> Any:
    """A string stays as it was typed. Anything else is an expression in the file's own names."""
    if isinstance(own, str):
        return text
    try:
        value = eval(text, {"true": True, "false": False, **names})
    except Exception as error:
        raise InputError(f"`{name}` is {own!r}, and {text!r} is no value: {error}") from None
    if isinstance(own, bool) and value in (0, 1):
        return bool(value)
    is_widened = isinstance(own, float) and type(value) is int
    is_typed = isinstance(own, np.number) and isinstance(value, int | type(own.item()))
    return type(own)(value) if is_widened or is_typed else value


class Hooking(ast.NodeTransformer):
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
