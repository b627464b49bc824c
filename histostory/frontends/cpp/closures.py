"""What a lambda captures, and where in its closure each capture lies."""

from collections.abc import Callable
from typing import NamedTuple

from histostory.frontends.cpp.clang import CType, K, Node, T
from histostory.frontends.cpp.syntax import is_in_ub
from histostory.ir.types import POINTER, Record, Type, lay_out


class Capture(NamedTuple):
    variable: Node | None  # None stands for `this`
    field: Node
    type: CType
    offset: int
    by_reference: bool


class Closure(NamedTuple):
    record: Record
    captures: dict[Node | None, Capture]


def is_closure(kind: CType) -> bool:
    return kind.kind == T.RECORD and kind.declaration.name.startswith("(lambda at")


def lay_out_closure(kind: CType, convert: Callable[[CType], Type]) -> Closure | None:
    """None if its fields cannot be matched. A field is where its variable is first named."""
    scope, names = kind.declaration.parent, dict[int, Node | None]()
    for each in (scope.definition or scope).walk() if kind.fields else ():
        named = each.referenced if each.kind in (K.CAPTURE, K.NAME) else None
        if named and named.kind in (K.VARIABLE, K.PARAMETER, K.UNEXPOSED_DECL):
            names.setdefault(each.token, named)
    pairs = [(names.get(field.token), field) for field in kind.fields]
    # A UB array is one for the block, so there is nothing to capture.
    pairs = [(name, field) for name, field in pairs if not (name and is_in_ub(name))]
    if len(dict(pairs)) < len(pairs):
        return None
    if not pairs:
        return Closure(Record("a lambda", (), 1, 1), {})
    held = [_held_as(name, field) for name, field in pairs]
    fields = [(name.name if name else "this", convert(t)) for (name, _), t in zip(pairs, held)]
    record, captures = lay_out("a lambda", fields), {}
    for (name, field), held_as, laid in zip(pairs, held, record.fields):
        by_reference = field.type.is_reference or (name is None and laid.type is POINTER)
        captures[name] = Capture(name, field, held_as, laid.offset, by_reference)
    return Closure(record, captures)


def _held_as(variable: Node | None, field: Node) -> CType:
    """A field that holds an array parameter looks like an array too."""
    is_decayed = variable and variable.type.kind == T.POINTER and field.type.is_array
    return variable.type if variable and is_decayed else field.type
