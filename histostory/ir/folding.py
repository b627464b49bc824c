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
from histostory.ir.types import BOOL, INT64, POINTER, Scalar, Type

Operands: TypeAlias = tuple[Operand, ...]
_EXACT: dict[Op, Callable[..., int]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
}


class FoldingContext(Protocol):
    @property
    def definitions(self) -> Mapping[Operand, Compute]: ...

    def compute(
        self, op: Op, *args: Operand, result: Type | None = None, detail: Hashable = None
    ) -> Operand: ...


def evaluated(op: Op, args: tuple[Any, ...], result: Type, detail: Hashable) -> Const:
    function = function_of(op, tuple(arg.type for arg in args), result, detail)
    with np.errstate(all="ignore"):
        return Const(result, np.asarray(function(*(arg.value for arg in args))).tobytes())


def limits_for(op: Op, args: Operands, result: Type) -> tuple[int, int] | None:
    """For a signed sum or product, or a cut to 16 bits: the results that lose nothing."""
    if not isinstance(result, Scalar) or not result.is_integer:
        return None
    if op is Op.CONVERT and result.size == 2 and args[0].type.size > 2:
        return (0, 0xFFFF) if getattr(args[0].type, "is_integer", False) else None
    return result.limits if op in _EXACT and result.size >= 4 and result.limits[0] else None


def noting_overflow(op: Op, args: Operands, folded: Const, where: Position) -> Const:
    """A folded constant remembers an overflow on the way to it."""
    constants = [each for each in args if isinstance(each, Const)]
    wrapped = next((each.wrapped for each in constants if each.wrapped), None)
    if (
        not wrapped
        and len(constants) == len(args)
        and (limits := limits_for(op, args, folded.type))
    ):
        exact = _EXACT.get(op, int)(*(int(each.value) for each in constants))
        if not limits[0] <= exact <= limits[1]:
            wrapped = where, exact, 8 * folded.type.size
    return Const(folded.type, folded.data, wrapped) if wrapped else folded


def fold(
    context: FoldingContext, op: Op, args: tuple[Operand, ...], result: Type, detail: Hashable
) -> Operand | None:
    """The operation's value if no new instruction of this form is needed."""
    if all(isinstance(arg, Const) for arg in args):
        return evaluated(op, args, result, detail)
    rule = _RULES.get(op)
    return rule(context, op, args, result, detail) if rule else None


def _made_by(context: FoldingContext, value: Operand, op: Op) -> Compute | None:
    instr = context.definitions.get(value)
    return instr if instr and instr.op is op else None


def _identity(
    context: FoldingContext, op: Op, args: Operands, result: Type, detail: Any
) -> Operand | None:
    """Of integers and bools only: x + 0.0 is not x when x is -0.0."""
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
    if op is Op.ADD and (inner := _made_by(context, a, op)) and isinstance(inner.args[1], Const):
        return context.compute(op, inner.args[0], context.compute(op, inner.args[1], b))
    return None


def _not(
    context: FoldingContext, op: Op, args: Operands, result: Type, detail: Any
) -> Operand | None:
    inner = _made_by(context, args[0], op)
    return inner.args[0] if inner else None


def _select(
    context: FoldingContext, op: Op, args: Operands, result: Type, detail: Any
) -> Operand | None:
    test, yes, no = args
    if isinstance(test, Const) or yes == no:
        return no if test == FALSE else yes
    if negation := _made_by(context, test, Op.NOT):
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
    inner = _made_by(context, value, op)
    if inner and isinstance(wide := value.type, Scalar) and wide.is_integer:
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
    if inner := _made_by(context, whole, Op.EXTRACT):
        return context.compute(op, *inner.args, result=result, detail=offset + inner.detail)
    if inner := _made_by(context, whole, Op.PACK):
        assert isinstance(inner.detail, tuple)
        for start, part in zip(inner.detail, inner.args):
            if start <= offset and offset + result.size <= start + part.type.size:
                return context.compute(op, part, result=result, detail=offset - start)
    return None


def _pack(
    context: FoldingContext, op: Op, args: Operands, result: Type, offsets: Any
) -> Operand | None:
    """All the parts of one value, each in its old place, are that value."""
    if args[0].type.size == result.size:
        return context.compute(Op.EXTRACT, args[0], result=result, detail=0)
    parts = [part for arg in args if (part := _made_by(context, arg, Op.EXTRACT))]
    if tuple(part.detail for part in parts) != offsets or len({p.args for p in parts}) != 1:
        return None
    whole = parts[0].args[0]
    if sum(arg.type.size for arg in args) == whole.type.size == result.size:
        return context.compute(Op.EXTRACT, whole, result=result, detail=0)
    return None


def _offset(
    context: FoldingContext, op: Op, args: Operands, result: Type, detail: Any
) -> Operand | None:
    """Constant bytes are gathered outermost, where an access has room for them."""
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


def _same_place(
    context: FoldingContext, op: Op, args: Operands, result: Type, detail: Any
) -> Operand | None:
    """Two pointers at known distances from one start compare as those distances do."""
    if args[0].type is not POINTER:
        return None
    (first, here), (second, there) = (split_pointer(context.definitions, each) for each in args)
    if first is second:
        return evaluated(op, (Const.of(INT64, here), Const.of(INT64, there)), result, detail)
    if isinstance(first, Allocation) and second == NULL and op in (Op.EQ, Op.NE):
        return FALSE if op is Op.EQ else TRUE
    return None


_RULES: dict[Op, Callable[[FoldingContext, Op, Operands, Type, Any], Operand | None]] = {
    **dict.fromkeys((Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.SHL, Op.SHR), _identity),
    **dict.fromkeys((Op.AND, Op.OR, Op.XOR), _identity),
    **dict.fromkeys(COMPARISONS, _same_place),
    Op.NOT: _not,
    Op.SELECT: _select,
    Op.CONVERT: _convert,
    Op.EXTRACT: _extract,
    Op.PACK: _pack,
    Op.OFFSET: _offset,
    Op.WITHIN: _within,
}
