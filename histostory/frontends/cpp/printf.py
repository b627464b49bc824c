"""printf's formats, checked against its arguments when the kernel is loaded."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from histostory.frontends.cpp.clang import Node
from histostory.frontends.cpp.syntax import text_of
from histostory.ir import types
from histostory.ir.nodes import Operand, Text
from histostory.ir.types import FLOAT64, POINTER, UINT64, Scalar

if TYPE_CHECKING:
    from histostory.frontends.cpp.expressions import Expressions

_FIELD = re.compile(r"%([-+ #0]*\d{0,3}(?:\.\d{0,3})?)(hh|h|ll|l|z|j|t)?(.?)", re.DOTALL)
_SIZES = {"hh": 1, "h": 2, None: 4}


@dataclass(frozen=True)
class _Formatted(Text):
    """The template is one for Python's `%`, which follows C's."""

    def render(self, values: Sequence[Any]) -> str:
        return self.template % tuple(value.item() for value in values)


def printf(expressions: "Expressions", arguments: list[Node]) -> tuple[Text, list[Operand]]:
    fail, values, rest = expressions.fail, [], arguments[:0:-1]
    if (given := text_of(arguments[0])) is None:
        fail("the format of printf must be a string literal")

    def field(match: re.Match[str]) -> str:
        flags, length, letter = match.groups()
        if letter == "%":
            return "%%"
        if not letter or letter not in "diuxXocfFeEgGsp":
            fail(f"printf's `{match[0]}` is not supported")
        if not rest:
            fail(f"printf has no argument for `{match[0]}`")
        argument = rest.pop()
        if letter == "s":
            if (text := text_of(argument)) is None:
                fail("printf's `%s` is supported only for a string literal")
            return (f"%{flags}s" % text.decode("utf-8", "replace")).replace("%", "%%")
        value = expressions.value(argument)
        kind = value.type
        if not isinstance(kind, Scalar) or kind.is_float != (letter in "fFeEgG"):
            fail(f"printf's `{match[0]}` does not suit a {kind}")
        if kind.is_float or letter == "p" or kind is POINTER:
            target = FLOAT64 if kind.is_float else UINT64
        else:
            sign = "INT" if letter in "di" else "UINT"
            target = getattr(types, f"{sign}{8 * (1 if letter == 'c' else _SIZES.get(length, 8))}")
        values.append(expressions.builder.convert(value, target))
        return "%#x" if letter == "p" else f"%{flags}{letter}"

    return _Formatted(_FIELD.sub(field, given.decode("utf-8", "replace"))), values
