"""Lowers the statements of one function."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from histostory.frontends.cpp import arithmetic
from histostory.frontends.cpp.clang import K, Node, T
from histostory.frontends.cpp.context import Lvalue
from histostory.frontends.cpp.expressions import Expressions, unsupported
from histostory.frontends.cpp.printed import LOOPS, Printed
from histostory.frontends.cpp.ranges import Range
from histostory.frontends.cpp.syntax import is_constant, is_fixed, is_in_ub
from histostory.frontends.cpp.types import has_pointer
from histostory.ir.nodes import FULLY, TRUE, Allocation, Const, Label, Operand
from histostory.ir.opcodes import Op, Space
from histostory.ir.types import FLOAT64, INT32, POINTER


class Statements:
    def __init__(self, expressions: Expressions) -> None:
        self._expressions, self._objects = expressions, expressions.objects
        self._context, self._frame = expressions.context, expressions.frame
        self._builder, self._types = expressions.builder, expressions.types
        self._breaks: list[Label] = []
        self._continues: list[Label] = []

    def lower(self, node: Node) -> None:
        if node.is_expression:
            self._expressions.discard(node)
            return
        with self._context.at(node):
            if node.kind not in _METHODS:
                self._context.fail(unsupported(node))
            _METHODS[node.kind](self, node)

    def _all(self, statements: list[Node]) -> None:
        for statement in statements:
            self.lower(statement)

    # Variables

    def _declarations(self, node: Node) -> None:
        for child in node.children:
            if child.kind == K.VARIABLE or (child.kind == K.UNEXPOSED_DECL and child.initializer):
                self.declare(child)

    def declare(self, variable: Node) -> None:
        expressions, kind, initializer = self._expressions, variable.type, variable.initializer
        with self._context.at(variable):
            if is_in_ub(variable) or variable.has("Cursor_hasVarDeclGlobalStorage"):
                if is_in_ub(variable):
                    expressions.statics.variable(variable)  # it takes its UB, used or not
                return
            if kind.is_reference and initializer:
                place = Lvalue(expressions.lvalue(initializer).pointer, kind.inner)
            elif constant := self._constant(variable):
                self._frame.variables[variable] = constant
                return
            else:
                self._types.held(kind)
                self._frame.variables[variable] = place = self._objects.temporary(
                    kind, variable.name
                )
                if initializer:
                    self._objects.initialize(place, initializer)
            self._frame.variables[variable] = place = Lvalue(
                place.pointer, kind.inner if kind.is_reference else kind
            )
            if variable.kind == K.UNEXPOSED_DECL:
                self._bind(variable, place)

    def _constant(self, variable: Node) -> Lvalue | Const | None:
        """A constant array is a table that all threads share, and a constant double a number."""
        kind, initializer = variable.type, variable.initializer
        if not initializer or variable.kind != K.VARIABLE or not is_fixed(kind):
            return None
        if (holds := self._types.of(kind)) is FLOAT64:
            return self._expressions.evaluated(initializer) if is_constant(initializer) else None
        if not kind.is_array or not is_constant(initializer):
            return None
        if has_pointer(holds):
            return None
        data = self._expressions.statics.initial_bytes(variable, holds)
        table = Allocation(variable.name, Space.GM, holds, self._builder.where, data, True)
        return Lvalue(table, kind) if data else None

    def _bind(self, variable: Node, whole: Lvalue) -> None:
        """`auto [a, b] = ...`"""
        names = [child for child in variable.children if child.kind == K.UNEXPOSED_DECL]
        kind = whole.type
        parts = (
            self._objects.elements(whole)
            if kind.is_array
            else (self._objects.part(whole, f) for f in kind.fields)
        )
        for name, part in zip(names, parts):
            if part.type.is_reference:
                part = Lvalue(self._builder.load(part.pointer, POINTER), part.type.inner)
            self._frame.variables[name] = part

    def _return(self, node: Node) -> None:
        expressions, frame, values = self._expressions, self._frame, []
        kind = frame.declaration.result_type
        for value in node.operands:
            if frame.result:
                self._objects.initialize(Lvalue(frame.result, kind), value)
            elif kind.is_reference:
                values.append(expressions.lvalue(value).pointer)
            elif kind.kind == T.VOID:
                expressions.discard(value)
            else:
                values.append(
                    arithmetic.convert(
                        self._context, expressions.value(value), self._types.of(kind)
                    )
                )
        self._builder.exit(frame.label, values)

    # Branches

    def _opening(self, node: Node) -> list[Node]:
        """Runs what an `if` or a `switch` declares, and returns its condition and the rest."""
        children = list(node.children)
        variables = [child for child in children if child.kind == K.VARIABLE]
        children = [child for child in children if child.kind != K.VARIABLE]
        if not children[0].is_expression or (len(children) > 2 and self._has_start(node, children)):
            self.lower(children.pop(0))
        elif node.kind == K.SWITCH and len(self._written_parts(node)) > 1:  # libclang hides it
            self._context.fail("a `switch` with an initialiser is not supported", "put it above")
        for variable in variables:
            self.declare(variable)
        return children

    def _has_start(self, node: Node, children: list[Node]) -> bool:
        """Whether an `if` is `if (first; second) third`, and not `if (first) second else third`."""
        first, second = (
            each.is_expression and str(each.type.plain) == "bool" for each in children[:2]
        )
        return second and (not first or len(self._written_parts(node)) > 1)

    def _written_parts(self, statement: Node) -> list[bool]:
        found = self._printed.parts(statement)
        return found or self._context.fail(
            "this statement is written in a way that is not supported"
        )

    def _if(self, node: Node) -> None:
        builder, label = self._builder, Label()
        condition, *arms = self._opening(node)
        test, bodies = self._expressions.condition(condition), []
        for index in range(2):
            with builder.nested(label) as body:
                # A constant may guard what these template arguments could not run.
                if index < len(arms) and not (
                    isinstance(test, Const) and bool(test.value) == bool(index)
                ):
                    self.lower(arms[index])
            bodies.append(body)
        builder.branch(label, test, *bodies)

    def _switch(self, node: Node) -> None:
        """Each group of statements runs in the lanes that jumped to it or to one above it."""
        builder, expressions = self._builder, self._expressions
        condition, body = self._opening(node)
        value, groups = expressions.value(condition), list[list[Node]]([[]])
        cases: list[tuple[Operand, int]] = []
        default = None
        for statement in body.children if body.kind == K.BLOCK else [body]:
            if statement.kind in (K.CASE, K.DEFAULT):
                groups.append([])
            while statement.kind in (K.CASE, K.DEFAULT):
                if statement.kind == K.DEFAULT:
                    default = len(groups) - 1
                elif len(statement.children) > 2:
                    self._context.fail("a range of cases is not supported")
                else:
                    number = builder.convert(
                        expressions.constant(statement.children[0]), value.type
                    )
                    cases.append((builder.compute(Op.EQ, value, number), len(groups) - 1))
                statement = statement.children[-1]
            groups[-1].append(statement)
        entry: Operand = Const.of(INT32, default or len(groups))
        for matches, index in cases:
            entry = builder.compute(Op.SELECT, matches, Const.of(INT32, index), entry)
        self._breaks.append(end := Label())
        with builder.nested(end) as code:
            for index, group in enumerate(groups):
                test, label = builder.compute(Op.LE, entry, Const.of(INT32, index)), Label()
                with builder.nested(label) as taken:
                    self._all(group)
                with builder.nested(label) as skipped:
                    pass
                builder.branch(label, test, taken, skipped)
        builder.block(self._breaks.pop(), code)

    # Loops

    def _loop(
        self,
        body: Node,
        before: Callable[[Label], object],
        after: Callable[[Label], object],
        unroll: int | None,
    ) -> None:
        builder = self._builder
        self._breaks.append(end := Label())
        with builder.nested() as code:
            before(end)
            self._continues.append(following := Label())
            with builder.nested(following) as inner:
                self.lower(body)
            builder.block(self._continues.pop(), inner)
            after(end)
            builder.repeat()
        builder.loop(self._breaks.pop(), code, unroll=unroll)

    def _test(self, parts: list[Node]) -> Callable[[Label], None]:
        """`parts` are a loop's condition, if it has one, after any variable that it declares."""

        def test(end: Label) -> None:
            for part in parts:
                if part.kind == K.VARIABLE:
                    self.declare(part)
                elif (holds := self._expressions.condition(part)) != TRUE:
                    self._builder.exit_unless(holds, end)

        return test

    def _while(self, node: Node, unroll: int | None = None) -> None:
        self._loop(node.children[-1], self._test(node.children[:-1]), self._test([]), unroll)

    def _do(self, node: Node, unroll: int | None = None) -> None:
        self._loop(node.children[0], self._test([]), self._test(node.children[1:]), unroll)

    def _for(self, node: Node, unroll: int | None = None) -> None:
        *parts, body = node.children
        start, test, step = self._header(node, parts)
        self._all(start)
        self._loop(body, self._test(test), lambda end: self._all(step), unroll)

    def _header(self, node: Node, parts: list[Node]) -> list[list[Node]]:
        """Clang leaves out the parts that are absent, so only the text tells which are left."""
        if len(parts) == 3 and all(part.kind != K.VARIABLE for part in parts):
            return [[part] for part in parts]
        remaining, header = parts[::-1], []
        for is_written in self._written_parts(node):
            header.append([remaining.pop()] if is_written else [])
            if is_written and header[-1][0].kind == K.VARIABLE:
                header[-1].append(remaining.pop())
        return header

    @cached_property
    def _printed(self) -> Printed:
        return Printed(self._frame.declaration)

    def _range_for(self, node: Node, unroll: int | None = None) -> None:
        variable, subject, body = node.children[-3:]
        if len(self._written_parts(node)) > 1:  # libclang hides it
            self._context.fail("a range `for` with an initialiser is not supported", "put it above")
        walk = Range(self._expressions, variable, subject)

        def test(end: Label) -> None:
            self._builder.exit_unless(walk.has_more(), end)
            self.declare(variable)

        self._loop(body, test, lambda end: walk.advance(), unroll)

    def _attributed(self, node: Node) -> None:
        inner = node.children[-1]
        if inner.kind not in LOOPS:
            self.lower(inner)
            return
        with self._context.at(inner):
            _METHODS[inner.kind](self, inner, self._factor(node))

    def _factor(self, node: Node) -> int | None:
        if (text := self._printed.unroll_factor(node)) is None or text.isdecimal():
            return None if text is None else int(text)
        for variable in self._frame.variables:
            if variable.name == text and variable.initializer:
                return int(variable.initializer.evaluate() or FULLY)
        found, _ = self._context.unit_of(node).probe(text, self._frame.declaration)
        return int((found and found.evaluate()) or FULLY)


_METHODS: dict[int, Callable[..., Any]] = {
    K.BLOCK: lambda self, node: self._all(node.children),
    K.DECLARATIONS: Statements._declarations,
    K.RETURN: Statements._return,
    K.IF: Statements._if,
    K.SWITCH: Statements._switch,
    K.WHILE: Statements._while,
    K.DO: Statements._do,
    K.FOR: Statements._for,
    K.RANGE_FOR: Statements._range_for,
    K.ATTRIBUTED: Statements._attributed,
    K.BREAK: lambda self, node: self._builder.exit(self._breaks[-1]),
    K.CONTINUE: lambda self, node: self._builder.exit(self._continues[-1]),
    K.EMPTY: lambda self, node: None,
}
