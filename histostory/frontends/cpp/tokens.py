"""The tokens of preprocessed C++, and its statements as far as brackets alone show them.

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
_HEADED = "if", "for", "while", "switch"  # these statements have a head in parentheses
_LOOK_BACK = 200  # how many tokens before a type are searched for `template` or `const`
_NUMBER_TYPE = re.compile(r"int|unsigned|long|short|char|bool|auto|size_t|u?int\d+_t")


class TokenRange(NamedTuple):
    """The tokens from `first` to `last`, both included."""

    first: int
    last: int

    def contains(self, token: int) -> bool:
        return self.first <= token <= self.last


def is_name(word: str) -> bool:
    return word[:1].isalpha() or word[:1] in ("_", "$") or word[:1] >= "\x80"


def looks_like_a_macro(word: str) -> bool:
    return (word.isupper() and len(word) > 2) or word.startswith("__")


def is_launch(word: str) -> bool:
    return "".join(word.split()) == "<<<"


class Tokens:
    """A token is an index into `words`, which holds its text, and `starts`, which holds its offset.

    `words` ends in an empty string, so that looking one token ahead is always safe.
    """

    def __init__(self, text: str, start: int) -> None:
        self.text = text
        matches = [each for each in _TOKEN.finditer(text, start) if each[0].lstrip()[:1] != "#"]
        self.words = [each[0] for each in matches] + [""]
        self.starts = [each.start() for each in matches] + [len(text)]
        self.count = len(matches)
        self.closing_bracket: dict[int, int] = {}  # the closing bracket of each opening one
        self.enclosing: list[int] = []  # for each token, the opening bracket around it, or -1
        self._match_brackets()
        # A `<` after a constant's name is less-than, unless a template parameter hides that name.
        self._constants = {"value", *self._integer_constants()}
        self._templates = set(self._template_parameter_uses())

    def _template_parameter_uses(self) -> Iterator[int]:
        """Yields the tokens at which a declaration's head names a template template parameter."""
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

    def _integer_constants(self) -> Iterator[str]:
        """Yields the names of the integer constants and of the integer template parameters."""
        words = self.words
        first = 0
        for token, word in enumerate(words[:-2]):
            if word in (";", "{", "}"):
                first = token + 1
            elif words[token + 2] in (",", ">", "=") and _NUMBER_TYPE.fullmatch(word):
                before = words[max(first, token - _LOOK_BACK) : token]
                if "template" in before:
                    is_constant = before[-1] in ("<", ",") and words[self.enclosing[token]] != "("
                else:
                    is_constant = "const" in before or "constexpr" in before
                if is_constant:
                    yield words[token + 1]

    def _match_brackets(self) -> None:
        """A brace closes whatever was left open inside it, so that damage does not spread."""
        words = self.words
        stack = [-1]
        for index, word in enumerate(words):
            self.enclosing.append(stack[-1])
            if word in _CLOSERS:
                stack.append(index)
            elif word == "}":
                while len(stack) > 1 and words[stack[-1]] != "{":
                    self.closing_bracket[stack.pop()] = index - 1
                if len(stack) > 1:
                    self.closing_bracket[stack.pop()] = index
            elif word in (")", "]") and _CLOSERS.get(words[stack[-1]]) == word:
                self.closing_bracket[stack.pop()] = index
        self.closing_bracket.update(dict.fromkeys(stack[1:], self.count - 1))

    def token_at(self, offset: int) -> int:
        """Returns the token at an offset in the text, or the last one before it."""
        return max(0, min(bisect_right(self.starts, offset), self.count) - 1)

    def end_of(self, token: int) -> int:
        return self.starts[token] + len(self.words[token])

    def words_in_span(self, span: TokenRange) -> list[str]:
        return self.words[span.first : span.last + 1]

    def one_line_text(self, span: TokenRange) -> str:
        """Returns the span's text on one line, without line markers and pragmas."""
        if span.last < span.first:
            return ""
        text = self.text[self.starts[span.first] : self.end_of(span.last)]
        return re.sub(r"\n[ \t]*#.*", "", text).replace("\n", " ")

    def skip(self, token: int) -> int:
        """Returns the next token. For an opening bracket that is the one after its mate."""
        return self.closing_bracket.get(token, token) + 1

    def outermost_tokens(self, span: TokenRange) -> Iterator[int]:
        """Yields a span's outermost tokens. Of a pair of brackets that is only the opening one."""
        token = span.first
        while token <= span.last:
            yield token
            token = self.skip(token)

    def bracket_contents(self, bracket: int) -> TokenRange:
        return TokenRange(bracket + 1, self.closing_bracket[bracket] - 1)

    def closing_angle(self, opening: int) -> int | None:
        """Returns the `>` that closes a `<`, or None if the `<` starts no template arguments."""
        depth = 0
        for token in self.outermost_tokens(TokenRange(opening, self.count)):
            word = self.words[token]
            if word in (";", ")", "]", "}", ""):
                break
            before = self.words[token - 1]
            if word == "<" and is_name(before):
                if before not in self._constants or token - 1 in self._templates:
                    depth += 1
            elif word == ">":
                depth -= 1
            if not depth:
                return None if token == opening else token
        return None

    def split(self, span: TokenRange) -> list[TokenRange]:
        """Splits a span at the commas that are outside all brackets, angle brackets included."""
        parts = []
        first = span.first
        skipped = -1
        for token in self.outermost_tokens(span):
            if token <= skipped:
                continue
            if self.words[token] == "<":
                closing = self.closing_angle(token)
                if closing and closing <= span.last:
                    skipped = closing
            elif self.words[token] == ",":
                parts.append(TokenRange(first, token - 1))
                first = token + 1
        return [*parts, TokenRange(first, span.last)] if span.first <= span.last else []

    # Statements

    def statements(self, block: int) -> Iterator[TokenRange]:
        """Yields the statements inside the brace `block`. A `case` label counts as one."""
        token, last = self.bracket_contents(block)
        while token <= last:
            statement = TokenRange(token, self._statement_end(token, last))
            yield statement
            token = statement.last + 1

    def substatements(self, statement: TokenRange) -> list[TokenRange]:
        """Returns the arms of an `if`, or the body of a loop or a `switch`."""
        word = self.words[statement.first]
        last = statement.last
        if word not in (*_HEADED, "do"):
            return []
        first = self._after_head(statement.first)
        if first > last:
            return []
        body = TokenRange(first, self._statement_end(first, last))
        has_else = word == "if" and body.last + 2 <= last
        return [body, TokenRange(body.last + 2, last)] if has_else else [body]

    def _after_head(self, token: int) -> int:
        if self.words[token] == "do":
            return token + 1
        token += 2 if self.words[token + 1] == "constexpr" else 1
        return self.skip(token) if self.words[token] == "(" else token

    def _statement_end(self, token: int, last: int) -> int:
        """Returns the end of the statement that starts at `token`, in a span up to `last`."""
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
            return self.closing_bracket[token]
        if words[token] == "do":
            token = self._statement_end(token + 1, last) + 1
        ending = ":" if words[token] in ("case", "default") else ";"
        rest = self.outermost_tokens(TokenRange(token, last))
        return next((each for each in rest if words[each] == ending), last)

    def clause(self, token: int) -> TokenRange:
        """Returns the span from just after the previous semicolon or brace, to the next one."""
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
        return any(
            self.words[each] in (";", *_HEADED)
            for each in self.outermost_tokens(self.bracket_contents(bracket))
        )
