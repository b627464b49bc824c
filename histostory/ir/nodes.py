"""Values and instructions.

Every value is assigned once. Control flow is a tree of regions, and a value is visible only in the
rest of the body that defines it: an `Exit` hands values out of a region, as its results.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from histostory.errors import Position
from histostory.ir.opcodes import AtomicOp, Hint, Op, Space, WarpOp
from histostory.ir.types import BOOL, GARBAGE, INT64, POINTER, Type

_serials = count()
# A library function's instructions have this position until inlining gives them that of the call.
AT_THE_CALL = Position("", 0, "")


class Value:
    """An SSA value, which each thread holds in a register."""

    __slots__ = "ghost", "name", "serial", "type"

    def __init__(self, type: Type, name: str = "") -> None:
        self.type = type
        self.name = name
        self.serial = next(_serials)  # below a label's serial if the value predates that region
        self.ghost = False  # see Instr.ghost


class Special(Value):
    """A value that the launch provides and that needs no register, such as `threadIdx.x`."""

    __slots__ = ()

    def __init__(self, type: Type, name: str) -> None:
        super().__init__(type, name)
        self.serial = -1


class Allocation(Value):
    """A pointer to the start of some memory that the kernel itself declares.

    `holds` is the type of the whole, or of one element if a `Declare` gives the shape.
    """

    __slots__ = "data", "holds", "is_constant", "is_dynamic", "space", "where"

    def __init__(
        self,
        name: str,
        space: Space,
        holds: Type,
        where: Position,
        data: bytes | None = None,
        is_constant: bool = False,
    ) -> None:
        super().__init__(POINTER, name)
        self.serial = -1
        self.space = space
        self.holds = holds
        self.where = where
        self.data = data  # the initial contents of an allocation in GM
        self.is_constant = is_constant
        self.is_dynamic = False  # whether it is the UB that the launch sizes


@dataclass(frozen=True)
class Const:
    type: Type
    data: bytes  # not the number, so that 0.0 and -0.0 differ and NaN equals itself
    # If folding overflowed on the way here, this has the position, exact result and width in bits.
    wrapped: tuple[Position, int, int] | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, type: Type, number: Any) -> "Const":
        return cls(type, np.array(number, type.storage).tobytes())

    @classmethod
    def garbage(cls, type: Type) -> "Const":
        return TRUE if type is BOOL else cls(type, bytes([GARBAGE]) * type.size)

    @cached_property
    def value(self) -> Any:
        return np.frombuffer(self.data, self.type.storage)[0]


TRUE = Const.of(BOOL, True)
FALSE = Const.of(BOOL, False)
NULL = Const.of(POINTER, 0)
ONE_BYTE = Const.of(INT64, 1)
# These stand for the origin of a pointer that cannot be traced. TENSORS is any tensor's buffer in
# UB, and ELSEWHERE is GM that is reached only through a pointer inside an argument.
TENSORS = Allocation("UB", Space.UB, BOOL, AT_THE_CALL)
ELSEWHERE = Special(POINTER, "elsewhere")

Operand: TypeAlias = Value | Const
Body: TypeAlias = list["Instr"]


@dataclass(frozen=True)
class Text:
    """A message with a `{}` for each value. A language with other formats overrides `render`."""

    template: str

    def render(self, values: Sequence[Any]) -> str:
        first, *rest = self.template.split("{}", len(values))
        return first + "".join(f"{value!s}{words}" for value, words in zip(values, rest))


class Label:
    """Names a region for its exits."""

    __slots__ = "exits", "serial"

    def __init__(self) -> None:
        self.serial = next(_serials)
        self.exits: list[Exit] = []


@dataclass(eq=False)
class Instr:
    where: Position
    results: tuple[Value, ...]
    args: tuple[Operand, ...]
    # A ghost is code that a compiler would drop. It runs for the checks' sake, but costs nothing.
    ghost: bool = field(default=False, kw_only=True)

    @property
    def bodies(self) -> tuple[Body, ...]:
        return ()

    def __copy__(self) -> "Instr":
        """Makes the same shallow copy as `copy` would, in a fifth of the time."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin


@dataclass(eq=False)
class Compute(Instr):
    op: Op
    detail: Hashable = None


@dataclass(eq=False)
class Warp(Instr):
    op: WarpOp
    of_flags: bool = False  # a shuffle of bools, in which a lane that is not active gives false


