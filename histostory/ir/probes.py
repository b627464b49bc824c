"""Probes: instructions that hand the source's variables to the debugger.

Only a program that is compiled for the debugger has them. A probe's operands are plain numbers and
pointers, and its `variables` say how to put them together again. For `float2 v` that is
`Fields(x=Number, y=Number)`, which takes two operands.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from histostory.errors import Position
from histostory.ir import nodes
from histostory.ir.builder import Builder
from histostory.ir.nodes import Operand
from histostory.ir.types import POINTER, ArrayOf, Scalar, Type, integer


class Number(NamedTuple):
    """One operand holds the number's bits.

    With `has_flag` a second operand follows, which is garbage only if the number is undefined. A
    number of 1 or 2 B needs that, because it may equal the garbage pattern by chance.
    """

    type: Scalar
    has_flag: bool = False


class Pointer(NamedTuple):
    pass


class Items(NamedTuple):
    forms: list["Form"]


class Fields(NamedTuple):
    forms: dict[str, "Form"]


class InMemory(NamedTuple):
    """An array. Its operands are a pointer to the first `element`, and then `extents` extents."""

    element: Type
    extents: int = 0
    counts_bytes: bool = False  # the extent is in bytes, as a tensor's is


class Lanes(NamedTuple):
    """One operand is the handle of a vector register. For a mask, `element` is None."""

    element: Type | None


Form: TypeAlias = Number | Pointer | Items | Fields | InMemory | Lanes


@dataclass(eq=False)
class Probe(nodes.Print):
    variables: Fields


class Stops(NamedTuple):
    """The lines at which a program is to have probes."""

    wants: Callable[[Position], bool]  # it is asked about every line that has code
    # A line such as `for (...) a[i] = 0;` is entered at several points. By default only the first
    # gets a probe.
    at_every_entry: bool = False


class ProbeBuilder:
    """Collects a probe's operands. `value` and `stored` return the form of those that they add."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._operands: list[Operand] = []

    def add(self, *operands: Operand) -> None:
        self._operands += operands

    def load(self, pointer: Operand, kind: Type) -> Operand:
        return self._builder.load(pointer, kind, unchecked=True)

    def value(self, operand: Operand) -> Form:
        self.add(operand)
        assert isinstance(operand.type, Scalar)
        return Pointer() if operand.type is POINTER else Number(operand.type)

    def load_local(self, pointer: Operand, kind: Type) -> Form:
        """Loads a local one scalar at a time, so that the passes can still promote it."""
        builder = self._builder
        if isinstance(kind, ArrayOf):
            places = (builder.offset(pointer, n * kind.element.size) for n in range(kind.length))
            return Items([self.load_local(each, kind.element) for each in places])
        if not isinstance(kind, Scalar):
            forms = {}
            for field in kind.fields:
                forms[field.name] = self.load_local(
                    builder.offset(pointer, field.offset), field.type
                )
            return Fields(forms)
        self.add(self.load(pointer, kind))
        has_flag = kind.size < 4
        if has_flag:
            bits = integer(kind.size, False)
            self.add(builder.load(pointer, bits, unchecked=True, asks_if_defined=True))
        return Pointer() if kind is POINTER else Number(kind, has_flag)

    def emit(self, variables: Iterable[tuple[str, Form | None]]) -> None:
        forms = Fields({name: form for name, form in variables if form is not None})
        where = self._builder.where
        operands = tuple(self._operands)
        self._builder.emit(Probe(where, (), operands, nodes.Text(""), forms))
