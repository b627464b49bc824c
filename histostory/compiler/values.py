"""What an expression is at compile time: an operand, a tuple of values, or a Python object."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeAlias

from histostory.compiler.ir import Const, Reg
from histostory.compiler.source import Dim3
from histostory.compiler.types import element_type


@dataclass(frozen=True, eq=False)
class Static:
    """A type, function, module or string: known to the compiler, absent from the device."""

    thing: object


Value: TypeAlias = "Reg | Const | Static | tuple[Value, ...]"
NOTHING = Static(None)


def constant(number: Any) -> Const:
    return Const(number.dtype, number.tobytes())


def describe(value: Value) -> str:
    """The value's kind, for an error message."""
    if isinstance(value, tuple):
        return f"a tuple of {len(value)}"
    if not isinstance(value, Static):
        return f"{'an' if str(value.type).startswith('i') else 'a'} {value.type}"
    thing = value.thing
    if thing is None:
        return "None"
    if (kind := element_type(thing)) is not None:
        return f"the type {kind}"
    if isinstance(thing, ModuleType):
        return f"the module {thing.__name__}"
    if isinstance(thing, Dim3):
        return f"all of asc.{thing.name} (add .x)"
    if callable(thing):
        return f"the function {getattr(thing, '__name__', '')}".rstrip()
    return "a string" if isinstance(thing, str) else f"a Python {type(thing).__name__}"