@dataclass(eq=False)
class Access(Instr):
    """`args` are the pointer and then any values."""

    type: Type
    hint: Hint = field(default=Hint.NONE, kw_only=True)
    volatile: bool = field(default=False, kw_only=True)
    by_tensor: bool = field(default=False, kw_only=True)  # a tensor's GetValue or SetValue


@dataclass(eq=False)
class Load(Access):
    # The load is part of copying a whole record, so a field that is still undefined is no fault.
    copying: bool = field(default=False, kw_only=True)
    # The load may find undefined bytes, as when it reads the word around a bit field to write that.
    unchecked: bool = field(default=False, kw_only=True)
    # A probe sets this. Once the local is promoted, the load gives 0 if it is defined, else
    # garbage.
    asks_if_defined: bool = field(default=False, kw_only=True)


class Store(Access):
    pass


@dataclass(eq=False)
class Atomic(Access):
    """An atomic with no `results` is the instruction that returns nothing."""

    op: AtomicOp
    in_block: bool = False  # it is atomic only among the threads of one block


@dataclass(eq=False)
class Invalidate(Instr):
    """Drops the line of `args[0]` from the core's data cache, or with `entire` every line."""

    entire: bool


class Declare(Instr):
    """Declares the allocation `args[0]`.

    In UB, `args[1:]` is its shape. A local becomes undefined.
    """


class End(Declare):
    """Ends the lifetime of the local `args[0]`.

    It is emitted only if the address may outlive it.
    """

    REMEDY = "declare it where it outlives the pointer, or pass it by value"

    @staticmethod
    def summary(verb: str, name: str) -> str:
        return f"{verb} through a pointer to `{name}`, whose function or block has ended"


@dataclass(eq=False)
class Barrier(Instr):
    across_cluster: bool = False


@dataclass(eq=False)
class Fence(Instr):
    """A memory fence. With an argument it is also a syncwarp of the lanes in that mask."""

    across_blocks: bool


@dataclass(eq=False)
class WarpSync(Instr):
    """Independent lanes wait here for those in the mask `args[0]`. In lock-step it does nothing."""

    is_strict: bool = True  # if not, lanes that never come are no fault


@dataclass(eq=False)
class Check(Instr):
    """Raises a fault of this `kind` where `args[0]` is false.

    `args[1:]` are the values of `text`.
    """

    kind: str
    text: Text
    remedy: str = ""


@dataclass(eq=False)
class Bounds(Instr):
    """Each index must be below its extent. `args` are the array, the indices, the extents."""

    element: Type
    verb: str
    of_part: bool = False  # the index chose the sub-array that is being accessed
    name: str = ""  # names an array that is no allocation, such as a record's field

    @property
    def pairs(self) -> list[tuple[Operand, Operand]]:
        count = len(self.args) // 2
        return list(zip(self.args[1 : 1 + count], self.args[1 + count :]))


@dataclass(eq=False)
class Aligned(Instr):
    """The pointer `args[0]` must be aligned for `element`."""

    element: Type


@dataclass(eq=False)
class Refusal(Instr):
    """Code that could not be compiled. It is a fault unless the passes show that it never runs."""

    summary: str
    remedy: str = ""
    notes: tuple[str, ...] = ()
    cause: object = None  # the front end recognises the refusal by this


@dataclass(eq=False)
class PendingWarning(Instr):
    """A compile-time warning, which is reported unless the passes show that it never runs.

    These fields restrict when it is reported:

    - `spaces`: only if the pointer `args[0]` cannot point to any of them.
    - `if_mixed`: only in a kernel that starts threads (True), or in one that does not (False).
    - `in_threads`: only inside those threads (True), or outside them (False).

    With an empty message it is never reported, and only marks the code for the front end.
    """

    message: str
    spaces: frozenset[Space] = frozenset()
    if_mixed: bool | None = None
    in_threads: bool | None = None
    front_end_data: object = None  # what the front end attaches to a mark


@dataclass(eq=False)
class Print(Instr):
    text: Text


@dataclass(eq=False)
class Intrinsic(Instr):
    """An operation that only a machine can do, such as "clock" or a pipe's operation.

    The intrinsic "keep" does nothing but count as a use of its argument.
    """

    name: str
    types: tuple[Type, ...] = ()  # the types of the elements that it works on
    label: str = ""  # what the source calls it


@dataclass(eq=False)
class Exit(Instr):
    """Leaves the region of `label`, whose results become `args`."""

    label: Label


class Repeat(Instr):
    """Ends a loop's body. The next iteration's parameters are `args`."""


