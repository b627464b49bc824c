"""What an expression is at compile time: an operand, an array, a tuple, or a Python object.

The *form* of an expression is that structure together with the types of its operands.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from types import ModuleType
from typing import TypeAlias

from histostory.frontends.python.host import type_named
from histostory.frontends.python.source import Dim3
from histostory.ir.nodes import Const, Operand
from histostory.ir.types import INT64, Type

IN_RANGE = Const.of(INT64, 0), Const.of(INT64, 1)  # an index and an extent that pass the check


@dataclass(frozen=True, eq=False)
class CompileTimeValue:
    """A type, function, module or string: known to the compiler, absent from the device."""

    thing: object


@dataclass(frozen=True, eq=False)
class ArrayView:
    """An array: a pointer, with the int64 extents against which indices are checked."""

    element: Type
    pointer: Operand
    shape: tuple[Operand, ...]
    # A sub-array may be taken out of range, as long as nothing is accessed through it. This is the
    # first index and extent that were out of range on the way here, or else a pair that is not.
    deferred_check: tuple[Operand, Operand] = IN_RANGE
    name: str = ""  # names the array in messages, if the name of its buffer does not


Expr: TypeAlias = Operand | ArrayView | CompileTimeValue | tuple["Expr", ...]
NOTHING = CompileTimeValue(None)  # the result of a call that returns no value


def is_none(value: Expr) -> bool:
    return isinstance(value, CompileTimeValue) and value.thing is None


def operands(value: Expr) -> Iterator[Operand]:
    """Yields the operands that hold the value on the device."""
    if isinstance(value, tuple):
        for item in value:
            yield from operands(item)
    elif isinstance(value, ArrayView):
        yield from (value.pointer, *value.shape, *value.deferred_check)
    elif not isinstance(value, CompileTimeValue):
        yield value


def map_operands(value: Expr, change: Callable[[Operand], Operand]) -> Expr:
    """Returns the same form with each operand changed, in the order of `operands`."""
    if isinstance(value, tuple):
        return tuple(map_operands(item, change) for item in value)
    if isinstance(value, ArrayView):
        pointer, *shape, index, extent = map(change, operands(value))
        return replace(value, pointer=pointer, shape=tuple(shape), deferred_check=(index, extent))
    return value if isinstance(value, CompileTimeValue) else change(value)


def have_same_type(a: ArrayView, b: ArrayView) -> bool:
    return a.element == b.element and len(a.shape) == len(b.shape)


def a_or_an(kind: object) -> str:
    return f"{'an' if str(kind).startswith('i') else 'a'} {kind}"


def describe(value: Expr) -> str:
    """Returns the value's kind in words, for an error message."""
    if isinstance(value, tuple):
        return f"a tuple of {len(value)}"
    if isinstance(value, ArrayView):
        return f"a {len(value.shape)}-D array of {value.element}"
    if not isinstance(value, CompileTimeValue):
        return a_or_an(value.type)
    thing = value.thing
    if thing is None:
        return "None"
    if kind := type_named(thing):
        return f"the type {kind}"
    if isinstance(thing, ModuleType):
        return f"the module {thing.__name__}"
    if isinstance(thing, Dim3):
        return f"all of asc.{thing.name} (add .x)"
    if callable(thing):
        return f"the function {getattr(thing, '__name__', '')}".rstrip()
    return "a string" if isinstance(thing, str) else f"a Python {type(thing).__name__}"
