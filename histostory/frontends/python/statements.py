"""Lowers the statements of one function, with methods named as in `expressions`."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from histostory.errors import KernelError, Position
from histostory.frontends.python.arrays import LValue
from histostory.frontends.python.context import Context, NullAccess
from histostory.frontends.python.expressions import Expressions
from histostory.frontends.python.host import type_named
from histostory.frontends.python.messages import message
from histostory.frontends.python.scope import Scope
from histostory.frontends.python.source import Builtin, DeviceFunction, assigned_names
from histostory.frontends.python.syntax import unsupported
from histostory.frontends.python.values import (
    NOTHING,
    ArrayView,
    CompileTimeValue,
    Expr,
    describe,
    is_none,
    operands,
)
from histostory.ir import nodes
from histostory.ir.nodes import FULLY, TRUE, Const, Label, Operand, Value
from histostory.ir.opcodes import Op
from histostory.ir.probes import Stops
from histostory.ir.types import INT32, INTEGERS, Type


@dataclass
class _LoopLabels:
    """The labels that `break` and `continue` leave."""

    end: Label = field(default_factory=Label)
    next: Label = field(default_factory=Label)
    can_end: bool = False


class Statements:
    def __init__(
        self, context: Context, function: DeviceFunction, scope: Scope, result: Expr | None
    ) -> None:
        """`result` is the form of what the function returns, as far as that is known."""
        self._context = context
        self._function = function
        self._scope = scope
        self._builder = context.builder
        self._rules = context.rules
        self.expressions = Expressions(context, function, scope)
        self.label = Label()
        self._loops: list[_LoopLabels] = []
        self.reachable = True
        self.null_access: NullAccess | None = None  # the last that made code unreachable
        self.result = result
        self.widened = False  # whether a return changed the result's types

    def annotated(self, name: str, value: Expr) -> Type | None:
        """A signature's `int` tells an editor of any integer, so it leaves one's type alone."""
        annotation = self._context.reads.read(partial(self._function.annotated, name))
        is_integer = isinstance(value, Value | Const) and value.type in INTEGERS
        if isinstance(value, CompileTimeValue) or (annotation is int and is_integer):
            return None
        return type_named(annotation)

    def lower(self, statements: list[ast.stmt]) -> None:
        builder = self._builder
        outer = self._builder.where
        for node in statements:
            builder.where = self._function.position(node.lineno)
            if self._context.stops:
                self._probe_if_asked(node, self._context.stops, outer)
            method = getattr(self, f"_{type(node).__name__.lower()}", None)
            try:
                if method is None:
                    self._rules.fail(*unsupported(node))
                method(node)
            except NullAccess as access:
                builder.emit(access.fault)
                self.reachable = False
                self.null_access = access
                break
            except KernelError:
                if not self._scope.untyped:  # else the guessed type may be at fault
                    raise
            if isinstance(node, ast.If) and not self.reachable:
                break  # what follows a template's return may not suit these types
        builder.where = outer

    def _probe_if_asked(self, node: ast.stmt, stops: Stops, outer: Position) -> None:
        """`outer` is the line of the statement that holds it."""
        if self._builder.where == outer and not stops.at_every_entry:
            return
        last = node.lineno if hasattr(node, "body") else node.end_lineno or node.lineno
        lines = map(self._function.position, range(node.lineno, last + 1))
        if sum(map(stops.wants, lines)):
            self._scope.probe()

    def _leave(self, label: Label, values: list[Operand]) -> None:
        self._builder.exit(label, values)
        self.reachable = False

    def _pass(self, node: ast.Pass) -> None:
        pass

    def _expr(self, node: ast.Expr) -> None:
        self.expressions.calls.discarded = node.value
        value = self.expressions.lower(node.value)
        if isinstance(value, CompileTimeValue) and callable(value.thing):
            self._rules.fail(f"`{ast.unparse(node.value)}` is named but not called", "add ()")

    # Assignments

    def _assign(self, node: ast.Assign) -> None:
        value = self._named(node.targets[0], node.value)
        for target in node.targets:
            self._put(target, value)

    def _named(self, target: ast.expr, source: ast.expr) -> Expr:
        pairs = [(target, source)]
        if isinstance(target, ast.Tuple) and isinstance(source, ast.Tuple):
            pairs = list(zip(target.elts, source.elts))
        names = {call: name.id for name, call in pairs if isinstance(name, ast.Name)}
        self.expressions.calls.names.update(names)
        return self.expressions.lower(source)

    def _annassign(self, node: ast.AnnAssign) -> None:
        if not isinstance(node.target, ast.Name):
            self._rules.fail("only a plain variable can be annotated")
        value = self._named(node.target, node.value) if node.value else None
        if not isinstance(value, ArrayView):
            given = self.expressions.lower(node.annotation)
            self._scope.declare(node.target.id, self._rules.device_type(given, "an annotation"))
        if value is not None:
            self._put(node.target, value)

    def _augassign(self, node: ast.AugAssign) -> None:
        expressions = self.expressions
        target = node.target
        place = None if isinstance(target, ast.Name) else self._place(target)
        old = expressions.loaded(place or expressions.locate(target), target)
        value = expressions.binary(node.op, old, expressions.lower(node.value))
        if place:
            self._store(target, place, value)
        else:
            self._put(target, value)

    def _put(self, target: ast.expr, value: Expr) -> None:
        if value is NOTHING:
            self._rules.fail("the right side gives no value to assign")
        if isinstance(target, ast.Name):
            self._scope.write(target.id, value)
        elif isinstance(target, ast.Tuple):
            items = self.expressions.items(value, target)
            if items is None or len(items) != len(target.elts):
                self._rules.fail(
                    f"{describe(value)} cannot be unpacked into {len(target.elts)} names"
                )
            for pair in zip(target.elts, items):
                self._put(*pair)
        else:
            self._store(target, self._place(target), value)

    def _place(self, target: ast.expr) -> LValue:
        if isinstance(target, ast.Subscript):
            return self.expressions.place(target, "an assignment")
        found = self.expressions.locate(target) if isinstance(target, ast.Attribute) else None
        if not isinstance(found, LValue):
            self._rules.fail(f"`{ast.unparse(target)}` cannot be assigned to")
        return found

    def _store(self, target: ast.expr, place: LValue, value: Expr) -> None:
        converted = self.expressions.calls.converted(value, place.type, f"`{ast.unparse(target)}`")
        self._builder.store(self._context.arrays.checked(place, "write"), converted)

    # Control flow

    def _assert(self, node: ast.Assert) -> None:
        builder = self._builder
        test = self.expressions.condition(node.test)
        label = Label()
        with builder.nested(label) as passing:
            pass
        with builder.nested(label) as failing:
            text, values = message(
                self._rules, self.expressions.lower, [node.msg] if node.msg else []
            )
            builder.check(test, "assert", text, *values)
        builder.branch(label, test, passing, failing)
        self.reachable &= not isinstance(test, Const) or bool(test.value)

    def _return(self, node: ast.Return) -> None:
        value = self.expressions.lower(node.value) if node.value else NOTHING
        if is_none(value):
            value = NOTHING
        elif len(self._context.callers) == 1:
            self._rules.fail("a kernel cannot return a value", "store it in an array argument")
        elif (kind := self.annotated("return", value)) is not None:
            value = self._rules.implicit(value, kind, "the annotated result")
        before = value if self.result is None else self.result
        self.result = self._rules.either(before, value)
        self.widened |= any(
            a.type != b.type for a, b in zip(operands(before), operands(self.result))
        )
        self._leave(self.label, self._rules.converted_to(self.result, value))

    def _if(self, node: ast.If) -> None:
        test = self.expressions.condition(node.test)
        if isinstance(test, Const) and self.expressions.is_template(node.test):
            self.lower(node.body if test.value else node.orelse)
            return
        entered = self.reachable
        label = Label()
        bodies = []
        ends = False
        for arm in node.body, node.orelse:
            self.reachable = entered
            with self._builder.nested(label) as code, self._scope.branch(set()):
                self.lower(arm)
            bodies.append(code)
            ends |= self.reachable
        self._scope.forget(assigned_names(node))
        self.reachable = ends
        self._builder.branch(label, test, *bodies)

    def _break(self, node: ast.Break) -> None:
        self._loops[-1].can_end = True
        self._leave(self._loops[-1].end, [])

    def _continue(self, node: ast.Continue) -> None:
        self._leave(self._loops[-1].next, [])

    def _iteration(
        self, node: ast.For | ast.While, loop: _LoopLabels, start: Callable[[], None]
    ) -> None:
        if node.orelse:
            self._rules.fail("`else` on a loop is not supported in a kernel")
        changed = assigned_names(node)
        entered = self.reachable
        self._scope.forget(changed)
        self._loops.append(loop)
        try:
            with self._scope.branch(changed):
                start()
                loop.next = Label()
                with self._builder.nested(loop.next) as body:
                    self.lower(node.body)
                self._builder.block(loop.next, body)
        finally:
            self._loops.pop()
        self.reachable = entered

    def _while(self, node: ast.While) -> None:
        builder = self._builder
        loop = _LoopLabels()

        def test() -> None:
            if (holds := self.expressions.condition(node.test)) != TRUE:
                builder.exit_unless(holds, loop.end)
                loop.can_end = True

        with builder.nested() as body:
            self._iteration(node, loop, test)
            builder.repeat()
        builder.loop(loop.end, body)
        self.reachable &= loop.can_end

    def _for(self, node: ast.For) -> None:
        builder = self._builder
        loop = _LoopLabels()
        subject, unroll = self._without_unroll(node.iter)
        if isinstance(subject, ast.Call) and self._callee(subject) is range:
            start, stop, step = self._range(subject)
            counter = Value(start.type)
            with builder.nested() as body:
                builder.exit_unless(builder.compute(Op.WITHIN, counter, stop, step), loop.end)
                self._iteration(node, loop, partial(self._put, node.target, counter))
                builder.repeat([builder.compute(Op.ADVANCE, counter, stop, step)])
            builder.loop(loop.end, body, [counter], [start], unroll, counted=True)
            return
        if (
            items := self.expressions.items(value := self.expressions.lower(subject), node)
        ) is None:
            summary = f"a for loop takes range(...), a record or a tuple, not {describe(value)}"
            self._rules.fail(summary, "loop over range(len(a)) and index")
        with builder.nested(loop.end) as body:  # each item may have a type of its own
            for item in items:
                self._iteration(node, loop, partial(self._put, node.target, item))
        builder.block(loop.end, body)

    def _callee(self, call: ast.Call) -> object:
        """What is called, if only names lead to it."""
        root = call.func
        while isinstance(root, ast.Attribute):
            root = root.value
        is_outer = isinstance(root, ast.Name) and root.id not in self._scope
        found = self.expressions.locate(call.func) if is_outer else None
        return found.thing if isinstance(found, CompileTimeValue) else None

    def _without_unroll(self, subject: ast.expr) -> tuple[ast.expr, int | None]:
        callee = self._callee(subject) if isinstance(subject, ast.Call) else None
        if not isinstance(callee, Builtin) or callee.name != "asc.unroll":
            return subject, None
        assert isinstance(subject, ast.Call)
        given = self.expressions.calls.bind(callee.__signature__, subject, lambda arg: arg)
        factor = self.expressions.lower(given["factor"]) if "factor" in given else NOTHING
        if is_none(factor):
            return given["items"], FULLY
        if not isinstance(factor, Const) or factor.type not in INTEGERS or factor.value < 1:
            self._rules.fail("the factor of `asc.unroll` must be a constant from 1")
        return given["items"], int(factor.value)

    def _range(self, node: ast.Call) -> tuple[Operand, Operand, Operand]:
        """Start and stop in the common type; the step keeps its own, and so its sign."""
        rules = self._rules
        builder = self._builder
        if node.keywords or not 1 <= len(node.args) <= 3:
            rules.fail("`range` takes one to three arguments, without keywords")
        given = [self.expressions.lower(arg) for arg in node.args]
        if len(given) == 1:
            given.insert(0, Const.of(INT32, 0))
        if len(given) == 2:
            given.append(Const.of(INT32, 1))
        start, stop, step = (rules.integer(value, "a bound of `range`") for value in given)
        kind = rules.common(given, "`range`")
        moves = builder.compute(Op.NE, step, Const.of(step.type, 0))
        builder.check(moves, "arithmetic", nodes.Text("the step of a range is zero"))
        return rules.cast(start, kind), rules.cast(stop, kind), step