@dataclass(eq=False)
class Region(Instr):
    label: Label
    body: Body

    @property
    def bodies(self) -> tuple[Body, ...]:
        return (self.body,)


class Block(Region):
    pass


@dataclass(eq=False)
class If(Region):
    orelse: Body

    @property
    def bodies(self) -> tuple[Body, ...]:
        return self.body, self.orelse


@dataclass(eq=False)
class Threads(Region):
    """In block-level code, starts x × y × z threads, which are `args`, on its body."""

    bound: int  # the launch bound of their function
    name: str


UNROLL_FULLY = 0  # the unroll factor that asks for no loop to be left


@dataclass(eq=False)
class Loop(Region):
    """The first iteration's `parameters` are `args`."""

    parameters: tuple[Value, ...]
    unroll: int | None = None  # the factor that the source asks for, or FULLY
    counted: bool = False  # it is sure to end, so the iteration limit does not apply


class Variable(NamedTuple):
    """A variable as the source declares it."""

    name: str
    written: str  # its type in the source's words
    holds: Type
    where: Position
    scope: tuple[Hashable, ...]  # the blocks around it, from the function's own inwards


@dataclass(eq=False)
class Function:
    """A function returns by an exit to `label`, whose arguments are its results."""

    name: str
    parameters: tuple[Value, ...]
    locals: list[Allocation]
    label: Label
    body: Body
    variables: list[Variable] = field(default_factory=list)


@dataclass(eq=False)
class Call(Instr):
    function: Function


class Unrolling(NamedTuple):
    copies: int
    is_whole: bool  # whether no loop is left


class Variant(Enum):
    """The slower forms of a program, which confirm or dismiss what the checks only suspect."""

    IN_ORDER = auto()  # nothing is computed ahead of the branch that guards it
    TRACKING = auto()  # it follows undefined values


@dataclass(frozen=True, eq=False)
class Program:
    name: str
    where: Position
    parameters: tuple[Value, ...]
    body: Body
    unrolled: Mapping[Position, Unrolling] = field(default_factory=dict)
    variant: "Callable[[Variant], Program] | None" = None  # compiles it again from its source
    is_cpp: bool = False  # then a signed overflow is undefined, and a local dies with its function


def walk(body: Body) -> Iterator[Instr]:
    """Yields every instruction in the order written, a region before its bodies."""
    pending = body[::-1]
    while pending:
        instr = pending.pop()
        yield instr
        if isinstance(instr, Region):
            for inner in reversed(instr.bodies):
                pending += inner[::-1]


def defined_by(instr: Instr) -> tuple[Value, ...]:
    return instr.results + instr.parameters if isinstance(instr, Loop) else instr.results


def definitions(body: Body) -> dict[Operand, Instr]:
    return {value: instr for instr in walk(body) for value in defined_by(instr)}


def allocations(body: Body) -> list[Allocation]:
    """Returns the allocations that the body uses, in the order of their first use."""
    args = (arg for instr in walk(body) for arg in instr.args)
    return list(dict.fromkeys(arg for arg in args if isinstance(arg, Allocation)))


def constant_offset(instr: Instr | None) -> int | None:
    """Returns the bytes that the instruction adds to a pointer, or None if it adds no constant."""
    if isinstance(instr, Compute) and instr.op is Op.OFFSET:
        _, index, stride = instr.args
        if isinstance(index, Const) and isinstance(stride, Const):
            return int(index.value) * int(stride.value)
    return None


def split_pointer(definitions: Mapping[Operand, Instr], pointer: Operand) -> tuple[Operand, int]:
    """Splits a pointer into a base and a constant offset in bytes, which may be 0."""
    instr = definitions.get(pointer)
    distance = constant_offset(instr)
    return (instr.args[0], distance) if instr and distance is not None else (pointer, 0)


def is_cluster_barrier(instr: Instr) -> bool:
    return isinstance(instr, Barrier) and instr.across_cluster


def is_unit_step(instr: Instr) -> bool:
    """Whether the instruction adds 1 to a counter that is below its stop, so cannot overflow."""
    is_advance = isinstance(instr, Compute) and instr.op is Op.ADVANCE
    return is_advance and instr.args[2] == Const.of(instr.args[0].type, 1)


def is_jump(instr: Instr, within: Region | None) -> bool:
    """Whether the instruction is an exit that skips code, and does not just end an arm or block."""
    if not isinstance(instr, Exit):
        return False
    return within is None or instr.label is not within.label or isinstance(within, Loop)
