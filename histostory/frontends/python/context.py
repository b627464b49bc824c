"""What lowering needs at hand: for the whole kernel, and for one function at one call."""

from collections.abc import Callable, Hashable
from functools import partial

import numpy as np

from histostory.frontends.python.arrays import Arrays
from histostory.frontends.python.host import ABSENT, Reads, typed_number
from histostory.frontends.python.rules import TypeRules
from histostory.frontends.python.source import DeviceFunction
from histostory.frontends.python.values import CompileTimeValue, Expr
from histostory.ir import nodes
from histostory.ir.builder import Builder
from histostory.ir.nodes import Allocation, Const, Special
from histostory.ir.probes import Stops
from histostory.ir.types import INT32, INT64, UINT32, UINT64


class NullAccess(Exception):
    """The code at hand goes through None. What follows it in its branch cannot be reached."""

    def __init__(self, builder: Builder, name: str) -> None:
        text = nodes.Text(f"`{name}` is None, a null pointer")
        remedy = f"test `if {name} is not None` first"
        self.fault = nodes.Check(builder.where, (), (nodes.FALSE,), "bounds", text, remedy)


class Context:
    def __init__(
        self,
        kernel: DeviceFunction,
        call: Callable[["Context", DeviceFunction, dict[str, Expr]], Expr],
    ) -> None:
        self.builder = Builder(kernel.where)
        self.rules = TypeRules(self.builder)
        self.arrays = Arrays(self.builder)
        self.call = partial(call, self)  # a device function, with its arguments by name
        self.stops: Stops | None = None
        self.callers: list[DeviceFunction] = []
        self.reads = Reads()
        self.shared: dict[Hashable, Allocation] = {}  # UB arrays by their call, tables by content
        self._specials: dict[str, Special] = {}

    def special(self, name: str) -> Special:
        return self._specials.setdefault(name, Special(INT32, name))

    def outer_name(self, function: DeviceFunction, name: str) -> object:
        """An enclosing, global or built-in name's value, or ABSENT."""
        return self.reads.read(partial(function.lookup, name))

    def attribute(self, owner: object, name: str) -> object:
        return self.reads.read(partial(getattr, owner, name, ABSENT))

    def from_host(self, thing: object, name: str) -> Expr:
        """A Python object as a compile-time constant."""
        if isinstance(thing, tuple):
            return tuple(self.from_host(item, name) for item in thing)
        if isinstance(thing, np.ndarray | list):
            summary = f"`{name}` is a host {type(thing).__name__}, which the device cannot reach"
            self.rules.fail(summary, "pass it to the kernel as a NumPy array")
        if not isinstance(thing, int | float | np.generic):
            return CompileTimeValue(thing)
        if (number := typed_number(thing, (INT32, UINT32, INT64, UINT64))) is None:
            self.rules.fail(f"`{name[:40]}` fits none of the device's types")
        return Const(number[0], number[1].tobytes())
