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
# Where a library function's instructions are, until inlining puts them at the line that calls it.
AT_THE_CALL = Position("", 0, "")


class Value:
    """What each thread holds in a register."""

    __slots__ = "ghost", "name", "serial", "type"

    def __init__(self, type: Type, name: str = "") -> None:
        self.type = type
        self.name = name
        self.serial = next(_serials)  # tells whether it was made before a region began
        self.ghost = False  # see Instr.ghost


class Special(Value):
    """What the launch provides and no register need hold: `threadIdx.x`, an array's length."""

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
        self.data, self.is_constant = data, is_constant  # what it starts with, if it is in GM
        self.is_dynamic = False  # whether it is the UB that the launch sizes


@dataclass(frozen=True)
class Const:
    type: Type
    data: bytes  # not the number, so that 0.0 and -0.0 differ and NaN equals itself
    # If it comes of folding an overflow: where that was, its exact result, and the bits it had.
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
# Where a pointer comes from if the code does not tell: any tensor's buffer in UB, or GM that the
# arguments only point to.
TENSORS = Allocation("UB", Space.UB, BOOL, AT_THE_CALL)
ELSEWHERE = Special(POINTER, "elsewhere")

Operand: TypeAlias = Value | Const
Body: TypeAlias = list["Instr"]


@dataclass(frozen=True)
class Text:
    """Words with a `{}` for each value. A language with formats of its own overrides `render`."""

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
    # A compiler would drop it. It still runs, for the checks' sake, but costs nothing.
    ghost: bool = field(default=False, kw_only=True)

    @property
    def bodies(self) -> tuple[Body, ...]:
        return ()

    def __copy__(self) -> "Instr":
        """As `copy` would do it, in a fifth of the time."""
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
    # Part of copying a whole record, in which a field that is still undefined is no fault.
    copying: bool = field(default=False, kw_only=True)
    # It reads the word around a bit field in order to write the field, so it may find anything.
    unchecked: bool = field(default=False, kw_only=True)
    # For a probe. Once its local is promoted it gives 0 if that is defined, and else garbage.
    asks_if_defined: bool = field(default=False, kw_only=True)


class Store(Access):
    pass


@dataclass(eq=False)
class Atomic(Access):
    """Without a result it is the form that returns nothing."""

    op: AtomicOp
    in_block: bool = False  # it is atomic only among the threads of one block


@dataclass(eq=False)
class Invalidate(Instr):
    """Drops the line of `args[0]` from the core's data cache, or with `entire` every line."""

    entire: bool


class Declare(Instr):
    """Of the allocation `args[0]`. In UB, `args[1:]` is its shape; a local becomes undefined."""


class End(Declare):
    """The life of the local `args[0]` is over.

    Only a local whose address may outlive it has one.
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
    """With an argument it is also a syncwarp, of the lanes in that mask."""

    across_blocks: bool


@dataclass(eq=False)
class WarpSync(Instr):
    """Independent lanes wait here for those in the mask `args[0]`. In lock-step it does nothing."""

    is_strict: bool = True  # if not, lanes that never come are no fault


@dataclass(eq=False)
class Check(Instr):
    """A fault of this `kind` in the lanes where `args[0]` is false. The rest belong to `text`."""

    kind: str
    text: Text
    remedy: str = ""


@dataclass(eq=False)
class Bounds(Instr):
    """Each index must be below its extent. `args` are the array, the indices, the extents."""

    element: Type
    verb: str
    of_part: bool = False  # the index chose the sub-array that is being accessed
    name: str = ""  # of an array that is no allocation, such as a record's field

    @property
    def pairs(self) -> list[tuple[Operand, Operand]]:
        count = len(self.args) // 2
        return list(zip(self.args[1 : 1 + count], self.args[1 + count :]))


@dataclass(eq=False)
class Aligned(Instr):
    """The pointer `args[0]` must suit `element`."""

    element: Type


@dataclass(eq=False)
class Refusal(Instr):
    """Code that could not be compiled. It is a fault unless the passes show that it never runs."""

    summary: str
    remedy: str = ""
    notes: tuple[str, ...] = ()
    cause: object = None  # for the front end to recognise it by


@dataclass(eq=False)
class Doubt(Instr):
    """A warning, unless the passes show that it never runs.

    With `spaces` it is about the pointer `args[0]`, and only if that cannot point to any of them.
    With `if_mixed` it is one only in a kernel that starts threads, or only in one that does not;
    with `in_threads`, only inside those threads or only outside. With no message it is only a mark.
    """

    message: str
    spaces: frozenset[Space] = frozenset()
    if_mixed: bool | None = None
    in_threads: bool | None = None
    about: object = None  # for the front end


@dataclass(eq=False)
class Print(Instr):
    text: Text


@dataclass(eq=False)
class Intrinsic(Instr):
    """What only a machine can do: "clock", a pipe's operation. "keep" uses a value, and no more."""

    name: str
    types: tuple[Type, ...] = ()  # of the elements that it works on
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


