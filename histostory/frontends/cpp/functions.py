"""Lowers whole functions, and a kernel with its parameters."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from histostory.errors import KernelError, KernelWarning
from histostory.frontends.cpp.calls import has_object
from histostory.frontends.cpp.clang import CType, K, Node, T
from histostory.frontends.cpp.closures import is_closure
from histostory.frontends.cpp.context import Context, Frame, Lvalue
from histostory.frontends.cpp.damage import missing_headers
from histostory.frontends.cpp.expressions import Expressions
from histostory.frontends.cpp.statements import Statements
from histostory.frontends.cpp.types import field_name
from histostory.frontends.cpp.unit import Unit, is_in_prelude
from histostory.ir import nodes
from histostory.ir.nodes import FALSE, Const, Operand, Text, Value
from histostory.ir.types import POINTER, Type


class Parameter(NamedTuple):
    """A kernel's parameter, or a part of one."""

    name: str
    written: str  # its type in C++
    type: Type
    pointee: Type | None  # None unless it is a pointer that takes only some arrays
    parts: list[tuple[int, "Parameter"]]  # of a struct or an array, with their offsets


class Lowered(NamedTuple):
    """A parameter `p` is the value `p`, and a pointer inside it a value of its own: `p.data`."""

    program: nodes.Program
    parameters: list[Parameter]
    bounds: list[int]  # of the functions that it starts as threads
    warnings: list[KernelWarning]


def lower_kernel(units: Sequence[Unit], kernel: Node) -> Lowered:
    where = next(unit for unit in units if unit.owns(kernel.tree)).position(kernel.place)
    context = Context(units, where, _function)
    function, builder, frame = context.function(kernel), context.builder, Frame(kernel)
    parameters, values, args = [], list[Value](), list[Operand]()

    def store_pointers(parameter: Parameter, pointer: Operand) -> None:
        for offset, part in parameter.parts:
            if part.type is POINTER:
                values.append(Value(POINTER, part.name))
                builder.store(builder.offset(pointer, offset), values[-1])
            elif part.parts:
                store_pointers(part, builder.offset(pointer, offset))

    for number, each in enumerate(kernel.arguments, 1):
        with context.at(each):
            parameters.append(
                parameter := _parameter(context, each.name or f"parameter_{number}", each.type)
            )
        values.append(value := Value(parameter.type, parameter.name))
        if each.type.kind == T.RECORD:
            builder.store(copy := context.local(frame, parameter.name, parameter.type), value)
            store_pointers(parameter, copy)
        args.append(copy if each.type.kind == T.RECORD else value)
    builder.emit(nodes.Call(where, (), tuple(args), function))
    program = nodes.Program(kernel.name, where, tuple(values), builder.code)
    return Lowered(program, parameters, context.bounds, context.warnings)


def _parameter(context: Context, name: str, kind: CType) -> Parameter:
    if kind.is_reference:
        context.fail(f"a kernel cannot take a reference, such as `{name}`", "pass a pointer")
    if kind.kind == T.POINTER:
        takes_any = kind.inner.kind == T.VOID or str(kind.inner.plain) == "unsigned char"
        return Parameter(
            name, str(kind), POINTER, None if takes_any else context.types.held(kind.inner), []
        )
    held, parts = context.types.held(kind), []
    if kind.is_array:
        parts = [
            (n * kind.inner.size, _parameter(context, f"{name}[{n}]", kind.inner))
            for n in range(kind.length)
        ]
    elif kind.kind == T.RECORD:
        parts = [
            (f.field_offset, _parameter(context, f"{name}.{field_name(f)}", f.type))
            for f in kind.fields
        ]
    return Parameter(name, str(kind), held, None, parts)


