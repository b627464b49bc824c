"""The variables of one function: where each is kept, and what is known of it at this point."""

from collections.abc import Iterator
from contextlib import contextmanager

from histostory.frontends.python.arrays import LValue
from histostory.frontends.python.rules import TypeRules
from histostory.frontends.python.values import (
    ArrayView,
    CompileTimeValue,
    Expr,
    are_alike,
    describe,
    mapped,
    operands,
)
from histostory.ir.nodes import Allocation, Const, Operand, Value
from histostory.ir.opcodes import Space
from histostory.ir.probes import Form, InMemory, Items, ProbeBuilder
from histostory.ir.types import BOOL, INT32, Record, Scalar, Type, promote


class Scope:
    """A variable's home has the form of its value, with a local in place of each operand.

    While a variable's value is certain, reads take that value itself, so constants stay constants.
    """

    def __init__(self, rules: TypeRules, names: set[str], homes: dict[str, Expr]) -> None:
        self._rules = rules
        self._builder = rules.builder
        self.names = names
        self.homes = dict(homes)
        self.untyped: set[str] = set()  # read above their first assignment
        self._known: dict[str, Expr] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def locals(self) -> list[Allocation]:
        homes = (each for home in self.homes.values() for each in operands(home))
        return [each for each in homes if isinstance(each, Allocation)]

    def new_home(self, name: str, kind: Type) -> Allocation:
        return Allocation(name, Space.LOCAL, kind, self._builder.where)

    @contextmanager
    def branch(self, changed: set[str]) -> Iterator[None]:
        """Code that some threads skip and that assigns the `changed` names."""
        known = dict(self._known)
        try:
            yield
        finally:
            self._known = known
            self.forget(changed)

    def forget(self, names: set[str]) -> None:
        for name in names:
            self._known.pop(name, None)

    def read(self, name: str) -> Expr | LValue:
        """A record is a place, so that its fields can be read and assigned one by one."""
        if name not in self.homes:
            # A later line may give it a type, and the function is then compiled again.
            self.untyped.add(name)
            return Const.of(INT32, 0)
        home = self.homes[name]
        if isinstance(home, Allocation) and isinstance(home.holds, Record):
            return LValue(home, home.holds)
        if name in self._known:
            return self._known[name]
        return mapped(home, lambda local: self._builder.load(local, _held(local)))

    def probe(self) -> None:
        """Hands all the variables to the debugger."""
        probe = ProbeBuilder(self._builder)
        probe.emit(
            [(n, self._shown(probe, home, self._known.get(n))) for n, home in self.homes.items()]
        )

    def _shown(self, probe: ProbeBuilder, home: Expr, known: Expr | None) -> Form | None:
        if isinstance(home, tuple):
            forms = [self._shown(probe, each, None) for each in home]
            return Items([each for each in forms if each is not None])
        if isinstance(home, Allocation):
            return probe.stored(home, home.holds)
        if not isinstance(home, ArrayView):
            return None
        if isinstance(known, ArrayView) and getattr(known.pointer, "space", None) is Space.LOCAL:
            return probe.stored(known.pointer, _held(known.pointer))
        probe.add(*(probe.load(each, _held(each)) for each in (home.pointer, *home.shape)))
        return InMemory(home.element, len(home.shape))

    def declare(self, name: str, kind: Type) -> None:
        home = self.homes.setdefault(name, self.new_home(name, kind))
        if not isinstance(home, Allocation) or home.holds != kind:
            self._rules.fail(f"`{name}` is already {_describe(home)}", "use another name")

    def write(self, name: str, value: Expr) -> None:
        if name not in self.homes:
            self.homes[name] = mapped(value, lambda each: self.new_home(name, _widened(each.type)))
        self._known[name] = held = self._converted(name, self.homes[name], value)
        for local, operand in zip(operands(self.homes[name]), operands(held)):
            self._builder.store(local, operand)

    def _converted(self, name: str, home: Expr, value: Expr) -> Expr:
        if isinstance(home, Allocation):
            return self._number(name, home.holds, value)
        if isinstance(home, tuple) and isinstance(value, tuple) and len(home) == len(value):
            return tuple(self._converted(name, *pair) for pair in zip(home, value))
        if isinstance(home, ArrayView) and isinstance(value, ArrayView) and are_alike(home, value):
            return value
        if (
            isinstance(home, CompileTimeValue)
            and isinstance(value, CompileTimeValue)
            and home.thing is value.thing
        ):
            return home
        summary = f"`{name}` is {_describe(home)} and cannot become {describe(value)}"
        self._rules.fail(summary, "use another name")

    def _number(self, name: str, target: Type, value: Expr) -> Operand:
        source = value.type if isinstance(value, Value | Const) else None
        remedy = ""
        if isinstance(source, Scalar) and isinstance(target, Scalar):
            if source.size == 8 > target.size and target.is_integer:
                self._rules.fail(
                    f"{describe(value)} does not fit `{name}`, which is {target}",
                    f"declare it as `{name}: asc.{source} = ...`, or cast with asc.{target}()",
                )
            if source.is_float:
                remedy = f"start it as a float (`{name} = 0.0`), or divide with //, or "
        return self._rules.implicit(value, target, f"`{name}`", remedy)


def _held(local: Operand) -> Type:
    assert isinstance(local, Allocation)
    return local.holds


def _describe(home: Expr) -> str:
    return describe(Value(home.holds) if isinstance(home, Allocation) else home)


def _widened(kind: Type) -> Type:
    """A variable for a narrow integer is an int32."""
    return promote(kind) if isinstance(kind, Scalar) and kind is not BOOL else kind
