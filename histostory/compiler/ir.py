"""The typed IR: three-address instructions inside structured control flow."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from histostory.compiler.intrinsics import FREE, MOVE, AtomicOp, Cost, Guard, Intrinsic
from histostory.compiler.types import ArrayType, Element, Scalar, Type
from histostory.errors import Position


@dataclass(frozen=True, eq=False)
class Reg:
    """A per-thread value. One instruction defines it, unless it is a `variable`."""

    type: Type
    variable: bool = False


@dataclass(frozen=True)
class Const:
    type: Scalar
    data: bytes  # not the number, so that 0.0 and -0.0 differ and NaN equals itself

    @property
    def value(self) -> Any:
        return np.frombuffer(self.data, self.type)[0]


Operand: TypeAlias = Reg | Const
Body: TypeAlias = "tuple[Instr, ...]"
# Literal text, and for each operand in turn its format specification in a tuple of its own.
Text: TypeAlias = tuple[str | tuple[str], ...]


@dataclass(frozen=True, eq=False)
class Instr:
    where: Position
    dest: Reg | None
    args: tuple[Operand, ...]


@dataclass(frozen=True, eq=False)
class Compute(Instr):
    op: Intrinsic
    cost: Cost = FREE
    guard: Guard | None = None


@dataclass(frozen=True, eq=False)
class Derive(Instr):
    """From the array `args[0]`: `a[i]`, `a[k:]`, `a.view(t)` or `a.shape[k]`."""

    how: Literal["index", "shift", "view", "extent"]


@dataclass(frozen=True, eq=False)
class Access(Instr):
    """`args` are the array, one index per dimension, then any values."""

    @cached_property
    def array(self) -> ArrayType:
        return array_type(self.args[0])

    @cached_property
    def indices(self) -> tuple[Operand, ...]:
        return self.args[1 : 1 + self.array.ndim]

    @cached_property
    def values(self) -> tuple[Operand, ...]:
        return self.args[1 + self.array.ndim :]


class Load(Access):
    pass


class Store(Access):
    pass


@dataclass(frozen=True, eq=False)
class Atomic(Access):
    """Without a `dest` the result is unused."""

    op: AtomicOp


class Barrier(Instr):
    pass


@dataclass(frozen=True, eq=False)
class Fence(Instr):
    across_blocks: bool


@dataclass(frozen=True, eq=False)
class Check(Instr):
    """A fault of this `kind` where `args[0]` is false. The other operands belong to `text`."""

    kind: Literal["assert", "uninitialized"]
    text: Text


@dataclass(frozen=True, eq=False)
class Print(Instr):
    text: Text


@dataclass(frozen=True, eq=False)
class If(Instr):
    body: Body
    orelse: Body


@dataclass(frozen=True, eq=False)
class Block(Instr):
    """A region that an `Exit` with its label leaves: a function, or one pass of a loop."""

    body: Body
    label: object


class Loop(Block):
    """A block that starts again at its end."""


class While(Loop):
    pass


class For(Loop):
    """`dest` counts through `range(*args)`."""


@dataclass(frozen=True, eq=False)
class Exit(Instr):
    label: object


@dataclass(frozen=True, eq=False)
class Allocation:
    """A UB array. `setup` computes its shape from what is known at launch."""

    where: Position
    name: str
    reg: Reg
    element: Element
    shape: tuple[Operand, ...]
    setup: Body


@dataclass(frozen=True, eq=False)
class Program:
    where: Position
    parameters: dict[str, Reg]
    specials: dict[str, Reg]  # "threadIdx.x" and the like
    allocations: tuple[Allocation, ...]
    body: Body


def array_type(operand: Operand) -> ArrayType:
    assert isinstance(operand.type, ArrayType)
    return operand.type


def children(instr: Instr) -> Body:
    if isinstance(instr, If):
        return instr.body + instr.orelse
    return instr.body if isinstance(instr, Block) else ()


def walk(body: Body) -> Iterator[Instr]:
    for instr in body:
        yield instr
        yield from walk(children(instr))


def reads(instr: Instr) -> set[Reg]:
    return {arg for arg in instr.args if isinstance(arg, Reg)}


def is_move(instr: Instr) -> bool:
    return isinstance(instr, Compute) and instr.op is MOVE


def is_pure(instr: Instr) -> bool:
    """Whether it cannot fault and ignores the mask, so that it may be moved, shared or dropped."""
    if isinstance(instr, Derive):
        return instr.how != "view"
    return isinstance(instr, Compute) and not instr.guard and not instr.op.across_lanes
