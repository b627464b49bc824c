"""Initialises objects: from lists, by constructors, by copying, and closures from captures."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from histostory.frontends.cpp.clang import CType, K, Node, T
from histostory.frontends.cpp.context import Lvalue
from histostory.frontends.cpp.syntax import text_of, unwrapped
from histostory.frontends.cpp.types import members
from histostory.ir import nodes
from histostory.ir.nodes import Const, Operand
from histostory.ir.types import Record

if TYPE_CHECKING:
    from histostory.frontends.cpp.expressions import Expressions

_MOST_ELEMENTS = 1 << 16


class Objects:
    def __init__(self, expressions: "Expressions") -> None:
        self._expressions, self._context = expressions, expressions.context
        self._builder, self._types = expressions.builder, expressions.types

    def temporary(self, kind: CType, name: str = "a temporary") -> Lvalue:
        local = self._context.local(self._expressions.frame, name, self._types.of(kind))
        self._builder.emit(nodes.Declare(self._builder.where, (), (local,)))
        return Lvalue(local, kind.plain)

    def part(self, whole: Lvalue, field: Node) -> Lvalue:
        return Lvalue(self._builder.offset(whole.pointer, field.field_offset), field.type)

    def elements(self, array: Lvalue) -> Iterator[Lvalue]:
        element = array.type.inner
        for index in range(array.type.length):
            if index > _MOST_ELEMENTS:
                self._context.fail(
                    f"initialising a `{array.type}` is not supported: it is too long"
                )
            yield Lvalue(self._builder.offset(array.pointer, index * element.size), element)

    def initialize(self, target: Lvalue, node: Node) -> None:
        expressions, kind = self._expressions, target.type
        if kind.is_reference:
            inner = node.operands[0] if node.kind == K.LIST and node.operands else node
            self._builder.store(target.pointer, expressions.lvalue(inner).pointer)
            return
        if kind.kind != T.RECORD and not kind.is_array:
            expressions.write(target, self._scalar(kind, node))
            return
        node = unwrapped(node)
        while node.kind in (K.FUNCTIONAL_CAST, K.COMPOUND_LITERAL):
            node = unwrapped(node.operands[-1])
        with self._context.at(node):
            if node.kind == K.LIST:
                self._from_list(target, node)
            elif node.kind == K.IMPLICIT and not node.children:  # as from `member()`
                self._builder.store(target.pointer, self._zero(kind))
                self.default(target)
            elif node.kind == K.LAMBDA:
                self._closure(target, node)
            elif kind.is_array and (text := text_of(node)) is not None:
                whole = self._types.of(kind)
                self._builder.store(target.pointer, Const(whole, text.ljust(whole.size, b"\0")))
            elif node.kind == K.CALL and node.type.plain is kind.plain:
                expressions.calls.lower(node, target)
            elif node.type.plain is kind.plain:
                self.copy(target, expressions.lvalue(node))
            else:
                self._context.fail(
                    f"initialising a `{kind}` from a `{node.type}` in this way is not supported",
                    "name its type",
                )

    def _scalar(self, kind: CType, node: Node) -> Operand:
        while node.kind == K.LIST and node.operands:
            node = node.operands[0]
        if node.kind == K.LIST:
            return self._zero(kind)
        if node.type.kind == T.RECORD:  # clang shows a list as it was written, with no conversions
            self._context.fail(
                f"converting a `{node.type}` inside a list is not supported", "cast it"
            )
        return self._expressions.value(node)

    def _zero(self, kind: CType) -> Const:
        return Const(held := self._types.of(kind), bytes(held.size))

    def copy(self, target: Lvalue, source: Lvalue) -> None:
        self._types.require_bitwise_copy(target.type, of_whole=True)
        kind = self._types.of(target.type)
        if not isinstance(kind, Record) or kind.fields:
            value = self._builder.load(source.pointer, kind, copying=True)
            self._builder.store(target.pointer, value)

    # Lists. Clang shows them as written, so braces that were left out are put back here.

    def _from_list(self, target: Lvalue, node: Node) -> None:
        items = node.operands[::-1]
        if len(items) == 1 and (
            items[0].type.plain is target.type.plain or self._is_text(target.type, items[0])
        ):
            if items[0].kind != K.LIST:
                self.initialize(target, items[0])
                return
        if target.type.kind == T.RECORD and self._constructors(target.type):
            self._construct_from(target, node.operands)
            return
        self._builder.store(target.pointer, self._zero(target.type))
        self._fill(target, items)

    def _is_text(self, kind: CType, item: Node) -> bool:
        return kind.is_array and kind.inner.size == 1 and text_of(item) is not None

    def _fill(self, target: Lvalue, items: list[Node]) -> None:
        """Take from the end of `items` as many as the object has room for."""
        if target.type.is_array:
            for element in self.elements(target):
                if items:
                    self._fill_one(element, items)
                elif self.has_defaults(element.type):
                    self.default(element)
                else:
                    break
            return
        is_union, filled = target.type.declaration.kind == K.UNION, False
        for field in target.type.fields:
            designator = (
                items[-1].children[0]
                if items and items[-1].type.kind == T.VOID and items[-1].kind == K.IMPLICIT
                else None
            )
            if designator and designator.referenced is field:
                if len(items[-1].children) != 2:
                    self._context.fail("a nested designator is not supported")
                items[-1:] = items[-1].operands
            elif designator or not items or (is_union and filled):
                if not is_union:
                    self._default_field(target, field)
                continue
            self._fill_one(self.part(target, field), items)
            filled = True
        if items and items[-1].type.kind == T.VOID and items[-1].kind == K.IMPLICIT:
            self._context.fail("designators that are out of order are not supported")

    def _fill_one(self, part: Lvalue, items: list[Node]) -> None:
        kind, item = part.type, items[-1]
        is_whole = item.kind == K.LIST or item.type.plain is kind.plain or self._is_text(kind, item)
        if is_whole or (kind.kind != T.RECORD and not kind.is_array):
            self.initialize(part, items.pop())
        elif kind.kind == T.RECORD and self._constructors(kind):
            self._construct_from(part, [items.pop()])
        else:
            self._fill(part, items)

    # Constructors that clang calls without showing it

    def _constructors(self, kind: CType) -> list[Node]:
        found = (each for each in members(kind) if each.kind == K.CONSTRUCTOR)
        return [each for each in found if not each.has("CXXMethod_isDefaulted")]

    def _construct_from(self, target: Lvalue, items: list[Node]) -> None:
        """Ask clang which constructor takes arguments of these types."""
        kind, unit = target.type.plain, self._context.unit_of(target.type.declaration)
        types = [item.type.plain for item in items]
        constructors = self._constructors(kind)
        exact = [c for c in constructors if [p.type.plain for p in c.arguments] == types]
        chosen = exact[0] if exact and exact[0].parent is kind.declaration else None
        if chosen is None and all(each.kind not in (T.RECORD, T.VOID) for each in types):
            given = ", ".join(f"({each})*({each}*)0" for each in types)
            call, _ = unit.probe(f"{kind}({given})", kind.declaration)
            calls = (
                each.referenced for each in (call.walk() if call else ()) if each.kind == K.CALL
            )
            chosen = next(calls, None)
        if chosen is None or any(p.type.kind == T.RECORD for p in chosen.arguments):
            self._context.fail(
                f"constructing a `{kind}` in this way is not supported",
                "call its constructor by name",
            )
        self._expressions.calls.construct(chosen, target, items)

    def has_defaults(self, kind: CType) -> bool:
        while kind.is_array:
            kind = kind.inner
        if kind.kind != T.RECORD:
            return False
        fields = kind.fields
        return bool(self._constructors(kind)) or any(
            _default_of(f) or self.has_defaults(f.type) for f in fields
        )

    def default(self, target: Lvalue) -> None:
        """What happens to an object that is given no initialiser."""
        if not self.has_defaults(target.type):
            return
        if target.type.is_array:
            for element in self.elements(target):
                self.default(element)
        elif any(
            c.has("CXXConstructor_isDefaultConstructor") for c in self._constructors(target.type)
        ):
            self._construct_from(target, [])
        else:
            self.default_fields(target, target.type.fields)

    def default_fields(self, target: Lvalue, fields: list[Node]) -> None:
        for field in fields:
            self._default_field(target, field)

    def _default_field(self, target: Lvalue, field: Node) -> None:
        frame = self._expressions.frame
        if (initializer := _default_of(field)) is None:
            self.default(self.part(target, field))
            return
        outer = frame.this, frame.captures
        frame.this, frame.captures = target.pointer, {}  # it may use the fields before it
        self.initialize(self.part(target, field), initializer)
        frame.this, frame.captures = outer

    # Lambdas

    def _closure(self, target: Lvalue, node: Node) -> None:
        expressions, builder = self._expressions, self._builder
        for capture in self._types.closure(node.type).captures.values():
            variable, field, by_reference = capture.variable, capture.field, capture.by_reference
            part = Lvalue(builder.offset(target.pointer, capture.offset), capture.type)
            if variable and variable.token == field.token and variable.initializer:  # as in [n = 1]
                self.initialize(part, variable.initializer)
                continue
            source = (
                expressions.variable(variable)
                if variable
                else Lvalue(expressions.this(), field.type)
            )
            if isinstance(source, Const):
                copy = self.temporary(field.type.inner if by_reference else field.type)
                expressions.write(copy, source)
                source = copy
            if by_reference:
                builder.store(part.pointer, source.pointer)
            else:
                self._types.require_bitwise_copy(field.type)
                self.copy(part, source)


def _default_of(field: Node) -> Node | None:
    """A field's default value. Its other operands, such as an array's length, have other types."""
    last = field.operands[-1] if field.operands else None
    if last is None or last.extent[1].offset < field.place.offset:
        return None
    return last if field.type.is_array == last.type.is_array else None
