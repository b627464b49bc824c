"""The variables of one function: their types, and what is known of them at this point."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from histostory.compiler import ir
from histostory.compiler.builder import Builder
from histostory.compiler.ir import Const, Reg
from histostory.compiler.types import BOOL, ArrayType, Element, is_float, promote
from histostory.compiler.values import Static, Value, constant, describe

TRUE, FALSE = constant(np.True_), constant(np.False_)


def home_for(value: Value) -> Value:
    """Variables that can hold values like this one. Narrow integers widen to int32."""
    if isinstance(value, tuple):
        return tuple(map(home_for, value))
    if isinstance(value, Static):
        return value
    kind = value.type
    if isinstance(kind, np.dtype) and kind != BOOL:
        kind = promote(kind)
    return Reg(kind, variable=True)


class Scope:
    """Each name has a home register and a flag that says whether the thread has assigned it.

    Reads take the assigned value itself while it is certain, so most homes and flags go unused,
    and `optimize` removes them.
    """

    def __init__(self, builder: Builder, names: set[str], homes: dict[str, Value]) -> None:
        self.builder = builder
        self.homes = dict(homes)
        self.flags = {name: Reg(BOOL, variable=True) for name in sorted(names)}
        self.untyped: set[str] = set()  # read above their first assignment
        self.assigned: set[str] = set()
        self._known: dict[str, Value] = {}
        for flag in self.flags.values():
            builder.move(flag, FALSE)

    def __contains__(self, name: str) -> bool:
        return name in self.flags

    @contextmanager
    def branch(self, changed: set[str]) -> Iterator[None]:
        """Code that some threads skip and that assigns the `changed` names."""
        known, assigned = dict(self._known), set(self.assigned)
        try:
            yield
        finally:
            self._known, self.assigned = known, assigned
            self.forget(changed)

    def forget(self, names: set[str]) -> None:
        for name in names:
            self._known.pop(name, None)

    def read(self, name: str) -> Value:
        if name in self._known:
            return self._known[name]
        where = self.builder.where
        if name not in self.homes:
            # A later line may give it a type, and the function is then compiled again.
            self.untyped.add(name)
            return constant(np.int32(0))
        if name not in self.assigned:
            self.builder.emit(ir.Check(where, None, (self.flags[name],), "uninitialized", (name,)))
        return self.homes[name]

    def declare(self, name: str, kind: Element | ArrayType) -> None:
        home = self.homes.setdefault(name, Reg(kind, variable=True))
        if not isinstance(home, Reg) or str(home.type) != str(kind):
            self.builder.fail(f"`{name}` is already {describe(home)}", "use another name")

    def write(self, name: str, value: Value) -> None:
        home = self.homes.setdefault(name, home_for(value))
        self._known[name] = self._put(name, home, value)
        self.builder.move(self.flags[name], TRUE)
        self.assigned.add(name)

    def _put(self, name: str, home: Value, value: Value) -> Value:
        if isinstance(home, Reg):
            converted = self._converted(name, home, value)
            self.builder.move(home, converted)
            return home if isinstance(converted, Reg) and converted.variable else converted
        if isinstance(home, tuple) and isinstance(value, tuple) and len(home) == len(value):
            return tuple(self._put(name, *pair) for pair in zip(home, value))
        if isinstance(home, Static) and isinstance(value, Static) and home.thing is value.thing:
            return home
        summary = f"`{name}` is {describe(home)} and cannot become {describe(value)}"
        self.builder.fail(summary, "use another name")

    def _converted(self, name: str, home: Reg, value: Value) -> ir.Operand:
        source = value.type if isinstance(value, Reg | Const) else None
        if isinstance(source, np.dtype) and isinstance(target := home.type, np.dtype):
            if source.itemsize == 8 > target.itemsize and target.kind in "iu":
                self.builder.fail(
                    f"{describe(value)} does not fit `{name}`, which is {target}",
                    f"declare it as `{name}: asc.{source} = ...`, or cast with asc.{target}()",
                )
        is_fraction = isinstance(source, np.dtype) and is_float(source)
        remedy = f"start it as a float (`{name} = 0.0`), or divide with //, or " * is_fraction
        return self.builder.implicit(value, home.type, f"`{name}`", remedy)