def _function(context: Context, definition: Node) -> nodes.Function:
    context.require_whole(definition)
    _judge(context, definition)
    builder, frame, parameters = context.builder, Frame(definition), list[Value]()
    expressions, returned = Expressions(context, frame), definition.result_type
    with context.at(definition), builder.function_body() as body:
        if has_object(definition):
            parameters.append(Value(POINTER, "this"))
            if is_closure(owner := definition.parent.type):
                frame.closure, frame.captures = parameters[0], context.types.closure(owner).captures
            else:
                frame.this = parameters[0]
        if returned.kind == T.RECORD:
            parameters.append(frame_result := Value(POINTER, "result"))
            frame.result = frame_result
        for each in definition.arguments:
            with context.at(each):
                parameters.append(_receive(expressions, each))
        if definition.kind == K.CONSTRUCTOR:
            _initialize_fields(expressions, definition)
        if not (blocks := [child for child in definition.children if child.kind == K.BLOCK]):
            context.fail(f"`{definition.name}` has no body that is supported")
        Statements(expressions).lower(blocks[-1])
        values = []
        if returned.kind != T.VOID and definition.kind != K.CONSTRUCTOR:
            text = Text(f"`{definition.name}` reaches its end without returning a value")
            builder.check(FALSE, "assert", text)
            values = [] if frame.result else [Const.garbage(context.types.of(returned))]
        builder.exit(frame.label, values)
    return nodes.Function(definition.name, tuple(parameters), frame.locals, frame.label, body)


def _judge(context: Context, function: Node) -> None:
    """What is wrong with a function as a whole, though clang took it."""
    if is_in_prelude(function.place):
        return
    unit, (start, end) = context.unit_of(function), function.extent
    for message, (place, *_) in unit.unset_macros:
        if place.file == start.file and start.offset <= place.offset <= end.offset:
            if notes := missing_headers(unit):  # one of which may have been meant to define it
                raise KernelError(
                    "compile", message, unit.position(place), notes, "define it with -D"
                )
    marks = {*function.annotations, *function.first_declaration.annotations}
    if "simd" in marks:
        context.fail(f"vector (SIMD) code is not supported, and `{function.name}` is such")
    is_kernel = any(child.kind == K.GLOBAL for child in function.children)
    is_lambda = function.kind == K.METHOD and is_closure(function.parent.type)
    if not (
        is_kernel
        or is_lambda
        or marks & {"device", "threaded"}
        or function.has("CXXMethod_isDefaulted")
    ):
        mark = "__device__" if unit.is_cuda else "__aicore__"
        context.warn(
            f"`{function.name}` is a host function, which a kernel cannot call; add {mark}"
        )


def _receive(expressions: Expressions, parameter: Node) -> Value:
    context, frame, kind = expressions.context, expressions.frame, parameter.type
    if kind.is_reference or kind.kind == T.RECORD:
        value = Value(POINTER, parameter.name)
        frame.variables[parameter] = Lvalue(value, kind.inner if kind.is_reference else kind)
        return value
    if not is_in_prelude(parameter.place):
        context.types.held(kind)
    value = Value(context.types.of(kind), parameter.name)
    expressions.builder.store(home := context.local(frame, parameter.name, value.type), value)
    frame.variables[parameter] = Lvalue(home, kind)
    return value


def _initialize_fields(expressions: Expressions, constructor: Node) -> None:
    """In the order of the fields. Clang shows only the initialisers that were written."""
    objects, children = expressions.objects, constructor.children
    whole = Lvalue(expressions.this(), constructor.parent.type)
    pairs = [(name, value) for name, value in pairwise(children) if value.is_expression]
    written = {name.referenced: value for name, value in pairs if name.kind == K.FIELD_REF}
    for name, value in pairs:
        if name.kind != K.FIELD_REF and value.type.plain is whole.type.plain:  # it delegates
            objects.initialize(whole, value)
            return
    if not written.keys() <= set(whole.type.fields):
        expressions.fail("initialising a member of an anonymous union is not supported")
    for field in whole.type.fields:
        if field in written:
            objects.initialize(objects.part(whole, field), written[field])
        elif whole.type.declaration.kind != K.UNION or not written:
            objects.default_fields(whole, [field])
