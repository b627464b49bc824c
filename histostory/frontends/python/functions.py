"""Lowers whole functions. A device function is a template: each call gets its own version."""

from collections.abc import Mapping
from typing import NamedTuple

from histostory.errors import KernelError
from histostory.frontends.python.context import Context
from histostory.frontends.python.host import Reads
from histostory.frontends.python.scope import Scope
from histostory.frontends.python.source import DeviceFunction, assigned_names
from histostory.frontends.python.statements import Statements
from histostory.frontends.python.values import (
    NOTHING,
    ArrayView,
    CompileTimeValue,
    Expr,
    map_operands,
    operands,
)
from histostory.ir import nodes
from histostory.ir.nodes import Const, Operand, Special, Value
from histostory.ir.probes import Stops
from histostory.ir.types import INT32, INT64, POINTER, Type


class ArrayType(NamedTuple):
    element: Type
    ndim: int


def lower_kernel(
    function: DeviceFunction,
    types: Mapping[str, Type | ArrayType | CompileTimeValue],
    stops: Stops | None = None,
) -> tuple[nodes.Program, Reads]:
    """Returns the unoptimised program, and what compiling it has read from the host.

    An array `a` becomes a pointer `a`, and the specials `a.shape[0]` and so on.
    """
    context = Context(function, _call)
    context.stops = stops
    parameters = []
    arguments: dict[str, Expr] = {}
    for name, kind in types.items():
        if isinstance(kind, CompileTimeValue):
            arguments[name] = kind
        elif isinstance(kind, ArrayType):
            parameters.append(Value(POINTER, name))
            shape = tuple(Special(INT64, f"{name}.shape[{axis}]") for axis in range(kind.ndim))
            arguments[name] = ArrayView(kind.element, parameters[-1], shape)
        else:
            parameters.append(Value(kind, name))
            arguments[name] = parameters[-1]
    _call(context, function, arguments)
    program = nodes.Program(function.name, function.where, tuple(parameters), context.builder.code)
    return program, context.reads


def _call(context: Context, function: DeviceFunction, arguments: dict[str, Expr]) -> Expr:
    """Lowers a call. Constant operands are built into the function, and the others are passed."""
    if function in context.callers:
        context.rules.fail(f"recursion is not supported: `{function.name}` calls itself")
    passed: dict[Value, Operand] = {}

    def parameter(operand: Operand) -> Operand:
        if isinstance(operand, Const):
            return operand
        new = Value(operand.type)
        passed[new] = operand
        return new

    inner = {name: map_operands(value, parameter) for name, value in arguments.items()}
    context.callers.append(function)
    try:
        lowered, result = _lower(context, function, inner, tuple(passed))
    finally:
        context.callers.pop()
    builder = context.builder
    results = tuple(Value(each.type) for each in operands(result))
    builder.emit(nodes.Call(builder.where, results, tuple(passed.values()), lowered))
    remaining = iter(results)

    def outcome(wanted: Operand) -> Operand:
        given = next(remaining)
        return wanted if isinstance(wanted, Const) else given

    return map_operands(result, outcome)


def _lower(
    context: Context,
    function: DeviceFunction,
    arguments: dict[str, Expr],
    parameters: tuple[Value, ...],
) -> tuple[nodes.Function, Expr]:
    """Returns the function, and the form of its result.

    A variable may be read above its first assignment, and a later `return` may widen the result. So
    the body is lowered again until no type changes.
    """
    builder = context.builder
    tree = function.tree
    homes: dict[str, Expr] = {}
    result: Expr | None = None
    while True:
        scope = Scope(context.rules, assigned_names(*tree.body) | set(arguments), homes)
        statements = Statements(context, function, scope, result)
        with builder.function_body() as body:
            for name, value in arguments.items():
                kind = statements.annotated_type(name, value)
                if kind is not None:
                    scope.declare(name, kind)
                scope.write(name, value)
            statements.lower(tree.body)
            result = statements.result
            # With a result, a thread gets here only past a check that is sure to fail.
            builder.exit(statements.label, [Const.garbage(o.type) for o in operands(result or ())])
        typed = {name: scope.homes[name] for name in scope.untyped & scope.homes.keys()}
        # If no name gained a type, the rest are never assigned. That is a fault only when read.
        homes |= typed or {name: scope.new_home(name, INT32) for name in scope.untyped}
        if scope.untyped:
            result = None  # it may rest on a guess
        elif not statements.widened:
            break
    if statements.reachable and result is not None and result is not NOTHING:
        summary = f"`{function.name}` can reach its end without returning a value"
        raise KernelError("compile", summary, function.where)
    is_kernel = len(context.callers) == 1
    never_returns = result is None and not statements.reachable
    if not is_kernel and never_returns and statements.null_access:
        raise statements.null_access
    lowered = nodes.Function(function.name, parameters, scope.locals(), statements.label, body)
    return lowered, NOTHING if result is None else result
