"""What lowering needs at hand: for the whole kernel, and for one function."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn, TypeAlias

from histostory.errors import KernelError, KernelWarning, Position
from histostory.frontends.cpp.clang import CType, Node
from histostory.frontends.cpp.closures import Capture
from histostory.frontends.cpp.damage import Damage
from histostory.frontends.cpp.types import Types
from histostory.frontends.cpp.unit import Unit, is_in_prelude
from histostory.ir import nodes
from histostory.ir.builder import Builder
from histostory.ir.nodes import AT_THE_CALL, Allocation, Label, Operand, Special
from histostory.ir.opcodes import Space
from histostory.ir.types import UINT32, Type


class Lvalue(NamedTuple):
    """An object in memory. Every variable is one until the passes turn it into values."""

    pointer: Operand
    type: CType


# What an expression gives: an object, a number or a record's bytes, or for void nothing.
Result: TypeAlias = Lvalue | Operand | None


@dataclass
class Frame:
    """One function that is being lowered."""

    declaration: Node
    label: Label = field(default_factory=Label)
    locals: list[Allocation] = field(default_factory=list)
    # The address of each variable, or the value of a constant that needs none.
    variables: dict[Node, Lvalue | nodes.Const] = field(default_factory=dict)
    this: Operand | None = None
    result: Operand | None = None  # where a record is returned
    closure: Operand | None = None
    captures: dict[Node | None, Capture] = field(default_factory=dict)  # None stands for `this`


class Context:
    def __init__(
        self,
        units: Sequence[Unit],
        where: Position,
        lower: Callable[["Context", Node], nodes.Function],
    ) -> None:
        self.units, self.builder, self._lower = units, Builder(where), lower
        self.types = Types(self.fail, self.require_whole)
        self._damage = {unit: Damage(unit) for unit in units}
        self._user_line = where  # the last outside the prelude
        self._functions: dict[Node, nodes.Function | None] = {}  # None while it is being lowered
        self._specials: dict[str, Special] = {}
        self.statics: dict[object, Allocation] = {}  # globals, UB arrays and strings
        self.bounds: list[int] = []  # of the functions that are started as threads
        self.warnings: list[KernelWarning] = []

    def fail(self, summary: str, remedy: str = "") -> NoReturn:
        raise KernelError("compile", summary, self._user_line, remedy=remedy)

    def warn(self, message: str) -> None:
        self.warnings.append(KernelWarning("compile", message, self._user_line))

    def unit_of(self, node: Node) -> Unit:
        return next(unit for unit in self.units if unit.owns(node.tree))

    def require_whole(self, declaration: Node) -> None:
        self._damage[self.unit_of(declaration)].require_whole(declaration)

    @contextmanager
    def at(self, node: Node) -> Iterator[None]:
        """What the prelude's code does is reported at the user's line that called it."""
        outer = self.builder.where, self._user_line
        if is_in_prelude(node.place):
            self.builder.where = AT_THE_CALL
        else:
            self.builder.where = self._user_line = self.unit_of(node).position(node.place)
        try:
            yield
        finally:
            self.builder.where, self._user_line = outer

    def special(self, name: str) -> Special:
        return self._specials.setdefault(name, Special(UINT32, name))

    def defined(self, declaration: Node) -> Node | None:
        """Its definition, which may be in another of the files."""
        if declaration.definition or is_in_prelude(declaration.place):
            return declaration.definition
        namesakes = (
            d for unit in self.units for d in unit.declarations if d.name == declaration.name
        )
        return next(
            (d.definition for d in namesakes if d.usr == declaration.usr and d.definition), None
        )

    def function(self, definition: Node) -> nodes.Function:
        if definition not in self._functions:
            self._functions[definition] = None
            self._functions[definition] = self._lower(self, definition)
        if (function := self._functions[definition]) is None:
            remedy = "write a loop, or recurse on a template parameter"
            self.fail(f"recursion is not supported: `{definition.name}` calls itself", remedy)
        return function

    def local(self, frame: Frame, name: str, kind: Type) -> Allocation:
        frame.locals.append(local := Allocation(name, Space.LOCAL, kind, self._user_line))
        return local
