"""Builds IR, folding constants and sharing repeated work as it goes.

It applies no language's rules: operands must already have the types that an operation takes.
A front end keeps its variables in local allocations, and the passes turn those into values.
"""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from histostory.errors import KernelError, Position
from histostory.ir import nodes
from histostory.ir.folding import fold, note_overflow
from histostory.ir.maths import ROUTINES
from histostory.ir.nodes import TRUE, Body, Const, Instr, Label, Operand, Text, Value
from histostory.ir.opcodes import BIT_COUNTS, COMPARISONS, SHUFFLES, AtomicOp, Op, Rounding, WarpOp
from histostory.ir.types import BOOL, INT32, INT64, UINT32, UINT64, WARP, Scalar, Type

MOST_INSTRUCTIONS = 200_000
_MOST_SPECULATED = 4  # instructions in each arm of a branch that becomes selects
_SLOW = Op.DIV, Op.REM, Op.MATH


class Builder:
    def __init__(self, where: Position) -> None:
        self.where = where
        self.code: Body = []
        self.reachable = True  # after an exit nothing is emitted until the body ends
        self.definitions: dict[Operand, nodes.Compute] = {}
        # This holds the computations and checks that dominate the current point, for reuse.
        self._available: dict[Hashable, Any] = {}
        self._emitted = 0

    def emit(self, instr: Instr) -> tuple[Value, ...]:
        self.count_instruction()
        if self.reachable:
            self.code.append(instr)
        return instr.results

    def count_instruction(self) -> None:
        self._emitted += 1
        if self._emitted > MOST_INSTRUCTIONS:
            summary = "the kernel is too large: with its functions inlined it has more than "
            raise KernelError("compile", f"{summary}{MOST_INSTRUCTIONS:,} instructions", self.where)

    # Values

    def compute(
        self, op: Op, *args: Operand, result: Type | None = None, detail: Hashable = None
    ) -> Operand:
        """Returns the operation's value.

        `result` is needed only if the operands do not imply it.
        """
        result = result or _result_type(op, args, detail)
        key = op, args, result, detail
        value: Operand | None = self._available.get(key) or fold(self, op, args, result, detail)
        if isinstance(value, Const) and all(isinstance(each, Const) for each in args):
            self._available[key] = value
            return note_overflow(op, args, value, self.where)
        if value is None:
            value = Value(result)
            instr = nodes.Compute(self.where, (value,), args, op, detail)
            self.definitions[value] = instr
            self.emit(instr)
        self._available[key] = value
        return value

    def convert(self, value: Operand, target: Type, rounding: Rounding | None = None) -> Operand:
        if value.type is target:
            return value
        return self.compute(Op.CONVERT, value, result=target, detail=rounding)

    def extract(self, whole: Operand, offset: int, part: Type) -> Operand:
        return self.compute(Op.EXTRACT, whole, result=part, detail=offset)

    def pack(self, parts: Sequence[tuple[int, Operand]], whole: Type) -> Operand:
        offsets = tuple(offset for offset, _ in parts)
        return self.compute(Op.PACK, *(part for _, part in parts), result=whole, detail=offsets)

    def offset(self, pointer: Operand, index: Operand | int, stride: Operand | int = 1) -> Operand:
        if isinstance(index, int):
            index = Const.of(INT64, index)
        if isinstance(stride, int):
            stride = Const.of(INT64, stride)
        return self.compute(Op.OFFSET, pointer, index, stride)

    def binary(self, op: Op, a: Operand, b: Operand) -> Operand:
        """Computes an operation, after checking an integer divisor or a shift's count."""
        kind = a.type
        if op in (Op.DIV, Op.REM) and isinstance(kind, Scalar) and kind.is_integer:
            nonzero = self.compute(Op.NE, b, Const.of(kind, 0))
            text = Text("integer division by zero")
            self.check(nonzero, "arithmetic", text, remedy="test the divisor first")
        elif op in (Op.SHL, Op.SHR):
            count = self.convert(b, UINT64 if b.type.size == 8 else UINT32)
            inside = self.compute(Op.LT, count, Const.of(count.type, 8 * kind.size))
            text = Text(f"a shift by {{}} is outside the width of {kind}")
            remedy = "keep the count below the type's bits, or cast the value to 64 bits first"
            self.check(inside, "arithmetic", text, b, remedy=remedy)
        return self.compute(op, a, b)

    def warp(self, op: WarpOp, *args: Operand) -> Operand:
        if op in SHUFFLES:
            width = args[2]
            # The width must be a power of two, and at most that of a warp.
            one_bit = self.compute(Op.EQ, self.compute(Op.POPC, width), Const.of(INT32, 1))
            small = self.compute(Op.LE, self.convert(width, UINT32), Const.of(UINT32, WARP))
            valid = self.compute(Op.AND, one_bit, small)
            text = Text("a shuffle's width is {}")
            self.check(valid, "arithmetic", text, width, remedy="use 1, 2, 4, 8, 16 or 32")
        result = Value(UINT32 if op is WarpOp.BALLOT else args[0].type)
        return self.emit(nodes.Warp(self.where, (result,), args, op))[0]

    # Memory

    def load(self, pointer: Operand, kind: Type, **options: Any) -> Operand:
        return self.emit(nodes.Load(self.where, (Value(kind),), (pointer,), kind, **options))[0]

    def table_entry(self, pointer: Operand, kind: Type) -> Const | None:
        """Returns what a load would give, if the pointer is a known offset in a constant table."""
        pointer, offset = nodes.split_pointer(self.definitions, pointer)
        if not isinstance(pointer, nodes.Allocation) or not pointer.is_constant or not pointer.data:
            return None
        is_inside = 0 <= offset <= len(pointer.data) - kind.size and not offset % kind.alignment
        return Const(kind, pointer.data[offset : offset + kind.size]) if is_inside else None

    def store(self, pointer: Operand, value: Operand, **options: Any) -> None:
        self.emit(nodes.Store(self.where, (), (pointer, value), value.type, **options))

    def atomic(
        self, op: AtomicOp, pointer: Operand, values: Sequence[Operand], in_block: bool = False
    ) -> Operand:
        kind = values[0].type
        args = (pointer, *values)
        return self.emit(nodes.Atomic(self.where, (Value(kind),), args, kind, op, in_block))[0]

    def keep(self, value: Operand) -> None:
        """Makes a value count as used, so that no pass removes it."""
        if isinstance(value, Value):
            self.emit(nodes.Intrinsic(self.where, (), (value,), "keep"))

    # Checks

    def check(
        self, holds: Operand, kind: str, text: Text, *values: Operand, remedy: str = ""
    ) -> None:
        if holds != TRUE and self._is_new((nodes.Check, kind, holds)):
            self.emit(nodes.Check(self.where, (), (holds, *values), kind, text, remedy))

    def bounds(self, instr: nodes.Bounds) -> None:
        """Emits the check, unless each index is a constant in range or was checked already."""
        unproven = [pair for pair in instr.pairs if not _is_in_range(*pair)]
        are_new = [self._is_new((nodes.Bounds, pair)) for pair in unproven]  # records every pair
        if any(are_new):
            self.emit(instr)

    def aligned(self, pointer: Operand, element: Type) -> None:
        start, distance = nodes.split_pointer(self.definitions, pointer)
        if distance % element.alignment:
            start = pointer
        key = nodes.Aligned, start, element.alignment
        if not isinstance(start, nodes.Allocation) and self._is_new(key):
            self.emit(nodes.Aligned(self.where, (), (pointer,), element))

    def _is_new(self, key: Hashable) -> bool:
        """Records a check, and returns whether no equal one dominates it."""
        new = key not in self._available
        self._available[key] = True
        return new

    # Control flow. Build each body under `nested`, then pass it to `block`, `branch` or `loop`.

    @contextmanager
    def nested(self, label: Label | None = None) -> Iterator[Body]:
        """Collects a body. If it runs off its end, it leaves `label` with no results."""
        outer = self.code, self.reachable, self.where
        available_before = len(self._available)
        self.code = []
        try:
            yield self.code
            if label:
                self.exit(label)
        finally:
            self.code, self.reachable, self.where = outer
            while len(self._available) > available_before:
                self._available.popitem()

    @contextmanager
    def function_body(self) -> Iterator[Body]:
        """Collects a body as `nested` does, but hides everything that the caller has computed."""
        outer = self._available
        self._available = {}
        try:
            with self.nested() as body:
                self.reachable = True
                yield body
        finally:
            self._available = outer

    def exit(self, label: Label, values: Sequence[Operand] = ()) -> None:
        if self.reachable:
            instr = nodes.Exit(self.where, (), tuple(values), label)
            self.emit(instr)
            label.exits.append(instr)
            self.reachable = False

    def repeat(self, values: Sequence[Operand] = ()) -> None:
        self.emit(nodes.Repeat(self.where, (), tuple(values)))
        self.reachable = False

    def exit_unless(self, test: Operand, label: Label) -> None:
        inner = Label()
        with self.nested(inner) as stay:
            pass
        with self.nested(inner) as leave:
            self.exit(label)
        self.branch(inner, test, stay, leave)

    def block(self, label: Label, body: Body) -> tuple[Operand, ...]:
        """Emits a block. If nothing leaves it early, its body is emitted in line instead."""
        if not self.reachable or (label.exits and label.exits != body[-1:]):
            return self._region(nodes.Block(self.where, (), (), label, body))
        if not label.exits:
            self.code += body
            self.reachable = False
            return ()
        self.code += body[:-1]
        return body[-1].args

    def branch(self, label: Label, test: Operand, body: Body, orelse: Body) -> tuple[Operand, ...]:
        return self._region(nodes.If(self.where, (), (test,), label, body, orelse))

    def threads(
        self, label: Label, sizes: Sequence[Operand], body: Body, bound: int, name: str
    ) -> None:
        self._region(nodes.Threads(self.where, (), tuple(sizes), label, body, bound, name))

    def branch_or_select(
        self, label: Label, test: Operand, body: Body, orelse: Body
    ) -> tuple[Operand, ...]:
        """Computes both arms and selects, as a compiler does, if both are short.

        Else it branches.
        """
        if not (_is_short(body, label) and _is_short(orelse, label)):
            return self.branch(label, test, body, orelse)
        self.code += body[:-1] + orelse[:-1]
        pairs = zip(body[-1].args, orelse[-1].args)
        return tuple(self.compute(Op.SELECT, test, yes, no) for yes, no in pairs)

    def loop(
        self,
        label: Label,
        body: Body,
        parameters: Sequence[Value] = (),
        initial: Sequence[Operand] = (),
        unroll: int | None = None,
        counted: bool = False,
    ) -> tuple[Operand, ...]:
        args = tuple(initial)
        carried = tuple(parameters)
        return self._region(nodes.Loop(self.where, (), args, label, body, carried, unroll, counted))

    def _region(self, region: nodes.Region) -> tuple[Operand, ...]:
        """Emits a region and returns its results.

        If every exit passes the same operand from outside the region, that operand is returned
        itself, and the exits no longer pass it.
        """
        label = region.label
        results = list[Operand]()
        still_passed = []
        for index, choices in enumerate(zip(*(each.args for each in label.exits))):
            first = choices[0]
            is_outer = isinstance(first, Const) or first.serial < label.serial
            if is_outer and all(choice == first for choice in choices):
                results.append(first)
            else:
                region.results += (Value(first.type),)
                results.append(region.results[-1])
                still_passed.append(index)
        for each in label.exits:
            each.args = tuple(each.args[index] for index in still_passed)
        self.emit(region)
        if not label.exits:
            self.reachable = False
        return tuple(results)


def _is_in_range(index: Operand, extent: Operand) -> bool:
    if not (isinstance(index, Const) and isinstance(extent, Const)):
        return False
    return 0 <= int(index.value) < int(extent.value)


def _is_short(arm: Body, label: Label) -> bool:
    last = arm[-1]
    if not isinstance(last, nodes.Exit) or last.label is not label:
        return False
    return len(arm) <= _MOST_SPECULATED + 1 and all(
        isinstance(instr, nodes.Compute) and instr.op not in _SLOW for instr in arm[:-1]
    )


def _result_type(op: Op, args: tuple[Operand, ...], detail: Hashable) -> Type:
    if op in COMPARISONS or op is Op.WITHIN:
        return BOOL
    if op in BIT_COUNTS:
        return INT32
    if op is Op.MATH:
        return ROUTINES[str(detail)].result or args[0].type
    return args[1].type if op is Op.SELECT else args[0].type
