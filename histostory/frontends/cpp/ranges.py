"""The hidden iterators of a range `for`.

libclang shows the call of begin(). It shows end() and the iterator's operators only if we write
them ourselves.
"""

from histostory.frontends.cpp import arithmetic
from histostory.frontends.cpp.calls import has_object
from histostory.frontends.cpp.clang import K, Node, T
from histostory.frontends.cpp.context import Lvalue, Result
from histostory.frontends.cpp.expressions import Expressions
from histostory.frontends.cpp.syntax import callee_of, unwrapped
from histostory.ir.nodes import Const, Operand
from histostory.ir.opcodes import Op
from histostory.ir.types import BOOL, INT32


class Range:
    def __init__(self, expressions: Expressions, variable: Node, subject: Node) -> None:
        self._expressions, self._subject = expressions, subject
        assert variable.initializer
        named = (each.referenced for each in variable.initializer.walk() if each.kind == K.NAME)
        iterator = next(each for each in named if each and each.name.startswith("__begin"))
        if str(subject.type.plain).startswith("std::initializer_list"):
            subject = next(each for each in subject.walk() if each.type.is_array)
        whole, objects = expressions.lvalue(subject), expressions.objects
        self._at = expressions.frame.variables[iterator] = objects.temporary(iterator.type)
        self._array = whole if whole.type.is_array else None
        if self._array:  # a counter shows the passes that the loop is constant, as pointers do not
            expressions.write(self._at, whole.pointer)
            self._count = expressions.context.local(expressions.frame, "a counter", INT32)
            expressions.builder.store(self._count, Const.of(INT32, 0))
            return
        assert iterator.initializer
        expressions.write(self._at, expressions.read(self._call(iterator.initializer, whole)))
        self._end_text = f"(({whole.type}*)0)->end()"
        self._end = self._call(self._written(self._end_text), whole)

    def _written(self, text: str) -> Node | None:
        unit = self._expressions.context.unit_of(self._subject)
        return unit.probe(text, self._subject.type.declaration)[0]

    def _call(self, call: Node | None, *given: Result) -> Result:
        function = callee_of(unwrapped(call)) if call else None
        objects = [each for each in given if isinstance(each, Lvalue)]
        if function is None or len(objects) != len(function.arguments) + has_object(function):
            self._expressions.fail(f"a range `for` over a `{self._subject.type}` is not supported")
        owner = objects.pop(0) if has_object(function) else None
        return self._expressions.calls.call(function, owner, objects)

    def has_more(self) -> Operand:
        expressions, at = self._expressions, self._at
        if self._array:
            count, length = expressions.builder.load(self._count, INT32), self._array.type.length
            return expressions.builder.compute(Op.LT, count, Const.of(INT32, length))
        if at.type.kind == T.POINTER:
            return expressions.builder.compute(Op.NE, *map(expressions.read, (at, self._end)))
        found = self._call(self._written(f"*({at.type}*)0 != {self._end_text}"), at, self._end)
        return arithmetic.convert(expressions.context, expressions.read(found), BOOL)

    def advance(self) -> None:
        expressions, at = self._expressions, self._at
        if at.type.kind != T.POINTER:
            self._call(self._written(f"++*({at.type}*)0"), at)
            return
        builder, one = expressions.builder, Const.of(INT32, 1)
        if self._array:
            count = builder.compute(Op.ADD, builder.load(self._count, INT32), one)
            builder.store(self._count, count)
            expressions.write(at, builder.offset(self._array.pointer, count, at.type.inner.size))
        else:
            start = expressions.read(at)
            expressions.write(at, arithmetic.moved(expressions.context, start, at.type, one))