FULLY = 0


@dataclass(eq=False)
class Loop(Region):
    """The first iteration's `parameters` are `args`."""

    parameters: tuple[Value, ...]
    unroll: int | None = None  # the factor that the source asks for, or FULLY
    counted: bool = False  # it is sure to end, so no length makes it a hang


class Variable(NamedTuple):
    """A variable as the source declares it."""

    name: str
    written: str  # its type in the source's words
    holds: Type
    where: Position
    scope: tuple[Hashable, ...]  # the blocks around it, from the function's own inwards


@dataclass(eq=False)
class Function:
    """Its results are those of the exits to `label`."""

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
    """The slower forms of a program, which settle what its checks only suspect."""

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
    """Every instruction in the order written, a region before its bodies."""
    pending = body[::-1]
    while pending:
        yield (instr := pending.pop())
        if isinstance(instr, Region):
            for inner in reversed(instr.bodies):
                pending += inner[::-1]


def defined_by(instr: Instr) -> tuple[Value, ...]:
    return instr.results + instr.parameters if isinstance(instr, Loop) else instr.results


def definitions(body: Body) -> dict[Operand, Instr]:
    return {value: instr for instr in walk(body) for value in defined_by(instr)}


def allocations(body: Body) -> list[Allocation]:
    found = (arg for instr in walk(body) for arg in instr.args if isinstance(arg, Allocation))
    return list(dict.fromkeys(found))


def constant_offset(instr: Instr | None) -> int | None:
    """The bytes that it adds to a pointer, if that is what it does and they are known."""
    if isinstance(instr, Compute) and instr.op is Op.OFFSET:
        _, index, stride = instr.args
        if isinstance(index, Const) and isinstance(stride, Const):
            return int(index.value) * int(stride.value)
    return None


def split_pointer(definitions: Mapping[Operand, Instr], pointer: Operand) -> tuple[Operand, int]:
    """A pointer as another one and the known number of bytes that was added to that."""
    instr = definitions.get(pointer)
    distance = constant_offset(instr)
    return (instr.args[0], distance) if instr and distance is not None else (pointer, 0)


def is_cluster_barrier(instr: Instr) -> bool:
    return isinstance(instr, Barrier) and instr.across_cluster


def is_unit_step(instr: Instr) -> bool:
    """Whether it adds 1 to a counter that is short of its stop, which cannot overflow."""
    is_advance = isinstance(instr, Compute) and instr.op is Op.ADVANCE
    return is_advance and instr.args[2] == Const.of(instr.args[0].type, 1)


def is_jump(instr: Instr, within: Region | None) -> bool:
    """Whether it skips something, unlike the exit that merely ends an arm or a block."""
    if not isinstance(instr, Exit):
        return False
    return within is None or instr.label is not within.label or isinstance(within, Loop)
