"""Simplifies one operation as it is built: constants, identities, and parts of what was packed."""

import operator
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Protocol, TypeAlias

import numpy as np

from histostory.errors import Position
from histostory.ir.evaluate import function_of
from histostory.ir.nodes import (
    FALSE,
    NULL,
    ONE_BYTE,
    TRUE,
    Allocation,
    Compute,
    Const,
    Operand,
    constant_offset,
    split_pointer,
)
from histostory.ir.opcodes import COMPARISONS, Op
from histostory.ir.types import BOOL, INT64, POINTER, Kind, Scalar, Type

Operands: TypeAlias = tuple[Operand, ...]
_EXACT: dict[Op, Callable[..., int]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
}


class FoldingContext(Protocol):
    """The part of a `Builder` that the rules use."""

    @property
    def definitions(self) -> Mapping[Operand, Compute]: ...

    def compute(
        self, op: Op, *args: Operand, result: Type | None = None, detail: Hashable = None
    ) -> Operand: ...


def evaluate_constant(op: Op, args: tuple[Any, ...], result: Type, detail: Hashable) -> Const:
    """Computes an operation whose operands are all constants."""
    function = function_of(op, tuple(arg.type for arg in args), result, detail)
    with np.errstate(all="ignore"):
        value = function(*(arg.value for arg in args))
    return Const(result, np.asarray(value).tobytes())


def overflow_limits(op: Op, args: Operands, result: Type) -> tuple[int, int] | None:
    """Returns the range outside which an operation overflows, or None if that is not checked.

    It is checked for signed +, - and * of at least 32 bits, and for truncation to 16 bits.
    """
    if not isinstance(result, Scalar) or not result.is_integer:
        return None
    if op is Op.CONVERT and result.size == 2 and args[0].type.size > 2:
        return (0, 0xFFFF) if getattr(args[0].type, "is_integer", False) else None
    if op in _EXACT and result.size >= 4 and result.kind is Kind.SIGNED:
        return result.limits
    return None


def note_overflow(op: Op, args: Operands, folded: Const, where: Position) -> Const:
    """Returns the folded constant, marked with an overflow in its operands or this operation."""
    constants = [each for each in args if isinstance(each, Const)]
    wrapped = next((each.wrapped for each in constants if each.wrapped), None)
    if not wrapped and len(constants) == len(args):
        if limits := overflow_limits(op, args, folded.type):
            numbers = [int(each.value) for each in constants]
            exact = numbers[0] if op is Op.CONVERT else _EXACT[op](*numbers)
            if not limits[0] <= exact <= limits[1]:
                wrapped = where, exact, 8 * folded.type.size
    return Const(folded.type, folded.data, wrapped) if wrapped else folded


def fold(
    context: FoldingContext, op: Op, args: tuple[Operand, ...], result: Type, detail: Hashable
) -> Operand | None:
    """Returns a simpler operand with the operation's value, or None if it must be emitted as is."""
    if all(isinstance(arg, Const) for arg in args):
        return evaluate_constant(op, args, result, detail)
    rule = _RULES.get(op)
    return rule(context, op, args, result, detail) if rule else None


def _producer(context: FoldingContext, value: Operand, op: Op) -> Compute | None:
    """Returns the instruction that computes the value, if its operation is `op`."""
    instr = context.definitions.get(value)
    return instr if instr and instr.op is op else None


def _identity(
    context: FoldingContext, op: Op, args: Operands, result: Type, detail: Any
) -> Operand | None:
    """Applies identities such as x + 0 = x. Floats are left alone: -0.0 + 0.0 is not -0.0."""
    if not isinstance(result, Scalar) or result.is_float:
        return None
    a, b = args
    if isinstance(a, Const) and op in (Op.ADD, Op.MUL, Op.AND, Op.OR, Op.XOR):
        return context.compute(op, b, a)
    if not isinstance(b, Const):
        return None
    number = int(b.value)
    if result is BOOL and number and op is not Op.XOR:
        return a if op is Op.AND else TRUE
    if number == 0 and op is not Op.DIV:
        return b if op in (Op.MUL, Op.AND) else a
    if number == 1 and op in (Op.MUL, Op.DIV):
        return a
    inner = _producer(context, a, op) if op is Op.ADD else None
    if inner and isinstance(inner.args[1], Const):  # (x + 1) + 2 is x + 3
        return context.compute(op, inner.args[0], context.compute(op, inner.args[1], b))
    return None


def _not(
    context: FoldingContext, op: Op, args: Operands, result: Type, detail: Any
) -> Operand | None:
    inner = _producer(context, args[0], op)
    return inner.args[0] if inner else None


