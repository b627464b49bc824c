"""Lowers the text of `print` and `assert`: strings, numbers and f-strings, in Python's formats."""

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from histostory.frontends.python.rules import TypeRules
from histostory.frontends.python.values import CompileTimeValue, Expr, describe
from histostory.ir.nodes import Operand, Text
from histostory.ir.types import FLOAT32


@dataclass(frozen=True)
class _FormatText(Text):
    """The template is one for `str.format`."""

    def render(self, values: Sequence[Any]) -> str:
        return self.template.format(*values)


def message(
    rules: TypeRules,
    lower: Callable[[ast.expr], Expr],
    parts: list[ast.expr],
    sep: str = "",
    end: str = "",
) -> tuple[Text, tuple[Operand, ...]]:
    """Returns the text for these expressions, and the operands that fill it in at run time."""

    def literal(text: str) -> str:
        return text.replace("{", "{{").replace("}", "}}")

    template = ""
    values = []
    for index, node in enumerate(parts):
        if index:
            template += literal(sep)
        pieces = node.values if isinstance(node, ast.JoinedStr) else [node]
        for piece in pieces:
            spec = ""
            if isinstance(piece, ast.FormattedValue):
                spec = _format_spec(rules, piece)
                piece = piece.value
            value = lower(piece)
            if isinstance(value, CompileTimeValue) and isinstance(value.thing, str):
                template += literal(value.thing)
                continue
            kind = rules.scalar(value, "a message")
            kind = FLOAT32 if kind.ml_name else kind
            # The format `c` fails for some integers, so it is tried on a float, which refuses it.
            sample = 0.0 if spec.endswith("c") else kind.dtype.type(0)
            try:
                f"{{:{spec}}}".format(sample)
            except ValueError:
                rules.fail(f"`{spec}` is no format for {describe(value)}")
            template += f"{{:{spec}}}" if spec else "{!s}"
            values.append(rules.cast(value, kind))
    return _FormatText(template + literal(end)), tuple(values)


def _format_spec(rules: TypeRules, node: ast.FormattedValue) -> str:
    if not isinstance(node.format_spec, ast.JoinedStr):
        return ""
    pieces: list[Any] = node.format_spec.values
    if not all(isinstance(piece, ast.Constant) for piece in pieces):
        rules.fail("a format in an f-string must be constant")
    return "".join(piece.value for piece in pieces)
