"""What libclang tells only in the text that it prints for a function, where macros are expanded."""

import re

from histostory.frontends.cpp.clang import K, Node

LOOPS = K.FOR, K.WHILE, K.DO, K.RANGE_FOR
_LITERAL = re.compile(r"""  "(?:\\.|[^"\\])*"  |  '(?:\\.|[^'\\])*'  """, re.VERBOSE)
_PRAGMAS = re.compile(r"(?:[ ]*#pragma (?:unroll|nounroll|clang loop).*\n)+")
_OPENINGS: dict[int, tuple[str, tuple[int, ...]]] = {
    **dict.fromkeys((K.FOR, K.RANGE_FOR), ("for", (K.FOR, K.RANGE_FOR))),
    K.IF: ("if( constexpr)?", (K.IF,)),
    K.SWITCH: ("switch", (K.SWITCH,)),
}


def _parts(text: str, start: int, separator: str) -> list[str]:
    """The text from `start` to the bracket that closes there, split at its outermost separators."""
    parts, depth = [""], 0
    for character in text[start:]:
        depth += (character in "([{") - (character in ")]}")
        if depth < 0:
            break
        if character == separator and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts]


def attribute(function: Node, opening: str) -> list[str]:
    """The arguments of an attribute, such as that behind `__launch_bounds__`, if it has it."""
    for declaration in function, function.first_declaration:
        if (start := (text := declaration.printed).find(opening)) >= 0:
            arguments: list[str] = []
            for part in _parts(text, start + len(opening), ","):
                # Clang prints a comparison with spaces, and a template's brackets without.
                last = arguments[-1] if arguments else ""
                is_open = len(re.findall(r"\w<", last)) > len(re.findall(r"\S>", last))
                arguments.append(f"{arguments.pop()}, {part}" if is_open else part)
            return arguments
    return []


class Printed:
    """Statements are matched with the text by their order, which is that of a walk."""

    def __init__(self, function: Node) -> None:
        self._text = _LITERAL.sub('""', function.printed)
        self._nodes = list(dict.fromkeys(function.walk()))

    def parts(self, statement: Node) -> list[bool] | None:
        """Which of the parts in the parentheses of a `for`, an `if` or a `switch` are written."""
        opening, kinds = _OPENINGS[statement.kind]
        headers = list(re.finditer(rf"\b{opening} \(", self._text))
        statements = [each for each in self._nodes if each.kind in kinds]
        if len(headers) != len(statements):
            return None
        return list(map(bool, _parts(self._text, headers[statements.index(statement)].end(), ";")))

    def unroll_factor(self, statement: Node) -> str | None:
        """The expression after a loop's `#pragma unroll`: 0 for none, and None for no pragma."""
        marked = [n for n in self._nodes if n.kind == K.ATTRIBUTED and n.children[-1].kind in LOOPS]
        pragmas = _PRAGMAS.findall(self._text)
        if len(pragmas) != len(marked):
            return None
        pragma = pragmas[marked.index(statement)]
        if "nounroll" in pragma or "unroll(disable)" in pragma:
            return "1"
        if "unroll" not in pragma:
            return None
        factor = re.search(r"unroll(?:_count)? ?\((.*)\)", pragma)
        return "0" if not factor or factor[1] in ("enable", "full") else factor[1]
