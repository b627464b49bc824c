"""Lowers calls: of functions, methods, operators, constructors, lambdas and intrinsics.

A reference is passed as a pointer. So is a record, to a copy that the caller makes, and the caller
also says where a record is to be returned.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from histostory.frontends.cpp import arithmetic, intrinsics
from histostory.frontends.cpp.clang import K, Node, T
from histostory.frontends.cpp.context import Lvalue, Result
from histostory.frontends.cpp.syntax import callee_of, is_constant
from histostory.frontends.cpp.types import REFUSED
from histostory.frontends.cpp.unit import is_in_prelude
from histostory.ir import nodes
from histostory.ir.nodes import Const, Operand, Value

if TYPE_CHECKING:
    from histostory.frontends.cpp.expressions import Expressions

_INTRINSIC = "hs:"


def has_object(function: Node) -> bool:
    return function.kind != K.FUNCTION and not function.has("CXXMethod_isStatic")


class Calls:
    def __init__(self, expressions: "Expressions") -> None:
        self._expressions, self._context = expressions, expressions.context
        self._builder, self._objects = expressions.builder, expressions.objects

    def lower(self, node: Node, target: Lvalue | None = None) -> Result:
        """A record that the call makes goes straight into `target`, if there is one."""
        expressions, context, given = self._expressions, self._context, node.arguments
        if (callee := callee_of(node)) is None:
            remedy = "pass the function as a template argument, or use a lambda"
            context.fail("a call through a function pointer is not supported", remedy)
        if callee.kind == K.CONSTRUCTOR:
            return self._constructor(node, callee, target or self._objects.temporary(node.type))
        for note in callee.annotations:
            if note.startswith(REFUSED):
                context.fail(f"`{callee.name}` is not supported: {note.removeprefix(REFUSED)}")
            if note.startswith(_INTRINSIC):
                return self._into(
                    target, intrinsics.lower(expressions, note.removeprefix(_INTRINSIC), node)
                )
        if not is_in_prelude(callee.place) or not callee.definition:
            # A constexpr function may recurse, and one of clang's own has no body.
            if is_constant(node) and (constant := expressions.evaluated(node)):
                return constant
        owner = None
        if callee.name == "operator=" and len(given) == 2 and callee.has("CXXMethod_isDefaulted"):
            source = expressions.lvalue(given[1])
            self._objects.copy(owner := expressions.lvalue(given[0]), source)
            return self._into(target, owner)
        if has_object(callee) and len(given) > len(callee.arguments):  # written as an operator
            owner, given = expressions.lvalue(given[0]), given[1:]
        elif has_object(callee):
            owner = expressions.owner(
                next(n for n in node.operands[0].walk() if n.kind == K.MEMBER)
            )
        return self.call(callee, owner, given, target)

    def _into(self, target: Lvalue | None, result: Result) -> Result:
        if target and result is not None:
            self._expressions.write(target, self._expressions.read(result))
        return target or result

    def call(
        self,
        callee: Node,
        owner: Lvalue | None,
        given: Sequence[Node | Lvalue],
        target: Lvalue | None = None,
    ) -> Result:
        context, builder, returned = self._context, self._builder, callee.result_type
        context.require_whole(callee)
        if (definition := context.defined(callee)) is None:
            remedy = "load the file that defines it too: `path` may be a list"
            context.fail(
                f"`{callee.name}` is declared but not defined, or is not supported", remedy
            )
        if any(child.kind == K.GLOBAL for child in definition.children):
            context.fail(f"a kernel cannot call or launch another, such as `{callee.name}`")
        if len(given) > len(callee.arguments):
            context.fail(f"variable arguments are not supported: `{callee.name}` takes `...`")
        function, args = context.function(definition), [owner.pointer] if owner else []
        place = None
        if returned.kind == T.RECORD:
            place = target or self._objects.temporary(returned)
            args.append(place.pointer)
        for index, parameter in enumerate(callee.arguments):
            args.append(self._argument(parameter, given[index] if index < len(given) else None))
        has_value = returned.kind not in (T.VOID, T.RECORD)
        results = (Value(context.types.of(returned)),) if has_value else ()
        builder.emit(nodes.Call(builder.where, results, tuple(args), function))
        if not results:
            return place
        return self._into(
            target, Lvalue(results[0], returned.inner) if returned.is_reference else results[0]
        )

    def _argument(self, parameter: Node, given: Node | Lvalue | None) -> Operand:
        expressions, kind = self._expressions, parameter.type
        if isinstance(given, Lvalue):
            if not kind.is_reference:
                self._objects.copy(copy := self._objects.temporary(kind), given)
            return given.pointer if kind.is_reference else copy.pointer
        if given is None or (
            given.kind == K.IMPLICIT and not given.children and not given.extent[0].file
        ):
            # Left out. Clang shows the default only at the parameter.
            if (given := parameter.initializer) is None:
                self._context.fail(f"the default of `{parameter.name}` is not supported")
        if kind.is_reference:
            return expressions.lvalue(given).pointer
        if kind.kind == T.RECORD:
            self._objects.initialize(copy := self._objects.temporary(kind, parameter.name), given)
            return copy.pointer
        return arithmetic.convert(
            self._context, expressions.value(given), self._context.types.of(kind)
        )

    def _constructor(self, node: Node, constructor: Node, target: Lvalue) -> Lvalue:
        objects, given = self._objects, node.arguments
        each = [target]
        if target.type.is_array and not objects.has_defaults(target.type):
            return target
        while each and each[0].type.is_array:
            each = [element for array in each for element in objects.elements(array)]
        for place in each:
            if not constructor.has("CXXMethod_isDefaulted"):
                self.construct(constructor, place, given)
            elif given:
                objects.copy(place, self._expressions.lvalue(given[0]))
            else:
                start, end = node.extent
                written = self._context.unit_of(node).source(end.file)[start.offset : end.offset]
                # `T()` zeroes, and `T t;` does not.
                if written.endswith((b")", b"}")) or is_in_prelude(end):
                    kind = self._context.types.of(place.type)
                    self._builder.store(place.pointer, Const(kind, bytes(kind.size)))
                objects.default_fields(place, place.type.fields)
        return target

    def construct(self, constructor: Node, target: Lvalue, given: Sequence[Node]) -> None:
        self._context.types.of(target.type)
        self.call(constructor, target, given)