def _select(
    context: FoldingContext, op: Op, args: Operands, result: Type, detail: Any
) -> Operand | None:
    test, yes, no = args
    if isinstance(test, Const) or yes == no:
        return no if test == FALSE else yes
    if negation := _producer(context, test, Op.NOT):
        if yes.type is BOOL and (no == TRUE or yes == FALSE):
            return context.compute(op, negation.args[0], no, yes)
    if no == FALSE or no is test:
        return context.compute(Op.AND, test, yes)
    if yes == TRUE or yes is test:
        return context.compute(Op.OR, test, no)
    return None


def _convert(
    context: FoldingContext, op: Op, args: Operands, result: Type, detail: Any
) -> Operand | None:
    value: Operand = args[0]
    if value.type is result:
        return value
    # A bool or an integer that was widened and is narrowed again is itself.
    inner = _producer(context, value, op)
    wide = value.type
    if inner and isinstance(wide, Scalar) and wide.is_integer:
        narrow = inner.args[0].type
        if narrow is result and isinstance(narrow, Scalar) and not narrow.is_float:
            return inner.args[0] if wide.size >= narrow.size else None
    return None


def _extract(
    context: FoldingContext, op: Op, args: Operands, result: Type, offset: Any
) -> Operand | None:
    whole: Operand = args[0]
    if whole.type == result:
        return whole
    if inner := _producer(context, whole, Op.EXTRACT):
        return context.compute(op, *inner.args, result=result, detail=offset + inner.detail)
    if inner := _producer(context, whole, Op.PACK):
        assert isinstance(inner.detail, tuple)
        for start, part in zip(inner.detail, inner.args):
            if start <= offset and offset + result.size <= start + part.type.size:
                return context.compute(op, part, result=result, detail=offset - start)
    return None


def _pack(
    context: FoldingContext, op: Op, args: Operands, result: Type, offsets: Any
) -> Operand | None:
    """Packing all the parts of one value, each at its old offset, gives that value."""
    if args[0].type.size == result.size:
        return context.compute(Op.EXTRACT, args[0], result=result, detail=0)
    extractions = (_producer(context, arg, Op.EXTRACT) for arg in args)
    parts = [each for each in extractions if each]
    sources = {part.args for part in parts}
    if tuple(part.detail for part in parts) != offsets or len(sources) != 1:
        return None
    whole = parts[0].args[0]
    if sum(arg.type.size for arg in args) == whole.type.size == result.size:
        return context.compute(Op.EXTRACT, whole, result=result, detail=0)
    return None


def _offset(
    context: FoldingContext, op: Op, args: Operands, result: Type, detail: Any
) -> Operand | None:
    """Merges constant offsets and applies them last, where an access takes them as an immediate."""
    pointer, index, stride = args
    inner = context.definitions.get(pointer)
    if isinstance(index, Const) and not index.value:
        return pointer
    if isinstance(index, Const) and isinstance(stride, Const):
        size = context.compute(Op.MUL, context.compute(Op.CONVERT, index, result=INT64), stride)
        if inner and constant_offset(inner) is not None:
            pointer = inner.args[0]
            size = context.compute(Op.ADD, size, inner.args[1])
        if (pointer, size, ONE_BYTE) != args:
            return context.compute(op, pointer, size, ONE_BYTE, result=POINTER)
    elif inner and constant_offset(inner) is not None:
        moved = context.compute(op, inner.args[0], index, stride)
        return context.compute(op, moved, *inner.args[1:])
    return None


def _within(
    context: FoldingContext, op: Op, args: Operands, result: Type, detail: Any
) -> Operand | None:
    counter, stop, step = args
    if isinstance(step, Const):
        return context.compute(Op.LT if step.value > 0 else Op.GT, counter, stop)
    return None


def _compare_pointers(
    context: FoldingContext, op: Op, args: Operands, result: Type, detail: Any
) -> Operand | None:
    """Two pointers at constant offsets from one base compare as those offsets do."""
    if args[0].type is not POINTER:
        return None
    first, first_offset = split_pointer(context.definitions, args[0])
    second, second_offset = split_pointer(context.definitions, args[1])
    if first is second:
        offsets = Const.of(INT64, first_offset), Const.of(INT64, second_offset)
        return evaluate_constant(op, offsets, result, detail)
    if isinstance(first, Allocation) and second == NULL and op in (Op.EQ, Op.NE):
        return FALSE if op is Op.EQ else TRUE
    return None


_RULES: dict[Op, Callable[[FoldingContext, Op, Operands, Type, Any], Operand | None]] = {
    **dict.fromkeys((Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.SHL, Op.SHR), _identity),
    **dict.fromkeys((Op.AND, Op.OR, Op.XOR), _identity),
    **dict.fromkeys(COMPARISONS, _compare_pointers),
    Op.NOT: _not,
    Op.SELECT: _select,
    Op.CONVERT: _convert,
    Op.EXTRACT: _extract,
    Op.PACK: _pack,
    Op.OFFSET: _offset,
    Op.WITHIN: _within,
}
