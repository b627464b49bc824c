"""printf's formats, checked against its arguments when the kernel is loaded."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from histostory.frontends.cpp.llvm import UnsupportedError
from histostory.ir.builder import Builder
from histostory.ir.nodes import Allocation, Operand, Text
from histostory.ir.types import FLOAT64, POINTER, UINT64, Scalar, integer

_FIELD = re.compile(r"%([-+ #0]*\d{0,3}(?:\.\d{0,3})?)(hh|h|ll|l|z|j|t)?(.?)", re.DOTALL)
_SIZES = {"hh": 1, "h": 2, None: 4}  # in bytes, by the length modifier; any other means 8


@dataclass(frozen=True)
class _PrintfText(Text):
    """A text whose template is for Python's `%` operator, which follows C's printf."""

    def render(self, values: Sequence[Any]) -> str:
        return self.template % tuple(value.item() for value in values)


def text_at(pointer: Operand) -> str | None:
    """Returns the string that a pointer points to, if that is a constant."""
    if not isinstance(pointer, Allocation) or not pointer.is_constant or pointer.data is None:
        return None
    return pointer.data.partition(b"\0")[0].decode("utf-8", "replace")


def printf(builder: Builder, arguments: list[Operand]) -> tuple[Text, list[Operand]]:
    """Returns the text to print, and the values for its fields. Strings are filled in at once."""
    values: list[Operand] = []
    rest = arguments[1:]
    template = text_at(arguments[0])
    if template is None:
        raise UnsupportedError("the format of printf must be a string literal")

    def field(match: re.Match[str]) -> str:
        flags, length, letter = match.groups()
        if letter == "%":
            return "%%"
        if not letter or letter not in "diuxXocfFeEgGsp":
            raise UnsupportedError(f"printf's `{match[0]}` is not supported")
        if not rest:
            raise UnsupportedError(f"printf has no argument for `{match[0]}`")
        value = rest.pop(0)
        if letter == "s":
            if (text := text_at(value)) is None:
                raise UnsupportedError("printf's `%s` is supported only for a string literal")
            return (f"%{flags}s" % text).replace("%", "%%")
        kind = value.type
        if not isinstance(kind, Scalar) or kind.is_float != (letter in "fFeEgG"):
            raise UnsupportedError(f"printf's `{match[0]}` does not suit a {kind}")
        if kind.is_float:
            target = FLOAT64
        elif letter == "p" or kind is POINTER:
            target = UINT64
        else:
            target = integer(1 if letter == "c" else _SIZES.get(length, 8), letter in "di")
        values.append(builder.convert(value, target))
        return "%#x" if letter == "p" else f"%{flags}{letter}"

    return _PrintfText(_FIELD.sub(field, template)), values
