"""Lowers statements and whole functions, with methods named as in `expressions`."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from histostory.compiler import ir
from histostory.compiler.builder import Builder
from histostory.compiler.calls import Calls
from histostory.compiler.ir import Const, Reg
from histostory.compiler.scope import Scope
from histostory.compiler.source import Function, assigned_names
from histostory.compiler.types import (
    INT32,
    ArrayType,
    Element,
    Record,
    arithmetic,
    element_type,
    same,
)
from histostory.compiler.values import NOTHING, Static, Value, constant, describe
from histostory.errors import KernelError

_UNROLLED_INSTRUCTIONS = 300


@dataclass
class _Loop:
    """The labels that `break` and `continue` leave."""

    end: object = field(default_factory=object)
    next: object = field(default_factory=object)
    can_end: bool = False


class Statements(Calls):
    """One function, lowered at one call."""

    def __init__(self, builder: Builder, function: Function, callers: tuple[Function, ...]) -> None:
        super().__init__(builder, function)
        self.callers = callers
        self.naming = {}
        self.label = object()
        self.loops: list[_Loop] = []
        self.reachable = True
        self.result: Value | None = None  # the variables in which several returns meet
        self.widened = False  # whether a return changed their types
        returns = [node for node in ast.walk(function.tree) if isinstance(node, ast.Return)]
        self.only_return = returns[0] if returns == function.tree.body[-1:] else None

    def inline(self, function: Function, arguments: dict[str, Value]) -> Value:
        callers = (*self.callers, self.function)
        if function in callers:
            self.fail(f"recursion is not supported: `{function.name}` calls itself")
        return Statements(self.builder, function, callers).lower_function(arguments)

    def lower_function(self, arguments: dict[str, Value]) -> Value:
        """Emit the body. It is lowered again when a later line settles a type used earlier."""
        tree, builder = self.function.tree, self.builder
        homes: dict[str, Value] = {}
        while True:
            self.reachable, self.widened = True, False
            with builder.nested() as code:
                self.scope = Scope(builder, assigned_names(*tree.body) | set(arguments), homes)
                for name, value in arguments.items():
                    if (kind := self._annotated(name, value)) is not None:
                        self.scope.declare(name, kind)
                    self.scope.write(name, value)
                self._statements(tree.body)
            untyped = self.scope.untyped
            typed = {name: self.scope.homes[name] for name in untyped & self.scope.homes.keys()}
            # What no line gives a type is never assigned, which is a fault only if it is read.
            homes |= typed or {name: Reg(INT32, variable=True) for name in untyped}
            if not self.scope.untyped and not self.widened:
                break
        if self.reachable and self.result not in (None, NOTHING):
            summary = f"`{self.function.name}` can reach its end without returning a value"
            raise KernelError("compile", summary, self.function.where)
        self._region(code, self.label)
        return NOTHING if self.result is None else self.result

    def _annotated(self, name: str, value: Value) -> Element | None:
        """A signature's `int` tells an editor of any integer, so it leaves one's type alone."""
        annotation = self.function.annotated(name)
        if isinstance(value, Static) or (annotation is int and _is_integer(value)):
            return None
        return element_type(annotation)

    def _region(self, code: list[ir.Instr], label: object) -> None:
        body = tuple(code)
        if any(isinstance(instr, ir.Exit) and instr.label is label for instr in ir.walk(body)):
            self.builder.emit(ir.Block(self.builder.where, None, (), body, label))
        else:
            self.builder.code += body

    def _statements(self, nodes: list[ast.stmt]) -> None:
        for node in nodes:
            try:
                self.lower(node)
            except KernelError:
                if not self.scope.untyped:  # else the guessed type may be at fault
                    raise
            if isinstance(node, ast.If) and not self.reachable:
                break  # what follows a template's return may not suit these types

    def _leave(self, label: object) -> None:
        self.builder.emit(ir.Exit(self.builder.where, None, (), label))
        self.reachable = False

    def _pass(self, node: ast.Pass) -> None:
        pass

    def _expr(self, node: ast.Expr) -> None:
        self.discarded = node.value
        value = self.lower(node.value)
        if isinstance(value, Static) and callable(value.thing):
            self.fail(f"`{ast.unparse(node.value)}` is named but not called", "add ()")

    def _assign(self, node: ast.Assign) -> None:
        value = self._named(node.targets[0], node.value)
        if isinstance(value, tuple) or len(node.targets) > 1:
            value = self.builder.frozen(value)
        for target in node.targets:
            self._put(target, value)

    def _named(self, target: ast.expr, source: ast.expr) -> Value:
        pairs = [(target, source)]
        if isinstance(target, ast.Tuple) and isinstance(source, ast.Tuple):
            pairs = list(zip(target.elts, source.elts))
        self.naming.update({call: name.id for name, call in pairs if isinstance(name, ast.Name)})
        return self.lower(source)

    def _annassign(self, node: ast.AnnAssign) -> None:
        if not isinstance(node.target, ast.Name):
            self.fail("only a plain variable can be annotated")
        value = self._named(node.target, node.value) if node.value else None
        if not (isinstance(value, Reg) and isinstance(value.type, ArrayType)):
            given = self.lower(node.annotation)
            self.scope.declare(node.target.id, self.device_type(given, "an annotation"))
        if value is not None:
            self._put(node.target, value)

    def _augassign(self, node: ast.AugAssign) -> None:
        if isinstance(node.target, ast.Subscript):
            place = self.element(node.target, "an assignment")
            value = self.binary(node.op, self.load(place), self.lower(node.value))
            self._store(node.target, place, value)
        else:
            old = self.lower(node.target)
            self._put(node.target, self.binary(node.op, old, self.lower(node.value)))

    def _put(self, target: ast.expr, value: Value) -> None:
        if value is NOTHING:
            self.fail("the right side gives no value to assign")
        if isinstance(target, ast.Name):
            self.scope.write(target.id, value)
        elif isinstance(target, ast.Subscript):
            self._store(target, self.element(target, "an assignment"), value)
        elif isinstance(target, ast.Tuple):
            items = self._items(value)
            if items is None or len(items) != len(target.elts):
                self.fail(f"{describe(value)} cannot be unpacked into {len(target.elts)} names")
            for pair in zip(target.elts, items):
                self._put(*pair)
        else:
            remedy = "build and store the whole record" * isinstance(target, ast.Attribute)
            self.fail(f"`{ast.unparse(target)}` cannot be assigned to", remedy)

    def _items(self, value: Value) -> tuple[Value, ...] | None:
        if isinstance(value, Reg) and isinstance(value.type, Record):
            return self.fields(value)
        return value if isinstance(value, tuple) else None

    def _store(self, target: ast.expr, place: tuple[ir.Operand, ...], value: Value) -> None:
        array = ir.array_type(place[0])
        converted = self.builder.implicit(value, array.element, f"`{ast.unparse(target)}`")
        self.builder.emit(ir.Store(self.builder.where, None, (*place, converted)))

    def _assert(self, node: ast.Assert) -> None:
        builder, test = self.builder, self.condition(node.test)
        with builder.nested() as code:
            text, operands = self.text([node.msg] if node.msg else [])
            builder.emit(ir.Check(builder.where, None, (test, *operands), "assert", text))
        builder.emit(ir.If(builder.where, None, (test,), (), tuple(code)))
        self.reachable &= not isinstance(test, Const) or bool(test.value)

    def _return(self, node: ast.Return) -> None:
        value = self.lower(node.value) if node.value else NOTHING
        if isinstance(value, Static) and value.thing is None:
            value = NOTHING
        elif not self.callers:
            self.fail("a kernel cannot return a value", "store it in an array argument")
        elif (kind := self._annotated("return", value)) is not None:
            value = self.builder.implicit(value, kind, "the annotated result")
        if node is self.only_return:
            self.result, self.reachable = value, False
            return
        met = self.meeting(value if self.result is None else self.result, value)
        if self.result is None or not _alike(met, self.result):
            self.widened |= self.result is not None
            self.result = met
        self.deliver(self.result, value)
        self._leave(self.label)

    def _if(self, node: ast.If) -> None:
        test = self.condition(node.test)
        if isinstance(test, Const) and self.is_template(node.test):
            self._statements(node.body if test.value else node.orelse)
            return
        entered, bodies, assigned = self.reachable, [], []
        for arm in node.body, node.orelse:
            self.reachable = entered
            with self.builder.nested() as code, self.scope.branch(assigned_names(*arm)):
                self._statements(arm)
                if self.reachable:
                    assigned.append(self.scope.assigned)
            bodies.append(tuple(code))
        self.reachable = bool(assigned)
        self.scope.assigned |= set.intersection(*assigned) if assigned else set()
        self.builder.emit(ir.If(self.builder.where, None, (test,), *bodies))

    def _break(self, node: ast.Break) -> None:
        self.loops[-1].can_end = True
        self._leave(self.loops[-1].end)

    def _continue(self, node: ast.Continue) -> None:
        self._leave(self.loops[-1].next)

    def _loop_pass(
        self, node: ast.For | ast.While, loop: _Loop, start: Callable[[], None]
    ) -> ir.Body:
        if node.orelse:
            self.fail("`else` on a loop is not supported in a kernel")
        changed, entered = assigned_names(node), self.reachable
        self.scope.forget(changed)
        self.loops.append(loop)
        try:
            with self.builder.nested() as code, self.scope.branch(changed):
                start()
                with self.builder.nested() as rest:
                    self._statements(node.body)
                self._region(rest, loop.next)
        finally:
            self.loops.pop()
        self.reachable = entered
        return tuple(code)

    def _while(self, node: ast.While) -> None:
        loop, where = _Loop(), self.builder.where

        def test() -> None:
            holds = self.condition(node.test)
            if not (isinstance(holds, Const) and holds.value):
                leave = ir.Exit(where, None, (), loop.end)
                self.builder.emit(ir.If(where, None, (holds,), (), (leave,)))
                loop.can_end = True

        self.builder.emit(ir.While(where, None, (), self._loop_pass(node, loop, test), loop.end))
        self.reachable &= loop.can_end

    def _for(self, node: ast.For) -> None:
        loop, builder, subject = _Loop(), self.builder, node.iter
        if isinstance(subject, ast.Call) and self._is_range(subject.func):
            bounds = self._range(subject)
            counter = Reg(bounds[0].type)
            body = self._loop_pass(node, loop, partial(self._put, node.target, counter))
            if (items := _unrolled(bounds, body)) is None:
                builder.emit(ir.For(builder.where, counter, bounds, body, loop.end))
                return
        elif (items := self._items(value := builder.frozen(self.lower(subject)))) is None:
            summary = f"a for loop takes range(...), a record or a tuple, not {describe(value)}"
            self.fail(summary, "loop over range(len(a)) and index")
        code: list[ir.Instr] = []
        for item in items:
            code += self._loop_pass(node, loop, partial(self._put, node.target, item))
        self._region(code, loop.end)

    def _is_range(self, node: ast.expr) -> bool:
        is_outer = isinstance(node, ast.Name) and node.id not in self.scope
        return is_outer and self.surroundings.get(ast.unparse(node)) is range

    def _range(self, node: ast.Call) -> tuple[ir.Operand, ...]:
        """Start and stop in the common type; the step keeps its own, and so its sign."""
        if node.keywords or not 1 <= len(node.args) <= 3:
            self.fail("`range` takes one to three arguments, without keywords")
        builder = self.builder
        given = [self.lower(arg) for arg in node.args]
        if len(given) == 1:
            given.insert(0, self.from_host(0, "start"))
        if len(given) == 2:
            given.append(self.from_host(1, "step"))
        start, stop, step = (builder.integer(value, "a bound of `range`") for value in given)
        kind = arithmetic(*(builder.kind(value, "`range`") for value in given))
        return builder.cast(start, kind), builder.cast(stop, kind), step


def _unrolled(bounds: tuple[ir.Operand, ...], body: ir.Body) -> tuple[Value, ...] | None:
    """The counter's values, if the loop is so small and constant that a compiler unrolls it."""
    code, known = list(ir.walk(body)), [int(b.value) for b in bounds if isinstance(b, Const)]
    if len(known) < len(bounds) or not known[2] or any(isinstance(i, ir.Loop) for i in code):
        return None
    work = 1 + sum(not ir.is_move(instr) for instr in code)
    counts, kind = range(*known), bounds[0].type
    if not counts or counts[_UNROLLED_INSTRUCTIONS // work :] or not isinstance(kind, np.dtype):
        return None
    return tuple(constant(kind.type(count)) for count in counts)


def _is_integer(value: Value) -> bool:
    kind = value.type if isinstance(value, Reg | Const) else None
    return isinstance(kind, np.dtype) and kind.kind in "iu"


def _alike(a: Value, b: Value) -> bool:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return all(_alike(*pair) for pair in zip(a, b))
    return not (isinstance(a, Reg) and isinstance(b, Reg)) or same(a.type, b.type)
