"""The variables of one function: where each is stored, and which values are known at this point."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from histostory.frontends.python.arrays import LValue
from histostory.frontends.python.rules import TypeRules
from histostory.frontends.python.values import (
    ArrayView,
    CompileTimeValue,
    Expr,
    describe,
    have_same_type,
    map_operands,
    operands,
)
from histostory.ir.nodes import Allocation, Const, Declare, Operand, Value
from histostory.ir.opcodes import Space
from histostory.ir.probes import Form, InMemory, Items, ProbeBuilder
from histostory.ir.types import BOOL, INT32, Record, Scalar, Type, promote


class Scope:
    """Each variable has a *home*: the form of its value, with a local in place of each operand.

    While a variable's value is known, a read takes that value itself, so constants stay constants.
    """

    def __init__(self, rules: TypeRules, names: set[str], homes: dict[str, Expr]) -> None:
        self._rules = rules
        self._builder = rules.builder
        self.names = names
        self.homes = dict(homes)
        self.untyped: set[str] = set()  # the names that are read above their first assignment
        self._known: dict[str, Expr] = {}
        self._site_locals: dict[Hashable, Allocation] = {}  # those that are no variable's home

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def locals(self) -> list[Allocation]:
        homes = (each for home in self.homes.values() for each in operands(home))
        in_homes = [each for each in homes if isinstance(each, Allocation)]
        return [*in_homes, *self._site_locals.values()]

    def new_home(self, name: str, kind: Type) -> Allocation:
        return Allocation(name, Space.LOCAL, kind, self._builder.where)

    def local_for(self, site: Hashable, name: str, kind: Type) -> Allocation:
        """Declares a local. A site gets the same one each time, and it is undefined again."""
        local = self._site_locals.setdefault((site, kind), self.new_home(name, kind))
        self._builder.emit(Declare(self._builder.where, (), (local,)))
        return local

    @contextmanager
    def branch(self, changed: set[str]) -> Iterator[None]:
        """Encloses code that some threads skip.

        After it the `changed` names are no longer known.
        """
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
        """Reads a variable. A record gives an LValue, so its fields can be accessed one by one."""
        if name not in self.homes:
            # A later line may give it a type, and the function is then compiled again.
            self.untyped.add(name)
            return Const.of(INT32, 0)
        home = self.homes[name]
        if isinstance(home, Allocation) and isinstance(home.holds, Record):
            return LValue(home, home.holds)
        if name in self._known:
            return self._known[name]
        return map_operands(home, lambda local: self._builder.load(local, _local_type(local)))

    def probe(self) -> None:
        """Hands all the variables to the debugger."""
        probe = ProbeBuilder(self._builder)
        forms = {}
        for name, home in self.homes.items():
            forms[name] = self._probe_variable(probe, home, self._known.get(name))
        probe.emit(forms.items())

    def _probe_variable(self, probe: ProbeBuilder, home: Expr, known: Expr | None) -> Form | None:
        if isinstance(home, tuple):
            forms = [self._probe_variable(probe, each, None) for each in home]
            return Items([each for each in forms if each is not None])
        if isinstance(home, Allocation):
            return probe.load_local(home, home.holds)
        if not isinstance(home, ArrayView):
            return None
        if isinstance(known, ArrayView) and getattr(known.pointer, "space", None) is Space.LOCAL:
            return probe.load_local(known.pointer, _local_type(known.pointer))
        probe.add(*(probe.load(each, _local_type(each)) for each in (home.pointer, *home.shape)))
        return InMemory(home.element, len(home.shape))

    def declare(self, name: str, kind: Type) -> None:
        home = self.homes.setdefault(name, self.new_home(name, kind))
        if not isinstance(home, Allocation) or home.holds != kind:
            self._rules.fail(f"`{name}` is already {_describe(home)}", "use another name")

    def write(self, name: str, value: Expr) -> None:
        if name not in self.homes:
            home = map_operands(value, lambda each: self.new_home(name, _variable_type(each.type)))
            self.homes[name] = home
        home = self.homes[name]
        converted = self._convert_for_home(name, home, value)
        self._known[name] = converted
        for local, operand in zip(operands(home), operands(converted)):
            self._builder.store(local, operand)

    def _convert_for_home(self, name: str, home: Expr, value: Expr) -> Expr:
        if isinstance(home, Allocation):
            return self._convert_operand(name, home.holds, value)
        if isinstance(home, tuple) and isinstance(value, tuple) and len(home) == len(value):
            return tuple(self._convert_for_home(name, *pair) for pair in zip(home, value))
        if isinstance(home, ArrayView) and isinstance(value, ArrayView):
            if have_same_type(home, value):
                return value
        if isinstance(home, CompileTimeValue) and isinstance(value, CompileTimeValue):
            if home.thing is value.thing:
                return home
        summary = f"`{name}` is {_describe(home)} and cannot become {describe(value)}"
        self._rules.fail(summary, "use another name")

    def _convert_operand(self, name: str, target: Type, value: Expr) -> Operand:
        source = value.type if isinstance(value, Value | Const) else None
        remedy = ""
        if isinstance(source, Scalar) and isinstance(target, Scalar):
            if source.size == 8 and target.size < 8 and target.is_integer:
                self._rules.fail(
                    f"{describe(value)} does not fit `{name}`, which is {target}",
                    f"declare it as `{name}: asc.{source} = ...`, or cast with asc.{target}()",
                )
            if source.is_float:
                remedy = f"start it as a float (`{name} = 0.0`), or divide with //, or "
        return self._rules.implicit(value, target, f"`{name}`", remedy)


def _local_type(local: Operand) -> Type:
    assert isinstance(local, Allocation)
    return local.holds


def _describe(home: Expr) -> str:
    return describe(Value(home.holds) if isinstance(home, Allocation) else home)


def _variable_type(kind: Type) -> Type:
    """Returns the type of a variable with such a first value. A narrow integer gives int32."""
    return promote(kind) if isinstance(kind, Scalar) and kind is not BOOL else kind
