"""What is one object for more than a thread: UB arrays, globals, static locals and strings."""

from typing import TYPE_CHECKING

from histostory.frontends.cpp.clang import K, Node, T
from histostory.frontends.cpp.context import Frame, Lvalue
from histostory.frontends.cpp.syntax import is_fixed, is_in_ub, text_of
from histostory.frontends.cpp.types import has_pointer
from histostory.ir import nodes
from histostory.ir.interpreter import NotConstantError, run_constant
from histostory.ir.nodes import Allocation
from histostory.ir.opcodes import Space
from histostory.ir.types import Type

if TYPE_CHECKING:
    from histostory.frontends.cpp.expressions import Expressions


class Statics:
    def __init__(self, expressions: "Expressions") -> None:
        self._expressions, self._context = expressions, expressions.context
        self._builder, self._types = expressions.builder, expressions.types

    def variable(self, declaration: Node) -> Lvalue:
        context, kind = self._context, declaration.type
        if "index" in declaration.annotations:  # all of threadIdx or its kin
            whole = self._expressions.objects.temporary(kind, declaration.name)
            for field in kind.fields:
                part = self._expressions.objects.part(whole, field)
                self._expressions.write(part, context.special(f"{declaration.name}.{field.name}"))
            return whole
        if is_in_ub(declaration):
            return Lvalue(self._in_ub(declaration), kind)
        if (definition := context.defined(declaration) or declaration) not in context.statics:
            if definition.is_extern and not definition.initializer:
                context.fail(
                    f"`{declaration.name}` is declared but not defined",
                    "load the file that defines it too",
                )
            if not definition.has("Cursor_hasVarDeclGlobalStorage") and not is_fixed(kind):
                context.fail(f"`{declaration.name}` is declared in a way that is not supported")
            context.require_whole(definition)
            with context.at(definition):
                context.statics[definition] = self._in_gm(definition)
        return Lvalue(context.statics[definition], definition.type)

    def _in_ub(self, declaration: Node) -> Allocation:
        context, builder, kind = self._context, self._builder, declaration.type
        is_dynamic = kind.kind == T.UNSIZED_ARRAY
        key = "dynamic" if is_dynamic else declaration  # all dynamic arrays share one address
        if key not in context.statics:
            context.require_whole(declaration)
            holds = self._types.held(kind.inner if is_dynamic else kind)
            where = context.unit_of(declaration).position(declaration.place)
            context.statics[key] = Allocation(declaration.name, Space.UB, holds, where)
            context.statics[key].is_dynamic = is_dynamic
        builder.emit(nodes.Declare(builder.where, (), (context.statics[key],)))
        return context.statics[key]

    def _in_gm(self, variable: Node) -> Allocation:
        context, kind, name = self._context, variable.type, variable.name
        holds = self._types.held(kind)
        is_const = is_fixed(kind)
        is_on_device = {"device", "gm", "constant"}.intersection(variable.annotations)
        if variable.has("getCursorTLSKind"):
            context.fail("`thread_local` is not supported")
        if (
            not is_const
            and not is_on_device
            and variable.parent.kind in (K.NAMESPACE, variable.tree.root.kind)
        ):
            context.fail(
                f"`{name}` is a variable of the host", "mark it __gm__, or pass it as an argument"
            )
        if "constant" in variable.annotations and not variable.initializer:
            context.fail(
                f"`{name}` is filled by the host, whose code is not run",
                "initialise it, or pass it as an argument",
            )
        if kind.is_reference or has_pointer(holds):
            context.fail(f"a pointer in a global, such as `{name}`, is not supported")
        data = self.initial_bytes(variable, holds)
        if data is None:
            context.fail(f"`{name}` needs a constant initialiser")
        is_const |= "constant" in variable.annotations
        return Allocation(name, Space.GM, holds, self._builder.where, data, is_const)

    def initial_bytes(self, variable: Node, holds: Type) -> bytes | None:
        """What its initialiser makes of it, if that needs nothing from the launch."""
        builder, frame = self._builder, Frame(variable)
        scratch = self._context.local(frame, variable.name, holds)
        with builder.function_body() as body:
            builder.store(scratch, nodes.Const(holds, bytes(holds.size)))
            if variable.initializer:
                inner = type(self._expressions)(self._context, frame)
                inner.objects.initialize(Lvalue(scratch, variable.type), variable.initializer)
        try:
            return run_constant(body, scratch)
        except NotConstantError:
            return None

    def string(self, node: Node) -> Lvalue:
        if (text := text_of(node)) is None:
            self._context.fail("a wide string is not supported")
        new = Allocation(
            "a string", Space.GM, self._types.of(node.type), self._builder.where, text + b"\0", True
        )
        return Lvalue(self._context.statics.setdefault(text, new), node.type)
