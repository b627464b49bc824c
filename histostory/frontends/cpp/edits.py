"""Replaces spans of tokens in a preprocessed text, and keeps every other token on its line."""

import re
from bisect import bisect_right

from histostory.frontends.cpp.tokens import TokenRange, Tokens

_ALL_BUT_MARKERS = re.compile(r"^(?!# \d|#pragma pack).+", re.MULTILINE)
_LOOP_PRAGMA = re.compile(r"^[ \t]*#pragma (?:unroll|nounroll|clang loop).*", re.MULTILINE)


class EditedText:
    """A text with its edits applied. An edit inside the span of another is ignored."""

    def __init__(self, tokens: Tokens, head: str, start: int, edits: dict[TokenRange, str]) -> None:
        """`head` takes the place of the text before the offset `start`."""
        self._pieces = [head]
        self._starts = [0]  # each piece's offset in the edited text
        self._origins = [-1]  # and in the original
        self._spans: list[TokenRange | None] = [None]  # for the pieces that are replacements
        self._length = len(head)
        text = tokens.text
        for span in sorted(edits, key=lambda each: (each.first, -each.last)):
            if tokens.starts[span.first] < start:
                continue
            # A loop's pragma must go with its loop.
            gap = max(start, tokens.end_of(span.first - 1) if span.first else 0)
            self._add(text[start:gap], start, None)
            self._add(_LOOP_PRAGMA.sub("", text[gap : tokens.starts[span.first]]), gap, None)
            first = tokens.starts[span.first]
            start = tokens.end_of(span.last)
            self._add(edits[span] + _ALL_BUT_MARKERS.sub("", text[first:start]), first, span)
        self._add(text[start:], start, None)
        self.text = "".join(self._pieces)
        self._line_starts: list[int] = []

    def _add(self, piece: str, origin: int, span: TokenRange | None) -> None:
        self._pieces.append(piece)
        self._starts.append(self._length)
        self._origins.append(origin)
        self._spans.append(span)
        self._length += len(piece)

    def origin(self, line: int, column: int) -> tuple[int, TokenRange | None]:
        """Maps a place in the edited text to its offset in the original, or to -1 in the head.

        For a place in a replacement it returns the start of the replaced span, and that span.
        """
        if not self._line_starts:
            self._line_starts = [0, *(each.end() for each in re.finditer("\n", self.text))]
        offset = self._line_starts[min(line, len(self._line_starts)) - 1] + column - 1
        piece = bisect_right(self._starts, offset) - 1
        span = self._spans[piece]
        origin = self._origins[piece]
        if span or piece == 0:
            return origin, span
        return origin + offset - self._starts[piece], None
