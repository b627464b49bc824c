"""What `print` and `assert` say: strings, numbers and f-strings, in Python's formats."""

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
    def literal(text: str) -> str:
        return text.replace("{", "{{").replace("}", "}}")

    template = ""
    values = []
    for index, node in enumerate(parts):
        template += literal(sep) if index else ""
        for piece in node.values if isinstance(node, ast.JoinedStr) else [node]:
            spec = ""
            if isinstance(piece, ast.FormattedValue):
                spec = _spec(rules, piece)
                piece = piece.value
            value = lower(piece)
            if isinstance(value, CompileTimeValue) and isinstance(value.thing, str):
                template += literal(value.thing)
                continue
            kind = rules.scalar(value, "a message")
            kind = FLOAT32 if kind.ml_name else kind
            try:
                f"{{:{spec}}}".format(0.0 if spec[-1:] == "c" else kind.dtype.type(0))
            except ValueError:
                rules.fail(f"`{spec}` is no format for {describe(value)}")
            template += f"{{:{spec}}}" if spec else "{!s}"
            values.append(rules.cast(value, kind))
    return _FormatText(template + literal(end)), tuple(values)


def _spec(rules: TypeRules, node: ast.FormattedValue) -> str:
    pieces: list[Any] = (
        node.format_spec.values if isinstance(node.format_spec, ast.JoinedStr) else []
    )
    if not all(isinstance(piece, ast.Constant) for piece in pieces):
        rules.fail("a format in an f-string must be constant")
    return "".join(piece.value for piece in pieces)
