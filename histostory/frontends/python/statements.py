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
from histostory.ir.nodes import TRUE, UNROLL_FULLY, Const, Label, Operand, Value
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
        self.null_access: NullAccess | None = None  # the last one that made code unreachable
        self.result = result
        self.widened = False  # whether a return changed the result's types

    def annotated_type(self, name: str, value: Expr) -> Type | None:
        """Returns the type to which an annotation converts a parameter or the result, if any.

        To an editor `int` means any integer, so it leaves an integer's type alone.
        """
        annotation = self._context.reads.read(partial(self._function.annotation_of, name))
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
                if not self._scope.untyped:  # or else a guessed type may be the cause
                    raise
            if isinstance(node, ast.If) and not self.reachable:
                break  # code after a return that the types chose may not compile for them
        builder.where = outer

    def _probe_if_asked(self, node: ast.stmt, stops: Stops, outer: Position) -> None:
        """`outer` is the line of the statement that contains this one."""
        if self._builder.where == outer and not stops.at_every_entry:
            return
        last = node.end_lineno or node.lineno
        if hasattr(node, "body"):  # the statements inside get probes of their own
            last = node.lineno
        lines = map(self._function.position, range(node.lineno, last + 1))
        are_wanted = [stops.wants(line) for line in lines]  # it must be asked about every line
        if any(are_wanted):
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
        value = self._lower_assigned(node.targets[0], node.value)
        for target in node.targets:
            self._assign_to(target, value)

    def _lower_assigned(self, target: ast.expr, source: ast.expr) -> Expr:
        """Lowers an assignment's right side. An array that it declares gets the target's name."""
        pairs = [(target, source)]
        if isinstance(target, ast.Tuple) and isinstance(source, ast.Tuple):
            pairs = list(zip(target.elts, source.elts))
        names = {call: name.id for name, call in pairs if isinstance(name, ast.Name)}
        self.expressions.calls.names.update(names)
        return self.expressions.lower(source)

    def _annassign(self, node: ast.AnnAssign) -> None:
        if not isinstance(node.target, ast.Name):
            self._rules.fail("only a plain variable can be annotated")
        value = self._lower_assigned(node.target, node.value) if node.value else None
        if not isinstance(value, ArrayView):
            given = self.expressions.lower(node.annotation)
            self._scope.declare(node.target.id, self._rules.device_type(given, "an annotation"))
        if value is not None:
            self._assign_to(node.target, value)

    def _augassign(self, node: ast.AugAssign) -> None:
        expressions = self.expressions
        target = node.target
        place = None if isinstance(target, ast.Name) else self._place(target)
        old = expressions.load(place or expressions.locate(target), target)
        value = expressions.binary(node.op, old, expressions.lower(node.value))
        if place:
            self._store(target, place, value)
        else:
            self._assign_to(target, value)

    def _assign_to(self, target: ast.expr, value: Expr) -> None:
        if value is NOTHING:
            self._rules.fail("the right side gives no value to assign")
        if isinstance(target, ast.Name):
            self._scope.write(target.id, value)
        elif isinstance(target, ast.Tuple):
            items = self.expressions.unpack(value, target)
            if items is None or len(items) != len(target.elts):
                self._rules.fail(
                    f"{describe(value)} cannot be unpacked into {len(target.elts)} names"
                )
            for pair in zip(target.elts, items):
                self._assign_to(*pair)
        else:
            self._store(target, self._place(target), value)

    def _place(self, target: ast.expr) -> LValue:
        if isinstance(target, ast.Subscript):
            return self.expressions.place(target, "an assignment")
        located = self.expressions.locate(target) if isinstance(target, ast.Attribute) else None
        if not isinstance(located, LValue):
            self._rules.fail(f"`{ast.unparse(target)}` cannot be assigned to")
        return located

    def _store(self, target: ast.expr, place: LValue, value: Expr) -> None:
        holder = f"`{ast.unparse(target)}`"
        converted = self.expressions.calls.convert_for_store(value, place.type, holder)
        self._builder.store(self._context.arrays.checked_pointer(place, "write"), converted)

    # Control flow

    def _assert(self, node: ast.Assert) -> None:
        builder = self._builder
        test = self.expressions.condition(node.test)
        label = Label()
        with builder.nested(label) as passing:
            pass
        with builder.nested(label) as failing:
            parts = [node.msg] if node.msg else []
            text, values = message(self._rules, self.expressions.lower, parts)
            builder.check(test, "assert", text, *values)
        builder.branch(label, test, passing, failing)
        if isinstance(test, Const) and not test.value:
            self.reachable = False

    def _return(self, node: ast.Return) -> None:
        value = self.expressions.lower(node.value) if node.value else NOTHING
        if is_none(value):
            value = NOTHING
        elif len(self._context.callers) == 1:
            self._rules.fail("a kernel cannot return a value", "store it in an array argument")
        elif kind := self.annotated_type("return", value):
            value = self._rules.implicit(value, kind, "the annotated result")
        before = value if self.result is None else self.result
        self.result = self._rules.unify(before, value)
        if any(a.type != b.type for a, b in zip(operands(before), operands(self.result))):
            self.widened = True
        self._leave(self.label, self._rules.convert_to_form(self.result, value))

    def _if(self, node: ast.If) -> None:
        test = self.expressions.condition(node.test)
        if isinstance(test, Const) and self.expressions.is_compile_time_test(node.test):
            self.lower(node.body if test.value else node.orelse)
            return
        was_reachable = self.reachable
        label = Label()
        bodies = []
        falls_through = False
        for arm in node.body, node.orelse:
            self.reachable = was_reachable
            with self._builder.nested(label) as code, self._scope.branch(set()):
                self.lower(arm)
            bodies.append(code)
            falls_through |= self.reachable
        self._scope.forget(assigned_names(node))
        self.reachable = falls_through
        self._builder.branch(label, test, *bodies)

    def _break(self, node: ast.Break) -> None:
        self._loops[-1].can_end = True
        self._leave(self._loops[-1].end, [])

    def _continue(self, node: ast.Continue) -> None:
        self._leave(self._loops[-1].next, [])

    def _iteration(
        self, node: ast.For | ast.While, loop: _LoopLabels, start: Callable[[], None]
    ) -> None:
        """Lowers a loop's body once, after `start` has tested the condition or set the variable."""
        if node.orelse:
            self._rules.fail("`else` on a loop is not supported in a kernel")
        changed = assigned_names(node)
        was_reachable = self.reachable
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
        self.reachable = was_reachable

    def _while(self, node: ast.While) -> None:
        builder = self._builder
        loop = _LoopLabels()

        def test() -> None:
            holds = self.expressions.condition(node.test)
            if holds != TRUE:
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
        subject, unroll = self._split_unroll(node.iter)
        if isinstance(subject, ast.Call) and self._callee(subject) is range:
            start, stop, step = self._range(subject)
            counter = Value(start.type)
            with builder.nested() as body:
                builder.exit_unless(builder.compute(Op.WITHIN, counter, stop, step), loop.end)
                self._iteration(node, loop, partial(self._assign_to, node.target, counter))
                builder.repeat([builder.compute(Op.ADVANCE, counter, stop, step)])
            builder.loop(loop.end, body, [counter], [start], unroll, counted=True)
            return
        value = self.expressions.lower(subject)
        items = self.expressions.unpack(value, node)
        if items is None:
            summary = f"a for loop takes range(...), a record or a tuple, not {describe(value)}"
            self._rules.fail(summary, "loop over range(len(a)) and index")
        with builder.nested(loop.end) as body:  # each item may have a type of its own
            for item in items:
                self._iteration(node, loop, partial(self._assign_to, node.target, item))
        builder.block(loop.end, body)

    def _callee(self, call: ast.Call) -> object:
        """Returns the host object that is called, if the callee is an outer or dotted name."""
        root = call.func
        while isinstance(root, ast.Attribute):
            root = root.value
        is_outer = isinstance(root, ast.Name) and root.id not in self._scope
        located = self.expressions.locate(call.func) if is_outer else None
        return located.thing if isinstance(located, CompileTimeValue) else None

    def _split_unroll(self, subject: ast.expr) -> tuple[ast.expr, int | None]:
        """Splits `asc.unroll(items, factor)` into its parts. Any other subject has no factor."""
        callee = self._callee(subject) if isinstance(subject, ast.Call) else None
        if not isinstance(callee, Builtin) or callee.name != "asc.unroll":
            return subject, None
        assert isinstance(subject, ast.Call)
        given = self.expressions.calls.bind(callee.__signature__, subject, lambda arg: arg)
        factor = self.expressions.lower(given["factor"]) if "factor" in given else NOTHING
        if is_none(factor):
            return given["items"], UNROLL_FULLY
        if not isinstance(factor, Const) or factor.type not in INTEGERS or factor.value < 1:
            self._rules.fail("the factor of `asc.unroll` must be a constant from 1")
        return given["items"], int(factor.value)

    def _range(self, node: ast.Call) -> tuple[Operand, Operand, Operand]:
        """Returns start and stop in the common type. The step keeps its type, and so its sign."""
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
        kind = rules.common_type(given, "`range`")
        moves = builder.compute(Op.NE, step, Const.of(step.type, 0))
        builder.check(moves, "arithmetic", nodes.Text("the step of a range is zero"))
        return rules.cast(start, kind), rules.cast(stop, kind), step
