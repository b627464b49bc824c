"""The state that all the functions of one kernel share while they are lowered."""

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
    """Raised for an access through None. The rest of the branch is then unreachable."""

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
        self.call = partial(call, self)  # lowers a call, given its arguments by name
        self.stops: Stops | None = None
        self.callers: list[DeviceFunction] = []
        self.reads = Reads()
        # UB arrays are shared by the call that declares them, and constant tables by content.
        self.shared: dict[Hashable, Allocation] = {}
        self._specials: dict[str, Special] = {}

    def special(self, name: str) -> Special:
        return self._specials.setdefault(name, Special(INT32, name))

    def outer_name(self, function: DeviceFunction, name: str) -> object:
        """Returns the value of an enclosing, global or built-in name, or ABSENT."""
        return self.reads.read(partial(function.lookup, name))

    def attribute(self, owner: object, name: str) -> object:
        return self.reads.read(partial(getattr, owner, name, ABSENT))

    def from_host(self, thing: object, name: str) -> Expr:
        """Turns a Python object into a compile-time constant."""
        if isinstance(thing, tuple):
            return tuple(self.from_host(item, name) for item in thing)
        if isinstance(thing, np.ndarray | list):
            summary = f"`{name}` is a host {type(thing).__name__}, which the device cannot reach"
            self.rules.fail(summary, "pass it to the kernel as a NumPy array")
        if not isinstance(thing, int | float | np.generic):
            return CompileTimeValue(thing)
        typed = typed_number(thing, (INT32, UINT32, INT64, UINT64))
        if typed is None:
            self.rules.fail(f"`{name[:40]}` fits none of the device's types")
        kind, number = typed
        return Const(kind, number.tobytes())
