"""The tokens of preprocessed C++, and what brackets alone tell of its statements.

Nothing here knows what a name means, so it works as well on code that does not compile.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

_TOKEN = re.compile(
    r"""^[ \t]*\#.*                                   # a line marker or a pragma
    | (?:u8|[uUL])?R"([^\s(]*)\((?s:.*?)\)\1"         # a raw string
    | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*'
    | \.?\d(?:[eEpP][-+]|[\w.'])* | [\w$\x80-\xff]+
    | <<\s*< | :: | -> | << | [-+*/%&|^=!<]= | && | \|\| | \.\.\. | \S""",
    re.MULTILINE | re.VERBOSE | re.ASCII,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_HEADED = "if", "for", "while", "switch"
_NUMBER_TYPE = re.compile(r"int|unsigned|long|short|char|bool|auto|size_t|u?int\d+_t")


class TokenRange(NamedTuple):
    """The tokens from `first` to `last`, both included."""

    first: int
    last: int

    def holds(self, token: int) -> bool:
        return self.first <= token <= self.last


def is_name(word: str) -> bool:
    return word[:1].isalpha() or word[:1] in ("_", "$") or word[:1] >= "\x80"


def looks_like_a_macro(word: str) -> bool:
    return (word.isupper() and len(word) > 2) or word.startswith("__")


def is_launch(word: str) -> bool:
    return "".join(word.split()) == "<<<"


class Tokens:
    """`words` ends in an empty one, so that looking one ahead is always safe."""

    def __init__(self, text: str, start: int) -> None:
        self.text = text
        found = [each for each in _TOKEN.finditer(text, start) if each[0].lstrip()[:1] != "#"]
        self.words = [each[0] for each in found] + [""]
        self.starts = [each.start() for each in found] + [len(text)]
        self.count = len(found)
        self.mate: dict[int, int] = {}  # the bracket that closes each one that opens
        self.outer: list[int] = []  # for each token the bracket that it stands in, or -1
        self._match_brackets()
        self._numbers = {"value", *self._constants()}  # a `<` after these is less-than
        self._templates = set(self._template_parameters())  # but not after these tokens

    def _template_parameters(self) -> Iterator[int]:
        """Where a declaration's head names a parameter that is itself a template."""
        words = self.words
        names: set[str] = set()
        for token, word in enumerate(words[:-2]):
            if word in (";", "{"):
                names.clear()
            elif word in names:
                yield token
            elif word == ">" and words[token + 1] in ("class", "typename"):
                if words[token + 3 : token + 4] in ([","], [">"]):
                    names.add(words[token + 2])

    def _constants(self) -> Iterator[str]:
        """The names of numbers that can stand in a template's arguments."""
        words = self.words
        first = 0
        for token, word in enumerate(words[:-2]):
            if word in (";", "{", "}"):
                first = token + 1
            elif words[token + 2] in (",", ">", "=") and _NUMBER_TYPE.fullmatch(word):
                before = words[max(first, token - 200) : token]
                is_listed = before[-1:] in (["<"], [","]) and words[self.outer[token]] != "("
                if is_listed if "template" in before else {"const", "constexpr"} & set(before):
                    yield words[token + 1]

    def _match_brackets(self) -> None:
        """A brace closes whatever was left open inside it, so that damage does not spread."""
        words = self.words
        stack = [-1]
        for index, word in enumerate(words):
            self.outer.append(stack[-1])
            if word in _CLOSERS:
                stack.append(index)
            elif word == "}":
                while len(stack) > 1 and words[stack[-1]] != "{":
                    self.mate[stack.pop()] = index - 1
                if len(stack) > 1:
                    self.mate[stack.pop()] = index
            elif word in (")", "]") and _CLOSERS.get(words[stack[-1]]) == word:
                self.mate[stack.pop()] = index
        self.mate.update(dict.fromkeys(stack[1:], self.count - 1))

    def at(self, offset: int) -> int:
        """The token at an offset in the text, or the last before it."""
        return max(0, min(bisect_right(self.starts, offset), self.count) - 1)

    def end_of(self, token: int) -> int:
        return self.starts[token] + len(self.words[token])

    def of(self, span: TokenRange) -> list[str]:
        return self.words[span.first : span.last + 1]

    def spelt(self, span: TokenRange) -> str:
        """On one line."""
        if span.last < span.first:
            return ""
        text = self.text[self.starts[span.first] : self.end_of(span.last)]
        return re.sub(r"\n[ \t]*#.*", "", text).replace("\n", " ")

    def after(self, token: int) -> int:
        """The next token that is not inside this one's brackets."""
        return self.mate.get(token, token) + 1

    def level(self, span: TokenRange) -> Iterator[int]:
        """The tokens of a span that are in no brackets, the opening brackets among them."""
        token = span.first
        while token <= span.last:
            yield token
            token = self.after(token)

    def inside(self, bracket: int) -> TokenRange:
        return TokenRange(bracket + 1, self.mate[bracket] - 1)

    def closing_angle(self, opening: int) -> int | None:
        """The `>` that closes a `<`, if that can be the start of a template's arguments."""
        depth = 0
        for token in self.level(TokenRange(opening, self.count)):
            word = self.words[token]
            if word in (";", ")", "]", "}", ""):
                break
            before = self.words[token - 1]
            if word == "<" and is_name(before):
                depth += before not in self._numbers or token - 1 in self._templates
            depth -= word == ">"
            if not depth and token == opening:
                break
            if not depth:
                return token
        return None

    def split(self, span: TokenRange) -> list[TokenRange]:
        """At the commas that are in no brackets, angle brackets included."""
        parts = []
        first = span.first
        skipped = -1
        for token in self.level(span):
            if token <= skipped:
                continue
            if self.words[token] == "<" and (closing := self.closing_angle(token)):
                skipped = closing if closing <= span.last else skipped
            elif self.words[token] == ",":
                parts.append(TokenRange(first, token - 1))
                first = token + 1
        return [*parts, TokenRange(first, span.last)] if span.first <= span.last else []

    # Statements

    def statements(self, block: int) -> Iterator[TokenRange]:
        """Those of a block. A `case` label counts as one."""
        token, last = self.inside(block)
        while token <= last:
            statement = TokenRange(token, self._statement_end(token, last))
            yield statement
            token = statement.last + 1

    def parts(self, statement: TokenRange) -> list[TokenRange]:
        """The statements that an `if`, a loop or a `switch` governs."""
        word = self.words[statement.first]
        last = statement.last
        if word not in (*_HEADED, "do") or (first := self._after_head(statement.first)) > last:
            return []
        body = TokenRange(first, self._statement_end(first, last))
        has_else = word == "if" and body.last + 2 <= last
        return [body, TokenRange(body.last + 2, last)] if has_else else [body]

    def _after_head(self, token: int) -> int:
        if self.words[token] == "do":
            return token + 1
        token += 2 if self.words[token + 1] == "constexpr" else 1
        return self.after(token) if self.words[token] == "(" else token

    def _statement_end(self, token: int, last: int) -> int:
        words = self.words
        while token <= last and words[token] in _HEADED:
            is_if = words[token] == "if"
            token = self._after_head(token)
            if is_if:
                end = self._statement_end(token, last)
                if words[end + 1] != "else":
                    return end
                token = end + 2
        if token > last:
            return last
        if words[token] == "{":
            return self.mate[token]
        if words[token] == "do":
            token = self._statement_end(token + 1, last) + 1
        ending = ":" if words[token] in ("case", "default") else ";"
        return next(
            (each for each in self.level(TokenRange(token, last)) if words[each] == ending), last
        )

    def clause(self, token: int) -> TokenRange:
        """The tokens around one, up to the nearest semicolon or brace on either side."""
        first = last = token
        while first > 0 and self.words[first - 1] not in (";", "{", "}"):
            first -= 1
        while self.words[last] not in (";", "{", "}", ""):
            last += 1
        return TokenRange(first, last)

    def is_block(self, bracket: int) -> bool:
        """Whether it is a brace around statements, and not one around values."""
        if self.words[bracket] != "{":
            return False
        return any(self.words[each] in (";", *_HEADED) for each in self.level(self.inside(bracket)))
